// Runs convolutions of any shape as implicit products: on the simple tile, and on the f64 Tensor
// Cores.
#include "backends/cuda/conv/gather.cuh"
#include "backends/cuda/gemm/doubles.cuh"
#include "backends/cuda/gemm/simple.cuh"

namespace {

using namespace simple;

template <class Method>
__global__ __launch_bounds__(THREADS, 2) void any_kernel(const __grid_constant__ gathering g,
                                                         const __grid_constant__ epilogue e) {
    using V = typename Method::value;
    __shared__ typename Method::memory memory;
    __shared__ coordinates lines[2][SIDE], steps[2][DEPTH];
    await_inputs();
    const int64_t down = div_up(e.m, SIDE), across = div_up(e.n, SIDE);
    for (int64_t index = blockIdx.x; index < down * across * g.batch[0] * g.batch[1];
         index += gridDim.x) {
        place at;
        tile_at(index, down, across, 16, g.batch, at);
        const int origin[] = {static_cast<int>(at.row * SIDE), static_cast<int>(at.column * SIDE)};
        if (const int which = threadIdx.x / SIDE; which < 2)
            lines[which][threadIdx.x % SIDE] =
                g.operand[which].line((which ? origin[1] : origin[0]) + threadIdx.x % SIDE);
        multiply_tile<Method>(
            memory, g.begin(at), g.end(at), [&](int which, int64_t first, auto put) {
                if (!which) {
                    if (const int side = threadIdx.x / DEPTH; side < 2)
                        steps[side][threadIdx.x % DEPTH] =
                            g.operand[side].step(static_cast<int>(first) + threadIdx.x % DEPTH);
                    __syncthreads();
                }
                const gathered &f = g.operand[which];
                const char *data = f.data + g.group(at) * f.group;
#pragma unroll 4
                for (int i = threadIdx.x; i < SIDE * DEPTH; i += THREADS) {
                    const int line = f.mn_major ? i % SIDE : i / DEPTH,
                              step = f.mn_major ? i / SIDE : i % DEPTH;
                    const coordinates &x = lines[which][line], &y = steps[which][step];
                    V value = 0;
                    if (f.has(x, y)) {
                        value = load_one<V>(data, f.type, x.offset + y.offset);
                        if (std::is_integral_v<V> && f.zero.data) {
                            const V zero = load_one<V>(
                                f.zero.data, f.zero.type,
                                offset_of(f.zero,
                                          {0, which ? origin[1] + line : 0, {g.group(at)}}));
                            check_zero(static_cast<float>(zero), f.type, e.faults);
                            value -= zero;
                        }
                    }
                    if constexpr (std::is_same_v<V, float>)
                        value = g.rounds ? to_tf32(value) : value;
                    put(line, step, value);
                }
            });
        write_tile<Method>(memory, e, at);
    }
}

constexpr int DOUBLE_SIDE = 64;

template <class T, bool MN_MAJOR>
DEVICE void copy_tile(const gathered &f, const char *data, int line, int step, uint32_t tile) {
    using F = operand_tile<T, DOUBLE_SIDE>;
    constexpr int IN_RUN = (MN_MAJOR ? DOUBLE_SIDE : F::DEPTH) / F::IN_PIECE,
                  APART = 2 * DOUBLE_SIDE / IN_RUN;
    const int element = threadIdx.x % IN_RUN * F::IN_PIECE;
    const coordinates along = MN_MAJOR ? f.line(line + element) : f.step(step + element);
    UNROLL
    for (int i = 0; i < 4; i++) {
        const int run = threadIdx.x / IN_RUN + i * APART;
        const coordinates across = MN_MAJOR ? f.step(step + run) : f.line(line + run);
        const bool inside = f.has(along, across);
        copy_async(tile + (run * (MN_MAJOR ? F::MN_MAJOR_PITCH : F::PITCH) + element) * sizeof(T),
                   inside ? data + along.offset + across.offset : data, inside ? 16 : 0);
    }
}

template <class T, bool MN_MAJOR>
__global__ __launch_bounds__(2 * DOUBLE_SIDE,
                             2) void doubles_kernel(const __grid_constant__ gathering g,
                                                    const __grid_constant__ epilogue e) {
    extern __shared__ __align__(16) char memory[];
    place at;
    tile_at<int>(blockIdx.x, div_up(static_cast<int>(e.m), DOUBLE_SIDE),
                 div_up(static_cast<int>(e.n), DOUBLE_SIDE), 16, g.batch, at);
    at.row *= DOUBLE_SIDE;
    at.column *= DOUBLE_SIDE;
    const gathered &a = g.operand[0], &b = g.operand[1];
    double_tile<T, DOUBLE_SIDE, DOUBLE_SIDE> x;
    await_inputs();
    x.template multiply<MN_MAJOR, MN_MAJOR>(
        memory, g.end(at) - g.begin(at), [&](int block, uint32_t to_a, uint32_t to_b) {
            const int step = g.begin(at) + block * x.DEPTH;
            copy_tile<T, MN_MAJOR>(a, a.data + g.group(at) * a.group, static_cast<int>(at.row),
                                   step, to_a);
            copy_tile<T, MN_MAJOR>(b, b.data + g.group(at) * b.group, static_cast<int>(at.column),
                                   step, to_b);
        });
    x.write(memory, e, at);
}

template <class T>
mulacc_status run_type(const session &s, const gathering &g, int64_t tiles, const epilogue &e) {
    using tile = double_tile<T, DOUBLE_SIDE, DOUBLE_SIDE>;
    return launch(s, g.chunk ? doubles_kernel<T, true> : doubles_kernel<T, false>,
                  {tiles, tile::THREADS, tile::BYTES}, g, e);
}

} // namespace

mulacc_status run_gathered(const session &s, const device_conv &c, bool doubles, const split *p,
                           const epilogue &e) {
    static_assert(SIDE == DOUBLE_SIDE);
    const gathering g = gathering_of(c, p);
    const int64_t tiles = div_up(e.m, SIDE) * div_up(e.n, SIDE) * g.batch[0] * g.batch[1];
    if (doubles)
        return (c.product.accumulator == MULACC_F64 ? run_type<double> : run_type<float>)(s, g,
                                                                                          tiles, e);
    const auto kernel = by_method(c.product, [](auto *method) {
        return any_kernel<std::remove_pointer_t<decltype(method)>>;
    });
    return launch(s, kernel, {tiles, THREADS}, g, e);
}
