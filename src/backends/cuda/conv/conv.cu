// Chooses how a convolution or its gradient runs, and enqueues its kernels.
#include "backends/cuda/conv/plan.cuh"
#include "backends/cuda/epilogue/fused.cuh"
#include "backends/cuda/gemm/mma.cuh"
#include "backends/cuda/operators.cuh"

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

// A filter's gradient is split along the pixels until there is enough work to fill a GPU. These
// estimates suit an H100, with its 132 SMs of 2048 threads. They are constants so that a
// reproducible gradient does not depend on the GPU.
constexpr int MOST_IMPLICIT_PARTS = 528, MOST_DIRECT_PARTS = 1024;
constexpr int WANTED_DIRECT_THREADS = 1 << 18, WANTED_TILES = 512;

constexpr int SMALLEST_PIPELINE_TILE = 4, SMALLEST_MMA_TILE = 3;
static_assert(PIPELINE_TILES[SMALLEST_PIPELINE_TILE].n == 64 &&
              MMA_TILES[SMALLEST_MMA_TILE].n == 64);

bool has_few_channels(const device_conv &c) { return std::max(c.cg, c.kg) <= MOST_DIRECT_CHANNELS; }

bool is_of_bias(const device_conv &c) { return c.is_gradient && !c.product.a.codes.data; }

// The docs promise a workspace of at most twice the operands' size, with its alignment.
int64_t room_for(const device_conv &c) {
    const device_product &p = c.product;
    const int64_t weights = c.cg * c.kg * taps_of(c), outputs = c.kg * pixels_of(c);
    const int64_t inputs = p.a.codes.data ? c.cg * pixels_of(c, &device_axis::in) : 0;
    const int64_t bytes = inputs * bytes_of(p.a.codes.type) +
                          (c.is_gradient ? outputs : weights) * bytes_of(p.b.codes.type) +
                          (c.is_gradient ? weights : outputs) * bytes_of(p.out.codes.type);
    return std::max<int64_t>(2 * c.groups * bytes / SCRATCH_ALIGNMENT - 1, 0) * SCRATCH_ALIGNMENT;
}

