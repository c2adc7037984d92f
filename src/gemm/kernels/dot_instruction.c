/* The microkernel for dot-product instructions, which multiply several steps at once in each lane.
 * It broadcasts words of A and multiplies them into vectors of words of B, and gives exact s32 sums
 * of 8-bit operands, or f32 sums of bf16 ones. */
#include "gemm/kernels/tile_loops.h"
#include "simd/dot.h"

#ifdef DOT_BF16
enum { INTEGERS = false };
#else
enum { INTEGERS = true };
#endif

/* These are constants wherever these functions are inlined. */
struct shape {
    int rows, vectors;
    int parts; /* 2 if each word of B is widened into two, else 1 */
};

/* Multiplies by the row of B that is `u` after the cursor's. */
INLINE void step(struct shape s, accumulators acc, const struct cursor *at, int u) {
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
                acc[i][j] = v_dot(acc[i][j], word, column[j]);
        }
    }
}

#ifdef DOT_I8MM
/* Takes rows and words in twos, into accumulators that start as zeros. Returns the words that are
 * left. */
INLINE int64_t multiply_in_twos(struct shape s, accumulators acc, struct cursor *at,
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
                acc[i][j] = v_dot_2x2(acc[i][j], rows[i / 2], left);
                acc[i + 1][j] = v_dot_2x2(acc[i + 1][j], rows[i / 2], right);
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
            const uint64x2_t left = (uint64x2_t)acc[i][j], right = (uint64x2_t)acc[i + 1][j];
            acc[i][j] = (vec)vzip1q_u64(left, right);
            acc[i + 1][j] = (vec)vzip2q_u64(left, right);
        }
    }
    return words;
}
#endif

INLINE void multiply(struct shape s, accumulators acc, struct microkernel_args *args, int64_t row,
                     int64_t micropanel, struct b_prefetcher prefetcher) {
    struct cursor at = cursor_at(s.rows, args->a + row * args->a_row, args->a_row,
                                 args->b + micropanel * args->b_micropanel);
    /* Widened words pair steps 0 and 2, and 1 and 3, so they come in twos. */
    int64_t words =
        INTEGERS ? div_up(args->steps, 4) * (4 / DOT_STEPS / s.parts) : div_up(args->steps, 2);
#ifdef DOT_I8MM
    if (s.rows % 2 == 0)
        words = multiply_in_twos(s, acc, &at, &prefetcher, words);
#endif
    while (UNLIKELY(args->streams != args->streams_end) && words) {
        const char *line;
        int64_t count = take_prefetches(args, words, &line);
        for (words -= count; count; count--, line += CACHE_LINE) {
            prefetch_l2(line);
            prefetch_b_row(&prefetcher);
            step(s, acc, &at, 0);
            cursor_advance(&at, s.rows, s.parts * REAL_BYTES, NR_BYTES);
        }
    }

    /* As in fma.c, the loop of large products has constant addresses. */
    enum { UNROLLED = 4, NEAR = PREFETCH_STEPS * NR_BYTES };
    if (s.rows == MR && s.vectors == TILE_VECTORS && s.parts == 1 && !args->by_micropanels)
        for (; words >= UNROLLED; words -= UNROLLED) {
            UNROLL
            for (int u = 0; u < UNROLLED; u++) {
                UNROLL
                for (int line = 0; line < MICROPANEL_LINES; line++)
                    prefetch_l1(at.b + NEAR + u * NR_BYTES + line * CACHE_LINE);
                step(s, acc, &at, u);
            }
            cursor_advance(&at, s.rows, UNROLLED * REAL_BYTES, UNROLLED * NR_BYTES);
        }

    for (; words; words--) {
        prefetch_b_row(&prefetcher);
        step(s, acc, &at, 0);
        cursor_advance(&at, s.rows, s.parts * REAL_BYTES, NR_BYTES);
    }
}

/* sum (a - za) (b - zb) = sum a b - zb sum a - za sum (b - zb) */
INLINE void subtract_zeros(struct shape s, accumulators acc, const struct microkernel_args *args,
                           int64_t row, int64_t micropanel) {
    const struct micropanels *b = args->micropanels;
    const char *summaries = args->a + row * args->a_row + args->form->summaries;
    if (b->zero.data) {
        UNROLL
        for (int j = 0; j < s.vectors; j++) {
            const uvec zero = (uvec)zero_points(view_at(b->zero, 0, micropanel).data, j);
            UNROLL
            for (int i = 0; i < s.rows; i++)
                acc[i][j] =
                    (vec)((uvec)acc[i][j] - zero * v_splat_word(summaries + i * args->a_row));
        }
    }
    if (b->sums) {
        summaries += offsetof(struct row_summary, zero);
        UNROLL
        for (int j = 0; j < s.vectors; j++) {
            const uvec sums = v_load_words(b->sums + micropanel * NR + j * LANES);
            UNROLL
            for (int i = 0; i < s.rows; i++)
                acc[i][j] =
                    (vec)((uvec)acc[i][j] - sums * v_splat_word(summaries + i * args->a_row));
        }
    }
}

