// Gather and scatter, and the operators that reduce a group: reductions, top-k, softmax, the norms.
#include "backends/cuda/nn/loops.cuh"

namespace {

constexpr int THREADS = 256;

// Top-k goes through a group once for each element that it selects.
constexpr int LARGEST_K = 1024;

struct problem {
    device_groups g;
    loops across, within;
    int *faults;

    DEVICE float read(int slot, const offsets &at) const {
        return load_one<float>(g.data[slot], g.type[slot], at.of[slot]);
    }

    DEVICE void write(const offsets &at, float x) const {
        const float v[] = {x};
        store(g.data[AT_OUT] + at.of[AT_OUT], g.type[AT_OUT], 0, 1, v);
    }

    DEVICE void write_index(int slot, const offsets &at, int index) const {
        if (g.type[slot] == MULACC_S64)
            *reinterpret_cast<int64_t *>(g.data[slot] + at.of[slot]) = index;
        else
            *reinterpret_cast<int32_t *>(g.data[slot] + at.of[slot]) = index;
    }

    DEVICE int64_t entry(int64_t offset) const {
        const int64_t index = load_index(g.data[AT_INDEX] + offset, g.type[AT_INDEX]);
        return index < 0 ? index + g.entries : index;
    }
};

// Of a scatter's equal indices only the last writes. Indices that ascend need no search for it.
__global__ void indexed_kernel(const __grid_constant__ problem p) {
    const device_groups &g = p.g;
    await_inputs();
    bool may_repeat = false;
    for (int64_t i = threadIdx.x + 1; i < g.count; i += THREADS)
        may_repeat |= p.entry(i * g.count_stride) <= p.entry((i - 1) * g.count_stride);
    may_repeat = __syncthreads_or(may_repeat);
    for (int64_t number = blockIdx.x * THREADS + threadIdx.x; number < g.across.count;
         number += gridDim.x * THREADS) {
        offsets at = p.across.at(static_cast<int>(number));
        const int64_t entry = p.entry(at.of[AT_INDEX]);
        bool writes = entry >= 0 && entry < g.entries;
        if (!writes)
            p.faults[BAD_INDEX] = 1;
        for (int64_t i = at.of[AT_Y] + 1; may_repeat && writes && i < g.count; i++)
            writes = p.entry(i * g.count_stride) != entry;
        (g.function == DEVICE_GATHER ? at.of[AT_X] : at.of[AT_OUT]) += entry * g.entry_stride;
        if (writes)
            p.write(at, p.read(AT_X, at));
    }
}

// The threads along x share a group: one, a warp, or the whole block.
struct team {
    const problem &p;
    const offsets origin;

    template <class Work> DEVICE void for_each(Work work) const {
#pragma unroll 4
        for (unsigned i = threadIdx.x; i < static_cast<unsigned>(p.g.within.count);
             i += blockDim.x) {
            const offsets at = p.within.at(static_cast<int>(i), origin);
            work(i, at, p.read(AT_X, at));
        }
    }

    template <class V, class Join> DEVICE V join(V x, Join both) const {
        __shared__ V of_warp[32];
        const auto in_warp = [&] {
            for (int apart = 16; apart; apart /= 2)
                x = both(x, __shfl_xor_sync(~0U, x, apart));
        };
        if (blockDim.x > 1)
            in_warp();
        if (blockDim.x > 32) {
            __syncthreads();
            if (threadIdx.x % 32 == 0)
                of_warp[threadIdx.x / 32] = x;
            __syncthreads();
            x = of_warp[threadIdx.x % 32];
            in_warp();
        }
        return x;
    }

    // It sums in f64, so that a long group or a large mean loses nothing.
    template <class Term> DEVICE double sum(Term term) const {
        double total = 0;
        for_each([&](unsigned i, const offsets &, float x) { total += term(i, x); });
        return join(total, [](double a, double b) { return a + b; });
    }

