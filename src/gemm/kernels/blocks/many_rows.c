/* The kernel for a quantised A and weights in a block format. For many rows, a panel of any format
 * is expanded once to the instruction's operands, so one microkernel serves them all. A micro-panel
 * is then, for each group:
 *
 *     | a row of operands for each quad, or two of s16 | f32 scales | f32 offsets, if any |
 *
 * integers.h has the arithmetic. */
#include "gemm/kernels/blocks/integers.h"

/* ---- Expanding ---- */

INLINE char *expand_scales(const struct block_matrix *m, const struct block_format *format,
                           const char *row, int step, real shift, char *to) {
    vec scale[TILE_VECTORS], offset[TILE_VECTORS];
    scales_of_group(m, format, row, step, 0, TILE_VECTORS, scale);
    UNROLL
    for (int j = 0; j < TILE_VECTORS; j++, to += VECTOR_BYTES)
        v_store(to, scale[j]);
    if (format->has_offset) {
        centred_offsets(m, format, row, step, shift, scale, offset);
        UNROLL
        for (int j = 0; j < TILE_VECTORS; j++, to += VECTOR_BYTES)
            v_store(to, offset[j]);
    }
    return to;
}

INLINE char *expand_half(enum coding c, const char *slice, int half, byte_vec recoder, char *to) {
    for (int at = 0; at < NR_BYTES; at += VECTOR_BYTES) {
        UNROLL
        for (int q = 0; q < SHORT_GROUP_QUADS; q++) {
            const uvec bytes = bytes_of_quad(c, slice + at, half * SHORT_GROUP_QUADS + q, recoder);
            UNROLL
            for (int part = 0; part < A_STEP_BYTES; part++)
                v_store_words(to + (q * A_STEP_BYTES + part) * NR_BYTES + at,
                              operand_of(bytes, part));
        }
    }
    return to + SHORT_GROUP_QUADS * A_STEP_BYTES * NR_BYTES;
}

INLINE void expand_as(enum coding c, const struct block_matrix *from, const char *row,
                      int64_t steps, char *to) {
    const struct block_matrix m = *from; /* These copies cannot alias the stores. */
    const struct block_format format = *m.format;
    const real shift = (real)(centre_of(&format) - format.zero);
    const byte_vec recoder = recoder_of(c, &format, WIDE_BIAS);
    for (; steps; steps -= format.weights, row += m.block_row_bytes) {
        const char *slice = row + m.slices_at;
        for (int step = 0; step < format.weights; step += SLICE_STEPS, slice += m.slice_bytes) {
            to = expand_half(c, slice, 0, recoder, to);
            if (format.group_weights == MIN_GROUP_WEIGHTS)
                to = expand_scales(&m, &format, row, step, shift, to);
            to = expand_half(c, slice, 1, recoder, to);
            to = expand_scales(&m, &format, row, step + MIN_GROUP_WEIGHTS, shift, to);
        }
    }
}

static void expand(const struct block_matrix *from, int64_t index, int64_t l, int64_t steps,
                   void *to) {
    ASSUME(from->nr == NR && (l | steps) % from->format->weights == 0);
    const char *row = block_row_at(from, index, l);
    switch (coding_of(from->format)) {
    case CODES_2:
        expand_as(CODES_2, from, row, steps, to);
        break;
    case CODES_3:
        expand_as(CODES_3, from, row, steps, to);
        break;
    case CODES_4:
        expand_as(CODES_4, from, row, steps, to);
        break;
    case CODES_5:
        expand_as(CODES_5, from, row, steps, to);
        break;
    case CODES_6:
        expand_as(CODES_6, from, row, steps, to);
        break;
    case CODES_8:
        expand_as(CODES_8, from, row, steps, to);
        break;
    case CODES_TABLE:
        expand_as(CODES_TABLE, from, row, steps, to);
        break;
    case E4M3:
    case E5M2:
        ASSUME(false);
    }
}

/* ---- The microkernel ---- */

