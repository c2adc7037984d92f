// Chooses the shape of the tiled and decoding kernels, and into how many parts the keys are split.
#include "backends/cuda/nn/attention/attention.cuh"

namespace {

// CUDA keeps some shared memory for each block.
constexpr int RESERVED_SHARED_BYTES = 1024;

bool scales_scores_first(const attention_problem &p) { return p.mask.data || !has_usual_scale(p); }

bool is_plain(const attention_problem &p) {
    return !scales_scores_first(p) && !p.soft_cap && !p.page_table.data &&
           p.k.how == staging::COPIED && p.v.how == staging::COPIED;
}

bool decodes_by_tma(const session &s, const attention_problem &p, mulacc_type type) {
    return s.has_wgmma() && type != MULACC_F32 && p.keys && (has_key_maps(p) || has_band_maps(p));
}

tiled_shapes shapes_for(const session &s, const attention_problem &p, mulacc_type type,
                        bool decodes) {
    const auto has_codes = [](const staged_operand &x) {
        return x.how == staging::CONVERTED && x.scales.data && !x.gap;
    };
    if (type == MULACC_F32)
        return s.has_wgmma() ? tiled_shapes_for<double>() : tiled_shapes_for<float>();
    if (decodes && decodes_by_tma(s, p, type))
        return hopper_decoding_shapes(type);
    if (decodes && has_codes(p.k) && has_codes(p.v))
        return code_decoding_shapes(type);
    return type == MULACC_F16 ? tiled_shapes_for<__half>() : tiled_shapes_for<__nv_bfloat16>();
}

// More rows in a block share each load of the keys, but may be padding, or leave SMs idle. A row's
// bits depend on the shape, so a reproducible call always takes the same one for its width.
const tiled_shape &choose_shape(const session &s, const attention_problem &p, mulacc_type type,
                                bool decodes) {
    const tiled_shapes all = shapes_for(s, p, type, decodes);
    const int64_t rows = typical_queries(p) * p.group, streams = p.heads / p.group * p.batch;
    const tiled_shape *best = nullptr;
    for (const tiled_shape *shape = all.first; shape < all.last; shape++) {
        if (shape->width < std::max(p.k.width, p.v.width) ||
            (shape->rows == DECODING_ROWS) != decodes)
            continue;
        if (!best || (shape->width == best->width && !p.reproducible && is_plain(p) &&
                      (shape->rows == best->rows ||
                       (4 * round_up(rows, shape->rows) <= 5 * round_up(rows, best->rows) &&
                        div_up(rows, shape->rows) * streams >= 3 * s.on->sm_count / 2))))
            best = shape;
    }
    return *best;
}

// The blocks of a cluster must share a GPC, so many large clusters leave some SMs with two blocks
// and others with none.
bool suits_cluster(const session &s, int64_t blocks, int rows, int parts) {
    return parts <= LARGEST_CLUSTER && round_up(rows, parts) <= CLUSTER_RESULTS &&
           (parts <= 2 || 2 * blocks * parts <= s.on->sm_count);
}

// Blocks run in waves that fill the GPU, and a last wave that is not full still takes some share of
// the time of one. The costs are in the time that a block of a full wave takes for one tile of
// keys. They are estimates, which `./dev bench --gpu attention` has checked on an H200.
struct wave_model {
    int64_t blocks;
    double least_share, block_cost;
};

wave_model waves_of(const session &s, const attention_problem &p, const tiled_shape &shape) {
    const bool decodes = shape.rows == DECODING_ROWS;
    // One block that only copies takes all that an SM gets of the bandwidth, and half the SMs can
    // use all of that. Other blocks are as many as the registers and shared memory allow.
    if (decodes && shape.type != MULACC_F32 && p.k.how == staging::COPIED &&
        p.v.how == staging::COPIED)
        return {s.on->sm_count, (decodes_by_tma(s, p, shape.type) ? 64.0 : 96.0) / shape.threads,
                0.25};
    const int threads = decodes && shape.type != MULACC_F32 && shape.width <= 128 ? 384 : 256,
              per_sm =
                  std::min(threads / shape.threads,
                           s.on->sm_shared_bytes / (shape.shared_bytes + RESERVED_SHARED_BYTES));
    return {int64_t{s.on->sm_count} * per_sm, 0.6, 0.75};
}

// `cluster_rows` are those of a block that can be in a cluster, and otherwise 0.
int choose_parts(const session &s, wave_model wave, int64_t blocks, int64_t tiles,
                 int cluster_rows) {
    constexpr int MOST_PARTS = 128, MOST_WAVES = 8;
    constexpr double CLUSTER_COST = 0.3, MERGE_COST = 1, PART_COST = 0.01;
    int best = 1;
    double least = INFINITY;
    for (int parts = 1; parts <= std::min<int64_t>(tiles, MOST_PARTS) &&
                        (parts == 1 || blocks * parts <= MOST_WAVES * wave.blocks);
         parts++) {
        const int64_t rest = blocks * parts % wave.blocks;
        const double waves =
            static_cast<double>(blocks * parts / wave.blocks) +
            (rest ? std::max(static_cast<double>(rest) / static_cast<double>(wave.blocks),
                             wave.least_share)
                  : 0);
        const double joining = parts == 1 ? 0
                               : cluster_rows && suits_cluster(s, blocks, cluster_rows, parts)
                                   ? CLUSTER_COST
                                   : MERGE_COST + PART_COST * parts;
        const double cost =
            waves * (static_cast<double>(div_up(tiles, parts)) + wave.block_cost) + joining;
        if (cost < least) {
            least = cost;
            best = parts;
        }
    }
    return best;
}

} // namespace

