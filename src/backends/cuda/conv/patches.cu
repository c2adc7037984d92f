// Chooses the slices and tiles of the patch kernels.
#include "backends/cuda/conv/patches.cuh"

#include <cmath>
#include <numeric>
#include <utility>

namespace {

// These estimates for an H100 are in the time that it takes to move one pixel of a slice.
constexpr double TILE_COST = 80, PARTIAL_SUMS_COST = 300;
constexpr double TILES_IN_THE_TAIL = 2; // for which an SM is partly idle, if a block takes one
constexpr double PLANAR_LINE_COST = 12; // for the sectors at its ends, which are partly used
constexpr double FMA_TAP_COST = 0.13, MMA_STEP_COST = 0.22;
// A block is partly idle at its barriers, and while loads that cannot run ahead arrive. These are
// the slowdowns with one buffer and with two, for 1 to 4 blocks on an SM.
constexpr double SLOWDOWN[2][4] = {{1.9, 1.3, 1.05, 1}, {1.2, 1, 1, 1}};
// This holds the places and the spare bytes, and aligns the tables.
constexpr int SMALL_TABLE_BYTES = 16 * BOXES * KEPT_ROUNDS + 64;
constexpr int RESERVED_SHARED_BYTES = 1024; // by CUDA, for each block

// This is how one axis of cells maps to the images.
struct reach {
    int64_t cells, stride, period; // A cell is `stride` inputs on, and has `period` outputs.
    int64_t before, span;          // of the inputs that the first cell needs, in all its phases

    int64_t inputs(int64_t count) const { return (count - 1) * stride + span; }
};

struct tile_shape {
    int64_t cells[AXES];
    int blocks, parts; // on an SM, and for a slice
};

struct planner {
    const gpu &on;
    const device_conv &c;
    patch_plan &x;
    reach axis[AXES];
    windows w;
    int bytes, slice_groups;
    int64_t weight_bytes;
    int buffers; // of what is loaded

    bool describe_image(const device_matrix &m, bool is_input, box &b) const;
    // Blocks that start together stay in step, so their loads do not overlap each other's sums. A
    // block therefore takes one tile, unless it has much to set up or to write at its end.
    bool is_persistent() const { return x.on_tensor_cores || c.is_gradient; }

