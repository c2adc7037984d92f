// Sums, means and extremes. Where groups are few and long, each is split among blocks, and a second
// launch joins the parts in order.
#include "backends/cuda/nn/keys.cuh"
#include "backends/cuda/nn/spread.cuh"
#include "backends/cuda/nn/team.cuh"

namespace {

// The offsets of this slot, which reductions do not use, are made to number a group's elements.
constexpr int AT_NUMBER = AT_Y;

// A Reduction has `of`, which reduces the first `present` elements of an array that zeros follow;
// `join`; and `result`. 0 is the value of no elements. Element i has the number number(i).
struct summing {
    using value = double;

    template <int COUNT, class Number>
    DEVICE static double of(const device_groups &, float (&x)[COUNT], int, Number) {
        if constexpr (COUNT == 1)
            return x[0];
        else
            return sum_of(x);
    }
    DEVICE static double join(double a, double b) { return a + b; }
    DEVICE static float result(const device_groups &g, double sum) {
        return static_cast<float>(g.function == MULACC_REDUCE_MEAN ? sum / g.within.count : sum);
    }
};

__host__ __device__ inline bool gives_indices(const device_groups &g) {
    return g.function == MULACC_REDUCE_ARGMAX || g.function == MULACC_REDUCE_ARGMIN;
}

struct selecting {
    using value = uint64_t;

