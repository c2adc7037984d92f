// Chooses how a convolution or its gradient runs, and enqueues its kernels.
#include "backends/cuda/conv/conv.cuh"
#include "backends/cuda/operators.cuh"

#include <array>
#include <numeric>

namespace {

// Groups with at most this many channels each way would leave a Tensor Core's tile nearly empty.
constexpr int MOST_DIRECT_CHANNELS = 8;
// These are the ranges of the fields of an im2col tensor map with two spatial axes.
constexpr int TMA_LONGEST_STRIDE = 8, TMA_FARTHEST_OFFSET = 127;
// A pixel of at most this many bytes would fill a quarter of a block, so its taps are folded in.
constexpr int MOST_FOLDED_BYTES = 32;

// A filter's gradient is split along the pixels until there is enough work to fill a GPU. These
// estimates suit an H100, with its 132 SMs of 2048 threads. They are constants so that a
// reproducible gradient does not depend on the GPU.
constexpr int MOST_PIPELINE_PARTS = 132, MOST_DIRECT_PARTS = 1024;
constexpr int WANTED_DIRECT_THREADS = 1 << 18, WANTED_TILES = 512;

enum class method { PIPELINE, DOUBLES, DIRECT, ANY };

// This is a copy of x, or of the filter or dy, in the form that a fast kernel reads.
struct copy {
    padding p;
    int64_t offset; // in scratch
    bool is_needed;
};

struct plan {
    method how;
    instruction kind;
    device_conv c; // as the kernels see it
    copy copies[2];
    int64_t line_sums_offset, partial_offset, bytes;
    bool needs_line_sums; // of each filter, for x's zero point
    split parts;
    tiling tiles;

    int64_t reserve(int64_t size) {
        bytes += round_up(size, SCRATCH_ALIGNMENT);
        return bytes - round_up(size, SCRATCH_ALIGNMENT);
    }
};

// Numbers a phase's taps in the whole filter, whose taps along the width are adjacent.
tap_choice taps_in(const device_conv &whole, const device_phase &phase) {
    const int64_t across = whole.axis[WIDTH].taps;
    return {static_cast<int>(phase.first_tap[WIDTH] + phase.first_tap[HEIGHT] * across),
            {static_cast<int>(phase.tap_step[WIDTH]),
             static_cast<int>(phase.tap_step[HEIGHT] * across)},
            static_cast<int>(taps_of(whole))};
}

// TMA's im2col mode limits the strides, and the corners and offsets of the windows.
bool suits_tma(const device_conv &whole) {
    const device_axis &deep = whole.axis[DEPTH_AXIS];
    if (deep.in != 1 || deep.out != 1 || deep.taps != 1 || deep.pad ||
        std::max(whole.axis[WIDTH].stride, whole.axis[HEIGHT].stride) > TMA_LONGEST_STRIDE)
        return false;
    device_phase phase;
    for (int64_t index = 0; mla_conv_phase(&whole, index, &phase); index++)
        for (const device_axis &a : {phase.conv.axis[WIDTH], phase.conv.axis[HEIGHT]})
            if (std::max({std::abs(a.pad), std::abs((a.out - 1) * a.stride - a.pad - a.in + 1),
                          (a.taps - 1) * a.dilation}) > TMA_FARTHEST_OFFSET)
                return false;
    return true;
}

bool has_few_channels(const device_conv &c) { return std::max(c.cg, c.kg) <= MOST_DIRECT_CHANNELS; }

method method_of(const device_conv &c, const session &s) {
    const device_product &p = c.product;
    const mulacc_type a = p.a.codes.type, b = p.b.codes.type;
    const bool integers = p.accumulator == MULACC_S32;
    if (!p.k || (c.is_gradient && !p.a.codes.data) || (has_few_channels(c) && !p.rounds_to_tf32))
        return method::DIRECT;
    if (integers ? p.b.zero.data || (p.a.zero.data && c.transposed) : p.reproducible || a != b)
        return method::ANY;
    if (!integers && !is_half(a) && !p.rounds_to_tf32)
        return s.has_fast_f64() ? method::DOUBLES : method::ANY;
    // A block that ran on into the next group would let its NaNs through.
    const bool fits = c.is_gradient ? is_half(a) : c.groups == 1 || c.cg * bytes_of(a) % 128 == 0;
    return fits && s.has_wgmma() && suits_tma(c) ? method::PIPELINE : method::ANY;
}

bool is_aligned(const device_matrix &m, int64_t dense,
                std::initializer_list<std::array<int64_t, 2>> axes) {
    bool all = reinterpret_cast<uintptr_t>(m.data) % 16 == 0 && dense == bytes_of(m.type);
    for (const auto &[size, stride] : axes)
        all &= size == 1 || (stride > 0 && stride % 16 == 0 && stride < TMA_STRIDE_LIMIT);
    return all;
}

bool image_is_vectorisable(const device_conv &c, const device_matrix &m, int64_t channels,
                           int64_t device_axis::*size) {
    return channels * bytes_of(m.type) % 16 == 0 && is_aligned(m, m.column,
                                                               {{c.groups, m.batch[0]},
                                                                {c.axis[0].*size, m.row},
                                                                {c.axis[1].*size, m.batch[1]},
                                                                {c.axis[2].*size, m.batch[2]},
                                                                {c.axis[3].*size, m.batch[3]}});
}

// Plans a copy with these sizes, and returns its strides.
std::array<int64_t, 6> plan_copy(plan &x, int which, const padding &p) {
    std::array<int64_t, 6> strides = {p.bytes};
    for (int i = 1; i < 6; i++)
        strides[i] = strides[i - 1] * p.size[i - 1];
    x.copies[which] = {p, x.reserve(strides[5] * p.size[5]), true};
    return strides;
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
                 {m.column, m.batch[0]}};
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
    const auto to = plan_copy(x, which, p);
    m = {m.data, to[2], to[0], {to[1], to[3], to[4], to[5]}, m.type};
}

