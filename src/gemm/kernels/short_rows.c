/* The microkernel for many rows of a few columns and a few steps, as when points are rotated. A
 * tile would fill few of its lanes, and transposing would cost more than the product. So a vector
 * holds several whole rows of the dense output, here five rows of three:
 *
 *     out      00 01 02 10 11 12 ... 40 41 42 --
 *     step l   a0 a0 a0 a1 a1 a1 ... a4 a4 a4 --      a permutation of what was loaded from A
 *              b0 b1 b2 b0 b1 b2 ... b0 b1 b2 --      a pattern that is made once from B
 *
 * The spare lanes repeat the first. Each sum is one chain of FMAs, as in a tile. */
#include "gemm/kernels/parts.h"
#include "simd/lane_sets.h"

#ifdef HAS_LANE_SETS

/* The vectors of outputs in flight. */
enum { TOGETHER = 4 };

struct patterns {
    ivec of_a, of_b; /* the element that each lane takes, at the first step */
    vec b[MOST_SHORT_ROW_STEPS], term[TERMS];
    int64_t rows; /* in a vector */
    lane_set needed[PERMUTED_VECTORS];
};

/* Whether each term is the same in every row, or lies as the output does. */
static bool has_dense_operands(const struct microkernel_args *args) {
    const struct fused_epilogue *e = &args->epilogue;
    bool dense = args->out_row == args->n * REAL_BYTES;
    if (e->plain)
        return dense;
    for (int q = 0; q < e->terms; q++) {
        const struct view v = e->term[q].view;
        dense &= !v.row || (v.row == args->out_row && (v.column || args->n == 1));
    }
    return dense && !args->partial && e->terms != STARTS_FROM_TERM;
}

static void make_patterns(const struct microkernel_args *args, struct patterns *p) {
    const bool by_columns = args->a_row == REAL_BYTES;
    const int64_t row = args->a_row / REAL_BYTES, step = args->a_step / REAL_BYTES;
    real_bits of_a[LANES] = {0}, of_b[LANES] = {0};
    uint32_t one_row = 1, needed = 0;
    for (int64_t l = 1; !by_columns && l < args->steps; l++)
        one_row |= 1U << l * step;
    for (int64_t i = 0, lane = 0; i < p->rows; i++) {
        needed |= one_row << i * row;
        for (int64_t j = 0; j < args->n; j++, lane++) {
            of_a[lane] = (real_bits)(i * row);
            of_b[lane] = (real_bits)j;
        }
    }
    if (by_columns)
        needed = (uint32_t)((UINT64_C(1) << TOGETHER * p->rows) - 1);
    p->of_a = (ivec)v_load(of_a);
    p->of_b = (ivec)v_load(of_b);
    for (int v = 0; v < PERMUTED_VECTORS; v++)
        p->needed[v] = v_lane_set(needed >> v * LANES);
    const vmask columns = v_first((int)args->n);
    for (int64_t l = 0; l < args->steps; l++)
        p->b[l] = v_permute(v_load_part(args->b + l * args->b_step, columns), p->of_b);
    for (int q = 0; !args->epilogue.plain && q < args->epilogue.terms; q++) {
        const struct view v = args->epilogue.term[q].view;
        p->term[q] = v.column ? v_permute(v_load_part(v.data, columns), p->of_b)
                              : v_splat(load_real(v.data));
    }
}

/* For the vectors from `offset` bytes into the output, which are `apart` bytes apart. */
INLINE void apply_epilogue(vec acc[TOGETHER], const struct fused_epilogue *e,
                           const struct patterns *p, ptrdiff_t offset, ptrdiff_t apart,
                           vmask mask) {
    UNROLL
    for (int u = 0; u < TOGETHER; u++)
        acc[u] *= v_splat((real)e->alpha);
    for (int q = 0; q < e->terms; q++) {
        const struct view v = e->term[q].view;
        const vec factor = v_splat((real)e->term[q].factor);
        UNROLL
        for (int u = 0; u < TOGETHER; u++)
            acc[u] =
                v_fma(factor, v.row ? v_load_part(v.data + offset + u * apart, mask) : p->term[q],
                      acc[u]);
    }
    UNROLL
    for (int u = 0; u < TOGETHER; u++)
        if (e->clamp)
            acc[u] = v_clamp(acc[u], v_splat((real)e->low), v_splat((real)e->high));
}

