// Converts between FP8 codes and wider floats, in registers.
#pragma once

#include <cuda_fp8.h>

#include "backends/cuda/runtime/values.cuh"

__host__ __device__ inline bool is_fp8(mulacc_type type) {
    return type == MULACC_E4M3 || type == MULACC_E5M2;
}

__host__ __device__ inline float highest_fp8(mulacc_type type) {
    return type == MULACC_E4M3 ? 448 : 57344;
}

// Widens the codes in one half of a word, with integer instructions that every GPU has.
DEVICE __half2 halves_of_fp8(mulacc_type type, uint32_t codes, int half) {
    uint32_t pair = __byte_perm(codes, 0, half ? 0x3424 : 0x1404);
    if (type == MULACC_E5M2)
        return reinterpret_cast<const __half2 &>(pair);
    // In an f16 the same fields stand for 256 times less. All ones are NaN, and only they carry
    // into the exponent's top bit.
    pair = (pair & 0x80008000) | (pair >> 1 & 0x3f803f80);
    pair |= (pair + 0x00800080) & 0x40004000;
    return __hmul2(reinterpret_cast<const __half2 &>(pair), __float2half2_rn(256));
}

// Rounds two values to nearest even, the first into the low byte. NaN becomes 0x7f.
DEVICE uint32_t saturated_fp8(mulacc_type type, float2 x) {
    return type == MULACC_E4M3 ? __nv_cvt_float2_to_fp8x2(x, __NV_SATFINITE, __NV_E4M3)
                               : __nv_cvt_float2_to_fp8x2(x, __NV_SATFINITE, __NV_E5M2);
}

// Turns the saturated code of `x` into what a cast gives: past the last tie, NaN or infinity.
DEVICE uint32_t unsaturated_fp8(mulacc_type type, uint32_t code, float x) {
    return code + (type == MULACC_E4M3 ? fabsf(x) > 464 : fabsf(x) >= 61440);
}

// Loads an element of FP8, or of a float type of up to 32 bits.
DEVICE float load_float_or_fp8(const char *at, mulacc_type type) {
    return is_fp8(type) ? __low2float(halves_of_fp8(type, static_cast<uint8_t>(*at), 0))
                        : load_one<float>(at, type, 0);
}

// Loads and checks a scale. One that is absent is 1.
DEVICE float load_scale(const char *scales, int64_t offset, int *faults) {
    const float scale = scales ? *reinterpret_cast<const float *>(scales + offset) : 1;
    check_scale(scale, faults);
    return scale;
}
