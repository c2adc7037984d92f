/* What the tiles on whole strips share: the order in which they cover a block, their prefetching of
 * B, and their last step. */
#ifndef MLA_GEMM_KERNELS_COVER_H
#define MLA_GEMM_KERNELS_COVER_H

#include "gemm/kernels/parts.h"
#include "simd/narrow.h"

enum { STRIP_LINES = (STRIP_BYTES + CACHE_LINE - 1) / CACHE_LINE };

/* What a tile prefetches: STRIP_LINES addresses, `stride` apart, for each row of B that it reads.
 */
struct lead {
    const char *next;
    ptrdiff_t stride;
};

INLINE void lead_on(struct lead *lead) {
    UNROLL
    for (int line = 0; line < STRIP_LINES; line++)
        prefetch_l1(lead->next + line * lead->stride);
    lead->next = in_register(lead->next + STRIP_LINES * lead->stride);
}

/* Computes the tile from `row` down in strip number `strip`. */
typedef void one_tile_function(struct tile *t, int64_t row, int64_t strip, struct lead lead);

/* by_rows[r - 1] has r rows, and a strip has `words` rows. Tiles are of nearly equal heights. */
INLINE void cover(struct tile *t, one_tile_function *const *by_rows, int height, int64_t words) {
    const int64_t strips = div_up(t->n, NR), tiles = div_up(t->m, height);
    const int64_t rows = t->m / tiles, taller = t->m % tiles;
    const struct lead near = {t->b + t->b_ahead, STRIP_BYTES / STRIP_LINES};
    if (!t->by_strips || tiles == 1) {
        for (int64_t tile = 0; tile < tiles; tile++)
            for (int64_t strip = 0; strip < strips; strip++)
                by_rows[rows - (tile >= taller)](
                    t, tile * rows + min64(tile, taller), strip,
                    (struct lead){near.next + strip * t->b_strip, near.stride});
        return;
    }
    /* The tiles of a strip each fetch a share of the next one, so that memory is never idle. */
    const ptrdiff_t stride = div_up(near.stride, tiles), share = words * STRIP_BYTES / tiles;
    for (int64_t strip = 0; strip < strips; strip++)
        for (int64_t tile = 0; tile < tiles; tile++)
            by_rows[rows - (tile >= taller)](
                t, tile * rows + min64(tile, taller), strip,
                (struct lead){t->b + (strip + 1) * t->b_strip + tile * share, stride});
}

typedef vec tile_sums[MR][TILE_VECTORS];

INLINE void clear_sums(int rows, tile_sums sum) {
    UNROLL
    for (int i = 0; i < rows; i++) {
        UNROLL
        for (int j = 0; j < TILE_VECTORS; j++)
            sum[i][j] = (vec){0};
    }
}

/* Adds the partial sums, and stores the columns that exist. */
INLINE void store_sums(int rows, int vectors, bool integers, tile_sums sum, const struct tile *t,
                       int64_t row, int64_t strip) {
    const ptrdiff_t out_row = t->out_row, partial_row = t->partial_row;
    const char *partial = t->partial ? t->partial + row * partial_row + strip * STRIP_BYTES : NULL;
    char *out = t->out + row * out_row + strip * STRIP_BYTES;
    const int64_t n = t->n - strip * NR;
    if (partial) {
        UNROLL
        for (int i = 0; i < rows; i++) {
            UNROLL
            for (int j = 0; j < vectors; j++)
                if (j * LANES < n)
                    sum[i][j] = add_sums(integers, sum[i][j],
                                         v_load_part(partial + i * partial_row + j * VECTOR_BYTES,
                                                     v_first((int)min64(LANES, n - j * LANES))));
        }
    }
    if (LIKELY(n >= vectors * LANES)) {
        UNROLL
        for (int i = 0; i < rows; i++, out += out_row) {
            UNROLL
            for (int j = 0; j < vectors; j++)
                v_store(out + j * VECTOR_BYTES, sum[i][j]);
        }
        return;
    }
    UNROLL
    for (int j = 0; j < vectors; j++) {
        UNROLL
        for (int i = 0; i < rows; i++)
            if (j * LANES < n)
                v_store_part(out + i * out_row + j * VECTOR_BYTES,
                             v_first((int)min64(LANES, n - j * LANES)), sum[i][j]);
    }
}

/* Vector j of a strip's zero points. */
INLINE ivec zero_points(const char *zero, int j) {
    return v_field(v_load_8(zero + j * LANES), 0, 8);
}

#endif
