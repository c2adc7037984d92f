// What the kernels for a few rows share.
//
// Their product is transposed, so that 16 columns fill the Tensor Core's long side and as few as 8
// rows its short one. The warps of a block share out k, and never wait for each other until they
// add up their accumulators. In a gated product, gates and up projections alternate.
#pragma once

#include "backends/cuda/epilogue/gated.cuh"
#include "backends/cuda/gemm/gemm.cuh"

// Adds 16 steps to 16 columns by 8 rows. `w` and `x` are the instruction's A and B.
template <bool F16> DEVICE void multiply_add(float (&d)[4], uint4 w, uint2 x) {
#define MMA(type)                                                                                  \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                                     \
        ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                               \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                           \
        : "r"(w.x), "r"(w.y), "r"(w.z), "r"(w.w), "r"(x.x), "r"(x.y))
    if constexpr (F16)
        MMA("f16");
    else
        MMA("bf16");
#undef MMA
}

// Returns the line of B that is column `position` of the tiles.
DEVICE int64_t line_of_b(const operands &f, int64_t position) {
    return f.gated ? gated_column<1>(position, f.b.lines / 2) : position;
}

// Returns the start of that line. Columns past the edge repeat the last, and are not written.
DEVICE const char *start_of_b(const operands &f, const place &tile, int column) {
    const int64_t line = line_of_b(f, min(tile.column + column, f.b.lines - 1));
    return f.b.data + offset_of(f.b, {line, 0, {tile.batch[0], tile.batch[1]}});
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

// A thread block's tile is ACROSS times 16 columns, by DOWN times 8 rows.
template <int ACROSS, int DOWN> struct few_rows_sums {
    static constexpr int COLUMNS = 16 * ACROSS, ROWS = 8 * DOWN;
    using warp_sums = float[ROWS][COLUMNS + 4]; // in shared memory

    float total[ACROSS][DOWN][4] = {};

    static int64_t tiles(const operands &f) {
        return div_up(f.a.lines, ROWS) * div_up(f.b.lines, COLUMNS) * f.batch[0] * f.batch[1];
    }

    static DEVICE place corner(const operands &f, int tile) {
        place at;
        tile_at<int>(tile, div_up(static_cast<int>(f.a.lines), ROWS),
                     div_up(static_cast<int>(f.b.lines), COLUMNS), 16, f.batch, at);
        at.row *= ROWS;
        at.column *= COLUMNS;
        return at;
    }

    // Adds 32 steps of 16-bit values. A lane has the same 8 adjacent ones of each of its lines:
    // that is not the instruction's order, but a sum may take any that both operands share.
    template <bool F16> DEVICE void add(const uint4 (&w)[2 * ACROSS], const uint4 (&x)[DOWN]) {
        UNROLL
        for (int j = 0; j < ACROSS; j++)
            for (int i = 0; i < DOWN; i++) {
                const uint4 low = w[2 * j], high = w[2 * j + 1];
                multiply_add<F16>(total[j][i], {low.x, high.x, low.y, high.y}, {x[i].x, x[i].y});
                multiply_add<F16>(total[j][i], {low.z, high.z, low.w, high.w}, {x[i].z, x[i].w});
            }
    }

    // Adds the sums of the block's first so many warps in order, and applies the epilogue.
    DEVICE void write(char *memory, int warps, const epilogue &e, const place &at) const {
        auto *sums = reinterpret_cast<warp_sums *>(memory);
        const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
        UNROLL
        for (int j = 0; j < ACROSS; j++)
            for (int i = 0; i < DOWN; i++)
                for (int r = 0; r < 4; r++)
                    sums[threadIdx.x / 32][8 * i + 2 * t + r % 2][16 * j + g + r / 2 * 8] =
                        total[j][i][r];
        asm volatile("bar.sync 1, %0;" ::"r"(32 * warps) : "memory");
        // A thread has two sums: of adjacent columns if the product is gated, and else of rows.
        ROLLED
        for (int i = threadIdx.x; i < ROWS / 2 * COLUMNS; i += 32 * warps) {
            const int row = e.gated ? 2 * i / COLUMNS : i / COLUMNS * 2,
                      column = (e.gated ? 2 * i : i) % COLUMNS;
            if (at.row + row >= e.m)
                break;
            float v[2] = {};
#pragma unroll 8
            for (int warp = 0; warp < warps; warp++) {
                v[0] += sums[warp][row][column];
                v[1] += sums[warp][row + !e.gated][column + e.gated];
            }
            const place own = {
                at.row + row, (at.column + column) >> e.gated, {at.batch[0], at.batch[1]}};
            if (e.gated)
                apply_gated<float, 1>(e, own, {{v[0]}, {v[1]}});
            else
                apply_epilogue(e, own, v);
        }
    }
};