#ifdef DOT_BF16
/* AVX-512's instruction for this flushes subnormals, but so has the one that made the sums. */
INLINE void store_bf16(struct shape s, accumulators acc, const struct microkernel_args *args,
                       int64_t row, int64_t column) {
    const ptrdiff_t out_row = args->out_row;
    char *out = args->out + row * out_row + 2 * column;
    const int64_t n = min64(NR, args->n - column);
#ifdef __AVX512BF16__
    const uint64_t mask = ~UINT64_C(0) >> (NR - n);
    UNROLL
    for (int i = 0; i < s.rows; i++, out += out_row) {
        UNROLL
        for (ptrdiff_t j = 0; j < s.vectors; j += 2)
            _mm512_mask_storeu_epi16(
                out + j * VECTOR_BYTES / 2, (uint32_t)(mask >> j * LANES),
                (__m512i)_mm512_cvtne2ps_pbh(acc[i][j + (j + 1 < s.vectors)], acc[i][j]));
    }
#else
    UNROLL
    for (int i = 0; i < s.rows; i++, out += out_row) {
        UNROLL
        for (ptrdiff_t j = 0; j < s.vectors; j++)
            if (j * LANES < n)
                v_store_codes(16, out + j * VECTOR_BYTES / 2, 2, (int)min64(LANES, n - j * LANES),
                              v_to_bf16(acc[i][j]));
    }
#endif
}
#endif

INLINE void tile_of(struct shape s, struct microkernel_args *args, int64_t row, int64_t micropanel,
                    struct b_prefetcher prefetcher) {
    accumulators acc;
    clear_accumulators(s.rows, acc);
    multiply(s, acc, args, row, micropanel, prefetcher);
    if (INTEGERS)
        subtract_zeros(s, acc, args, row, micropanel);
#ifdef DOT_BF16
    if (args->to_bf16) {
        store_bf16(s, acc, args, row, micropanel * NR);
        return;
    }
#endif
    store_accumulators(s.rows, s.vectors, INTEGERS, acc, args, row, micropanel);
}

INLINE void tile(int rows, struct microkernel_args *args, int64_t row, int64_t micropanel,
                 struct b_prefetcher prefetcher) {
    if (INTEGERS && DOT_STEPS == 2 && args->b == args->micropanels->words.data)
        tile_of((struct shape){rows, TILE_VECTORS, 2}, args, row, micropanel, prefetcher);
    else if (rows > MR / 2 && args->n - micropanel * NR <= NR / 2)
        tile_of((struct shape){rows, TILE_VECTORS / 2, 1}, args, row, micropanel, prefetcher);
    else if (rows >= MR - 1 && TILE_VECTORS > 2 && args->n - micropanel * NR <= NR - LANES)
        tile_of((struct shape){rows, TILE_VECTORS - 1, 1}, args, row, micropanel, prefetcher);
    else
        tile_of((struct shape){rows, TILE_VECTORS, 1}, args, row, micropanel, prefetcher);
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
static void rows_5(struct microkernel_args *args, int64_t i, int64_t j, struct b_prefetcher l) {
    tile(5, args, i, j, l);
}
static void rows_6(struct microkernel_args *args, int64_t i, int64_t j, struct b_prefetcher l) {
    tile(6, args, i, j, l);
}

INLINE void all_tiles(struct microkernel_args *args, bool to_bf16) {
    static tile_kernel *const by_rows[MR] = {rows_1, rows_2, rows_3, rows_4, rows_5, rows_6};
    ASSUME(args->micropanels->type == (INTEGERS ? MULACC_S8 : MULACC_BF16));
    args->to_bf16 = to_bf16;
    for_each_tile(args, by_rows, MR, div_up(args->steps, word_steps(args->micropanels->type)));
}

static void multiply_block(struct microkernel_args *args) { all_tiles(args, false); }

#ifdef DOT_BF16
void PER_VARIANT(multiply_to_bf16)(struct microkernel_args *args) {
    ASSUME(!args->partial);
    all_tiles(args, true);
}
#endif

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

/* Up to three tiles of rows, B is read once as it is stored. That and the speeds are estimates from
 * Zen 5. Intel's cores with AMX run vdpbf16ps at half the rate of their f32 FMAs. */
enum { FEW_TILES = 3 };

const struct gemm_kernel PER_VARIANT(gemm) = {
    .name = VARIANT_NAME,
    .features = ISA_FEATURES | DOT_FEATURES,
    .mr = MR,
    .nr = NR,
    .multiply = multiply_block,
    .direct = &PER_VARIANT(direct),
#ifdef DOT_BF16
    .slow_with = CPU_AMX,
    .type = MULACC_BF16,
    .k_unit = 2,
    .few_rows_of_floats = {multiply_block, MR, .few_rows = FEW_TILES * MR},
    .row_type = ROW_BF16,
#else
    .type = MULACC_S8,
    .reproducible = true,
    .k_unit = 4,
    .few_rows_of_codes = {multiply_block, MR, .few_rows = FEW_TILES * MR},
    .quantised_a = {PER_VARIANT(multiply_groups), SHORT_TILE_ROWS,
                    .few_rows = FEW_TILES * SHORT_TILE_ROWS},
#endif
#if defined(DOT_S16)
    .speed = 1.5,
    .row_type = ROW_S16,
    .expand = expand,
#else
    .speed = 3,
#endif
#if defined(DOT_VNNI)
    .row_type = ROW_U8,
#elif !defined(DOT_BF16) && !defined(DOT_S16)
    .row_type = ROW_S8,
#endif
};
