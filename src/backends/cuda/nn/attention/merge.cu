// Joins the parts into which the tiled kernel has split each row's keys. A block takes a row, and
// the order of its additions depends only on the number of parts.
#include "backends/cuda/nn/attention/softmax.cuh"

namespace {

// A warp loads this many parts at once. A row has few warps, so the latency of a load is its time.
constexpr int AT_ONCE = 4, MOST_WARPS = 16, VECTORS = WIDEST_TILED / 128;

struct partial {
    float4 values[VECTORS];
    float shift, total;

    DEVICE static partial none() { return {{}, -FLT_MAX, 0}; }

    // `unit` is the logarithm to base 2 of the shifts' base.
    DEVICE void add(const partial &other, float unit) {
        const float now = fmaxf(shift, other.shift);
        const float a = exp2f((shift - now) * unit), b = exp2f((other.shift - now) * unit);
        const auto join = [=](float own, float theirs) { return fmaf(own, a, theirs * b); };
        UNROLL
        for (int i = 0; i < VECTORS; i++) {
            const float4 x = values[i], y = other.values[i];
            values[i] = {join(x.x, y.x), join(x.y, y.y), join(x.z, y.z), join(x.w, y.w)};
        }
        total = join(total, other.total);
        shift = now;
    }
};

// Every lane gets the shift and the total, and its own four of each 128 values.
DEVICE partial load_partial(const float *from, int columns) {
    const float2 statistics = *reinterpret_cast<const float2 *>(from + columns);
    partial result = {{}, statistics.x, statistics.y};
    UNROLL
    for (int i = 0, at = threadIdx.x % 32; i < VECTORS; i++, at += 32)
        if (4 * at < columns)
            result.values[i] = reinterpret_cast<const float4 *>(from)[at];
    return result;
}

__global__ __launch_bounds__(32 * MOST_WARPS,
                             1) void merge_kernel(const __grid_constant__ tiled_plan plan,
                                                  float unit, float headroom) {
    extern __shared__ __align__(16) char memory[];
    partial *const of_threads = reinterpret_cast<partial *>(memory);
    const device_attention &p = plan.p;
    const int warp = threadIdx.x / 32, warps = blockDim.x / 32, lane = threadIdx.x % 32;
    const int columns = static_cast<int>(partial_floats(p)) - 4;
    query_place at = {static_cast<int>(blockIdx.x) / plan.rows, 0,
                      static_cast<int>(blockIdx.x) % plan.rows};
    at.head =
        plan.by_key_heads.take(at.item) * static_cast<int>(p.group) + plan.by_group.take(at.query);
    await_inputs();

    const int seen = keys_seen(p, keys_in_use(p, at.item, plan.faults), at.query);
    partial sum = partial::none();
    ROLLED
    for (int first = AT_ONCE * warp; first < plan.parts; first += AT_ONCE * warps) {
        partial parts[AT_ONCE];
        UNROLL
        for (int i = 0; i < AT_ONCE; i++)
            parts[i] = first + i < plan.parts
                           ? load_partial(partial_of(plan, blockIdx.x, first + i), columns)
                           : partial::none();
        UNROLL
        for (const partial &part : parts)
            sum.add(part, unit);
    }
    of_threads[threadIdx.x] = sum;
    __syncthreads();
    if (warp)
        return;
    _Pragma("unroll 4") for (int other = 1; other < warps; other++)
        sum.add(of_threads[32 * other + lane], unit);

    const float inverse = seen ? 1 / sum.total : 0,
                limit = p.out.type == MULACC_F16 ? 65504 : 3.38e38F;
    bool doubts = seen && !is_sound_total(sum.total, headroom);
    UNROLL
    for (int i = 0; i < 4 * VECTORS; i++) {
        const int column = i / 4 * 128 + 4 * lane + i % 4;
        const float4 four = sum.values[i / 4];
        const float value = inverse * (i % 4 == 0   ? four.x
                                       : i % 4 == 1 ? four.y
                                       : i % 4 == 2 ? four.z
                                                    : four.w);
        doubts |= !(fabsf(value) <= limit);
        if (column < p.value_width)
            store_float(row_of(p.out, at) + column * p.out.column, p.out.type, value);
    }
    redo_doubtful(p, __any_sync(~0U, doubts) && lane == 0, at, seen);
}

} // namespace

mulacc_status merge_parts(const session &s, const tiled_plan &plan, mulacc_type type) {
    const int threads = 32 * std::min(div_up(plan.parts, AT_ONCE), MOST_WARPS);
    const int64_t rows = int64_t{plan.streams} / plan.parts * plan.rows;
    return launch(s, merge_kernel, {rows, threads, threads * static_cast<int>(sizeof(partial))},
                  plan, plan.scales_first || type == MULACC_F32 ? LOG2_E : 1.0F,
                  type == MULACC_F16 ? HEADROOM<__half> : 0.0F);
}
