/* Ranks the ways in which a base kernel can run a real product: by tiles, by inner products or by
 * sums of rows, as given or transposed.
 *
 * Costs are in the time of one vector FMA, and only have to rank the ways. Those in this file were
 * fitted on Skylake and adjusted on Zen 5, to timings of every way on seeded random shapes. They
 * decide the bits of products that are not `reproducible`. */
#ifndef MLA_GEMM_PLAN_COST_H
#define MLA_GEMM_PLAN_COST_H

#include <math.h>

#include "gemm/direct.h"

/* Of moving a vector's worth of elements that are adjacent, and of transposing as many. */
enum { COPY_COST = 3, TRANSPOSE_COST = 7 };

/* Of moving one element on its own. */
static const double element_cost = 1.5;

/* Of loading one real of a vector whose lanes lie apart, where nothing is stored. Zen 5. */
static const double strided_load_cost = 0.5;

/* Of writing a complex number to an output whose rows are not contiguous. An estimate. */
static const double scattering_cost = 4;

static inline double move_cost(struct view v, const struct gemm_kernel *base) {
    if (v.column == base->bytes || v.row == base->bytes)
        return v.column == base->bytes ? COPY_COST : TRANSPOSE_COST;
    return element_cost * base->lanes + (abs64(v.row) < abs64(v.column) ? TRANSPOSE_COST : 0);
}

enum {
    /* Rows that are a multiple of this apart fall into a sixteenth of the sets of a cache. */
    ALIASING_STRIDE = KIB,
    /* So few rows fit in L1 whatever their stride: the 4 sets that are left, times 8 ways. */
    ROWS_THAT_NEVER_ALIAS = 32,
    /* The hardware's prefetchers follow this many runs of memory at once, with some to spare. */
    FEW_STREAMS = 8
};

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
    enum { BY_TILES, BY_DOTS, BY_AXPYS } kind;
    bool transposed;
    double cost;
    bool short_rows; /* The tiles are those of the microkernel of that name. */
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
    /* Short sums overlap with those of the next tile, which hides some of their latency. */
    const int64_t overlapping_k = 128;
    const double fma_latency = o->k > overlapping_k ? 8 : 5, storing_steps = 3;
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

/* What tiles pay for a short row beyond `tiles_cost`, when there are many. Zen 5. */
static const double narrow_row_cost = 4;

/* Of the microkernel that puts several rows in a vector, or infinity if it cannot. Zen 5. */
INLINE double short_rows_cost(const struct orientation *o, const struct gemm_kernel *base) {
    enum { LEAST_ROWS = 48 };
    const double set_up = 300, storing = 5;
    const double a_step = o->a.row == base->bytes ? 2.5 : 2; /* Columns have a load for each. */
    if (o->m < LEAST_ROWS || o->out.row != o->n * base->bytes || o->out.column != base->bytes ||
        (o->k > FEW_STREAMS && o->a.column % ALIASING_STRIDE == 0))
        return INFINITY;
    const int64_t rows =
        rows_in_a_vector(base->lanes, base->direct->reach, base->bytes, o->n, o->k, o->a);
    return rows < 2 ? INFINITY
                    : set_up + (double)o->m / (double)rows * (a_step * (double)o->k + storing);
}

/* Of making so many rows of k steps contiguous. Up to four that lie step by step are only shuffled.
 */
INLINE double gathering_cost(struct view v, int64_t rows, int64_t k,
                             const struct gemm_kernel *base) {
    const double set_up = 75, packing_a_vector = 10, shuffling_a_vector = 5;
    if (v.column == base->bytes)
        return 0;
    const bool shuffles = rows <= NARROW_ROW && v.row == base->bytes && v.column == rows * v.row;
    const bool only_gathers = v.row != base->bytes && rows <= base->lanes;
    const double moving = only_gathers ? 2 * strided_load_cost * base->lanes : move_cost(v, base);
    return set_up + (double)rows * vectors_of(k, base) *
                        (shuffles ? shuffling_a_vector : packing_a_vector + moving);
}

/* Whether one column meets rows of A that are strided. `lone_dots` then spares copying them. */
INLINE bool is_strided_along_k(struct view a, int64_t n, int64_t bytes) {
    return n == 1 && a.column != bytes && abs64(a.column) < abs64(a.row);
}

/* Of adding up the lanes of an inner product. */
static const double summing_cost = 4.5;

