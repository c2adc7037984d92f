// The functions that the scalar column of base/elementwise.h calls, for float and double.
#pragma once

#include "backends/cuda/runtime/values.cuh"
#include "base/elementwise.h"

// Keeps NaN.
template <class V> DEVICE V clamped(V x, V low, V high) {
    return x < low ? low : x > high ? high : x;
}

// It is within an ulp, for a normal number whose reciprocal is normal too.
DEVICE float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

template <class V> DEVICE V sigmoid(V x) {
    const V small = exp(-fabs(x));
    if constexpr (std::is_same_v<V, float>)
        return (x < 0 ? small : 1) * fast_reciprocal(1 + small);
    else
        return (x < 0 ? small : 1) / (1 + small);
}

// Every gate is 0 in f64 from here down, so x times a gate gets its limit of 0 at -infinity.
template <class V> DEVICE V floored(V x) { return x < -1000 ? -1000 : x; }

template <class V> DEVICE V silu(V x) { return floored(x) * sigmoid(floored(x)); }
DEVICE double gelu(double x) { return floored(x) * normcdf(floored(x)); }

// This takes a third of normcdff's instructions. The normal distribution's tail beyond `a` is
// exp(-a^2 / 2) t P(t), with t = 1 / (1 + 0.35 a). P is a minimax fit, within a relative 2e-7 up to
// a = 15, from where the tail is 0 in f32. The square's rounding error is put back afterwards.
DEVICE float gelu(float x) {
    constexpr float fit[] = {-0.0291664321F, 0.144072115F,   -0.255923271F,
                             0.159414977F,   -0.0232772771F, 0.105579719F,
                             0.119814448F,   0.13986446F,    0.139621258F};
    const float a = fminf(fabsf(x), 15), t = fast_reciprocal(fmaf(0.35F, a, 1)), square = a * a;
    float ratio = fit[0];
    UNROLL
    for (int i = 1; i < 9; i++)
        ratio = fmaf(ratio, t, fit[i]);
    ratio *= t * fmaf(fmaf(a, a, -square), -0.5F, 1);
    return fmaf(-a * ratio, expf(-0.5F * square), x < 0 ? -0.0F : x);
}

template <class V> DEVICE V gelu_tanh(V x) {
    const auto linear = static_cast<V>(1.5957691216057308); // 2 sqrt(2 / pi)
    const auto cubic = static_cast<V>(0.07135481627260025); // 0.044715 times that
    x = floored(x);
    return x * sigmoid(x * (linear + cubic * x * x));
}

#define RETURN_SCALAR(NAME, vector, scalar, ...)                                                   \
    case MULACC_##NAME:                                                                            \
        return scalar;

// Any activation but a clamp. It is not inlined, since callers unroll over many values.
template <class V> __device__ __noinline__ V general_activation(mulacc_activation activation, V x) {
    switch (activation) { EACH_GENERAL_ACTIVATION(RETURN_SCALAR) }
    __trap();
}
