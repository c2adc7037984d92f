// Multiplies complex matrices of any strides, on the f64 Tensor Cores or else on FMAs.
//
// cp.async copies single elements, so tiles are k-major in shared memory however the operands lie.
// Only f64 for the Tensor Cores keeps an MN-major order: scattering its elements would halve the
// rate.
#include "backends/cuda/gemm/complex.cuh"
#include "backends/cuda/gemm/doubles.cuh"
#include "backends/cuda/gemm/operands.cuh"

#include <cmath>

using namespace complex_gemm;

namespace {

constexpr int STAGES = 3, STAGE_STEPS = 16;
constexpr int NARROW_TILES_ON_AN_SM = 4, MOST_BLOCKS = 1 << 30;
constexpr int SHORTEST_PART = 64; // in steps

// Returns where 16 bytes of a line are. Two adjacent lines use different halves of the banks, and
// four different quarters.
DEVICE uint32_t piece_offset(uint32_t line, uint32_t piece) {
    return line * 128 + (piece ^ (line % 2 * 4 + (line & 2) + line / 4 % 2)) * 16;
}

// Does the same for an f64 element of an MN-major tile. Two adjacent steps use different halves.
template <int SIDE> DEVICE uint32_t mn_major_offset(uint32_t line, uint32_t step) {
    return (step * SIDE + (line ^ step % 2 * 4)) * 16;
}

// Copies SIDE lines, with a warp's lanes along whichever way is nearer to dense.
template <class T, int SIDE, bool MN_MAJOR> struct element_loader {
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
        to = MN_MAJOR ? mn_major_offset<SIDE>(line, step)
                      : piece_offset(line, step / IN_PIECE) + step % IN_PIECE * BYTES;
    }

