// Multiplies complex matrices of any strides, on the f64 Tensor Cores or else on FMAs.
//
// cp.async copies single elements, so tiles are k-major in shared memory however the operands lie.
#include "backends/cuda/gemm/doubles.cuh"
#include "backends/cuda/gemm/operands.cuh"

namespace {

constexpr int THREADS = 128, STAGES = 3, STAGE_STEPS = 16;
constexpr int NARROW_TILES_ON_AN_SM = 4, MOST_BLOCKS = 1 << 30;
constexpr int SHORTEST_PART = 128; // in steps

template <class T> struct alignas(2 * sizeof(T)) number { T re, im; };

struct complex_product {
    operands f;
    device_matrix out, c, bias, addend;
    number<double> alpha, beta;
    bool conjugates[2];
    char *parts; // dense matrices of sums, if k is split
};

template <class T> DEVICE void finish(const complex_product &p, const place &at, number<T> sum) {
    // A real coefficient does not turn an infinity into NaN.
    const auto scaled = [](number<T> x, number<double> by) {
        const auto re = static_cast<T>(by.re), im = static_cast<T>(by.im);
        return im == 0 ? number<T>{re * x.re, re * x.im}
                       : number<T>{re * x.re - im * x.im, re * x.im + im * x.re};
    };
    number<T> y = scaled(sum, p.alpha);
    const auto add = [&](const device_matrix &m, number<double> coefficient) {
        if (m.data) {
            const number<T> x = scaled(
                *reinterpret_cast<const number<T> *>(m.data + offset_of(m, at)), coefficient);
            y = {y.re + x.re, y.im + x.im};
        }
    };
    add(p.c, p.beta);
    add(p.bias, {1, 0});
    add(p.addend, {1, 0});
    *reinterpret_cast<number<T> *>(p.out.data + offset_of(p.out, at)) = y;
}

// Returns where 16 bytes of a line are. Two adjacent lines use different halves of the banks, and
// four different quarters.
DEVICE uint32_t piece_offset(uint32_t line, uint32_t piece) {
    return line * 128 + (piece ^ (line % 2 * 4 + (line & 2) + line / 4 % 2)) * 16;
}

// Copies SIDE lines, with a warp's lanes along whichever way is nearer to dense.
template <class T, int SIDE> struct element_loader {
    static constexpr int BYTES = sizeof(number<T>), DEPTH = 128 / BYTES, IN_PIECE = 16 / BYTES;

    const char *from;
    int64_t next, next_block;
    int lines, steps; // from the thread's first on
    uint32_t to;

    // The threads cover all the steps of some lines, which are a multiple of 8.
    DEVICE element_loader(const operand &m, const place &at, int all_steps) {
        constexpr int LINES_APART = THREADS / DEPTH;
        const int line = m.mn_major ? threadIdx.x % LINES_APART : threadIdx.x / DEPTH,
                  step = m.mn_major ? threadIdx.x / LINES_APART : threadIdx.x % DEPTH;
        from = m.data + offset_of(m, at) + line * m.row + step * m.column;
        next = LINES_APART * m.row;
        next_block = DEPTH * m.column;
        lines = static_cast<int>(m.lines - at.row) - line;
        steps = all_steps - step;
        to = piece_offset(line, step / IN_PIECE) + step % IN_PIECE * BYTES;
    }

    DEVICE void copy(uint32_t tile) {
        UNROLL
        for (int line = 0, i = 0; line < SIDE; line += THREADS / DEPTH, i++) {
            const int bytes = line < lines && steps > 0 ? BYTES : 0;
            if constexpr (BYTES == 16)
                copy_async(tile + to + 128 * line, from + i * next, bytes);
            else
                asm volatile(
                    "cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(tile + to + 128 * line),
                    "l"(from + i * next), "r"(bytes)
                    : "memory");
        }
        from += next_block;
        steps -= DEPTH;
    }
};

// These use the integer units, which are otherwise idle.
DEVICE float negated_if(bool negates, float x) {
    return __uint_as_float(__float_as_uint(x) ^ uint32_t{negates} << 31);
}
DEVICE double negated_if(bool negates, double x) {
    return __hiloint2double(static_cast<int>(__double2hiint(x) ^ uint32_t{negates} << 31),
                            __double2loint(x));
}

// A warp has a quarter of the tile, in the layout of mma.sync's accumulators.
template <class T, int SIDE, bool TENSOR_CORES> struct complex_tile {
    static constexpr int DOWN = SIDE / 32, ACROSS = SIDE / 16, DEPTH = 64 / sizeof(T);
    using V = std::conditional_t<TENSOR_CORES, double, T>;

    V re[DOWN][ACROSS][4] = {}, im[DOWN][ACROSS][4] = {};
    // At an edge some quarters are skipped. Blocks shuffle them, so that no Tensor Core gets all
    // the rest.
    const int warp = (threadIdx.x / 32 + (blockIdx.x * 0x9e3779b9U >> 30)) % 4;
    const int row = warp % 2 * (SIDE / 2) + threadIdx.x % 32 / 4,
              warp_column = warp / 2 * (SIDE / 2), t = threadIdx.x % 4;

    static DEVICE number<V> at(const char *tile, int line, int step, bool conjugates) {
        constexpr int IN_PIECE = DEPTH / 8;
        const char *from = tile + piece_offset(line % 8, step / IN_PIECE) + line / 8 * 1024;
        const number<T> x = reinterpret_cast<const number<T> *>(from)[step % IN_PIECE];
        return {x.re, negated_if(conjugates, x.im)};
    }

    // Takes a line of A as 16 reals, which meet B's own for the real sums and their partners for
    // the imaginary ones. Loading whole numbers would put the parts in the wrong registers.
    DEVICE void multiply_doubles(const char *a, const char *b, const bool conjugates[2]) {
        const auto real = [](const char *tile, int line, int index) {
            return reinterpret_cast<const double *>(tile +
                                                    piece_offset(line, index / 2))[index % 2];
        };
        const int line = threadIdx.x % 32 / 4;
        const bool negates_own = t % 2 && conjugates[0] == conjugates[1],
                   negates_partner = t % 2 ? conjugates[0] : conjugates[1];
        UNROLL
        for (int first = 0; first < 16; first += 8) {
            double x[DOWN][4];
            UNROLL
            for (int i = 0; i < DOWN; i++)
                for (int r = 0; r < 4; r++)
                    x[i][r] = real(a + (row - line + 16 * i + r % 2 * 8) * 128, line,
                                   first + t + r / 2 * 4);
            UNROLL
            for (int j = 0; j < ACROSS; j++) {
                const char *columns = b + (warp_column + 8 * j) * 128;
                double own[2], partner[2];
                UNROLL
                for (int r = 0; r < 2; r++) {
                    own[r] = negated_if(negates_own, real(columns, line, first + t + 4 * r));
                    partner[r] =
                        negated_if(negates_partner, real(columns, line, first + (t ^ 1) + 4 * r));
                }
                UNROLL
                for (int i = 0; i < DOWN; i++) {
                    multiply_add(re[i][j], x[i], own);
                    multiply_add(im[i][j], x[i], partner);
                }
            }
        }
    }

    DEVICE void multiply_widened(const char *a, const char *b, const bool conjugates[2]) {
        UNROLL
        for (int first = 0; first < DEPTH; first += 8) {
            // The order of k is free, so a lane's two steps come from one piece.
            const auto step = [&](int i) { return first + 2 * t + i; };
            double b_re[ACROSS][2], b_im[ACROSS][2];
            UNROLL
            for (int j = 0; j < ACROSS; j++)
                for (int i = 0; i < 2; i++) {
                    const number<V> y = at(b + (warp_column + 8 * j) * 128, threadIdx.x % 32 / 4,
                                           step(i), conjugates[1]);
                    b_re[j][i] = y.re, b_im[j][i] = y.im;
                }
            UNROLL
            for (int i = 0; i < DOWN; i++) {
                double a_re[4], a_im[4], minus_im[4];
                UNROLL
                for (int r = 0; r < 4; r++) {
                    const number<V> x =
                        at(a + (16 * i + r % 2 * 8) * 128, row, step(r / 2), conjugates[0]);
                    a_re[r] = x.re, a_im[r] = x.im, minus_im[r] = -x.im;
                }
                UNROLL
                for (int j = 0; j < ACROSS; j++) {
                    multiply_add(re[i][j], a_re, b_re[j]);
                    multiply_add(im[i][j], a_re, b_im[j]);
                }
                UNROLL
                for (int j = 0; j < ACROSS; j++) {
                    multiply_add(im[i][j], a_im, b_re[j]);
                    multiply_add(re[i][j], minus_im, b_im[j]);
                }
            }
        }
    }

    DEVICE void multiply_on_fmas(const char *a, const char *b, const bool conjugates[2]) {
#pragma unroll 2
        for (int step = 0; step < DEPTH; step++) {
            UNROLL
            for (int i = 0; i < DOWN; i++)
                for (int j = 0; j < ACROSS; j++)
                    for (int r = 0; r < 4; r++) {
                        const number<V> x = at(a + (16 * i + r / 2 * 8) * 128, row, step,
                                               conjugates[0]),
                                        y = at(b + (warp_column + 8 * j) * 128, 2 * t + r % 2, step,
                                               conjugates[1]);
                        re[i][j][r] = fma(-x.im, y.im, fma(x.re, y.re, re[i][j][r]));
                        im[i][j][r] = fma(x.im, y.re, fma(x.re, y.im, im[i][j][r]));
                    }
        }
    }

    // Puts the sums in shared memory, in rows of PITCH.
    static constexpr int PITCH = SIDE + 1;
    DEVICE void share_sums(number<T> *sums) const {
        UNROLL
        for (int i = 0; i < DOWN; i++)
            for (int j = 0; j < ACROSS; j++)
                for (int r = 0; r < 4; r++)
                    sums[(row + 16 * i + r / 2 * 8) * PITCH + warp_column + 8 * j + 2 * t + r % 2] =
                        {static_cast<T>(re[i][j][r]), static_cast<T>(im[i][j][r])};
    }
};

template <class T, int SIDE, bool TENSOR_CORES>
__global__ __launch_bounds__(THREADS, SIDE == 64 ? 2 : NARROW_TILES_ON_AN_SM) void complex_kernel(
    const __grid_constant__ complex_product p) {
    using Tile = complex_tile<T, SIDE, TENSOR_CORES>;
    constexpr int BLOCK = 2 * SIDE * 128, BLOCKS = STAGE_STEPS / Tile::DEPTH,
                  STAGE = BLOCKS * BLOCK;
    extern __shared__ __align__(128) char memory[];
    const operands &f = p.f;
    const int m = static_cast<int>(f.a.lines), n = static_cast<int>(f.b.lines);
    place at;
    tile_at<int>(blockIdx.x, div_up(m, SIDE), div_up(n, SIDE), 16, f.batch, at);
    at.row *= SIDE;
    at.column *= SIDE;
    const int64_t first = f.chunk * at.batch[0];
    const int steps = static_cast<int>(f.chunk ? min(f.chunk, f.k - first) : f.k),
              turns = div_up(steps, STAGE_STEPS);
    element_loader<T, SIDE> a(f.a, {at.row, first, {at.batch[0], at.batch[1]}}, steps),
        b(f.b, {at.column, first, {at.batch[0], at.batch[1]}}, steps);
    // Past the last block it copies zeros, which keeps branches out of the loop.
    const auto fetch = [&](int stage) {
        UNROLL
        for (int i = 0; i < BLOCKS; i++) {
            a.copy(shared_address(memory) + stage * STAGE + i * BLOCK);
            b.copy(shared_address(memory) + stage * STAGE + i * BLOCK + BLOCK / 2);
        }
        commit_copies();
    };
    Tile x;
    const bool has_outputs =
        SIDE > 32 || (at.row + x.warp % 2 * (SIDE / 2) < m && at.column + x.warp_column < n);
    await_inputs();
    ROLLED
    for (int stage = 0; stage < STAGES - 1; stage++)
        fetch(stage);
    ROLLED
    for (int turn = 0, stage = 0, free = STAGES - 1; turn < turns; turn++) {
        await_copies<STAGES - 2>();
        __syncthreads();
        if (has_outputs) {
            UNROLL
            for (int i = 0; i < BLOCKS; i++) {
                const char *tiles = memory + stage * STAGE + i * BLOCK;
                if constexpr (TENSOR_CORES && sizeof(T) == 8)
                    x.multiply_doubles(tiles, tiles + BLOCK / 2, p.conjugates);
                else if constexpr (TENSOR_CORES)
                    x.multiply_widened(tiles, tiles + BLOCK / 2, p.conjugates);
                else
                    x.multiply_on_fmas(tiles, tiles + BLOCK / 2, p.conjugates);
            }
        }
        fetch(free);
        free = stage;
        stage = stage == STAGES - 1 ? 0 : stage + 1;
    }
    await_copies<0>();
    __syncthreads();
    auto *sums = reinterpret_cast<number<T> *>(memory);
    x.share_sums(sums);
    __syncthreads();
    const bool by_columns = !p.parts && llabs(p.out.row) < llabs(p.out.column);
#pragma unroll 4
    for (int i = threadIdx.x; i < SIDE * SIDE; i += THREADS) {
        const int row = by_columns ? i % SIDE : i / SIDE, column = by_columns ? i / SIDE : i % SIDE;
        const place own = {at.row + row, at.column + column, {at.batch[0], at.batch[1]}};
        const number<T> sum = sums[row * Tile::PITCH + column];
        if (own.row >= m || own.column >= n)
            continue;
        if (p.parts)
            reinterpret_cast<number<T> *>(
                p.parts)[(at.batch[0] * int64_t{m} + own.row) * n + own.column] = sum;
        else
            finish(p, own, sum);
    }
}

// A product with one row or one column streams the other operand. A block takes so many of its
// lines that the lanes of a warp read adjacent elements, and its threads share out their steps.
__host__ __device__ inline const operand &streamed(const operands &f) {
    return f.a.lines == 1 ? f.b : f.a;
}
__host__ __device__ inline int streamed_lines(const operands &f) {
    return streamed(f).mn_major ? 32 : THREADS / 32;
}

template <class T>
__global__
__launch_bounds__(THREADS) void vector_kernel(const __grid_constant__ complex_product p) {
    constexpr int AT_ONCE = 4;
    __shared__ number<T> sums[THREADS];
    const operands &f = p.f;
    const bool streams_b = f.a.lines == 1;
    const operand &matrix = streamed(f), &vector = streams_b ? f.a : f.b;
    const int lines = streamed_lines(f), apart = THREADS / lines,
              all = static_cast<int>(matrix.lines);
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32,
              turn = matrix.mn_major ? warp : lane;
    place at;
    tile_at<int>(blockIdx.x, 1, div_up(all, lines), 1, f.batch, at);
    const int line = static_cast<int>(at.column) * lines + (matrix.mn_major ? lane : warp);
    const int64_t first = f.chunk * at.batch[0] + turn,
                  end = line >= all ? 0
                        : f.chunk   ? min(f.chunk * (at.batch[0] + 1), f.k)
                                    : f.k;
    const char *from_matrix =
                   matrix.data + offset_of(matrix, {line, 0, {at.batch[0], at.batch[1]}}),
               *from_vector = vector.data + offset_of(vector, {0, 0, {at.batch[0], at.batch[1]}});
    number<T> sum = {};
    await_inputs();
    for (int64_t step = first; step < end; step += AT_ONCE * apart) {
        number<T> x[AT_ONCE] = {}, y[AT_ONCE] = {};
        UNROLL
        for (int i = 0; i < AT_ONCE; i++)
            if (const int64_t own = step + i * apart; own < end) {
                x[i] = *reinterpret_cast<const number<T> *>(from_matrix + own * matrix.column);
                y[i] = *reinterpret_cast<const number<T> *>(from_vector + own * vector.column);
            }
        UNROLL
        for (int i = 0; i < AT_ONCE; i++) {
            const T x_im = negated_if(p.conjugates[streams_b], x[i].im),
                    y_im = negated_if(p.conjugates[!streams_b], y[i].im);
            sum = {fma(-x_im, y_im, fma(x[i].re, y[i].re, sum.re)),
                   fma(x_im, y[i].re, fma(x[i].re, y_im, sum.im))};
        }
    }
    sums[threadIdx.x] = sum;
    __syncthreads();
    if (turn || line >= all)
        return;
    for (int i = 1; i < apart; i++) {
        const number<T> x = sums[threadIdx.x + i * (matrix.mn_major ? 32 : 1)];
        sum = {sum.re + x.re, sum.im + x.im};
    }
    if (p.parts)
        reinterpret_cast<number<T> *>(p.parts)[at.batch[0] * all + line] = sum;
    else
        finish(p, {streams_b ? 0 : line, streams_b ? line : 0, {at.batch[0], at.batch[1]}}, sum);
}

// Adds the parts in order. There are few enough outputs for one thread each.
template <class T> __global__ void join_kernel(const __grid_constant__ complex_product p) {
    const int n = static_cast<int>(p.f.b.lines), total = static_cast<int>(p.f.a.lines) * n,
              index = blockIdx.x * THREADS + threadIdx.x;
    await_inputs();
    if (index >= total)
        return;
    number<T> sum = {};
#pragma unroll 8
    for (int part = 0; part < p.f.batch[0]; part++) {
        const number<T> x = reinterpret_cast<const number<T> *>(p.parts)[part * total + index];
        sum = {sum.re + x.re, sum.im + x.im};
    }
    finish(p, {index / n, index % n, {}}, sum);
}

int64_t tiles_of(const operands &f, int side) {
    return div_up(f.a.lines, side) * div_up(f.b.lines, side) * f.batch[0] * f.batch[1];
}

template <class T, int SIDE, bool TENSOR_CORES>
mulacc_status run_tile(const session &s, const complex_product &p) {
    constexpr int BYTES =
        std::max<int>(STAGES * 2 * STAGE_STEPS, SIDE + 1) * SIDE * sizeof(number<T>);
    return launch(s, complex_kernel<T, SIDE, TENSOR_CORES>, {tiles_of(p.f, SIDE), THREADS, BYTES},
                  p);
}

int64_t streaming_blocks(const operands &f) {
    return div_up(streamed(f).lines, streamed_lines(f)) * f.batch[0] * f.batch[1];
}

enum kernel { NARROW_FMA, WIDE_FMA, NARROW_MMA, WIDE_MMA, VECTOR };
constexpr const char *KERNEL_NAMES[] = {"fma_complex_32x32", "fma_complex_64x64",
                                        "mma_complex_32x32", "mma_complex_64x64",
                                        "fma_complex_vector"};

template <class T>
mulacc_status run_type(const session &s, const complex_product &p, kernel which) {
    static constexpr decltype(&run_tile<T, 32, false>) tiles[] = {
        run_tile<T, 32, false>, run_tile<T, 64, false>, run_tile<T, 32, true>,
        run_tile<T, 64, true>};
    TRY(which == VECTOR ? launch(s, vector_kernel<T>, {streaming_blocks(p.f), THREADS}, p)
                        : tiles[which](s, p));
    return p.parts
               ? launch(s, join_kernel<T>, {div_up(p.f.a.lines * p.f.b.lines, THREADS), THREADS}, p)
               : MULACC_OK;
}

// Whether the wide tile is quicker. It pads more and fills the SMs less evenly. On an H200 it gains
// most in f64, whose narrow tiles wait for L2, and nothing over a short k.
bool prefers_wide(const operands &f, const gpu &on) {
    const double gain = f.a.type == MULACC_CF64 ? 1.3 : 1.02;
    const auto rounds = [&](int side) {
        return static_cast<double>(div_up(tiles_of(f, side), on.sm_count));
    };
    return f.k >= SHORTEST_PART && tiles_of(f, 64) > on.sm_count &&
           4 * rounds(64) < gain * rounds(32);
}

} // namespace

