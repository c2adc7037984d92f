// Multiplies batches of small matrices, of any strides and alignment. Each warp has a tile of its
// own, and loads its fragments straight from global memory.
#include "backends/cuda/gemm/doubles.cuh"
#include "backends/cuda/gemm/fragments.cuh"
#include "backends/cuda/gemm/mma.cuh"
#include "backends/cuda/gemm/mma_writer.cuh"

namespace {

constexpr int WARPS = 4;

struct small_batch {
    operands f;
    divisor across, down, first_axis;
    int tiles;
    bool on_fmas;
    bool reads_runs[2]; // A lane's steps are adjacent, aligned, and all inside or all outside.
};

// The instructions give a lane two groups of steps in each line. Since the order of k is free, they
// are taken to be one run of adjacent steps, which is two words.
template <class T> struct lane_run {
    static constexpr int STEPS = sizeof(T) == 2 ? 4 : 2;
    using Word = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
    struct alignas(2 * sizeof(Word)) words {
        Word w[2];
    };

    // Reads from lines 8 apart, of which `lines` are inside, and zeros after `steps`.
    template <int COUNT>
    static DEVICE void read(const operand &m, bool reads_runs, const char *from, int lines,
                            int steps, words (&to)[COUNT]) {
        using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, Word>;
        if (reads_runs) {
            UNROLL
            for (int i = 0; i < COUNT; i++, from += 8 * m.row)
                to[i] =
                    8 * i < lines && steps > 0 ? *reinterpret_cast<const words *>(from) : words{};
            return;
        }
        UNROLL
        for (int i = 0; i < COUNT; i++, from += 8 * m.row) {
            const int count = 8 * i < lines ? steps : 0;
            Word x[STEPS];
            UNROLL
            for (int j = 0; j < STEPS; j++)
                x[j] = j < count ? *reinterpret_cast<const Bits *>(from + j * m.column) : 0;
            if constexpr (STEPS == 4)
                to[i] = {{x[0] | x[1] << 16, x[2] | x[3] << 16}};
            else
                to[i] = {{x[0], x[1]}};
        }
    }
};

// d += a b. T is the operands' type, and a float V with a float T stands for TF32.
template <class T, class V, class Word>
DEVICE void multiply_words(V *d, const Word (&a)[4], const Word (&b)[2]) {
    if constexpr (std::is_same_v<V, double>) {
        const auto wide = [](Word bits) -> double { return reinterpret_cast<const T &>(bits); };
        multiply_add(*reinterpret_cast<double(*)[4]>(d),
                     {wide(a[0]), wide(a[1]), wide(a[2]), wide(a[3])}, {wide(b[0]), wide(b[1])});
    } else if constexpr (std::is_same_v<T, float>) {
        const uint32_t x[] = {rounded_to_tf32(a[0]), rounded_to_tf32(a[1]), rounded_to_tf32(a[2]),
                              rounded_to_tf32(a[3])},
                       y[] = {rounded_to_tf32(b[0]), rounded_to_tf32(b[1])};
        mma<instruction::TF32>(d, x, y);
    } else {
        mma<std::is_same_v<T, __half> ? instruction::F16 : instruction::BF16>(d, a, b);
    }
}

// Does the same for a whole tile of f32 on the FMA units. Each lane fetches the rows and columns of
// its sums from the lanes that loaded them.
template <int SIDE, class Words>
DEVICE void multiply_on_fmas(float (&acc)[SIDE / 16][SIDE / 2], const Words (&x)[SIDE / 8],
                             const Words (&y)[SIDE / 8]) {
    const auto from = [](uint32_t bits, int lane) {
        return __uint_as_float(__shfl_sync(~0U, bits, lane));
    };
    ROLLED
    for (int owner = 0; owner < 4; owner++) {
        UNROLL
        for (int step = 0; step < 2; step++) {
            float a[SIDE / 8];
            UNROLL
            for (int i = 0; i < SIDE / 8; i++)
                a[i] = from(x[i].w[step], threadIdx.x / 4 * 4 + owner);
            UNROLL
            for (int j = 0; j < SIDE / 4; j++) {
                const float b = from(y[j / 2].w[step], threadIdx.x % 4 * 8 + j % 2 * 4 + owner);
                UNROLL
                for (int i = 0; i < SIDE / 8; i++) {
                    float &sum = acc[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2];
                    sum = fmaf(a[i], b, sum);
                }
            }
        }
    }
}

template <class T, class V, int SIDE, bool ON_FMAS = false, class Sum>
DEVICE void multiply_tile(const small_batch &g, const place &at, Sum (&sums)[SIDE / 16][SIDE / 2]) {
    using Run = lane_run<T>;
    constexpr int DEPTH = 4 * Run::STEPS;
    const operand &a = g.f.a, &b = g.f.b;
    const int line = threadIdx.x % 32 / 4, step = threadIdx.x % 4 * Run::STEPS,
              k = static_cast<int>(g.f.k);
    const int row = static_cast<int>(at.row) + line, column = static_cast<int>(at.column) + line;
    const char *from_a = a.data + offset_of(a, {row, step, {at.batch[0], at.batch[1]}}),
               *from_b = b.data + offset_of(b, {column, step, {at.batch[0], at.batch[1]}});
    V acc[SIDE / 16][SIDE / 2] = {};
    // Two runs are loaded before either is used.
    ROLLED
    for (int first = 0; first < k; first += 2 * DEPTH) {
        typename Run::words x[2][SIDE / 8], y[2][SIDE / 8];
        UNROLL
        for (int half = 0; half < 2; half++) {
            if (half && first + DEPTH >= k)
                break;
            const int steps = k - first - half * DEPTH - step;
            Run::read(a, g.reads_runs[0], from_a, static_cast<int>(a.lines) - row, steps, x[half]);
            Run::read(b, g.reads_runs[1], from_b, static_cast<int>(b.lines) - column, steps,
                      y[half]);
            from_a += DEPTH * a.column;
            from_b += DEPTH * b.column;
        }
        UNROLL
        for (int half = 0; half < 2; half++) {
            if (half && first + DEPTH >= k)
                break;
            if constexpr (ON_FMAS)
                multiply_on_fmas<SIDE>(acc, x[half], y[half]);
            UNROLL
            for (int i = 0; i < SIDE / 16 && !ON_FMAS; i++) {
                const auto &upper = x[half][2 * i].w, &lower = x[half][2 * i + 1].w;
                UNROLL
                for (int j = 0; j < SIDE / 8; j++)
                    multiply_words<T>(acc[i] + 4 * j, {upper[0], lower[0], upper[1], lower[1]},
                                      y[half][j].w);
            }
        }
    }
    UNROLL
    for (int i = 0; i < SIDE / 16; i++)
        for (int j = 0; j < SIDE / 2; j++)
            sums[i][j] = static_cast<Sum>(acc[i][j]);
}

// One kernel holds the loops of every type whose sums are f32, so that they share the writer.
template <class Sum, int SIDE>
__global__ __launch_bounds__(32 * WARPS, (SIDE == 16 ? 8 : 4) * 4 / sizeof(Sum)) void small_kernel(
    const __grid_constant__ small_batch g, bool rounds, const __grid_constant__ mma_writer writer) {
    __shared__ __align__(16) char memory[WARPS * 16 * mma_writer::PITCH<SIDE> * sizeof(Sum)];
    int index = blockIdx.x * WARPS + threadIdx.x / 32;
    await_inputs();
    if (index >= g.tiles)
        return;
    const int column = g.across.take(index) * SIDE, row = g.down.take(index) * SIDE,
              item = g.first_axis.take(index);
    const place at = {row, column, {item, index}};
    Sum sums[SIDE / 16][SIDE / 2];
    if constexpr (std::is_same_v<Sum, double>)
        multiply_tile<double, double, SIDE>(g, at, sums);
    else if (g.f.a.type == MULACC_BF16)
        multiply_tile<__nv_bfloat16, float, SIDE>(g, at, sums);
    else if (g.f.a.type == MULACC_F16)
        multiply_tile<__half, float, SIDE>(g, at, sums);
    else if (rounds)
        multiply_tile<float, float, SIDE>(g, at, sums);
    else if (g.on_fmas)
        multiply_tile<float, float, SIDE, true>(g, at, sums);
    else
        multiply_tile<float, double, SIDE>(g, at, sums);
    writer.write<false>(at, sums, memory);
}

bool has_aligned_runs(const operand &m, int64_t k) {
    const int bytes = bytes_of(m.type), run = bytes == 8 ? 16 : 8;
    return m.column == bytes &&
           (reinterpret_cast<int64_t>(m.data) | m.row | m.batch[0] | m.batch[1] | k * bytes) %
                   run ==
               0;
}

} // namespace

mulacc_status run_small(const session &s, const operands &f, bool rounds, int tile,
                        const epilogue &e) {
    const int side = SMALL_TILES[tile].m;
    const int64_t across = div_up(e.n, side), down = div_up(e.m, side);
    const small_batch g = {f,
                           divisor(across),
                           divisor(down),
                           divisor(f.batch[0]),
                           static_cast<int>(across * down * f.batch[0] * f.batch[1]),
                           tile >= FIRST_SMALL_FMA_TILE,
                           {has_aligned_runs(f.a, f.k), has_aligned_runs(f.b, f.k)}};
    const auto kernel = f.a.type == MULACC_F64
                            ? (side == 16 ? small_kernel<double, 16> : small_kernel<double, 32>)
                            : (side == 16 ? small_kernel<float, 16> : small_kernel<float, 32>);
    return launch(s, kernel, {div_up(g.tiles, WARPS), 32 * WARPS}, g, rounds,
                  mma_writer_of(e, false));
}
