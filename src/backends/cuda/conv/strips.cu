// Says which layers the strip kernels take, and chooses the length of their strips.
#include "backends/cuda/conv/strips.cuh"

namespace {

// A strip's start costs as much as this many rows of inputs, forward and for a gradient. They were
// fitted on an H200.
constexpr int START_ROWS[] = {3, 5};

// The kernels move `unit` bytes of channels at a time.
bool describe_image(const device_conv &c, const device_matrix &m, bool is_input, int unit,
                    strip_image &image) {
    const int64_t bytes = bytes_of(m.type), in_group = is_input ? c.cg : c.kg;
    uint64_t bits = reinterpret_cast<uintptr_t>(m.data);
    int64_t stride[AXES];
    double reach = 0;
    for (int i = 0; i < AXES; i++) {
        const device_axis &a = c.axis[i];
        const int64_t size = is_input ? a.in : a.out;
        bits |= stride[i] = size > 1 ? image_stride(&m, i) : 0;
        reach += i == ITEM ? 0
                           : std::abs(static_cast<double>(stride[i])) *
                                 static_cast<double>(size + std::abs(a.pad) + 32 * a.dilation);
    }
    image = {m.data,
             stride[ITEM],
             static_cast<int>(stride[WIDTH]),
             static_cast<int>(stride[HEIGHT]),
             static_cast<int>(stride[WIDTH] * c.axis[WIDTH].dilation),
             static_cast<int>(stride[HEIGHT] * c.axis[HEIGHT].dilation)};
    return (in_group == 1 || m.column == bytes) &&
           (c.groups == 1 || m.batch[0] == in_group * bytes) && bits % unit == 0 &&
           reach < INT32_MAX;
}

// Returns false if 32 bits cannot find each weight.
bool describe_filter(const device_conv &c, strip_filter &filter) {
    const device_matrix &w = c.product.b.codes;
    double reach = 0;
    const auto narrowed = [&](int64_t size, int64_t stride) {
        reach += std::abs(static_cast<double>(stride)) * static_cast<double>(size - 1);
        return size > 1 ? static_cast<int>(stride) : 0;
    };
    filter = {w.data,
              narrowed(c.groups, w.batch[0]),
              narrowed(c.kg, w.column),
              narrowed(c.cg, w.row),
              narrowed(c.axis[WIDTH].taps, w.batch[1]),
              narrowed(c.axis[HEIGHT].taps, w.batch[2]),
              w.type == MULACC_F32};
    return reach < INT32_MAX;
}

// Says whether there is a kernel for the filter's shape.
bool find_shape(const device_conv &c, bool is_depthwise, strip_plan &x) {
    const device_axis &across = c.axis[WIDTH], &down = c.axis[HEIGHT], &deep = c.axis[DEPTH_AXIS];
    if (deep.in != 1 || deep.out != 1 || deep.taps != 1 || deep.pad || across.taps != down.taps ||
        across.stride != down.stride ||
        (across.stride != 1 && (across.stride != 2 || across.dilation != 1 || down.dilation != 1)))
        return false;
    x.taps = static_cast<int>(across.taps);
    x.stride = static_cast<int>(across.stride);
    return x.taps == MMA_TAPS || (is_depthwise && (x.taps == 5 || (x.taps == 7 && x.stride == 1)));
}

// The units are about equal, and start on a 32-byte sector.
void divide_depthwise(int bytes, strip_plan &x) {
    const int pixel = x.p.outputs * bytes, own = channels_of_thread(x.taps, bytes) * bytes;
    const int most = MOST_LANES * own;
    const int unit = std::min(round_up(div_up(pixel, div_up(pixel, most)), 32), pixel);
    x.p.units = divisor(div_up(pixel, unit));
    x.lanes = unit / own;
    x.teams = STRIP_THREADS / x.lanes;
}

// Returns false if a band depends on more inputs than a warp can hold the weights of.
bool divide_bands(const device_conv &c, int bytes, strip_plan &x) {
    const int bands = div_up(x.p.outputs, BAND);
    int steps = 0;
    for (int band = 0; band < bands; band++)
        steps = std::max(steps, steps_of_band(band, x.p.outputs, static_cast<int>(c.cg),
                                              static_cast<int>(c.kg), 32 / bytes)
                                    .y);
    x.steps = std::min(steps, 2);
    x.p.sets = divisor(div_up(steps, x.steps));
    x.p.units = divisor(int64_t{bands} * x.p.sets.by);
    x.lanes = 32;
    x.teams = STRIP_THREADS / 32;
    return c.is_gradient ? bytes == 2 : steps == x.steps;
}

strip_axis axis_of(const device_axis &a, int64_t length) {
    return {
        static_cast<int>(a.in),  static_cast<int>(a.out),
        static_cast<int>(a.pad), static_cast<int>(length),
        divisor(a.dilation),     divisor(a.dilation * div_up(div_up(a.out, a.dilation), length))};
}

// Long strips read few rows twice, and short ones fill the last wave of blocks. A gradient has one
// wave, whose blocks take several tasks each.
void choose_rows(const gpu &on, const device_conv &c, strip_plan &x) {
    const device_axis &down = c.axis[HEIGHT];
    const int64_t rows = div_up(down.out, down.dilation), units = x.p.units.by;
    const int64_t slots = int64_t{on.sm_count} * strip_blocks(x.taps, x.steps, bytes_of(x.type));
    const int64_t at_once = std::max<int64_t>(slots / units, 1);
    const auto blocks_for = [&](int64_t length) {
        return div_up(x.p.abreast.by * down.dilation * div_up(rows, length), x.teams);
    };
    int64_t best = 0, least = INT64_MAX;
    for (int64_t runs = 1; runs <= rows; runs += 1 + runs / 8) {
        const int64_t length = div_up(rows, runs), blocks = blocks_for(length);
        const int64_t rounds =
            c.is_gradient ? div_up(blocks, at_once) : div_up(blocks * units, slots);
        const int64_t cost =
            rounds * ((length - 1) * x.stride + x.taps + START_ROWS[c.is_gradient]);
        if (cost < least) {
            least = cost;
            best = length;
        }
    }
    const int64_t blocks = blocks_for(best);
    x.p.down = axis_of(down, best);
    x.p.tasks = static_cast<int>(x.p.abreast.by * x.p.down.strips.by);
    x.parts = static_cast<int>(c.is_gradient ? div_up(blocks, div_up(blocks, at_once)) : blocks);
}

} // namespace