void copy_filter(plan &x, int64_t channels, int64_t pitch) {
    const device_conv &c = x.c;
    device_matrix &w = x.c.product.b.codes;
    const int64_t across = c.axis[0].taps, down = c.axis[1].taps, deep = c.axis[2].taps;
    const auto to = plan_copy(x, 1,
                              {{},
                               nullptr,
                               w.data,
                               bytes_of(w.type),
                               {pitch, pitch * bytes_of(w.type) % 16 ? round_up(across, 2) : across,
                                down, deep, c.kg, c.groups},
                               {channels, across, down, deep, c.kg, c.groups},
                               {},
                               {w.row, w.batch[1], w.batch[2], w.batch[3], w.column, w.batch[0]}});
    w = {w.data, to[0], to[4], {to[5], to[1], to[2], to[3]}, w.type};
}

// Also makes batch[1] the stride between any two taps in a row, if there is one.
bool filter_is_vectorisable(const plan &x, device_matrix &w) {
    const device_conv &c = x.c;
    const int64_t across = c.axis[0].taps, down = c.axis[1].taps;
    const auto suits = [&](int64_t dense, std::array<int64_t, 2> other) {
        return is_aligned(w, dense,
                          {other,
                           {c.groups, w.batch[0]},
                           {across, w.batch[1]},
                           {down, w.batch[2]},
                           {c.axis[2].taps, w.batch[3]}});
    };
    if (x.how == method::DOUBLES)
        return suits(w.row, {c.kg, w.column});
    return (across == 1 || down == 1 || w.batch[2] == across * w.batch[1]) &&
           (suits(w.row, {c.kg, w.column}) ||
            (is_half(w.type) && c.kg > 1 && suits(w.column, {c.cg, w.row})));
}

// Says whether one stride leads through all of dy's pixels, and if so makes it the row stride.
bool pixels_run_on(const device_conv &c, device_matrix &dy) {
    int64_t pixels = 1, stride = 16;
    bool all = true;
    for (int i = 0; i < AXES; pixels *= c.axis[i++].out) {
        stride = pixels == 1 && c.axis[i].out > 1 ? image_stride(&dy, i) : stride;
        all &= c.axis[i].out == 1 || image_stride(&dy, i) == pixels * stride;
    }
    dy.row = all ? stride : dy.row;
    return all;
}

