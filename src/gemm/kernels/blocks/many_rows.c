/* The kernel for a quantised A and weights in a block format. For many rows, a panel of any format
 * is expanded once to the instruction's operands, so one microkernel serves them all.
 *
 * A tile needs integer sums for the group and f32 ones for the block. With 32 registers both fit if
 * it is two vectors wide. A wider tile with its f32 sums in L1 was a tenth slower on Ice Lake, and
 * a third with groups of 16. So a micro-panel is expanded in strips of two vectors, one after
 * another. A strip is, for each group:
 *
 *     | a row of operands for each quad, or two of s16 | f32 scales | f32 offsets, if any |
 *
 * integers.h has the arithmetic. */
#include "gemm/kernels/blocks/integers.h"

enum {
    /* With 16 registers, six rows would need every one, and GCC then spills. */
    TILE_ROWS = VECTOR_REGISTERS < 32 ? 5 : 6,
    STRIP_VECTORS = 2,
    STRIP_COLUMNS = STRIP_VECTORS * LANES,
    STRIP_BYTES = STRIP_VECTORS * VECTOR_BYTES,
    STRIPS = TILE_VECTORS / STRIP_VECTORS,
    /* The rows of operands in half a slice. */
    HALF_WORDS = SHORT_GROUP_QUADS * A_STEP_BYTES
};

/* ---- Expanding ---- */

/* Where the next row goes in the first strip, and the bytes to the next strip. */
struct strips {
    char *next;
    ptrdiff_t stride;
};

INLINE void put_row(const vec *row, struct strips *to) {
    UNROLL
    for (int j = 0; j < TILE_VECTORS; j++)
        v_store(to->next + j / STRIP_VECTORS * to->stride + j % STRIP_VECTORS * VECTOR_BYTES,
                row[j]);
    to->next += STRIP_BYTES;
}

INLINE void expand_scales(const struct block_matrix *m, const struct block_format *format,
                          const char *row, int step, struct strips *to) {
    vec scale[TILE_VECTORS], offset[TILE_VECTORS];
    scales_of_group(m, format, row, step, 0, TILE_VECTORS, scale);
    put_row(scale, to);
    if (format->has_offset) {
        offsets_of_group(m, format, row, step, 0, TILE_VECTORS, offset);
        put_row(offset, to);
    }
}

INLINE void expand_half(enum coding c, const char *slice, int half, byte_vec recoder,
                        struct strips *to) {
    UNROLL
    for (int w = 0; w < HALF_WORDS; w++) {
        const int q = half * SHORT_GROUP_QUADS + w / A_STEP_BYTES;
        vec row[TILE_VECTORS];
        UNROLL
        for (int j = 0; j < TILE_VECTORS; j++)
            row[j] = (vec)operand_of(bytes_of_quad(c, slice + j * VECTOR_BYTES, q, recoder),
                                     w % A_STEP_BYTES);
        put_row(row, to);
    }
}

INLINE void expand_as(enum coding c, const struct block_matrix *from, const char *row,
                      int64_t steps, struct strips to) {
    ASSUME(c < E4M3);
    const struct block_matrix m = *from; /* These copies cannot alias the stores. */
    const struct block_format format = *m.format;
    const byte_vec recoder = recoder_of(c, &format, WIDE_BIAS);
    for (; steps; steps -= format.weights, row += m.block_row_bytes) {
        const char *slice = row + m.slices_at;
        for (int step = 0; step < format.weights; step += SLICE_STEPS, slice += m.slice_bytes) {
            expand_half(c, slice, 0, recoder, &to);
            if (format.group_weights == MIN_GROUP_WEIGHTS)
                expand_scales(&m, &format, row, step, &to);
            expand_half(c, slice, 1, recoder, &to);
            expand_scales(&m, &format, row, step + MIN_GROUP_WEIGHTS, &to);
        }
    }
}

static void expand(const struct block_matrix *from, int64_t index, int64_t l, int64_t steps,
                   void *micropanel) {
    ASSUME(from->nr == NR && (l | steps) % from->format->weights == 0);
    const char *row = block_row_at(from, index, l);
    const int64_t scale_rows = (steps >> summed_group_shift(from->format))
                               << from->format->has_offset;
    const struct strips to = {micropanel, (steps / 4 * A_STEP_BYTES + scale_rows) * STRIP_BYTES};
    WITH_CODING(from->format, expand_as, from, row, steps, to);
}

/* ---- The microkernel ---- */

/* These are constants wherever these functions are inlined. */
struct shape {
    int rows;
    int half_slices; /* in a group */
    bool single;     /* as is_single_group says */
    bool offsets;
    bool lowered; /* as lowers_levels says */
};

/* The lines that a call has taken from its prefetch streams, and has yet to fetch. */
struct fetcher {
    const char *next;
    int64_t count;
    int pace; /* the lines for each group of a tile */
};

