// Reduces a convolution's phases and its epilogue to what the fast kernels are given.
#include "backends/cuda/conv/windows.cuh"

#include <utility>

bool describe_windows(const device_conv &c, windows &w) {
    w = {};
    w.cells = static_cast<int>(c.axis[ITEM].out);
    w.phases = 1;
    for (int i = 0, entries = 0, pitch = 1; i < 3; pitch *= static_cast<int>(c.axis[i++].taps)) {
        device_conv alone = c;
        for (int other = 0; other < 3; other++)
            alone.axis[other] = other == i ? c.axis[i] : device_axis{1, 1, 1, 1, 1, 0};
        int64_t low = INT32_MAX, high = INT32_MIN, pads[windows::MOST_REMAINDERS];
        window_axis &a = w.axis[i];
        int count = 0;
        for (device_phase phase; mla_conv_phase(&alone, count, &phase); count++) {
            const device_axis &own = phase.conv.axis[i];
            if (entries + count == windows::MOST_REMAINDERS || phase.first_tap[i] > INT16_MAX)
                return false;
            const bool has_taps = phase.conv.product.k;
            w.entry[entries + count] = {
                divisor(own.taps), static_cast<int16_t>(has_taps ? phase.first_tap[i] : -1), 0};
            pads[count] = own.pad;
            low = has_taps ? std::min(low, -own.pad) : low;
            high = has_taps ? std::max(high, (own.taps - 1) * own.dilation - own.pad) : high;
            if (count)
                continue;
            a.cells = divisor(own.out);
            a.stride = static_cast<int>(own.stride);
            a.dilation = static_cast<int>(own.dilation);
            a.tap_step = static_cast<int>(phase.tap_step[i]) * pitch;
        }
        if (low > high || (c.transposed && high - low > INT16_MAX))
            return false;
        for (int j = 0; j < count; j++)
            if (axis_taps &own = w.entry[entries + j]; own.first >= 0)
                own.offset = static_cast<int16_t>(-pads[j] - low);
        a.remainders = divisor(count);
        a.in = static_cast<int>(c.axis[i].in);
        a.out = static_cast<int>(c.axis[i].out);
        a.period = count;
        a.before = static_cast<int>(-low);
        a.span = static_cast<int>(high - low + 1);
        a.tap_pitch = pitch;
        a.first_entry = entries;
        entries += count;
        w.cells *= static_cast<int>(a.cells.by);
        w.phases *= count;
    }
    return true;
}

// Returns whether the bias has only a value for each channel.
static bool take_simple_part(const device_conv &c, simple_epilogue &e) {
    const device_product &p = c.product;
    const device_operand &term = p.c.codes.data ? p.c : p.addend;
    bool suits = !p.bias.scale.data && !p.bias.zero.data;
    for (int i = 0; i < AXES; i++)
        suits &= !p.bias.codes.data || c.axis[i].out == 1 || !image_stride(&p.bias.codes, i);
    e = {p.bias.codes,
         term.codes,
         !p.c.codes.data,
         p.activation,
         static_cast<float>(p.alpha),
         static_cast<float>(p.beta),
         static_cast<float>(p.low),
         static_cast<float>(p.high)};
    return suits;
}

bool simplify_epilogue(const device_conv &c, simple_epilogue &e) {
    const device_product &p = c.product;
    const mulacc_type type = p.out.codes.type;
    return take_simple_part(c, e) && p.accumulator == MULACC_F32 &&
           (type == MULACC_F32 || is_half(type)) && !(p.c.codes.data && p.addend.codes.data) &&
           (!e.term.data || e.term.type == type) && !p.c.scale.data && !p.addend.scale.data;
}

bool simplify_code_epilogue(const device_conv &c, code_epilogue &e) {
    const device_product &p = c.product;
    const mulacc_type type = p.out.codes.type;
    bool suits = take_simple_part(c, e) && !e.term.data && type != MULACC_TF32 &&
                 (type != MULACC_S32 || (p.alpha == 1 && !e.bias.data && !e.activation));
    for (const device_matrix &m : {p.out.scale, p.out.zero}) {
        suits &= !m.data || c.groups * c.kg == 1 || (!m.column && !m.batch[0]);
        for (int i = 0; i < AXES; i++)
            suits &= !m.data || c.axis[i].out == 1 || !image_stride(&m, i);
    }
    e.x_scale = p.a.scale;
    e.w_scale = p.b.scale;
    e.out = p.out;
    e.sums_alpha = std::exchange(e.alpha, 1);
    return suits;
}
