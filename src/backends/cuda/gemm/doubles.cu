// Multiplies matrices on the f64 Tensor Cores.
#include "backends/cuda/epilogue/gated.cuh"
#include "backends/cuda/gemm/doubles.cuh"

namespace {

// Copies an operand's tiles to shared memory. A run is a dense line of a tile, in whichever
// direction that is, and a thread copies 16 bytes of each of several runs.
template <class T, int LINES, int THREADS> struct tile_loader {
    using F = operand_tile<T, LINES>;
    static constexpr int DEPTH = F::DEPTH, IN_PIECE = F::IN_PIECE;

    const char *from;
    int64_t next_run, next_block;
    int to, to_next_run, run, runs_apart, element, lines;
    bool mn_major, is_aligned;

    DEVICE tile_loader(const operand &f, const place &at, bool is_mn_major)
        : mn_major(is_mn_major) {
        const int in_run = (mn_major ? LINES : DEPTH) / IN_PIECE,
                  pitch = (mn_major ? F::MN_MAJOR_PITCH : F::PITCH) * sizeof(T);
        const int64_t apart = mn_major ? f.column : f.row;
        run = threadIdx.x / in_run;
        runs_apart = THREADS / in_run;
        element = threadIdx.x % in_run * IN_PIECE;
        lines = static_cast<int>(f.lines - at.row);
        from = f.data + offset_of(f, at) + run * apart + element * sizeof(T);
        is_aligned = (reinterpret_cast<int64_t>(f.data + offset_of(f, at)) | apart) % 16 == 0;
        next_run = runs_apart * apart;
        next_block = DEPTH * f.column;
        to = run * pitch + element * sizeof(T);
        to_next_run = runs_apart * pitch;
    }

    // Changes to the gated order. Gates and up projections alternate by what a thread copies at
    // once, so that each thread stays in one half of B. `first` is the tile's first line.
    DEVICE void alternate(const operand &f, int first) {
        const int position = first + (mn_major ? element : run), n = static_cast<int>(f.lines / 2);
        const int line =
            mn_major ? gated_column<IN_PIECE>(position, n) : gated_column<1>(position, n);
        from += (line - position) * f.row;
        next_run /= mn_major ? 1 : 2;
    }

    DEVICE void copy_whole(uint32_t tile) {
        UNROLL
        for (int i = 0; i < LINES * 8 / THREADS; i++)
            copy_async(tile + to + i * to_next_run, from + i * next_run, 16);
        from += next_block;
    }

    // A piece that is unaligned, or only partly inside, is copied by elements.
    DEVICE void copy(uint32_t tile, int steps) {
        const int inside = (mn_major ? lines : steps) - element,
                  runs = (mn_major ? steps : lines) - run;
        if (is_aligned && (inside >= IN_PIECE || inside <= 0)) {
            UNROLL
            for (int i = 0; i < LINES * 8 / THREADS; i++)
                copy_async(tile + to + i * to_next_run, from + i * next_run,
                           inside > 0 && i * runs_apart < runs ? 16 : 0);
        } else {
            UNROLL
            for (int i = 0; i < LINES * 8 / THREADS; i++)
                for (int j = 0; j < IN_PIECE; j++)
                    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(
                                     tile + to + i * to_next_run + j * int{sizeof(T)}),
                                 "l"(from + i * next_run + j * sizeof(T)), "n"(sizeof(T)),
                                 "r"(j < inside && i * runs_apart < runs ? int{sizeof(T)} : 0)
                                 : "memory");
        }
        from += next_block;
    }
};

