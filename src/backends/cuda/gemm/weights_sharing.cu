// Shares out a product by quantised weights among blocks and warps, and lays out their memory.
#include "backends/cuda/gemm/weights.cuh"

#include <cmath>

namespace {

constexpr int RESERVED_BYTES = 1024; // of shared memory, by the system, for each block
constexpr int SM_REGISTERS = 65536;

// Lays out shared memory so that as many blocks as registers allow fit an SM.
wgmma_sharing arrange(const gpu &on, const weights &w, int rows, int groups, int parts) {
    constexpr int FEWEST_STAGES = 3, MOST_STAGES = 4, BARRIER_BYTES = 16 * MOST_STAGES;
    const int warps = 4 * groups, stage = rows * 2 * CHUNK;
    const bool by_chunks = scales_by_chunks(w) && scales_sums(w.kind, true, rows);
    const int own =
        weight_stages(w.kind, rows) * (strip_bytes(w.kind) + scale_bytes(w.kind, by_chunks, 1)) +
        terms_bytes(w.kind, by_chunks, 16);
    const int sums = parts > 1 ? warps * rows / 8 * QUAD_BYTES : 0;
    for (int blocks = most_groups(rows) / groups;; blocks--) {
        const int room = on.sm_shared_bytes / blocks - RESERVED_BYTES - BARRIER_BYTES;
        const int stages = std::min((room - warps * own) / stage, MOST_STAGES);
        if (stages >= FEWEST_STAGES || blocks == 1)
            return {rows,  groups, parts, stages, own, std::max(stages * stage + warps * own, sums),
                    blocks};
    }
}

// The constants were fitted on an H200, to the times of every tiling of 48 products. Decoding and
// multiplying add up there, although the kernel lets them overlap.
double microseconds(const gpu &on, const weights_product &p, const wgmma_sharing &t) {
    // These are for a chunk of one warp group. Alone on an SM, it also waits for its latencies.
    constexpr double DECODING_BY_CHUNKS = 0.168, DECODING = 0.24, DECODING_A_BIT = 0.02;
    constexpr double MULTIPLYING_A_ROW = 0.0022, SLOWER_ALONE = 1.7;
    // These are for a tile, and for one warp group's row of it.
    constexpr double STARTING = 3.25, WRITING_A_ROW = 0.0037, ADDING_A_ROW = 0.0034;
    constexpr double SMS_FOR_LARGE_CLUSTERS = 0.88; // The others are left over in their GPCs.

    const auto tiles =
        static_cast<double>(tile_grid(p.m, p.w.lines, p.batch, t.rows, 64 * t.groups).count);
    const double in_sm =
        std::ceil(tiles * t.parts / (on.sm_count * (t.parts > 2 ? SMS_FOR_LARGE_CLUSTERS : 1)));
    const double waves = std::ceil(in_sm / t.resident), rows = t.rows * t.groups;
    const bool by_chunks = scales_by_chunks(p.w) && scales_sums(p.w.kind, true, t.rows);
    const double decoding =
        (by_chunks ? DECODING_BY_CHUNKS : DECODING) + DECODING_A_BIT * (bits_in(p.w.kind) - 4);
    const double multiplying = MULTIPLYING_A_ROW * t.rows;
    // Clusters of small blocks do not spread evenly, but fill some SMs.
    const double busiest = t.parts > 1 && in_sm > 2 ? std::max<double>(in_sm, t.resident) : in_sm;
    const double chunk = std::max(busiest * t.groups * (decoding + multiplying),
                                  waves * (SLOWER_ALONE * decoding + multiplying));
    return div_up(div_up(p.w.k, CHUNK), t.parts) * chunk +
           waves * (STARTING + WRITING_A_ROW * rows) +
           (t.parts > 1 ? ADDING_A_ROW * rows * in_sm : 0);
}

} // namespace

wgmma_sharing choose_wgmma_sharing(const gpu &on, const weights_product &p, bool may_round) {
    wgmma_sharing best = {};
    double least = INFINITY;
    for (const int rows : WGMMA_ROWS) {
        if (!may_round && !scales_sums(p.w.kind, scales_by_chunks(p.w), rows))
            break;
        for (int groups = 1; groups <= most_groups(rows); groups++)
            for (int parts = 1; parts <= std::min(MOST_CLUSTER_PARTS, div_up(p.w.k, CHUNK));
                 parts++) {
                const wgmma_sharing how = arrange(on, p.w, rows, groups, parts);
                if (const double cost = microseconds(on, p, how); cost < least) {
                    least = cost;
                    best = how;
                }
            }
        if (rows >= p.m)
            break;
    }
    return best;
}

mma_sharing choose_mma_sharing(const gpu &on, const weights_product &p, bool reproducible) {
    // Every GPU gives a block 99 KiB, which the fewest warps with two stages never exceed.
    constexpr int FEWEST_WARPS = 4, MOST_WARPS = 16;
    constexpr int WARPS_IN_WAVES = 6; // fitted on an H200
    const coding kind = p.w.kind;
    const int element = bytes_of(p.a.type);
    const bool by_chunks = element == 2 && scales_by_chunks(p.w);
    mma_sharing how = {};
    how.rows = element == 2 && p.m > 8 ? 16 : 8;
    how.chunks = div_up(p.w.k, CHUNK);
    how.dense_chunks = p.a_is_dense ? p.w.k / CHUNK : 0;
    how.stage_bytes = MMA_POSITIONS / 16 * strip_bytes(kind) + scale_bytes(kind, by_chunks, 2) +
                      std::min(p.m, how.rows) * row_bytes(kind, element);
    const int64_t tiles = tile_grid(p.m, p.w.lines, p.batch, how.rows, MMA_POSITIONS).count;
    const auto warp_bytes = [&](int stages) {
        return stages * how.stage_bytes + terms_bytes(kind, by_chunks, MMA_POSITIONS);
    };
    const auto blocks_in_sm = [&](int warps, int stages) {
        return std::min(SM_REGISTERS / (32 * mma_registers(element, how.rows)) / 4 * 4 / warps,
                        on.sm_shared_bytes / (warps * warp_bytes(stages) + RESERVED_BYTES));
    };
    // Blocks that are all resident at once end together.
    const auto all_fit = [&](int warps, int stages) {
        return int64_t{blocks_in_sm(warps, stages)} * on.sm_count >= tiles;
    };
    how.warps = reproducible ? FEWEST_WARPS : MOST_WARPS;
    while (how.warps > FEWEST_WARPS && !all_fit(how.warps, FEWEST_MMA_STAGES))
        how.warps /= 2;
    // If they cannot be, larger blocks leave a shorter last wave.
    if (!reproducible && !all_fit(how.warps, FEWEST_MMA_STAGES) &&
        blocks_in_sm(WARPS_IN_WAVES, FEWEST_MMA_STAGES) > 1)
        how.warps = WARPS_IN_WAVES;
    how.warps = std::min(how.warps, how.chunks);
    const bool is_long = how.chunks > FEWEST_MMA_STAGES * how.warps;
    how.stages =
        is_long && all_fit(how.warps, MOST_MMA_STAGES) ? MOST_MMA_STAGES : FEWEST_MMA_STAGES;
    how.warp_bytes = warp_bytes(how.stages);
    return how;
}
