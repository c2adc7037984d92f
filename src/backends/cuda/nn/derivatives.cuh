// The gradient of each activation. One that lacks its function here does not compile.
#pragma once

#include "backends/cuda/epilogue/activation.cuh"
#include "backends/cuda/nn/quick_math.cuh"
#include "nn/elementwise/device.h"

#define CASE_OF_GRADIENT_ROW(NAME, ...) case GRADIENT_OFFSET + MULACC_##NAME:

// Every derivative has its limit from here on, so an infinite x gives no NaN.
DEVICE float magnitude_of(float x) { return minimum_or_nan(fabsf(x), 128); }

// s (1 - s) for s = sigmoid(a) and a >= 0, in a form that does not cancel.
DEVICE float logistic_density(float a) {
    const float small = quick_exp(-a), inverse = fast_reciprocal(1 + small);
    return small * inverse * inverse;
}

// The derivative of x sigmoid(u(x)) at x = -a, for an odd u, given u(a) and a u'(a).
DEVICE float gated_slope(float u, float a_times_slope) {
    const float small = quick_exp(-u), inverse = fast_reciprocal(1 + small);
    return small * inverse * fmaf(-a_times_slope, inverse, 1);
}

// GELU's derivative at -a. The normal distribution's tail is exp(-a^2 / 2) t P(t), with
// t = 1 / (1 + 0.3 a). P is a minimax fit that keeps the result within 3e-8 and a relative 3e-6.
DEVICE float gelu_slope(float a) {
    constexpr float DENSITY_AT_0 = 0.398942280F; // 1 / sqrt(2 pi)
    const float t = fast_reciprocal(fmaf(0.3F, a, 1));
    const float tail = t * polynomial(t, 0.0236814165F, -0.178808867F, 0.391289328F, -0.171270606F,
                                      0.216952171F, 0.0965090899F, 0.121647447F);
    return fmaf(-DENSITY_AT_0, a, tail) * quick_exp(-0.5F * a * a);
}

// Where f(x) - f(-x) = x, the derivatives at x and at -x add up to 1.
DEVICE float reflected(float x, float at_minus_a) { return x < 0 ? at_minus_a : 1 - at_minus_a; }

// Returns dy times the derivative at x. `low` and `high` are the bounds of a clamp or of ReLU.
template <int ACTIVATION>
DEVICE float gradient_of(float x, float dy, [[maybe_unused]] float low,
                         [[maybe_unused]] float high) {
    if constexpr (ACTIVATION == MULACC_IDENTITY) {
        return dy;
    } else if constexpr (ACTIVATION == MULACC_RELU || ACTIVATION == MULACC_CLAMP) {
        return x <= low || x >= high ? 0 : dy; // It does not multiply, since dy may be infinite.
    } else if constexpr (ACTIVATION == MULACC_GELU) {
        return dy * reflected(x, gelu_slope(magnitude_of(x)));
    } else if constexpr (ACTIVATION == MULACC_GELU_TANH) {
        constexpr float LINEAR = 1.59576912F, CUBIC = 0.044715F * LINEAR; // 2 sqrt(2 / pi)
        const float a = magnitude_of(x), square = a * a;
        return dy * reflected(x, gated_slope(a * fmaf(CUBIC, square, LINEAR),
                                             a * fmaf(3 * CUBIC, square, LINEAR)));
    } else if constexpr (ACTIVATION == MULACC_SILU) {
        return dy * reflected(x, gated_slope(magnitude_of(x), magnitude_of(x)));
    } else if constexpr (ACTIVATION == MULACC_SIGMOID) {
        return dy * logistic_density(fabsf(x));
    } else {
        static_assert(ACTIVATION == MULACC_TANH, "an activation has no gradient");
        return dy * (4 * logistic_density(2 * fabsf(x)));
    }
}
