/* How the microkernels for few rows go through weights in a block format. Those come from memory
 * and are read once, so what matters is that memory is never idle. */
#ifndef MLA_GEMM_KERNELS_BLOCKS_STREAM_H
#define MLA_GEMM_KERNELS_BLOCKS_STREAM_H

#include "format/kernels/blocks.h"
#include "gemm/kernels/tile_loops.h"

/* A place that runs ahead of the tiles. At `end` it leaves one micro-panel's chunk of k for the
 * next one's. */
struct weight_stream {
    const char *next, *end;
    ptrdiff_t pace; /* the bytes that it moves on for each slice that a tile multiplies */
    ptrdiff_t gap, micropanel;
};

/* A slice's share of the scales is at most one more row of words. */
INLINE void prefetch_slice(enum coding c, struct weight_stream *stream) {
    UNROLL
    for (int line = 0; line < (bits_of(c) + 1) * NR_BYTES; line += CACHE_LINE)
        prefetch_l2(stream->next + line);
    stream->next += stream->pace;
    if (UNLIKELY(stream->next >= stream->end)) {
        stream->next += stream->gap;
        stream->end += stream->micropanel;
    }
}

/* Computes the tile from `row` down in the given micro-panel, and moves the stream on. */
typedef void streaming_tile(const struct microkernel_args *args, int64_t row, int64_t micropanel,
                            struct weight_stream *stream);

/* Covers the block with tiles of 4, 2 and 1 rows. Several tiles share the fetching of the next
 * micro-panel, while they read this one from L2. */
INLINE void stream_weights(const struct microkernel_args *args, streaming_tile *rows_4,
                           streaming_tile *rows_2, streaming_tile *rows_1) {
    const struct block_matrix *blocks = args->blocks;
    ASSUME(args->m > 0 && blocks->nr == NR && args->steps % blocks->format->weights == 0);
    const int64_t m = args->m, tiles = m / 4 + (m >> 1 & 1) + (m & 1);
    const ptrdiff_t chunk = (args->steps >> blocks->block_shift) * blocks->block_row_bytes;
    const ptrdiff_t slice = blocks->block_row_bytes * SLICE_STEPS >> blocks->block_shift;
    struct weight_stream stream = {args->b + (tiles == 1 ? min64(args->b_prefetch, chunk) : chunk),
                                   args->b + chunk, tiles == 1 ? slice : div_up(slice, tiles),
                                   args->b_micropanel - chunk, args->b_micropanel};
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
