// The host's view of the mma.sync kernels, which serve every GPU that has no wgmma.
#pragma once

#include "backends/cuda/gemm/operands.cuh"

constexpr tile_size MMA_TILES[] = {{128, 256, "mma_128x256"},
                                   {128, 128, "mma_128x128"},
                                   {128, 64, "mma_128x64"},
                                   {64, 64, "mma_64x64"}};
// Integers take the tiles whose number is odd.
//
// A warp has up to 64 rows by 64 columns. The split form needs a second set of accumulators, so it
// takes only this tile, whose warps have 32 rows.
constexpr int SMALLEST_MMA_TILE = 3;

// Returns how many blocks of a tile an SM has registers for.
constexpr int most_mma_blocks(int tile) { return tile + 1; }

// Says how many blocks share an SM, and how many stages each then has room for.
struct residence {
    int blocks, stages;
};

residence mma_residence(const gpu &on, int tile);

// Returns the 16-bit multiply-adds that an SM's mma.sync does in a cycle.
double mma_rate(const gpu &on);

// The tiling's cluster is 1.
tiling choose_mma_tiling(const gpu &on, const workload &w);
tiling choose_unaligned_tiling(const gpu &on, const workload &w);

// A loader counts the 16-byte pieces from a tile's first run to its last in 32 bits.
inline bool has_short_tiles(const operand &m, int64_t k) {
    const int64_t runs = std::min<int64_t>(m.mn_major ? k : m.lines, MMA_TILES[0].n);
    return (runs - 1) * ((m.mn_major ? m.column : m.row) / 16) <= UINT32_MAX;
}

// Whether `run_mma` can read an operand where it lies.
inline bool has_whole_pieces(const operand &m, int64_t k) {
    return is_vectorisable(m, k) && has_short_tiles(m, k) &&
           (!m.mn_major || m.lines * bytes_of(m.type) % 16 == 0);
}

// Operands of 16 bits, and of TF32 that is not split, may be MN-major.
mulacc_status run_mma(const session &s, const operands &f, instruction kind, int tile,
                      const epilogue &e);

// Takes the same types, not gated, with any strides and alignment, on the smallest tile.
mulacc_status run_unaligned_mma(const session &s, const operands &f, instruction kind,
                                const epilogue &e);

// Takes operands of one float type, not gated, with any strides and alignment. Unless it `rounds`
// to TF32, f32 runs on the f64 Tensor Cores, or with the last two tiles on FMAs.
constexpr tile_size SMALL_TILES[] = {{32, 32, "mma_small_32x32"},
                                     {16, 16, "mma_small_16x16"},
                                     {32, 32, "fma_small_32x32"},
                                     {16, 16, "fma_small_16x16"}};
constexpr int FIRST_SMALL_FMA_TILE = 2;
mulacc_status run_small(const session &s, const operands &f, bool rounds, int tile,
                        const epilogue &e);
