/* The microkernel for a few f32 rows against weights in a block format. It makes each weight in a
 * register as its code comes from memory. Scaling a group's sum instead would save one operation in
 * four, but offsets would then cancel, and an infinity in A would become NaN. It is not
 * chosen for extreme scales, whose products with a bias or with E4M3_OVER_F16 could overflow. */
#include "format/kernels/values.h"
#include "gemm/kernels/blocks/stream.h"

/* The vectors of columns that go through a slice together. Their chains of FMAs overlap. */
enum { TOGETHER = 2 };

/* With a table in one register, a shift and a look-up turn a 4-bit code into its level. Two
 * 2-bit codes share the shift, and each has a table of its own. */
INLINE bool looks_up(enum coding c) { return LANES == 16 && (bits_of(c) == 4 || c == CODES_2); }

/* Other codes are converted as unsigned bytes, which are the levels plus this. */
INLINE int bias_of(enum coding c, const struct block_format *format) {
    return looks_up(c) || c >= E4M3 ? 0 : c <= CODES_6 ? format->zero : 128;
}

/* What turns codes into biased levels. A coding needs at most one of the two. */
struct decoder {
    byte_vec recoder;
    struct table levels[2];
};

INLINE struct decoder decoder_of(enum coding c, const struct block_format *format) {
    struct decoder decoder = {.recoder = recoder_of(c, format, bias_of(c, format))};
    if (!looks_up(c))
        return decoder;
    UNROLL
    for (int i = 0; i < 2; i++) {
        const ivec codes = v_lane_numbers() >> 2 * i & ((1 << bits_of(c)) - 1);
        decoder.levels[i].part[0] = c == CODES_TABLE
                                        ? load_signed_bytes((const char *)format->table)
                                        : v_to_float(codes - format->zero);
    }
    return decoder;
}

/* Returns byte t of each word. A shuffle does it in one operation. */
INLINE vec byte_of_words(uvec words, int t) {
    /* On every vector ISA, an index of 0x80 gives zero. */
    const uvec order = ((uvec)v_lane_numbers() & 3) * 4 + (0x80808000 + t);
    return v_to_float((ivec)look_up_bytes((byte_vec)words, (byte_vec)order));
}

/* A weight is scale * biased level + offset. */
struct weight_line {
    vec scale[TOGETHER], offset[TOGETHER];
};

INLINE void enter_group(enum coding c, const struct block_matrix *m,
                        const struct block_format *format, const char *row, int step, int j,
                        struct weight_line *line) {
    const vec bias = v_splat((real)-bias_of(c, format));
    scales_of_group(m, format, row, step, j, TOGETHER, line->scale);
    if (format->has_offset)
        offsets_of_group(m, format, row, step, j, TOGETHER, line->offset);
    UNROLL
    for (int v = 0; v < TOGETHER; v++) {
        line->offset[v] = format->has_offset ? v_fma(bias, line->scale[v], line->offset[v])
                                             : bias * line->scale[v];
        if (c == E4M3)
            line->scale[v] *= (real)E4M3_OVER_F16;
    }
}

INLINE void multiply_quad(enum coding c, int rows, vec acc[][TOGETHER], const struct cursor *at,
                          int q, const struct decoder *decoder, const struct weight_line *line) {
    const int bit = q * bits_of(c); /* counted through one byte of each row of words */
    uvec codes[TOGETHER];
    vec floats[TOGETHER][4];
    UNROLL
    for (int v = 0; v < TOGETHER; v++) {
        const char *slice = at->b + v * VECTOR_BYTES;
        codes[v] = looks_up(c) ? v_load_words(slice + bit / 8 * NR_BYTES)
                               : codes_of_quad(c, slice, NR_BYTES, q);
        if (c >= E4M3)
            floats_of_quad(c, codes[v], floats[v]);
        else if (c > CODES_6 && !looks_up(c))
            codes[v] = recode(c, codes[v], decoder->recoder);
    }
    UNROLL
    for (int t = 0; t < 4; t++) {
        vec weight[TOGETHER];
        UNROLL
        for (int v = 0; v < TOGETHER; v++) {
            const vec level = c >= E4M3     ? floats[v][t]
                              : looks_up(c) ? v_look_up(&decoder->levels[bit / 2 % 2],
                                                        codes[v] >> (8 * t + (bit & 4)))
                                            : byte_of_words(codes[v], t);
            weight[v] = v_fma(level, line->scale[v], line->offset[v]);
        }
        UNROLL
        for (int i = 0; i < rows; i++) {
            const vec element = v_splat(load_real(cursor_row(at, i) + (4 * q + t) * REAL_BYTES));
            UNROLL
            for (int v = 0; v < TOGETHER; v++)
                acc[i][v] = v_accumulate(acc[i][v], element, weight[v]);
        }
    }
}

