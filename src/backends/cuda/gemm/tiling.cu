// Ranks tiles, clusters and splits of k by estimated cycles.
#include "backends/cuda/gemm/gemm.cuh"

#include <cmath>
#include <iterator>

namespace {

// These two are in bytes a cycle, and were fitted on an H100. The second is each SM's share of L2's
// bandwidth when all are loading.
constexpr double SM_BANDWIDTH = 52, L2_BANDWIDTH_PER_SM = 38;

// An SM's Tensor Cores do 2048 16-bit multiply-adds a cycle, and a block is 64 such steps.
constexpr double WGMMA_OUTPUTS_PER_CYCLE = 32;
// A split block holds half as many steps, and takes three products for each.
constexpr double SPLIT_TF32_COST = 1.5;

// The rest are estimates for an H100, in cycles unless they say otherwise.
constexpr double SHARED_READ_PER_LINE = 1.3; // This holds back the narrow wgmma tiles.
constexpr double F64_OVERHEAD_ROWS = 12;     // An f64 tile is as slow as if it had these rows more.
constexpr double OUTPUTS_WRITTEN_PER_CYCLE = 15;
constexpr double REDUCTION_LAUNCH = 2700, OUTPUTS_REDUCED_PER_CYCLE = 250;
// Sharing B within a cluster costs a little time at the start, and saves power from then on. So it
// only wins a tie, and only in a long run.
constexpr double CLUSTER_START = 70, CLUSTER_BONUS = 1, LONG_RUN_BLOCKS = 16;
constexpr int FEWEST_BLOCKS_IN_A_PART = 4;

// A warp's passed sums are written to L2 or read from it at this many bytes a cycle for each SM.
constexpr double PASSING_BANDWIDTH = 30, PASSING_LATENCY = 2500;

int64_t tiles_of(const workload &w, tile_size tile, int cluster) {
    return div_up(w.m, tile.m * cluster) * div_up(w.n, tile.n) * w.items;
}

double cycles(const workload &w, tile_size tile, const tiling &t, int sm_count) {
    const int cluster = t.cluster, parts = t.parts;
    const auto tiles = static_cast<double>(tiles_of(w, tile, cluster) * cluster * parts);
    const auto blocks = static_cast<double>(div_up(w.blocks, parts));
    const double outputs = tile.m * tile.n,
                 lines = static_cast<double>(std::min<int64_t>(tile.m, w.m));
    const double multiplying = w.double_bytes
                                   ? outputs / w.double_bytes * (1 + F64_OVERHEAD_ROWS / tile.m)
                                   : std::max(outputs / WGMMA_OUTPUTS_PER_CYCLE,
                                              SHARED_READ_PER_LINE * (tile.m + tile.n)) *
                                         (w.kind == instruction::SPLIT_TF32 ? SPLIT_TF32_COST : 1);
    const double loading =
        128 * std::max((lines + tile.n) / SM_BANDWIDTH,
                       (lines + tile.n / cluster) * (t.span ? 1 : std::min(tiles / sm_count, 1.0)) /
                           L2_BANDWIDTH_PER_SM);
    const double writing = outputs / OUTPUTS_WRITTEN_PER_CYCLE * (parts > 1 ? 2 : 1);
    const double reducing = parts == 1 ? 0
                                       : REDUCTION_LAUNCH + parts * static_cast<double>(w.m * w.n) /
                                                                OUTPUTS_REDUCED_PER_CYCLE;
    const bool is_long = tiles > 2 * sm_count && blocks > LONG_RUN_BLOCKS;
    const double sharing = cluster == 1 ? 0 : is_long ? -CLUSTER_BONUS : CLUSTER_START;
    const double block = std::max(multiplying, loading), whole = blocks * block + writing;
    if (!t.span)
        return std::ceil(tiles / sm_count) * whole + reducing + sharing;
    const double passing = PASSING_LATENCY + 4 * lines * tile.n / PASSING_BANDWIDTH;
    return std::floor(tiles / sm_count) * whole + t.span * block + writing +
           static_cast<double>(div_up(w.blocks, t.span)) * passing + sharing;
}

} // namespace

tiling choose_tiling(const gpu &on, const workload &w) {
    const int count =
        static_cast<int>(w.double_bytes ? std::size(DOUBLE_TILES) : std::size(PIPELINE_TILES));
    tiling best = {};
    double least = INFINITY;
    for (int i = 0; i < count; i++) {
        const tile_size tile = w.double_bytes ? DOUBLE_TILES[i] : PIPELINE_TILES[i];
        if ((w.kind == instruction::INTEGER && i % 2) ||
            (w.kind == instruction::SPLIT_TF32 && tile.n > 128) ||
            (w.gated && !w.double_bytes && tile.n % 128))
            continue;
        // Splitting k is tried only for up to two waves of tiles, in steps of about an eighth.
        const bool few = div_up(w.m, tile.m) * div_up(w.n, tile.n) * w.items <= 2 * on.sm_count;
        const int64_t most_parts =
            few ? std::clamp<int64_t>(w.blocks / FEWEST_BLOCKS_IN_A_PART, 1, w.most_parts) : 1;
        const int clusters = w.may_cluster && !w.double_bytes && w.m > tile.m ? 2 : 1;
        const auto consider = [&](const tiling &t) {
            if (const double cost = cycles(w, tile, t, on.sm_count); cost < least) {
                least = cost;
                best = t;
            }
        };
        for (int cluster = 1; cluster <= clusters; cluster++) {
            for (int parts = 1; parts <= most_parts; parts += 1 + parts / 8)
                consider({i, cluster, parts});
            const int wave = on.sm_count / cluster;
            const int64_t left = w.double_bytes ? 0 : tiles_of(w, tile, cluster) % wave;
            // Each tile of the last wave gets one more cluster, until all of them are in use.
            for (int64_t sharers = 2 * left; left && sharers < wave + left && sharers <= 8 * left;
                 sharers += left) {
                const int64_t used = std::min<int64_t>(sharers, wave),
                              span = div_up(left * w.blocks, used),
                              bytes = used * cluster * (tile.m / 16) * passed_bytes(tile.n);
                if (span >= FEWEST_BLOCKS_IN_A_PART && static_cast<double>(bytes) <= w.room)
                    consider({i, cluster, 1, static_cast<int>(span), bytes});
            }
        }
    }
    return best;
}