/* Each output of `lone_dots` loads its own steps, so two of them miss the cache twice. */
INLINE double lone_load_cost(ptrdiff_t stride, const struct gemm_kernel *base) {
    const double own_line = 3;
    return stride == base->bytes ? 0 : abs64(stride) < CACHE_LINE ? element_cost : own_line;
}

INLINE double dots_cost(const struct orientation *o, const struct gemm_kernel *base) {
    const double rereading_b = 1.15, lone_column = 2;
    const double m = (double)o->m, steps = vectors_of(o->k, base);
    const double per_step = o->m <= base->direct->real.dot_mr ? 1 : rereading_b;
    const int64_t columns = o->n + (o->n % 4 == 3); /* The last three take as long as four. */
    const double cost =
        m * ((double)columns * (per_step * steps + summing_cost) + (o->n == 1) * lone_column);
    if (is_lone(o->m, o->n)) {
        const double gathering = lone_load_cost(o->a.column, base) + lone_load_cost(o->b.row, base);
        return cost + gathering * (double)(o->m * o->n * o->k);
    }
    return cost + gathering_cost(o->a, o->m, o->k, base) +
           gathering_cost(view_transposed(o->b), o->n, o->k, base);
}

/* A pass of a few steps takes at least as long as a trip of the accumulators through L1. */
INLINE double axpys_cost(const struct orientation *o, const struct gemm_kernel *base) {
    const double set_up = 60, least_step = 3;
    const double step = (double)o->m * vectors_of(o->n, base);
    const double gathering = o->b.column == base->bytes ? 0 : strided_load_cost * (double)o->n;
    return set_up + (double)o->k * ((step > least_step ? step : least_step) + gathering) + 3 * step;
}

/* Inner products are for at most so many rows, or so many columns. */
enum { MAX_DOT_ROWS = 64, MAX_DOT_COLUMNS = 8 };

INLINE bool may_use_dots(int64_t m, int64_t n) { return m <= MAX_DOT_ROWS || n <= MAX_DOT_COLUMNS; }

/* With fewer steps, tiles hold each sum in a register throughout, which is better. Zen 5. */
enum { LEAST_AXPY_STEPS = 33 };

/* Whether one row of A meets rows of B that are so many reals long, and strided. Tiles would copy
 * them first. */
INLINE bool has_strided_rows(const struct orientation *o, int64_t reals,
                             const struct gemm_kernel *base) {
    return o->m == 1 && reals >= base->lanes && abs64(o->b.column) < abs64(o->b.row);
}

/* A row that is one tile of three vectors or more has chains enough, and is read in order. With
 * more rows of A, tiles keep up for longer. */
INLINE bool suits_axpys(const struct orientation *o, const struct gemm_kernel *base) {
    if (o->b.column != base->bytes)
        return has_strided_rows(o, o->n, base);
    if (o->m > 1 && o->n <= div_up(o->m, 2) * base->nr)
        return false;
    return o->m <= base->direct->real.axpy_mr && o->k >= LEAST_AXPY_STEPS && o->n > 1 &&
           (o->n <= 2 * (int64_t)base->lanes || o->n > base->nr);
}

/* Only tiles add in the one chain of FMAs that `ordered` asks for. */
INLINE struct way best_as_given(const struct orientation *o, const struct gemm_kernel *base,
                                bool ordered) {
    const bool sums_rows = !ordered && suits_axpys(o, base);
    struct way best = sums_rows ? (struct way){BY_AXPYS, .cost = axpys_cost(o, base)}
                                : (struct way){BY_TILES, .cost = tiles_cost(o, base)};
    if (!ordered && may_use_dots(o->m, o->n)) {
        const double cost = dots_cost(o, base);
        if (cost < best.cost)
            best = (struct way){BY_DOTS, .cost = cost};
    }
    const double joined = short_rows_cost(o, base);
    if (joined < best.cost + (best.kind == BY_TILES) * narrow_row_cost * (double)o->m)
        best = (struct way){BY_TILES, .cost = joined, .short_rows = true};
    best.cost += transposed_output_cost(o, base);
    return best;
}

INLINE struct way best_way(const struct orientation *o, const struct gemm_kernel *base,
                           bool ordered) {
    const struct orientation transposed = transposed_product(*o);
    const struct way given = best_as_given(o, base, ordered);
    struct way other = best_as_given(&transposed, base, ordered);
    other.transposed = true;
    return other.cost < given.cost ? other : given;
}

#endif
