// Applies a gated epilogue, for any types and strides.
//
// A kernel reads B's columns in an order that puts a gate and its up projection in the same tile:
// a run of gates, then the same run of up projections, and so on. The run's length is its choice.
#pragma once

#include "backends/cuda/epilogue/epilogue.cuh"

// Returns the column of B that comes at `position` in that order. B has 2 n.
template <int RUN, class Index> DEVICE Index gated_column(Index position, Index n) {
    static_assert((RUN & (RUN - 1)) == 0, "RUN must be a power of two.");
    return (position >> 1 & -RUN) + (position & (RUN - 1)) + (position & RUN ? n : 0);
}

template <class V, int R> struct gated_sums { V gate[R], up[R]; };

// Applies the epilogue and stores the results, for R rows of the output from `at` down, or for as
// many as there are. V is float, double or uint32_t.
template <class V, int R>
DEVICE void apply_gated(const epilogue &e, const place &at, const gated_sums<V, R> &sums) {
    if (at.row >= e.m || at.column >= e.n)
        return;
    using Real = std::conditional_t<std::is_integral_v<V>, float, V>;
    const int rows = static_cast<int>(min(e.m - at.row, int64_t{R}));
    const int gate_steps = e.sum_steps + (e.activation != MULACC_IDENTITY);
    Real y[R] = {}, up[R] = {};
    // The passes are a loop so that there is one copy of the code that runs steps.
    enum { UP, GATE, PRODUCT };
    ROLLED
    for (int pass = UP; pass <= PRODUCT; pass++) {
        place own = at;
        own.column += pass == UP ? e.n : 0;
        V sum[R];
        UNROLL
        for (int i = 0; i < R; i++)
            sum[i] = pass == UP ? sums.up[i] : sums.gate[i];
        if constexpr (std::is_integral_v<V>)
            run_steps(e, 0, pass == PRODUCT ? 0 : e.integer_steps, own, rows, sum);
        UNROLL
        for (int i = 0; i < R; i++) {
            using Signed = std::conditional_t<std::is_integral_v<V>, int32_t, V>;
            up[i] = pass == GATE ? y[i] : up[i];
            y[i] = pass == PRODUCT ? y[i] * up[i] : static_cast<Real>(static_cast<Signed>(sum[i]));
        }
        const int end = pass == UP ? e.sum_steps : pass == GATE ? gate_steps : e.steps;
        run_steps(e, pass == PRODUCT ? gate_steps : e.integer_steps, end, own, rows, y);
    }
    store(e.out.data + offset_of(e.out, at), e.out.type, e.out.row, rows, y);
}

// A call keeps this code out of the caller's loops, where it takes ten times as long to compile.
template <class V, int R>
__device__ __noinline__ void call_gated(const epilogue &e, place at, gated_sums<V, R> sums) {
    apply_gated(e, at, sums);
}

// Does the same for `count` rows, which is a multiple of 4. sum(i, is_up) is an accumulator of
// row i.
template <class Sum>
DEVICE void apply_gated_to_rows(const epilogue &e, place at, int count, Sum sum) {
    constexpr int R = 4;
    ROLLED
    for (int first = 0; first < count && at.row < e.m; first += R, at.row += R) {
        gated_sums<decltype(sum(0, false)), R> sums;
        UNROLL
        for (int i = 0; i < R; i++) {
            sums.gate[i] = sum(first + i, false);
            sums.up[i] = sum(first + i, true);
        }
        call_gated(e, at, sums);
    }
}