template <bool A_MN_MAJOR, bool B_MN_MAJOR, class T, int M, int N>
DEVICE void multiply(double_tile<T, M, N> &x, char *memory, const operands &f, const place &at,
                     int64_t first, int steps) {
    tile_loader<T, M, 2 * N> a(f.a, {at.row, first, {at.batch[0], at.batch[1]}}, A_MN_MAJOR);
    tile_loader<T, N, 2 * N> b(f.b, {at.column, first, {at.batch[0], at.batch[1]}}, B_MN_MAJOR);
    if (f.gated)
        b.alternate(f.b, static_cast<int>(at.column));
    const int whole_blocks =
        a.lines >= M && b.lines >= N && a.is_aligned && b.is_aligned ? steps / a.DEPTH : 0;
    x.template multiply<A_MN_MAJOR, B_MN_MAJOR>(
        memory, steps,
        [&](int block, uint32_t to_a, uint32_t to_b) {
            a.copy(to_a, steps - block * a.DEPTH);
            b.copy(to_b, steps - block * a.DEPTH);
        },
        whole_blocks,
        [&](uint32_t to_a, uint32_t to_b) {
            a.copy_whole(to_a);
            b.copy_whole(to_b);
        });
}

// Gates and up projections alternate by `run` columns.
template <class T, int M, int N>
DEVICE void write_gated(const double_tile<T, M, N> &x, char *memory, const epilogue &e,
                        const place &at, int run) {
    const int first = threadIdx.x / (N / 2) * (M / 4), column = threadIdx.x % (N / 2);
    const T *gates = x.share_sums(memory) + column + (column & -run);
    apply_gated_to_rows(
        e, {at.row + first, at.column / 2 + column, {at.batch[0], at.batch[1]}}, M / 4,
        [&](int i, bool is_up) {
            return gates[(first + i) * double_tile<T, M, N>::ACC_PITCH + is_up * run];
        });
}

// Without a number of blocks, ptxas spills to fit four of any narrow tile on an SM. That pays only
// for the smallest, whose short products wait for memory.
template <class T, int M, int N>
__global__ __launch_bounds__(2 * N,
                             M > 64 ? 2
                             : M == 32 && sizeof(T) == 4
                                 ? 4
                                 : 3) void doubles_kernel(const __grid_constant__ operands f,
                                                          const __grid_constant__ epilogue e) {
    extern __shared__ __align__(16) char memory[];
    place at;
    tile_at<int>(blockIdx.x, div_up(static_cast<int>(e.m), M),
                 div_up(static_cast<int>(f.b.lines), N), 12, f.batch, at);
    if (!find_expert(f.experts, at))
        return;
    at.row *= M;
    at.column *= N;
    const int64_t first = f.chunk * at.batch[0];
    const int steps = static_cast<int>(f.chunk ? min(f.chunk, f.k - first) : f.k);
    double_tile<T, M, N> x;
    await_inputs();
    if (f.a.mn_major && f.b.mn_major)
        multiply<true, true>(x, memory, f, at, first, steps);
    else if (f.a.mn_major)
        multiply<true, false>(x, memory, f, at, first, steps);
    else if (f.b.mn_major)
        multiply<false, true>(x, memory, f, at, first, steps);
    else
        multiply<false, false>(x, memory, f, at, first, steps);
    if (f.gated)
        write_gated(x, memory, e, at, f.b.mn_major ? operand_tile<T, N>::IN_PIECE : 1);
    else
        x.write(memory, e, at);
}

template <class T, int NUMBER>
mulacc_status run_tile(const session &s, const operands &f, const epilogue &e) {
    constexpr int M = DOUBLE_TILES[NUMBER].m, N = DOUBLE_TILES[NUMBER].n;
    return launch(s, doubles_kernel<T, M, N>,
                  {div_up(e.m, M) * div_up(f.b.lines, N) * f.batch[0] * f.batch[1], 2 * N,
                   double_tile<T, M, N>::BYTES},
                  f, e);
}

template <class T>
mulacc_status run_type(const session &s, const operands &f, int number, const epilogue &e) {
    if constexpr (std::is_same_v<T, double>)
        if (number == 0)
            return run_tile<T, 0>(s, f, e);
    return (number == 1 ? run_tile<T, 1> : run_tile<T, 2>)(s, f, e);
}

} // namespace

mulacc_status run_doubles(const session &s, const operands &f, int tile, const epilogue &e) {
    return (f.a.type == MULACC_F64 ? run_type<double> : run_type<float>)(s, f, tile, e);
}
