/* Ranks the ways in which a base kernel can run a real product: by tiles or by inner products, as
 * given or transposed.
 *
 * Costs are in the time of one vector FMA, and only have to rank the ways. Those in this file were
 * fitted on Skylake, to timings of every way on seeded random shapes. They decide the bits of
 * products that are not `reproducible`. */
#ifndef MLA_GEMM_PLAN_COST_H
#define MLA_GEMM_PLAN_COST_H

#include "gemm/kernel.h"

/* Of moving a vector's worth of elements that are adjacent, and of transposing as many. */
enum { COPY_COST = 3, TRANSPOSE_COST = 7 };

/* Of moving one element on its own. */
static const double element_cost = 1.5;

static inline double move_cost(struct view v, const struct gemm_kernel *base) {
    return v.column == base->bytes ? COPY_COST
           : v.row == base->bytes  ? TRANSPOSE_COST
                                   : element_cost * base->lanes;
}

/* The operands of a product or of its transpose. */
struct orientation {
    int64_t m, n, k;
    struct view a, b, out;
};

INLINE struct orientation transposed_product(struct orientation o) {
    return (struct orientation){
        o.n, o.m, o.k, view_transposed(o.b), view_transposed(o.a), view_transposed(o.out)};
}

struct way {
    bool dots, transposed;
    double cost;
};

INLINE double vectors_of(int64_t count, const struct gemm_kernel *base) {
    return (double)((count + base->lanes - 1) >> __builtin_ctz(base->lanes));
}

/* Of bringing the accumulators to an output whose rows are not contiguous. */
INLINE double transposed_output_cost(const struct orientation *o, const struct gemm_kernel *base) {
    const double set_up = 90, transposing_a_vector = 11, writing_a_vector = 4;
    const double m = (double)o->m, n = (double)o->n;
    if (o->out.column == base->bytes)
        return 0;
    if (o->m <= NARROW_ROW || o->out.row != base->bytes)
        return set_up + element_cost * m * n;
    return set_up + transposing_a_vector * m * vectors_of(o->n, base) +
           writing_a_vector * n * vectors_of(o->m, base);
}

/* Of one row of a tile that is one vector wide. It needs a load for each FMA, but half of a 64-byte
 * vector runs on the narrower kernel. */
INLINE double lone_vector_cost(int64_t n, const struct gemm_kernel *base) {
    const double whole = 1.25, half = 0.75;
    return base->lanes * base->bytes == 64 && 2 * n <= base->lanes ? half : whole;
}

INLINE double tiles_cost(const struct orientation *o, const struct gemm_kernel *base) {
    const double fma_latency = 5, storing_steps = 3;
    const double b_set_up = 15, rereading_b = 0.7;
    /* A strided A costs a share of packing it, and as much again for so many vectors of columns. */
    const double a_share = 0.6, vectors_to_double = 16;
    const int64_t short_k = 32;

    const double m = (double)o->m, k = (double)o->k, vectors = vectors_of(o->n, base);
    const double step = m * (o->n > base->lanes ? vectors : lone_vector_cost(o->n, base));
    double cost = k * (step > fma_latency ? step : fma_latency) + storing_steps * step;
    if (o->b.column != base->bytes || o->m > 2 * (int64_t)base->mr)
        cost += b_set_up + k * vectors * (move_cost(o->b, base) + rereading_b);
    if (o->a.column != base->bytes && o->m > base->thin_mr && o->k > short_k)
        cost += a_share * m * vectors_of(o->k, base) * move_cost(o->a, base) *
                (1 + vectors / vectors_to_double);
    return cost;
}

INLINE double dots_cost(const struct orientation *o, const struct gemm_kernel *base) {
    const double summing_lanes = 4.5, rereading_b = 1.15, a_set_up = 75, packing_a_vector = 10;
    const double m = (double)o->m, steps = vectors_of(o->k, base);
    const double per_step = o->m <= base->inner_mr ? 1 : rereading_b;
    const double packing = o->a.column == base->bytes
                               ? 0
                               : a_set_up + m * steps * (packing_a_vector + move_cost(o->a, base));
    const int64_t columns = o->n + (o->n % 4 == 3); /* The last three take as long as four. */
    return m * (double)columns * (per_step * steps + summing_lanes) + packing;
}

/* Inner products are not considered for more rows than this. */
enum { MAX_DOT_ROWS = 64 };

/* Inner products add in another order than the chain of FMAs that `ordered` asks for. */
INLINE struct way best_as_given(const struct orientation *o, const struct gemm_kernel *base,
                                bool ordered) {
    struct way best = {.cost = tiles_cost(o, base)};
    if (!ordered && o->b.row == base->bytes && o->m <= MAX_DOT_ROWS) {
        const double cost = dots_cost(o, base);
        if (cost < best.cost)
            best = (struct way){.dots = true, .cost = cost};
    }
    best.cost += transposed_output_cost(o, base);
    return best;
}

INLINE struct way best_way(const struct orientation *o, const struct gemm_kernel *base,
                           bool ordered) {
    const struct orientation transposed = transposed_product(*o);
    const struct way given = best_as_given(o, base, ordered);
    const struct way other = best_as_given(&transposed, base, ordered);
    return other.cost < given.cost ? (struct way){other.dots, true, other.cost} : given;
}

#endif