/* The lines of the prefetch streams that a group fetches. Chosen on Ice Lake. */
enum { LINES_A_GROUP = 2 };

INLINE void prefetch_row(const char *b) {
    UNROLL
    for (int line = 0; line < MICROPANEL_LINES; line++)
        prefetch_l1(b + PREFETCH_STEPS * NR_BYTES + line * CACHE_LINE);
}

/* Sums a group, and leaves the cursor at its summary and its scales. */
INLINE void sum_group(int rows, accumulators acc, struct cursor *at, int half_slices) {
    enum { WORDS = SHORT_GROUP_QUADS * A_STEP_BYTES };
    UNROLL
    for (int i = 0; i < rows; i++) {
        const vec start = summary_member(at, i, (size_t)half_slices * WORDS * REAL_BYTES);
        UNROLL
        for (int j = 0; j < TILE_VECTORS; j++)
            acc[i][j] = start;
    }
    do {
        UNROLL
        for (int w = 0; w < WORDS; w++) {
            uvec column[TILE_VECTORS];
            prefetch_row(at->b + w * NR_BYTES);
            UNROLL
            for (int j = 0; j < TILE_VECTORS; j++)
                column[j] = v_load_words(at->b + w * NR_BYTES + j * VECTOR_BYTES);
            multiply_operands(rows, acc, at, w * REAL_BYTES, column);
        }
        cursor_advance(at, rows, WORDS * REAL_BYTES, WORDS * NR_BYTES);
    } while (--half_slices);
}

/* Where a group lies in its block. */
enum place { EARLIER_GROUP, LAST_GROUP, SINGLE_GROUP };

/* The integer sums fill the registers, so `part` and `total` stay in L1. */
INLINE void end_group(int rows, enum place place, bool offsets, accumulators acc, accumulators part,
                      accumulators total, struct cursor *at) {
    prefetch_row(at->b);
    if (offsets)
        prefetch_row(at->b + NR_BYTES);
    UNROLL
    for (int j = 0; j < TILE_VECTORS; j++) {
        /* Or the compiler would keep every row's summary in a register. */
        cursor_advance(at, rows, 0, j ? VECTOR_BYTES : 0);
        const vec scale = v_load(at->b), anchor = scale * (real)-ANCHOR;
        const vec offset = offsets ? v_load(at->b + NR_BYTES) : scale;
        UNROLL
        for (int i = 0; i < rows; i++) {
            vec sum = place != SINGLE_GROUP ? v_fma(value_of_sum(acc[i][j]), scale, part[i][j])
                      : IN_HALVES           ? value_of_sum(acc[i][j]) * scale
                                            : v_fma(acc[i][j], scale, anchor);
            if (offsets)
                sum =
                    v_fma(summary_member(at, i, offsetof(struct block_summary, sum)), offset, sum);
            if (place != SINGLE_GROUP)
                part[i][j] = place == EARLIER_GROUP ? sum : (vec){0};
            if (place != EARLIER_GROUP)
                total[i][j] = v_fma(
                    sum, summary_member(at, i, offsetof(struct block_summary, scale)), total[i][j]);
        }
    }
    cursor_advance(at, rows, SUMMARY_BYTES, VECTOR_BYTES + offsets * NR_BYTES);
}

INLINE void prefetch_streams(struct microkernel_args *args) {
    const char *line;
    if (args->streams != args->streams_end)
        for (int64_t count = take_prefetches(args, LINES_A_GROUP, &line); count;
             count--, line += CACHE_LINE)
            prefetch_l2(line);
}

