/* What the tiles on whole micro-panels share: the order in which they cover a block, their
 * prefetching of B, and their last step. */
#ifndef MLA_GEMM_KERNELS_TILE_LOOPS_H
#define MLA_GEMM_KERNELS_TILE_LOOPS_H

#include "gemm/kernels/parts.h"
#include "simd/narrow.h"

enum { MICROPANEL_LINES = (NR_BYTES + CACHE_LINE - 1) / CACHE_LINE };

/* What a tile prefetches: STRIP_LINES addresses, `stride` apart, for each row of B that it reads.
 */
struct b_prefetcher {
    const char *next;
    ptrdiff_t stride;
};

INLINE void prefetch_b_row(struct b_prefetcher *prefetcher) {
    UNROLL
    for (int line = 0; line < MICROPANEL_LINES; line++)
        prefetch_l1(prefetcher->next + line * prefetcher->stride);
    prefetcher->next = in_register(prefetcher->next + MICROPANEL_LINES * prefetcher->stride);
}

/* Computes the tile from `row` down in micro-panel number `micro-panel`. */
typedef void tile_kernel(struct microkernel_args *t, int64_t row, int64_t micropanel,
                         struct b_prefetcher prefetcher);

/* by_rows[r - 1] has r rows, and a micro-panel has `words` rows. Tiles are of nearly equal heights.
 */
INLINE void for_each_tile(struct microkernel_args *t, tile_kernel *const *by_rows, int height,
                          int64_t words) {
    const int64_t micropanels = div_up(t->n, NR), tiles = div_up(t->m, height);
    const int64_t rows = t->m / tiles, taller = t->m % tiles;
    const struct b_prefetcher near = {t->b + t->b_prefetch, NR_BYTES / MICROPANEL_LINES};
    if (!t->by_micropanels || tiles == 1) {
        for (int64_t tile = 0; tile < tiles; tile++)
            for (int64_t micropanel = 0; micropanel < micropanels; micropanel++)
                by_rows[rows - (tile >= taller)](
                    t, tile * rows + min64(tile, taller), micropanel,
                    (struct b_prefetcher){near.next + micropanel * t->b_micropanel, near.stride});
        return;
    }
    /* The tiles of a micro-panel each fetch a share of the next one, so that memory is never idle.
     */
    const ptrdiff_t stride = div_up(near.stride, tiles), share = words * NR_BYTES / tiles;
    for (int64_t micropanel = 0; micropanel < micropanels; micropanel++)
        for (int64_t tile = 0; tile < tiles; tile++)
            by_rows[rows - (tile >= taller)](
                t, tile * rows + min64(tile, taller), micropanel,
                (struct b_prefetcher){t->b + (micropanel + 1) * t->b_micropanel + tile * share,
                                      stride});
}

typedef vec accumulators[MR][TILE_VECTORS];

INLINE void clear_accumulators(int rows, accumulators sum) {
    UNROLL
    for (int i = 0; i < rows; i++) {
        UNROLL
        for (int j = 0; j < TILE_VECTORS; j++)
            sum[i][j] = (vec){0};
    }
}

/* Adds the partial sums, and stores the columns that exist. */
INLINE void store_accumulators(int rows, int vectors, bool integers, accumulators sum,
                               const struct microkernel_args *t, int64_t row, int64_t micropanel) {
    const ptrdiff_t out_row = t->out_row, partial_row = t->partial_row;
    const char *partial =
        t->partial ? t->partial + row * partial_row + micropanel * NR_BYTES : NULL;
    char *out = t->out + row * out_row + micropanel * NR_BYTES;
    const int64_t n = t->n - micropanel * NR;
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

/* Vector j of a micro-panel's zero points. */
INLINE ivec zero_points(const char *zero, int j) {
    return v_field(v_load_8(zero + j * LANES), 0, 8);
}

#endif
