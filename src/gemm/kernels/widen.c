/* f32 arithmetic on a B that is stored in low precision. For many rows a panel is expanded once.
 * For a few, each code is widened in a register as it comes from memory, and a group's scale
 * multiplies the group's sum. */
#include "gemm/kernels/overflow.h"
#include "gemm/kernels/weight_stream.h"

/* These are constants wherever these functions are inlined. */
struct coding {
    mulacc_type type;
    bool zeros;
};

/* With a table in one register, looking a code up is quicker than extending and converting it. */
static const float signed_nibbles[16] = {0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1};

/* Decodes step d of vector j in a row of words, but for its scale. */
INLINE vec decode(struct coding c, const char *row, int j, int d, const struct table *table,
                  vec zero) {
    if (c.type == MULACC_F16)
        return v_load_f16(row + (d * NR_BYTES + j * VECTOR_BYTES) / 2);
    const uvec words = v_load_words(row + j * VECTOR_BYTES);
    if (c.type == MULACC_BF16)
        return (vec)(d ? words & 0xffff0000 : words << 16);
    const int bits = type_bits(c.type);
    const vec code = c.type == MULACC_U4 || (c.type == MULACC_S4 && LANES == 16)
                         ? v_look_up(table, words >> 4 * d)
                         : v_to_float(v_field(words, d * bits, bits));
    return c.zeros ? code - zero : code;
}

/* The scales and zero points of one group of one micro-panel. */
struct group {
    const char *scale;
    vec zero[TILE_VECTORS];
};

INLINE void enter_group(struct coding c, const struct micropanels *b, int64_t number,
                        int64_t micropanel, struct group *group) {
    group->scale = is_integer(c.type) ? view_at(b->scale, number, micropanel).data : NULL;
    UNROLL
    for (int j = 0; j < TILE_VECTORS; j++)
        group->zero[j] = c.zeros
                             ? v_to_float(zero_points(view_at(b->zero, number, micropanel).data, j))
                             : (vec){0};
}

INLINE void expand_micropanels(struct coding c, const struct micropanels *b, int64_t k, int64_t n,
                               char *to, ptrdiff_t to_micropanel) {
    const int depth = word_steps(c.type);
    const struct table table = v_table(b->table ? b->table : signed_nibbles);
    for (int64_t micropanel = 0; micropanel * NR < n; micropanel++) {
        const char *from = view_at(b->words, 0, micropanel).data;
        char *at = to + micropanel * to_micropanel;
        for (int64_t l = 0, number = 0; l < k; number++) {
            struct group group;
            enter_group(c, b, number, micropanel, &group);
            vec scale[TILE_VECTORS] = {{0}};
            if (group.scale)
                memcpy(scale, group.scale, sizeof scale);
            for (const int64_t end = min64(k, l + (INT64_C(1) << b->group_shift)); l < end;
                 l += depth, from += NR_BYTES) {
                UNROLL
                for (int d = 0; d < depth; d++) {
                    UNROLL
                    for (int j = 0; j < TILE_VECTORS; j++, at += VECTOR_BYTES) {
                        const vec code = decode(c, from, j, d, &table, group.zero[j]);
                        v_store(at, is_integer(c.type) ? code * scale[j] : code);
                    }
                }
            }
        }
    }
}

void PER_VARIANT(expand)(const struct micropanels *b, int64_t k, int64_t n, char *to,
                         ptrdiff_t micropanel) {
    if (b->type == MULACC_BF16)
        expand_micropanels((struct coding){MULACC_BF16, false}, b, k, n, to, micropanel);
    else if (b->type == MULACC_F16)
        expand_micropanels((struct coding){MULACC_F16, false}, b, k, n, to, micropanel);
    else if (b->type == MULACC_U4)
        expand_micropanels((struct coding){MULACC_U4, false}, b, k, n, to, micropanel);
    else if (b->type == MULACC_S8)
        expand_micropanels((struct coding){MULACC_S8, b->zero.data}, b, k, n, to, micropanel);
    else
        expand_micropanels((struct coding){MULACC_S4, b->zero.data}, b, k, n, to, micropanel);
}

