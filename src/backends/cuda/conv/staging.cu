// Plans the copies that put a convolution's operands in the forms that the fast kernels take.
#include "backends/cuda/conv/plan.cuh"

#include <array>

namespace {

// A pixel of at most this many bytes would fill a quarter of the pipeline's block, or half of
// mma.sync's piece, so its taps are folded in.
constexpr int MOST_FOLDED_BYTES = 32, MOST_FOLDED_MMA_BYTES = 8;

// TMA is slow to fill the rows that a box lacks. On an H200 a copy of the filter that has them pays
// from this many rows on, and from this many blocks of a cell's k in all.
constexpr int FEWEST_PADDED_ROWS = 24, LEAST_PADDED_WORK = 1500000;

// These were fitted on an H200. Times are in picoseconds, and those of a block are for one cell. A
// block that TMA has to fill with zeros costs a part more, and one of mma.sync a multiple.
constexpr double LEAST_BLOCK_TIME = 24, BLOCK_TIME_OF_AN_OUTPUT = 0.19;
constexpr double PARTIAL_BLOCK_COST = 0.15, MMA_BLOCK_COST = 1.15;
constexpr double COPY_START_TIME = 4e6, BYTE_COPY_TIME = 0.8;

bool is_aligned(const device_matrix &m, int64_t dense,
                std::initializer_list<std::array<int64_t, 2>> axes) {
    bool all = reinterpret_cast<uintptr_t>(m.data) % 16 == 0 && dense == bytes_of(m.type);
    for (const auto &[size, stride] : axes)
        all &= size == 1 || (stride > 0 && stride % 16 == 0 && stride < TMA_STRIDE_LIMIT);
    return all;
}

// Plans a copy with these sizes, and returns its strides.
const int64_t *plan_copy(plan &x, int which, const padding &p) {
    copy &one = x.copies[which] = {p, 0, true};
    int64_t bytes = p.bytes;
    for (int i = 0; i < 6; bytes *= p.size[i++])
        one.p.to_stride[i] = bytes;
    one.offset = x.reserve(bytes);
    return one.p.to_stride;
}

// Plans a copy to channels-last, with `pitch` channels in a group. The first `padded` axes get
// their padding.
void copy_image(plan &x, int which, int64_t channels, int64_t pitch, int64_t device_axis::*size,
                int padded) {
    device_operand &o = which ? x.c.product.b : x.c.product.a;
    device_matrix &m = o.codes;
    padding p = {o.zero,
                 nullptr,
                 m.data,
                 bytes_of(m.type),
                 {pitch, x.c.groups},
                 {channels, x.c.groups},
                 {},
                 {m.column, m.batch[0]},
                 {}};
    for (int i = 0; i < AXES; i++) {
        device_axis &a = x.c.axis[i];
        p.valid[i + 2] = a.*size;
        p.stride[i + 2] = image_stride(&m, i);
        if (i < padded) {
            p.before[i + 2] = a.pad;
            a.in = (a.out - 1) * a.stride + (a.taps - 1) * a.dilation + 1;
            a.pad = 0;
        }
        p.size[i + 2] = i == WIDTH && pitch * p.bytes % 16 ? round_up(a.*size, 2) : a.*size;
    }
    const int64_t *to = plan_copy(x, which, p);
    m = {nullptr, to[2], to[0], {to[1], to[3], to[4], to[5]}, m.type};
}

void copy_filter(plan &x, int64_t channels, int64_t pitch) {
    const device_conv &c = x.c;
    device_matrix &w = x.c.product.b.codes;
    const int64_t across = c.axis[0].taps, down = c.axis[1].taps, deep = c.axis[2].taps;
    const int64_t *to =
        plan_copy(x, 1,
                  {{},
                   nullptr,
                   w.data,
                   bytes_of(w.type),
                   {pitch, pitch * bytes_of(w.type) % 16 ? round_up(across, 2) : across, down, deep,
                    std::max(c.kg, x.filter_rows), c.groups},
                   {channels, across, down, deep, c.kg, c.groups},
                   {},
                   {w.row, w.batch[1], w.batch[2], w.batch[3], w.column, w.batch[0]},
                   {}});
    w = {nullptr, to[0], to[4], {to[5], to[1], to[2], to[3]}, w.type};
}

// The pipeline pads each tap's channels to whole blocks, and a line of taps that is folded only
// once. That needs a copy of x.
bool folding_pays(const device_conv &c, bool is_copied_anyway) {
    const int64_t pixel = round_up(c.cg * bytes_of(c.product.a.codes.type), 16),
                  taps = c.axis[WIDTH].taps;
    double blocks = static_cast<double>(taps * div_up(pixel, 128)) +
                    (pixel % 128 ? PARTIAL_BLOCK_COST * static_cast<double>(taps) : 0);
    if (!c.is_gradient && c.kg <= 64)
        blocks = std::min(blocks, MMA_BLOCK_COST * static_cast<double>(taps * pixel) / 128);
    const double saved = (blocks - static_cast<double>(div_up(taps * pixel, 128))) *
                         static_cast<double>(pixels_of(c) * (taps_of(c) / taps)) *
                         std::max(LEAST_BLOCK_TIME, BLOCK_TIME_OF_AN_OUTPUT *
                                                        static_cast<double>(round_up(c.kg, 64)));
    const double copying =
        COPY_START_TIME +
        BYTE_COPY_TIME * static_cast<double>(pixel * pixels_of(c, &device_axis::in));
    return div_up(taps * pixel, 128) < taps * div_up(pixel, 128) &&
           (is_copied_anyway || saved > copying);
}

bool overhangs(const device_axis &a) {
    return a.pad || (a.out - 1) * a.stride + (a.taps - 1) * a.dilation >= a.in;
}

} // namespace

