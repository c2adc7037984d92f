// Multiplies matrices of any types, strides and alignment, on the tile of simple.cuh.
#include "backends/cuda/epilogue/gated.cuh"
#include "backends/cuda/gemm/grouped.cuh"
#include "backends/cuda/gemm/simple.cuh"

using namespace simple;

namespace {

struct problem {
    device_operand operand[2]; // Each has a row for each of its lines.
    int64_t lines[2], k;
    int batch[2];
    device_quantization quantization;
    bool rounds, gated;
    band_list list;
};

// Calls put(line, step, value) for a tile of one operand. Past its edges the values are 0.
template <class V, class Put>
DEVICE void read_tile(const problem &p, int which, place at, int *faults, Put put) {
    const device_operand &f = p.operand[which];
    const bool mn_major = llabs(f.codes.row) < llabs(f.codes.column);
    const int line = mn_major ? threadIdx.x % SIDE : threadIdx.x / DEPTH * EACH;
    const int step = mn_major ? threadIdx.x / SIDE * EACH : threadIdx.x % DEPTH;
    at.row += line;
    at.column += step;
    int64_t lines = p.lines[which] - at.row;
    if (which && p.gated) {
        const int64_t n = p.lines[1] / 2;
        lines = n - gated_column<SIDE / 2>(at.row, int64_t{0});
        at.row = gated_column<SIDE / 2>(at.row, n);
    }
    const int64_t steps = p.k - at.column;
    const int count =
        lines > 0 && steps > 0 ? static_cast<int>(min(mn_major ? steps : lines, int64_t{EACH})) : 0;
    const device_expert far =
        which && p.list.bands ? p.list.bands[at.batch[0]].offset : device_expert{};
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
        own.column = part == 0 ? at.column : which ? at.column >> p.quantization.group_shift : 0;
        load(m.data + (part == 0   ? far.codes
                       : part == 1 ? far.zero
                                   : far.scale),
             m.type, offset_of(m, own),
             !mn_major ? m.row
             : part    ? 0
                       : m.column,
             count, x);
        UNROLL
        for (int i = 0; i < EACH; i++) {
            if (part == 0)
                v[i] = which && p.quantization.has_table
                           ? static_cast<V>(p.quantization.table[static_cast<int>(x[i])])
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
        put(line + (mn_major ? 0 : i), step + (mn_major ? i : 0), i < count ? v[i] : 0);
    }
}

template <class Method>
DEVICE void write_gated(const typename Method::memory &memory, const epilogue &e, const place &at) {
    constexpr int HALF = SIDE / 2;
    const int row = threadIdx.x / HALF * (ROWS / 2), column = threadIdx.x % HALF;
    __syncthreads(); // Other threads stored these sums.
    apply_gated_to_rows(
        e, {at.row * SIDE + row, at.column * HALF + column, {at.batch[0], at.batch[1]}}, ROWS / 2,
        [&](int i, bool is_up) -> sum_type<typename Method::value> {
            return memory.acc[row + i][column + is_up * HALF];
        });
}

template <class Method>
__global__ __launch_bounds__(THREADS, 2) void simple_kernel(const __grid_constant__ problem p,
                                                            const __grid_constant__ epilogue e) {
    using V = typename Method::value;
    __shared__ typename Method::memory memory;
    await_inputs();
    const int64_t down = div_up(e.m, SIDE), across = div_up(p.lines[1], SIDE);
    for (int64_t index = blockIdx.x; index < down * across * p.batch[0] * p.batch[1];
         index += gridDim.x) {
        place at;
        tile_at(index, down, across, 16, p.batch, at);
        if (p.list.bands && at.batch[0] >= *p.list.count)
            return;
        multiply_tile<Method>(memory, 0, p.k, [&](int which, int64_t first, auto put) {
            read_tile<V>(p, which,
                         {(which ? at.column : at.row) * SIDE, first, {at.batch[0], at.batch[1]}},
                         e.faults, put);
        });
        if (p.gated)
            write_gated<Method>(memory, e, at);
        else
            write_tile<Method>(memory, e, at);
    }
}

} // namespace

mulacc_status run_simple(const session &s, const device_product &p, const band_list *list) {
    problem g = {{p.a, p.b},
                 {p.m, p.n},
                 p.k,
                 {static_cast<int>(p.batch[0]), static_cast<int>(p.batch[1])},
                 p.quantization,
                 p.rounds_to_tf32,
                 p.gated,
                 list ? *list : band_list{}};
    for (device_matrix *m : {&g.operand[1].codes, &g.operand[1].scale, &g.operand[1].zero})
        std::swap(m->row, m->column);
    const auto kernel = by_method(
        p, [](auto *method) { return simple_kernel<std::remove_pointer_t<decltype(method)>>; });
    return launch(s, kernel,
                  {div_up(p.m, SIDE) * div_up(p.n, SIDE) * p.batch[0] * p.batch[1], THREADS}, g,
                  epilogue_of(p, nullptr, s.on->faults));
}