    // An element's number matters only if it is the result, or decides between the two zeros.
    template <int COUNT, class Number>
    DEVICE static uint64_t of(const device_groups &g, float (&x)[COUNT], int present,
                              Number number) {
        if (present <= 0)
            return 0;
        if (present < COUNT) {
            UNROLL
            for (int i = 1; i < COUNT; i++)
                x[i] = i < present ? x[i] : x[0];
        }
        float best = x[0];
        if (wants_least(g.function)) {
            UNROLL
            for (int i = 1; i < COUNT; i++)
                asm("min.NaN.f32 %0, %0, %1;" : "+f"(best) : "f"(x[i]));
        } else {
            UNROLL
            for (int i = 1; i < COUNT; i++)
                asm("max.NaN.f32 %0, %0, %1;" : "+f"(best) : "f"(x[i]));
        }
        int at = 0;
        if (!(fabsf(best) > 0)) {
            const float sought = best;
            UNROLL
            for (int i = COUNT - 1; i >= 0; i--)
                if (x[i] == sought || isnan(x[i]))
                    at = i, best = x[i];
        } else if (gives_indices(g)) {
            UNROLL
            for (int i = COUNT - 1; i >= 0; i--)
                at = x[i] == best ? i : at;
        }
        return key_format{g.function}.key_of(best, number(at));
    }
    DEVICE static uint64_t join(uint64_t a, uint64_t b) { return max(a, b); }
    DEVICE static float result(const device_groups &g, uint64_t key) {
        return key_format{g.function}.value_in(key);
    }
};

template <class Reduction>
DEVICE void finish(const device_groups &g, int64_t offset, typename Reduction::value all) {
    if constexpr (std::is_same_v<Reduction, selecting>)
        if (gives_indices(g))
            return write_index(g, AT_OUT, offset, key_format{g.function}.number_in(all));
    write_value(g, offset, Reduction::result(g, all));
}

template <int PACK>
DEVICE auto numbers_of(const team<PACK> &t, const typename team<PACK>::chunk &c, int first = 0) {
    return [&, first](int i) {
        const auto step = static_cast<uint32_t>(t.plan.step[AT_NUMBER]);
        return static_cast<uint32_t>(c.at.of[AT_NUMBER]) +
               (first + i / PACK) * (step << t.plan.size_shift) + i % PACK * (step / PACK);
    };
}

// If groups are `ragged`, a team's packs start at its first aligned one, and it takes the elements
// before and after them singly.
template <class Reduction, int PACK>
__global__ __launch_bounds__(LARGEST_BLOCK) void reduce_kernel(
    const __grid_constant__ team_plan plan, typename Reduction::value *partials, bool ragged) {
    const device_groups &g = plan.g;
    team<PACK> t(plan);
    typename Reduction::value result = 0;
    float x[chunk_for(PACK)];
    await_inputs();
    if (PACK > 1 && ragged) {
        const int size = bytes_of(g.type[AT_X]);
        const char *const first = g.data[AT_X] + t.origin.of[AT_X];
        const int head = static_cast<int>(-reinterpret_cast<uintptr_t>(first) % 16) >> size / 2;
        t.length = min(t.length, (g.within.count - head) / PACK);
        t.origin.of[AT_X] += head * size;
        t.origin.of[AT_NUMBER] += head;
        const int singles = t.part == 0 && t.group >= 0 ? g.within.count - t.length * PACK : 0;
        if (t.rank < singles) {
            const int number = t.rank < head ? t.rank : t.rank + t.length * PACK;
            float single[1];
            load_packs<1>(single, g.type[AT_X], false, 1,
                          [&](int) { return first + int64_t{number} * size; });
            result = Reduction::of(g, single, 1, [&](int) { return number; });
        }
    }
    t.pass(true, x, [&](const auto &c) {
        result = Reduction::join(result, Reduction::of(g, x, c.present * PACK, numbers_of(t, c)));
    });
    result = t.join(result, [](auto a, auto b) { return Reduction::join(a, b); });
    if (t.leads() && partials)
        partials[int64_t{t.group} * plan.parts + t.part] = result;
    else if (t.leads())
        finish<Reduction>(g, t.origin.of[AT_OUT], result);
}

// Where neighbouring groups are adjacent, a thread loads a pack across this many. The plan then
// takes each such pack for a group.
constexpr int ABREAST = 4;

// Joins the first `lines` of `all` into the results. Group j's element of line i has number(i, j).
template <class Reduction, int COUNT, class Number>
DEVICE void reduce_abreast(const device_groups &g, const float (&all)[COUNT], int lines,
                           typename Reduction::value (&results)[ABREAST], Number number) {
    UNROLL
    for (int j = 0; j < ABREAST; j++) {
        float x[COUNT / ABREAST];
        UNROLL
        for (int i = 0; i < COUNT / ABREAST; i++)
            x[i] = all[i * ABREAST + j];
        results[j] = Reduction::join(
            results[j], Reduction::of(g, x, lines, [&](int i) { return number(i, j); }));
    }
}

// Writes the first `present` results, `apart` bytes apart, or else all as a pack.
template <class Reduction>
DEVICE void finish_abreast(const device_groups &g,
                           const typename Reduction::value (&results)[ABREAST], int present,
                           int64_t offset, int64_t apart, bool as_pack) {
    float pack[ABREAST];
    UNROLL
    for (int j = 0; j < ABREAST; j++)
        if (as_pack)
            pack[j] = Reduction::result(g, results[j]);
        else if (j < present)
            finish<Reduction>(g, offset + j * apart, results[j]);
    if (as_pack)
        store_packs<ABREAST>(pack, g.type[AT_OUT], 1, [&](int) { return g.data[AT_OUT] + offset; });
}

template <class Reduction>
__global__
__launch_bounds__(LARGEST_BLOCK) void abreast_kernel(const __grid_constant__ team_plan plan,
                                                     typename Reduction::value *partials,
                                                     bool writes_packs) {
    constexpr int LINES = chunk_for(1) / 2;
    const device_groups &g = plan.g;
    const team<1> t(plan);
    typename Reduction::value results[ABREAST] = {};
    await_inputs();
    ROLLED
    for (uint32_t number = t.part; number < static_cast<uint32_t>(plan.chunks);
         number += plan.parts) {
        const auto c = t.chunk_of(static_cast<int>(number));
        const auto where = t.packs_of(AT_X, c);
        ROLLED
        for (int first = 0; first < c.present; first += LINES) {
            float all[LINES * ABREAST];
            load_packs<ABREAST>(all, g.type[AT_X], false, c.present - first,
                                [&](int i) { return where(first + i); });
            const auto numbers = numbers_of(t, c, first);
            const auto apart = static_cast<uint32_t>(g.across.stride[0][AT_NUMBER]) / ABREAST;
            reduce_abreast<Reduction>(g, all, c.present - first, results,
                                      [&](int i, int j) { return numbers(i) + j * apart; });
        }
    }
    using two = std::conditional_t<std::is_same_v<Reduction, summing>, double2, ulonglong2>;
    UNROLL
    for (int j = 0; j < ABREAST; j += 2) {
        const two joined = t.join(two{results[j], results[j + 1]}, [](two a, two b) {
            return two{Reduction::join(a.x, b.x), Reduction::join(a.y, b.y)};
        });
        results[j] = joined.x, results[j + 1] = joined.y;
    }
    if (t.leads() && !partials)
        finish_abreast<Reduction>(g, results, ABREAST, t.origin.of[AT_OUT],
                                  g.across.stride[0][AT_OUT] / ABREAST, writes_packs);
    UNROLL
    for (int j = 0; j < ABREAST; j++)
        if (t.leads() && partials)
            partials[(int64_t{t.group} * ABREAST + j) * plan.parts + t.part] = results[j];
}

// Forming a team would cost more than reducing a group of up to this many elements. A thread takes
// a pack of such groups, or else as many that are spread out.
constexpr int LARGEST_TINY = 8;

struct tiny_problem {
    device_groups g;
    spread positions;
    bool writes_packs;
};

template <class Reduction, int PACK>
__global__ __launch_bounds__(SMALL_BLOCK) void tiny_kernel(const __grid_constant__ tiny_problem p) {
    const device_groups &g = p.g;
    offsets at;
    const int present = p.positions.find(blockIdx.x * SMALL_BLOCK + threadIdx.x, at) * PACK;
    if (!present)
        return;
    const auto groups = p.positions.from(g.data[AT_X] + at.of[AT_X], AT_X);
    typename Reduction::value results[ABREAST] = {};
    const auto reduce = [&](auto LINES) {
        constexpr int PACKS = ABREAST / PACK;
        float all[LINES.value * ABREAST];
        load_packs<PACK>(all, g.type[AT_X], false, g.within.count * PACKS, [&](int i) {
            return groups(i % PACKS < present ? i % PACKS : 0) +
                   i / PACKS * g.within.stride[0][AT_X];
        });
        reduce_abreast<Reduction>(g, all, g.within.count, results, [](int i, int) { return i; });
    };
    await_inputs();
    if (g.within.count <= LARGEST_TINY / 2)
        reduce(constant<LARGEST_TINY / 2>{});
    else
        reduce(constant<LARGEST_TINY>{});
    finish_abreast<Reduction>(g, results, present, at.of[AT_OUT],
                              PACK > 1 ? g.across.stride[0][AT_OUT] : p.positions.apart.of[AT_OUT],
                              PACK > 1 && p.writes_packs);
}

// A team of up to a block takes each group.
template <class Reduction>
__global__
__launch_bounds__(LARGEST_BLOCK) void join_kernel(const __grid_constant__ team_plan plan,
                                                  const typename Reduction::value *partials,
                                                  int size_shift) {
    const int rank = static_cast<int>(threadIdx.x) & ((1 << size_shift) - 1),
              group = static_cast<int>(blockIdx.x * (blockDim.x >> size_shift) +
                                       (threadIdx.x >> size_shift)),
              parts = group < plan.g.across.count ? plan.parts : 0;
    const int64_t offset = plan.groups.at(parts ? group : 0).of[AT_OUT];
    typename Reduction::value result = 0;
    await_inputs();
    _Pragma("unroll 8") for (int part = rank; part < parts; part += 1 << size_shift) result =
        Reduction::join(result, partials[int64_t{group} * parts + part]);
    result = join_team(
        result, [](auto a, auto b) { return Reduction::join(a, b); }, size_shift, 0);
    if (rank == 0 && parts)
        finish<Reduction>(plan.g, offset, result);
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

// A team of this many has a thread for each element outside a ragged group's packs.
constexpr int RAGGED_TEAM = 16;

bool goes_abreast(const device_groups &g) {
    const mulacc_type type = g.type[AT_X];
    return lies_across(g) && g.across.size[0] % ABREAST == 0 &&
           takes_packs(g.across, AT_X, g.data[AT_X], type, ABREAST) &&
           keeps_alignment(g.within, 0, AT_X, type, ABREAST);
}

bool writes_packs(const device_groups &g) {
    return !gives_indices(g) &&
           takes_packs(g.across, AT_OUT, g.data[AT_OUT], g.type[AT_OUT], ABREAST);
}

template <class Reduction> mulacc_status run_tiny(const session &s, const device_groups &g) {
    const int pack = goes_abreast(g) ? ABREAST : 1;
    const tiny_problem p = {
        g, spread(s, in_packs(g.across, pack), pack, ABREAST / pack, [](int) { return true; }),
        writes_packs(g)};
    return launch(s, pack > 1 ? tiny_kernel<Reduction, ABREAST> : tiny_kernel<Reduction, 1>,
                  {div_up(int64_t{p.positions.threads}, SMALL_BLOCK), SMALL_BLOCK}, p);
}

// Makes each position along the first axis of a group into a group of its own.
device_groups by_columns(device_groups g) {
    device_loops &across = g.across, &within = g.within;
    across.rank += across.count > 1;
    for (int axis = across.rank - 1; axis; axis--)
        swap_axes(across, axis, axis - 1);
    across.count *= across.size[0] = within.size[0];
    std::copy_n(within.stride[0], DEVICE_SLOTS, across.stride[0]);
    within.count /= within.size[0];
    for (int axis = 1; axis < within.rank; axis++)
        swap_axes(within, axis, axis - 1);
    within.rank--;
    return g;
}

template <class Reduction> mulacc_status run_reduction(session &s, const device_groups &given) {
    const device_groups whole = in_memory_order(given, std::is_same_v<Reduction, selecting>);
    const device_loops &within = whole.within;
    if (!whole.reproducible && within.rank == 1 && within.count && within.count <= LARGEST_TINY)
        return run_tiny<Reduction>(s, whole);
    team_plan plan = plan_teams(s, whole, 1U << AT_X, true);
    // A team is no larger than the first axis needs. If that is less than a warp and groups are too
    // few, each column is reduced apart, and the columns are joined as parts are.
    const bool has_columns = plan.parts > 1 && within.rank > 1 &&
                             plan.size_shift + plan.spacing_shift < 5 &&
                             within.count / within.size[0] >= chunk_for(1);
    const device_groups g = has_columns ? by_columns(whole) : whole;
    if (has_columns)
        plan = plan_teams(s, g, 1U << AT_X, true);
    device_groups packed = g;
    // With fewer threads, packs pay only on large operands, and soonest on those of 16 bits.
    const int64_t busy = int64_t{BUSY_THREADS} * s.on->sm_count;
    const bool abreast =
        plan.pack == 1 && goes_abreast(g) &&
        int64_t{g.across.count} * g.within.count >= busy * (is_half(g.type[AT_X]) ? 32 : 128);
    bool ragged = false;
    if (abreast) {
        packed.across = in_packs(g.across, ABREAST);
        plan = plan_teams(s, packed, 1U << AT_X, true);
    } else if (plan.pack == 1 && !g.reproducible && g.within.rank == 1 &&
               g.within.stride[0][AT_X] == bytes_of(g.type[AT_X]) && g.within.count >= 8) {
        packed.within.count = packed.within.size[0] -= g.within.count % 8;
        const team_plan aligned = plan_teams(s, packed, 0, true);
        ragged = 1 << aligned.size_shift >= RAGGED_TEAM;
        plan = ragged ? aligned : plan;
        plan.g = g;
    }
    typename Reduction::value *partials = nullptr;
    if (plan.parts > 1 || has_columns)
        TRY(s.borrow_new(sizeof *partials * g.across.count * plan.parts,
                         reinterpret_cast<char **>(&partials)));
    TRY(launch_teams(
        s, plan,
        [&](auto PACK) {
            return abreast ? abreast_kernel<Reduction> : reduce_kernel<Reduction, PACK.value>;
        },
        partials, abreast ? writes_packs(g) : ragged));
    if (!partials)
        return MULACC_OK;
    plan.g = whole;
    plan.groups = loops(whole.across);
    plan.parts *= has_columns ? within.size[0] : 1;
    const int size_shift = shift_for(div_up(plan.parts, 8), LARGEST_BLOCK),
              threads = std::max(1 << size_shift, SMALL_BLOCK);
    return launch(
        s, join_kernel<Reduction>,
        {div_up(whole.across.count, threads >> size_shift), threads, join_bytes(threads, 0)}, plan,
        partials, size_shift);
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