/* Any more would take miss buffers that B needs. Chosen on Ice Lake. */
enum { MOST_LINES_A_GROUP = 4 };

static struct fetcher fetcher_for(const struct microkernel_args *args) {
    int64_t lines = 0;
    for (const struct prefetch_stream *stream = args->streams; stream != args->streams_end;
         stream++)
        lines += stream->budget;
    const int64_t groups = div_up(args->m, TILE_ROWS) * div_up(args->n, STRIP_COLUMNS) *
                           (args->steps >> args->form->group_shift);
    return (struct fetcher){.pace = (int)min64(div_up(lines, groups), MOST_LINES_A_GROUP)};
}

INLINE void fetch_lines(struct microkernel_args *args, struct fetcher *f) {
    if (f->count <= 0) {
        if (args->streams == args->streams_end)
            return;
        f->count = take_prefetches(args, INT64_MAX, &f->next);
    }
    f->count -= f->pace;
    for (int i = f->pace; i; i--, f->next += CACHE_LINE)
        prefetch_l2(f->next);
}

INLINE int words_of(struct shape s) { return s.half_slices * HALF_WORDS; }

INLINE void sum_group(struct shape s, accumulators acc, const struct place *at) {
    /* Codes that come with offsets have no bias. Not loading their zeros gains a twentieth. */
    const bool from_zero = s.offsets && !s.lowered && (IN_HALVES || !s.single);
    UNROLL
    for (int i = 0; i < s.rows; i++) {
        const vec start = from_zero ? (vec){0} : word_of_a(at, i, words_of(s) * REAL_BYTES + START);
        UNROLL
        for (int j = 0; j < STRIP_VECTORS; j++)
            acc[i][j] = start;
    }
    UNROLL
    for (int w = 0; w < words_of(s); w++) {
        uvec column[STRIP_VECTORS];
        UNROLL
        for (int j = 0; j < STRIP_VECTORS; j++)
            column[j] = v_load_words(at->b + w * STRIP_BYTES + j * VECTOR_BYTES);
        multiply_operands(s.rows, STRIP_VECTORS, acc, at, w * REAL_BYTES, column);
    }
}

/* Adds a group to the sums of its block, or a single group straight to the totals, and moves on. */
INLINE void end_group(struct shape s, accumulators acc, accumulators to, struct place *at) {
    const ptrdiff_t summary = words_of(s) * REAL_BYTES;
    const char *scales = at->b + words_of(s) * STRIP_BYTES;
    if (VECTOR_REGISTERS < 32) /* The integer sums need them all, so `to` must stay in memory. */
        to = (vec(*)[TILE_VECTORS])in_register((const char *)to);
    vec scale[STRIP_VECTORS], anchor[STRIP_VECTORS];
    UNROLL
    for (int j = 0; j < STRIP_VECTORS; j++) {
        scale[j] = v_load(scales + j * VECTOR_BYTES);
        anchor[j] = scale[j] * (real)-ANCHOR;
    }
    UNROLL
    for (int i = 0; i < s.rows; i++) {
        const vec sum = word_of_a(at, i, summary + SUM),
                  a_scale = word_of_a(at, i, summary + SCALE);
        UNROLL
        for (int j = 0; j < STRIP_VECTORS; j++) {
            vec part = !s.single   ? v_accumulate(to[i][j], restored_sum(s.lowered, acc[i][j], sum),
                                                  scale[j])
                       : IN_HALVES ? restored_sum(s.lowered, acc[i][j], sum) * scale[j]
                                   : v_fma(acc[i][j], scale[j], anchor[j]);
            if (s.offsets)
                part = v_accumulate(part, sum, v_load(scales + STRIP_BYTES + j * VECTOR_BYTES));
            to[i][j] = s.single ? v_accumulate(to[i][j], part, a_scale) : part;
        }
    }
    advance_a(s.rows, at, summary + SUMMARY_BYTES);
    at->b = in_register(scales + (1 + s.offsets) * STRIP_BYTES);
}

/* The place is just past the summary of the block's last group. */
INLINE void end_block(int rows, accumulators part, accumulators total, const struct place *at) {
    in_memory(total);
    UNROLL
    for (int i = 0; i < rows; i++) {
        UNROLL
        for (int j = 0; j < STRIP_VECTORS; j++)
            total[i][j] = v_fma(part[i][j], word_of_a(at, i, SCALE - SUMMARY_BYTES), total[i][j]);
    }
    in_memory(total);
}

INLINE void clear_strip(int rows, accumulators acc) {
    UNROLL
    for (int i = 0; i < rows; i++) {
        UNROLL
        for (int j = 0; j < STRIP_VECTORS; j++)
            acc[i][j] = (vec){0};
    }
}

