// This tile runs on any GPU from sm_80 on. Elements come one at a time through shared memory, to
// plain FMAs.
#pragma once

#include "backends/cuda/gemm/gemm.cuh"

namespace simple {

constexpr int SIDE = 64, DEPTH = 32, THREADS = 256, EACH = SIDE * DEPTH / THREADS,
              ROWS = SIDE * SIDE / THREADS;

// Chains of FMAs are cut at multiples of this, whatever else the call holds.
constexpr int CHAIN = 512;

// A thread accumulates ROWS rows of one column.
template <class V> struct with_fma {
    using value = V;
    union memory {
        alignas(16) V tile[2][DEPTH][SIDE + 16 / sizeof(V)];
        V acc[SIDE][SIDE];
        DEVICE void put(int which, int line, int step, V x) { tile[which][step][line] = x; }
    };
    V chain[ROWS] = {}, total[ROWS] = {};

    DEVICE void multiply(memory &m, int64_t end) {
#pragma unroll 4
        for (int step = 0; step < DEPTH; step++) {
            const V b = m.tile[1][step][threadIdx.x % SIDE];
            UNROLL
            for (int i = 0; i < ROWS; i++)
                chain[i] += m.tile[0][step][threadIdx.x / SIDE * ROWS + i] * b;
        }
        if (end % CHAIN == 0) {
            UNROLL
            for (int i = 0; i < ROWS; i++) {
                total[i] += chain[i];
                chain[i] = 0;
            }
        }
    }

    DEVICE void store_accumulators(memory &m) {
        __syncthreads();
        UNROLL
        for (int i = 0; i < ROWS; i++)
            m.acc[threadIdx.x / SIDE * ROWS + i][threadIdx.x % SIDE] = total[i] + chain[i];
    }
};

// Leaves a tile's sums in `memory.acc`. read(which, first, put) calls put(line, step, value) for
// one operand's tile.
template <class Method, class Read>
DEVICE void multiply_tile(typename Method::memory &memory, int64_t begin, int64_t end, Read read) {
    using V = typename Method::value;
    Method method;
    for (int64_t first = begin; first < end; first += DEPTH) {
        __syncthreads();
        ROLLED
        for (int which = 0; which < 2; which++)
            read(which, first, [&](int line, int step, V x) { memory.put(which, line, step, x); });
        __syncthreads();
        method.multiply(memory, first + DEPTH);
    }
    method.store_accumulators(memory);
}

template <class V> using sum_type = std::conditional_t<std::is_integral_v<V>, uint32_t, V>;

// `at` counts tiles.
template <class Method>
DEVICE void write_tile(const typename Method::memory &memory, const epilogue &e, const place &at) {
    const int row = threadIdx.x / SIDE * ROWS, column = threadIdx.x % SIDE;
    apply_epilogue_to_rows<ROWS / 2>(
        e, {at.row * SIDE + row, at.column * SIDE + column, {at.batch[0], at.batch[1]}}, ROWS,
        [&](int i) -> sum_type<typename Method::value> { return memory.acc[row + i][column]; });
}

// Calls `pick` with a null pointer to the method for a product's types.
template <class Pick> auto by_method(const device_product &p, Pick pick) {
    using std::add_pointer_t;
    return p.accumulator == MULACC_F64   ? pick(add_pointer_t<with_fma<double>>{})
           : p.accumulator == MULACC_F32 ? pick(add_pointer_t<with_fma<float>>{})
                                         : pick(add_pointer_t<with_fma<int>>{});
}

} // namespace simple
