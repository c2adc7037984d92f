/* The microkernel for an A that was quantised on the fly: integer sums within each group of steps,
 * which are then scaled and added in f32. */
#include "gemm/kernels/overflow.h"
#include "simd/dot.h"

/* The scales are a stream of their own, which is prefetched this many groups ahead. An estimate. */
enum { SCALES_AHEAD = 4 };

/* A is signed and has no zero point, so that B needs no sums. Where an instruction wants one side
 * unsigned, this bias is added to B's codes, and start_group takes it out again. */
INLINE int code_bias(bool nibbles) {
#ifdef DOT_VNNI
    return nibbles ? 8 : 128;
#else
    return nibbles ? 8 : 0;
#endif
}

/* Multiplies in one word of 4-bit codes. Its low halves are the even steps, which A's row has
 * first. */
INLINE void step_of_nibbles(int rows, accumulators acc, const struct cursor *at) {
    uvec low[TILE_VECTORS], high[TILE_VECTORS];
    UNROLL
    for (int j = 0; j < TILE_VECTORS; j++) {
        const uvec words = v_load_words(at->b + j * VECTOR_BYTES) ^ 0x88888888;
        low[j] = words & 0x0f0f0f0f;
        high[j] = words >> 4 & 0x0f0f0f0f;
    }
    UNROLL
    for (int i = 0; i < rows; i++) {
        const uvec even = v_splat_word(cursor_row(at, i)),
                   odd = v_splat_word(cursor_row(at, i) + 4);
        UNROLL
        for (int j = 0; j < TILE_VECTORS; j++)
            acc[i][j] = v_dot_nibbles(acc[i][j], low[j], even, high[j], odd);
    }
}

INLINE void step_of_bytes(int rows, accumulators acc, const struct cursor *at) {
    UNROLL
    for (int part = 0; part < 4 / DOT_STEPS; part++) {
        uvec column[TILE_VECTORS];
        UNROLL
        for (int j = 0; j < TILE_VECTORS; j++) {
            column[j] = v_load_words(at->b + j * VECTOR_BYTES) ^ code_bias(false) * 0x01010101U;
#ifdef DOT_S16
            column[j] = v_widen(column[j], part);
#endif
        }
        UNROLL
        for (int i = 0; i < rows; i++) {
            const uvec word = v_splat_word(cursor_row(at, i) + part * REAL_BYTES);
            UNROLL
            for (int j = 0; j < TILE_VECTORS; j++)
                acc[i][j] = code_bias(false) ? v_dot(acc[i][j], column[j], word)
                                             : v_dot(acc[i][j], word, column[j]);
        }
    }
}

/* Starts each accumulator at minus the sum of A's group, times B's bias plus its zero point. */
INLINE void start_group(int rows, bool nibbles, accumulators acc, const char *summaries,
                        ptrdiff_t a_row, const char *zero) {
    if (zero) {
        UNROLL
        for (int j = 0; j < TILE_VECTORS; j++) {
            const ivec correction = -code_bias(nibbles) - zero_points(zero, j);
            UNROLL
            for (int i = 0; i < rows; i++)
                acc[i][j] = (vec)(correction * (ivec)v_splat_word(summaries + i * a_row));
        }
        return;
    }
    UNROLL
    for (int i = 0; i < rows; i++) {
        const ivec correction = -code_bias(nibbles) * (ivec)v_splat_word(summaries + i * a_row);
        UNROLL
        for (int j = 0; j < TILE_VECTORS; j++)
            acc[i][j] = (vec)correction;
    }
}

/* Adds a group's sum. The smaller scale can overflow it only if both together do, and so it comes
 * first when `careful`. A's scale may be NaN. */
INLINE vec add_group(bool careful, vec total, vec sum, vec b_scale, vec a_scale) {
    const vec first = careful ? v_min(a_scale, b_scale) : b_scale;
    const vec second = careful ? v_max(b_scale, a_scale) : a_scale;
    return v_fma(v_to_float((ivec)sum) * first, second, total);
}

INLINE void tile_of(int rows, bool nibbles, bool careful, struct microkernel_args *args,
                    int64_t row, int64_t micropanel, struct b_prefetcher prefetcher,
                    accumulators total) {
    const int depth = nibbles ? 8 : 4;
    const struct micropanels *b = args->micropanels;
    const ptrdiff_t a_row = args->a_row, next = b->group_shift != ONE_GROUP;
    const char *summaries = args->a + row * a_row + args->form->summaries;
    const char *scale = view_at(b->scale, 0, micropanel).data;
    const char *zero = b->zero.data ? view_at(b->zero, 0, micropanel).data : NULL;
    const int64_t group_words = (1 << args->form->group_shift) / depth;
    struct cursor at =
        cursor_at(rows, args->a + row * a_row, a_row, args->b + micropanel * args->b_micropanel);
    for (int64_t left = div_up(args->steps, depth); left > 0; left -= group_words) {
        const char *line = NULL;
        for (int64_t count =
                 args->streams != args->streams_end ? take_prefetches(args, group_words, &line) : 0;
             count; count--, line += CACHE_LINE)
            prefetch_l2(line);
        accumulators acc;
        start_group(rows, nibbles, acc, summaries, a_row, zero);
        for (int64_t words = min64(left, group_words); words; words--) {
            prefetch_b_row(&prefetcher);
            if (nibbles)
                step_of_nibbles(rows, acc, &at);
            else
                step_of_bytes(rows, acc, &at);
            cursor_advance(&at, rows, nibbles ? 8 : 16 / DOT_STEPS, NR_BYTES);
        }
        UNROLL
        for (int j = 0; j < TILE_VECTORS; j++) {
            const vec b_scale = v_load(scale + j * VECTOR_BYTES);
            if (j * VECTOR_BYTES % CACHE_LINE == 0)
                prefetch_l1(scale + SCALES_AHEAD * NR_BYTES + j * VECTOR_BYTES);
            UNROLL
            for (int i = 0; i < rows; i++) {
                const real a_scale =
                    load_real(summaries + i * a_row + offsetof(struct row_summary, scale));
                total[i][j] = add_group(careful, total[i][j], acc[i][j], b_scale, v_splat(a_scale));
            }
        }
        summaries += sizeof(struct row_summary);
        scale += next * NR_BYTES;
        zero = zero ? zero + next * NR : NULL;
    }
}

static __attribute__((noinline)) void redo_row(struct microkernel_args *args, int64_t row,
                                               int64_t micropanel, accumulators total) {
    tile_of(1, args->micropanels->type == MULACC_S4, true, args, row, micropanel,
            (struct b_prefetcher){args->b, 0}, total);
}

INLINE void tile(int rows, struct microkernel_args *args, int64_t row, int64_t micropanel,
                 struct b_prefetcher prefetcher) {
    accumulators total;
    clear_accumulators(rows, total);
    in_memory(total);
    if (args->micropanels->type == MULACC_S4)
        tile_of(rows, true, false, args, row, micropanel, prefetcher, total);
    else
        tile_of(rows, false, false, args, row, micropanel, prefetcher, total);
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

void PER_VARIANT(multiply_groups)(struct microkernel_args *args) {
    static tile_kernel *const by_rows[SHORT_TILE_ROWS] = {rows_1, rows_2, rows_3, rows_4};
    ASSUME(args->form->group_shift && args->micropanels->scale.data);
    for_each_tile(args, by_rows, SHORT_TILE_ROWS,
                  div_up(args->steps, word_steps(args->micropanels->type)));
}