INLINE void load_elements(vec to[PERMUTED_VECTORS], const char *a, const lane_set *needed) {
    UNROLL
    for (ptrdiff_t v = 0; v < PERMUTED_VECTORS; v++)
        to[v] = v_load_lanes_and_prefetch(a + v * VECTOR_BYTES, needed[v]);
}

/* A column-major A is loaded a step at a time, for all the vectors. Any other is loaded a vector at
 * a time, with all its steps. */
INLINE void run_rows(bool by_columns, const struct microkernel_args *args, const struct patterns *p,
                     int64_t m) {
    const ptrdiff_t a_apart = p->rows * args->a_row, apart = p->rows * args->out_row,
                    a_step = args->a_step, end = m * args->out_row;
    const vec *const last = p->b + args->steps;
    const vmask mask = v_first((int)(p->rows * args->n));
    const lane_set needed[] = {p->needed[0], p->needed[PERMUTED_VECTORS - 1]};
    const ivec first = p->of_a, advance = (ivec){0} + (real_bits)(a_step / REAL_BYTES);
    ivec of_vector[TOGETHER];
    UNROLL
    for (int u = 0; u < TOGETHER; u++)
        of_vector[u] = first + (real_bits)(u * p->rows);
    const char *a = args->a;
    char *const out = args->out;
    const bool plain = args->epilogue.plain;
    for (ptrdiff_t offset = 0; offset < end; offset += TOGETHER * apart, a += TOGETHER * a_apart) {
        vec acc[TOGETHER], loaded[TOGETHER][PERMUTED_VECTORS];
        UNROLL
        for (int u = 0; u < TOGETHER; u++) {
            acc[u] = (vec){0};
            if (!by_columns)
                load_elements(loaded[u], a + u * a_apart, needed);
        }
        ivec order = first;
        const char *column = a;
        for (const vec *b = p->b; b < last; b++, column += a_step, order += advance) {
            if (by_columns)
                load_elements(loaded[0], column, needed);
            UNROLL
            for (int u = 0; u < TOGETHER; u++)
                acc[u] = v_accumulate(acc[u],
                                      by_columns ? v_permute_all(loaded[0], of_vector[u])
                                                 : v_permute_all(loaded[u], order),
                                      *b);
        }
        if (!plain)
            apply_epilogue(acc, &args->epilogue, p, offset, apart, mask);
        UNROLL
        for (int u = 0; u < TOGETHER; u++)
            v_store_part(out + offset + u * apart, mask, acc[u]);
    }
}

/* Gives the rows from `first` on to the tiles. */
static void finish_with_tiles(const struct microkernel_args *args, int64_t first) {
    struct microkernel_args rest = *args;
    rest.m -= first;
    rest.a += first * rest.a_row;
    rest.out += first * rest.out_row;
    for (int q = 0; !rest.epilogue.plain && q < rest.epilogue.terms; q++)
        rest.epilogue.term[q].view = view_at(rest.epilogue.term[q].view, first, 0);
    PER_VARIANT(multiply)(&rest);
}

void PER_VARIANT(short_rows)(struct microkernel_args *args) {
    ASSUME(args->m > 0 && args->n > 0);
    struct patterns p;
    p.rows = rows_in_a_vector(LANES, (int64_t)PERMUTED_VECTORS * LANES, REAL_BYTES, args->n,
                              args->steps, (struct view){NULL, args->a_row, args->a_step});
    if (args->a_row == REAL_BYTES)
        p.rows = min64(p.rows, PERMUTED_VECTORS * LANES / TOGETHER);
    if (p.rows < 2 || args->m < TOGETHER * p.rows || !has_dense_operands(args)) {
        PER_VARIANT(multiply)(args);
        return;
    }
    make_patterns(args, &p);
    const int64_t m = args->m - args->m % (TOGETHER * p.rows);
    if (args->a_row == REAL_BYTES)
        run_rows(true, args, &p, m);
    else
        run_rows(false, args, &p, m);
    if (m < args->m)
        finish_with_tiles(args, m);
}

#endif
