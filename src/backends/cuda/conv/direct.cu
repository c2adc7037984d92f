// These are convolution's kernels that need no tile: depthwise and narrow groups, copies, and the
// last step of a filter's gradient.
#include "backends/cuda/conv/gather.cuh"

namespace {

constexpr int THREADS = 256, EACH = 8;

DEVICE int64_t thread_number() { return blockIdx.x * int64_t{THREADS} + threadIdx.x; }

// With T void, the type is not known until it runs.
template <class V, class T> DEVICE V element(const char *data, mulacc_type type, int64_t offset) {
    if constexpr (std::is_void_v<T>)
        return load_one<V>(data, type, offset);
    else
        return value_of<V>(*reinterpret_cast<const T *>(data + offset));
}

struct direct {
    device_operand x, w;
    struct {
        int in, taps, stride, dilation, pad;
    } axis[3];
    divisor kg, channels, pieces, height, depth;
    int cg;
    bool planar; // adjacent threads go along the width
    int64_t count;
};

template <class V> DEVICE V zero_of(const device_operand &o, const place &at, int *faults) {
    if (!std::is_integral_v<V> || !o.zero.data)
        return 0;
    const V zero =
        load_one<V>(o.zero.data, o.zero.type, offset_of(o.zero, {0, at.column, {at.batch[0]}}));
    check_zero(static_cast<float>(zero), o.codes.type, faults);
    return zero;
}

// A thread has EACH outputs along the width, of one channel.
template <class V, class T>
__global__ __launch_bounds__(THREADS) void direct_kernel(const __grid_constant__ direct d,
                                                         const __grid_constant__ epilogue e) {
    await_inputs();
    if (thread_number() >= d.count)
        return;
    int rest = static_cast<int>(thread_number()), channel = d.planar ? 0 : d.channels.take(rest);
    place at = {EACH * d.pieces.take(rest)};
    at.batch[1] = d.height.take(rest);
    at.batch[2] = d.depth.take(rest);
    channel = d.planar ? d.channels.take(rest) : channel;
    at.column = d.kg.take(channel);
    at.batch[0] = channel;
    at.batch[3] = rest;
    const device_matrix &x = d.x.codes, &w = d.w.codes;
    const V x_zero = zero_of<V>(d.x, at, e.faults), w_zero = zero_of<V>(d.w, at, e.faults);
    const auto &[across, down, deep] = d.axis;
    V acc[EACH] = {};
    for (int td = 0; td < deep.taps; td++)
        for (int th = 0; th < down.taps; th++) {
            const int z = at.batch[2] * deep.stride + td * deep.dilation - deep.pad;
            const int y = at.batch[1] * down.stride + th * down.dilation - down.pad;
            if (z < 0 || z >= deep.in || y < 0 || y >= down.in)
                continue;
            int64_t line = offset_of(x, {0, 0, {at.batch[0], y, z, at.batch[3]}});
            int64_t taps = offset_of(w, {0, at.column, {at.batch[0], 0, th, td}});
            for (int c = 0; c < d.cg; c++, line += x.column, taps += w.row)
                for (int tw = 0; tw < across.taps; tw++) {
                    const V weight = element<V, T>(w.data, w.type, taps + tw * w.batch[1]) - w_zero;
                    const int first = static_cast<int>(at.row) * across.stride +
                                      tw * across.dilation - across.pad;
                    int64_t offset = line + first * x.row;
                    UNROLL
                    for (int i = 0; i < EACH; i++, offset += across.stride * x.row)
                        if (static_cast<unsigned>(first + i * across.stride) <
                            static_cast<unsigned>(across.in))
                            acc[i] += (element<V, T>(x.data, x.type, offset) - x_zero) * weight;
                }
        }
    using Sum = std::conditional_t<std::is_integral_v<V>, uint32_t, V>;
    apply_epilogue(e, at, reinterpret_cast<Sum(&)[EACH]>(acc));
}

// A thread has one part of one weight's sum.
template <class V>
__global__ void direct_gradient_kernel(const __grid_constant__ gathering g, device_matrix partial,
                                       int64_t count) {
    await_inputs();
    if (thread_number() >= count)
        return;
    const gathered &dy = g.operand[0], &x = g.operand[1];
    const int64_t weight = thread_number() / g.batch[1], line = weight / x.line.count;
    const place at = {
        line % dy.line.count,
        weight % x.line.count,
        {static_cast<int>(line / dy.line.count), static_cast<int>(thread_number() % g.batch[1])}};
    const coordinates channel = dy.line(static_cast<int>(at.row)),
                      tap = x.line(static_cast<int>(at.column));
    V sum = 0;
#pragma unroll 4
    for (int i = g.begin(at); i < g.end(at); i++) {
        const coordinates pixel = x.step(i);
        if (x.has(tap, pixel))
            sum += load_one<V>(dy.data, dy.type,
                               at.batch[1] * dy.group + channel.offset + dy.step(i).offset) *
                   (x.data ? load_one<V>(x.data, x.type,
                                         at.batch[1] * x.group + tap.offset + pixel.offset)
                           : 1);
    }
    *reinterpret_cast<V *>(partial.data + offset_of(partial, at)) = sum;
}

struct split_gradient {
    split p;
    divisor cg, taps[3], kg;
    int64_t count;
};

template <class V>
__global__ void split_gradient_kernel(const __grid_constant__ split_gradient j,
                                      const __grid_constant__ epilogue e) {
    await_inputs();
    if (thread_number() >= j.count)
        return;
    int rest = static_cast<int>(thread_number());
    place at = {0, j.cg.take(rest)};
    UNROLL
    for (int i = 0; i < 3; i++)
        at.batch[i + 1] = j.taps[i].take(rest);
    at.row = j.kg.take(rest);
    at.batch[0] = rest;
    const int64_t column = at.column + at.batch[1] * j.p.tap_pitch +
                           (at.batch[3] * j.taps[1].by + at.batch[2]) * j.p.line_pitch;
    const char *from = j.p.partial.data + offset_of(j.p.partial, {at.row, column, {0, rest}});
    V sum[1] = {};
#pragma unroll 16
    for (int part = 0; part < j.p.parts; part++)
        sum[0] += *reinterpret_cast<const V *>(from + part * j.p.partial.batch[0]);
    apply_epilogue(e, at, sum);
}

struct copying {
    padding p;
    divisor size[5]; // the first counts 8 bytes
    int64_t count;
};

template <class T> __global__ void pad_kernel(const __grid_constant__ copying c) {
    constexpr int IN_WORD = 8 / sizeof(T);
    const padding &p = c.p;
    await_inputs();
    if (thread_number() >= c.count)
        return;
    int rest = static_cast<int>(thread_number());
    const int first = c.size[0].take(rest) * IN_WORD;
    const char *from = p.from + first * p.stride[0];
    bool inside = true;
    UNROLL
    for (int i = 1; i < 6; i++) {
        const int at = (i < 5 ? c.size[i % 5].take(rest) : rest) - static_cast<int>(p.before[i]);
        inside &= static_cast<unsigned>(at) < static_cast<unsigned>(p.valid[i]);
        from += at * p.stride[i];
    }
    const T zero = sizeof(T) == 1 && p.zero.data
                       ? static_cast<T>(load_one<int>(p.zero.data, p.zero.type, 0))
                       : 0;
    uint64_t word = 0;
    UNROLL
    for (int i = 0; i < IN_WORD; i++)
        word |= uint64_t{inside && first + i < p.valid[0]
                             ? *reinterpret_cast<const T *>(from + i * p.stride[0])
                             : zero}
                << 8 * sizeof(T) * i;
    reinterpret_cast<uint64_t *>(p.to)[thread_number()] = word;
}

} // namespace

