/* The word tile: broadcasts words of A and multiplies them into vectors of words of B. It gives
 * exact s32 sums of 8-bit operands, or f32 sums of bf16 ones. */
#include "gemm/kernels/tile_loops.h"
#include "simd/dot.h"

#ifdef DOT_BF16
enum { INTEGERS = false };
#else
enum { INTEGERS = true };
#endif

/* Constants wherever these functions are inlined. */
struct shape {
    int rows, vectors;
    int parts; /* 2 if each word of B is widened into two, else 1 */
};

/* The row of B that is `u` after the cursor's. */
INLINE void step(struct shape s, accumulators sum, const struct cursor *at, int u) {
    UNROLL
    for (int part = 0; part < s.parts; part++) {
        uvec column[TILE_VECTORS];
        UNROLL
        for (int j = 0; j < s.vectors; j++) {
            column[j] = v_load_words(at->b + u * NR_BYTES + j * VECTOR_BYTES);
#ifdef DOT_S16
            if (s.parts == 2)
                column[j] = v_widen(column[j], part);
#endif
        }
        UNROLL
        for (int i = 0; i < s.rows; i++) {
            const uvec word = v_splat_word(cursor_row(at, i) + (u * s.parts + part) * REAL_BYTES);
            UNROLL
            for (int j = 0; j < s.vectors; j++)
                sum[i][j] = v_dot(sum[i][j], word, column[j]);
        }
    }
}

#ifdef DOT_I8MM
/* Takes rows and words in twos, into sums that start as zeros. Returns the words that are left. */
INLINE int64_t multiply_in_twos(struct shape s, accumulators sum, struct cursor *at,
                                struct b_prefetcher *prefetcher, int64_t words) {
    for (; words >= 2; words -= 2) {
        uvec rows[MR / 2];
        UNROLL
        for (int i = 0; i < s.rows; i += 2)
            rows[i / 2] = (uvec)vcombine_u8(vld1_u8((const uint8_t *)cursor_row(at, i)),
                                            vld1_u8((const uint8_t *)cursor_row(at, i + 1)));
        UNROLL
        for (int j = 0; j < s.vectors; j++) {
            const uvec first = v_load_words(at->b + j * VECTOR_BYTES);
            const uvec second = v_load_words(at->b + NR_BYTES + j * VECTOR_BYTES);
            const uvec left = vzip1q_u32(first, second), right = vzip2q_u32(first, second);
            UNROLL
            for (int i = 0; i < s.rows; i += 2) {
                sum[i][j] = v_dot_2x2(sum[i][j], rows[i / 2], left);
                sum[i + 1][j] = v_dot_2x2(sum[i + 1][j], rows[i / 2], right);
            }
        }
        prefetch_b_row(prefetcher);
        prefetch_b_row(prefetcher);
        cursor_advance(at, s.rows, 2 * REAL_BYTES, 2 * NR_BYTES);
    }
    UNROLL
    for (int i = 0; i < s.rows; i += 2) {
        UNROLL
        for (int j = 0; j < s.vectors; j++) {
            const uint64x2_t left = (uint64x2_t)sum[i][j], right = (uint64x2_t)sum[i + 1][j];
            sum[i][j] = (vec)vzip1q_u64(left, right);
            sum[i + 1][j] = (vec)vzip2q_u64(left, right);
        }
    }
    return words;
}
#endif

INLINE void multiply(struct shape s, accumulators sum, struct microkernel_args *t, int64_t row,
                     int64_t micropanel, struct b_prefetcher prefetcher) {
    struct cursor at =
        cursor_at(s.rows, t->a + row * t->a_row, t->a_row, t->b + micropanel * t->b_micropanel);
    /* Widened words pair steps 0 and 2, and 1 and 3, so they come in twos. */
    int64_t words =
        INTEGERS ? div_up(t->steps, 4) * (4 / DOT_STEPS / s.parts) : div_up(t->steps, 2);
#ifdef DOT_I8MM
    if (s.rows % 2 == 0)
        words = multiply_in_twos(s, sum, &at, &prefetcher, words);
#endif
    while (UNLIKELY(t->streams != t->streams_end) && words) {
        const char *line;
        int64_t count = take_prefetches(t, words, &line);
        for (words -= count; count; count--, line += CACHE_LINE) {
            prefetch_l2(line);
            prefetch_b_row(&prefetcher);
            step(s, sum, &at, 0);
            cursor_advance(&at, s.rows, s.parts * REAL_BYTES, NR_BYTES);
        }
    }

    /* As in the f32 tile, the loop of large products has constant addresses. */
    enum { UNROLLED = 4, NEAR = 8 * NR_BYTES };
    if (s.rows == MR && s.vectors == TILE_VECTORS && s.parts == 1 && !t->by_micropanels)
        for (; words >= UNROLLED; words -= UNROLLED) {
            UNROLL
            for (int u = 0; u < UNROLLED; u++) {
                UNROLL
                for (int line = 0; line < MICROPANEL_LINES; line++)
                    prefetch_l1(at.b + NEAR + u * NR_BYTES + line * CACHE_LINE);
                step(s, sum, &at, u);
            }
            cursor_advance(&at, s.rows, UNROLLED * REAL_BYTES, UNROLLED * NR_BYTES);
        }

    for (; words; words--) {
        prefetch_b_row(&prefetcher);
        step(s, sum, &at, 0);
        cursor_advance(&at, s.rows, s.parts * REAL_BYTES, NR_BYTES);
    }
}

