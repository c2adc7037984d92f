/* Products so small that choosing a plan would take as long as running one. */
#ifndef MLA_GEMM_SMALL_H
#define MLA_GEMM_SMALL_H

#include "gemm/kernel.h"

/* Three f64 matrices of this size are about what L1 and a few lines of L2 serve at full speed. */
enum { SMALL_SIZE = 64 };

/* Leaves out the thin shapes that another orientation or the dot kernel runs several times faster,
 * once they are large enough for that to repay a plan. */
static inline bool is_small(int64_t m, int64_t n, int64_t k, bool b_rows_contiguous) {
    return m <= SMALL_SIZE && n <= SMALL_SIZE && k <= SMALL_SIZE &&
           (m * n * k <= 512 || (n >= 8 && (m >= 8 || b_rows_contiguous)));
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
    tile->low = e->low;
    tile->high = e->high;
    tile->out = view_at(view[OUT], i, j).data;
    tile->out_row = view[OUT].row;
}

INLINE void small_columns(const struct gemm_kernel *kernel, struct tile *tile, int64_t m, int64_t j,
                          const struct epilogue *e, const struct view *view) {
    const int height = tile_height(kernel, tile->n);
    for (int64_t i = 0; i < m;) {
        const int rows = next_tile_rows(m - i, height);
        tile->a = view_at(view[A], i, 0).data;
        set_tile_epilogue(tile, e, view, i, j);
        kernel->tile[rows - 1](tile);
        i += rows;
    }
}

/* For an epilogue that a tile can apply. */
INLINE void run_small(const struct gemm_kernel *kernel, int64_t m, int64_t n, int64_t k,
                      const struct epilogue *e, const struct view *view) {
    struct tile tile;
    tile.steps = k;
    tile.a_row = view[A].row;
    tile.a_step = view[A].column;
    tile.b_strip = (ptrdiff_t)kernel->nr * kernel->bytes;
    tile.b_ahead = 0;
    tile.partial = NULL;
    tile.ahead = tile.ahead_end = NULL;
    if (view[B].column == kernel->bytes) {
        tile.n = n;
        tile.b = view[B].data;
        tile.b_step = view[B].row;
        small_columns(kernel, &tile, m, 0, e, view);
        return;
    }

    _Alignas(CACHE_LINE) char strip[SMALL_SIZE * MAX_STRIP_BYTES];
    tile.b = strip;
    tile.b_step = tile.b_strip;
    for (int64_t j = 0; j < n; j += kernel->nr) {
        const struct view b = view_at(view[B], 0, j);
        tile.n = min64(kernel->nr, n - j);
        kernel->pack_b(&b, k, tile.n, strip, tile.b_step, 0);
        small_columns(kernel, &tile, m, j, e, view);
    }
}

#endif
