/* The vocabulary of simd.h for AVX-512. */
#ifndef MLA_SIMD_AVX512_H
#define MLA_SIMD_AVX512_H

#include <immintrin.h>

#define ISA_FEATURES CPU_AVX512
#define VECTOR_REGISTERS 32
#define FUSED 1

#if REAL_BITS == 64
#define X86(operation) _mm512_##operation##_pd
typedef __mmask8 vmask;
#else
#define X86(operation) _mm512_##operation##_ps
typedef __mmask16 vmask;
#endif

#include "simd/x86.h"

INLINE vmask v_first(int n) { return (vmask)((1U << n) - 1); }
INLINE vec v_load_part(const void *from, vmask mask) { return X86(maskz_loadu)(mask, from); }
INLINE void v_store_part(void *to, vmask mask, vec v) { X86(mask_storeu)(to, mask, v); }
INLINE vec v_trunc(vec x) { return X86(roundscale)(x, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC); }

INLINE vec v_permute(vec v, ivec order) { return X86(permutexvar)((__m512i)order, v); }

INLINE vec v_join(const piece p[PIECES]) {
    const __m256 low = _mm256_set_m128((__m128)p[1], (__m128)p[0]);
    const __m256 high = _mm256_set_m128((__m128)p[3], (__m128)p[2]);
    return (vec)_mm512_insertf32x8(_mm512_castps256_ps512(low), high, 1);
}

INLINE piece v_fold(vec v) {
    typedef real half __attribute__((vector_size(32)));
    const __m256 sum = (__m256)((half)_mm512_castps512_ps256((__m512)v) +
                                (half)_mm512_extractf32x8_ps((__m512)v, 1));
    return (piece)_mm256_castps256_ps128(sum) + (piece)_mm256_extractf128_ps(sum, 1);
}

INLINE void v_transpose_of_pieces(vec v[PIECES]) {
    const __m512 low01 = _mm512_shuffle_f32x4((__m512)v[0], (__m512)v[1], 0x44);
    const __m512 high01 = _mm512_shuffle_f32x4((__m512)v[0], (__m512)v[1], 0xee);
    const __m512 low23 = _mm512_shuffle_f32x4((__m512)v[2], (__m512)v[3], 0x44);
    const __m512 high23 = _mm512_shuffle_f32x4((__m512)v[2], (__m512)v[3], 0xee);
    v[0] = (vec)_mm512_shuffle_f32x4(low01, low23, 0x88);
    v[1] = (vec)_mm512_shuffle_f32x4(low01, low23, 0xdd);
    v[2] = (vec)_mm512_shuffle_f32x4(high01, high23, 0x88);
    v[3] = (vec)_mm512_shuffle_f32x4(high01, high23, 0xdd);
}

#endif