    DEVICE void copy(uint32_t tile) {
        UNROLL
        for (int line = 0, i = 0; line < SIDE; line += THREADS / DEPTH, i++) {
            const int bytes = line < lines && steps > 0 ? BYTES : 0;
            if constexpr (BYTES == 16)
                copy_async(tile + to + (MN_MAJOR ? BYTES : 128) * line, from + i * next, bytes);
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
    template <int FORM>
    DEVICE void multiply_doubles(const char *a, const char *b, const bool conjugates[2]) {
        const int line = threadIdx.x % 32 / 4;
        // Reads from the lane's line among the 8 from `first` on.
        const auto real = [&](bool mn_major, const char *tile, int first, int index) {
            tile += mn_major ? 16 * first + mn_major_offset<SIDE>(line, index / 2)
                             : 128 * first + piece_offset(line, index / 2);
            return reinterpret_cast<const double *>(tile)[index % 2];
        };
        const bool negates_own = t % 2 && conjugates[0] == conjugates[1],
                   negates_partner = t % 2 ? conjugates[0] : conjugates[1];
        UNROLL
        for (int first = 0; first < 16; first += 8) {
            double x[DOWN][4];
            UNROLL
            for (int i = 0; i < DOWN; i++)
                for (int r = 0; r < 4; r++)
                    x[i][r] =
                        real(FORM & 1, a, row - line + 16 * i + r % 2 * 8, first + t + r / 2 * 4);
            UNROLL
            for (int j = 0; j < ACROSS; j++) {
                const int column = warp_column + 8 * j;
                double own[2], partner[2];
                UNROLL
                for (int r = 0; r < 2; r++) {
                    own[r] = negated_if(negates_own, real(FORM & 2, b, column, first + t + 4 * r));
                    partner[r] = negated_if(negates_partner,
                                            real(FORM & 2, b, column, first + (t ^ 1) + 4 * r));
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

// Bits 0 and 1 of FORM say that the tiles of A and of B are MN-major.
template <class T, int SIDE, bool TENSOR_CORES, int FORM>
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
    element_loader<T, SIDE, (FORM & 1) != 0> a(f.a, {at.row, first, {at.batch[0], at.batch[1]}},
                                               steps);
    element_loader<T, SIDE, (FORM & 2) != 0> b(f.b, {at.column, first, {at.batch[0], at.batch[1]}},
                                               steps);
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
                    x.template multiply_doubles<FORM>(tiles, tiles + BLOCK / 2, p.conjugates);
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
        if (own.row < m && own.column < n)
            store_sum(p, own, sum);
    }
}

int64_t tiles_of(const operands &f, int side) {
    return div_up(f.a.lines, side) * div_up(f.b.lines, side) * f.batch[0] * f.batch[1];
}

template <class T, int SIDE, bool TENSOR_CORES>
mulacc_status run_tile(const session &s, const complex_product &p) {
    constexpr int BYTES =
        std::max<int>(STAGES * 2 * STAGE_STEPS, SIDE + 1) * SIDE * sizeof(number<T>);
    auto kernel = complex_kernel<T, SIDE, TENSOR_CORES, 0>;
    if constexpr (TENSOR_CORES && sizeof(T) == 8) {
        const decltype(kernel) forms[] = {kernel, complex_kernel<T, SIDE, true, 1>,
                                          complex_kernel<T, SIDE, true, 2>,
                                          complex_kernel<T, SIDE, true, 3>};
        kernel = forms[p.f.a.mn_major + 2 * p.f.b.mn_major];
    }
    return launch(s, kernel, {tiles_of(p.f, SIDE), THREADS, BYTES}, p);
}

enum kernel { NARROW_FMA, WIDE_FMA, NARROW_MMA, WIDE_MMA, VECTOR, THIN };
constexpr const char *KERNEL_NAMES[] = {"fma_complex_32x32",  "fma_complex_64x64",
                                        "mma_complex_32x32",  "mma_complex_64x64",
                                        "fma_complex_vector", "mma_complex_thin"};

template <class T>
mulacc_status run_type(const session &s, const complex_product &p, kernel which) {
    static constexpr decltype(&run_tile<T, 32, false>) tiles[] = {
        run_tile<T, 32, false>, run_tile<T, 64, false>, run_tile<T, 32, true>,
        run_tile<T, 64, true>};
    TRY(which == VECTOR ? run_streaming(s, p)
        : which == THIN ? run_thin(s, p)
                        : tiles[which](s, p));
    return p.parts ? join_parts(s, p) : MULACC_OK;
}

struct complex_tiling {
    kernel which;
    int64_t parts;
};

// Ranks the two tiles and the splits of k by estimated cycles. The wide tile pads more and fills
// the SMs less evenly, but in f64 the narrow one waits for L2.
complex_tiling choose_complex_tiling(const operands &f, const gpu &on, bool on_tensor_cores,
                                     int64_t most_parts) {
    // These were read off the benchmark's set `sweep` on an H200. A tile is as slow as if it had
    // so many steps more, and an SM with fewer blocks than it holds is slower by this share of
    // those.
    constexpr double OUTPUTS_PER_CYCLE = 32, EXTRA_STEPS[] = {16, 28}, UNFILLED_COST = 0.3;
    constexpr double JOIN_LAUNCH = 4000, BYTES_JOINED_PER_CYCLE = 1200;
    const bool is_double = f.a.type == MULACC_CF64;
    const double output_bytes = static_cast<double>(f.a.lines * f.b.lines) * (is_double ? 16 : 8);
    complex_tiling best = {};
    double least = INFINITY;
    for (const bool is_wide : {false, true}) {
        const int side = is_wide ? 64 : 32, held = is_wide ? 2 : NARROW_TILES_ON_AN_SM;
        const double step = side * side / OUTPUTS_PER_CYCLE *
                            (is_wide     ? 1
                             : is_double ? 1.22
                                         : 1.03);
        const int64_t tiles = tiles_of(f, side);
        // Each count of parts is the most that puts so many blocks on every SM.
        for (int count = 0; count <= 3 * held; count++) {
            const int64_t parts = std::clamp<int64_t>(count * on.sm_count / tiles, 1, most_parts);
            const auto blocks = static_cast<double>(div_up(tiles * parts, on.sm_count));
            const double cycles =
                blocks * step * (static_cast<double>(div_up(f.k, parts)) + EXTRA_STEPS[is_wide]) *
                    (1 + UNFILLED_COST * std::max(1 - blocks / held, 0.0)) +
                (parts > 1 ? JOIN_LAUNCH +
                                 static_cast<double>(parts) * output_bytes / BYTES_JOINED_PER_CYCLE
                           : 0);
            if (cycles < least) {
                least = cycles;
                best = {on_tensor_cores ? (is_wide ? WIDE_MMA : NARROW_MMA)
                                        : (is_wide ? WIDE_FMA : NARROW_FMA),
                        parts};
            }
        }
    }
    return best;
}

// Sets the product's `line_shift` too, if its kernel streams an operand.
complex_tiling choose_kernel(const session &s, bool reproducible, complex_product &p) {
    // The thin kernel wastes lanes on a short matrix. It splits k until an SM has so many blocks,
    // which was the best of 2 to 24 on an H200.
    constexpr int FEWEST_STREAMED_LINES = 16, THIN_BLOCKS_ON_AN_SM = 6;
    const operands &f = p.f;
    const int64_t fewer = std::min(f.a.lines, f.b.lines), more = std::max(f.a.lines, f.b.lines);
    // The parts of k may take as much room as A and B do.
    const auto held = [&](const operand &m) {
        return (m.row ? m.lines : 1) * (m.column ? f.k : 1);
    };
    const auto most_parts = [&](int64_t shortest) -> int64_t {
        const int64_t room = held(f.a) + held(f.b) - SCRATCH_ALIGNMENT;
        return reproducible || f.batch[0] > 1 || f.batch[1] > 1
                   ? 1
                   : std::max<int64_t>(std::min(f.k / shortest, room / (fewer * more)), 1);
    };
    const bool on_tensor_cores = s.has_fast_f64() && !reproducible;
    if (on_tensor_cores && fewer > 1 && fewer <= MOST_THIN_LINES && more >= FEWEST_STREAMED_LINES) {
        p.line_shift = thin_shift_of(f);
        if (const int64_t blocks = thin_blocks(p); blocks <= MOST_BLOCKS)
            return {THIN,
                    std::min(THIN_BLOCKS_ON_AN_SM * s.on->sm_count / blocks,
                             most_parts(SHORTEST_STREAMED_PART * THIN_ROUND << p.line_shift))};
    }
    if (fewer == 1 && !reproducible) {
        p.line_shift = line_shift_of(f, *s.on);
        if (const int64_t blocks = streaming_blocks(p); blocks <= MOST_BLOCKS)
            return {VECTOR, std::min(s.most_useful_blocks() / blocks,
                                     most_parts(SHORTEST_STREAMED_PART * STREAMED_AT_ONCE
                                                << p.line_shift))};
    }
    return choose_complex_tiling(f, *s.on, on_tensor_cores, most_parts(SHORTEST_PART));
}

} // namespace

mulacc_status run_complex(session &s, const device_product &product, mulacc_choice *choice) {
    if (!has_short_counts(product))
        return FAIL(
            MULACC_ERROR_UNSUPPORTED,
            "on the cuda back end, a complex product must have under 2^29 rows, columns and "
            "steps, and at most 2^30 tiles of 32 by 32");
    const auto lines_of = [&](device_matrix m, int64_t lines) {
        m.type = product.accumulator; // With k = 0, the operands have none.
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
                         nullptr,
                         0};
    const bool is_double = product.accumulator == MULACC_CF64;
    const auto [which, wanted] = choose_kernel(s, product.reproducible, p);
    int64_t bytes = 0;
    if (wanted > 1) {
        p.f.chunk = round_up(div_up(product.k, wanted), STAGE_STEPS);
        p.f.batch[0] = static_cast<int>(div_up(product.k, p.f.chunk));
        bytes = p.f.batch[0] * product.m * product.n * (is_double ? 16 : 8);
    }
    *choice = {sizeof *choice, 1, bytes ? static_cast<uint64_t>(bytes + SCRATCH_ALIGNMENT - 1) : 0,
               KERNEL_NAMES[which], bytes ? "split" : "tiled"};
    if (!s.call.runs)
        return MULACC_OK;
    if (bytes)
        TRY(s.borrow(bytes, &p.parts));
    return (is_double ? run_type<double> : run_type<float>)(s, p, which);
}