    // Keys order the elements by value, or by minus it, and then the earlier first. Returns the
    // greatest that is below `bound`.
    DEVICE uint64_t best(bool least, bool nan_wins, uint64_t bound = UINT64_MAX) const {
        uint64_t found = 0;
        for_each([&](unsigned i, const offsets &, float x) {
            const uint32_t bits = __float_as_uint((least ? -x : x) + 0.0F);
            const uint32_t rank = isnan(x)     ? (nan_wins ? ~1U : 1)
                                  : bits >> 31 ? ~bits
                                               : bits | 1U << 31;
            const uint64_t key = uint64_t{rank} << 32 | ~i;
            found = key < bound && key > found ? key : found;
        });
        return join(found, [](uint64_t a, uint64_t b) { return a > b ? a : b; });
    }

    static DEVICE int place_of(uint64_t key) { return static_cast<int>(~key); }
    DEVICE float value_at(uint64_t key) const {
        return p.read(AT_X, p.within.at(place_of(key), origin));
    }

    // Waits until every thread has read what it needs of an input that may be the output.
    DEVICE void sync() const {
        if (blockDim.x > 32)
            __syncthreads();
        else if (blockDim.x > 1)
            __syncwarp();
    }
};

// The greatest element's term, 1, stays out of the sum: it would round away the small terms, which
// are all of that element's logarithm.
DEVICE void softmax(const team &t, bool logarithm) {
    const uint64_t key = t.best(false, true);
    const float greatest = t.value_at(key);
    const auto others = static_cast<float>(t.sum([=](unsigned i, float x) {
        return expf(x - greatest) - (static_cast<int>(i) == team::place_of(key) ? 1.0F : 0.0F);
    }));
    const float total = logarithm ? log1pf(others) : 1 + others;
    t.sync();
    t.for_each([&](unsigned, const offsets &at, float x) {
        t.p.write(at, logarithm ? x - greatest - total : expf(x - greatest) / total);
    });
}

DEVICE void norm(const team &t, bool centres) {
    const device_groups &g = t.p.g;
    const double mean = centres ? t.sum([](unsigned, float x) { return x; }) / g.within.count : 0;
    const double inverse_deviation = rsqrt(
        t.sum([=](unsigned, float x) { return (x - mean) * (x - mean); }) / g.within.count + g.eps);
    t.for_each([&](unsigned, const offsets &at, float x) {
        const float weight = g.data[AT_WEIGHT] ? t.p.read(AT_WEIGHT, at) : 1,
                    bias = g.data[AT_BIAS] ? t.p.read(AT_BIAS, at) : 0;
        t.p.write(at, fmaf(static_cast<float>((x - mean) * inverse_deviation), weight, bias));
    });
}

DEVICE void sum_or_mean(const team &t, bool mean) {
    const double total = t.sum([](unsigned, float x) { return x; });
    if (!threadIdx.x)
        t.p.write(t.origin, static_cast<float>(mean ? total / t.p.g.within.count : total));
}

DEVICE void select(const team &t) {
    const problem &p = t.p;
    const int function = p.g.function;
    const bool least = function == MULACC_REDUCE_MIN || function == MULACC_REDUCE_ARGMIN ||
                       function == DEVICE_LEAST;
    uint64_t key = UINT64_MAX;
    for (int i = 0; i < max(p.g.count, int64_t{1}); i++) {
        key = t.best(least, function != DEVICE_LEAST, key);
        const offsets at = p.within.at(i, t.origin);
        if (threadIdx.x)
            continue;
        if (function == MULACC_REDUCE_ARGMAX || function == MULACC_REDUCE_ARGMIN)
            p.write_index(AT_OUT, at, t.place_of(key));
        else
            p.write(at, t.value_at(key));
        if (p.g.data[AT_INDEX])
            p.write_index(AT_INDEX, at, t.place_of(key));
    }
}

__global__ __launch_bounds__(1024) void groups_kernel(const __grid_constant__ problem p) {
    await_inputs();
    const int function = p.g.function;
    for (int64_t number = blockIdx.x * int64_t{blockDim.y} + threadIdx.y; number < p.g.across.count;
         number += gridDim.x * int64_t{blockDim.y}) {
        const team t = {p, p.across.at(static_cast<int>(number))};
        switch (function) {
        case DEVICE_SOFTMAX:
        case DEVICE_LOG_SOFTMAX:
            softmax(t, function == DEVICE_LOG_SOFTMAX);
            break;
        case DEVICE_LAYER_NORM:
        case DEVICE_RMS_NORM:
            norm(t, function == DEVICE_LAYER_NORM);
            break;
        case MULACC_REDUCE_SUM:
        case MULACC_REDUCE_MEAN:
            sum_or_mean(t, function == MULACC_REDUCE_MEAN);
            break;
        case MULACC_REDUCE_MAX:
        case MULACC_REDUCE_MIN:
        case MULACC_REDUCE_ARGMAX:
        case MULACC_REDUCE_ARGMIN:
        case DEVICE_GREATEST:
        case DEVICE_LEAST:
            select(t);
            break;
        default: // run_groups has refused it
            __trap();
        }
    }
}

// These thresholds are estimates. A warp takes a short group, and a middling one if there are
// enough groups to fill the GPU with warps.
constexpr int WARP = 32, LARGEST_BLOCK = 1024;
constexpr int SHORT_GROUP = 256, MIDDLING_GROUP = 4096, MANY_GROUPS = 1024;
// Where adjacent groups are nearer in memory than a group's elements, and this many times as
// numerous, each thread takes its own, so that a warp's loads coalesce.
constexpr int GROUPS_PER_ELEMENT = 16;

// Returns how many threads share a group. Under `reproducible` that depends on its size alone.
int team_size(const device_groups &g) {
    const int64_t count = g.within.count, groups = g.across.count;
    if (g.reproducible)
        return count <= SHORT_GROUP ? WARP : LARGEST_BLOCK;
    if (std::abs(g.across.stride[0][AT_X]) < std::abs(g.within.stride[0][AT_X]) &&
        groups >= GROUPS_PER_ELEMENT * count)
        return 1;
    return count <= SHORT_GROUP || (count <= MIDDLING_GROUP && groups >= MANY_GROUPS)
               ? WARP
               : LARGEST_BLOCK;
}

problem problem_of(const session &s, const device_groups &g) {
    return {g, loops(g.across), loops(g.within), s.on->faults};
}

} // namespace