// With a few channels, a line of taps becomes the channels of an image whose pixels overlap.
void plan_copies(plan &x) {
    device_conv &c = x.c;
    device_product &p = c.product;
    device_axis &across = c.axis[WIDTH];
    const int64_t bytes = bytes_of(p.a.codes.type), channels = c.cg;
    const bool pipeline = x.how == method::PIPELINE;
    const bool folds = pipeline && !c.transposed && c.groups == 1 && across.taps > 1 &&
                       across.dilation == 1 && channels * bytes <= MOST_FOLDED_BYTES;
    const int64_t pitch = round_up(channels, (folds && across.stride % 2 == 0 ? 8 : 16) / bytes);
    const auto overhangs = [](const device_axis &a) {
        return a.pad || (a.out - 1) * a.stride + (a.taps - 1) * a.dilation >= a.in;
    };
    const int padded =
        p.a.zero.data && (overhangs(across) || overhangs(c.axis[HEIGHT])) ? 2 : folds;
    x.needs_line_sums = p.a.zero.data;
    if (padded || !image_is_vectorisable(c, p.a.codes, channels, &device_axis::in) ||
        (c.groups > 1 && p.a.codes.batch[0] != channels * bytes))
        copy_image(x, 0, channels, pitch, &device_axis::in, padded);
    if (c.is_gradient && !(image_is_vectorisable(c, p.b.codes, c.kg, &device_axis::out) &&
                           (!pipeline || pixels_run_on(c, p.b.codes))))
        copy_image(x, 1, c.kg, round_up(c.kg, 16 / bytes), &device_axis::out, 0);
    if (!c.is_gradient &&
        (folds || x.needs_line_sums || pitch != channels || !filter_is_vectorisable(x, p.b.codes)))
        copy_filter(x, channels, pitch);
    if (x.needs_line_sums)
        x.line_sums_offset = x.reserve(4 * c.groups * c.kg);
    c.cg = folds ? pitch * across.taps : pitch;
    x.parts.tap_pitch = pipeline && !folds ? round_up(pitch, 64) : pitch;
    x.parts.line_pitch = folds ? round_up(c.cg, 64) : across.taps * x.parts.tap_pitch;
    if (folds) {
        p.a.codes.row *= across.stride;
        across = {across.out, across.out, 1, 1, 1, 0};
    }
    if (pipeline && !c.is_gradient && across.taps == 1)
        p.b.codes.batch[1] = p.b.codes.batch[2];
}

workload workload_of(const device_conv &c, instruction kind) {
    const int64_t blocks = div_up(c.cg * bytes_of(c.product.a.codes.type), 128) * taps_of(c);
    if (c.is_gradient)
        return {c.kg, 64 * blocks, div_up(pixels_of(c), 64), c.groups,
                0,    kind,        MOST_PIPELINE_PARTS,      false};
    return {pixels_of(c), c.kg, blocks, c.groups, 0, kind, 1, true};
}

// Only the pipeline's split depends on the GPU, and that is never `reproducible`.
void plan_split(plan &x) {
    const device_conv &c = x.c;
    split &p = x.parts;
    const int64_t pixels = pixels_of(c), bytes = bytes_of(c.product.accumulator);
    p.columns = p.line_pitch * c.axis[1].taps * c.axis[2].taps;
    if (!c.product.k)
        return;
    const int64_t wanted =
        x.how == method::PIPELINE ? x.tiles.parts
        : x.how == method::DIRECT
            ? std::min<int64_t>(div_up(WANTED_DIRECT_THREADS, c.groups * c.kg * p.columns),
                                MOST_DIRECT_PARTS)
            : div_up(WANTED_TILES, c.groups * div_up(c.kg, 64) * div_up(p.columns, 64));
    p.chunk = round_up(div_up(pixels, wanted), 64);
    p.parts = static_cast<int>(div_up(pixels, p.chunk));
    const int64_t pitch = round_up(p.columns * bytes, 16);
    p.partial = {
        nullptr, pitch, bytes, {c.groups * c.kg * pitch, c.kg * pitch}, c.product.accumulator};
    x.partial_offset = x.reserve(p.parts * p.partial.batch[0]);
}

plan choose(const device_conv &c, const session &s) {
    const device_product &p = c.product;
    plan x = {method_of(c, s),
              p.accumulator == MULACC_S32    ? instruction::INTEGER
              : p.rounds_to_tf32             ? instruction::TF32
              : p.a.codes.type == MULACC_F16 ? instruction::F16
                                             : instruction::BF16,
              c,
              {},
              0,
              0,
              0,
              false,
              {},
              {}};
    x.parts.tap_pitch = c.cg;
    x.parts.line_pitch = c.cg * c.axis[WIDTH].taps;
    if (x.how == method::PIPELINE || x.how == method::DOUBLES)
        plan_copies(x);
    if (x.how == method::PIPELINE)
        x.tiles = choose_tiling(*s.on, workload_of(x.c, x.kind));
    if (c.is_gradient)
        plan_split(x);
    return x;
}

