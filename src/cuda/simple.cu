// Products of operands with any types, strides and alignment, on any GPU from sm_80 on. Elements
// come one at a time through shared memory, to plain FMAs or to a warp's Tensor Core.
#include <mma.h>

#include "cuda/gemm.cuh"

namespace {

namespace wmma = nvcuda::wmma;

constexpr int SIDE = 64, DEPTH = 32, THREADS = 256, EACH = SIDE * DEPTH / THREADS,
              ROWS = SIDE * SIDE / THREADS;

// Chains of FMAs are cut at multiples of this, whatever else the call holds.
constexpr int CHAIN = 512;

struct problem {
    device_operand factor[2]; // each with a row for each line along k
    int64_t lines[2], k;
    int batch[2];
    device_coding coding;
    bool rounds;
};

// Calls put(line, step, value) for a tile of one factor. Past its edges the values are 0.
template <class V, class Put>
DEVICE void read_tile(const problem &p, int which, place at, int *faults, Put put) {
    const device_operand &f = p.factor[which];
    const bool turned = llabs(f.codes.row) < llabs(f.codes.column);
    const int line = turned ? threadIdx.x % SIDE : threadIdx.x / DEPTH * EACH;
    const int step = turned ? threadIdx.x / SIDE * EACH : threadIdx.x % DEPTH;
    at.row += line;
    at.column += step;
    const int64_t lines = p.lines[which] - at.row, steps = p.k - at.column;
    const int count =
        lines > 0 && steps > 0 ? static_cast<int>(min(turned ? steps : lines, int64_t{EACH})) : 0;
    V v[EACH];
    ROLLED
    for (int part = 0; part < (std::is_same_v<V, double>  ? 1
                               : std::is_same_v<V, float> ? 3
                                                          : 2) &&
                       count;
         part++) {
        const device_matrix &m = part == 0 ? f.codes : part == 1 ? f.zero : f.scale;
        if (!m.data)
            continue;
        V x[EACH];
        place own = at;
        own.column = part == 0 ? at.column : which ? at.column >> p.coding.group_shift : 0;
        load(m.data, m.type, offset_of(m, own), !turned ? m.row : part ? 0 : m.column, count, x);
        UNROLL
        for (int i = 0; i < EACH; i++) {
            if (part == 0)
                v[i] = which && p.coding.has_table
                           ? static_cast<V>(p.coding.table[static_cast<int>(x[i])])
                           : x[i];
            else
                v[i] = part == 1 ? v[i] - x[i] : v[i] * x[i];
            if (part == 1)
                check_zero(static_cast<float>(x[i]), f.codes.type, faults);
            if (part == 2)
                check_scale(static_cast<float>(x[i]), faults);
        }
    }
    UNROLL
    for (int i = 0; i < EACH; i++) {
        if constexpr (std::is_same_v<V, float>)
            v[i] = i < count && p.rounds ? to_tf32(v[i]) : v[i];
        put(line + (turned ? 0 : i), step + (turned ? i : 0), i < count ? v[i] : 0);
    }
}

// A thread sums ROWS rows of one column.
template <class V> struct with_fma {
    using value = V;
    struct memory {
        alignas(16) V tile[2][DEPTH][SIDE + 16 / sizeof(V)];
        DEVICE void put(int which, int line, int step, V x) { tile[which][step][line] = x; }
    };
    V chain[ROWS] = {}, total[ROWS] = {};

    DEVICE void multiply(memory &m, int64_t end) {
#pragma unroll 4
        for (int step = 0; step < DEPTH; step++) {
            const V b = m.tile[1][step][threadIdx.x % SIDE];
            UNROLL
            for (int i = 0; i < ROWS; i++)
                chain[i] += m.tile[0][step][threadIdx.x / SIDE * ROWS + i] * b;
        }
        if (end % CHAIN == 0) {
            UNROLL
            for (int i = 0; i < ROWS; i++) {
                total[i] += chain[i];
                chain[i] = 0;
            }
        }
    }

    DEVICE V result(memory &, int i) { return total[i] + chain[i]; }
    DEVICE void end(memory &) {}
};

// A warp sums 16 rows by 32 columns. Each instruction's steps are a matrix of their own, which
// keeps it as aligned as wmma asks.
template <class T, class Fragment, class V, int K> struct with_warps {
    using value = V;
    union memory {
        alignas(32) T tile[2][DEPTH / K][SIDE][K];
        V sums[SIDE][SIDE + 4];
        DEVICE void put(int which, int line, int step, V x) {
            tile[which][step / K][line][step % K] = static_cast<T>(x);
        }
    };
    wmma::fragment<wmma::accumulator, 16, 16, K, V> sums[2];
    const int row = threadIdx.x / 64 * 16, column = threadIdx.x / 32 % 2 * 32;

    DEVICE with_warps() {
        for (auto &sum : sums)
            wmma::fill_fragment(sum, 0);
    }

    DEVICE void multiply(memory &m, int64_t) {
        UNROLL
        for (int part = 0; part < DEPTH / K; part++) {
            wmma::fragment<wmma::matrix_a, 16, 16, K, Fragment, wmma::row_major> a;
            wmma::fragment<wmma::matrix_b, 16, 16, K, Fragment, wmma::col_major> b;
            wmma::load_matrix_sync(a, m.tile[0][part][row], K);
            UNROLL
            for (int j = 0; j < 2; j++) {
                wmma::load_matrix_sync(b, m.tile[1][part][column + 16 * j], K);
                wmma::mma_sync(sums[j], a, b, sums[j]);
            }
        }
    }

    DEVICE void end(memory &m) {
        __syncthreads();
        for (int j = 0; j < 2; j++)
            wmma::store_matrix_sync(&m.sums[row][column + 16 * j], sums[j], SIDE + 4,
                                    wmma::mem_row_major);
        __syncthreads();
    }

    DEVICE V result(memory &m, int i) {
        return m.sums[threadIdx.x / SIDE * ROWS + i][threadIdx.x % SIDE];
    }
};

template <class Method>
__global__ __launch_bounds__(THREADS, 2) void simple_kernel(const __grid_constant__ problem p,
                                                            const __grid_constant__ epilogue e) {
    using V = typename Method::value;
    __shared__ typename Method::memory memory;
    await_inputs();
    const int64_t down = div_up(e.m, SIDE), across = div_up(e.n, SIDE);
    for (int64_t index = blockIdx.x; index < down * across * p.batch[0] * p.batch[1];
         index += gridDim.x) {
        place at;
        tile_at(index, down, across, 16, p.batch, at);
        Method method;
        for (int64_t first = 0; first < p.k; first += DEPTH) {
            __syncthreads();
            ROLLED
            for (int which = 0; which < 2; which++)
                read_tile<V>(
                    p, which,
                    {(which ? at.column : at.row) * SIDE, first, {at.batch[0], at.batch[1]}},
                    e.faults, [&](int line, int step, V x) { memory.put(which, line, step, x); });
            __syncthreads();
            method.multiply(memory, first + DEPTH);
        }
        method.end(memory);
        at.row = at.row * SIDE + threadIdx.x / SIDE * ROWS;
        at.column = at.column * SIDE + threadIdx.x % SIDE;
        ROLLED
        for (int half = 0; half < 2; half++, at.row += ROWS / 2) {
            std::conditional_t<std::is_integral_v<V>, uint32_t, V> sums[ROWS / 2];
            UNROLL
            for (int i = 0; i < ROWS / 2; i++)
                sums[i] = half ? method.result(memory, ROWS / 2 + i) : method.result(memory, i);
            finish(e, at, sums);
        }
    }
}

} // namespace

