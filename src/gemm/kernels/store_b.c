/* Puts a low-precision B of any strides into micro-panels of words, as micropanels.h describes. */
#include "format/kernels/values.h"
#include "gemm/kernels/parts.h"

/* Returns where the vector of words from column j on lies in row w. */
INLINE char *words_at(const struct micropanels *s, int64_t w, int64_t j) {
    return view_at(s->words, w, j / NR).data + j % NR * REAL_BYTES;
}

/* The words of `count` columns, from `steps` rows that start `offset` into the matrix. */
INLINE uvec gather_steps(int bits, struct view from, ptrdiff_t offset, int64_t steps, int count) {
    uvec words = {0};
    UNROLL
    for (int d = 0; d < 32 / bits; d++, offset += from.row)
        if (LIKELY(d < steps))
            words |= v_load_codes(bits, from.data + (bits == 4 ? offset / 2 : offset), from.column,
                                  count)
                     << d * bits;
    return words;
}

#ifdef ISA_AVX512
enum { PREFETCHED_ROWS = 32 }; /* An estimate. */

/* Makes the words of `count` columns of a micro-panel, from `steps` contiguous rows of 8 or 16
 * bits. Unpacking works within pieces, so each row is first dealt out to the pieces in turn. */
INLINE void zip_rows(int bits, const char *from, ptrdiff_t row, int64_t steps, int count,
                     char *to) {
    const uint64_t mask = ~UINT64_C(0) >> (NR - count);
    const __m512i order =
        bits == 8 ? _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15)
                  : _mm512_setr_epi32(0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15);
    __m512i v[TILE_VECTORS], halves[TILE_VECTORS];
    UNROLL
    for (ptrdiff_t i = 0; i < TILE_VECTORS; i++) {
        const ptrdiff_t step = bits == 8 ? i : i % 2, half = bits == 8 ? 0 : i / 2;
        v[i] = _mm512_setzero_si512();
        if (half && count <= NR / 2)
            continue;
        const char *at = from + step * row + half * VECTOR_BYTES;
        const uint64_t wanted = step < steps ? mask >> 32 * half : 0;
        if (count < NR) /* The hardware's prefetcher does not follow masked loads. */
            prefetch_l1(at + PREFETCHED_ROWS * row);
        v[i] = _mm512_permutexvar_epi32(order,
                                        bits == 8 ? _mm512_maskz_loadu_epi8(wanted, at)
                                                  : _mm512_maskz_loadu_epi16((uint32_t)wanted, at));
    }
    UNROLL
    for (ptrdiff_t i = 0; i < TILE_VECTORS; i++)
        halves[i] = bits == 16 ? v[i]
                    : i < 2    ? _mm512_unpacklo_epi8(v[2 * i], v[2 * i + 1])
                               : _mm512_unpackhi_epi8(v[2 * i - 4], v[2 * i - 3]);
    UNROLL
    for (ptrdiff_t i = 0; i < TILE_VECTORS; i++)
        if (i * LANES < count)
            v_store(to + i * VECTOR_BYTES,
                    (vec)(i % 2 ? _mm512_unpackhi_epi16(halves[i - 1], halves[i])
                                : _mm512_unpacklo_epi16(halves[i], halves[i + 1])));
}

INLINE void zip_all_rows(int bits, struct view from, int64_t k, int64_t n, struct view words) {
    const int depth = 32 / bits;
    for (; k > 0; k -= depth, from.data += depth * from.row, words.data += words.row) {
        char *to = words.data;
        int64_t j = 0;
        for (; k >= depth && j + NR <= n; j += NR, to += words.column)
            zip_rows(bits, from.data + j * bits / 8, from.row, depth, NR, to);
        for (; j < n; j += NR, to += words.column)
            zip_rows(bits, from.data + j * bits / 8, from.row, k, (int)min64(NR, n - j), to);
    }
}
#endif

/* Builds words from elements with any strides, by loading each step across the columns. Whole words
 * of whole micro-panels of contiguous rows have a loop without tests. */
