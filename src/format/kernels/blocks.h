/* Reads the micro-panels of block_matrix.h a vector at a time, for any descriptor. Lanes are
 * columns throughout. The product's kernels include this to read weights where they lie. */
#ifndef MLA_FORMAT_KERNELS_BLOCKS_H
#define MLA_FORMAT_KERNELS_BLOCKS_H

#include "format/block_matrix.h"
#include "simd/narrow.h"

typedef uint8_t byte_vec __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t short_vec __attribute__((vector_size(VECTOR_BYTES)));

/* ---- Codes ---- */

/* The part of a descriptor that inner loops need as a constant. */
enum coding { CODES_2, CODES_3, CODES_4, CODES_5, CODES_6, CODES_8, CODES_TABLE, E4M3, E5M2 };

static inline enum coding coding_of(const struct block_format *format) {
    switch (format->level_type) {
    case LEVEL_INTEGER:
        return format->code_bits == 8 ? CODES_8 : (enum coding)(CODES_2 + format->code_bits - 2);
    case LEVEL_TABLE:
        return CODES_TABLE;
    case LEVEL_E4M3:
        return E4M3;
    case LEVEL_E5M2:
        return E5M2;
    }
    __builtin_unreachable();
}

/* Calls function(coding, ...) with the format's coding as a constant, so that an inlined function
 * is compiled once for each. One that ASSUMEs a coding away gets no code for it. */
#define WITH_CODING(format, function, ...)                                                         \
    switch (coding_of(format)) {                                                                   \
    case CODES_2:                                                                                  \
        function(CODES_2, __VA_ARGS__);                                                            \
        break;                                                                                     \
    case CODES_3:                                                                                  \
        function(CODES_3, __VA_ARGS__);                                                            \
        break;                                                                                     \
    case CODES_4:                                                                                  \
        function(CODES_4, __VA_ARGS__);                                                            \
        break;                                                                                     \
    case CODES_5:                                                                                  \
        function(CODES_5, __VA_ARGS__);                                                            \
        break;                                                                                     \
    case CODES_6:                                                                                  \
        function(CODES_6, __VA_ARGS__);                                                            \
        break;                                                                                     \
    case CODES_8:                                                                                  \
        function(CODES_8, __VA_ARGS__);                                                            \
        break;                                                                                     \
    case CODES_TABLE:                                                                              \
        function(CODES_TABLE, __VA_ARGS__);                                                        \
        break;                                                                                     \
    case E4M3:                                                                                     \
        function(E4M3, __VA_ARGS__);                                                               \
        break;                                                                                     \
    case E5M2:                                                                                     \
        function(E5M2, __VA_ARGS__);                                                               \
        break;                                                                                     \
    }

INLINE int bits_of(enum coding c) { return c <= CODES_6 ? 2 + (int)c : c == CODES_TABLE ? 4 : 8; }

/* Returns quad q of a plane of `bits` bits, moved up to bit `first` of each byte. */
INLINE uvec quad_of_plane(const char *words, ptrdiff_t stride, int bits, int q, int first) {
    const int from = q % (8 / bits) * bits;
    const uvec word = v_load_words(words + q / (8 / bits) * stride);
    return (from >= first ? word >> (from - first) : word << (first - from)) &
           (((1U << bits) - 1) << first) * 0x01010101;
}

/* Returns the codes of quad q of a slice, one to a byte. Its rows of words are `stride` apart. */
INLINE uvec codes_of_quad(enum coding c, const char *slice, ptrdiff_t stride, int q) {
    const int low = low_plane_bits(bits_of(c)), high = bits_of(c) - low;
    const uvec codes = quad_of_plane(slice, stride, low, q, 0);
    return high ? codes | quad_of_plane(slice + low * stride, stride, high, q, low) : codes;
}

/* Returns what `recode` needs to give each level plus `bias`, modulo 256. */
INLINE byte_vec recoder_of(enum coding c, const struct block_format *format, int bias) {
    if (c != CODES_TABLE)
        return (byte_vec){0} + (uint8_t)(bias - format->zero);
    piece table[PIECES];
    UNROLL
    for (int p = 0; p < PIECES; p++)
        table[p] = load_piece(format->table);
    return (byte_vec)v_join(table) + (uint8_t)bias;
}

/* Each byte of `indices` is below 16, and takes that byte of its own piece of `table`. */
INLINE byte_vec look_up_bytes(byte_vec table, byte_vec indices) {
#if defined(ISA_AVX512)
    return (byte_vec)_mm512_shuffle_epi8((__m512i)table, (__m512i)indices);
#elif defined(ISA_AVX2)
    return (byte_vec)_mm256_shuffle_epi8((__m256i)table, (__m256i)indices);
#elif defined(ISA_NEON)
    return vqtbl1q_u8(table, indices);
#else
    for (int i = 0; i < VECTOR_BYTES; i++)
        indices[i] = table[indices[i]];
    return indices;
#endif
}

INLINE uvec recode(enum coding c, uvec codes, byte_vec recoder) {
    return (uvec)(c == CODES_TABLE ? look_up_bytes(recoder, (byte_vec)codes)
                                   : (byte_vec)codes + recoder);
}

