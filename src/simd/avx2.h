/* The vocabulary of simd.h for AVX2 with FMA. */
#ifndef MLA_SIMD_AVX2_H
#define MLA_SIMD_AVX2_H

#include <immintrin.h>

#define ISA_FEATURES CPU_AVX2
#define VECTOR_REGISTERS 16
#define FUSED 1

#if REAL_BITS == 64
#define X86(operation) _mm256_##operation##_pd
#else
#define X86(operation) _mm256_##operation##_ps
#endif

#include "simd/x86.h"

typedef int vmask; /* the number of 32-bit words */

INLINE vmask v_first(int n) { return n * (REAL_BYTES / 4); }

INLINE vec v_load_part(const void *from, vmask words) {
    const __m256i index = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    return (vec)_mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32(words), index));
}

/* Not vmaskmovps: as a store it is microcoded on AMD's cores. */
INLINE void v_store_part(void *to, vmask words, vec v) {
    if (words == 8) {
        v_store(to, v);
        return;
    }
    char *at = to;
    __m128i rest = _mm256_castsi256_si128((__m256i)v);
    if (words & 4) {
        store_piece(at, (piece)rest);
        rest = _mm256_extracti128_si256((__m256i)v, 1);
        at += 16;
    }
    if (words & 2) {
        memcpy(at, &rest, 8);
        rest = _mm_unpackhi_epi64(rest, rest);
    }
    if (REAL_BYTES == 4 && words & 1)
        memcpy(at + (words & 2) * 4, &rest, 4);
}

INLINE vec v_trunc(vec x) { return X86(round)(x, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC); }

INLINE vec v_permute(vec v, ivec order) {
#if REAL_BITS == 64
    order = order << 1 | (order << 1 | 1) << 32;
#endif
    return (vec)_mm256_permutevar8x32_ps((__m256)v, (__m256i)order);
}

INLINE vec v_join(const piece p[PIECES]) {
    return (vec)_mm256_set_m128((__m128)p[1], (__m128)p[0]);
}

INLINE piece v_fold(vec v) {
    return (piece)_mm256_castps256_ps128((__m256)v) + (piece)_mm256_extractf128_ps((__m256)v, 1);
}

INLINE void v_transpose_of_pieces(vec v[PIECES]) {
    const vec low = X86(permute2f128)(v[0], v[1], 0x20);
    v[1] = X86(permute2f128)(v[0], v[1], 0x31);
    v[0] = low;
}

#endif