INLINE void interleave(int bits, const struct operand_block *b, int64_t k, int64_t n,
                       const struct micropanels *to) {
    const int depth = 32 / bits;
    const struct view from = b->codes, dense = {from.data, from.row, (bits + 7) / 8};
    const struct micropanels s = *to;
#ifdef ISA_AVX512
    if ((bits == 8 || bits == 16) && from.column == dense.column) {
        zip_all_rows(bits, from, k, n, s.words);
        return;
    }
#endif
    for (int64_t l = 0; l < k; l += depth) {
        char *row = view_at(s.words, l / depth, 0).data;
        int64_t j = 0;
        if (from.column == dense.column && l + depth <= k)
            for (; j + NR <= n; j += NR, row += s.words.column) {
                UNROLL
                for (ptrdiff_t at = 0; at < NR; at += LANES)
                    v_store_words(row + at * REAL_BYTES,
                                  gather_steps(bits, dense, l * dense.row + (j + at) * dense.column,
                                               depth, LANES));
            }
        for (; j < n; j += LANES)
            v_store_words(
                words_at(&s, l / depth, j),
                gather_steps(bits, from, l * from.row + j * from.column, k - l, lanes_left(n, j)));
    }
}

/* Columns that are contiguous along k are words already, which the f32 packer can move. */
static void transpose_words(const struct operand_block *b, int64_t k, int64_t n,
                            const struct micropanels *to) {
    const int64_t whole = k / word_steps(b->type);
    const int64_t rest_bytes = div_up(k % word_steps(b->type) * type_bits(b->type), 8);
    const struct view from = {b->codes.data, REAL_BYTES, stride_in_bytes(b->type, b->codes.column)};
    if (whole)
        PER_VARIANT(pack_b)(&from, whole, n, to->words.data, to->words.row, to->words.column);
    for (int64_t j = 0; rest_bytes && j < n; j++) {
        uint32_t word = 0;
        for (int64_t i = rest_bytes; i--;)
            word = word << 8 | (uint8_t)view_at(from, whole, j).data[i];
        memcpy(words_at(to, whole, j), &word, sizeof word);
    }
}

/* In one vector of columns, makes the codes signed if `flips`, and clears what lies past k steps
 * and `count` columns. */
INLINE void normalise_codes(const struct operand_block *b, int64_t k, int count, char *at,
                            bool flips) {
    const int bits = type_bits(b->type), depth = word_steps(b->type);
    const uvec flip = (uvec){0} + (!flips ? 0 : bits == 8 ? 0x80808080 : 0x88888888);
    const uvec columns = (uvec)(v_lane_numbers() < count);
    for (; k >= depth; k -= depth, at += NR_BYTES)
        v_store_words(at, (v_load_words(at) ^ flip) & columns);
    if (k)
        v_store_words(at, (v_load_words(at) ^ flip) & columns & ((1U << k * bits) - 1));
}

/* Of each word's four signed bytes. */
INLINE uvec sum_of_codes(uvec words) {
#if defined(ISA_AVX512)
    return (uvec)_mm512_madd_epi16(_mm512_maddubs_epi16(_mm512_set1_epi8(1), (__m512i)words),
                                   _mm512_set1_epi16(1));
#elif defined(ISA_AVX2)
    return (uvec)_mm256_madd_epi16(_mm256_maddubs_epi16(_mm256_set1_epi8(1), (__m256i)words),
                                   _mm256_set1_epi16(1));
#else
    return v_sum_of_bytes(words ^ 0x80808080) - 4 * 128;
#endif
}

/* Sets the sums of a finished micro-panel of bytes, whose zero points are `zero` less `bias`. */
static void sum_columns(const struct micropanels *s, int64_t k, const float *zero, int32_t bias) {
    uvec sum[TILE_VECTORS];
    UNROLL
    for (ptrdiff_t j = 0; j < TILE_VECTORS; j++)
        sum[j] = (uvec)(bias - v_to_int(v_load(zero + j * LANES))) * (uint32_t)k;
    for (const char *row = s->words.data; k > 0; k -= 4, row += NR_BYTES) {
        UNROLL
        for (ptrdiff_t j = 0; j < TILE_VECTORS; j++)
            sum[j] += sum_of_codes(v_load_words(row + j * VECTOR_BYTES));
    }
    UNROLL
    for (ptrdiff_t j = 0; j < TILE_VECTORS; j++)
        v_store_words(s->sums + j * LANES, sum[j]);
}