    bool find_phases();
    bool describe_forward();
    void divide_channels();
    void divide_gradient(int threads);
    int64_t grow(tile_shape &t, int which, int64_t room) const;
    double cost(tile_shape &t) const;
    bool choose_tile(tile_shape &best) const;
    void lay_out(const tile_shape &t);
};

bool planner::describe_image(const device_matrix &m, bool is_input, box &b) const {
    const int64_t in_group = is_input ? c.cg : c.kg;
    int64_t size[AXES], stride[AXES];
    for (int i = 0; i < AXES; i++) {
        size[i] = is_input ? c.axis[i].in : c.axis[i].out;
        stride[i] = image_stride(&m, i);
    }
    return describe_box(m.data, bytes, c.groups * in_group, m.column, slice_groups * in_group, size,
                        stride, b);
}

bool planner::find_phases() {
    if (!describe_windows(c, w) || w.phases > MOST_PATCH_PHASES)
        return false;
    for (int i = 0; i < 3; i++) {
        const window_axis &a = w.axis[i];
        axis[i] = {a.cells.by, a.stride, a.period, a.before, a.span};
    }
    axis[ITEM] = {c.axis[ITEM].out, 1, 1, 0, 1};
    return true;
}

bool planner::describe_forward() {
    x.p.w = c.product.b.codes;
    return join_taps(c, x.p.w) && c.product.out.codes.type == c.product.a.codes.type &&
           simplify_epilogue(c, x.e) && describe_image(x.e.term, false, x.e.term_box);
}

// The slices are about equal, and start on a 32-byte sector if whole groups allow it.
void planner::divide_channels() {
    const int64_t most = SLICE_BYTES / bytes / std::max(c.cg, c.kg);
    int64_t multiple = 32 / std::gcd<int64_t>(32, std::gcd(c.cg, c.kg) * bytes);
    while (multiple > most)
        multiple /= 2;
    const int64_t slices = div_up(c.groups, most / multiple * multiple);
    slice_groups =
        static_cast<int>(std::min(round_up(div_up(c.groups, slices), multiple), c.groups));
    x.p.slices = divisor(div_up(c.groups, slice_groups));
    const int cg = static_cast<int>(c.cg), kg = static_cast<int>(c.kg), outputs = slice_groups * kg;
    for (int band = 0; BAND * band < outputs; band++)
        x.p.most_steps =
            std::max(x.p.most_steps,
                     steps_of_band(band, outputs, cg, kg, c.is_gradient ? BAND : 32 / bytes).y);
}

void planner::divide_gradient(int threads) {
    patches &p = x.p;
    const device_axis &across = c.axis[WIDTH];
    const int taps = static_cast<int>(across.taps);
    const int lanes = x.on_tensor_cores ? 32 : div_up(p.y.in_slice * bytes, 4);
    p.span = across.dilation > 1 || across.stride > 2
                 ? 3
                 : std::max(3, div_up(taps, div_up(taps, LONGEST_SPAN)) | 1);
    p.unit_count =
        static_cast<int>(x.on_tensor_cores ? div_up(p.y.in_slice, BAND) * p.most_steps *
                                                 div_up(taps_of(c), WARP_TAPS)
                                           : c.cg * taps_of(c) / taps * div_up(taps, p.span));
    const int most = threads / lanes;
    p.unit_sets = divisor(div_up(p.unit_count, most));
    p.units = div_up(p.unit_count, static_cast<int>(p.unit_sets.by));
    p.teams = most / p.units;
    x.threads = x.on_tensor_cores ? threads : round_up(lanes * p.units * p.teams, 32);
}

// Lengthens an axis of one cell as far as `room` pixels allow, into equal tiles. It returns 0 if
// the tile is already too large.
int64_t planner::grow(tile_shape &t, int which, int64_t room) const {
    int64_t inputs = buffers, outputs = c.is_gradient ? buffers : 1;
    for (int i = 0; i < AXES; i++) {
        const int64_t in = axis[i].inputs(t.cells[i]), out = t.cells[i] * axis[i].period;
        if (std::max(in, out) > 1 << extent_bits(i))
            return 0;
        inputs *= i == which ? 1 : in;
        outputs *= i == which ? 1 : out;
    }
    const reach &a = axis[which];
    const int64_t longest = 1 << extent_bits(which);
    const int64_t most =
        std::min((room - inputs * (a.span - a.stride)) / (inputs * a.stride + outputs * a.period),
                 std::min((longest - a.span) / a.stride + 1, longest / a.period));
    return t.cells[which] = most < 1 ? 0 : div_up(a.cells, div_up(a.cells, most));
}

// Also shares out the tiles.
double planner::cost(tile_shape &t) const {
    double cells = 1, inputs = 1, outputs = 1;
    int64_t tiles = 1;
    for (int i = 0; i < AXES; i++) {
        const auto lines = [&](const box &b, int64_t length) {
            const bool planar = i == WIDTH && b.data && !b.unit && t.cells[i] < axis[i].cells;
            return static_cast<double>(length) + (planar ? PLANAR_LINE_COST : 0);
        };
        tiles *= div_up(axis[i].cells, t.cells[i]);
        cells *= static_cast<double>(t.cells[i]);
        inputs *= lines(x.p.x, axis[i].inputs(t.cells[i]));
        outputs *= lines(x.p.y, t.cells[i] * axis[i].period);
    }
    const int64_t slices = int64_t{x.p.slices.by} * x.p.unit_sets.by;
    const int64_t rounds =
        is_persistent() ? div_up(tiles, std::max<int64_t>(t.blocks * on.sm_count / slices, 1)) : 1;
    t.parts = static_cast<int>(div_up(tiles, rounds));
    const double granule = x.on_tensor_cores && !c.is_gradient ? WARP_CELLS : 4 * RUN;
    const double sums = std::ceil(cells / granule) * granule * static_cast<double>(taps_of(c)) *
                        (x.on_tensor_cores ? MMA_STEP_COST * x.p.most_steps
                                           : FMA_TAP_COST * static_cast<double>(c.cg)) /
                        x.p.unit_sets.by;
    const double weights = static_cast<double>(weight_bytes) / PIXEL_PITCH;
    if (!is_persistent())
        return (static_cast<double>(slices * tiles) / on.sm_count * SLOWDOWN[0][t.blocks - 1] +
                TILES_IN_THE_TAIL) *
               (TILE_COST + inputs + outputs + weights + sums);
    const int64_t on_an_sm = div_up(slices * t.parts, on.sm_count);
    const double slowdown = SLOWDOWN[buffers - 1][std::min<int64_t>(on_an_sm, t.blocks) - 1];
    return static_cast<double>(on_an_sm) *
           (static_cast<double>(rounds) * slowdown * (TILE_COST + inputs + outputs + sums) +
            inputs + (c.is_gradient ? PARTIAL_SUMS_COST : weights));
}

bool planner::choose_tile(tile_shape &best) const {
    const int64_t width = axis[WIDTH].cells, granule = x.on_tensor_cores ? 1 : RUN;
    double least = INFINITY;
    for (int blocks = 1; blocks <= (c.is_gradient ? 2 : 4);
         blocks += x.on_tensor_cores ? blocks : 1) {
        // The tables take under 8 bytes for each pixel, and a word for each tap.
        const int64_t room = (on.sm_shared_bytes / blocks - RESERVED_SHARED_BYTES - weight_bytes -
                              4 * taps_of(c) - SMALL_TABLE_BYTES) /
                             (PIXEL_PITCH + (x.on_tensor_cores ? 8 : 1));
        int64_t tried = 0;
        for (const int64_t widest : {8, 16, 24, 32, 48, 64, 128, 192, 256}) {
            const int64_t across = round_up(div_up(width, div_up(width, widest)), granule);
            for (int64_t deepest = 1;
                 across != tried && deepest <= std::min<int64_t>(axis[DEPTH_AXIS].cells, 4);
                 deepest *= 2)
                for (const int64_t used : {room, room * 5 / 8}) {
                    tile_shape t = {{across, 1, deepest, 1}, blocks, 0};
                    if ((used < room && !is_persistent()) || !grow(t, HEIGHT, used))
                        break;
                    grow(t, ITEM, used);
                    if (const double estimate = cost(t); estimate < least) {
                        least = estimate;
                        best = t;
                    }
                }
            tried = across;
        }
    }
    return least < INFINITY;
}

void planner::lay_out(const tile_shape &t) {
    patches &p = x.p;
    int x_pitch[AXES], y_pitch[AXES];
    p.tile_count = p.cell_count = 1;
    for (int i = 0; i < AXES; i++) {
        const reach &a = axis[i];
        const int64_t outputs = t.cells[i] * a.period;
        x_pitch[i] = p.x.pixels * PIXEL_PITCH;
        y_pitch[i] = p.y.pixels * PIXEL_PITCH;
        p.x.span(i, a.inputs(t.cells[i]), t.cells[i] * a.stride, a.before);
        p.y.span(i, outputs, outputs, 0);
        x.e.term_box.span(i, outputs, outputs, 0);
        p.x_step[i] = t.cells[i] > 1 ? x_pitch[i] * static_cast<int>(a.stride) : 0;
        p.y_step[i] = y_pitch[i] * static_cast<int>(a.period);
        const int64_t tiles = div_up(a.cells, t.cells[i]);
        const int64_t cells = i == WIDTH && !x.on_tensor_cores ? t.cells[i] / RUN : t.cells[i];
        p.tile_count *= static_cast<int>(tiles);
        p.cell_count *= static_cast<int>(cells);
        if (i == ITEM)
            break;
        p.tiles[i] = divisor(tiles);
        p.cells[i] = divisor(cells);
        p.tap_offset[i] = x_pitch[i] * std::min(w.axis[i].dilation, w.axis[i].span);
        p.tap_step[i] = w.axis[i].tap_step;
    }
    for (int before = 0; p.phases < w.phases; before += p.phase[p.phases++].taps) {
        const phase_windows own(w, p.phases);
        patch_phase &to = p.phase[p.phases];
        const divisor &across = w.entry[own.entry[WIDTH]].count;
        const divisor &down = w.entry[own.entry[HEIGHT]].count;
        const int lines = own.taps / static_cast<int>(across.by);
        to = {across,        down,     lines / static_cast<int>(down.by),
              lines,         own.taps, before,
              own.first_tap, 0,        0};
        for (int i = 0; i < 3; i++) {
            to.x_offset += w.entry[own.entry[i]].offset * x_pitch[i];
            to.y_offset += own.remainder[i] * y_pitch[i];
        }
    }
    int &used = x.shared_bytes;
    const auto take = [&](int64_t size) {
        return std::exchange(used, used + static_cast<int>(round_up(size, 16)));
    };
    take(p.x.pixels * PIXEL_PITCH);
    p.y_at = take(p.y.pixels * PIXEL_PITCH);
    p.second = buffers == 2 ? take(c.is_gradient ? used : p.y_at) : 0;
    p.weights_at = take(weight_bytes);
    p.cells_at = take(8 * p.cell_count);
    p.taps_at = take(4 * taps_of(c));
    p.places_at = take(16 * BOXES * KEPT_ROUNDS);
    p.spare_at = take(16);
    p.x.table_at = SLICE_BYTES;
    p.y.table_at = p.y_at + SLICE_BYTES;
    x.e.term_box.table_at = p.y.table_at + 8;
    p.parts = t.parts;
    // At the end of a gradient, up to half the threads pass their sums through the same memory.
    if (c.is_gradient)
        used = std::max(used,
                        4 * (x.on_tensor_cores ? 8 * WARP_TAPS : 2 * LONGEST_SPAN) * x.threads / 2);
    else
        x.threads = x.on_tensor_cores ? MMA_THREADS / t.blocks : FMA_THREADS / 4;
}

} // namespace

