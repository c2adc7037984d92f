// The functions that the scalar column of base/elementwise.h calls, for float and double.
#pragma once

#include "backends/cuda/runtime/values.cuh"
#include "base/elementwise.h"

// Keeps NaN.
template <class V> DEVICE V clamped(V x, V low, V high) {
    return x < low ? low : x > high ? high : x;
}

template <class V> DEVICE V sigmoid(V x) {
    const V small = exp(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
}

// Every gate is 0 in f64 from here down, so x times a gate gets its limit of 0 at -infinity.
template <class V> DEVICE V floored(V x) { return x < -1000 ? -1000 : x; }

template <class V> DEVICE V silu(V x) { return floored(x) * sigmoid(floored(x)); }
template <class V> DEVICE V gelu(V x) { return floored(x) * normcdf(floored(x)); }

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
