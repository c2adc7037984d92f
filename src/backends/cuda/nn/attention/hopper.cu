// Chooses the shape of Hopper's attention kernel, and launches it.
#include "backends/cuda/nn/attention/hopper.cuh"

namespace {

const hopper_shape SHAPES[] = {
    shape_of<64, 2, 128>("wgmma_128x128x64"),   shape_of<64, 3, 128>("wgmma_192x128x64"),
    shape_of<96, 2, 128>("wgmma_128x128x96"),   shape_of<128, 2, 128>("wgmma_128x128x128"),
    shape_of<128, 2, 176>("wgmma_128x176x128"), shape_of<192, 2, 96>("wgmma_128x96x192"),
    shape_of<256, 2, 80>("wgmma_128x80x256")};

// Estimates a shape's time. A tile of queries pays for its padding, and for about one tile of keys
// at its start and end. Under a causal mask the tiles' different lengths even out the last round.
double time_of(const session &s, const attention_problem &p, const hopper_shape &shape) {
    // On an H200, a third warp group and a longer tile of keys save this much of a score's time.
    constexpr double THIRD_GROUP = 0.87, LONGER_TILE = 0.95;
    const int64_t queries = typical_queries(p), all_keys = typical_keys(p);
    const int64_t tiles = div_up(queries, shape.rows) * p.heads * p.batch;
    const int diagonal = shape.rows + (shape.keys == shape.rows ? 0 : shape.keys);
    const int64_t keys =
        std::min(round_up(keys_in_reach(p, shape.rows), shape.keys),
                 p.causal ? all_keys - (std::min(all_keys, queries) - diagonal) / 2 : INT64_MAX);
    const double rounds = p.causal ? std::max(1.0, static_cast<double>(tiles) / s.on->sm_count)
                                   : static_cast<double>(div_up(tiles, s.on->sm_count));
    return rounds * shape.rows * static_cast<double>(keys + shape.keys) *
           (shape.rows > 128   ? THIRD_GROUP
            : shape.keys > 128 ? LONGER_TILE
                               : 1);
}

} // namespace

// Takes the narrowest width that fits, and of its shapes the one that should finish first.
const hopper_shape &choose_hopper_shape(const session &s, const attention_problem &p) {
    const int width = std::max(p.k.width, p.v.width);
    if (!has_key_maps(p) || p.soft_cap || (p.mask.data && !only_hides_keys(p)))
        return general_hopper_shape(width);
    const hopper_shape *best = nullptr;
    for (const hopper_shape &shape : SHAPES)
        if (shape.width >= width &&
            (!best || (shape.width == best->width && time_of(s, p, shape) < time_of(s, p, *best))))
            best = &shape;
    return *best;
}

mulacc_status run_hopper_attention(const session &s, const attention_problem &p,
                                   const hopper_shape &shape) {
    const int64_t key_heads = p.heads / p.group, heads = p.heads * (p.blocks ? 1 : p.batch);
    hopper_plan plan = {};
    plan.p = p;
    plan.has_key_maps = has_key_maps(p);
    plan.has_band_maps = has_band_maps(p);
    TRY(map_operand(&plan.q, p.q, p.batch, p.heads, p.queries, shape.rows));
    if (plan.has_key_maps || plan.has_band_maps)
        TRY(map_cache(&plan.k, &plan.v, p, plan.has_key_maps ? shape.keys : BAND));
    const double key_bytes = 2.0 * static_cast<double>(key_heads * p.batch) *
                             static_cast<double>(typical_keys(p) * (p.k.width + p.v.width));
    // A list has each sequence's tiles from the longest down.
    plan.order = p.blocks                      ? tile_order::LONGEST_FIRST
                 : !p.causal                   ? tile_order::BY_HEAD
                 : key_bytes > L2_BUDGET_BYTES ? tile_order::IN_PAIRS
                                               : tile_order::LONGEST_FIRST;
    plan.tiles = static_cast<int>(p.blocks ? length_of(p, {shape.rows, 1, false})
                                           : div_up(int64_t{p.queries}, shape.rows));
    const int each = plan.order == tile_order::IN_PAIRS ? div_up(plan.tiles, 2) : plan.tiles;
    plan.jobs = static_cast<int>(each * heads);
    plan.by_inner = divisor(plan.order == tile_order::LONGEST_FIRST ? heads : each);
    plan.by_heads = divisor(p.heads);
    plan.by_group = divisor(p.group);
    return launch(s, shape.kernel[p.q.elements.type == MULACC_F16],
                  {std::min(plan.jobs, s.on->sm_count), shape.threads, shape.shared_bytes}, plan);
}
