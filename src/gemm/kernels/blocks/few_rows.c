/* The microkernel for a few quantised rows against weights in a block format. It takes the codes
 * apart in registers as they come from memory. integers.h has the arithmetic. */
#include "gemm/kernels/blocks/integers.h"
#include "gemm/kernels/blocks/stream.h"

/* A tile's own copy of the layout, which cannot alias its stores. */
struct reader {
    struct block_matrix m;
    struct block_format format;
    uint32_t anchor_bits;
    int group_bytes; /* of a group's steps in A */
};

INLINE void start_group(int rows, accumulators acc, const struct place *at,
                        const struct reader *r) {
    UNROLL
    for (int i = 0; i < rows; i++) {
        const uvec start = (uvec)word_of_a(at, i, r->group_bytes + START) - r->anchor_bits;
        UNROLL
        for (int j = 0; j < TILE_VECTORS; j++)
            acc[i][j] = (vec)start;
    }
}

/* Multiplies one half of the slice at the place, and moves A on. */
INLINE void multiply_half(enum coding c, int rows, accumulators acc, struct place *at, int half,
                          byte_vec recoder) {
    UNROLL
    for (int q = 0; q < SHORT_GROUP_QUADS; q++) {
        uvec bytes[TILE_VECTORS], column[TILE_VECTORS];
        UNROLL
        for (int j = 0; j < TILE_VECTORS; j++)
            bytes[j] =
                bytes_of_quad(c, at->b + j * VECTOR_BYTES, half * SHORT_GROUP_QUADS + q, recoder);
        UNROLL
        for (int part = 0; part < A_STEP_BYTES; part++) {
            UNROLL
            for (int j = 0; j < TILE_VECTORS; j++)
                column[j] = operand_of(bytes[j], part);
            multiply_operands(rows, TILE_VECTORS, acc, at, (q * A_STEP_BYTES + part) * REAL_BYTES,
                              column);
        }
    }
    advance_a(rows, at, MIN_GROUP_WEIGHTS * A_STEP_BYTES);
}

/* Adds the sums of the group at a step of a block row to `part`, and moves A past its summary. */
INLINE void end_group(enum coding c, int rows, accumulators acc, accumulators part,
                      struct place *at, const struct reader *r, const char *row, int step) {
    vec scale[TILE_VECTORS], offset[TILE_VECTORS];
    scales_of_group(&r->m, &r->format, row, step, 0, TILE_VECTORS, scale);
    const bool lowered = c == CODES_5 && lowers_levels(&r->format);
    UNROLL
    for (int i = 0; i < rows; i++) {
        const vec sum = word_of_a(at, i, SUM);
        UNROLL
        for (int j = 0; j < TILE_VECTORS; j++)
            part[i][j] = v_fma(restored_sum(lowered, acc[i][j], sum), scale[j], part[i][j]);
    }
    if (r->format.has_offset) {
        offsets_of_group(&r->m, &r->format, row, step, 0, TILE_VECTORS, offset);
        UNROLL
        for (int i = 0; i < rows; i++) {
            const vec sum = word_of_a(at, i, SUM);
            UNROLL
            for (int j = 0; j < TILE_VECTORS; j++)
                part[i][j] = v_fma(sum, offset[j], part[i][j]);
        }
    }
    advance_a(rows, at, SUMMARY_BYTES);
}

/* How a format's scales come. For one row, deciding that in the loop would take a fifth of AVX2's
 * instructions, so the two usual ways get loops of their own. */
enum scaling { ANY_SCALES, ONE_SCALE, GROUP_SCALES };

INLINE struct block_format with_scaling(struct block_format format, enum coding c, enum scaling s) {
    if (s == ANY_SCALES)
        return format;
    const bool two_levels = s == GROUP_SCALES;
    format.scale_type = SCALE_F16;
    format.group_type = !two_levels ? NO_GROUP_SCALES : c == CODES_2 ? GROUP_NIBBLES : GROUP_BYTES;
    format.weights = two_levels ? MAX_BLOCK_WEIGHTS : SLICE_STEPS;
    format.group_weights =
        two_levels && (c <= CODES_3 || c == CODES_6) ? MIN_GROUP_WEIGHTS : SLICE_STEPS;
    format.has_offset = two_levels && (c == CODES_2 || c == CODES_4 || c == CODES_5);
    return format;
}