/* Adds the slice at the cursor, which is at `step` of a block row, to the vectors from j on. */
INLINE void multiply_slice(enum coding c, int rows, accumulators total, const struct cursor *at,
                           const struct block_matrix *m, const struct block_format *format,
                           const char *row, int step, int j, const struct decoder *decoder) {
    vec acc[SHORT_TILE_ROWS][TOGETHER];
    struct weight_line line = {0};
    UNROLL
    for (int i = 0; i < rows; i++) {
        UNROLL
        for (int v = 0; v < TOGETHER; v++)
            acc[i][v] = total[i][j + v];
    }
    UNROLL
    for (int q = 0; q < SLICE_QUADS; q++) {
        if (q == 0 || (4 * q == MIN_GROUP_WEIGHTS && format->group_weights == MIN_GROUP_WEIGHTS))
            enter_group(c, m, format, row, step + 4 * q, j * LANES, &line);
        multiply_quad(c, rows, acc, at, q, decoder, &line);
    }
    UNROLL
    for (int i = 0; i < rows; i++) {
        UNROLL
        for (int v = 0; v < TOGETHER; v++)
            total[i][j + v] = acc[i][v];
    }
}

INLINE void tile_of(enum coding c, int rows, const struct microkernel_args *args, int64_t first,
                    int64_t micropanel, struct weight_stream *stream, accumulators total) {
    const struct block_matrix m = *args->blocks; /* These copies cannot alias the stores. */
    const struct block_format format = *m.format;
    const struct decoder decoder = decoder_of(c, &format);
    const char *row = args->b + micropanel * args->b_micropanel;
    struct cursor at = cursor_at(rows, args->a + first * args->a_row, args->a_row, row);
    for (int64_t left = args->steps; left; left -= format.weights, row += m.block_row_bytes) {
        at.b = row + m.slices_at;
        for (int step = 0; step < format.weights; step += SLICE_STEPS) {
            prefetch_slice(c, stream);
            for (int j = 0; j < TILE_VECTORS; j += TOGETHER) {
                /* Or the compiler would keep a slice of A on the stack for the next vectors. */
                cursor_advance(&at, rows, 0, 0);
                multiply_slice(c, rows, total, &at, &m, &format, row, step, j, &decoder);
                at.b += TOGETHER * VECTOR_BYTES;
            }
            cursor_advance(&at, rows, SLICE_STEPS * REAL_BYTES, (bits_of(c) - 1) * NR_BYTES);
        }
    }
}

INLINE void tile(int rows, const struct microkernel_args *args, int64_t row, int64_t micropanel,
                 struct weight_stream *shared) {
    struct weight_stream stream = *shared;
    accumulators total;
    clear_accumulators(rows, total);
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

void PER_VARIANT(multiply_stored_blocks)(struct microkernel_args *args) {
    ASSUME(ISA_FEATURES != 0); /* The portable kernels never choose it, so they get no copy. */
    stream_weights(args, rows_4, rows_2, rows_1);
}

/* For more rows, the f32 microkernel takes a panel of the weights' values. */
void PER_VARIANT(expand_blocks)(const struct block_matrix *b, int64_t index, int64_t l,
                                int64_t steps, void *to) {
    PER_VARIANT(decode_values)(b, index, l, steps, (struct range){0, NR}, to);
}