bool plan_strips(const gpu &on, const device_conv &whole, bool is_padded, strip_plan &x) {
    device_phase only;
    if (!is_one_phase(whole, only))
        return false;
    const device_conv &c = only.conv;
    const device_product &p = c.product;
    const mulacc_type type = p.a.codes.type;
    const int bytes = bytes_of(type);
    const bool is_depthwise = c.cg == 1 && c.kg == 1;
    x = {};
    x.p.rounds = p.rounds_to_tf32 && bytes == 4;
    const bool are_codes = p.accumulator == MULACC_S32;
    code_epilogue of_codes;
    if (!(are_codes ? is_depthwise && c.axis[WIDTH].taps < 7 && is_byte(p.out.codes.type) &&
                          simplify_code_epilogue(c, of_codes)
                    : !p.reproducible && p.accumulator == MULACC_F32 && p.a.codes.data &&
                          has_narrow_types(c) && (is_depthwise || bytes == 2 || x.p.rounds)) ||
        !find_shape(c, is_depthwise, x) || c.axis[WIDTH].dilation > c.axis[WIDTH].out ||
        c.axis[HEIGHT].dilation > c.axis[HEIGHT].out)
        return false;
    x.p.items = static_cast<int>(c.axis[ITEM].out);
    x.p.inputs = static_cast<int>(c.groups * c.cg);
    x.p.outputs = static_cast<int>(c.groups * c.kg);
    x.p.cg = divisor(c.cg);
    x.p.kg = divisor(c.kg);
    x.type = type;
    if (!is_depthwise && !divide_bands(c, bytes, x))
        return false;
    const int y_unit = (is_depthwise ? channels_of_thread(x.taps, bytes) : 2) * bytes;
    const int x_unit = is_depthwise ? y_unit : (c.is_gradient ? 4 : 8) * x.steps;
    if (x.p.inputs * bytes % x_unit || (x.p.outputs + is_padded) * bytes % y_unit ||
        !describe_image(c, p.a.codes, true, x_unit, x.p.x) ||
        !describe_image(c, c.is_gradient ? p.b.codes : p.out.codes, false, y_unit, x.p.y))
        return false;
    if (!c.is_gradient && !describe_filter(c, x.p.w))
        return false;
    if (!c.is_gradient && !are_codes &&
        !(p.out.codes.type == type && simplify_epilogue(c, x.e) &&
          (!x.e.term.data || describe_image(c, x.e.term, false, y_unit, x.p.term))))
        return false;
    if (is_depthwise)
        divide_depthwise(bytes, x);
    x.p.across = axis_of(c.axis[WIDTH], STRIP);
    x.p.abreast = divisor(div_up(int64_t{x.p.across.strips.by} * x.p.items, is_depthwise ? 1
                                                                            : c.is_gradient
                                                                                ? GRADIENT_STRIPS
                                                                                : FORWARD_STRIPS));
    choose_rows(on, c, x);
    return int64_t{x.parts} * x.p.units.by <= 1 << 30;
}
