/* The AVX-512 intrinsics that the FFT, signal and BLAS kernels use, in plain C for one REAL_BITS,
 * as Intel's guide defines them. QEMU has no AVX-512, and SIMDe lacks half of these. */
#ifndef TESTS_PLAIN_AVX512_H
#define TESTS_PLAIN_AVX512_H

#include <tgmath.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses,cert-dcl*) */
typedef float __m128 __attribute__((vector_size(16)));
typedef float __m256 __attribute__((vector_size(32)));
typedef float __m512 __attribute__((vector_size(64)));
typedef ivec __m512i;
typedef uint8_t __mmask8;
typedef uint16_t __mmask16;
enum { _MM_FROUND_TO_ZERO = 3, _MM_FROUND_NO_EXC = 8 };

#if REAL_BITS == 64
#define NAME(operation) _mm512_##operation##_pd
#else
#define NAME(operation) _mm512_##operation##_ps
#endif

/* Not inlined, or the unrolled kernels would take minutes to compile. */
#define PLAIN static __attribute__((noinline, unused))
#define EACH_LANE(operation, parameters, lane)                                                     \
    PLAIN vec NAME(operation) parameters {                                                         \
        vec result;                                                                                \
        for (int i = 0; i < LANES; i++)                                                            \
            result[i] = (lane);                                                                    \
        return result;                                                                             \
    }
#define IN_PIECE(i) ((i) % PIECE_LANES)

EACH_LANE(set1, (real x), x)
EACH_LANE(fmadd, (vec a, vec b, vec c), fma(a[i], b[i], c[i]))
EACH_LANE(fmaddsub, (vec a, vec b, vec c), fma(a[i], b[i], i % 2 ? c[i] : -c[i]))
EACH_LANE(max, (vec a, vec b), a[i] > b[i] ? a[i] : b[i])
EACH_LANE(min, (vec a, vec b), a[i] < b[i] ? a[i] : b[i])
EACH_LANE(roundscale, (vec a, int mode), mode ? trunc(a[i]) : a[i])
EACH_LANE(permutexvar, (ivec order, vec a), a[order[i] % LANES])
EACH_LANE(permutex2var, (vec a, ivec order, vec b), (order[i] & LANES ? b : a)[order[i] % LANES])
EACH_LANE(unpacklo, (vec a, vec b), (i % 2 ? b : a)[i - IN_PIECE(i) + IN_PIECE(i) / 2])
EACH_LANE(unpackhi, (vec a, vec b),
          (i % 2 ? b : a)[i - IN_PIECE(i) + (PIECE_LANES + IN_PIECE(i)) / 2])
EACH_LANE(maskz_loadu, (unsigned mask, const void *from),
          mask >> i & 1 ? load_real((const real *)from + i) : 0)
#if REAL_BITS == 64
EACH_LANE(movedup, (vec a), a[i & ~1])
EACH_LANE(shuffle, (vec a, vec b, int choice), (i % 2 ? b : a)[(i & ~1) + (choice >> i & 1)])
#else
EACH_LANE(moveldup, (vec a), a[i & ~1])
EACH_LANE(shuffle, (vec a, vec b, int choice),
          (i & 2 ? b : a)[(i & ~3) + (choice >> i % 4 * 2 & 3)])
#endif

PLAIN void NAME(mask_storeu)(void *to, unsigned mask, vec a) {
    for (int i = 0; i < LANES; i++)
        if (mask >> i & 1)
            store_real((real *)to + i, a[i]);
}

PLAIN __m512 _mm512_shuffle_f32x4(__m512 a, __m512 b, int choice) {
    __m512 result;
    for (ptrdiff_t p = 0; p < 4; p++)
        memcpy((char *)&result + 16 * p, (char *)(p < 2 ? &a : &b) + 16 * (choice >> 2 * p & 3),
               16);
    return result;
}

PLAIN __m512 _mm512_insertf32x8(__m512 a, __m256 b, ptrdiff_t half) {
    memcpy((char *)&a + 32 * half, &b, 32);
    return a;
}

PLAIN __m256 _mm512_extractf32x8_ps(__m512 a, ptrdiff_t half) {
    __m256 result;
    memcpy(&result, (char *)&a + 32 * half, 32);
    return result;
}

PLAIN __m256 _mm256_set_m128(__m128 high, __m128 low) {
    return (__m256){low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]};
}

PLAIN __m128 _mm256_extractf128_ps(__m256 a, int half) {
    return (__m128){a[4 * half], a[4 * half + 1], a[4 * half + 2], a[4 * half + 3]};
}

#define _mm512_castps256_ps512(a) _mm512_insertf32x8((__m512){0}, a, 0)
#define _mm512_castps512_ps256(a) _mm512_extractf32x8_ps(a, 0)
#define _mm256_castps256_ps128(a) _mm256_extractf128_ps(a, 0)
/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses,cert-dcl*) */

#endif
