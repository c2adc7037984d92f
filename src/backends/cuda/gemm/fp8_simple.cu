// Multiplies FP8 operands of any strides and groups, where they lie, on plain FMAs.
#include "backends/cuda/epilogue/gated.cuh"
#include "backends/cuda/gemm/fp8.cuh"

namespace {

// A thread has EACH rows of one of the output's columns, and in a gated product both their sums.
constexpr int SIDE = 32, EACH = 4, THREADS = SIDE * SIDE / EACH;

struct problem {
    operands f;
    fp8_scales scales;
};

using square = float[SIDE][SIDE + 1];

// Reads the values of so many lines and steps, with zeros past the edges.
DEVICE void read(const problem &p, int side, const place &first, int *faults, square &to) {
    const operand &from = side ? p.f.b : p.f.a;
    const device_matrix &scales = p.scales.of[side];
    UNROLL
    for (int i = threadIdx.x; i < SIDE * SIDE; i += THREADS) {
        const int line = from.mn_major ? i % SIDE : i / SIDE,
                  step = from.mn_major ? i / SIDE : i % SIDE;
        place at = first;
        at.row += line;
        at.column += step;
        float x = 0;
        if (at.row < from.lines && at.column < p.f.k) {
            x = load_float_or_fp8(from.data + offset_of(from, at), from.type);
            at.column >>= p.scales.shift[side];
            x *= load_scale(scales.data, offset_of(scales, at), faults);
        }
        to[line][step] = x;
    }
}

__global__ __launch_bounds__(THREADS) void fp8_simple_kernel(const __grid_constant__ problem p,
                                                             const __grid_constant__ epilogue e) {
    __shared__ square values[3]; // of A, of B, and of B's up projection
    const int64_t down = div_up(e.m, SIDE), across = div_up(e.n, SIDE);
    const int row = threadIdx.x / SIDE * EACH, column = threadIdx.x % SIDE;
    await_inputs();
    for (int64_t index = blockIdx.x; index < down * across * p.f.batch[0] * p.f.batch[1];
         index += gridDim.x) {
        place at;
        tile_at<int64_t>(index, down, across, 16, p.f.batch, at);
        gated_sums<float, EACH> sums = {};
        ROLLED
        for (int64_t first = 0; first < p.f.k; first += SIDE) {
            __syncthreads();
            ROLLED
            for (int i = 0; i < 2 + e.gated; i++) {
                const int64_t line = i ? at.column * SIDE + (i - 1) * e.n : at.row * SIDE;
                read(p, i > 0, {line, first, {at.batch[0], at.batch[1]}}, e.faults, values[i]);
            }
            __syncthreads();
            const auto add = [&](const square &b, float(&sum)[EACH]) {
                UNROLL
                for (int step = 0; step < SIDE; step++)
                    for (int i = 0; i < EACH; i++)
                        sum[i] = fmaf(values[0][row + i][step], b[column][step], sum[i]);
            };
            add(values[1], sums.gate);
            if (e.gated)
                add(values[2], sums.up);
        }
        at.row = at.row * SIDE + row;
        at.column = at.column * SIDE + column;
        if (e.gated)
            call_gated(e, at, sums);
        else
            apply_epilogue(e, at, sums.gate);
    }
}

} // namespace

mulacc_status run_fp8_simple(const session &s, const operands &f, const fp8_scales &scales,
                             const epilogue &e) {
    return launch(s, fp8_simple_kernel,
                  {div_up(e.m, SIDE) * div_up(e.n, SIDE) * f.batch[0] * f.batch[1], THREADS},
                  problem{f, scales}, e);
}
