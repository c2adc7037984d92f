// Ranks the mma.sync kernel's tiles and splits of k by estimated cycles, from the GPU's own limits.
#include "backends/cuda/gemm/mma.cuh"

#include <cmath>
#include <iterator>

namespace {

constexpr int RESERVED_SHARED_BYTES = 1024; // by the driver, for each block
constexpr int BLOCK_STEPS = 64;             // of 16 bits
constexpr int MOST_STAGES = 4, FEWEST_BLOCKS_IN_A_PART = 4;

// The rest are in cycles unless they say otherwise. They were fitted on an H100, to the times of
// every tile and several splits of 170 random products.
constexpr double SHARED_BYTES_PER_CYCLE = 128, L2_BYTES_PER_CYCLE = 41; // for each SM
constexpr double BLOCK_LATENCY = 200, TILE_LATENCY = 1200, OUTPUTS_WRITTEN_PER_CYCLE = 9;
constexpr double REDUCTION_LAUNCH = 4750, OUTPUTS_REDUCED_PER_CYCLE = 156;
constexpr double SPLIT_TF32_COST = 1.5; // A block has half as many steps, and three products each.

double cycles(const gpu &on, const workload &w, int number, int parts) {
    const tile_size tile = MMA_TILES[number];
    const auto tiles =
        static_cast<double>(div_up(w.m, tile.m) * div_up(w.n, tile.n) * w.items * parts);
    const auto blocks = static_cast<double>(div_up(w.blocks, parts));
    const double outputs = tile.m * tile.n, lines = tile.m + tile.n;
    const double lines_read = outputs / (tile.m / 2) + outputs / std::min(tile.n / 2, 64);
    const double block =
        std::max(std::max(outputs * BLOCK_STEPS / mma_rate(on),
                          128 * (lines + lines_read) / SHARED_BYTES_PER_CYCLE) *
                     (w.kind == instruction::SPLIT_TF32 ? SPLIT_TF32_COST : 1),
                 128 * lines * std::min(tiles / on.sm_count, 1.0) / L2_BYTES_PER_CYCLE);
    const double on_an_sm = std::ceil(tiles / on.sm_count),
                 waves = std::ceil(on_an_sm / mma_residence(on, number).blocks);
    const double reducing = parts == 1 ? 0
                                       : REDUCTION_LAUNCH + parts * static_cast<double>(w.m * w.n) /
                                                                OUTPUTS_REDUCED_PER_CYCLE;
    return on_an_sm * (blocks * block + outputs / OUTPUTS_WRITTEN_PER_CYCLE) +
           waves * (blocks * BLOCK_LATENCY + TILE_LATENCY) + reducing;
}

tiling quickest_from(int first, const gpu &on, const workload &w) {
    tiling best = {};
    double least = INFINITY;
    for (int i = first; i < static_cast<int>(std::size(MMA_TILES)); i++) {
        if (w.kind == instruction::INTEGER && i % 2 == 0)
            continue;
        const int64_t tiles = div_up(w.m, MMA_TILES[i].m) * div_up(w.n, MMA_TILES[i].n) * w.items;
        // Splitting k is tried only for up to two waves of tiles, in steps of about an eighth.
        const int64_t most_parts =
            tiles <= 2 * on.sm_count * mma_residence(on, i).blocks
                ? std::clamp<int64_t>(w.blocks / FEWEST_BLOCKS_IN_A_PART, 1, w.most_parts)
                : 1;
        for (int parts = 1; parts <= most_parts; parts += 1 + parts / 8)
            if (const double cost = cycles(on, w, i, parts); cost < least) {
                least = cost;
                best = {i, 1, parts};
            }
    }
    return best;
}

} // namespace

double mma_rate(const gpu &on) {
    return on.major == 9 || on.major == 10 ? 1200 : on.minor == 0 && on.major == 8 ? 1024 : 512;
}

residence mma_residence(const gpu &on, int tile) {
    const int stage = (MMA_TILES[tile].m + MMA_TILES[tile].n) * 128;
    const int blocks = std::clamp(on.sm_shared_bytes / (2 * stage + RESERVED_SHARED_BYTES), 1,
                                  most_mma_blocks(tile));
    return {blocks,
            std::min((on.sm_shared_bytes / blocks - RESERVED_SHARED_BYTES) / stage, MOST_STAGES)};
}

tiling choose_mma_tiling(const gpu &on, const workload &w) {
    return quickest_from(w.kind == instruction::SPLIT_TF32 ? SMALLEST_MMA_TILE : 0, on, w);
}

tiling choose_unaligned_tiling(const gpu &on, const workload &w) {
    return quickest_from(SMALLEST_MMA_TILE, on, w);
}
