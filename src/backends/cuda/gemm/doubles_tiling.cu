// Ranks the f64 Tensor Cores' tiles and splits of k by estimated cycles.
#include "backends/cuda/gemm/doubles.cuh"

#include <cmath>
#include <iterator>

namespace {

constexpr int RESERVED_SHARED_BYTES = 1024; // by the driver, for each block
constexpr int FEWEST_BLOCKS_IN_A_PART = 4, MOST_WAVES_OF_PARTS = 4;

// These were fitted on an H200, and are in cycles unless they say otherwise.
constexpr double OVERHEAD_ROWS = 6.3; // An f64 tile is as slow as if it had these rows more.
constexpr double BLOCK_LATENCY = 230, TILE_LATENCY = 660, OUTPUTS_WRITTEN_PER_CYCLE = 6.4;
constexpr double REDUCTION_LAUNCH = 4950, OUTPUTS_REDUCED_PER_CYCLE = 300;

// Returns how many blocks of a tile share an SM.
template <int TILE> int resident(const gpu &on) {
    constexpr int M = DOUBLE_TILES[TILE].m, N = DOUBLE_TILES[TILE].n;
    return std::clamp(on.sm_shared_bytes /
                          (double_tile<double, M, N>::BYTES + RESERVED_SHARED_BYTES),
                      1, M > 64 ? 2 : 3);
}

double cycles(const gpu &on, const workload &w, tile_size tile, int together, int64_t parts) {
    const int64_t on_an_sm =
        div_up(div_up(w.m, tile.m) * div_up(w.n, tile.n) * w.items * parts, on.sm_count);
    const auto count = static_cast<double>(on_an_sm),
               waves = static_cast<double>(div_up(on_an_sm, together));
    // An SM does 128 multiply-adds a cycle, and a block is 128 bytes of k.
    const double outputs = tile.m * tile.n, multiplying = outputs / w.double_bytes;
    const double block =
        std::max(count * multiplying * (1 + OVERHEAD_ROWS / tile.m * w.double_bytes / 8),
                 waves * (multiplying + BLOCK_LATENCY));
    const double reducing =
        REDUCTION_LAUNCH + static_cast<double>(parts * w.m * w.n) / OUTPUTS_REDUCED_PER_CYCLE;
    return static_cast<double>(div_up(w.blocks, parts)) * block + waves * TILE_LATENCY +
           count * outputs / OUTPUTS_WRITTEN_PER_CYCLE + (parts > 1 ? reducing : 0);
}

} // namespace

tiling choose_double_tiling(const gpu &on, const workload &w) {
    const int together[] = {resident<0>(on), resident<1>(on), resident<2>(on)};
    static_assert(std::size(together) == std::size(DOUBLE_TILES));
    tiling best = {};
    double least = INFINITY;
    for (int i = w.double_bytes == 8 ? 0 : 1; i < static_cast<int>(std::size(DOUBLE_TILES)); i++) {
        const tile_size tile = DOUBLE_TILES[i];
        const int64_t tiles = div_up(w.m, tile.m) * div_up(w.n, tile.n) * w.items;
        // Each count of parts is the most that puts so many blocks on every SM.
        for (int count = 0; count <= MOST_WAVES_OF_PARTS * together[i]; count++) {
            const int64_t parts = std::max<int64_t>(
                std::min({count * on.sm_count / tiles, w.blocks / FEWEST_BLOCKS_IN_A_PART,
                          int64_t{w.most_parts}}),
                1);
            if (const double cost = cycles(on, w, tile, together[i], parts); cost < least) {
                least = cost;
                best = {i, 1, static_cast<int>(parts)};
            }
        }
    }
    return best;
}