/* Multiplies by a row of words. With few accumulators, successive steps go to `sets` sets of them,
 * since one chain of FMAs would be slower than memory. The bits then depend on a tile's height: see
 * driver.c. */
INLINE void multiply_words(struct coding c, int rows, int sets, accumulators acc,
                           const struct cursor *at, const struct table *table,
                           const struct group *group) {
    UNROLL
    for (int d = 0; d < word_steps(c.type); d++) {
        vec column[TILE_VECTORS];
        UNROLL
        for (int j = 0; j < TILE_VECTORS; j++)
            column[j] = decode(c, at->b, j, d, table, group->zero[j]);
        UNROLL
        for (int i = 0; i < rows; i++) {
            const vec element = v_splat(load_real(cursor_row(at, i) + d * REAL_BYTES));
            vec *set = acc[d % sets * rows + i];
            UNROLL
            for (int j = 0; j < TILE_VECTORS; j++)
                set[j] = v_accumulate(set[j], element, column[j]);
        }
    }
}

/* The rows of words that make a unit of a weight stream: a cache line or more for each part. */
enum { UNIT_WORDS = WINDOW_PARTS * MICROPANEL_LINES * CACHE_LINE / NR_BYTES };

/* A tile prefetches through `stream`, or if that is NULL through `prefetcher`. */
INLINE void tile_of(struct coding c, int rows, struct microkernel_args *args, int64_t row,
                    int64_t micropanel, struct b_prefetcher prefetcher,
                    struct weight_stream *stream, accumulators total) {
    const int depth = word_steps(c.type),
              wanted = (8 + rows * TILE_VECTORS - 1) / (rows * TILE_VECTORS);
    const int sets = rows > 2 ? 1 : wanted < depth ? wanted : depth;
    const struct micropanels *b = args->micropanels;
    const struct table table = v_table(b->table ? b->table : signed_nibbles);
    const int64_t group_words = (INT64_C(1) << b->group_shift) / depth;
    struct cursor at = cursor_at(rows, args->a + row * args->a_row, args->a_row,
                                 args->b + micropanel * args->b_micropanel);
    uint32_t words_read = 0;
    for (int64_t left = div_up(args->steps, depth), number = 0; left > 0; left -= group_words) {
        struct group group;
        enter_group(c, b, number++, micropanel, &group);
        if (is_integer(c.type)) {
            UNROLL
            for (int line = 0; line < MICROPANEL_LINES; line++)
                prefetch_l1(group.scale + 4 * NR_BYTES + line * CACHE_LINE);
        }
        accumulators acc;
        clear_accumulators(rows * sets, acc);
        for (int64_t words = min64(left, group_words); words; words--) {
            if (!stream)
                prefetch_b_row(&prefetcher);
            else if (words_read++ % UNIT_WORDS == 0)
                prefetch_weights(stream, UNIT_WORDS * NR_BYTES);
            multiply_words(c, rows, sets, acc, &at, &table, &group);
            cursor_advance(&at, rows, depth * REAL_BYTES, NR_BYTES);
        }
        UNROLL
        for (int j = 0; j < TILE_VECTORS; j++) {
            UNROLL
            for (int i = rows * sets - 1; i >= rows; i--)
                acc[i - rows][j] += acc[i][j];
            UNROLL
            for (int i = 0; i < rows; i++)
                total[i][j] = is_integer(c.type) ? v_fma(v_load(group.scale + j * VECTOR_BYTES),
                                                         acc[i][j], total[i][j])
                                                 : acc[i][j];
        }
    }
}

/* Multiplies by the weights' values, as many rows do, in pieces that lie within any group. */
static __attribute__((noinline)) void redo_row(struct microkernel_args *args, int64_t row,
                                               int64_t micropanel, accumulators total) {
    enum { SHORTEST_GROUP = 32 };
    vec values[SHORTEST_GROUP][TILE_VECTORS];
    const char *a = args->a + row * args->a_row;
    for (int64_t l = 0; l < args->steps; l += SHORTEST_GROUP) {
        const int64_t steps = min64(SHORTEST_GROUP, args->steps - l);
        const struct micropanels b = micropanels_at(*args->micropanels, l, micropanel);
        PER_VARIANT(expand)(&b, steps, NR, (char *)values, 0);
        for (int64_t step = 0; step < steps; step++, a += REAL_BYTES) {
            UNROLL
            for (int j = 0; j < TILE_VECTORS; j++)
                total[0][j] = v_fma(v_splat(load_real(a)), values[step][j], total[0][j]);
        }
    }
}

