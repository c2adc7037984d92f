// f64 and f32 products on the f64 Tensor Cores. Those are as fast as the f32 FMA units, and need
// far fewer instructions and loads to keep them busy. So f32 is widened in registers.
#include "cuda/gemm.cuh"

namespace {

constexpr int STAGES = 4;

// One factor's tile: 128 bytes of k by LINES, lying as the factor does. The padding spreads a
// fragment over all the banks.
template <class T, int LINES, int THREADS> struct feed {
    static constexpr int DEPTH = 128 / sizeof(T), IN_PIECE = 16 / sizeof(T);
    static constexpr int PITCH = DEPTH + 4, TURNED_PITCH = LINES + 32 / sizeof(T);
    static constexpr int BYTES = std::max(LINES * PITCH, DEPTH *TURNED_PITCH) * sizeof(T);

    // A thread copies a piece of each of several runs.
    const char *from;
    int64_t next_run, next_block;
    int to, to_next_run, run, runs_apart, element, lines;
    bool turned;

    DEVICE feed(const factor &f, const place &at) : turned(f.turned) {
        const int in_run = (turned ? LINES : DEPTH) / IN_PIECE,
                  pitch = (turned ? TURNED_PITCH : PITCH) * sizeof(T);
        const int64_t apart = turned ? f.column : f.row;
        run = threadIdx.x / in_run;
        runs_apart = THREADS / in_run;
        element = threadIdx.x % in_run * IN_PIECE;
        lines = static_cast<int>(f.lines - at.row);
        from = f.data + offset_of(f, at) + run * apart + element * sizeof(T);
        next_run = runs_apart * apart;
        next_block = DEPTH * f.column;
        to = run * pitch + element * sizeof(T);
        to_next_run = runs_apart * pitch;
    }

    DEVICE void copy_whole(uint32_t tile) {
        UNROLL
        for (int i = 0; i < LINES * 8 / THREADS; i++)
            copy_async(tile + to + i * to_next_run, from + i * next_run, 16);
        from += next_block;
    }

    DEVICE void copy(uint32_t tile, int steps, const char *anywhere) {
        const int bytes = max(0, min(IN_PIECE, (turned ? lines : steps) - element)) * sizeof(T);
        UNROLL
        for (int i = 0; i < LINES * 8 / THREADS; i++) {
            const bool inside = bytes && run + i * runs_apart < (turned ? steps : lines);
            copy_async(tile + to + i * to_next_run, inside ? from + i * next_run : anywhere,
                       inside ? bytes : 0);
        }
        from += next_block;
    }

    template <bool TURNED> static DEVICE double at(const char *tile, int line, int step) {
        return reinterpret_cast<const T *>(
            tile)[TURNED ? step * TURNED_PITCH + line : line * PITCH + step];
    }
};

// 16 rows by 8 columns, and 8 steps. Hopper needs the large instruction to reach its rate.
DEVICE void multiply_add(double (&d)[4], const double (&a)[4], const double (&b)[2]) {
#if __CUDA_ARCH__ >= 900
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5,%6,%7}, "
                 "{%8,%9}, {%0,%1,%2,%3};"
                 : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
                 : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#else
    UNROLL
    for (int i = 0; i < 4; i++)
        asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
                     : "+d"(d[i % 2 * 2]), "+d"(d[i % 2 * 2 + 1])
                     : "d"(a[i]), "d"(b[i / 2]));
#endif
}