INLINE bool has_scaling(const struct block_format *format, enum coding c, enum scaling s) {
    const struct block_format like = with_scaling(*format, c, s);
    return like.scale_type == format->scale_type && like.group_type == format->group_type &&
           like.weights == format->weights && like.group_weights == format->group_weights &&
           like.has_offset == format->has_offset;
}

INLINE void tile_with(enum coding c, enum scaling scaling, int rows,
                      const struct microkernel_args *args, int64_t first, int64_t micropanel,
                      struct weight_stream *stream, accumulators total) {
    const struct block_format format = with_scaling(*args->blocks->format, c, scaling);
    const struct reader r = {*args->blocks, format, anchor_bits_of(&format),
                             A_STEP_BYTES << summed_group_shift(&format)};
    const byte_vec recoder = recoder_of(c, args->blocks->format, WIDE_BIAS);
    const char *row = args->b + micropanel * args->b_micropanel;
    struct place at = place_at(rows, args, first, row);
    for (int64_t left = args->steps; left; left -= r.format.weights, row += r.m.block_row_bytes) {
        accumulators acc, part;
        clear_accumulators(rows, part);
        at.b = row + r.m.slices_at;
        for (int step = 0; step < r.format.weights; step += SLICE_STEPS) {
            prefetch_slice(c, stream);
            start_group(rows, acc, &at, &r);
            multiply_half(c, rows, acc, &at, 0, recoder);
            if (r.format.group_weights == MIN_GROUP_WEIGHTS) {
                end_group(c, rows, acc, part, &at, &r, row, step);
                start_group(rows, acc, &at, &r);
            }
            multiply_half(c, rows, acc, &at, 1, recoder);
            end_group(c, rows, acc, part, &at, &r, row, step + MIN_GROUP_WEIGHTS);
            at.b += bits_of(c) * NR_BYTES;
        }
        UNROLL
        for (int i = 0; i < rows; i++) {
            const vec a_scale = word_of_a(&at, i, SCALE - SUMMARY_BYTES);
            UNROLL
            for (int j = 0; j < TILE_VECTORS; j++)
                total[i][j] = v_fma(part[i][j], a_scale, total[i][j]);
        }
    }
}

INLINE void tile_of(enum coding c, int rows, const struct microkernel_args *args, int64_t row,
                    int64_t micropanel, struct weight_stream *stream, accumulators total) {
    const struct block_format *format = args->blocks->format;
    ASSUME(c < E4M3 && !(IN_HALVES && c == CODES_8));
    if (rows == 1 && c >= CODES_4 && c != CODES_6 && has_scaling(format, c, ONE_SCALE))
        tile_with(c, ONE_SCALE, rows, args, row, micropanel, stream, total);
    else if (rows == 1 && c != CODES_8 && has_scaling(format, c, GROUP_SCALES))
        tile_with(c, GROUP_SCALES, rows, args, row, micropanel, stream, total);
    else
        tile_with(c, ANY_SCALES, rows, args, row, micropanel, stream, total);
}

INLINE void tile(int rows, const struct microkernel_args *args, int64_t row, int64_t micropanel,
                 struct weight_stream *shared) {
    struct weight_stream stream = *shared;
    accumulators total;
    clear_accumulators(rows, total);
    in_memory(total);
    WITH_CODING(args->blocks->format, tile_of, rows, args, row, micropanel, &stream, total);
    *shared = stream;
    store_accumulators(rows, TILE_VECTORS, false, total, args, row, micropanel);
}

static void rows_1(const struct microkernel_args *t, int64_t i, int64_t j,
                   struct weight_stream *s) {
    tile(1, t, i, j, s);
}
static void rows_2(const struct microkernel_args *t, int64_t i, int64_t j,
                   struct weight_stream *s) {
    tile(2, t, i, j, s);
}
static void rows_4(const struct microkernel_args *t, int64_t i, int64_t j,
                   struct weight_stream *s) {
    tile(4, t, i, j, s);
}

void PER_VARIANT(multiply_few_by_blocks)(struct microkernel_args *args) {
    stream_weights(args, rows_4, rows_2, rows_1);
}
