/* What the microkernels for a low-precision B share: the order of their tiles, their prefetching of
 * B, and the storing of their accumulators. */
#ifndef MLA_GEMM_KERNELS_TILE_LOOPS_H
#define MLA_GEMM_KERNELS_TILE_LOOPS_H

#include "gemm/kernels/parts.h"
#include "simd/narrow.h"

enum { MICROPANEL_LINES = (NR_BYTES + CACHE_LINE - 1) / CACHE_LINE };

/* What a tile prefetches: MICROPANEL_LINES addresses, `stride` apart, for each row of B that it
 * reads.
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

/* Computes the tile from `row` down in the given micro-panel. */
typedef void tile_kernel(struct microkernel_args *args, int64_t row, int64_t micropanel,
                         struct b_prefetcher prefetcher);

/* Covers the block with tiles of nearly equal heights, up to `height`. by_rows[r - 1] computes one
 * of r rows, and a micro-panel has `words` rows. */
INLINE void for_each_tile(struct microkernel_args *args, tile_kernel *const *by_rows, int height,
                          int64_t words) {
    ASSUME(args->m > 0 && args->n > 0 && args->steps > 0 && args->b_step == NR_BYTES);
    const int64_t micropanels = div_up(args->n, NR), tiles = div_up(args->m, height);
    const int64_t rows = args->m / tiles, taller = args->m % tiles;
    const struct b_prefetcher near = {args->b + args->b_prefetch, NR_BYTES / MICROPANEL_LINES};
    if (!args->by_micropanels || tiles == 1) {
        for (int64_t tile = 0; tile < tiles; tile++)
            for (int64_t micropanel = 0; micropanel < micropanels; micropanel++)
                by_rows[rows - (tile >= taller)](
                    args, tile * rows + min64(tile, taller), micropanel,
                    (struct b_prefetcher){near.next + micropanel * args->b_micropanel,
                                          near.stride});
        return;
    }
    /* The tiles of a micro-panel each fetch a share of the next one, so that memory is never idle.
     */
    const ptrdiff_t stride = div_up(near.stride, tiles), share = words * NR_BYTES / tiles;
    for (int64_t micropanel = 0; micropanel < micropanels; micropanel++)
        for (int64_t tile = 0; tile < tiles; tile++)
            by_rows[rows - (tile >= taller)](
                args, tile * rows + min64(tile, taller), micropanel,
                (struct b_prefetcher){
                    args->b + (micropanel + 1) * args->b_micropanel + tile * share, stride});
}

typedef vec accumulators[MR][TILE_VECTORS];

INLINE void clear_accumulators(int rows, accumulators acc) {
    UNROLL
    for (int i = 0; i < rows; i++) {
        UNROLL
        for (int j = 0; j < TILE_VECTORS; j++)
            acc[i][j] = (vec){0};
    }
}

/* Adds those of the earlier chunks, and stores the columns that exist, from `column` on. */
INLINE void store_columns(int rows, int vectors, bool integers, accumulators acc,
                          const struct microkernel_args *args, int64_t row, int64_t column) {
    const ptrdiff_t out_row = args->out_row, partial_row = args->partial_row;
    const char *partial =
        args->partial ? args->partial + row * partial_row + column * REAL_BYTES : NULL;
    char *out = args->out + row * out_row + column * REAL_BYTES;
    const int64_t n = args->n - column;
    if (partial) {
        UNROLL
        for (int i = 0; i < rows; i++) {
            UNROLL
            for (int j = 0; j < vectors; j++)
                if (j * LANES < n)
                    acc[i][j] = add_sums(integers, acc[i][j],
                                         v_load_part(partial + i * partial_row + j * VECTOR_BYTES,
                                                     v_first((int)min64(LANES, n - j * LANES))));
        }
    }
    if (LIKELY(n >= vectors * LANES)) {
        UNROLL
        for (int i = 0; i < rows; i++, out += out_row) {
            UNROLL
            for (int j = 0; j < vectors; j++)
                v_store(out + j * VECTOR_BYTES, acc[i][j]);
        }
        return;
    }
    UNROLL
    for (int j = 0; j < vectors; j++) {
        UNROLL
        for (int i = 0; i < rows; i++)
            if (j * LANES < n)
                v_store_part(out + i * out_row + j * VECTOR_BYTES,
                             v_first((int)min64(LANES, n - j * LANES)), acc[i][j]);
    }
}

INLINE void store_accumulators(int rows, int vectors, bool integers, accumulators acc,
                               const struct microkernel_args *args, int64_t row,
                               int64_t micropanel) {
    store_columns(rows, vectors, integers, acc, args, row, micropanel * NR);
}

/* Vector j of a micro-panel's zero points. */
INLINE ivec zero_points(const char *zero, int j) {
    return v_field(v_load_8(zero + j * LANES), 0, 8);
}

#endif
