// Applies a simple epilogue in registers.
#pragma once

#include "backends/cuda/conv/windows.cuh"
#include "backends/cuda/nn/quick_math.cuh"

// Channels are counted through all the groups. Without a bias it is -0, which changes no sum.
DEVICE float bias_of_channel(const simple_epilogue &e, int channel) {
    return e.bias.data ? load_one<float>(e.bias.data, e.bias.type, channel * e.bias.column) : -0.0F;
}

// bias(i) belongs to y[i], and read_term(values) loads the term for all of them.
template <int N, class Bias, class ReadTerm>
DEVICE void apply_simple_epilogue(const simple_epilogue &e, float (&y)[N], Bias bias,
                                  ReadTerm read_term) {
    const auto each = [&](auto change) {
        UNROLL
        for (int i = 0; i < N; i++)
            y[i] = change(i);
    };
    float term[N];
    each([&](int i) { return fmaf(y[i], e.alpha, bias(i)); });
    if (e.term.data) {
        read_term(term);
        if (!e.term_is_addend)
            each([&](int i) { return fmaf(e.beta, term[i], y[i]); });
    }
    if (e.activation == MULACC_CLAMP)
        each([&](int i) { return minimum_or_nan(maximum_or_nan(y[i], e.low), e.high); });
    else if (e.activation == MULACC_SILU)
        each([&](int i) { return silu(y[i]); });
    else if (e.activation)
        each([&](int i) { return general_activation(e.activation, y[i]); });
    if (e.term.data && e.term_is_addend)
        each([&](int i) { return y[i] + term[i]; });
}
