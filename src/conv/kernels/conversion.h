/* Applies a `struct conversion` to accumulators in registers, with the bits that a pass gives. Only
 * variants with 32-bit lanes have anything to convert. */
#ifndef MLA_CONV_KERNELS_CONVERSION_H
#define MLA_CONV_KERNELS_CONVERSION_H

#include "conv/kernels/parts.h"

#if REAL_BITS == 32
#include "format/kernels/values.h"

/* Follows the scaling of a constant number of vectors. A sum of 0 stays 0 under an infinite scale.
 */
INLINE void keep_zero_sums(const struct conversion *c, int vectors, vec *y) {
    if (UNLIKELY(c->overflows)) {
        UNROLL
        for (int i = 0; i < vectors; i++)
            y[i] = v_without_nan(y[i]);
    }
}

INLINE uvec rounded_byte(vec y, uint32_t zero) {
#ifdef ISA_AVX512 /* NaN becomes 2^31, whose low byte is 0, and a store drops the other bytes. */
    return (uvec)_mm512_cvt_roundps_epi32(y, NEAREST) + zero;
#else
    return ((uvec)v_to_int(v_round(v_without_nan(y))) + zero) & 0xff;
#endif
}

/* Replaces a constant number of vectors, which have their scales and biases, by the codes of bytes
 * in the low bits of each lane. */
INLINE void to_byte_codes(const struct conversion *c, int vectors, vec *y) {
    if (c->divides) {
        UNROLL
        for (int i = 0; i < vectors; i++)
            y[i] /= c->divisor;
    }
    UNROLL
    for (int i = 0; i < vectors; i++)
        y[i] =
            (vec)rounded_byte(v_clamp(y[i], v_splat(c->low), v_splat(c->high)), (uint32_t)c->zero);
}

/* The same as v_to_bf16, in fewer steps where there are masks. */
INLINE uvec bf16_codes(vec y) {
#ifdef ISA_AVX512
    const __m512i bits = (__m512i)y;
    const __m512i rounded = _mm512_mask_add_epi32(
        (__m512i)((uvec)y + 0x7fff), _mm512_test_epi32_mask(bits, _mm512_set1_epi32(0x10000)), bits,
        _mm512_set1_epi32(0x8000));
    return (uvec)_mm512_mask_or_epi32(rounded, _mm512_cmp_ps_mask(y, y, _CMP_UNORD_Q), bits,
                                      _mm512_set1_epi32(0x400000)) >>
           16;
#else
    return v_to_bf16(y);
#endif
}

#ifdef __AVX512BF16__
/* The instruction that rounds to bf16 would flush these. */
INLINE vmask subnormal_lanes(int vectors, const vec *y) {
    enum { SUBNORMAL = 0x20 };
    vmask any = _mm512_fpclass_ps_mask(y[0], SUBNORMAL);
    UNROLL
    for (int i = 1; i < vectors; i++)
        any = _kor_mask16(any, _mm512_fpclass_ps_mask(y[i], SUBNORMAL));
    return any;
}
#endif

/* In these two, `mask` is NULL for a whole vector, as it must be unless masks are
 * free. */
INLINE uvec load_bytes(const char *from, const vmask *mask) {
#ifdef ISA_AVX512
    if (mask)
        return from_bytes(_mm_maskz_loadu_epi8(*mask, from));
#endif
    (void)mask;
    return v_load_8(from);
}

INLINE vec load_bf16(const char *from, const vmask *mask) {
#if defined(__AVX512BF16__) /* On these cores, one permutation is faster than widening and         \
                               shifting. */
    const halves h = mask ? _mm256_maskz_loadu_epi16(*mask, from) : load_halves(from);
    const uvec order = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vec)_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, (__m512i)(order << 16),
                                               _mm512_castsi256_si512(h));
#elif defined(ISA_AVX512)
    return (vec)((mask ? from_halves(_mm256_maskz_loadu_epi16(*mask, from)) : v_load_16(from))
                 << 16);
#else
    (void)mask;
    return (vec)(v_load_16(from) << 16);
#endif
}
#endif

/* Returns the codes of a float type, in the low bits of each lane. */
INLINE vec float_codes(mulacc_type type, vec y) {
#if REAL_BITS == 32
    if (type != MULACC_F32)
        return (vec)(type == MULACC_BF16 ? bf16_codes(y) : v_to_f16(y));
#endif
    (void)type;
    return y;
}

/* Stores the first `count` codes side by side, with no branch where there are masks. */
INLINE void store_codes(mulacc_type type, char *to, int count, vec codes) {
    if (type == REAL_TYPE) {
        v_store_part(to, v_first(count), codes);
        return;
    }
#ifdef MASKS_CODES
    v_store_some_codes(type_bits(type), to, count, (uvec)codes);
#elif REAL_BITS == 32
    v_store_codes(type_bits(type), to, type_bytes(type), count, (uvec)codes);
#endif
}

#endif
