// This tile runs on any GPU from sm_80 on. Elements come one at a time through shared memory, to
// plain FMAs or to a warp's Tensor Core.
#pragma once

#include <mma.h>

#include "backends/cuda/gemm/gemm.cuh"

namespace simple {

namespace wmma = nvcuda::wmma;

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

// A warp accumulates 16 rows by 32 columns. Each instruction's steps are a matrix of their own,
// which keeps it as aligned as wmma asks.
template <class T, class Fragment, class V, int K> struct with_wmma {
    using value = V;
    union memory {
        alignas(32) T tile[2][DEPTH / K][SIDE][K];
        V acc[SIDE][SIDE + 4];
        DEVICE void put(int which, int line, int step, V x) {
            tile[which][step / K][line][step % K] = static_cast<T>(x);
        }
    };
    wmma::fragment<wmma::accumulator, 16, 16, K, V> acc[2];
    const int row = threadIdx.x / 64 * 16, column = threadIdx.x / 32 % 2 * 32;

    DEVICE with_wmma() {
        for (auto &sum : acc)
            wmma::fill_fragment(sum, 0);
    }

    DEVICE void multiply(memory &m, int64_t) {
        UNROLL
        for (int part = 0; part < DEPTH / K; part++) {
            wmma::fragment<wmma::matrix_a, 16, 16, K, Fragment, wmma::row_major> a;
            wmma::fragment<wmma::matrix_b, 16, 16, K, Fragment, wmma::col_major> b;
            wmma::load_matrix_sync(a, m.tile[0][part][row], K);
            UNROLL
            for (int j = 0; j < 2; j++) {
                wmma::load_matrix_sync(b, m.tile[1][part][column + 16 * j], K);
                wmma::mma_sync(acc[j], a, b, acc[j]);
            }
        }
    }

    DEVICE void store_accumulators(memory &m) {
        __syncthreads();
        for (int j = 0; j < 2; j++)
            wmma::store_matrix_sync(&m.acc[row][column + 16 * j], acc[j], SIDE + 4,
                                    wmma::mem_row_major);
        __syncthreads();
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
template <class Pick> auto by_method(const device_product &p, bool tensor_cores, Pick pick) {
    using std::add_pointer_t;
    const mulacc_type a = p.a.codes.type;
    if (!tensor_cores)
        return p.accumulator == MULACC_F64   ? pick(add_pointer_t<with_fma<double>>{})
               : p.accumulator == MULACC_F32 ? pick(add_pointer_t<with_fma<float>>{})
                                             : pick(add_pointer_t<with_fma<int>>{});
    return a == MULACC_BF16
               ? pick(add_pointer_t<with_wmma<__nv_bfloat16, __nv_bfloat16, float, 16>>{})
           : a == MULACC_F16 ? pick(add_pointer_t<with_wmma<__half, __half, float, 16>>{})
           : a == MULACC_F32
               ? pick(add_pointer_t<with_wmma<float, wmma::precision::tf32, float, 8>>{})
               : pick(add_pointer_t<with_wmma<signed char, signed char, int, 16>>{});
}

} // namespace simple
