// Sums, means, extremes and top-k. Where groups are few and long, each is split among blocks, and a
// second launch joins the parts in order.
#include "backends/cuda/nn/team.cuh"

namespace {

// Top-k passes over its group once for each result.
constexpr int LARGEST_K = 1024;

// The offsets of this slot, which reductions do not use, are made to number a group's elements.
constexpr int AT_NUMBER = AT_Y;

DEVICE void write(const device_groups &g, int64_t offset, float x) {
    const float v[] = {x};
    store(g.data[AT_OUT] + offset, g.type[AT_OUT], 0, 1, v);
}

DEVICE void write_index(const device_groups &g, int slot, int64_t offset, int index) {
    if (g.type[slot] == MULACC_S64)
        *reinterpret_cast<int64_t *>(g.data[slot] + offset) = index;
    else
        *reinterpret_cast<int32_t *>(g.data[slot] + offset) = index;
}

struct summing {
    using value = double;

    template <int PACK>
    DEVICE static double of_chunk(const team<PACK> &, const typename team<PACK>::chunk &,
                                  const float (&x)[chunk_for(PACK)]) {
        return sum_of(x);
    }
    DEVICE static double join(double a, double b) { return a + b; }
    DEVICE static void finish(const device_groups &g, int64_t offset, double sum) {
        write(g, offset,
              static_cast<float>(g.function == MULACC_REDUCE_MEAN ? sum / g.within.count : sum));
    }
};

// A key orders the elements by value, or by minus it, and then the earlier first. From the top, it
// has 32 bits of rank, 31 of the element's number, inverted, and the sign, which tells the zeros
// apart.
struct selecting {
    using value = uint64_t;
    static constexpr uint32_t SIGN = 1U << 31, NAN_FIRST = ~1U, NAN_LAST = 1;

    DEVICE static bool wants_least(const device_groups &g) {
        return g.function == MULACC_REDUCE_MIN || g.function == MULACC_REDUCE_ARGMIN ||
               g.function == DEVICE_LEAST;
    }

    DEVICE static uint64_t key_of(const device_groups &g, float x, uint32_t number) {
        const uint32_t bits = __float_as_uint((wants_least(g) ? -x : x) + 0.0F);
        const uint32_t rank = isnan(x)      ? (g.function == DEVICE_LEAST ? NAN_LAST : NAN_FIRST)
                              : bits & SIGN ? ~bits
                                            : bits | SIGN;
        return uint64_t{rank} << 32 | ~number << 1 | __float_as_uint(x) >> 31;
    }
    DEVICE static int number_in(uint64_t key) {
        return static_cast<int>(~static_cast<uint32_t>(key) >> 1);
    }
    DEVICE static float value_in(uint64_t key) {
        const auto rank = static_cast<uint32_t>(key >> 32);
        return __uint_as_float(((rank & SIGN ? rank : ~rank) & ~SIGN) | static_cast<uint32_t>(key)
                                                                            << 31);
    }

    template <int PACK>
    DEVICE static uint32_t number_of(const team<PACK> &t, const typename team<PACK>::chunk &c,
                                     int i) {
        const auto step = static_cast<uint32_t>(t.plan.step[AT_NUMBER]);
        return static_cast<uint32_t>(c.at.of[AT_NUMBER]) + i / PACK * (step << t.plan.size_shift) +
               i % PACK * (step / PACK);
    }