mulacc_status run_simple(const session &s, const device_product &p, bool tensor_cores) {
    problem g = {{p.a, p.b}, {p.m, p.n},
                 p.k,        {static_cast<int>(p.batch[0]), static_cast<int>(p.batch[1])},
                 p.coding,   p.rounds_to_tf32};
    for (device_matrix *m : {&g.factor[1].codes, &g.factor[1].scale, &g.factor[1].zero})
        std::swap(m->row, m->column);
    const mulacc_type a = p.a.codes.type;
    const auto kernel =
        !tensor_cores      ? (p.sums == MULACC_F64   ? simple_kernel<with_fma<double>>
                              : p.sums == MULACC_F32 ? simple_kernel<with_fma<float>>
                                                     : simple_kernel<with_fma<int>>)
        : a == MULACC_BF16 ? simple_kernel<with_warps<__nv_bfloat16, __nv_bfloat16, float, 16>>
        : a == MULACC_F16  ? simple_kernel<with_warps<__half, __half, float, 16>>
        : a == MULACC_F32  ? simple_kernel<with_warps<float, wmma::precision::tf32, float, 8>>
                           : simple_kernel<with_warps<signed char, signed char, int, 16>>;
    return launch(s, kernel,
                  {div_up(p.m, SIDE) * div_up(p.n, SIDE) * p.batch[0] * p.batch[1], THREADS}, g,
                  epilogue_of(p, nullptr, s.on->faults));
}
