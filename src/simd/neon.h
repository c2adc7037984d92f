/* The vocabulary of simd.h for AArch64's NEON. */
#ifndef MLA_SIMD_NEON_H
#define MLA_SIMD_NEON_H

#include <arm_neon.h>

#include "simd/one_piece.h"

#define ISA_FEATURES CPU_NEON
#define VECTOR_REGISTERS 32
#define FUSED 1

#if REAL_BITS == 64
#define NEON(operation) operation##_f64
#else
#define NEON(operation) operation##_f32
#endif

INLINE vec v_fma(vec a, vec b, vec c) { return NEON(vfmaq)(c, a, b); }
INLINE vec v_accumulate(vec sum, vec a, vec b) { return v_fma(a, b, sum); }
INLINE vec v_permute(vec v, ivec order) {
    const real_bits each_byte = (real_bits)0x0101010101010101,
                    first = (real_bits)0x0706050403020100;
    return (vec)vqtbl1q_u8((uint8x16_t)v, (uint8x16_t)(order * (each_byte * REAL_BYTES) + first));
}

INLINE vec v_trunc(vec x) { return NEON(vrndq)(x); }

#endif
