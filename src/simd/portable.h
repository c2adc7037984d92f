/* The vocabulary of simd.h in plain C, for any CPU.
 *
 * Without FMA hardware, libm's fma is some twenty times slower than a multiply and an add. So x86
 * compiles this twice, and uses the fused form only for reproducible calls. */
#ifndef MLA_SIMD_PORTABLE_H
#define MLA_SIMD_PORTABLE_H

#include <tgmath.h>

#include "simd/one_piece.h"

#define ISA_FEATURES 0
#define VECTOR_REGISTERS 16

#ifdef ISA_SCALAR_UNFUSED
#define FUSED 0
INLINE vec v_fma(vec a, vec b, vec c) { return a * b + c; }
#else
#define FUSED 1
static inline vec v_fma(vec a, vec b, vec c) {
    for (int i = 0; i < LANES; i++)
        c[i] = fma(a[i], b[i], c[i]);
    return c;
}
#endif

INLINE vec v_accumulate(vec sum, vec a, vec b) { return v_fma(a, b, sum); }
INLINE vec v_permute(vec v, ivec order) {
    vec picked = v;
    UNROLL
    for (int i = 0; i < LANES; i++)
        picked[i] = v[order[i]];
    return picked;
}

INLINE vec v_trunc(vec x) { return __builtin_convertvector(__builtin_convertvector(x, ivec), vec); }

#endif