mulacc_status run_indexed(session &s, const device_groups &g, mulacc_choice *) {
    const int64_t blocks =
        std::min<int64_t>(div_up(int64_t{g.across.count}, THREADS), s.most_useful_blocks());
    return launch(s, indexed_kernel, {blocks, THREADS}, problem_of(s, g));
}

mulacc_status run_groups(session &s, const device_groups &g, mulacc_choice *) {
    switch (g.function) {
    case DEVICE_GREATEST:
    case DEVICE_LEAST:
        if (g.count > LARGEST_K)
            return FAIL(MULACC_ERROR_UNSUPPORTED,
                        "k is %lld; on the cuda back end it must be at most %d",
                        static_cast<long long>(g.count), LARGEST_K);
        break;
    case DEVICE_SOFTMAX:
    case DEVICE_LOG_SOFTMAX:
    case DEVICE_LAYER_NORM:
    case DEVICE_RMS_NORM:
    case MULACC_REDUCE_SUM:
    case MULACC_REDUCE_MEAN:
    case MULACC_REDUCE_MAX:
    case MULACC_REDUCE_MIN:
    case MULACC_REDUCE_ARGMAX:
    case MULACC_REDUCE_ARGMIN:
        break;
    default:
        return FAIL(MULACC_ERROR_UNSUPPORTED, "the cuda back end has no reduction %d", g.function);
    }
    const int size = team_size(g), teams = div_up(THREADS, size);
    return launch(s, groups_kernel, {div_up(int64_t{g.across.count}, teams), size, 0, 1, teams},
                  problem_of(s, g));
}