INLINE void tile(int rows, struct microkernel_args *args, int64_t row, int64_t micropanel,
                 struct b_prefetcher prefetcher) {
    const mulacc_type type = args->micropanels->type;
    const bool zeros = args->micropanels->zero.data;
    accumulators total;
    clear_accumulators(rows, total);
    in_memory(total);
    if (type == MULACC_BF16)
        tile_of((struct coding){MULACC_BF16, false}, rows, args, row, micropanel, prefetcher, NULL,
                total);
    else if (type == MULACC_F16)
        tile_of((struct coding){MULACC_F16, false}, rows, args, row, micropanel, prefetcher, NULL,
                total);
    else if (type == MULACC_S8 && zeros)
        tile_of((struct coding){MULACC_S8, true}, rows, args, row, micropanel, prefetcher, NULL,
                total);
    else if (type == MULACC_S8)
        tile_of((struct coding){MULACC_S8, false}, rows, args, row, micropanel, prefetcher, NULL,
                total);
    else if (zeros)
        tile_of((struct coding){MULACC_S4, true}, rows, args, row, micropanel, prefetcher, NULL,
                total);
    else if (type == MULACC_U4 || LANES == 16)
        tile_of((struct coding){MULACC_U4, false}, rows, args, row, micropanel, prefetcher, NULL,
                total);
    else
        tile_of((struct coding){MULACC_S4, false}, rows, args, row, micropanel, prefetcher, NULL,
                total);
    if (is_integer(type))
        redo_overflows(redo_row, rows, total, args, row, micropanel);
    store_accumulators(rows, TILE_VECTORS, false, total, args, row, micropanel);
}

static void rows_1(struct microkernel_args *args, int64_t i, int64_t j, struct b_prefetcher l) {
    tile(1, args, i, j, l);
}
static void rows_2(struct microkernel_args *args, int64_t i, int64_t j, struct b_prefetcher l) {
    tile(2, args, i, j, l);
}
static void rows_3(struct microkernel_args *args, int64_t i, int64_t j, struct b_prefetcher l) {
    tile(3, args, i, j, l);
}
static void rows_4(struct microkernel_args *args, int64_t i, int64_t j, struct b_prefetcher l) {
    tile(4, args, i, j, l);
}

/* Reading eight pages at once costs up to a third where the weights are in L2, and a tenth where
 * decoding them is the limit, as it is for integers. */
static bool gains_from_stream(const struct microkernel_args *args) {
    return ISA_FEATURES != 0 && args->m == 1 && args->in_windows &&
           type_bits(args->micropanels->type) == 16;
}

static void stream_one_row(struct microkernel_args *args, int64_t words) {
    struct weight_runs runs;
    struct weight_stream stream =
        stream_of_weights(args, div_up(words, UNIT_WORDS), UNIT_WORDS * NR_BYTES, 1, &runs);
    for (int64_t micropanel = 0; micropanel * NR < args->n; micropanel++) {
        const struct b_prefetcher none = {0};
        accumulators total;
        clear_accumulators(1, total);
        if (args->micropanels->type == MULACC_BF16)
            tile_of((struct coding){MULACC_BF16, false}, 1, args, 0, micropanel, none, &stream,
                    total);
        else
            tile_of((struct coding){MULACC_F16, false}, 1, args, 0, micropanel, none, &stream,
                    total);
        store_accumulators(1, TILE_VECTORS, false, total, args, 0, micropanel);
    }
}

void PER_VARIANT(multiply_stored)(struct microkernel_args *args) {
    static tile_kernel *const by_rows[SHORT_TILE_ROWS] = {rows_1, rows_2, rows_3, rows_4};
    const int64_t words = div_up(args->steps, word_steps(args->micropanels->type));
    if (gains_from_stream(args))
        stream_one_row(args, words);
    else
        for_each_tile(args, by_rows, SHORT_TILE_ROWS, words);
}