bool image_is_vectorisable(const device_conv &c, const device_matrix &m, int64_t channels,
                           int64_t device_axis::*size) {
    return channels * bytes_of(m.type) % 16 == 0 && is_aligned(m, m.column,
                                                               {{c.groups, m.batch[0]},
                                                                {c.axis[0].*size, m.row},
                                                                {c.axis[1].*size, m.batch[1]},
                                                                {c.axis[2].*size, m.batch[2]},
                                                                {c.axis[3].*size, m.batch[3]}});
}

bool filter_is_vectorisable(const plan &x, device_matrix &w) {
    const device_conv &c = x.c;
    const auto suits = [&](int64_t dense, std::array<int64_t, 2> other) {
        return is_aligned(w, dense,
                          {other,
                           {c.groups, w.batch[0]},
                           {c.axis[0].taps, w.batch[1]},
                           {c.axis[1].taps, w.batch[2]},
                           {c.axis[2].taps, w.batch[3]}});
    };
    const bool takes_mn_major = is_half(w.type) && c.kg > 1 &&
                                (x.how == method::HALO || x.how == method::PIPELINE ||
                                 (x.how == method::MMA && c.cg % 64 == 0 && c.kg % 8 == 0));
    return (suits(w.row, {c.kg, w.column}) || (takes_mn_major && suits(w.column, {c.cg, w.row}))) &&
           join_taps(c, w);
}

bool is_planar_gradient(const device_conv &c) {
    bool suits = c.is_gradient;
    for (const device_axis &a : c.axis)
        suits &= a.taps == 1 && a.stride == 1 && !a.pad && a.in == a.out;
    device_conv plane = c;
    plane.axis[ITEM].out = 1;
    for (auto [m, channels] : {std::pair{c.product.a.codes, c.cg}, {c.product.b.codes, c.kg}})
        suits &=
            pixels_of(plane) > 1 && join_pixels(plane, &device_axis::out, m) &&
            is_aligned(
                m, m.row,
                {{channels, m.column}, {c.groups, m.batch[0]}, {c.axis[ITEM].in, m.batch[ITEM]}});
    return suits;
}

void plan_padded_filter(const device_conv &given, plan &x) {
    const halo_plan &h = x.halo;
    device_matrix &w = x.c.product.b.codes;
    x.filter_rows = int64_t{h.column_tiles.by} * h.columns;
    copy_filter(x, given.cg, h.blocks * h.pixel_bytes / bytes_of(w.type));
    if (x.c.groups < given.groups) {
        const device_matrix &from = given.product.b.codes;
        x.copies[1].p.block_size = given.kg;
        x.copies[1].p.block_step = from.batch[0] - given.kg * from.column;
    }
    join_taps(x.c, w);
}

void plan_copy_of_dy(plan &x) {
    const int64_t in_piece = 16 / bytes_of(x.c.product.b.codes.type);
    copy_image(x, 1, x.c.kg, round_up(x.c.kg, in_piece), &device_axis::out, 0);
}

