// The strip kernels on the FMA units, for depthwise layers. A team has a strip, and each of its
// threads a few channels.
#include "backends/cuda/conv/strip_rows.cuh"

namespace {

template <class T, int TAPS, int STRIDE> struct depthwise {
    static constexpr int V = channels_of_thread(TAPS, sizeof(T)), WORDS = V * sizeof(T) / 4;
    static constexpr int OPEN = OPEN_ROWS<TAPS, STRIDE>;
    using reader = strip_reader<TAPS, STRIDE, WORDS>;

    template <class Reader> static DEVICE void take_row(Reader &from, float (*v)[V]) {
        from.template take<T>([&](int i, const words<WORDS> &pixel) { widen<T>(pixel, v[i]); });
    }

    // The block reads its weights in the order of their memory, and passes them on.
    static DEVICE void load_filter(const strips &p, int first, float (&w)[TAPS][TAPS][V]) {
        constexpr int AT_ONCE = div_up(MOST_LANES * V * TAPS * TAPS, STRIP_THREADS),
                      PITCH = MOST_LANES * V + 2;
        __shared__ __align__(8) float filter[TAPS * TAPS * PITCH];
        const int channels = min(int(blockDim.x) * V, p.outputs - first);
        const int count = channels * TAPS * TAPS, threads = blockDim.x * blockDim.y;
        const auto pass_on = [&](auto element) {
            ROLLED
            for (int start = thread_in_block(); start < count; start += AT_ONCE * threads) {
                decltype(element) weights[AT_ONCE];
                int places[AT_ONCE];
                UNROLL
                for (int i = 0; i < AT_ONCE; i++) {
                    const unsigned number = min(start + i * threads, count - 1);
                    const int channel = number / (TAPS * TAPS), tap = number % (TAPS * TAPS);
                    weights[i] =
                        p.w.at<decltype(element)>((first + channel) * p.w.group +
                                                  tap % TAPS * p.w.across + tap / TAPS * p.w.down);
                    places[i] = tap * PITCH + channel;
                }
                UNROLL
                for (int i = 0; i < AT_ONCE; i++) {
                    const float weight = value_of<float>(weights[i]);
                    filter[places[i]] = sizeof(T) == 4 && p.rounds ? to_tf32(weight) : weight;
                }
            }
        };
        sizeof(T) == 4 || p.w.is_f32 ? pass_on(float{}) : pass_on(T{});
        __syncthreads();
        UNROLL
        for (int i = 0; i < TAPS * TAPS * V; i++)
            w[i / V / TAPS][i / V % TAPS][i % V] = filter[i / V * PITCH + threadIdx.x * V + i % V];
    }
};

template <class T, int TAPS, int STRIDE>
__global__ __launch_bounds__(STRIP_THREADS, strip_blocks(TAPS, 0)) void forward_kernel(
    const __grid_constant__ strips p, const __grid_constant__ simple_epilogue e) {
    using kind = depthwise<T, TAPS, STRIDE>;
    constexpr int V = kind::V, OPEN = kind::OPEN;
    int part = blockIdx.x;
    const int first = p.units.take(part) * blockDim.x * V, channel = first + threadIdx.x * V;
    const strip own = strip::of<1>(p, part * blockDim.y + threadIdx.y, 0);
    await_inputs();
    typename kind::reader x(p, own, channel * sizeof(T), channel < p.inputs);
    strip_writer<T, V> y(p, own, channel);
    float bias[V], w[TAPS][TAPS][V], sum[OPEN][STRIP][V];
    UNROLL
    for (int i = 0; i < V; i++)
        bias[i] = bias_of_channel(e, min(channel + i, p.outputs - 1));
    kind::load_filter(p, first, w);
    ROLLED
    for (int turn = 0; turn < own.down.count + OPEN - 1; turn++) {
        UNROLL
        for (int phase = 0; phase < STRIDE; phase++) {
            float v[kind::reader::COUNT][V];
            kind::take_row(x, v);
            for_each_open_row<TAPS, STRIDE>(own, turn, phase, [&](int age, int line) {
                add_line_of_taps<STRIDE>(v, w[line], phase, age, sum);
                if (line == TAPS - 1)
                    y.write(p, e, bias, sum[age]);
            });
        }
    }
}

template <class T, int TAPS, int STRIDE>
__global__ __launch_bounds__(STRIP_THREADS, strip_blocks(TAPS, 0)) void gradient_kernel(
    const __grid_constant__ strips p, const __grid_constant__ split parts) {
    using kind = depthwise<T, TAPS, STRIDE>;
    constexpr int V = kind::V, OPEN = kind::OPEN;
    extern __shared__ float all_sums[];
    int part = blockIdx.x;
    const int first = p.units.take(part) * blockDim.x * V, channel = first + threadIdx.x * V;
    float sum[TAPS][TAPS][V] = {};
    await_inputs();
    ROLLED
    for (int task = part * blockDim.y + threadIdx.y; task < p.tasks;
         task += parts.parts * blockDim.y) {
        const strip own = strip::of<1>(p, task, 0);
        const int offset = channel * sizeof(T);
        typename kind::reader x(p, own, offset, channel < p.inputs);
        strip_reader<1, 1, kind::WORDS, STRIDE == 1> y(p, own, offset, channel < p.inputs);
        float dy[OPEN][STRIP][V] = {};
        ROLLED
        for (int turn = 0; turn < own.down.count + OPEN - 1; turn++) {
            UNROLL
            for (int n = OPEN * STRIP * V - 1; n >= STRIP * V; n--)
                dy[n / V / STRIP][n / V % STRIP][n % V] =
                    dy[n / V / STRIP - 1][n / V % STRIP][n % V];
            kind::take_row(y, dy[0]);
            UNROLL
            for (int phase = 0; phase < STRIDE; phase++) {
                float v[kind::reader::COUNT][V];
                kind::take_row(x, v);
                // A column past the image's edge must not multiply an infinite input by its zero.
                for_each_open_row<TAPS, STRIDE>(own, turn, phase, [&](int age, int line) {
                    UNROLL
                    for (int n = 0; n < STRIP * TAPS * V; n++) {
                        const int i = n / V / TAPS, tap = n / V % TAPS, j = n % V;
                        if (i == 0 || i < own.across.count)
                            sum[line][tap][j] =
                                fmaf(v[i * STRIDE + tap][j], dy[age][i][j], sum[line][tap][j]);
                    }
                });
            }
        }
    }
    // The teams' sums are added in order. A spare word keeps the threads on different banks.
    constexpr int AREA = TAPS * TAPS, PITCH = V * AREA + 1;
    UNROLL
    for (int n = 0; n < V * AREA; n++)
        all_sums[thread_in_block() * PITCH + n] = sum[n % AREA / TAPS][n % TAPS][n / AREA];
    __syncthreads();
    const unsigned count = min(int(blockDim.x) * V, p.outputs - first) * AREA;
#pragma unroll 2
    for (unsigned n = thread_in_block(); n < count; n += blockDim.x * blockDim.y) {
        const float *each = all_sums + n + n / (V * AREA);
        float total = 0;
#pragma unroll 8
        for (int team = 0; team < blockDim.y; team++)
            total += each[team * blockDim.x * PITCH];
        partial_row(parts, part, first + n / AREA)[n % AREA] = total;
    }
}

template <class T, int TAPS, int STRIDE>
mulacc_status run_shape(const session &s, const strip_plan &x, const split *parts) {
    constexpr int SUM_BYTES = 4 * STRIP_THREADS * (depthwise<T, TAPS, STRIDE>::V * TAPS * TAPS + 1);
    return parts ? launch(s, gradient_kernel<T, TAPS, STRIDE>, x.grid(parts->parts, SUM_BYTES), x.p,
                          *parts)
                 : launch(s, forward_kernel<T, TAPS, STRIDE>, x.grid(x.parts), x.p, x.e);
}

} // namespace

mulacc_status run_fma_strips(const session &s, const strip_plan &x, const split *parts) {
    return by_float_type(x.type, [&](auto *type) {
        using T = std::remove_pointer_t<decltype(type)>;
        return (x.taps == 7     ? run_shape<T, 7, 1>
                : x.taps == 5   ? x.stride == 1 ? run_shape<T, 5, 1> : run_shape<T, 5, 2>
                  : x.stride == 1 ? run_shape<T, 3, 1>
                                : run_shape<T, 3, 2>)(s, x, parts);
    });
}