    // Comparing floats is cheaper than making keys. A NaN takes the place of any number.
    template <int PACK>
    DEVICE static uint64_t of_chunk(const team<PACK> &t, const typename team<PACK>::chunk &c,
                                    const float (&x)[chunk_for(PACK)]) {
        const float sign = wants_least(t.plan.g) ? -1 : 1;
        float best = x[0];
        int at = 0;
        UNROLL
        for (int i = 1; i < chunk_for(PACK); i++)
            if (i / PACK < c.present && !(x[i] * sign <= best * sign) && !isnan(best)) {
                best = x[i];
                at = i;
            }
        return c.present ? key_of(t.plan.g, best, number_of(t, c, at)) : 0;
    }
    DEVICE static uint64_t join(uint64_t a, uint64_t b) { return max(a, b); }
    DEVICE static void finish(const device_groups &g, int64_t offset, uint64_t key) {
        if (g.function == MULACC_REDUCE_ARGMAX || g.function == MULACC_REDUCE_ARGMIN)
            write_index(g, AT_OUT, offset, number_in(key));
        else
            write(g, offset, value_in(key));
    }
};

template <class Reduction, int PACK>
__global__
__launch_bounds__(LARGEST_BLOCK) void reduce_kernel(const __grid_constant__ team_plan plan,
                                                    typename Reduction::value *partials) {
    const team<PACK> t(plan);
    typename Reduction::value result = 0;
    float x[chunk_for(PACK)];
    await_inputs();
    t.pass(true, x,
           [&](const auto &c) { result = Reduction::join(result, Reduction::of_chunk(t, c, x)); });
    result = t.join(result, [](auto a, auto b) { return Reduction::join(a, b); });
    if (t.leads() && partials)
        partials[int64_t{t.group} * plan.parts + t.part] = result;
    else if (t.leads())
        Reduction::finish(plan.g, t.origin.of[AT_OUT], result);
}

constexpr int JOINING_WARPS = 8;

// A warp takes each group.
template <class Reduction>
__global__ void join_kernel(const __grid_constant__ team_plan plan,
                            const typename Reduction::value *partials) {
    const int group = blockIdx.x * JOINING_WARPS + threadIdx.x / 32;
    if (group >= plan.g.across.count)
        return;
    typename Reduction::value result = 0;
    await_inputs();
    _Pragma("unroll 16") for (int part = threadIdx.x % 32; part < plan.parts; part += 32) result =
        Reduction::join(result, partials[int64_t{group} * plan.parts + part]);
    for (int apart = 16; apart; apart /= 2)
        result = Reduction::join(result, __shfl_xor_sync(~0U, result, apart));
    if (threadIdx.x % 32 == 0)
        Reduction::finish(plan.g, plan.groups.at(group).of[AT_OUT], result);
}

// Each thread keeps the best of its own keys that are not yet taken. Only the one whose key has won
// looks through its elements again.
template <int PACK>
__global__ KEEPING_BOUNDS(PACK) void top_k_kernel(const __grid_constant__ team_plan plan) {
    const team<PACK> t(plan);
    const device_groups &g = plan.g;
    uint64_t own = UINT64_MAX, taken = UINT64_MAX;
    float x[chunk_for(PACK)];
    await_inputs();
    for (int place = 0; place < g.count; place++) {
        if (own == taken) {
            own = 0;
            t.pass(place == 0, x, [&](const auto &c) {
                UNROLL
                for (int i = 0; i < chunk_for(PACK); i++) {
                    const uint64_t key = selecting::key_of(g, x[i], selecting::number_of(t, c, i));
                    own = i / PACK < c.present && key < taken ? max(own, key) : own;
                }
            });
        }
        taken = t.join(own, [](uint64_t a, uint64_t b) { return max(a, b); });
        if (t.leads()) {
            write(g, t.origin.of[AT_OUT] + place * g.within.stride[0][AT_OUT],
                  selecting::value_in(taken));
            write_index(g, AT_INDEX, t.origin.of[AT_INDEX] + place * g.within.stride[0][AT_INDEX],
                        selecting::number_in(taken));
        }
    }
}

// Numbers a group's elements if that `matters`, and then walks its axes in the order of memory.
device_groups in_memory_order(device_groups g, bool matters) {
    device_loops &l = g.within;
    for (int axis = 0, number = 1; axis < l.rank; number *= l.size[axis++])
        l.stride[axis][AT_NUMBER] = matters ? number : 0;
    if (g.reproducible)
        return g;
    sort_axes(l, AT_X);
    while (!matters && l.rank > 1 && l.stride[1][AT_X] == l.stride[0][AT_X] * l.size[0]) {
        l.size[0] *= l.size[1];
        l.rank--;
        for (int axis = 1; axis < l.rank; axis++) {
            l.size[axis] = l.size[axis + 1];
            std::swap(l.stride[axis], l.stride[axis + 1]);
        }
    }
    return g;
}

template <class Reduction> mulacc_status run_reduction(session &s, const device_groups &g) {
    const team_plan plan =
        plan_teams(s, in_memory_order(g, std::is_same_v<Reduction, selecting>), 1U << AT_X, true);
    typename Reduction::value *partials = nullptr;
    if (plan.parts > 1)
        TRY(s.borrow_new(sizeof *partials * g.across.count * plan.parts,
                         reinterpret_cast<char **>(&partials)));
    TRY(launch_teams(
        s, plan, [](auto PACK) { return reduce_kernel<Reduction, PACK.value>; }, partials));
    return partials
               ? launch(s, join_kernel<Reduction>,
                        {div_up(g.across.count, JOINING_WARPS), 32 * JOINING_WARPS}, plan, partials)
               : MULACC_OK;
}

} // namespace

mulacc_status run_reduce(session &s, const device_groups &g, mulacc_choice *) {
    switch (g.function) {
    case MULACC_REDUCE_SUM:
    case MULACC_REDUCE_MEAN:
        return run_reduction<summing>(s, g);
    case MULACC_REDUCE_MAX:
    case MULACC_REDUCE_MIN:
    case MULACC_REDUCE_ARGMAX:
    case MULACC_REDUCE_ARGMIN:
        return run_reduction<selecting>(s, g);
    default:
        return FAIL(MULACC_ERROR_UNSUPPORTED, "the cuda back end has no reduction %d", g.function);
    }
}

mulacc_status run_top_k(session &s, const device_groups &g, mulacc_choice *) {
    if (g.count > LARGEST_K)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "k is %lld; on the cuda back end it must be at most %d",
                    static_cast<long long>(g.count), LARGEST_K);
    return launch_teams(s, plan_teams(s, in_memory_order(g, true), 1U << AT_X, false),
                        [](auto PACK) { return top_k_kernel<PACK.value>; });
}