INLINE void tile(int rows, struct microkernel_args *args, int64_t row, int64_t micropanel) {
    const struct block_format *format = args->blocks->format;
    const int group_shift = args->form->group_shift;
    const int half_slices = (1 << group_shift) / MIN_GROUP_WEIGHTS;
    const int64_t in_block = (format->weights >> group_shift) - 1;
    const bool single = is_single_group(format), offsets = format->has_offset;
    accumulators part, total;
    clear_accumulators(rows, part);
    clear_accumulators(rows, total);
    in_memory(part);
    in_memory(total);
    struct cursor at = cursor_at(rows, args->a + row * args->a_row, args->a_row,
                                 args->b + micropanel * args->b_micropanel);
    for (int64_t later = (args->steps >> group_shift) - 1; later >= 0; later--) {
        accumulators acc;
        prefetch_streams(args);
        sum_group(rows, acc, &at, half_slices);
        if (single && offsets)
            end_group(rows, SINGLE_GROUP, true, acc, part, total, &at);
        else if (single)
            end_group(rows, SINGLE_GROUP, false, acc, part, total, &at);
        else if (later & in_block && offsets)
            end_group(rows, EARLIER_GROUP, true, acc, part, total, &at);
        else if (later & in_block)
            end_group(rows, EARLIER_GROUP, false, acc, part, total, &at);
        else if (offsets)
            end_group(rows, LAST_GROUP, true, acc, part, total, &at);
        else
            end_group(rows, LAST_GROUP, false, acc, part, total, &at);
    }
    store_accumulators(rows, TILE_VECTORS, false, total, args, row, micropanel);
}

typedef void tile_function(struct microkernel_args *args, int64_t row, int64_t micropanel);

static void rows_1(struct microkernel_args *args, int64_t i, int64_t j) { tile(1, args, i, j); }
static void rows_2(struct microkernel_args *args, int64_t i, int64_t j) { tile(2, args, i, j); }
static void rows_4(struct microkernel_args *args, int64_t i, int64_t j) { tile(4, args, i, j); }
static void rows_6(struct microkernel_args *args, int64_t i, int64_t j) { tile(6, args, i, j); }

static void multiply(struct microkernel_args *args) {
    static tile_function *const by_height[] = {
        [1] = rows_1, [2] = rows_2, [4] = rows_4, [6] = rows_6};
    ASSUME(args->m > 0 && args->steps % args->blocks->format->weights == 0);
    for (int64_t row = 0, height; row < args->m; row += height) {
        const int64_t left = args->m - row;
        height = left >= 10 || left / 2 == 3 ? 6 : left >= 4 ? 4 : min64(left, 2);
        for (int64_t micropanel = 0; micropanel * NR < args->n; micropanel++)
            by_height[height](args, row, micropanel);
    }
}

/* ---- The descriptor ---- */

/* Half of a group's products must add up within an s16. */
static bool fits_halves(const struct block_format *format) {
    const int limit = INT16_MAX / LARGEST_A / (1 << summed_group_shift(format) >> 1);
    const int centre = centre_of(format);
    if (format->level_type == LEVEL_INTEGER)
        return format->code_bits < 8 && centre <= limit &&
               (1 << format->code_bits) <= centre + limit;
    bool fits = true;
    for (int code = 0; code < COUNT(format->table); code++)
        fits &= abs64(format->table[code]) <= WIDE_BIAS;
    return fits;
}

static bool reads_blocks(const struct block_format *format) {
    return has_integer_levels(format) && (!IN_HALVES || fits_halves(format));
}

const struct gemm_kernel PER_VARIANT(gemm) = {
    .name = VARIANT_NAME,
    .features = ISA_FEATURES | DOT_FEATURES,
    .type = MULACC_S8,
    .reproducible = true,
    .speed = IN_HALVES ? 2 : 3.0 / A_STEP_BYTES,
    .mr = MR,
    .nr = NR,
    .k_unit = SLICE_STEPS,
    .multiply = multiply,
    /* The limit was chosen on Ice Lake. */
    .few_rows_of_blocks = {PER_VARIANT(multiply_few_by_blocks), SHORT_TILE_ROWS, .few_rows = 16},
    .row_type = A_STEP_BYTES == 2 ? ROW_S16 : ROW_S8,
    .convert_a = PER_VARIANT(quantise_for_blocks),
    .reads_blocks = reads_blocks,
    .expand_blocks = expand,
};
