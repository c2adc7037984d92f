// Chooses the method of a convolution or its gradient, and plans it.
#include "backends/cuda/conv/codes.cuh"
#include "backends/cuda/conv/plan.cuh"
#include "backends/cuda/epilogue/fused.cuh"
#include "backends/cuda/gemm/mma.cuh"

#include <cmath>
#include <iterator>
#include <utility>

namespace {

// Groups with at most this many channels each way would leave a Tensor Core's tile nearly empty.
constexpr int MOST_DIRECT_CHANNELS = 8;
// These were fitted on an H200. The patch kernels win on groups of at most this many input
// channels, if a tile has room for so many cells.
constexpr int WIDEST_PATCH_GROUP = 32, FEWEST_PATCH_CELLS = 48;
// On one group they win if a tap's weights fill at most so many squares of 16 by 16, or if they
// save copying planes, and if the filter has at most so many.
constexpr int MOST_SQUARES_IN_A_TAP = 4, MOST_PATCH_SQUARES = 64;
// The strips win on a dense gradient with at most this many outputs, or half that with a stride.
constexpr int MOST_STRIP_OUTPUTS = 64;

// A filter's gradient is split along the pixels until there is enough work to fill a GPU. These
// estimates suit an H100, with its 132 SMs of 2048 threads. They are constants so that a
// reproducible gradient does not depend on the GPU.
constexpr int MOST_IMPLICIT_PARTS = 528, MOST_DIRECT_PARTS = 1024;
constexpr int WANTED_DIRECT_THREADS = 1 << 18, WANTED_TILES = 512, FEWEST_BLOCKS_IN_A_PART = 4;

// With fewer tiles than this down a gradient, a half-idle last cluster costs more than sharing
// saves.
constexpr int FEWEST_ODD_CLUSTERED_TILES = 9;

// A gradient in TF32 reads its fragments a word at a time, and so needs all the blocks that an SM
// can hold. These were fitted on an H200: what an output costs in each tile, and a part's start in
// blocks.
constexpr double TF32_TILE_COST[] = {0.92, 1, 1.08, 1.3}, TF32_PART_START = 6;
constexpr int FEWEST_TF32_BLOCKS = 8, MOST_TF32_WAVES = 4;

bool is_of_bias(const device_conv &c) { return c.is_gradient && !c.product.a.codes.data; }

// Says whether the patch kernels beat an implicit product on the Tensor Cores. A stem's steps are
// mostly zeros, which only a few taps can afford, and a gradient's warp needs all its taps.
bool patches_win(const device_conv &c) {
    if (c.groups > 1) {
        // A stride leaves a patch few cells, which wider groups afford only if they fill their
        // steps.
        const bool is_sparse =
            !c.transposed && c.axis[WIDTH].stride > 1 && c.cg > BAND &&
            (c.axis[DEPTH_AXIS].taps > 1 || c.cg * bytes_of(c.product.a.codes.type) % STEP_BYTES);
        return c.cg <= WIDEST_PATCH_GROUP && !is_sparse;
    }
    const device_matrix &x = c.product.a.codes;
    const int64_t squares = div_up(c.cg, BAND) * div_up(c.kg, BAND), taps = taps_of(c);
    const bool is_narrow = squares <= MOST_SQUARES_IN_A_TAP;
    if (c.cg <= MOST_DIRECT_CHANNELS && taps > WARP_TAPS)
        return false;
    if (c.is_gradient)
        return is_narrow && taps >= WARP_TAPS;
    return squares * taps <= MOST_PATCH_SQUARES &&
           (x.column != bytes_of(x.type) || (is_narrow && c.cg <= WIDEST_PATCH_GROUP));
}

// Says whether the strip kernels are the quickest, if they take the layer. A gradient's warps each
// read both images for one band of outputs, so it needs few of those, with full sectors of inputs.
bool strips_win(const device_conv &c) {
    if (!c.is_gradient || (c.cg == 1 && c.kg == 1))
        return true;
    if (c.groups > 1)
        return c.cg >= BAND && c.cg <= WIDEST_PATCH_GROUP;
    return c.kg <= BAND ||
           (c.cg <= WIDEST_PATCH_GROUP && c.kg * c.axis[WIDTH].stride <= MOST_STRIP_OUTPUTS);
}

// Says whether a method takes a convolution's types, and is worth planning for its sizes.
bool suits(method how, const device_conv &c, const session &s) {
    const device_product &p = c.product;
    const mulacc_type a = p.a.codes.type;
    const bool integers = p.accumulator == MULACC_S32;
    const bool is_small = !p.k || is_of_bias(c) || (has_few_channels(c) && !p.rounds_to_tf32);
    const bool is_plain =
        !is_small && (integers ? !c.transposed || !(p.a.zero.data || p.b.zero.data)
                               : !p.reproducible && a == p.b.codes.type);
    const bool on_tensor_cores = integers || is_half(a) || p.rounds_to_tf32;
    switch (how) {
    case method::STRIPS:
        return strips_win(c);
    case method::HALO:
        return s.has_wgmma() && !c.is_gradient && c.axis[WIDTH].taps * c.axis[HEIGHT].taps > 1 &&
               (integers ? p.k && !p.b.zero.data : is_plain && on_tensor_cores);
    case method::CODES:
        return integers && p.k && has_narrow_groups(c) && suits_codes(c);
    case method::PATCHES:
        return is_small || !on_tensor_cores || patches_win(c);
    case method::PIPELINE:
        return is_plain && on_tensor_cores && s.has_wgmma() &&
               (!c.is_gradient || is_half(a) || is_planar_gradient(c));
    case method::MMA:
        return is_plain && on_tensor_cores;
    case method::DOUBLES:
        return is_plain && !on_tensor_cores && s.has_fast_f64();
    case method::ANY:
        return !is_small;
    case method::DIRECT:
        break;
    }
    return true;
}

// Returns the bytes of a row of partial sums.
int64_t partial_pitch(const plan &x, int64_t columns) {
    return round_up(columns * bytes_of(x.c.product.accumulator), 16);
}

void reserve_parts(plan &x, int64_t rows, int64_t columns) {
    const mulacc_type type = x.c.product.accumulator;
    const int64_t pitch = partial_pitch(x, columns);
    x.parts.partial = {
        nullptr, pitch, bytes_of(type), {x.c.groups * rows * pitch, rows * pitch}, type};
    x.partial_offset = x.reserve(x.parts.parts * x.parts.partial.batch[0]);
}

// Returns how many parts fit, or 1 if none does.
int parts_with_room(const plan &x, int64_t rows, int64_t columns, int64_t most) {
    const int64_t part = x.c.groups * rows * partial_pitch(x, columns);
    return static_cast<int>(std::clamp<int64_t>((x.room - x.bytes) / part, 1, most));
}

// Tells the ranking of the pipeline's tiles how the two sides lie, since TMA is slower on rows that
// straddle cache lines.
void describe_to_pipeline(const plan &x, workload &w) {
    const device_matrix &a = x.c.product.a.codes, &b = x.c.product.b.codes;
    const auto alignment = [](int64_t bits) {
        return static_cast<int>((bits | 128) & -(bits | 128));
    };
    const bool by_pixels = x.c.is_gradient && !x.is_planar;
    const int of_x = x.c.is_gradient && !x.parts.is_swapped;
    w.side[of_x] = {by_pixels, alignment(x.is_planar ? a.column : a.row)};
    w.side[!of_x] = {x.c.is_gradient ? by_pixels : b.row != bytes_of(b.type),
                     alignment(std::max(b.row, b.column) | (x.c.is_gradient ? 0 : b.batch[1]))};
    // The ranking charges only a split for the launch that adds the parts, which a gradient that
    // cannot write its output needs in any case. Doubling k halves the weight of that launch.
    if (x.c.is_gradient && w.room == 0) {
        w.most_parts = std::clamp(x.blocks / FEWEST_BLOCKS_IN_A_PART, 1, w.most_parts);
        w.blocks *= 2;
    }
}

tiling choose_tf32_gradient_tiling(const gpu &on, const workload &w) {
    tiling best = {};
    double least = INFINITY;
    const int64_t most = std::clamp<int64_t>(w.blocks / FEWEST_TF32_BLOCKS, 1, w.most_parts);
    for (int i = 0; i < static_cast<int>(std::size(MMA_TILES)); i++) {
        const tile_size tile = MMA_TILES[i];
        const int resident = mma_residence(on, i).blocks, slots = resident * on.sm_count;
        const int64_t tiles = div_up(w.m, tile.m) * div_up(w.n, tile.n) * w.items;
        for (int waves = 1; waves <= MOST_TF32_WAVES; waves++) {
            const int64_t parts = std::clamp<int64_t>(waves * slots / tiles, 1, most);
            const double cost = TF32_TILE_COST[i] * tile.m * tile.n * resident *
                                static_cast<double>(div_up(tiles * parts, slots)) *
                                (static_cast<double>(div_up(w.blocks, parts)) + TF32_PART_START);
            if (cost < least) {
                least = cost;
                best = {i, 1, static_cast<int>(parts)};
            }
        }
    }
    return best;
}

// Chooses the tile and the split of an implicit product, and reserves what the pipeline passes on.
void plan_tiles(const gpu &on, workload w, plan &x) {
    x.blocks = static_cast<int>(w.blocks);
    if (x.how == method::PIPELINE)
        describe_to_pipeline(x, w);
    w.double_bytes = x.how == method::DOUBLES ? bytes_of(x.c.product.accumulator) : 0;
    x.tiles = x.how == method::PIPELINE                        ? choose_tiling(on, w)
              : x.how == method::DOUBLES                       ? choose_double_tiling(on, w)
              : x.c.is_gradient && x.kind == instruction::TF32 ? choose_tf32_gradient_tiling(on, w)
                                                               : choose_mma_tiling(on, w);
    if (w.double_bytes == 8)
        x.tiles.tile = SQUARE_DOUBLE_TILE;
    x.parts.chunk = div_up(x.blocks, x.tiles.parts);
    x.parts.parts = static_cast<int>(div_up<int64_t>(x.blocks, x.parts.chunk));
    x.passed_offset = x.reserve(x.tiles.passed_bytes);
}

// A product's own writer is the quickest, where it can apply the epilogue in registers.
bool is_fused_in_products(const device_conv &c) {
    fused_epilogue f = {};
    f.e = folded_epilogue(c, {}, nullptr);
    find_fused_steps(f, false);
    return f.is_fused && f.is_aligned;
}

void plan_forward(const gpu &on, plan &x) {
    const device_conv &c = x.c;
    simple_epilogue simple;
    const bool is_simple = simplify_epilogue(c, simple), doubles = x.how == method::DOUBLES;
    // A phase would write every other element of a plane, and so only parts of sectors.
    if (x.w.axis[WIDTH].period > 1 || (doubles && !is_simple))
        plan_result(x);
    x.stores_image = is_simple && (x.w.phases > 1 || doubles || !is_fused_in_products(c));
    const int64_t blocks =
        x.blocks_for(x.w.phases > 1 ? div_up(taps_of(c), x.w.phases) : phase_windows(x.w, 0).taps);
    workload w = {x.w.cells, c.kg,   blocks, c.groups * (x.stores_image ? x.w.phases : 1),
                  0,         x.kind, 1,      true};
    // On an H200 narrow tiles gain by sharing the filter only if TMA has to fill parts of its
    // boxes.
    w.may_cluster = c.kg > 128 || c.kg % 64 || c.cg * bytes_of(c.product.a.codes.type) % 128;
    if (x.w.phases == 1 && c.groups == 1 && x.kind != instruction::INTEGER)
        w.most_parts = parts_with_room(x, w.m, w.n, MOST_IMPLICIT_PARTS);
    if (x.w.phases == 1)
        w.room = static_cast<double>(x.room - x.bytes);
    plan_tiles(on, w, x);
    if (x.parts.parts > 1)
        reserve_parts(x, w.m, w.n);
}

// Says whether the gradient's matrices have its taps and channels evenly along one axis.
bool columns_run_on(const device_conv &given, const plan &x) {
    device_product p = given.product;
    bool all = !x.parts.is_swapped && x.parts.columns == given.cg * taps_of(given);
    for_each_output(p, [&](device_matrix &m) {
        all &= join_taps(given, m) && (taps_of(given) == 1 || m.batch[1] == given.cg * m.column);
    });
    return all && p.out.codes.column == bytes_of(p.out.codes.type);
}

void plan_gradient(const gpu &on, const device_conv &given, plan &x) {
    const device_conv &c = x.c;
    const int depth = 128 / bytes_of(c.product.a.codes.type);
    const int64_t items = x.is_planar ? c.axis[ITEM].in : 1;
    // The tiles have many widths, but all the quick ones have 128 rows.
    x.parts.is_swapped =
        x.how != method::DOUBLES && c.kg <= 192 && div_up(c.kg, 64) % 2 && x.parts.columns > 64;
    workload w = {x.parts.is_swapped ? x.parts.columns : c.kg,
                  x.parts.is_swapped ? c.kg : x.parts.columns,
                  items * div_up(pixels_of(c) / items, depth),
                  c.groups,
                  0,
                  x.kind,
                  1,
                  true};
    w.may_cluster = div_up(w.m, 128) % 2 == 0 || div_up(w.m, 128) >= FEWEST_ODD_CLUSTERED_TILES;
    const bool may_write = columns_run_on(given, x);
    w.most_parts = parts_with_room(x, w.m, w.n, MOST_IMPLICIT_PARTS);
    // With many tiles, sharing the last wave is the only way to fill the GPU.
    const bool has_many_tiles = 2 * div_up(w.m, 128) * div_up(w.n, 256) * w.items > on.sm_count;
    const int64_t one_part =
        may_write ? 0 : c.groups * w.m * partial_pitch(x, w.n) + SCRATCH_ALIGNMENT;
    w.room = may_write || has_many_tiles
                 ? static_cast<double>(std::max<int64_t>(x.room - x.bytes - one_part, 0))
                 : 0;
    plan_tiles(on, w, x);
    if (x.parts.parts > 1 || !may_write)
        reserve_parts(x, w.m, w.n);
}

// mma.sync leaves no gaps in k. On an H200 it wins over the pipeline's narrowest tile if a quarter
// of the blocks is empty, or for a gradient half, and over any tile if more than half is.
bool wastes_pipeline(const device_conv &c, const device_conv &given) {
    const int64_t pixel = c.cg * bytes_of(c.product.a.codes.type), padded = round_up(pixel, 128);
    const bool is_folded = c.axis[WIDTH].taps != given.axis[WIDTH].taps;
    if (taps_of(c) == 1 || (is_folded && !c.is_gradient))
        return false;
    return 2 * pixel < padded || (c.is_gradient ? c.kg <= 64 && 2 * pixel == padded
                                  : c.kg < 64   ? 4 * pixel <= 3 * padded
                                                : c.kg == 64 && 2 * pixel == padded);
}

// Returns the method that would take a convolution but for the halo kernel.
method rival_of_halo(const device_conv &c) {
    if (c.product.accumulator == MULACC_S32)
        return has_narrow_groups(c) ? method::CODES : method::PIPELINE;
    const bool fits = std::max(c.cg, c.kg) * bytes_of(c.product.a.codes.type) <= SLICE_BYTES;
    return fits && patches_win(c) ? method::PATCHES : method::PIPELINE;
}

bool plan_implicit(const gpu &on, const device_conv &given, plan &x) {
    const device_product &p = given.product;
    const bool pipeline = x.how == method::PIPELINE;
    x.kind = p.accumulator == MULACC_S32    ? instruction::INTEGER
             : p.a.codes.type == MULACC_F16 ? instruction::F16
             : is_half(p.a.codes.type)      ? instruction::BF16
                                            : instruction::TF32;
    if (x.how == method::HALO)
        merge_groups(x.c);
    x.is_planar = pipeline && is_planar_gradient(given);
    if (!x.is_planar)
        plan_copies(x);
    if (!describe_windows(x.c, x.w))
        return false;
    if (x.how == method::HALO)
        return plan_with_halo(on, given, rival_of_halo(given), x);
    if (!(pipeline ? x.is_planar || (suits_im2col(x.c, x.w) && !wastes_pipeline(x.c, given))
                   : suits_mma_loaders(x.c, x.w)))
        return false;
    x.parts.columns = x.parts.line_pitch * given.axis[1].taps * given.axis[2].taps;
    given.is_gradient ? plan_gradient(on, given, x) : plan_forward(on, x);
    return true;
}

// The split depends only on the sizes and types, unless the method's own plan has a number of
// `own_parts`. Such a method is never `reproducible`.
void plan_split(plan &x, int own_parts) {
    const device_conv &c = x.c;
    split &p = x.parts;
    const int64_t pixels = pixels_of(c);
    p.columns = p.line_pitch * c.axis[1].taps * c.axis[2].taps;
    if (!c.product.k)
        return;
    const int64_t wanted = parts_with_room(
        x, c.kg, p.columns,
        own_parts ? own_parts
        : x.how == method::DIRECT
            ? std::min<int64_t>(div_up(WANTED_DIRECT_THREADS, c.groups * c.kg * p.columns),
                                MOST_DIRECT_PARTS)
            : div_up(WANTED_TILES, c.groups * div_up(c.kg, 64) * div_up(p.columns, 64)));
    p.chunk = round_up(div_up(pixels, wanted), 64);
    p.parts = static_cast<int>(own_parts ? wanted : div_up(pixels, p.chunk));
    if (x.how != method::DIRECT || p.parts > 1)
        reserve_parts(x, c.kg, p.columns);
}

// Returns false if the method's kernels cannot take the convolution in the room that there is.
bool plan_method(const gpu &on, const device_conv &given, plan &x) {
    device_conv &c = x.c;
    x.parts.tap_pitch = c.cg;
    x.parts.line_pitch = c.cg * c.axis[WIDTH].taps;
    if (x.is_implicit())
        return plan_implicit(on, given, x) && x.bytes <= x.room;
    if (x.how == method::STRIPS) {
        // A lane reads two channels of dy at once, so an odd number of them is padded.
        const bool pads = c.is_gradient && c.groups == 1 && c.kg % 2 && c.product.k;
        if (pads)
            plan_copy_of_dy(x);
        if (!plan_strips(on, c, pads, x.strip))
            return false;
    }
    if (x.how == method::PATCHES) {
        device_conv seen = c;
        if (is_of_bias(c))
            seen.groups *= std::exchange(seen.kg, 1);
        if (!plan_patches(on, seen, x.patch))
            return false;
        const patches &p = x.patch.p;
        if (x.patch.on_tensor_cores && !has_few_channels(c) && p.tile_count > 1 &&
            p.cell_count < FEWEST_PATCH_CELLS && !c.is_gradient)
            return false;
        x.fragments_offset = x.reserve(x.patch.fragment_bytes);
    }
    if (c.is_gradient)
        plan_split(x, x.how == method::STRIPS ? x.strip.parts : x.patch.p.parts);
    return x.bytes <= x.room;
}

} // namespace