tiled_launch choose_tiling(const session &s, const attention_problem &p, mulacc_type type,
                           bool decodes) {
    const tiled_shape &shape = choose_shape(s, p, type, decodes);
    const bool is_listed = p.query_start.data && !decodes;
    const int64_t key_heads = p.heads / p.group, streams = key_heads * (is_listed ? 1 : p.batch),
                  rows = int64_t{p.queries} * p.group,
                  keys = keys_in_reach(p, div_up(shape.rows, p.group));
    tiled_plan plan = {};
    plan.p = p;
    plan.block_rows = shape.rows;
    plan.row_blocks = static_cast<int>(decodes     ? 1
                                       : is_listed ? length_of(p, {shape.rows, p.group, false})
                                                   : div_up(rows, shape.rows));
    const int64_t room = int64_t{plan.row_blocks} * shape.rows, blocks = plan.row_blocks * streams;
    plan.rows = static_cast<int>(is_listed ? room : std::min(room, rows));

    const int cluster_rows = decodes && decodes_by_tma(s, p, type) ? plan.rows : 0;
    // A ragged batch with no more queries than items is likely to be decoded whole.
    plan.parts = p.reproducible || (is_listed && p.queries <= p.batch)
                     ? 1
                     : choose_parts(s, waves_of(s, p, shape), blocks, div_up(keys, shape.keys),
                                    cluster_rows);
    if (type == MULACC_F32) {
        plan.parts =
            std::max(plan.parts, static_cast<int>(div_up(int64_t{p.keys}, LONGEST_F32_PART)));
        plan.part_keys = p.reproducible ? LONGEST_F32_PART : 0;
    }
    plan.streams = static_cast<int>(plan.parts * streams);
    const int64_t stream_bytes = (div_up(typical_keys(p), plan.parts) + 1) *
                                 (p.k.width + p.v.width) * bytes_of(p.k.elements.type);
    plan.section = decodes ? plan.streams
                           : static_cast<int>(std::clamp<int64_t>(L2_BUDGET_BYTES / stream_bytes, 1,
                                                                  plan.streams));
    plan.width = shape.width;
    plan.by_group = divisor(p.group);
    plan.by_parts = divisor(plan.parts);
    plan.by_key_heads = divisor(key_heads);
    plan.scales_first = type == MULACC_F32 || scales_scores_first(p);
    plan.unit = plan.scales_first ? static_cast<float>(M_LOG2E) : 1;
    const bool is_cluster = cluster_rows && suits_cluster(s, blocks, cluster_rows, plan.parts);
    return {&shape, plan,
            plan.parts == 1 || is_cluster
                ? 0
                : sizeof(float) * plan.streams * plan.rows * partial_floats(shape.width)};
}

mulacc_status run_tiling(const session &s, tiled_launch t, const row_block *blocks, char *scratch) {
    t.plan.p.blocks = blocks;
    t.plan.partials = t.partial_bytes ? reinterpret_cast<float *>(scratch) : nullptr;
    TRY(t.shape->run(s, t.plan,
                     {int64_t{t.plan.streams} * t.plan.row_blocks, t.shape->threads,
                      t.shape->shared_bytes, t.partial_bytes ? 1 : t.plan.parts}));
    return t.partial_bytes ? merge_parts(s, t.plan, t.shape->type) : MULACC_OK;
}