// Warps are 2 down by N / 32 across.
template <class T, int M, int N> struct tile {
    static constexpr int THREADS = 2 * N, DOWN = M / 32, ACROSS = 4;
    using A = feed<T, M, THREADS>;
    using B = feed<T, N, THREADS>;
    static constexpr int DEPTH = A::DEPTH, STAGE = A::BYTES + B::BYTES, SUMS_PITCH = N + 8;
    static constexpr int BYTES = std::max<int>(STAGES * STAGE, sizeof(T) * SUMS_PITCH * M);

    double sum[DOWN][ACROSS][4] = {};
    const int row = threadIdx.x / 32 % 2 * (M / 2) + threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    const int warp_column = threadIdx.x / 64 * 32;

    template <bool TURNED>
    DEVICE void read_a(const char *stage, int step, int j, double (&a)[4]) const {
        UNROLL
        for (int i = 0; i < 4; i++)
            a[i] = A::template at<TURNED>(stage, row + 16 * j + i % 2 * 8, step + t + i / 2 * 4);
    }

    template <bool TURNED>
    DEVICE void read_b(const char *stage, int step, double (&b)[ACROSS][2]) const {
        UNROLL
        for (int j = 0; j < ACROSS; j++)
            for (int i = 0; i < 2; i++)
                b[j][i] = B::template at<TURNED>(
                    stage + A::BYTES, warp_column + threadIdx.x % 32 / 4 + 8 * j, step + t + 4 * i);
    }

    // Each fragment is read while the one before it is multiplied, across the barrier too.
    template <bool TURNED_A, bool TURNED_B>
    DEVICE void multiply(char *memory, const factors &f, const place &at, int64_t first,
                         int steps) {
        A a(f.a, {at.row, first, {at.batch[0], at.batch[1]}});
        B b(f.b, {at.column, first, {at.batch[0], at.batch[1]}});
        a.turned = TURNED_A;
        b.turned = TURNED_B;
        const int whole_blocks = a.lines >= M && b.lines >= N ? steps / DEPTH : 0;
        const auto fetch = [&](int block) {
            const uint32_t stage = shared_address(memory) + block % STAGES * STAGE;
            if (block < whole_blocks) {
                a.copy_whole(stage);
                b.copy_whole(stage + A::BYTES);
            } else if (block * DEPTH < steps) {
                a.copy(stage, steps - block * DEPTH, f.a.data);
                b.copy(stage + A::BYTES, steps - block * DEPTH, f.b.data);
            }
            commit_copies();
        };
        ROLLED
        for (int block = 0; block < STAGES - 1; block++)
            fetch(block);
        await_copies<STAGES - 2>();
        __syncthreads();
        double x[2][4], y[2][ACROSS][2];
        read_a<TURNED_A>(memory, 0, 0, x[0]);
        read_b<TURNED_B>(memory, 0, y[0]);
        ROLLED
        for (int block = 0; block * DEPTH < steps; block++) {
            constexpr int TURNS = DEPTH / 8 * DOWN;
            UNROLL
            for (int turn = 0; turn < TURNS; turn++) {
                const int next = (turn + 1) % TURNS;
                const char *stage = memory + (block + !next) % STAGES * STAGE;
                if (!next) {
                    await_copies<STAGES - 2>();
                    __syncthreads();
                }
                read_a<TURNED_A>(stage, next / DOWN * 8, next % DOWN, x[next % 2]);
                if (next % DOWN == 0)
                    read_b<TURNED_B>(stage, next / DOWN * 8, y[next / DOWN % 2]);
                UNROLL
                for (int j = 0; j < ACROSS; j++)
                    multiply_add(sum[turn % DOWN][j], x[turn % 2], y[turn / DOWN % 2][j]);
                if (turn == 0)
                    fetch(block + STAGES - 1);
            }
        }
    }

    DEVICE void write(char *memory, const epilogue &e, const place &at) const {
        T *sums = reinterpret_cast<T *>(memory);
        __syncthreads();
        UNROLL
        for (int i = 0; i < DOWN; i++)
            for (int j = 0; j < ACROSS; j++)
                for (int r = 0; r < 4; r++)
                    sums[(row + 16 * i + r / 2 * 8) * SUMS_PITCH + warp_column + 8 * j + 2 * t +
                         r % 2] = static_cast<T>(sum[i][j][r]);
        __syncthreads();
        ROLLED
        for (int first = threadIdx.x / N * 16; first < M; first += 32) {
            T v[16];
            UNROLL
            for (int i = 0; i < 16; i++)
                v[i] = sums[(first + i) * SUMS_PITCH + threadIdx.x % N];
            finish(e, {at.row + first, at.column + threadIdx.x % N, {at.batch[0], at.batch[1]}}, v);
        }
    }
};

template <class T, int M, int N>
__global__ __launch_bounds__(2 * N) void doubles_kernel(const __grid_constant__ factors f,
                                                        const __grid_constant__ epilogue e) {
    extern __shared__ __align__(16) char memory[];
    place at;
    tile_at<int>(blockIdx.x, div_up(static_cast<int>(e.m), M), div_up(static_cast<int>(e.n), N), 12,
                 f.batch, at);
    at.row *= M;
    at.column *= N;
    const int64_t first = f.chunk * at.batch[0];
    const int steps = static_cast<int>(f.chunk ? min(f.chunk, f.k - first) : f.k);
    tile<T, M, N> x;
    await_inputs();
    if (f.a.turned && f.b.turned)
        x.template multiply<true, true>(memory, f, at, first, steps);
    else if (f.a.turned)
        x.template multiply<true, false>(memory, f, at, first, steps);
    else if (f.b.turned)
        x.template multiply<false, true>(memory, f, at, first, steps);
    else
        x.template multiply<false, false>(memory, f, at, first, steps);
    x.write(memory, e, at);
}

template <class T, int NUMBER>
mulacc_status run_tile(const session &s, const factors &f, const epilogue &e) {
    constexpr int M = DOUBLE_TILES[NUMBER].m, N = DOUBLE_TILES[NUMBER].n;
    return launch(
        s, doubles_kernel<T, M, N>,
        {div_up(e.m, M) * div_up(e.n, N) * f.batch[0] * f.batch[1], 2 * N, tile<T, M, N>::BYTES}, f,
        e);
}

template <class T>
mulacc_status run_type(const session &s, const factors &f, int number, const epilogue &e) {
    return (number == 0 ? run_tile<T, 0> : number == 1 ? run_tile<T, 1> : run_tile<T, 2>)(s, f, e);
}

} // namespace

mulacc_status run_doubles(const session &s, const factors &f, int tile, const epilogue &e) {
    return (f.a.type == MULACC_F64 ? run_type<double> : run_type<float>)(s, f, tile, e);
}
