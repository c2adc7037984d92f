// Functions of one or two instructions, for kernels that would otherwise not keep up with memory.
#pragma once

#include "backends/cuda/runtime/values.cuh"

constexpr float LOG2_E = 1.44269504F;

// It flushes a subnormal result to 0.
DEVICE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// For x <= 0, it is within a relative (2 + |x|) 2^-23, or flushed.
DEVICE float quick_exp(float x) { return fast_exp2(x * LOG2_E); }

DEVICE float maximum_or_nan(float x, float y) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
}

DEVICE float minimum_or_nan(float x, float y) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
}

// The coefficients start from the highest power.
template <class... Rest> DEVICE float polynomial(float x, float sum, Rest... rest) {
    ((sum = fmaf(sum, x, static_cast<float>(rest))), ...);
    return sum;
}