mulacc_status run_complex(session &s, const device_product &product, mulacc_choice *choice) {
    if (!has_short_counts(product))
        return FAIL(
            MULACC_ERROR_UNSUPPORTED,
            "on the cuda back end, a complex product must have under 2^29 rows, columns and "
            "steps, and at most 2^30 tiles of 32 by 32");
    const auto lines_of = [](const device_matrix &m, int64_t lines) {
        return operand{m, lines, lines > 1 && std::abs(m.row) < std::abs(m.column)};
    };
    complex_product p = {{lines_of(product.a.codes, product.m),
                          lines_of(transposed(product.b.codes), product.n),
                          product.k,
                          0,
                          {static_cast<int>(product.batch[0]), static_cast<int>(product.batch[1])}},
                         product.out.codes,
                         product.c.codes,
                         product.bias.codes,
                         product.addend.codes,
                         {product.k ? product.alpha : 0, product.k ? product.alpha_imaginary : 0},
                         {product.beta, product.beta_imaginary},
                         {product.conjugates[0], product.conjugates[1]},
                         nullptr};
    const bool is_double = product.accumulator == MULACC_CF64, is_wide = prefers_wide(p.f, *s.on);
    const bool streams = std::min(product.m, product.n) == 1 && !product.reproducible &&
                         streaming_blocks(p.f) <= MOST_BLOCKS;
    const kernel which = streams ? VECTOR
                         : s.has_fast_f64() && !product.reproducible
                             ? (is_wide ? WIDE_MMA : NARROW_MMA)
                             : (is_wide ? WIDE_FMA : NARROW_FMA);
    // k is split until the SMs are full, if the parts take no more room than A and B do.
    const int64_t to_fill = streams   ? s.most_useful_blocks() / streaming_blocks(p.f)
                            : is_wide ? 1
                                      : NARROW_TILES_ON_AN_SM * s.on->sm_count / tiles_of(p.f, 32);
    const int64_t outputs = product.m * product.n, size = is_double ? 16 : 8;
    const auto held = [](const operand &m, int64_t k) {
        return (m.row ? m.lines : 1) * (m.column ? k : 1);
    };
    const int64_t wanted =
        product.reproducible || product.batch[0] * product.batch[1] > 1
            ? 1
            : std::min({to_fill, product.k / SHORTEST_PART,
                        (held(p.f.a, product.k) + held(p.f.b, product.k) - SCRATCH_ALIGNMENT) /
                            outputs});
    int64_t bytes = 0;
    if (wanted > 1) {
        p.f.chunk = round_up(div_up(product.k, wanted), STAGE_STEPS);
        p.f.batch[0] = static_cast<int>(div_up(product.k, p.f.chunk));
        bytes = p.f.batch[0] * outputs * size;
    }
    *choice = {sizeof *choice, 1, bytes ? static_cast<uint64_t>(bytes + SCRATCH_ALIGNMENT - 1) : 0,
               KERNEL_NAMES[which], bytes ? "split" : "tiled"};
    if (!s.call.runs)
        return MULACC_OK;
    if (bytes)
        TRY(s.borrow(bytes, &p.parts));
    return (is_double ? run_type<double> : run_type<float>)(s, p, which);
}