mulacc_status run_direct(const session &s, const device_conv &c, const epilogue &e) {
    const device_product &p = c.product;
    const device_matrix &lead = p.k ? p.a.codes : p.out.codes;
    const int64_t pieces = div_up(c.axis[WIDTH].out, EACH);
    direct d = {p.a,
                p.b,
                {},
                divisor(c.kg),
                divisor(c.groups * c.kg),
                divisor(pieces),
                divisor(c.axis[HEIGHT].out),
                divisor(c.axis[DEPTH_AXIS].out),
                p.k ? static_cast<int>(c.cg) : 0,
                std::abs(lead.row) < std::abs(lead.column),
                pixels_of(c) / c.axis[WIDTH].out * pieces * c.groups * c.kg};
    for (int i = 0; i < 3 && p.k; i++) {
        const device_axis &a = c.axis[i];
        d.axis[i] = {static_cast<int>(a.in), static_cast<int>(a.taps), static_cast<int>(a.stride),
                     static_cast<int>(a.dilation), static_cast<int>(a.pad)};
    }
    const mulacc_type type = p.a.codes.type == p.b.codes.type ? p.a.codes.type : 0;
    const auto kernel = p.accumulator == MULACC_F64   ? direct_kernel<double, double>
                        : p.accumulator == MULACC_S32 ? direct_kernel<int, void>
                        : type == MULACC_BF16         ? direct_kernel<float, __nv_bfloat16>
                        : type == MULACC_F16          ? direct_kernel<float, __half>
                        : type == MULACC_F32          ? direct_kernel<float, float>
                                                      : direct_kernel<float, void>;
    return launch(s, kernel, {div_up(d.count, THREADS), THREADS}, d, e);
}

mulacc_status run_direct_gradient(const session &s, const device_conv &c, const split &p) {
    const int64_t count = c.groups * c.kg * p.columns * p.parts;
    return launch(s,
                  c.product.accumulator == MULACC_F64 ? direct_gradient_kernel<double>
                                                      : direct_gradient_kernel<float>,
                  {div_up(count, THREADS), THREADS}, gathering_of(c, &p), p.partial, count);
}

mulacc_status reduce_split_gradient(const session &s, const device_conv &c, const split &p) {
    device_product product = c.product;
    product.m = c.kg;
    product.n = c.cg;
    const split_gradient j = {
        p,
        divisor(c.cg),
        {divisor(c.axis[0].taps), divisor(c.axis[1].taps), divisor(c.axis[2].taps)},
        divisor(c.kg),
        c.groups * c.kg * c.cg * taps_of(c)};
    return launch(s,
                  product.accumulator == MULACC_F64 ? split_gradient_kernel<double>
                                                    : split_gradient_kernel<float>,
                  {div_up(j.count, THREADS), THREADS}, j,
                  epilogue_of(product, nullptr, s.on->faults));
}

mulacc_status pad_copy(const session &s, const padding &p) {
    copying c = {p, {divisor(p.size[0] * p.bytes / 8)}, p.size[0] * p.bytes / 8};
    for (int i = 1; i < 6; i++) {
        if (i < 5)
            c.size[i] = divisor(p.size[i]);
        c.count *= p.size[i];
    }
    const auto kernel = p.bytes == 1   ? pad_kernel<uint8_t>
                        : p.bytes == 2 ? pad_kernel<uint16_t>
                        : p.bytes == 4 ? pad_kernel<uint32_t>
                                       : pad_kernel<uint64_t>;
    return launch(s, kernel, {div_up(c.count, THREADS), THREADS}, c);
}
