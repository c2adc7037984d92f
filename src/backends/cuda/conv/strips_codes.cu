// The strip kernel for depthwise layers of 8 bits. Once the zero points are subtracted, f32 holds
// each of their sums exactly, and its FMAs are quicker than any product of integers.
#include "backends/cuda/conv/finish_codes.cuh"
#include "backends/cuda/conv/strip_rows.cuh"

namespace {

constexpr int V = 4; // channels in a thread

// A byte that is put at the end of this float's bits is added to its value. A signed one is first
// made unsigned, by adding 128.
constexpr uint32_t BASE_BITS = 0x4b000000;
constexpr float BASE = 0x1p23F;

struct code_strips {
    device_operand x, w;
    code_epilogue e;
};

template <int TAPS, int STRIDE>
__global__ __launch_bounds__(STRIP_THREADS, strip_blocks(TAPS, 0, 1)) void forward_kernel(
    const __grid_constant__ strips p, const __grid_constant__ code_strips l) {
    using reader = strip_reader<TAPS, STRIDE, 1>;
    constexpr int OPEN = OPEN_ROWS<TAPS, STRIDE>;
    int part = blockIdx.x;
    const int channel = (p.units.take(part) * blockDim.x + threadIdx.x) * V;
    const strip own = strip::of<1>(p, part * blockDim.y + threadIdx.y, 0);
    await_inputs();
    reader x(p, own, channel, channel < p.inputs);
    const int first = min(channel, p.outputs - V), w_flip = l.w.codes.type == MULACC_S8 ? 128 : 0;
    float w[TAPS][TAPS][V], scale[V], bias[V], sum[OPEN][STRIP][V];
    UNROLL
    for (int n = 0; n < TAPS * TAPS * V; n++)
        w[n / V / TAPS][n / V % TAPS][n % V] =
            __uint_as_float((BASE_BITS | w_flip) ^
                            p.w.at<uint8_t>((first + n % V) * p.w.group +
                                            n / V % TAPS * p.w.across + n / V / TAPS * p.w.down));
    UNROLL
    for (int j = 0; j < V; j++) {
        const float zero =
            BASE + static_cast<float>(w_flip + zero_point_of(l.w, l.e.faults, first + j));
        UNROLL
        for (int tap = 0; tap < TAPS * TAPS; tap++)
            w[tap / TAPS][tap % TAPS][j] -= zero;
        scale[j] = scale_of_sums(l.e, first + j, 0);
        bias[j] = bias_of_channel(l.e, first + j);
    }
    const quantiser q(l.e);
    const uint32_t flips = l.x.codes.type == MULACC_S8 ? 0x80808080 : 0;
    // The reader's padding has the code 0, and must have the value 0.
    const float of_padding = BASE + static_cast<float>(flips & 128);
    const float of_pixels = of_padding + static_cast<float>(zero_point_of(l.x, l.e.faults));
    char *to = own.pixel_in(p.y, own.across.first, own.down.first) + channel;
    const int count = channel < p.outputs ? own.across.count : 0;
    const auto write = [&](float(&row)[STRIP][V]) {
        float y[STRIP * V];
        apply_code_epilogue(
            l.e, q, reinterpret_cast<float(&)[STRIP * V]>(row), [&](int i) { return scale[i % V]; },
            [&](int i) { return bias[i % V]; }, y);
        UNROLL
        for (int i = 0; i < STRIP; i++)
            if (const float *codes = y + V * i; i < count)
                *reinterpret_cast<uint32_t *>(to + i * int64_t{p.y.next_column}) = __byte_perm(
                    pack_codes(codes[0], codes[1]), pack_codes(codes[2], codes[3]), 0x5410);
        to += p.y.next_row;
    };
    ROLLED
    for (int turn = 0; turn < own.down.count + OPEN - 1; turn++) {
        UNROLL
        for (int phase = 0; phase < STRIDE; phase++) {
            const unsigned present = x.row - p.down.dilation.by < x.end ? x.columns : 0;
            float v[reader::COUNT][V];
            x.template take<uint8_t>([&](int i, const words<1> &pixel) {
                UNROLL
                for (int j = 0; j < V; j++)
                    v[i][j] =
                        __uint_as_float(__byte_perm(pixel.at[0] ^ flips, BASE_BITS, 0x7540 + j)) -
                        (present >> i & 1 ? of_pixels : of_padding);
            });
            for_each_open_row<TAPS, STRIDE>(own, turn, phase, [&](int age, int line) {
                add_line_of_taps<STRIDE>(v, w[line], phase, age, sum);
                if (line == TAPS - 1)
                    write(sum[age]);
            });
        }
    }
}

} // namespace

mulacc_status run_code_strips(const session &s, const device_conv &c, const strip_plan &x) {
    code_strips l = {c.product.a, c.product.b, {}};
    simplify_code_epilogue(c, l.e);
    l.e.faults = s.on->faults;
    const auto kernel = x.taps == 3 ? x.stride == 1 ? forward_kernel<3, 1> : forward_kernel<3, 2>
                        : x.stride == 1 ? forward_kernel<5, 1>
                                        : forward_kernel<5, 2>;
    return launch(s, kernel, x.grid(x.parts), x.p, l);
}
