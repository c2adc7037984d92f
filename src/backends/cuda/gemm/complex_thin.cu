// Multiplies a complex matrix by a few vectors, on the f64 Tensor Cores. The matrix goes straight
// from memory to the instruction's A, where a step is two reals. A vector is two columns of its B,
// which give the real and the imaginary sums.
#include "backends/cuda/gemm/complex.cuh"
#include "backends/cuda/gemm/doubles.cuh"

namespace complex_gemm {
namespace {

constexpr int WARPS = THREADS / 32;
// A warp loads this many groups of 4 steps before it uses one.
constexpr int GROUPS = THIN_ROUND / 4;

// A warp has SETS of 16 lines and of 4 vectors. A team of warps shares out the steps of its lines.
template <class T, int SETS>
__global__ __launch_bounds__(THREADS) void thin_kernel(const __grid_constant__ complex_product p) {
    __shared__ number<double> of_warps[WARPS][SETS][SETS][2][32];
    const operands &f = p.f;
    const bool streams_b = f.a.lines < f.b.lines;
    const operand &matrix = streams_b ? f.b : f.a, &vectors = streams_b ? f.a : f.b;
    const int lane = threadIdx.x % 32, g = lane / 4, t = lane % 4, warp = threadIdx.x / 32;
    const int team = 1 << p.line_shift, turn = warp & (team - 1),
              in_block = 16 * SETS * WARPS >> p.line_shift, all = static_cast<int>(matrix.lines);
    place at;
    tile_at<int>(blockIdx.x, 1, div_up(all, in_block), 1, f.batch, at);
    const int line =
        static_cast<int>(at.column) * in_block + (warp >> p.line_shift) * 16 * SETS + g;
    const int64_t first = f.chunk * at.batch[0] + turn * THIN_ROUND,
                  end = f.chunk ? min(f.chunk * (at.batch[0] + 1), f.k) : f.k;
    const char *from_matrix =
                   matrix.data + offset_of(matrix, {line, first + t, {at.batch[0], at.batch[1]}}),
               *from_vectors = vectors.data +
                               offset_of(vectors, {g / 2, first + t, {at.batch[0], at.batch[1]}});
    const bool conjugates_matrix = p.conjugates[streams_b],
               conjugates_vectors = p.conjugates[!streams_b];
    double sums[SETS][SETS][4] = {};
    await_inputs();
    ROLLED
    for (int left = static_cast<int>(end - first); left > 0; left -= team * THIN_ROUND) {
        number<T> x[GROUPS][2 * SETS] = {}, y[GROUPS][SETS] = {};
        UNROLL
        for (int i = 0; i < GROUPS; i++) {
            for (int j = 0; j < 2 * SETS; j++)
                if (4 * i + t < left && line + 8 * j < all)
                    x[i][j] = *reinterpret_cast<const number<T> *>(
                        from_matrix + 4 * i * matrix.column + 8 * j * matrix.row);
            for (int j = 0; j < SETS; j++)
                if (4 * i + t < left && g / 2 + 4 * j < vectors.lines)
                    y[i][j] = *reinterpret_cast<const number<T> *>(
                        from_vectors + 4 * i * vectors.column + 4 * j * vectors.row);
        }
        from_matrix += team * THIN_ROUND * matrix.column;
        from_vectors += team * THIN_ROUND * vectors.column;
        UNROLL
        for (int i = 0; i < GROUPS; i++)
            for (int j = 0; j < SETS; j++) {
                const T re = y[i][j].re, im = negated_if(conjugates_vectors, y[i][j].im);
                const double b[] = {g % 2 ? im : re,
                                    negated_if(conjugates_matrix, g % 2 ? re : -im)};
                for (int set = 0; set < SETS; set++) {
                    const number<T> upper = x[i][2 * set], lower = x[i][2 * set + 1];
                    multiply_add(sums[set][j], {upper.re, lower.re, upper.im, lower.im}, b);
                }
            }
    }
    UNROLL
    for (int i = 0; i < 2 * SETS * SETS; i++) {
        const double *own = sums[i / 2 / SETS][i / 2 % SETS] + i % 2 * 2;
        of_warps[warp][i / 2 / SETS][i / 2 % SETS][i % 2][lane] = {own[0], own[1]};
    }
    __syncthreads();
    ROLLED
    for (int i = turn; i < 2 * SETS * SETS; i += team) {
        const int set = i / 2 / SETS, j = i / 2 % SETS, own_line = line + 16 * set + i % 2 * 8,
                  vector = 4 * j + t;
        number<double> sum = {};
        for (int other = warp - turn; other < warp - turn + team; other++) {
            const number<double> more = of_warps[other][set][j][i % 2][lane];
            sum = {sum.re + more.re, sum.im + more.im};
        }
        if (own_line < all && vector < vectors.lines)
            store_sum(p,
                      {streams_b ? vector : own_line,
                       streams_b ? own_line : vector,
                       {at.batch[0], at.batch[1]}},
                      number<T>{static_cast<T>(sum.re), static_cast<T>(sum.im)});
    }
}

int sets_of(const operands &f) { return std::min(f.a.lines, f.b.lines) > 4 ? 2 : 1; }

} // namespace

// A team grows until each warp has one round of loads.
int thin_shift_of(const operands &f) {
    int shift = 0;
    while (2 << shift <= WARPS && THIN_ROUND << shift < f.k)
        shift++;
    return shift;
}

int64_t thin_blocks(const complex_product &p) {
    const operands &f = p.f;
    return div_up(std::max(f.a.lines, f.b.lines), 16 * sets_of(f) * WARPS >> p.line_shift) *
           f.batch[0] * f.batch[1];
}

mulacc_status run_thin(const session &s, const complex_product &p) {
    const decltype(&thin_kernel<float, 1>) kernels[2][2] = {
        {thin_kernel<float, 1>, thin_kernel<float, 2>},
        {thin_kernel<double, 1>, thin_kernel<double, 2>}};
    return launch(s, kernels[p.f.a.type == MULACC_CF64][sets_of(p.f) - 1],
                  {thin_blocks(p), THREADS}, p);
}

} // namespace complex_gemm
