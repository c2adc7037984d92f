// The complex kernels in which a team of threads shares out one sum: a product with one row or
// column, and the adding of parts.
#include "backends/cuda/gemm/complex.cuh"

namespace complex_gemm {
namespace {

// Adds up the sums of a team of threads that are `apart`, and leaves the total with the first.
template <class T> DEVICE number<T> team_sum(number<T> sum, int size, int apart) {
    __shared__ number<T> sums[THREADS];
    ROLLED
    for (int far = size / 2 * apart; far >= apart; far /= 2) {
        number<T> x;
        if (far >= 32) {
            __syncthreads();
            sums[threadIdx.x] = sum;
            __syncthreads();
            x = sums[threadIdx.x ^ far];
        } else {
            x = {__shfl_xor_sync(~0U, sum.re, far), __shfl_xor_sync(~0U, sum.im, far)};
        }
        sum = {sum.re + x.re, sum.im + x.im};
    }
    return sum;
}

// A product with one row or one column streams the other operand. A team of threads shares out the
// steps of each of its lines, and adjacent threads read along whichever way is dense.
__host__ __device__ inline const operand &streamed(const operands &f) {
    return f.a.lines == 1 ? f.b : f.a;
}

template <class T>
__global__
__launch_bounds__(THREADS) void vector_kernel(const __grid_constant__ complex_product p) {
    const operands &f = p.f;
    const bool streams_b = f.a.lines == 1;
    const operand &matrix = streamed(f), &vector = streams_b ? f.a : f.b;
    const int team = 1 << p.line_shift, lines = THREADS >> p.line_shift,
              all = static_cast<int>(matrix.lines);
    const int turn = matrix.mn_major ? threadIdx.x / lines : threadIdx.x & (team - 1);
    place at;
    tile_at<int>(blockIdx.x, 1, div_up(all, lines), 1, f.batch, at);
    const int line = static_cast<int>(at.column) * lines +
                     (matrix.mn_major ? threadIdx.x & (lines - 1) : threadIdx.x >> p.line_shift);
    const int64_t first = f.chunk * at.batch[0] + turn,
                  end = line >= all ? 0
                        : f.chunk   ? min(f.chunk * (at.batch[0] + 1), f.k)
                                    : f.k;
    const char *from_matrix =
                   matrix.data + offset_of(matrix, {line, first, {at.batch[0], at.batch[1]}}),
               *from_vector =
                   vector.data + offset_of(vector, {0, first, {at.batch[0], at.batch[1]}});
    number<T> sum = {};
    await_inputs();
    ROLLED
    for (int left = static_cast<int>(end - first); left > 0; left -= STREAMED_AT_ONCE * team) {
        number<T> x[STREAMED_AT_ONCE] = {}, y[STREAMED_AT_ONCE] = {};
        UNROLL
        for (int i = 0; i < STREAMED_AT_ONCE; i++) {
            if (i * team < left) {
                x[i] = *reinterpret_cast<const number<T> *>(from_matrix);
                y[i] = *reinterpret_cast<const number<T> *>(from_vector);
            }
            from_matrix += team * matrix.column;
            from_vector += team * vector.column;
        }
        UNROLL
        for (int i = 0; i < STREAMED_AT_ONCE; i++) {
            const T x_im = negated_if(p.conjugates[streams_b], x[i].im),
                    y_im = negated_if(p.conjugates[!streams_b], y[i].im);
            sum = {fma(-x_im, y_im, fma(x[i].re, y[i].re, sum.re)),
                   fma(x_im, y[i].re, fma(x[i].re, y_im, sum.im))};
        }
    }
    sum = team_sum(sum, team, matrix.mn_major ? lines : 1);
    if (!turn && line < all)
        store_sum(p, {streams_b ? 0 : line, streams_b ? line : 0, {at.batch[0], at.batch[1]}}, sum);
}

// Adds the parts in a fixed order, with a team of threads for each output.
template <class T>
__global__ void join_kernel(const __grid_constant__ complex_product p, int shift) {
    const int team = 1 << shift, outputs = THREADS >> shift, turn = threadIdx.x / outputs;
    const int n = static_cast<int>(p.f.b.lines), total = static_cast<int>(p.f.a.lines) * n,
              index = blockIdx.x * outputs + (threadIdx.x & (outputs - 1));
    number<T> sum = {};
    await_inputs();
#pragma unroll 8
    for (int part = index < total ? turn : p.f.batch[0]; part < p.f.batch[0]; part += team) {
        const number<T> x = reinterpret_cast<const number<T> *>(p.parts)[part * total + index];
        sum = {sum.re + x.re, sum.im + x.im};
    }
    sum = team_sum(sum, team, outputs);
    if (turn == 0 && index < total)
        finish(p, {index / n, index % n, {}}, sum);
}

// Returns the shift of the smallest team, up to `most` threads, in which none has over `each`
// items.
int shift_for(int64_t items, int each, int most) {
    int shift = 0;
    while (2 << shift <= most && int64_t{each} << shift < items)
        shift++;
    return shift;
}

} // namespace

// A team grows until each thread has one round of loads, or the GPU is full. But a warp's loads of
// a long k-major line are adjacent, and those of an MN-major operand cover at least a cache line.
int line_shift_of(const operands &f, const gpu &on) {
    constexpr int SMALLEST_TEAM = 4, SMALLEST_RUN = 16, THREADS_ON_AN_SM = 768;
    const operand &m = streamed(f);
    const int least = !m.mn_major && f.k >= 32 * STREAMED_AT_ONCE ? 32 : SMALLEST_TEAM,
              most = m.mn_major ? THREADS >> shift_for(m.lines, 1, SMALLEST_RUN) : THREADS;
    const int64_t to_fill = THREADS_ON_AN_SM * on.sm_count / (m.lines * f.batch[0] * f.batch[1]);
    return shift_for(f.k, STREAMED_AT_ONCE,
                     static_cast<int>(std::clamp<int64_t>(to_fill, least, most)));
}

int64_t streaming_blocks(const complex_product &p) {
    return div_up(streamed(p.f).lines, THREADS >> p.line_shift) * p.f.batch[0] * p.f.batch[1];
}

mulacc_status run_streaming(const session &s, const complex_product &p) {
    return launch(s, p.f.a.type == MULACC_CF64 ? vector_kernel<double> : vector_kernel<float>,
                  {streaming_blocks(p), THREADS}, p);
}

mulacc_status join_parts(const session &s, const complex_product &p) {
    const int shift = shift_for(p.f.batch[0], STREAMED_AT_ONCE, 32);
    return launch(s, p.f.a.type == MULACC_CF64 ? join_kernel<double> : join_kernel<float>,
                  {div_up(p.f.a.lines * p.f.b.lines, THREADS >> shift), THREADS}, p, shift);
}

} // namespace complex_gemm
