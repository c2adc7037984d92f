/* Complex products with few rows, for which expanding B would cost more than multiplying by it.
 * They run on the microkernels that read complex numbers as they lie, and that conjugate for
 * themselves. What must be packed is only copied. */
#include "gemm/methods/methods.h"
#include "gemm/plan/select.h"
#include "gemm/run/small.h"

/* With more rows the real microkernel is better, since it prefetches the next panel. Zen 5. */
enum { MOST_TILED_ROWS = 64 };

/* But it needs contiguous rows of A, and one vector of columns does not repay packing short ones.
 */
static bool suits_tiles(struct orientation o, const struct gemm_kernel *base) {
    return o.m <= MOST_TILED_ROWS || (o.a.column != 2 * (ptrdiff_t)base->bytes &&
                                      2 * o.n <= base->lanes && o.k < LEAST_AXPY_STEPS);
}

/* The real product that has as many loads and FMAs. A stride of one number becomes one real. */
static struct orientation in_reals(const struct orientation *o, int64_t n, int64_t k) {
    return (struct orientation){2 * o->m,
                                n,
                                k,
                                {NULL, o->a.row / 2, o->a.column / 2},
                                {NULL, o->b.row / 2, o->b.column / 2},
                                o->out};
}

static struct way best_complex_as_given(const struct orientation *o, const struct gemm_kernel *base,
                                        bool ordered) {
    const struct direct_microkernels *kind = &base->direct->complex_numbers;
    const int64_t bytes = 2 * (int64_t)base->bytes;
    if (!ordered && o->k >= base->lanes && is_strided_along_k(o->a, o->n, bytes))
        return (struct way){BY_DOTS, .cost = 2 * (double)o->m *
                                             (strided_load_cost * (double)o->k + summing_cost)};
    if (!ordered && is_lone(o->m, 2 * o->n)) {
        const int strided = (o->a.column != bytes) + (o->b.row != bytes);
        return (struct way){BY_DOTS, .cost = 2 * (vectors_of(2 * o->k, base) + summing_cost) +
                                             element_cost * strided * (double)o->k};
    }
    const struct orientation tiled = in_reals(o, 2 * o->n, o->k);
    const bool sums_rows =
        !ordered && (o->b.column == bytes ? o->m <= kind->axpy_mr && o->k >= LEAST_AXPY_STEPS
                                          : has_strided_rows(o, 2 * o->n, base));
    struct way best = sums_rows ? (struct way){BY_AXPYS, .cost = axpys_cost(&tiled, base)}
                                : (struct way){BY_TILES, .cost = tiles_cost(&tiled, base)};
    if (!ordered && may_use_dots(o->m, o->n)) {
        const struct orientation dotted = in_reals(o, o->n, 2 * o->k);
        const double cost = dots_cost(&dotted, base);
        if (cost < best.cost)
            best = (struct way){BY_DOTS, .cost = cost};
    }
    if (o->out.column != bytes)
        best.cost += scattering_cost * (double)o->m * (double)(o->n + base->lanes);
    return best;
}

struct way mla_complex_best_way(const struct orientation *o, const struct gemm_kernel *base,
                                bool ordered) {
    const struct orientation transposed = transposed_product(*o);
    const struct way given = best_complex_as_given(o, base, ordered);
    struct way other = best_complex_as_given(&transposed, base, ordered);
    other.transposed = true;
    return other.cost < given.cost ? other : given;
}

/* Strides between B's rows and between any columns are half of a number's, here and in `to`. */
static void copy_b(const struct block *b, enum gemm_operand which, struct region r,
                   struct view to) {
    const struct gemm_kernel *base = b->plan->base;
    const struct view half = view_at(b->view[which], r.i, r.j),
                      from = {half.data, 2 * half.row, 2 * half.column};
    if (b->plan->method == DOT) {
        const struct view columns = view_transposed(from);
        base->pack_complex(&columns, r.columns / 2, r.rows / 2,
                           &(struct destination){to.data, .row = 2 * to.column});
        return;
    }
    for (int64_t j = 0; j < r.columns; j += base->nr, to.data += to.column) {
        const struct view columns = view_at(from, 0, j / 2);
        base->pack_complex(&columns, r.rows / 2, min64(base->nr, r.columns - j) / 2,
                           &(struct destination){to.data, .row = 2 * to.row});
    }
}

/* The blocks have been chosen as if for reals, whose packers would not do. */
static void replace_packers(const struct gemm_problem *p, struct gemm_plan *plan) {
    static const struct packer copying = {.pack = copy_b}; /* No plan here has prefetch streams. */
    if (plan->a.packing == A_PACKED) {
        plan->a.packing = A_BY_METHOD;
        plan->overrides.packer[A] = mla_structured_packer(p, A);
    }
    if (plan->b.source == B_PACKED) {
        plan->b.source = B_BY_METHOD;
        plan->overrides.packer[B] = &copying;
    }
}

bool mla_complex_select_direct(struct gemm_problem *p, const struct cpu *cpu, int threads,
                               struct gemm_plan *plan) {
    if (p->reproducible)
        return false;
    const struct orientation given = {p->m, p->n, p->k, p->view[A], p->view[B], p->view[OUT]};
    const bool ordered = p->batch == 1 && suits_complex_tiles(p->m, p->n, p->k);
    const struct way way = mla_complex_best_way(&given, plan->base, ordered);
    if (way.kind == BY_TILES &&
        !suits_tiles(way.transposed ? transposed_product(given) : given, plan->base))
        return false;
    if (way.transposed)
        mla_complex_transpose(p);
    mla_complex_count_reals(p);
    mla_gemm_set_defaults(p, plan);
    plan->orientation = way.transposed ? TRANSPOSED_PROBLEM : AS_GIVEN;
    plan->a.step_bytes = plan->base->bytes;
    if (way.kind == BY_TILES) {
        mla_gemm_choose_complex_tiles(p, ordered, cpu->l2_bytes, plan);
    } else {
        plan->method = way.kind == BY_DOTS ? DOT : AXPY;
        mla_gemm_choose_direct(p, &plan->base->direct->complex_numbers, cpu->l2_bytes, plan);
    }
    replace_packers(p, plan);
    mla_gemm_finish_plan(p, cpu, way.cost, threads, plan);
    return true;
}
