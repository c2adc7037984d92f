// This tile runs f64 and f32 products on the f64 Tensor Cores. Those are as fast as the f32 FMA
// units, and need far fewer instructions and loads to keep them busy. So f32 is widened in
// registers.
#pragma once

#include "backends/cuda/gemm/gemm.cuh"

// An operand's tile in shared memory is 128 bytes of k by LINES, in the operand's own order. The
// padding spreads a fragment over all the banks.
template <class T, int LINES> struct operand_tile {
    static constexpr int DEPTH = 128 / sizeof(T), IN_PIECE = 16 / sizeof(T);
    static constexpr int PITCH = DEPTH + 4, MN_MAJOR_PITCH = LINES + 32 / sizeof(T);
    static constexpr int BYTES = std::max(LINES * PITCH, (DEPTH * MN_MAJOR_PITCH)) * sizeof(T);

    template <bool MN_MAJOR> static DEVICE double at(const char *tile, int line, int step) {
        return reinterpret_cast<const T *>(
            tile)[MN_MAJOR ? step * MN_MAJOR_PITCH + line : line * PITCH + step];
    }
};

// Adds 8 steps to 16 rows by 8 columns. Hopper needs the large instruction to reach its rate.
DEVICE void multiply_add(double (&d)[4], const double (&a)[4], const double (&b)[2]) {
#if __CUDA_ARCH__ >= 900
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5,%6,%7}, "
                 "{%8,%9}, {%0,%1,%2,%3};"
                 : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
                 : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#else
    UNROLL
    for (int i = 0; i < 4; i++)
        asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
                     : "+d"(d[i % 2 * 2]), "+d"(d[i % 2 * 2 + 1])
                     : "d"(a[i]), "d"(b[i / 2]));
#endif
}

// Its warps are 2 down by N / 32 across.
template <class T, int M, int N> struct double_tile {
    static constexpr int STAGES = M > N ? 3 : 4, THREADS = 2 * N, DOWN = M / 32, ACROSS = 4;
    using A = operand_tile<T, M>;
    using B = operand_tile<T, N>;
    static constexpr int DEPTH = A::DEPTH, STAGE = A::BYTES + B::BYTES, ACC_PITCH = N + 8;
    static constexpr int BYTES = std::max<int>(STAGES * STAGE, sizeof(T) * ACC_PITCH * M);

    double sum[DOWN][ACROSS][4] = {};
    const int row = threadIdx.x / 32 % 2 * (M / 2) + threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    const int warp_column = threadIdx.x / 64 * 32;

    template <bool MN_MAJOR>
    DEVICE void read_a(const char *stage, int step, int j, double (&a)[4]) const {
        UNROLL
        for (int i = 0; i < 4; i++)
            a[i] = A::template at<MN_MAJOR>(stage, row + 16 * j + i % 2 * 8, step + t + i / 2 * 4);
    }

    template <bool MN_MAJOR>
    DEVICE void read_b(const char *stage, int step, double (&b)[ACROSS][2]) const {
        UNROLL
        for (int j = 0; j < ACROSS; j++)
            for (int i = 0; i < 2; i++)
                b[j][i] = B::template at<MN_MAJOR>(
                    stage + A::BYTES, warp_column + threadIdx.x % 32 / 4 + 8 * j, step + t + 4 * i);
    }

    // Each fragment is read while the one before it is multiplied, across the barrier too.
    // copy(block, a, b) starts to fill the two tiles at those addresses. For the first
    // `whole_blocks`, copy_whole(a, b) may do so. It has no branches, so it mingles with the
    // products.
    template <bool A_MN_MAJOR, bool B_MN_MAJOR, class Copy, class CopyWhole = std::nullptr_t>
    DEVICE void multiply(char *memory, int steps, Copy copy, int whole_blocks = 0,
                         CopyWhole copy_whole = {}) {
        const auto fetch = [&](int block) {
            const uint32_t stage = shared_address(memory) + block % STAGES * STAGE;
            if (block * DEPTH < steps)
                copy(block, stage, stage + A::BYTES);
            commit_copies();
        };
        ROLLED
        for (int block = 0; block < STAGES - 1; block++)
            fetch(block);
        await_copies<STAGES - 2>();
        __syncthreads();
        double x[2][4], y[2][ACROSS][2];
        read_a<A_MN_MAJOR>(memory, 0, 0, x[0]);
        read_b<B_MN_MAJOR>(memory, 0, y[0]);
        const auto turn = [&](uint32_t block, auto fetch_next) {
            constexpr int FRAGMENTS = DEPTH / 8 * DOWN;
            UNROLL
            for (int fragment = 0; fragment < FRAGMENTS; fragment++) {
                const int next = (fragment + 1) % FRAGMENTS;
                const char *stage = memory + (block + !next) % STAGES * STAGE;
                if (!next) {
                    await_copies<STAGES - 2>();
                    __syncthreads();
                }
                read_a<A_MN_MAJOR>(stage, next / DOWN * 8, next % DOWN, x[next % 2]);
                if (next % DOWN == 0)
                    read_b<B_MN_MAJOR>(stage, next / DOWN * 8, y[next / DOWN % 2]);
                UNROLL
                for (int j = 0; j < ACROSS; j++)
                    multiply_add(sum[fragment % DOWN][j], x[fragment % 2],
                                 y[fragment / DOWN % 2][j]);
                if (fragment == 0)
                    fetch_next(block + STAGES - 1);
            }
        };
        int block = 0;
        if constexpr (!std::is_null_pointer_v<CopyWhole>) {
            ROLLED
            for (; block + STAGES - 1 < whole_blocks; block++)
                turn(block, [&](uint32_t next) {
                    const uint32_t stage = shared_address(memory) + next % STAGES * STAGE;
                    copy_whole(stage, stage + A::BYTES);
                    commit_copies();
                });
        }
        ROLLED
        for (; block * DEPTH < steps; block++)
            turn(block, fetch);
    }

    // Puts the sums in shared memory, in rows of ACC_PITCH.
    DEVICE const T *share_sums(char *memory) const {
        T *acc = reinterpret_cast<T *>(memory);
        __syncthreads();
        UNROLL
        for (int i = 0; i < DOWN; i++)
            for (int j = 0; j < ACROSS; j++)
                for (int r = 0; r < 4; r++)
                    acc[(row + 16 * i + r / 2 * 8) * ACC_PITCH + warp_column + 8 * j + 2 * t +
                        r % 2] = static_cast<T>(sum[i][j][r]);
        __syncthreads();
        return acc;
    }

    DEVICE void write(char *memory, const epilogue &e, const place &at) const {
        const T *acc = share_sums(memory);
        const int first = threadIdx.x / N * (M / 2), column = threadIdx.x % N;
        apply_epilogue_to_rows<16>(
            e, {at.row + first, at.column + column, {at.batch[0], at.batch[1]}}, M / 2,
            [&](int i) { return acc[(first + i) * ACC_PITCH + column]; });
    }
};
