/* How the microkernels for few rows go through weights in a block format, a slice at a time. */
#ifndef MLA_GEMM_KERNELS_BLOCKS_STREAM_H
#define MLA_GEMM_KERNELS_BLOCKS_STREAM_H

#include "format/kernels/blocks.h"
#include "gemm/kernels/tile_loops.h"
#include "gemm/kernels/weight_stream.h"

/* A slice's share of the scales is at most one more row of words. */
INLINE void prefetch_slice(enum coding c, struct weight_stream *stream) {
    prefetch_weights(stream, (bits_of(c) + 1) * NR_BYTES);
}

/* Computes the tile from `row` down in the given micro-panel, and moves the stream on. */
typedef void streaming_tile(const struct microkernel_args *args, int64_t row, int64_t micropanel,
                            struct weight_stream *stream);

/* Covers the block with tiles of 4, 2 and 1 rows. */
INLINE void stream_weights(const struct microkernel_args *args, streaming_tile *rows_4,
                           streaming_tile *rows_2, streaming_tile *rows_1) {
    const struct block_matrix *blocks = args->blocks;
    ASSUME(args->m > 0 && blocks->nr == NR && args->steps % blocks->format->weights == 0);
    const int64_t m = args->m, tiles = m / 4 + (m >> 1 & 1) + (m & 1);
    struct weight_runs runs;
    struct weight_stream stream = stream_of_weights(
        args, args->steps / SLICE_STEPS,
        blocks->block_row_bytes * SLICE_STEPS >> blocks->block_shift, (int)tiles, &runs);
    for (int64_t micropanel = 0; micropanel * NR < args->n; micropanel++) {
        int64_t row = 0;
        for (; row + 4 <= m; row += 4)
            rows_4(args, row, micropanel, &stream);
        if (m & 2)
            rows_2(args, row, micropanel, &stream);
        if (m & 1)
            rows_1(args, m - 1, micropanel, &stream);
    }
}

#endif