bool has_few_channels(const device_conv &c) { return std::max(c.cg, c.kg) <= MOST_DIRECT_CHANNELS; }

bool has_narrow_groups(const device_conv &c) {
    return has_few_channels(c) || (c.groups > 1 && c.cg <= WIDEST_PATCH_GROUP);
}

// Only a gradient of very few pixels can lack the room for one part, and the direct kernel then
// needs none.
plan choose_plan(const device_conv &c, const session &s, int64_t room) {
    for (const method how : {method::STRIPS, method::HALO, method::PATCHES, method::CODES,
                             method::PIPELINE, method::MMA, method::DOUBLES, method::ANY})
        if (suits(how, c, s))
            if (plan x = {how, c, room}; plan_method(*s.on, c, x))
                return x;
    plan x = {method::DIRECT, c, room};
    plan_method(*s.on, c, x);
    return x;
}

mulacc_choice choice_of(const plan &x) {
    const bool strips = x.how == method::STRIPS, patches = x.how == method::PATCHES;
    return {sizeof(mulacc_choice), 1,
            x.bytes ? static_cast<uint64_t>(x.bytes + SCRATCH_ALIGNMENT - 1) : 0,
            strips                      ? (x.strip.steps ? "mma_strips" : "fma_strips")
            : patches                   ? (x.patch.on_tensor_cores ? "mma_patches" : "fma_patches")
            : x.how == method::HALO     ? "wgmma_halo"
            : x.how == method::PIPELINE ? PIPELINE_TILES[x.tiles.tile].name
            : x.how == method::MMA      ? MMA_TILES[x.tiles.tile].name
            : x.how == method::DOUBLES  ? DOUBLE_TILES[x.tiles.tile].name
            : x.how == method::CODES    ? "dp4a_quads"
            : x.how == method::DIRECT   ? "fma_direct"
                                        : "fma_simple",
            strips || patches || x.how == method::CODES || x.how == method::DIRECT ? "direct"
                                                                                   : "implicit"};
}
