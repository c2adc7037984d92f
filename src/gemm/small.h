/* Products so small that choosing a plan would take as long as running one. */
#ifndef MLA_GEMM_SMALL_H
#define MLA_GEMM_SMALL_H

#include "gemm/kernel.h"

/* Three f64 matrices of this size fit in L2, and a strip of B in L1. Above ONE_CORE_SIZE cubed,
 * threads may pay. */
enum { SMALL_SIZE = 128, ONE_CORE_SIZE = 64 };

/* Rounding errors grow with the length of a chain of FMAs, so longer ones are cut. */
enum { LONGEST_KC = 2048 };

static inline bool is_worth_sharing(int64_t m, int64_t n, int64_t k) {
    return m * n * k > ONE_CORE_SIZE * ONE_CORE_SIZE * ONE_CORE_SIZE;
}

/* Leaves out the thin shapes that another orientation or the dot kernel runs several times faster,
 * once they are large enough for that to repay a plan. */
INLINE bool is_small(int64_t m, int64_t n, int64_t k, bool b_rows_contiguous) {
    if (LIKELY((((uint64_t)m - 1) | ((uint64_t)n - 1) | ((uint64_t)k - 1)) < SMALL_SIZE))
        return LIKELY(m * n * k <= 512) || (n >= 8 && (m >= 8 || b_rows_contiguous));
    /* One row of tiles reads B once, so k may be long. */
    return b_rows_contiguous && m > 0 && m <= 4 && n >= 8 && n <= SMALL_SIZE && k > 0 &&
           k <= LONGEST_KC && !is_worth_sharing(m, n, k);
}

/* Sets the part of a tile that applies the epilogue to the output from (i, j) on. */
INLINE void set_tile_epilogue(struct tile *tile, const struct epilogue *e, const struct view *view,
                              int64_t i, int64_t j) {
    tile->alpha = e->alpha;
    tile->terms = 0;
    UNROLL
    for (int operand = C; operand <= ADDEND; operand++)
        if (view[operand].data)
            tile->term[tile->terms++] =
                (struct term){view_at(view[operand], i, j), operand == C ? e->beta : 1};
    tile->clamp = e->activation == MULACC_CLAMP;
    tile->plain = !tile->partial && is_plain(e, view);
    tile->low = e->low;
    tile->high = e->high;
    tile->out = view_at(view[OUT], i, j).data;
    tile->out_row = view[OUT].row;
}

/* Sets all of a tile but its epilogue. */
INLINE void set_small_tile(struct tile *tile, const struct gemm_kernel *kernel, int64_t m,
                           int64_t n, int64_t k, struct view a, struct view b) {
    tile->m = m;
    tile->n = n;
    tile->steps = k;
    tile->a = a.data;
    tile->a_row = a.row;
    tile->a_step = a.column;
    tile->b = b.data;
    tile->b_step = b.row;
    tile->b_strip = (ptrdiff_t)kernel->nr * kernel->bytes;
    tile->b_ahead = 0;
    tile->partial = NULL;
    tile->ahead = tile->ahead_end = NULL;
}

/* Runs a small tile whose B has this stride between columns, packing a strip at a time. */
void mla_gemm_small_strided(const struct gemm_kernel *kernel, struct tile *tile,
                            ptrdiff_t b_column);

INLINE void run_small(const struct gemm_kernel *kernel, struct tile *tile, ptrdiff_t b_column) {
    if (b_column == kernel->bytes)
        kernel->tiles(tile);
    else
        mla_gemm_small_strided(kernel, tile, b_column);
}

#endif
