// What the kernels for a few rows share.
//
// Their product is transposed, so that 16 columns fill the Tensor Core's long side and as few as 8
// rows its short one. The warps of a block share out k, and never wait for each other until they
// add up their accumulators.
#pragma once

#include "backends/cuda/gemm/few_rows_writer.cuh"
#include "backends/cuda/gemm/fragments.cuh"

// Adds 16 steps to 16 columns by 8 rows. `w` and `x` are the instruction's A and B.
template <bool F16> DEVICE void multiply_add(float (&d)[4], uint4 w, uint2 x) {
    const uint32_t a[] = {w.x, w.y, w.z, w.w}, b[] = {x.x, x.y};
    mma<F16 ? instruction::F16 : instruction::BF16>(d, a, b);
}

// Weights are read once. If they may displace other lines of L2, an H200 reads them 15% slower.
DEVICE uint64_t evict_first() {
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    return policy;
}

// These are the halves of `await_inputs`. A kernel that starts early fetches its first weights,
// which fills the gap between the two only if it does not start too early.
DEVICE void await_kernel_ahead() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Numbers the tiles of a product, rows first, so that those which run together share weights.
struct tile_grid {
    int rows, columns; // of a tile
    divisor down, across, first_batch;
    int64_t count;

    tile_grid(int64_t m, int64_t n, const int batch[2], int tile_rows, int tile_columns)
        : rows(tile_rows), columns(tile_columns), down(div_up(m, rows)), across(div_up(n, columns)),
          first_batch(batch[0]), count(int64_t{down.by} * across.by * batch[0] * batch[1]) {}

    DEVICE place corner(int tile) const {
        const int row = down.take(tile), column = across.take(tile), item = first_batch.take(tile);
        return {row * rows, column * columns, {item, tile}};
    }
};

// Adds the accumulators of a block's warps in order, and writes them. A tile is ACROSS times 16
// columns, by DOWN times 8 rows. Each warp has `warp_bytes` of `memory` for its own.
template <int ACROSS, int DOWN, class Mend>
DEVICE void write_sums(const float (&total)[ACROSS][DOWN][4], char *memory, int warp_bytes,
                       const quad_writer &writer, const place &tile, Mend mend) {
    const int warps = blockDim.x / 32, lane = threadIdx.x % 32;
    const auto sums_of = [&](int warp) {
        return reinterpret_cast<float4 *>(memory + warp * warp_bytes) + lane;
    };
    UNROLL
    for (int i = 0; i < ACROSS * DOWN; i++) {
        const float(&v)[4] = total[i / DOWN][i % DOWN];
        sums_of(threadIdx.x / 32)[32 * i] = {v[0], v[1], v[2], v[3]};
    }
    __syncthreads();
    ROLLED
    for (int i = threadIdx.x / 32; i < ACROSS * DOWN; i += warps) {
        const auto own = writer.begin(tile, i / DOWN * 16);
        float4 sum = {};
#pragma unroll 4
        for (int warp = 0; warp < warps; warp++)
            add_to(sum, sums_of(warp)[32 * i]);
        writer.write(own, i % DOWN * 8, sum, mend);
    }
}

constexpr int QUAD_BYTES = 32 * sizeof(float4); // of a warp, for 16 columns by 8 rows