/* sum (a - za) (b - zb) = sum a b - zb sum a - za sum (b - zb) */
INLINE void subtract_zeros(struct shape s, accumulators sum, const struct microkernel_args *t,
                           int64_t row, int64_t micropanel) {
    const struct micropanels *b = t->micropanels;
    const char *summaries = t->a + row * t->a_row + t->form->summaries;
    if (b->zero.data) {
        UNROLL
        for (int j = 0; j < s.vectors; j++) {
            const uvec zero = (uvec)zero_points(view_at(b->zero, 0, micropanel).data, j);
            UNROLL
            for (int i = 0; i < s.rows; i++)
                sum[i][j] = (vec)((uvec)sum[i][j] - zero * v_splat_word(summaries + i * t->a_row));
        }
    }
    if (b->sums) {
        summaries += offsetof(struct row_summary, zero);
        UNROLL
        for (int j = 0; j < s.vectors; j++) {
            const uvec sums = v_load_words(b->sums + micropanel * NR + j * LANES);
            UNROLL
            for (int i = 0; i < s.rows; i++)
                sum[i][j] = (vec)((uvec)sum[i][j] - sums * v_splat_word(summaries + i * t->a_row));
        }
    }
}

INLINE void tile_of(struct shape s, struct microkernel_args *t, int64_t row, int64_t micropanel,
                    struct b_prefetcher prefetcher) {
    accumulators sum;
    clear_accumulators(s.rows, sum);
    multiply(s, sum, t, row, micropanel, prefetcher);
    if (INTEGERS)
        subtract_zeros(s, sum, t, row, micropanel);
    store_accumulators(s.rows, s.vectors, INTEGERS, sum, t, row, micropanel);
}

INLINE void tile(int rows, struct microkernel_args *t, int64_t row, int64_t micropanel,
                 struct b_prefetcher prefetcher) {
    if (INTEGERS && DOT_STEPS == 2 && t->b == t->micropanels->words.data)
        tile_of((struct shape){rows, TILE_VECTORS, 2}, t, row, micropanel, prefetcher);
    else if (rows == MR && t->n - micropanel * NR <= NR / 2)
        tile_of((struct shape){rows, TILE_VECTORS / 2, 1}, t, row, micropanel, prefetcher);
    else
        tile_of((struct shape){rows, TILE_VECTORS, 1}, t, row, micropanel, prefetcher);
}

static void rows_1(struct microkernel_args *t, int64_t i, int64_t j, struct b_prefetcher l) {
    tile(1, t, i, j, l);
}
static void rows_2(struct microkernel_args *t, int64_t i, int64_t j, struct b_prefetcher l) {
    tile(2, t, i, j, l);
}
static void rows_3(struct microkernel_args *t, int64_t i, int64_t j, struct b_prefetcher l) {
    tile(3, t, i, j, l);
}
static void rows_4(struct microkernel_args *t, int64_t i, int64_t j, struct b_prefetcher l) {
    tile(4, t, i, j, l);
}
static void rows_5(struct microkernel_args *t, int64_t i, int64_t j, struct b_prefetcher l) {
    tile(5, t, i, j, l);
}
static void rows_6(struct microkernel_args *t, int64_t i, int64_t j, struct b_prefetcher l) {
    tile(6, t, i, j, l);
}

static void tiles(struct microkernel_args *t) {
    static tile_kernel *const by_rows[MR] = {rows_1, rows_2, rows_3, rows_4, rows_5, rows_6};
    for_each_tile(t, by_rows, MR, div_up(t->steps, word_steps(t->micropanels->type)));
}

#ifdef DOT_S16
static void expand(const struct micropanels *b, int64_t k, int64_t n, char *to,
                   ptrdiff_t to_micropanel) {
    for (int64_t micropanel = 0; micropanel * NR < n; micropanel++) {
        const char *from = view_at(b->words, 0, micropanel).data;
        char *at = to + micropanel * to_micropanel;
        for (int64_t l = 0; l < k; l += 4, from += NR_BYTES, at += 2 * NR_BYTES) {
            UNROLL
            for (int j = 0; j < NR_BYTES; j += VECTOR_BYTES) {
                const uvec quads = v_load_words(from + j);
                v_store_words(at + j, v_widen(quads, 0));
                v_store_words(at + NR_BYTES + j, v_widen(quads, 1));
            }
        }
    }
}
#endif

static void add(char *sums, int64_t bytes, const char *part, ptrdiff_t stride, int64_t parts) {
    add_parts(INTEGERS, sums, bytes, part, stride, parts);
}

const struct gemm_kernel PER_VARIANT(gemm) = {
    .name = VARIANT_NAME,
    .features = ISA_FEATURES | DOT_FEATURES,
    .bytes = REAL_BYTES,
    .lanes = LANES,
    .mr = MR,
    .nr = NR,
    .multiply = tiles,
    .multiply_stored = tiles,
    .add = add,
#ifdef DOT_BF16
    .type = MULACC_BF16,
    .row_type = ROW_BF16,
    /* Intel's cores with AMX run vdpbf16ps at half the rate of their f32 FMAs. */
    .slow_with = CPU_AMX,
#else
    .type = MULACC_S8,
    .reproducible = true,
    .multiply_groups = PER_VARIANT(multiply_groups),
#endif
#if defined(DOT_S16)
    .row_type = ROW_S16,
    .expand = expand,
#elif defined(DOT_VNNI)
    .row_type = ROW_U8,
#elif !defined(DOT_BF16)
    .row_type = ROW_S8,
#endif
};