mulacc_status run_phase(const session &s, const plan &x, const device_conv &c, tap_choice taps,
                        const device_matrix line_sums[2]) {
    device_conv joined = c;
    const bool direct = x.how == method::DIRECT || !c.product.k;
    int64_t size[AXES] = {c.axis[WIDTH].out};
    if (!direct)
        mla_merge_conv_axes(&joined, false, size);
    joined.product.m = pixels_of(c);
    joined.product.n = c.kg;
    epilogue e = epilogue_of(joined.product, line_sums, s.on->faults);
    e.line = size[0];
    for (int i = 0; i < 3; i++)
        e.fold[i] = divisor(size[i]);
    if (direct)
        return run_direct(s, c, e);
    if (x.how != method::PIPELINE)
        return run_gathered(s, c, x.how == method::DOUBLES, nullptr, e);
    const tiling how = x.c.transposed ? choose_tiling(*s.on, workload_of(c, x.kind)) : x.tiles;
    return run_conv_pipeline(s, c, x.c.product.b.codes, taps, x.kind, how, nullptr, e);
}

mulacc_status run(session &s, const device_conv &given, plan &x) {
    device_conv &c = x.c;
    char *scratch = nullptr;
    if (x.bytes)
        TRY(s.borrow(x.bytes, &scratch));
    for (int i = 0; i < 2; i++)
        if (copy &one = x.copies[i]; one.is_needed) {
            (i ? c.product.b : c.product.a).codes.data = one.p.to = scratch + one.offset;
            TRY(pad_copy(s, one.p));
        }
    if (c.is_gradient) {
        x.parts.partial.data = scratch + x.partial_offset;
        const epilogue e = identity_epilogue(c.kg, x.parts.columns, x.parts.partial);
        if (c.product.k)
            TRY(x.how == method::PIPELINE
                    ? run_conv_pipeline(s, c, c.product.b.codes, {}, x.kind, x.tiles, &x.parts, e)
                : x.how == method::DIRECT
                    ? run_direct_gradient(s, c, x.parts)
                    : run_gathered(s, c, x.how == method::DOUBLES, &x.parts, e));
        return reduce_split_gradient(s, given, x.parts);
    }
    const device_matrix line_sums[2] = {
        {},
        {x.needs_line_sums ? scratch + x.line_sums_offset : nullptr, 0, 4, {4 * c.kg}, MULACC_S32}};
    if (const device_matrix &w = c.product.b.codes; x.needs_line_sums) {
        const int one[] = {1, 1};
        TRY(sum_lines(s, {{w.data, w.column, 1, {}, w.type}, c.groups * c.kg, false},
                      line_sums[1].data, w.column, one));
    }
    device_phase phase;
    for (int64_t index = 0; mla_conv_phase(&c, index, &phase); index++)
        TRY(run_phase(s, x, phase.conv, taps_in(c, phase), line_sums));
    return MULACC_OK;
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

mulacc_status run_conv(session &s, const device_conv &conv, mulacc_choice *choice) {
    if (is_too_large(conv))
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "on the cuda back end, a convolution's operands must have under "
                    "2^31 elements and 2^30 pixels; split the batch");
    if (device_product p; !has_few_channels(conv) && mla_conv_as_product(&conv, &p)) {
        TRY(run_gemm(s, p, choice));
        choice->method = "pointwise";
        return MULACC_OK;
    }
    plan x = choose(conv, s);
    *choice = {sizeof *choice, 1,
               x.bytes ? static_cast<uint64_t>(x.bytes + SCRATCH_ALIGNMENT - 1) : 0,
               x.how == method::PIPELINE  ? PIPELINE_TILES[x.tiles.tile].name
               : x.how == method::DOUBLES ? DOUBLE_TILES[1].name
               : x.how == method::DIRECT  ? "fma_direct"
               : suits_wmma(conv.product) ? "mma_simple"
                                          : "fma_simple",
               x.how == method::DIRECT ? "direct" : "implicit"};
    return s.call.runs ? run(s, conv, x) : MULACC_OK;
}