bool describe_box(char *data, int bytes, int64_t channels, int64_t channel_stride, int64_t in_slice,
                  const int64_t size[AXES], const int64_t stride[AXES], box &b) {
    b.data = data;
    b.channels = static_cast<int>(channels);
    b.in_slice = static_cast<int>(in_slice);
    b.channel_stride = channels > 1 ? static_cast<int>(channel_stride / bytes) : 1;
    double span = std::abs(static_cast<double>(channel_stride)) * (b.channels - 1);
    uint64_t bits = reinterpret_cast<uintptr_t>(data) | (channels | in_slice) * bytes;
    for (int i = 0; i < AXES; i++) {
        const int64_t apart = size[i] > 1 ? stride[i] : 0;
        b.size[i] = static_cast<int>(size[i]);
        b.stride[i] = static_cast<int>(apart / bytes);
        span += std::abs(static_cast<double>(apart)) * (b.size[i] - 1);
        bits |= apart;
    }
    b.unit = b.channel_stride != 1 || bits % 4 ? 0 : bits % 16 ? 4 : 16;
    return span / bytes < INT32_MAX;
}

bool plan_patches(const gpu &on, const device_conv &c, patch_plan &x) {
    const device_product &p = c.product;
    const mulacc_type type = (p.a.codes.data ? p.a : p.b).codes.type;
    const int bytes = bytes_of(type);
    const bool depthwise = c.cg == 1 && c.kg == 1;
    if (!p.k || p.reproducible || p.accumulator != MULACC_F32 ||
        (p.a.codes.data && !has_narrow_types(c)) || std::max(c.cg, c.kg) * bytes > SLICE_BYTES)
        return false;
    x = {};
    x.p.rounds = p.rounds_to_tf32 && bytes == 4;
    x.on_tensor_cores = !depthwise && (bytes == 2 || x.p.rounds);
    x.p.cg = divisor(c.cg);
    x.p.kg = divisor(c.kg);
    x.p.taps = divisor(taps_of(c));
    planner with = {on, c, x, {}, {}, bytes, 0, 0, 0};
    with.divide_channels();
    if (!with.find_phases() || !with.describe_image(p.a.codes, true, x.p.x) ||
        !with.describe_image(c.is_gradient ? p.b.codes : p.out.codes, false, x.p.y) ||
        !(c.is_gradient || with.describe_forward()))
        return false;
    x.p.has_f32_filter = p.b.codes.type == MULACC_F32;
    x.p.w.type = type;
    with.buffers =
        with.is_persistent() && (x.p.x.unit || !x.p.x.data) && (x.p.y.unit || !c.is_gradient) ? 2
                                                                                              : 1;
    if (c.is_gradient) {
        with.divide_gradient((x.on_tensor_cores ? MMA_THREADS : FMA_GRADIENT_THREADS) / 2);
    } else if (x.on_tensor_cores) {
        with.weight_bytes =
            FRAGMENT_BYTES * div_up(x.p.y.in_slice, BAND) * taps_of(c) * x.p.most_steps;
        x.fragment_bytes = x.p.slices.by * with.weight_bytes;
    } else {
        with.weight_bytes = c.cg * taps_of(c) * weight_pitch(bytes);
    }
    tile_shape best = {};
    if (!with.choose_tile(best))
        return false;
    with.lay_out(best);
    return x.shared_bytes + RESERVED_SHARED_BYTES <= on.sm_shared_bytes;
}
