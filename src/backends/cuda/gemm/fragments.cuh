// Wraps ldmatrix and mma.sync.
#pragma once

#include "backends/cuda/gemm/gemm.cuh"

template <bool TRANSPOSED> DEVICE void load_fragments(uint32_t (&r)[4], uint32_t from) {
    if constexpr (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                     : "r"(from));
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                     : "r"(from));
}

// The Tensor Core would cut off the low bits, so this rounds to nearest even first.
DEVICE uint32_t rounded_to_tf32(uint32_t bits) {
#if __CUDA_ARCH__ >= 900
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
    return bits;
#else
    return isnan(__uint_as_float(bits)) ? ~0U : bits + 0xfff + (bits >> 13 & 1);
#endif
}

#define MMA(c, shape_and_types)                                                                    \
    asm volatile("mma.sync.aligned.m16n8" shape_and_types                                          \
                 " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                          \
                 : c(d[0]), c(d[1]), c(d[2]), c(d[3])                                              \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// d += a b, for 16 rows, 8 columns and 32 bytes of k. Bits 0 and 1 of UNSIGNED are for integers in
// A and in B.
template <instruction KIND, int UNSIGNED = 0, class V>
DEVICE void mma(V *d, const uint32_t *a, const uint32_t *b) {
    if constexpr (KIND == instruction::BF16)
        MMA("+f", "k16.row.col.f32.bf16.bf16.f32");
    else if constexpr (KIND == instruction::F16)
        MMA("+f", "k16.row.col.f32.f16.f16.f32");
    else if constexpr (KIND != instruction::INTEGER)
        MMA("+f", "k8.row.col.f32.tf32.tf32.f32");
    else if constexpr (UNSIGNED == 0)
        MMA("+r", "k32.row.col.s32.s8.s8.s32");
    else if constexpr (UNSIGNED == 1)
        MMA("+r", "k32.row.col.s32.u8.s8.s32");
    else if constexpr (UNSIGNED == 2)
        MMA("+r", "k32.row.col.s32.s8.u8.s32");
    else
        MMA("+r", "k32.row.col.s32.u8.u8.s32");
}

#undef MMA