// Where it is folded, a line of taps becomes the channels of an image whose pixels overlap.
void plan_copies(plan &x) {
    device_conv &c = x.c;
    device_product &p = c.product;
    device_axis &across = c.axis[WIDTH];
    const int64_t bytes = bytes_of(p.a.codes.type), channels = c.cg;
    const bool pipeline = x.how == method::PIPELINE, pairs = across.stride % 2 == 0;
    const bool is_in_place = image_is_vectorisable(c, p.a.codes, channels, &device_axis::in);
    device_phase only;
    const bool folds =
        x.how != method::HALO && c.groups == 1 && across.taps > 1 && across.dilation == 1 &&
        (!c.transposed || across.stride == 1) && is_one_phase(c, only) &&
        (pipeline ? channels * bytes <= MOST_FOLDED_BYTES || folding_pays(c, !is_in_place)
                  : channels * bytes <= MOST_FOLDED_MMA_BYTES && pairs &&
                        (c.is_gradient || across.taps % 2 == 0));
    if (folds)
        c = only.conv;
    const int64_t pitch = round_up(channels, (folds && pairs ? 8 : 16) / bytes);
    // The halo kernel fills its own padding, and has its own sums.
    const bool has_x_zero = p.a.zero.data && x.how != method::HALO;
    const int padded =
        has_x_zero && std::any_of(c.axis, c.axis + ITEM, overhangs) ? ITEM : int{folds};
    if (pipeline && !c.is_gradient && !p.a.zero.data &&
        round_up(c.kg, 64) - c.kg >= FEWEST_PADDED_ROWS &&
        pixels_of(c, c.transposed ? &device_axis::in : &device_axis::out) * taps_of(c) *
                div_up(channels * bytes, 128) >=
            LEAST_PADDED_WORK)
        x.filter_rows = round_up(c.kg, 64);
    if (padded || !is_in_place || (c.groups > 1 && p.a.codes.batch[0] != channels * bytes))
        copy_image(x, 0, channels, pitch, &device_axis::in, padded);
    if (c.is_gradient && !(image_is_vectorisable(c, p.b.codes, c.kg, &device_axis::out) &&
                           join_pixels(c, &device_axis::out, p.b.codes)))
        plan_copy_of_dy(x);
    if (!c.is_gradient && x.how != method::HALO &&
        (x.filter_rows || folds || has_x_zero || p.b.zero.data || pitch != channels ||
         !filter_is_vectorisable(x, p.b.codes)))
        copy_filter(x, channels, pitch);
    if (has_x_zero)
        x.filter_sums_offset = x.reserve(4 * c.groups * c.kg);
    if (p.b.zero.data) {
        x.window_sums_offset = x.reserve(4 * c.groups * pixels_of(c));
        x.ones_offset = x.reserve(c.groups * p.b.codes.column + 1);
    }
    // mma.sync reads a piece whole, so a gradient's line of taps may have one more, which is
    // dropped.
    c.cg = !folds     ? pitch
           : pipeline ? pitch * across.taps
                      : round_up(pitch * across.taps, 16 / bytes);
    x.parts.tap_pitch = pipeline && !folds ? round_up(pitch, 64) : pitch;
    x.parts.line_pitch = !folds     ? across.taps * x.parts.tap_pitch
                         : pipeline ? round_up(c.cg, 64)
                                    : c.cg;
    if (folds) {
        p.a.codes.row *= across.stride;
        across = {across.out, across.out, 1, 1, 1, 0};
    }
    if (!c.is_gradient && x.copies[1].is_needed)
        join_taps(c, p.b.codes);
}

void plan_result(plan &x) {
    const device_conv &c = x.c;
    device_matrix &out = x.c.product.out.codes;
    const int bytes = bytes_of(out.type);
    const int64_t channels = c.groups * c.kg;
    padding p = {{}, out.data, nullptr,     bytes, {channels, 1}, {channels, 1},
                 {}, {bytes},  {out.column}};
    int64_t size = round_up(channels * bytes, 16);
    for (int i = 0; i < AXES; size *= c.axis[i++].out) {
        p.size[i + 2] = p.valid[i + 2] = c.axis[i].out;
        p.stride[i + 2] = size;
        p.to_stride[i + 2] = image_stride(&out, i);
    }
    if (!is_turned(p) || x.bytes + round_up(size, SCRATCH_ALIGNMENT) > x.room)
        return;
    x.result = {p, x.reserve(size), true};
    out = {nullptr,
           p.stride[2],
           bytes,
           {c.kg * bytes, p.stride[3], p.stride[4], p.stride[5]},
           out.type};
}
