// Products of matrices with any types, strides and alignment.
#include "backends/cuda/gemm/simple.cuh"

using namespace simple;

namespace {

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
        simple_tile<Method>(memory, e, at, 0, p.k, [&](int which, int64_t first, auto put) {
            read_tile<V>(p, which,
                         {(which ? at.column : at.row) * SIDE, first, {at.batch[0], at.batch[1]}},
                         e.faults, put);
        });
    }
}

} // namespace

mulacc_status run_simple(const session &s, const device_product &p, bool tensor_cores) {
    problem g = {{p.a, p.b}, {p.m, p.n},
                 p.k,        {static_cast<int>(p.batch[0]), static_cast<int>(p.batch[1])},
                 p.coding,   p.rounds_to_tf32};
    for (device_matrix *m : {&g.factor[1].codes, &g.factor[1].scale, &g.factor[1].zero})
        std::swap(m->row, m->column);
    const auto kernel = by_method(p, tensor_cores, [](auto *method) {
        return simple_kernel<std::remove_pointer_t<decltype(method)>>;
    });
    return launch(s, kernel,
                  {div_up(p.m, SIDE) * div_up(p.n, SIDE) * p.batch[0] * p.batch[1], THREADS}, g,
                  epilogue_of(p, nullptr, s.on->faults));
}