INLINE void tile_of(struct shape s, struct microkernel_args *args, struct place at,
                    struct fetcher *fetcher, accumulators total) {
    /* Single groups have no sums of a block, so a whole chunk goes as one. */
    const int64_t run = s.single ? args->steps : args->blocks->format->weights;
    for (int64_t left = args->steps; left; left -= run) {
        accumulators part;
        clear_strip(s.rows, part);
        for (int64_t steps = run; steps; steps -= s.half_slices * MIN_GROUP_WEIGHTS) {
            accumulators acc;
            fetch_lines(args, fetcher);
            sum_group(s, acc, &at);
            end_group(s, acc, part, &at);
        }
        if (s.single) {
            UNROLL
            for (int i = 0; i < s.rows; i++) {
                total[i][0] = part[i][0];
                total[i][1] = part[i][1];
            }
        } else {
            end_block(s.rows, part, total, &at);
        }
    }
}

INLINE void tile(int rows, struct microkernel_args *args, int64_t row, int64_t strip,
                 struct fetcher *shared) {
    const struct block_format *format = args->blocks->format;
    const struct place at =
        place_at(rows, args, row, args->b + strip * (args->b_micropanel / STRIPS));
    const bool is_short = format->group_weights == MIN_GROUP_WEIGHTS,
               single = is_single_group(format);
    struct fetcher fetcher = *shared;
    accumulators total;
    clear_strip(rows, total);
    in_memory(total);
    if (single && lowers_levels(format))
        tile_of((struct shape){rows, 2, true, true, true}, args, at, &fetcher, total);
    else if (lowers_levels(format))
        tile_of((struct shape){rows, 2, false, true, true}, args, at, &fetcher, total);
    else if (single && format->has_offset)
        tile_of((struct shape){rows, 2, true, true, false}, args, at, &fetcher, total);
    else if (single)
        tile_of((struct shape){rows, 2, true, false, false}, args, at, &fetcher, total);
    else if (is_short && format->has_offset)
        tile_of((struct shape){rows, 1, false, true, false}, args, at, &fetcher, total);
    else if (is_short)
        tile_of((struct shape){rows, 1, false, false, false}, args, at, &fetcher, total);
    else if (format->has_offset)
        tile_of((struct shape){rows, 2, false, true, false}, args, at, &fetcher, total);
    else
        tile_of((struct shape){rows, 2, false, false, false}, args, at, &fetcher, total);
    *shared = fetcher;
    store_columns(rows, STRIP_VECTORS, false, total, args, row, strip * STRIP_COLUMNS);
}

typedef void tile_function(struct microkernel_args *args, int64_t row, int64_t strip,
                           struct fetcher *fetcher);

static void rows_1(struct microkernel_args *args, int64_t i, int64_t j, struct fetcher *f) {
    tile(1, args, i, j, f);
}
static void rows_2(struct microkernel_args *args, int64_t i, int64_t j, struct fetcher *f) {
    tile(2, args, i, j, f);
}
static void rows_4(struct microkernel_args *args, int64_t i, int64_t j, struct fetcher *f) {
    tile(4, args, i, j, f);
}
static void all_rows(struct microkernel_args *args, int64_t i, int64_t j, struct fetcher *f) {
    tile(TILE_ROWS, args, i, j, f);
}

static void multiply(struct microkernel_args *args) {
    static tile_function *const by_height[] = {
        [1] = rows_1, [2] = rows_2, [4] = rows_4, [TILE_ROWS] = all_rows};
    ASSUME(args->m > 0 && args->n > 0 && args->steps % args->blocks->format->weights == 0);
    struct fetcher fetcher = fetcher_for(args);
    for (int64_t row = 0, height; row < args->m; row += height) {
        const int64_t left = args->m - row;
        /* Eight rows go as two fours, since a short tile cannot cover the latency of a sum. */
        height = left >= TILE_ROWS && left != 8 ? TILE_ROWS : left >= 4 ? 4 : min64(left, 2);
        for (int64_t strip = 0; strip * STRIP_COLUMNS < args->n; strip++)
            by_height[height](args, row, strip, &fetcher);
    }
}

/* ---- The descriptor ---- */

/* Half of a group's products must add up within an s16. */
static bool fits_halves(const struct block_format *format) {
    const int limit = INT16_MAX / LARGEST_A / (1 << summed_group_shift(format) >> 1);
    const int centre = lowers_levels(format) ? LOWERING : format->zero;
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
    .mr = TILE_ROWS,
    .nr = NR,
    .k_unit = SLICE_STEPS,
    .multiply = multiply,
    /* The limit was chosen on Ice Lake. */
    .few_rows_of_blocks = {PER_VARIANT(multiply_few_by_blocks), SHORT_TILE_ROWS, .few_rows = 10},
    .row_type = A_STEP_BYTES == 2 ? ROW_S16 : ROW_S8,
    .convert_a = PER_VARIANT(quantise_for_blocks),
    .reads_blocks = reads_blocks,
    .expand_blocks = expand,
};
