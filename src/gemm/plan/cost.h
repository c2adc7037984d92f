/* Ranks the ways to run a real product: by tiles or by dot products, as given or transposed.
 *
 * Costs are in the time of one vector FMA. They are fitted to timings of every way on seeded random
 * shapes, and only have to rank the choices. */
#ifndef MLA_GEMM_PLAN_COST_H
#define MLA_GEMM_PLAN_COST_H

#include "gemm/kernel.h"

/* Of moving one vector's worth of elements: adjacent ones, by transposing, or one by one. */
static const double copy_cost = 3, transpose_cost = 7, element_cost = 1.5;

static inline double move_cost(struct view v, const struct gemm_kernel *kernel) {
    return v.column == kernel->bytes ? copy_cost
           : v.row == kernel->bytes  ? transpose_cost
                                     : element_cost * kernel->lanes;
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

INLINE double vectors_of(int64_t count, const struct gemm_kernel *kernel) {
    return (double)((count + kernel->lanes - 1) >> __builtin_ctz(kernel->lanes));
}

/* Of bringing the sums to an output whose rows are not contiguous. */
INLINE double transposed_output_cost(const struct orientation *o,
                                     const struct gemm_kernel *kernel) {
    const double m = (double)o->m, n = (double)o->n;
    if (o->out.column == kernel->bytes)
        return 0;
    if (o->m <= NARROW_ROW || o->out.row != kernel->bytes)
        return 90 + element_cost * m * n;
    return 90 + 11 * m * vectors_of(o->n, kernel) + 4 * n * vectors_of(o->m, kernel);
}

INLINE double tiles_cost(const struct orientation *o, const struct gemm_kernel *kernel) {
    const double m = (double)o->m, k = (double)o->k, vectors = vectors_of(o->n, kernel);
    /* A lone vector needs a load for each FMA, and half of the widest runs on a narrower kernel. */
    const bool halved = kernel->lanes * kernel->bytes == 64 && 2 * o->n <= kernel->lanes;
    const double step = m * (o->n > kernel->lanes ? vectors : halved ? 0.75 : 1.25), latency = 5;
    double cost = k * (step > latency ? step : latency) + 3 * step;
    if (o->b.column != kernel->bytes || o->m > 2 * (int64_t)kernel->mr)
        cost += 15 + k * vectors * (move_cost(o->b, kernel) + 0.7);
    if (o->a.column != kernel->bytes && o->m > MAX_TILE_ROWS && o->k > 32)
        cost += 0.6 * m * vectors_of(o->k, kernel) * move_cost(o->a, kernel) * (1 + vectors / 16);
    return cost;
}

INLINE double dots_cost(const struct orientation *o, const struct gemm_kernel *kernel) {
    const double m = (double)o->m, steps = vectors_of(o->k, kernel), summing_lanes = 4.5;
    const double per_step = o->m <= kernel->dot_rows ? 1 : 1.15; /* B is then read again */
    const double packing =
        o->a.column == kernel->bytes ? 0 : 75 + m * steps * (10 + move_cost(o->a, kernel));
    return m * (double)(o->n + (o->n % 4 == 3)) * (per_step * steps + summing_lanes) + packing;
}

/* Dot products add in another order than the chain that `ordered` asks for. */
INLINE struct way best_as_given(const struct orientation *o, const struct gemm_kernel *kernel,
                                bool ordered) {
    struct way best = {.cost = tiles_cost(o, kernel)};
    if (!ordered && o->b.row == kernel->bytes && o->m <= 64) {
        const double cost = dots_cost(o, kernel);
        if (cost < best.cost)
            best = (struct way){.dots = true, .cost = cost};
    }
    best.cost += transposed_output_cost(o, kernel);
    return best;
}

INLINE struct way best_way(const struct orientation *o, const struct gemm_kernel *kernel,
                           bool ordered) {
    const struct orientation transposed = transposed_product(*o);
    const struct way given = best_as_given(o, kernel, ordered);
    const struct way other = best_as_given(&transposed, kernel, ordered);
    return other.cost < given.cost ? (struct way){other.dots, true, other.cost} : given;
}

#endif