// Says whether the patch kernels beat an implicit product on the Tensor Cores. A stem's steps are
// mostly zeros, which only a few taps can afford, and a gradient's warp needs all its taps.
bool patches_win(const device_conv &c) {
    if (c.groups > 1)
        return c.cg <= WIDEST_PATCH_GROUP;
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

// Chooses the tile and the split of an implicit product, and reserves what the pipeline passes on.
void plan_tiles(const gpu &on, workload w, plan &x) {
    x.blocks = static_cast<int>(w.blocks);
    x.tiles = x.how == method::PIPELINE ? choose_tiling(on, w) : choose_mma_tiling(on, w);
    x.parts.chunk = div_up(x.blocks, x.tiles.parts);
    x.parts.parts = static_cast<int>(div_up<int64_t>(x.blocks, x.parts.chunk));
    x.passed_offset = x.reserve(x.tiles.passed_bytes);
}

// On the Tensor Cores, each operand's zero points need these sums of the other's codes.
struct zero_point_sums {
    char *of_windows, *of_filters;
    int64_t terms; // in each
};

// Returns the epilogue of one phase, with the output's axes folded into its rows.
epilogue folded_epilogue(const device_conv &c, const zero_point_sums &sums, int *faults) {
    device_conv joined = c;
    int64_t size[AXES];
    mla_merge_conv_axes(&joined, false, size);
    joined.product.m = pixels_of(c);
    joined.product.n = c.kg;
    joined.product.k = sums.terms;
    const int64_t line = 4 * size[0], plane = line * size[1];
    const device_matrix line_sums[] = {
        {sums.of_windows, 4, 0, {4 * pixels_of(c), line, plane, plane * size[2]}, MULACC_S32},
        {sums.of_filters, 0, 4, {4 * c.kg}, MULACC_S32}};
    epilogue e = epilogue_of(joined.product, line_sums, faults);
    e.line = size[0];
    for (int i = 0; i < 3; i++)
        e.fold[i] = divisor(size[i]);
    return e;
}

// A product's own writer is the quickest, where it can apply the epilogue in registers.
bool is_fused_in_products(const device_conv &c) {
    fused_epilogue f = {};
    f.e = folded_epilogue(c, {}, nullptr);
    find_fused_steps(f, false);
    return f.is_fused && f.is_aligned;
}

// Returns the blocks of k that so many taps make.
int64_t blocks_for(const plan &x, int64_t taps) {
    const int64_t pixel = x.c.cg * bytes_of(x.c.product.a.codes.type);
    return x.how == method::PIPELINE ? taps * div_up(pixel, 128) : div_up(taps * pixel, 128);
}

void plan_forward(const gpu &on, plan &x) {
    const device_conv &c = x.c;
    // A phase would write every other element of a plane, and so only parts of sectors.
    if (x.w.axis[WIDTH].period > 1)
        plan_result(x);
    simple_epilogue simple;
    x.stores_image = simplify_epilogue(c, simple) && (x.w.phases > 1 || !is_fused_in_products(c));
    const int64_t blocks =
        blocks_for(x, x.w.phases > 1 ? div_up(taps_of(c), x.w.phases) : phase_windows(x.w, 0).taps);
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
    x.parts.is_swapped = c.kg <= 192 && div_up(c.kg, 64) % 2 && x.parts.columns > 64;
    workload w = {x.parts.is_swapped ? x.parts.columns : c.kg,
                  x.parts.is_swapped ? c.kg : x.parts.columns,
                  items * div_up(pixels_of(c) / items, depth),
                  c.groups,
                  0,
                  x.kind,
                  1,
                  true};
    // Half of a last cluster would be idle, which costs more than sharing saves.
    w.may_cluster = div_up(w.m, 128) % 2 == 0;
    const bool may_write = columns_run_on(given, x);
    w.most_parts = parts_with_room(x, w.m, w.n, MOST_IMPLICIT_PARTS);
    w.room = may_write ? static_cast<double>(x.room - x.bytes) : 0;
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

bool plan_implicit(const gpu &on, const device_conv &given, plan &x) {
    const device_product &p = given.product;
    const bool pipeline = x.how == method::PIPELINE;
    x.kind = p.accumulator == MULACC_S32    ? instruction::INTEGER
             : p.a.codes.type == MULACC_F16 ? instruction::F16
             : is_half(p.a.codes.type)      ? instruction::BF16
                                            : instruction::TF32;
    x.is_planar = pipeline && is_planar_gradient(given);
    if (!x.is_planar)
        plan_copies(x);
    if (!describe_windows(x.c, x.w) ||
        !(pipeline ? x.is_planar || (suits_im2col(x.c, x.w) && !wastes_pipeline(x.c, given))
                   : suits_mma_loaders(x.c, x.w)))
        return false;
    x.parts.columns = x.parts.line_pitch * given.axis[1].taps * given.axis[2].taps;
    given.is_gradient ? plan_gradient(on, given, x) : plan_forward(on, x);
    return true;
}

// The split depends only on the sizes and types, except for the patch kernels, which are never
// `reproducible`.
void plan_split(plan &x) {
    const device_conv &c = x.c;
    split &p = x.parts;
    const int64_t pixels = pixels_of(c);
    p.columns = p.line_pitch * c.axis[1].taps * c.axis[2].taps;
    if (!c.product.k)
        return;
    const int64_t wanted = parts_with_room(
        x, c.kg, p.columns,
        x.how == method::PATCHES ? x.patch.p.parts
        : x.how == method::DIRECT
            ? std::min<int64_t>(div_up(WANTED_DIRECT_THREADS, c.groups * c.kg * p.columns),
                                MOST_DIRECT_PARTS)
            : div_up(WANTED_TILES, c.groups * div_up(c.kg, 64) * div_up(p.columns, 64)));
    p.chunk = round_up(div_up(pixels, wanted), 64);
    p.parts = static_cast<int>(x.how == method::PATCHES ? wanted : div_up(pixels, p.chunk));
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
    if (x.how == method::DOUBLES)
        plan_copies(x);
    if (c.is_gradient)
        plan_split(x);
    else if (x.how == method::DOUBLES)
        plan_result(x);
    return x.bytes <= x.room;
}

// Only a gradient of very few pixels can lack the room for one part, and the direct kernel then
// needs none.
plan choose(const device_conv &c, const session &s, int64_t room) {
    for (const method how :
         {method::PATCHES, method::PIPELINE, method::MMA, method::DOUBLES, method::ANY})
        if (suits(how, c, s))
            if (plan x = {how, c, room}; plan_method(*s.on, c, x))
                return x;
    plan x = {method::DIRECT, c, room};
    plan_method(*s.on, c, x);
    return x;
}

mulacc_choice choice_of(const plan &x) {
    const bool patches = x.how == method::PATCHES;
    return {sizeof(mulacc_choice), 1,
            x.bytes ? static_cast<uint64_t>(x.bytes + SCRATCH_ALIGNMENT - 1) : 0,
            patches                     ? (x.patch.on_tensor_cores ? "mma_patches" : "fma_patches")
            : x.how == method::PIPELINE ? PIPELINE_TILES[x.tiles.tile].name
            : x.how == method::MMA      ? MMA_TILES[x.tiles.tile].name
            : x.how == method::DOUBLES  ? "mma_f64_64x64"
            : x.how == method::DIRECT   ? "fma_direct"
                                        : "fma_simple",
            patches || x.how == method::DIRECT ? "direct" : "implicit"};
}

mulacc_status run_implicit(const session &s, const plan &x, const implicit_product &p,
                           const epilogue &e) {
    if (x.c.is_gradient)
        return (x.how == method::PIPELINE ? run_gradient_pipeline : run_gradient_mma)(s, p, e);
    return (x.how == method::PIPELINE ? run_forward_pipeline : run_forward_mma)(s, p, e);
}

implicit_product implicit_product_of(const plan &x, char *scratch) {
    return {x.padded,
            x.w,
            x.kind,
            x.tiles,
            x.blocks,
            x.parts.parts > 1 ? static_cast<int>(x.parts.chunk) : 0,
            x.parts.parts,
            scratch + x.passed_offset,
            0,
            {},
            x.parts.is_swapped,
            x.is_planar};
}

mulacc_status run_gradient(const session &s, const device_conv &given, const plan &x,
                           char *scratch) {
    const device_conv &c = x.c;
    const split &p = x.parts;
    if (c.product.k && x.how == method::DIRECT && !p.partial.data)
        return run_direct_gradient(s, c, p);
    if (x.is_implicit() && !p.partial.data) {
        device_product whole = c.product;
        whole.m = c.kg;
        whole.n = p.columns;
        for_each_output(whole, [](device_matrix &m) {
            m = {m.data, m.row, m.column, {0, m.batch[0]}, m.type};
        });
        return run_implicit(s, x, implicit_product_of(x, scratch),
                            epilogue_of(whole, nullptr, s.on->faults));
    }
    const epilogue e = p.is_swapped ? identity_epilogue(p.columns, c.kg, p.partial)
                                    : identity_epilogue(c.kg, p.columns, p.partial);
    if (c.product.k)
        TRY(x.is_implicit()            ? run_implicit(s, x, implicit_product_of(x, scratch), e)
            : x.how == method::PATCHES ? run_patches(s, x.patch, nullptr, &p)
            : x.how == method::DIRECT  ? run_direct_gradient(s, c, p)
                                       : run_gathered(s, c, x.how == method::DOUBLES, &p, e));
    const device_axis *a = given.axis;
    const int64_t column = p.is_swapped ? p.partial.row : p.partial.column;
    return reduce_parts(s, c.product, {c.kg, given.cg, c.groups, a[0].taps, a[1].taps, a[2].taps},
                        {p.partial.data,
                         p.is_swapped ? p.partial.column : p.partial.row,
                         column,
                         {p.partial.batch[1], p.tap_pitch * column, p.line_pitch * column,
                          a[1].taps * p.line_pitch * column},
                         p.partial.type},
                        p.parts, p.partial.batch[0]);
}

mulacc_status run_split_forward(const session &s, const plan &x, char *scratch) {
    const device_axis *a = x.c.axis;
    const device_matrix &partial = x.parts.partial;
    const int64_t line = a[0].out * partial.row, plane = a[1].out * line;
    TRY(run_implicit(s, x, implicit_product_of(x, scratch),
                     identity_epilogue(x.w.cells, x.c.kg, partial)));
    return reduce_parts(s, x.c.product, {a[0].out, x.c.kg, 1, a[1].out, a[2].out, a[3].out},
                        {partial.data,
                         partial.row,
                         partial.column,
                         {0, line, plane, a[2].out * plane},
                         partial.type},
                        x.parts.parts, partial.batch[0]);
}

mulacc_status run_all_phases(const session &s, const plan &x, char *scratch) {
    const device_conv &c = x.c;
    implicit_product p = implicit_product_of(x, scratch);
    image_store &store = p.store;
    store.is_used = simplify_epilogue(c, store.e);
    store.out = c.product.out.codes;
    store.out_is_vector = image_is_vectorisable(c, store.out, c.kg, &device_axis::out);
    store.term_is_vector = image_is_vectorisable(c, store.e.term, c.kg, &device_axis::out);
    store.kg = static_cast<int>(c.kg);
    store.cells = x.w.cells;
    for (int i = 0; i < 3; i++)
        store.axis[i] = {x.w.axis[i].cells, x.w.axis[i].remainders, x.w.axis[i].out};
    return run_implicit(s, x, p, identity_epilogue(x.w.cells, c.kg, {}));
}

mulacc_status run_phase(const session &s, const plan &x, char *scratch, int number,
                        const device_conv &c, const zero_point_sums &sums) {
    if (x.how == method::DIRECT || !c.product.k) {
        device_product line = c.product;
        line.m = c.axis[WIDTH].out;
        line.n = c.kg;
        return run_direct(s, c, epilogue_of(line, nullptr, s.on->faults));
    }
    const epilogue e = folded_epilogue(c, sums, s.on->faults);
    if (!x.is_implicit())
        return run_gathered(s, c, x.how == method::DOUBLES, nullptr, e);
    implicit_product p = implicit_product_of(x, scratch);
    p.blocks = static_cast<int>(blocks_for(x, taps_of(c)));
    p.first_phase = number;
    p.w.phases = 1;
    p.w.cells = static_cast<int>(pixels_of(c));
    for (int i = 0; i < 3; i++)
        p.w.axis[i].cells = divisor(c.axis[i].out);
    return run_implicit(s, x, p, e);
}

// Convolves x with a filter of ones for each group, which it spreads from a byte after them.
mulacc_status sum_windows(const session &s, const plan &x, char *ones, char *to) {
    device_conv c = x.c;
    device_matrix &w = c.product.b.codes;
    padding spread = x.copies[1].p;
    c.kg = spread.size[4] = spread.valid[4] = 1;
    w.batch[0] = spread.to_stride[5] = w.column;
    w.data = spread.to = ones;
    spread.from = ones + c.groups * w.column;
    std::fill_n(spread.stride, 6, 0);
    TRY(cudaMemsetAsync(ones + c.groups * w.column, 1, 1, s.stream()));
    TRY(pad_copy(s, spread));
    const tiling smallest = {x.how == method::PIPELINE ? SMALLEST_PIPELINE_TILE : SMALLEST_MMA_TILE,
                             1, 1};
    return run_implicit(
        s, x, {c, x.w, x.kind, smallest, x.blocks, 0, 1, nullptr, 0, {}, false, false},
        identity_epilogue(x.w.cells, 1, {to, 4, 4, {int64_t{4} * x.w.cells}, MULACC_S32}));
}

mulacc_status run_forward(const session &s, const device_conv &given, const plan &x,
                          char *scratch) {
    const device_conv &c = x.c;
    if (x.how == method::PATCHES)
        return run_patches(s, x.patch, scratch + x.fragments_offset, nullptr);
    if (x.parts.parts > 1)
        return run_split_forward(s, x, scratch);
    if (x.stores_image)
        return run_all_phases(s, x, scratch);
    zero_point_sums sums = {nullptr, nullptr, given.cg * taps_of(given)};
    if (const device_matrix &w = c.product.b.codes; x.is_implicit() && c.product.a.zero.data) {
        const int one[] = {1, 1};
        sums.of_filters = scratch + x.filter_sums_offset;
        TRY(sum_lines(s, {{w.data, w.column, 1, {}, w.type}, c.groups * c.kg, false},
                      sums.of_filters, w.column, one));
    }
    if (x.is_implicit() && c.product.b.zero.data) {
        sums.of_windows = scratch + x.window_sums_offset;
        TRY(sum_windows(s, x, scratch + x.ones_offset, sums.of_windows));
    }
    device_phase phase;
    for (int64_t index = 0; mla_conv_phase(&c, index, &phase); index++)
        TRY(run_phase(s, x, scratch, static_cast<int>(index), phase.conv, sums));
    return MULACC_OK;
}

mulacc_status run(session &s, const device_conv &given, plan &x) {
    device_product &p = x.c.product;
    char *scratch = nullptr;
    if (x.bytes)
        TRY(s.borrow(x.bytes, &scratch));
    for (int i = 0; i < 2; i++)
        if (copy &one = x.copies[i]; one.is_needed) {
            (i ? p.b : p.a).codes.data = one.p.to = scratch + one.offset;
            TRY(pad_copy(s, one.p));
        }
    if (x.parts.partial.type)
        x.parts.partial.data = scratch + x.partial_offset;
    x.padded = x.c;
    x.padded.kg = std::max(x.c.kg, x.filter_rows);
    if (given.is_gradient)
        return run_gradient(s, given, x, scratch);
    if (x.result.is_needed)
        x.result.p.from = p.out.codes.data = scratch + x.result.offset;
    TRY(run_forward(s, given, x, scratch));
    return x.result.is_needed ? pad_copy(s, x.result.p) : MULACC_OK;
}

// An axis with one tap only samples x, which a stride in memory does too. Then a copy skips the
// rest.
void absorb_strides(device_conv &c) {
    device_matrix &x = c.product.a.codes;
    for (int i = 0; i < ITEM && !c.transposed; i++)
        if (device_axis &a = c.axis[i]; a.taps == 1 && !a.pad && (a.out - 1) * a.stride < a.in) {
            (i ? x.batch[i] : x.row) *= a.stride;
            a = {a.out, a.out, 1, 1, 1, 0};
        }
}

// Where a transposed convolution's windows abut, a line of taps can be more output channels instead
// of as many phases.
void absorb_phases(device_conv &c) {
    device_axis &a = c.axis[WIDTH];
    device_product &p = c.product;
    bool suits = !p.reproducible && c.transposed && c.groups == 1 && p.k &&
                 p.accumulator != MULACC_S32 && a.taps > 1 && a.taps == a.stride &&
                 a.dilation == 1 && !a.pad && a.out == a.in * a.stride &&
                 p.b.codes.batch[1] == c.kg * p.b.codes.column;
    for_each_output(p, [&](device_matrix &m) { suits &= m.row == c.kg * m.column; });
    if (!suits)
        return;
    for_each_output(p, [&](device_matrix &m) { m.row *= a.stride; });
    c.kg *= a.taps;
    a = {a.in, a.in, 1, 1, 1, 0};
}

// A product would copy such an image too, but could not let a tile run on from item to item.
bool has_ragged_planes(const device_conv &c) {
    const device_matrix &x = c.product.a.codes;
    return c.axis[ITEM].in > 1 && x.column != bytes_of(x.type) && x.column % 16;
}

// Kernels count pixels, weights and threads in 32 bits, with room for padded channels.
bool is_too_large(const device_conv &c) {
    double in = 1, out = 1, reach = 0;
    for (const device_axis &a : c.axis) {
        in *= static_cast<double>(a.in);
        out *= static_cast<double>(a.out);
        reach = std::max(reach, static_cast<double>(a.in + a.out + a.pad) +
                                    static_cast<double>(std::min(a.in, a.out) + 8) *
                                        static_cast<double>(a.stride) +
                                    static_cast<double>(a.taps * a.dilation));
    }
    const auto channels = [&](int64_t count) { return static_cast<double>(c.groups * count); };
    return std::max({in * channels(c.cg), out * channels(c.kg),
                     channels(c.kg) * static_cast<double>(c.cg * taps_of(c)), 2 * std::max(in, out),
                     2 * reach}) >= 1U << 31;
}

} // namespace

// The input channels are dense, then the taps, then the output channels. So the fast kernels read a
// plan's filter where it lies.
void lay_out_filter(mulacc_tensor *w, bool transposed) {
    const int outputs = transposed, inputs = !transposed;
    int64_t count = w->size[inputs];
    w->stride[inputs] = 1;
    for (int axis = w->rank - 1; axis >= 2; count *= w->size[axis--])
        w->stride[axis] = count;
    w->stride[outputs] = count;
}

mulacc_status run_conv(session &s, const device_conv &given, mulacc_choice *choice) {
    if (is_too_large(given))
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "on the cuda back end, a convolution's operands must have under "
                    "2^31 elements and 2^30 pixels; split the batch");
    device_conv conv = given;
    absorb_phases(conv);
    if (device_product p;
        !has_few_channels(conv) && !has_ragged_planes(conv) && mla_conv_as_product(&conv, &p)) {
        TRY(run_gemm(s, p, choice));
        choice->method = "pointwise";
        return MULACC_OK;
    }
    absorb_strides(conv);
    plan x = choose(conv, s, room_for(given));
    *choice = choice_of(x);
    return s.call.runs ? run(s, conv, x) : MULACC_OK;
}
