// The end of an inverse short-time transform. Each sample gathers from its frames in order.
#include "backends/cuda/fft/fft.cuh"

namespace {

// A thread has EACH reals of the output, and a load in flight for each.
constexpr int THREADS = 256, EACH = 4;

struct problem {
    overlap_add given;
    divisor hop, pieces, size[MOST_PASS_AXES];
};

template <class T> DEVICE T weight_at(const overlap_add &o, int t) {
    return *reinterpret_cast<const T *>(o.window + t * o.window_stride);
}

// Finds the least sum of squared weights by which a sample is divided.
template <class T> __global__ void least_kernel(const __grid_constant__ problem p) {
    __shared__ T peaks[THREADS];
    const int thread = static_cast<int>(threadIdx.x);
    T peak = 0;
    await_inputs();
    for (int t = thread; t < p.given.window_length; t += THREADS)
        peak = fmax(peak, fabs(weight_at<T>(p.given, t)));
    for (int half = THREADS / 2; half; half /= 2) {
        peaks[thread] = peak;
        __syncthreads();
        if (thread < half)
            peak = fmax(peak, peaks[thread + half]);
        __syncthreads();
    }
    if (thread == 0)
        *reinterpret_cast<T *>(p.given.scratch) = static_cast<T>(LEAST_OVERLAP * peak * peak);
}

template <class T>
__global__ __launch_bounds__(THREADS) void overlap_add_kernel(const __grid_constant__ problem p) {
    const overlap_add &o = p.given;
    int line = static_cast<int>(blockIdx.x);
    const unsigned first = p.pieces.take(line) * unsigned{EACH * THREADS} + threadIdx.x;
    const int is_complex = !o.out.is_real;
    const char *frames = o.frames;
    char *out = o.out.data;
    ROLLED
    for (int i = 0; i < o.batch.rank; i++) {
        const int digit = p.size[i].take(line);
        frames += digit * o.batch.axis[i].in;
        out += digit * o.batch.axis[i].out;
    }
    const int part = threadIdx.x & is_complex;
    // A sample's latest frame comes first, where it has the lowest place.
    int frame[EACH], place[EACH];
    UNROLL
    for (int i = 0; i < EACH; i++) {
        const unsigned sample = (first + i * THREADS) >> is_complex;
        const int padded =
            static_cast<int>(min(sample, static_cast<unsigned>(o.out.count))) + o.pad;
        frame[i] = padded;
        p.hop.take(frame[i]);
        frame[i] = min(frame[i], o.count - 1);
        place[i] = frame[i] < 0 ? 0 : padded - frame[i] * o.hop;
    }
    await_inputs();
    T sum[EACH] = {}, weight[EACH] = {};
    _Pragma("unroll 2") for (int back = 0; back < min(o.count, (o.window_length - 1) / o.hop + 1);
                             back++) {
        UNROLL
        for (int i = 0; i < EACH; i++) {
            const int t = place[i] + back * o.hop;
            const bool reaches = back <= frame[i] && place[i] < o.window_length - back * o.hop;
            const T *const row =
                reinterpret_cast<const T *>(frames + (frame[i] - back) * o.frame_stride);
            const T w = reaches ? weight_at<T>(o, t) : 0,
                    x = reaches ? row[(t << is_complex) + part] : 0;
            sum[i] = fma(w, x, sum[i]);
            weight[i] = fma(w, w, weight[i]);
        }
    }
    const T least = *reinterpret_cast<const T *>(o.scratch);
    UNROLL
    for (int i = 0; i < EACH; i++)
        if (const unsigned sample = (first + i * THREADS) >> is_complex; sample < o.out.count)
            reinterpret_cast<T *>(out + sample * o.out.stride)[part] =
                weight[i] <= least ? 0 : sum[i] / weight[i];
}

} // namespace

mulacc_status run_overlap_add(const session &s, const overlap_add &o) {
    int64_t blocks = div_up(int64_t{o.out.count} * (o.out.is_real ? 1 : 2), EACH * THREADS);
    problem p = {o, divisor(o.hop), divisor(blocks), {}};
    for (int i = 0; i < o.batch.rank; i++) {
        p.size[i] = divisor(o.batch.axis[i].size);
        blocks *= o.batch.axis[i].size;
    }
    if (blocks > 1 << 30)
        return FAIL(
            MULACC_ERROR_UNSUPPORTED,
            "on the cuda back end, an inverse short-time transform has at most 2^30 signals");
    TRY(launch(s, o.is_double ? least_kernel<double> : least_kernel<float>, {1, THREADS}, p));
    return launch(s, o.is_double ? overlap_add_kernel<double> : overlap_add_kernel<float>,
                  {blocks, THREADS}, p);
}
