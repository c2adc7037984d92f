// Chooses attention's kernel, and into how many parts the keys are split.
#include "backends/cuda/nn/attention/attention.cuh"

namespace {

// The tiled kernels count rows and blocks in 32 bits, with room to round them up.
constexpr double MOST_ROWS = 1 << 30;

// The shapes with one warp have this many rows. CUDA keeps some shared memory for each block.
constexpr int DECODING_ROWS = 16, RESERVED_SHARED_BYTES = 1024;

// The Tensor Cores take the weights rounded to the operands' type. That error is no larger than the
// output's own rounding only if the output has that type too.
bool suits_tensor_cores(const device_attention &p) {
    const mulacc_type type = p.q.type;
    return is_half(type) && p.k.type == type && p.v.type == type && p.out.type == type &&
           has_aligned_rows(p.q, p.width) && has_aligned_rows(p.k, p.width) &&
           has_aligned_rows(p.v, p.value_width) && has_aligned_rows(p.out, p.value_width);
}

// An f32 result may not drift, so its parts are short enough for a few hundred roundings each.
int least_parts(const device_attention &p) {
    constexpr int LONGEST_PART = 16384;
    return suits_tensor_cores(p)
               ? 1
               : static_cast<int>(div_up(std::max<int64_t>(p.keys, 1), LONGEST_PART));
}

bool suits_tma(const device_matrix &m) {
    return m.row > 0 && std::min(m.batch[0], m.batch[1]) >= 0 &&
           std::max({m.row, m.batch[0], m.batch[1]}) < TMA_STRIDE_LIMIT;
}

// Hopper's kernel has 128 queries of one head in a tile, and never splits the keys. It is nearly
// twice as fast as the tiled kernel, so it wins while it wastes under half of the GPU. Few keys are
// not worth splitting.
bool suits_hopper(const session &s, const device_attention &p) {
    constexpr int ROWS = 128, FEW_KEYS = 1024;
    const int64_t tiles = div_up(p.queries, ROWS) * p.heads * p.batch;
    return s.has_wgmma() && !p.reproducible && has_usual_scale(p) &&
           (!p.mask.data || only_hides_keys(p)) && p.queries > ROWS / 2 &&
           (2 * tiles >= s.on->sm_count || p.keys <= FEW_KEYS) && p.keys > 1 &&
           std::max(p.width, p.value_width) > 32 && suits_tma(p.q) && suits_tma(p.k) &&
           suits_tma(p.v);
}

// More rows in a block share each load of the keys, but may be padding, or leave SMs idle. A row's
// bits depend on the shape, so a reproducible call always takes the same one for its width.
const tiled_shape &choose_shape(const session &s, const device_attention &p) {
    const tiled_shapes all = !suits_tensor_cores(p)   ? tiled_shapes_for<float>()
                             : p.q.type == MULACC_F16 ? tiled_shapes_for<__half>()
                                                      : tiled_shapes_for<__nv_bfloat16>();
    const int64_t rows = p.queries * p.group, streams = p.heads / p.group * p.batch;
    const bool decodes = rows <= DECODING_ROWS && !p.reproducible;
    const tiled_shape *best = nullptr;
    for (const tiled_shape *shape = all.first; shape < all.last; shape++) {
        if (shape->width < std::max(p.width, p.value_width))
            continue;
        if (shape->rows == DECODING_ROWS) {
            if (decodes)
                return *shape;
        } else if (!best) {
            best = shape;
        } else if (shape->width == best->width && !p.reproducible && !scales_scores_first(p) &&
                   4 * round_up(rows, shape->rows) <= 5 * round_up(rows, best->rows) &&
                   div_up(rows, shape->rows) * streams >= 3 * s.on->sm_count / 2) {
            best = shape;
        }
    }
    return *best;
}

bool decodes_on(const tiled_shape &shape) { return shape.rows == DECODING_ROWS; }

// Returns how many blocks an SM runs at once. Registers allow 256 threads. Decoding needs no more
// than this many bytes in flight on an H200, and an SM that held more blocks than the others would
// finish last.
int blocks_per_sm(const session &s, const tiled_shape &shape) {
    constexpr int MOST_THREADS = 256, DECODING_BYTES = 164 * 1024;
    const int bytes =
        decodes_on(shape) ? std::min(DECODING_BYTES, s.on->sm_shared_bytes) : s.on->sm_shared_bytes;
    return std::min(MOST_THREADS / shape.threads,
                    bytes / (shape.shared_bytes + RESERVED_SHARED_BYTES));
}

// Blocks run in waves that fill the GPU, and a last wave that is not full still takes some share of
// the time of one. The costs are in the time that a block of a full wave takes for one tile of
// keys. They are estimates, which `./dev bench --gpu attention` has checked on an H200.
int choose_parts(const session &s, const device_attention &p, const tiled_shape &shape,
                 int64_t blocks) {
    constexpr int MOST_PARTS = 128, MOST_WAVES = 4;
    constexpr double BLOCK_COST = 0.75, MERGE_COST = 1, PART_COST = 0.01, LEAST_SHARE = 0.6;
    const int64_t tiles = div_up(p.keys, shape.keys),
                  wave = int64_t{s.on->sm_count} * blocks_per_sm(s, shape);
    int best = 1;
    double least = INFINITY;
    for (int parts = 1; parts <= std::min<int64_t>(tiles, MOST_PARTS) &&
                        (parts == 1 || blocks * parts <= MOST_WAVES * wave);
         parts++) {
        const int64_t rest = blocks * parts % wave;
        const double waves =
            static_cast<double>(blocks * parts / wave) +
            (rest ? std::max(static_cast<double>(rest) / static_cast<double>(wave), LEAST_SHARE)
                  : 0);
        const double cost = waves * (static_cast<double>(div_up(tiles, parts)) + BLOCK_COST) +
                            (parts > 1 ? MERGE_COST + PART_COST * parts : 0);
        if (cost < least) {
            least = cost;
            best = parts;
        }
    }
    return std::max(p.reproducible ? 1 : best, least_parts(p));
}

mulacc_status run_tiled(session &s, const device_attention &p, mulacc_choice *choice) {
    const tiled_shape &shape = choose_shape(s, p);
    const int64_t key_heads = p.heads / p.group;
    tiled_plan plan = {};
    plan.p = p;
    plan.rows = static_cast<int>(p.queries * p.group);
    plan.row_blocks = div_up(plan.rows, shape.rows);
    plan.parts = choose_parts(s, p, shape, plan.row_blocks * key_heads * p.batch);
    plan.streams = static_cast<int>(plan.parts * key_heads * p.batch);
    const int64_t stream_bytes =
        (div_up(p.keys, plan.parts) + 1) * (p.width + p.value_width) * bytes_of(p.k.type);
    plan.section =
        static_cast<int>(std::clamp<int64_t>(L2_BUDGET_BYTES / stream_bytes, 1, plan.streams));
    plan.by_group = divisor(p.group);
    plan.by_parts = divisor(plan.parts);
    plan.by_key_heads = divisor(key_heads);
    plan.scales_first = scales_scores_first(p);
    plan.faults = s.on->faults;

    const uint64_t bytes =
        plan.parts == 1 ? 0 : sizeof(float) * plan.streams * plan.rows * partial_floats(p);
    choice->kernel = shape.name;
    choice->method = plan.parts > 1 ? "split keys" : "tiled";
    choice->workspace_bytes = bytes ? bytes + SCRATCH_ALIGNMENT - 1 : 0;
    if (!s.call.runs)
        return MULACC_OK;
    if (bytes) {
        char *memory;
        TRY(s.borrow(bytes, &memory));
        plan.partials = reinterpret_cast<float *>(memory);
    }
    // A decoding block asks for more memory than it uses, so that the blocks spread evenly.
    const int64_t blocks = int64_t{plan.streams} * plan.row_blocks;
    const int per_sm = static_cast<int>(
        std::min<int64_t>(blocks_per_sm(s, shape), div_up(blocks, s.on->sm_count)));
    const int crowding = s.on->sm_shared_bytes / (std::max(per_sm, 2) + 1);
    const int shared_bytes =
        decodes_on(shape) ? std::max(shape.shared_bytes, crowding) : shape.shared_bytes;
    TRY(launch(s, shape.kernel, {blocks, shape.threads, shared_bytes}, plan));
    return bytes ? merge_parts(s, plan, shape.type) : MULACC_OK;
}

} // namespace

mulacc_status run_attention(session &s, const device_attention &p, mulacc_choice *choice) {
    const double rows = static_cast<double>(p.batch) * static_cast<double>(p.heads) *
                        static_cast<double>(p.queries);
    *choice = {sizeof *choice, 1, 0, "fma_rows", "dots"};
    if (std::max(p.width, p.value_width) > WIDEST_TILED || rows * least_parts(p) > MOST_ROWS)
        return s.call.runs ? run_wide_attention(s, p) : MULACC_OK;
    if (!suits_tensor_cores(p) || !suits_hopper(s, p))
        return run_tiled(s, p, choice);
    choice->kernel = hopper_attention_name(s, p);
    choice->method = "tiled";
    return s.call.runs ? run_hopper_attention(s, p) : MULACC_OK;
}