/* Rearranges each row of f16 words as the first step's halves and then the second's. */
static void split_halves(char *row, int64_t words) {
    for (; words; words--, row += NR_BYTES) {
        uvec v[TILE_VECTORS];
        memcpy(v, row, sizeof v);
        UNROLL
        for (ptrdiff_t j = 0; j < TILE_VECTORS; j++) {
            v_store_16(row + j * VECTOR_BYTES / 2, v[j] & 0xffff);
            v_store_16(row + (NR_BYTES + j * VECTOR_BYTES) / 2, v[j] >> 16);
        }
    }
}

/* Reads a micro-panel's scales or zero points for one group. They are `absent` if the source has
 * none, and 0 in the spare columns. */
static void read_entries(struct view from, mulacc_type type, int64_t group, int64_t j, int64_t n,
                         float absent, float to[NR]) {
    if (from.data) {
        const struct run run = {.codes = {view_at(from, group, j).data, from.column, type, false}};
        PER_VARIANT(read)(&run, n, to);
    }
    for (int64_t at = from.data ? n : 0; at < NR; at++)
        to[at] = at < n ? absent : 0;
}

/* Completes a micro-panel whose words have been gathered: its scales, zero points and sums. */
static void complete_micropanel(const struct operand_block *b, int64_t k, int64_t j, int64_t n,
                                const struct micropanels *s) {
    const bool flips = s->type != b->type;
    const int32_t bias = flips ? 1 << (code_bits(b->type) - 1) : 0;
    _Alignas(VECTOR_BYTES) float zero[NR] = {0};
    for (int64_t group = 0; group <= (k - 1) >> s->group_shift; group++) {
        if (s->scale.data)
            read_entries(b->scale, MULACC_F32, group, j, n, 1,
                         (float *)view_at(s->scale, group, 0).data);
        if (s->zero.data)
            read_entries(b->zero, b->zero_type, group, j, n, 0, zero);
        for (int at = 0; s->zero.data && at < NR; at += LANES)
            v_store_8(view_at(s->zero, group, 0).data + at,
                      (uvec)(v_to_int(v_load(zero + at)) - bias) & 0xff);
    }
    const int64_t words = div_up(k, word_steps(b->type));
    for (int at = 0; at < NR; at += LANES) {
        char *const first = words_at(s, 0, at);
        if (at >= n)
            for (int64_t w = 0; w < words; w++)
                v_store_words(first + w * NR_BYTES, (uvec){0});
        /* Gathering has cleared the bytes past the last step. */
        else if (flips || at + LANES > n || k * type_bits(b->type) % 8)
            normalise_codes(b, k, (int)(n - at), first, flips);
    }
    if (s->sums)
        sum_columns(s, k, zero, bias);
    if (b->type == MULACC_F16)
        split_halves(s->words.data, div_up(k, 2));
}

void PER_VARIANT(gather_words)(const struct operand_block *b, int64_t k, int64_t n,
                               const struct micropanels *to) {
    if (b->codes.row == type_bytes(b->type))
        transpose_words(b, k, n, to);
    else if (type_bits(b->type) == 4)
        interleave(4, b, k, n, to);
    else if (is_byte(b->type))
        interleave(8, b, k, n, to);
    else if (type_bits(b->type) == 16)
        interleave(16, b, k, n, to);
    else
        interleave(32, b, k, n, to);
}

void PER_VARIANT(store_b)(const struct operand_block *b, int64_t k, int64_t n,
                          const struct micropanels *to) {
    PER_VARIANT(gather_words)(b, k, n, to);
    for (int64_t j = 0; j < n; j += NR) {
        const struct micropanels micropanel = micropanels_at(*to, 0, j / NR);
        complete_micropanel(b, k, j, min64(NR, n - j), &micropanel);
    }
}
