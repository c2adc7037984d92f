// Pools, with a thread for each output.
#include "backends/cuda/epilogue/epilogue.cuh"
#include "nn/device.h"

namespace {

constexpr int THREADS = 256;

struct problem {
    device_pool p;
    divisor channels, size[3];
    bool channels_last;
    int64_t count;
    int *faults;
};

// Returns the scale and the zero point.
DEVICE float2 scale_and_zero_of(const device_operand &o, int *faults) {
    const float2 both = {o.scale.data ? load_one<float>(o.scale.data, MULACC_F32, 0) : 1,
                         o.zero.data ? load_one<float>(o.zero.data, o.zero.type, 0) : 0};
    check_scale(both.x, faults);
    check_zero(both.y, o.codes.type, faults);
    return both;
}

// An average is summed in f64, which is exact for codes, and neither drifts nor overflows.
template <bool MAXIMUM> __global__ void pool_kernel(const __grid_constant__ problem g) {
    const device_pool &p = g.p;
    await_inputs();
    const int64_t number = blockIdx.x * int64_t{THREADS} + threadIdx.x;
    if (number >= g.count)
        return;
    int rest = static_cast<int>(number), channel = g.channels_last ? g.channels.take(rest) : 0,
        output[3], first[3], end[3];
    double size = 1;
    UNROLL
    for (int i = 0; i < 3; i++) {
        const auto &a = p.axis[i];
        output[i] = g.size[i].take(rest);
        const int64_t begin = output[i] * a.stride - a.before,
                      past = begin + (a.window - 1) * a.dilation + 1;
        first[i] = static_cast<int>(begin >= 0        ? begin
                                    : a.dilation == 1 ? 0
                                                      : begin + round_up(-begin, a.dilation));
        end[i] = static_cast<int>(min(past, a.in));
        size *= static_cast<double>(
            p.kind == MULACC_POOL_AVERAGE ? end[i] - first[i] : min(past, a.in + a.after) - begin);
    }
    channel = g.channels_last ? channel : g.channels.take(rest);
    const float2 from = scale_and_zero_of(p.x, g.faults), to = scale_and_zero_of(p.out, g.faults);
    float y[] = {-INFINITY};
    double sum = 0;
    int where = -1;
    for (int64_t d = first[2]; d < end[2]; d += p.axis[2].dilation)
        for (int64_t h = first[1]; h < end[1]; h += p.axis[1].dilation)
            for (int64_t w = first[0]; w < end[0]; w += p.axis[0].dilation) {
                const place at = {w, channel, {0, static_cast<int>(h), static_cast<int>(d), rest}};
                const float x =
                    load_one<float>(p.x.codes.data, p.x.codes.type, offset_of(p.x.codes, at)) -
                    from.y;
                if constexpr (!MAXIMUM) {
                    sum += x;
                } else if (where < 0 || (!(x <= y[0]) && !isnan(y[0]))) {
                    y[0] = x;
                    where = static_cast<int>((d * p.axis[1].in + h) * p.axis[0].in + w);
                }
            }
    const bool quantises = is_byte(p.out.codes.type);
    if constexpr (MAXIMUM) {
        y[0] = quantises ? rintf(y[0] * from.x / to.x) : y[0] * from.x;
    } else if (quantises) {
        // Equal scales cancel exactly, so that a mean halfway between two codes goes to even.
        y[0] = static_cast<float>(rint(from.x == to.x ? sum / size : sum * from.x / (size * to.x)));
    } else {
        y[0] = static_cast<float>(sum / size * from.x);
    }
    if (quantises)
        y[0] = (isnan(y[0]) ? 0 : y[0]) + to.y;
    const place at = {output[0], channel, {0, output[1], output[2], rest}};
    store(p.out.codes.data + offset_of(p.out.codes, at), p.out.codes.type, 0, 1, y);
    if (p.indices.data)
        *reinterpret_cast<int32_t *>(p.indices.data + offset_of(p.indices, at)) = where;
}

} // namespace

mulacc_status run_pool(session &s, const device_pool &pool, mulacc_choice *) {
    const auto &a = pool.axis;
    double inputs = static_cast<double>(pool.batch * pool.channels), outputs = inputs;
    for (const auto &axis : a) {
        inputs *= static_cast<double>(axis.in);
        outputs *= static_cast<double>(axis.out);
    }
    if (std::max(inputs, outputs) > INT32_MAX)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "on the cuda back end, a pooling's operands must have under 2^31 elements");
    const problem g = {pool,
                       divisor(pool.channels),
                       {divisor(a[0].out), divisor(a[1].out), divisor(a[2].out)},
                       std::abs(pool.x.codes.column) < std::abs(pool.x.codes.row),
                       pool.batch * pool.channels * a[0].out * a[1].out * a[2].out,
                       s.on->faults};
    const int64_t blocks = div_up(g.count, THREADS);
    switch (pool.kind) {
    case MULACC_POOL_MAX:
        return launch(s, pool_kernel<true>, {blocks, THREADS}, g);
    case MULACC_POOL_AVERAGE:
    case MULACC_POOL_AVERAGE_PADDED:
        return launch(s, pool_kernel<false>, {blocks, THREADS}, g);
    default:
        return FAIL(MULACC_ERROR_UNSUPPORTED, "the CUDA back end has no pooling %d", pool.kind);
    }
}
