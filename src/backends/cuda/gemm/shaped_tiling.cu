// Chooses the shaped pipeline's tiling, as the one with the least estimated time.
#include "backends/cuda/gemm/remembered.cuh"
#include "backends/cuda/gemm/shaped_costs.cuh"
#include "backends/cuda/gemm/shaped_tilings.cuh"

#include <vector>

namespace {

// There are thousands of tilings, too many to estimate for each new shape. So tiles are sorted by
// `least_cycles`. So many are estimated in their likeliest cluster and in none, and so many of the
// best in every cluster. An estimate is hardly ever under SLACK times `least_cycles`. On the
// products that bench/gpu/tilings.py draws, the mean loss is under 1%.
constexpr size_t SCOUTED_TILES = 32, FINISHED_TILES = 6;
constexpr double SLACK = 1.2;

struct timed_tiling {
    shaped_tiling t = {};
    double cycles = INFINITY;

    bool operator<(const timed_tiling &other) const { return cycles < other.cycles; }
};

void keep_quickest(std::vector<timed_tiling> &all, size_t count) {
    count = std::min(count, all.size());
    std::partial_sort(all.begin(), all.begin() + count, all.end());
    all.resize(count);
}

shaped_tiling quickest_tiling(const shaped_workload &w) {
    std::vector<timed_tiling> tiles;
    for_each_tile(w, [&](const shaped_tiling &tile) {
        timed_tiling likeliest;
        for_each_cluster(w, tile, [&](const shaped_tiling &t) {
            likeliest = std::min(likeliest, {t, least_cycles({}, w, t)});
        });
        tiles.push_back(likeliest);
    });
    timed_tiling best;
    // Returns the least time of its splits.
    const auto estimate = [&](const shaped_tiling &whole) {
        timed_tiling own;
        if (SLACK * least_cycles({}, w, whole) < best.cycles)
            for_each_split(w, whole, [&](const shaped_tiling &t) {
                own = std::min(own, {t, cycles_of({}, w, t)});
            });
        best = std::min(best, own);
        return own.cycles;
    };
    keep_quickest(tiles, SCOUTED_TILES);
    for (auto &[t, cycles] : tiles) {
        cycles = estimate(t);
        if (t.cluster() > 1)
            cycles = std::min(cycles, estimate({t.transposes, t.height, t.width, t.team}));
    }
    keep_quickest(tiles, FINISHED_TILES);
    for (const timed_tiling &tile : tiles)
        for_each_cluster(w, tile.t, [&](const shaped_tiling &t) {
            if (t.cluster() > 1 && (t.stacked != tile.t.stacked || t.abreast != tile.t.abreast))
                estimate(t);
        });
    return best.t;
}

} // namespace

// Products that differ by a few rows share an answer. It suits them all, since they have the same
// tiles, and it needs no more room than the least of them has.
shaped_tiling choose_shaped_tiling(const shaped_workload &given) {
    shaped_workload w = given;
    for (auto &side : w.side)
        side.lines = round_up(side.lines, 8);
    int dropped = 0;
    while (w.room >> dropped >= 16)
        dropped++;
    w.room = w.room >> dropped << dropped;
    return remembered(w, [&] { return quickest_tiling(w); });
}
