// Ranks tiles, clusters and splits of k by estimated cycles.
#include "backends/cuda/gemm/gemm.cuh"

#include <cmath>
#include <iterator>

namespace {

double cycles(const workload &w, tile_size tile, int cluster, int parts, int processors) {
    const auto tiles = static_cast<double>(round_up(div_up(w.m, tile.m), cluster) *
                                           div_up(w.n, tile.n) * w.items * parts);
    const auto blocks = static_cast<double>(div_up(w.blocks, parts));
    const double outputs = tile.m * tile.n,
                 lines = static_cast<double>(std::min<int64_t>(tile.m, w.m));
    // The narrow wgmma tiles are held back by their reads of shared memory.
    const double multiplying = w.double_bytes ? outputs / w.double_bytes * (1 + 12.0 / tile.m)
                                              : std::max(outputs / 32, 1.3 * (tile.m + tile.n)) *
                                                    (w.kind == instruction::SPLIT_TF32 ? 1.5 : 1);
    // Bytes a cycle, as fitted on an H100: 52 into one processor, and 38 for each out of L2.
    const double loading =
        128 * std::max((lines + tile.n) / 52,
                       (lines + tile.n / cluster) * std::min(tiles / processors, 1.0) / 38);
    const double writing = outputs / 15 * (parts > 1 ? 2 : 1);
    const double joining = parts == 1 ? 0 : 2700 + parts * static_cast<double>(w.m * w.n) / 250;
    // Sharing B costs a little time at the start, and saves power from then on.
    const double sharing = cluster == 1 ? 0 : tiles > 2 * processors && blocks > 16 ? -1 : 70;
    return std::ceil(tiles / processors) * (blocks * std::max(multiplying, loading) + writing) +
           joining + sharing;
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
            (w.kind == instruction::SPLIT_TF32 && tile.n > 128))
            continue;
        const bool few = div_up(w.m, tile.m) * div_up(w.n, tile.n) * w.items <= 2 * on.processors;
        const int64_t most_parts = few ? std::clamp<int64_t>(w.blocks / 4, 1, w.most_parts) : 1;
        const int clusters = w.may_cluster && !w.double_bytes && w.m > tile.m ? 2 : 1;
        for (int parts = 1; parts <= most_parts; parts += 1 + parts / 8)
            for (int cluster = 1; cluster <= clusters; cluster++)
                if (const double cost = cycles(w, tile, cluster, parts, on.processors);
                    cost < least) {
                    least = cost;
                    best = {i, cluster, parts};
                }
    }
    return best;
}