/* Converts the f16 numbers in the low halves of the words, and those in the high halves. */
INLINE void convert_f16_pairs(uvec words, vec *low, vec *high) {
#if defined(ISA_AVX512)
    const uvec number = (uvec)v_lane_numbers();
    const uvec order = ((number & 7) * 4 + (number >> 3)) * 0x10001 + 0x20000;
    const __m512i sorted = _mm512_permutexvar_epi16((__m512i)order, (__m512i)words);
    *low = _mm512_cvtph_ps(_mm512_castsi512_si256(sorted));
    *high = _mm512_cvtph_ps(_mm512_extracti64x4_epi64(sorted, 1));
#elif defined(ISA_AVX2)
    const __m256i order = _mm256_setr_epi64x(0x0d0c090805040100, 0x0f0e0b0a07060302,
                                             0x0d0c090805040100, 0x0f0e0b0a07060302);
    const __m256i sorted =
        _mm256_permute4x64_epi64(_mm256_shuffle_epi8((__m256i)words, order), 0xd8);
    *low = _mm256_cvtph_ps(_mm256_castsi256_si128(sorted));
    *high = _mm256_cvtph_ps(_mm256_extracti128_si256(sorted, 1));
#else
    *low = v_from_f16(words & 0xffff);
    *high = v_from_f16(words >> 16);
#endif
}

/* In an f16, the fields of an E4M3 number stand for this many times less, subnormals included. */
enum { E4M3_OVER_F16 = 256 };

/* Gives the four steps of a quad of 8-bit floats as f16 reads them. Moving their fields straight
 * into an f32 would make subnormals, which take Intel's cores a hundred cycles to multiply. */
INLINE void floats_of_quad(enum coding c, uvec codes, vec step[4]) {
    UNROLL
    for (int odd = 0; odd < 2; odd++) {
        uvec pairs = odd ? codes : codes << 8;
        if (c == E4M3) { /* All ones are NaN, and only they carry into the exponent's top bit. */
            pairs = (uvec)((short_vec)pairs >> 1) & 0xbf80bf80;
            pairs |= (pairs + 0x00800080) & 0x40004000;
        } else {
            pairs &= 0xff00ff00;
        }
        convert_f16_pairs(pairs, &step[odd], &step[2 + odd]);
    }
}

/* ---- Scales ---- */

INLINE vec load_signed_bytes(const char *from) {
#if defined(ISA_AVX512)
    return v_to_float((ivec)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)from)));
#elif defined(ISA_AVX2)
    return v_to_float((ivec)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)from)));
#else
    return v_to_float(v_field(v_load_8(from), 0, 8));
#endif
}

INLINE vec block_scale(enum scale_type type, const char *row, int j) {
    switch (type) {
    case SCALE_F16:
        return v_load_f16(row + 2 * j);
    case SCALE_F32:
        return v_load(row + 4 * j);
    case SCALE_EXPONENT: { /* The two smallest are subnormal. */
        const uvec e = v_load_8(row + j);
        return (vec)v_choose((ivec)e < 2, (e + 1) << 21, (e - 1) << 23);
    }
    }
    __builtin_unreachable();
}

/* Gives the scales of `vectors` vectors of columns from j on, for the group that holds the block
 * row's given step, with both levels multiplied out. Each choice is made once for all vectors. */
INLINE void scales_of_group(const struct block_matrix *m, const struct block_format *format,
                            const char *row, int step, int j, int vectors, vec *scale) {
    const char *entries = row + m->groups_at + (step >> m->group_shift) * m->group_bytes + j;
    if (LIKELY(format->scale_type == SCALE_F16)) {
        UNROLL
        for (int v = 0; v < vectors; v++)
            scale[v] = block_scale(SCALE_F16, row, j + v * LANES);
    } else {
        UNROLL
        for (int v = 0; v < vectors; v++)
            scale[v] = block_scale(format->scale_type, row, j + v * LANES);
    }
    switch (format->group_type) {
    case NO_GROUP_SCALES:
        break;
    case GROUP_BYTES:
        UNROLL
        for (int v = 0; v < vectors; v++)
            scale[v] *= load_signed_bytes(entries + v * LANES);
        break;
    case GROUP_NIBBLES:
        UNROLL
        for (int v = 0; v < vectors; v++)
            scale[v] *= v_to_float((ivec)v_load_8(entries + v * LANES) & 15);
        break;
    }
}

/* The same for the offsets of a format that has them. */
INLINE void offsets_of_group(const struct block_matrix *m, const struct block_format *format,
                             const char *row, int step, int j, int vectors, vec *offset) {
    const char *entries = row + m->groups_at + (step >> m->group_shift) * m->group_bytes + j;
    UNROLL
    for (int v = 0; v < vectors; v++)
        offset[v] = v_load_f16(row + m->offset_at + 2 * (j + v * LANES));
    switch (format->group_type) {
    case NO_GROUP_SCALES:
        break;
    case GROUP_BYTES:
        UNROLL
        for (int v = 0; v < vectors; v++)
            offset[v] *= v_to_float((ivec)v_load_8(entries + m->nr + v * LANES));
        break;
    case GROUP_NIBBLES:
        UNROLL
        for (int v = 0; v < vectors; v++)
            offset[v] *= v_to_float((ivec)(v_load_8(entries + v * LANES) >> 4));
        break;
    }
}

#endif
