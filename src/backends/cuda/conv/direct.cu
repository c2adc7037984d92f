// These are the kernels for groups of a few channels, which take any types, layouts and epilogue.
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
                                       int64_t count, const __grid_constant__ epilogue e) {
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
        if (!x.has(tap, pixel))
            continue;
        const auto read = [&](const gathered &f, int64_t offset) {
            const V value = load_one<V>(f.data, f.type, at.batch[1] * f.group + offset);
            return std::is_same_v<V, float> && g.rounds ? to_tf32(static_cast<float>(value))
                                                        : value;
        };
        sum += read(dy, channel.offset + dy.step(i).offset) *
               (x.data ? read(x, tap.offset + pixel.offset) : 1);
    }
    if (partial.data) {
        *reinterpret_cast<V *>(partial.data + offset_of(partial, at)) = sum;
        return;
    }
    int rest = static_cast<int>(at.column);
    place to = {at.row, x.line.size[0].take(rest), {at.batch[1]}};
    UNROLL
    for (int i = 1; i < 4; i++)
        to.batch[i] = x.line.size[i].take(rest);
    V alone[] = {sum};
    apply_epilogue(e, to, alone);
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
    device_product product = c.product;
    product.m = c.kg;
    product.n = c.cg;
    return launch(s,
                  c.product.accumulator == MULACC_F64 ? direct_gradient_kernel<double>
                                                      : direct_gradient_kernel<float>,
                  {div_up(count, THREADS), THREADS}, gathering_of(c, &p), p.partial, count,
                  epilogue_of(product, nullptr, s.on->faults));
}
