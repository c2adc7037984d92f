// Ranks the FP8 pipeline's tiles, splits of k and shared last waves by estimated time.
#include "backends/cuda/gemm/fp8.cuh"

#include <cmath>

namespace {

// These are in microseconds, and were fitted on an H200 to the times of each choice on the shapes
// of bench/gpu/fp8.py. The first two are for each tile, without groups and with them.
constexpr double BLOCK_TIME[2][FP8_TILES] = {{0.59, 0.435, 0.32, 0.205, 0.145},
                                             {0, 0.53, 0.39, 0.25, 0.16}};
constexpr double TILE_TIME[FP8_TILES] = {2.3, 2.3, 1.6, 1.1, 0.9};
constexpr double REDUCTION_TIME = 1.9, OUTPUTS_REDUCED = 220e3;
constexpr double PASSING_TIME = 0.7, OUTPUTS_PASSED = 14e3;
constexpr double WEIGHTS_READ = 4.3e6;
// A block takes this share longer when every SM has full tiles. Of reading and multiplying, this
// share of the shorter is not hidden by the longer.
constexpr double FULL_LOAD_COST = 0.22, NOT_HIDDEN = 0.2;

// k is cut into at most so many parts, each of at least so many blocks.
constexpr int MOST_PARTS = 32, MOST_SHARERS = 8, FEWEST_BLOCKS_IN_A_PART = 4;

int64_t clusters_of(const device_product &p, const tiling &t) {
    const tile_size tile = PIPELINE_TILES[t.tile];
    return div_up(p.m, tile.m * t.cluster) * div_up(p.n, tile.n) * p.batch[0] * p.batch[1] *
           t.parts;
}

double time_of(const gpu &on, const device_product &p, bool has_groups, const tiling &t) {
    const tile_size tile = PIPELINE_TILES[t.tile];
    const auto rows = static_cast<double>(std::min<int64_t>(tile.m, p.m)),
               blocks = static_cast<double>(div_up(div_up(p.k, FP8_BLOCK), t.parts));
    const double waves = static_cast<double>(clusters_of(p, t)) / (on.sm_count / t.cluster),
                 whole = t.span ? std::floor(waves) : std::ceil(waves),
                 busy = std::min(t.span ? waves * blocks / t.span : waves, 1.0);
    const double multiplying = (whole * blocks + t.span) * BLOCK_TIME[has_groups][t.tile] *
                                   (1 + FULL_LOAD_COST * busy * rows / tile.m) +
                               (whole + (t.span > 0)) * TILE_TIME[t.tile];
    const double reading = static_cast<double>(p.n * p.k) / WEIGHTS_READ;
    const double joining =
        t.span        ? std::ceil(blocks / t.span) * (PASSING_TIME + rows * tile.n / OUTPUTS_PASSED)
        : t.parts > 1 ? REDUCTION_TIME + t.parts * static_cast<double>(p.m * p.n) / OUTPUTS_REDUCED
                      : 0;
    return std::max(multiplying, reading) + NOT_HIDDEN * std::min(multiplying, reading) + joining;
}

} // namespace

tiling choose_fp8_tiling(const gpu &on, const device_product &p, bool has_groups, double room) {
    const int64_t blocks = div_up(p.k, FP8_BLOCK);
    tiling best = {};
    double least = INFINITY;
    const auto consider = [&](const tiling &t, int64_t bytes) {
        const double time = time_of(on, p, has_groups, t);
        if (time < least && (!bytes || static_cast<double>(bytes) <= room)) {
            least = time;
            best = t;
        }
    };
    // The last tile is the quickest for rows that it covers, but it cannot be gated.
    const bool is_flat = p.m <= PIPELINE_TILES[FP8_TILES - 1].m && !p.gated;
    for (int i = is_flat ? FP8_TILES - 1 : has_groups; i < FP8_TILES; i++) {
        const tile_size tile = PIPELINE_TILES[i];
        const int64_t down = div_up(p.m, tile.m);
        const int cluster = down % 2 ? 1 : 2;
        const int wave = on.sm_count / cluster;
        const int64_t clusters = clusters_of(p, {i, cluster, 1}), left = clusters % wave;
        for (int parts = 2; parts <= MOST_PARTS && parts * FEWEST_BLOCKS_IN_A_PART <= blocks &&
                            clusters < wave && p.batch[0] * p.batch[1] == 1;
             parts++)
            consider({i, cluster, parts}, parts * p.m * round_up(p.n * 4, 16));
        if (p.gated && tile.n % 128)
            continue;
        consider({i, cluster, 1}, 0);
        // Each tile of the last wave gets one more cluster, until all of them are in use.
        for (int each = 2; left && each <= MOST_SHARERS && (each - 1) * left < wave; each++) {
            const int64_t used = std::min<int64_t>(each * left, wave),
                          span = div_up(left * blocks, used),
                          bytes = used * cluster * (tile.m / 16) * passed_bytes(tile.n);
            if (span >= FEWEST_BLOCKS_IN_A_PART)
                consider({i, cluster, 1, static_cast<int>(span), bytes}, bytes);
        }
    }
    return best;
}
