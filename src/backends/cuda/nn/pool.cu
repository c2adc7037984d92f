// Pooling. The caches serve the elements that windows share.
#include "backends/cuda/nn/pool.cuh"

namespace {

// The taps of a row of the window that a thread loads before it uses one.
constexpr int BATCH = 3;

// Adjacent threads load whole sectors between them if their windows are at most this far apart.
constexpr int NEAR_WINDOWS = 4;

enum result { MAXIMUM, MAXIMUM_AND_INDEX, AVERAGE };

struct problem {
    pool_plan plan;
    device_matrix scale[POOLED + 1], zero[POOLED + 1];
    bool has_codes;
    bool has_long_sums;
    int team_shift; // for the adjacent threads that share each row of a wide window
    int *faults;
};

// The taps of a window that lie in the image and fall to this thread.
struct taps {
    uint32_t first[3];
    int count[3];
    int step; // along a row, in taps
};

// Calls use(elements, position) for each tap, in row-major order.
template <class Planes, class Use>
DEVICE void for_each_tap(const pool_plan &p, const pool_place &place, const taps &t, Use use) {
    const pool_plan::operand &x = p.of[IMAGE];
    const pool_plan::axis *const a = p.axes;
    const uint32_t step = t.step * a[0].dilation;
    const auto apart = Planes::along(x, 0, step);
    const char *slice = place.in<Planes>(x, t.first);
    ROLLED
    for (int d = 0; d < t.count[2]; d++, slice += Planes::along(x, 2, a[2].dilation)) {
        const char *row = slice;
        ROLLED
        for (int h = 0; h < t.count[1]; h++, row += Planes::along(x, 1, a[1].dilation)) {
            const char *from = row;
            uint32_t position =
                ((t.first[2] + d * a[2].dilation) * a[1].in + t.first[1] + h * a[1].dilation) *
                    a[0].in +
                t.first[0];
            ROLLED
            for (int left = t.count[0]; left > 0; left -= BATCH, from += BATCH * apart) {
                Planes batch[BATCH];
                UNROLL
                for (int i = 0; i < BATCH; i++)
                    if (i < left)
                        batch[i].load(from + i * apart, x);
                UNROLL
                for (int i = 0; i < BATCH; i++, position += step)
                    if (i < left)
                        use(batch[i], position);
            }
        }
    }
}

// Whether `a` is the greater. NaN is greater than any number.
DEVICE bool exceeds(float a, float b) { return !(a <= b) && !isnan(b); }

// Raises `y` to the maxima, and if WITH_INDEX moves `where` from the first tap to theirs.
template <class Planes, bool WITH_INDEX>
DEVICE void find_maxima(const pool_plan &p, const pool_place &place, const taps &t,
                        float (&y)[Planes::N], uint32_t (&where)[Planes::N]) {
    using T = typename Planes::element;
    if constexpr (sizeof(T) == 2) {
        // One instruction compares two elements, and two bytes hold a tap's distance from the
        // first.
        using pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
        const auto as_pair = [](uint32_t word) {
            pair two;
            memcpy(static_cast<void *>(&two), &word, sizeof word);
            return two;
        };
        pair best[Planes::N / 2];
        uint32_t distance[Planes::N / 2] = {};
        UNROLL
        for (pair &two : best)
            two = as_pair(pack_pair<T>(-INFINITY, -INFINITY));
        for_each_tap<Planes>(p, place, t, [&](const Planes &v, uint32_t position) {
            const uint32_t twice = (position - where[0]) * 0x10001;
            UNROLL
            for (int i = 0; i < Planes::N / 2; i++) {
                const pair two =
                    as_pair(Planes::PACK > 1
                                ? v.raw[0].word[i % div_up(Planes::PACK, 2)]
                                : __byte_perm(v.raw[2 * i / Planes::PACK].word[0],
                                              v.raw[(2 * i + 1) / Planes::PACK].word[0], 0x5410));
                if constexpr (WITH_INDEX) {
                    const uint32_t wins =
                        __hgtu2_mask(two, best[i]) & __heq2_mask(best[i], best[i]);
                    distance[i] = (twice & wins) | (distance[i] & ~wins);
                }
                best[i] = __hmax2_nan(best[i], two);
            }
        });
        UNROLL
        for (int j = 0; j < Planes::N; j++) {
            y[j] = j % 2 ? __high2float(best[j / 2]) : __low2float(best[j / 2]);
            where[j] += distance[j / 2] >> j % 2 * 16 & 0xffff;
        }
    } else {
        for_each_tap<Planes>(p, place, t, [&](const Planes &v, uint32_t position) {
            UNROLL
            for (int j = 0; j < Planes::N; j++) {
                const float x = v.at(j, p.of[IMAGE]);
                where[j] = WITH_INDEX && exceeds(x, y[j]) ? position : where[j];
                y[j] = maximum_or_nan(y[j], x);
            }
        });
    }
}

// Calls join(mask, lanes apart) for each level of a tree over the thread's team.
template <class Join> DEVICE void across_team(const problem &g, Join join) {
    const unsigned size = 1U << g.team_shift, mask = ~0U >> (32 - size)
                                                                << (threadIdx.x % 32 & -size);
    ROLLED
    for (unsigned apart = 1; apart < size; apart *= 2)
        join(mask, apart);
}

template <class V, class Planes>
DEVICE void add_up(const problem &g, const pool_place &place, const taps &t, float zero,
                   V (&sum)[Planes::N]) {
    for_each_tap<Planes>(g.plan, place, t, [&](const Planes &x, uint32_t) {
        UNROLL
        for (int j = 0; j < Planes::N; j++)
            sum[j] +=
                Planes::HAS_CODES ? x.at(j, g.plan.of[IMAGE]) - zero : x.at(j, g.plan.of[IMAGE]);
    });
    across_team(g, [&](unsigned mask, int apart) {
        UNROLL
        for (V &value : sum)
            value += __shfl_xor_sync(mask, value, apart);
    });
}

// Sums of codes are exact. With `rounds`, a mean is then rounded to a whole number only once.
template <class Planes>
DEVICE void average(const problem &g, const pool_place &place, const taps &t, float zero,
                    bool rounds, float (&y)[Planes::N]) {
    float size = 1;
    UNROLL
    for (int i = 0; i < 3; i++)
        size *= static_cast<float>(averaged(g.plan, g.plan.axes[i], place.position[i]));
    float all = g.has_long_sums ? NAN : 0;
    UNROLL
    for (float &value : y)
        value = all;
    if (!g.has_long_sums) {
        add_up<float, Planes>(g, place, t, zero, y);
        // One correction makes the quotient exact wherever f32 holds it.
        const float inverse = fast_reciprocal(size);
        UNROLL
        for (float &value : y) {
            const float near = value * inverse;
            value = fmaf(fmaf(-near, size, value), inverse, near);
            all = fmaf(value, 0, all);
        }
    }
    if (!isnan(all))
        return;
    double sum[Planes::N] = {}, count = 1;
    add_up<double, Planes>(g, place, t, zero, sum);
    UNROLL
    for (int i = 0; i < 3; i++)
        count *= averaged(g.plan, g.plan.axes[i], place.position[i]);
    const double inverse = 1 / count;
    UNROLL
    for (int j = 0; j < Planes::N; j++) {
        const double near = sum[j] * inverse;
        if (isnan(y[j]))
            y[j] = static_cast<float>(Planes::HAS_CODES && rounds
                                          ? rint(fma(fma(-near, count, sum[j]), inverse, near))
                                          : near);
    }
}

// Returns the scale and the zero point of an operand.
DEVICE float2 scale_and_zero_of(const problem &g, int operand) {
    const device_matrix &scale = g.scale[operand], &zero = g.zero[operand];
    const float2 both = {scale.data ? load_one<float>(scale.data, MULACC_F32, 0) : 1,
                         zero.data ? load_one<float>(zero.data, zero.type, 0) : 0};
    check_scale(both.x, g.faults);
    check_zero(both.y, g.plan.of[operand].type, g.faults);
    return both;
}

template <class Planes>
DEVICE void store_codes(char *to, const pool_plan::operand &o, const float (&y)[Planes::N]) {
    if constexpr (Planes::PACK == 1) {
        store(to, o.type, o.packed, Planes::N, y);
    } else {
        std::conditional_t<Planes::N == 8, uint64_t, uint32_t> bytes = 0;
        UNROLL
        for (int j = Planes::N; j--;)
            bytes = bytes << 8 |
                    (__float_as_uint(fminf(fmaxf(y[j], lowest_code(o.type)), highest_code(o.type)) +
                                     0x1.8p23F) &
                     255);
        *reinterpret_cast<decltype(bytes) *>(to) = bytes;
    }
}

template <class Planes, result RESULT>
__global__ __launch_bounds__(POOL_THREADS) void pool_kernel(const __grid_constant__ problem g) {
    constexpr int N = Planes::N;
    const pool_plan &p = g.plan;
    const int64_t number = (blockIdx.x * int64_t{POOL_THREADS} + threadIdx.x) >> g.team_shift;
    const int rank = static_cast<int>(threadIdx.x) & ((1 << g.team_shift) - 1);
    await_inputs();
    if (number >= p.count)
        return;
    const pool_place place(p, static_cast<int>(number));
    taps t;
    UNROLL
    for (int i = 0; i < 3; i++) {
        const pool_plan::axis &a = p.axes[i];
        const uint32_t begin = place.position[i] * a.stride; // from the padding's start
        uint32_t skipped = max(begin, a.before) - begin, room = a.before + a.in - begin;
        if (a.dilation > 1) {
            skipped = div_up(skipped, a.dilation);
            room = div_up(room, a.dilation);
        }
        t.first[i] = begin + skipped * a.dilation - a.before;
        t.count[i] = static_cast<int>(min(room, a.window) - skipped);
    }
    t.step = 1 << g.team_shift;
    t.first[0] += rank * p.axes[0].dilation;
    t.count[0] = ((t.count[0] - rank - 1) >> g.team_shift) + 1;

    const pool_plan::operand &out = p.of[POOLED];
    float2 from = {1, 0}, to = {1, 0};
    if (g.has_codes) {
        from = scale_and_zero_of(g, IMAGE);
        to = scale_and_zero_of(g, POOLED);
    }
    // Scaling there and back would move a mean that is halfway between two codes.
    const bool keeps_scale = is_byte(out.type) && from.x == to.x;
    float y[N];
    [[maybe_unused]] uint32_t where[N];
    if constexpr (RESULT == AVERAGE) {
        average<Planes>(g, place, t, from.y, keeps_scale, y);
    } else {
        const bool is_empty = t.count[0] <= 0 || t.count[1] <= 0 || t.count[2] <= 0;
        UNROLL
        for (int j = 0; j < N; j++) {
            y[j] = -INFINITY;
            where[j] = is_empty
                           ? ~0U
                           : (t.first[2] * p.axes[1].in + t.first[1]) * p.axes[0].in + t.first[0];
        }
        find_maxima<Planes, RESULT == MAXIMUM_AND_INDEX>(p, place, t, y, where);
        across_team(g, [&](unsigned mask, int apart) {
            UNROLL
            for (int j = 0; j < N; j++) {
                const float other = __shfl_xor_sync(mask, y[j], apart);
                if constexpr (RESULT == MAXIMUM_AND_INDEX) {
                    const uint32_t there = __shfl_xor_sync(mask, where[j], apart);
                    where[j] = exceeds(other, y[j])   ? there
                               : exceeds(y[j], other) ? where[j]
                                                      : min(where[j], there);
                }
                y[j] = maximum_or_nan(y[j], other);
            }
        });
        if constexpr (Planes::HAS_CODES) {
            UNROLL
            for (float &value : y)
                value -= from.y;
        }
    }
    if (rank)
        return;
    if constexpr (RESULT == MAXIMUM_AND_INDEX) {
        float bits[N];
        memcpy(bits, where, sizeof bits);
        Planes::store(place.in<Planes>(p.of[INDICES], place.position), p.of[INDICES], MULACC_F32,
                      bits);
    }
    if (g.has_codes && !keeps_scale) {
        UNROLL
        for (float &value : y)
            value = value * from.x / to.x;
    }
    if (!is_byte(out.type))
        return Planes::store(place.in<Planes>(out, place.position), out, out.type, y);
    UNROLL
    for (float &value : y)
        value = (isnan(value) ? 0 : rintf(value)) + to.y;
    store_codes<Planes>(place.in<Planes>(out, place.position), out, y);
}

} // namespace

mulacc_status run_pool(session &s, const device_pool &pool, mulacc_choice *) {
    problem g = {{},
                 {pool.x.scale, pool.out.scale},
                 {pool.x.zero, pool.out.zero},
                 is_byte(pool.x.codes.type) || is_byte(pool.out.codes.type),
                 false,
                 0,
                 s.on->faults};
    const pool_plan &p = g.plan;
    double taps = 1, reach = 0, apart = 1; // The reach is from a window's first tap to its last.
    for (const auto &a : pool.axis) {
        taps *= static_cast<double>(a.window);
        reach += static_cast<double>((a.window - 1) * a.dilation) * apart;
        apart *= static_cast<double>(a.in);
    }
    TRY(plan_pooling(s, pool, POOLED, !pool.indices.data || reach <= UINT16_MAX, &g.plan));
    g.has_long_sums = taps > MOST_F32_TERMS;
    // A team makes adjacent loads where windows lie far apart, and more threads where they are few.
    // It changes the order of a sum, which under `reproducible` must not depend on the layout.
    const int64_t row = pool.axis[0].window, busy = int64_t{1024} * s.on->sm_count;
    const int64_t wanted =
        std::max(div_up(busy, p.count),
                 p.order == POSITIONS_PACKED_OTHER ? pool.axis[0].stride / NEAR_WINDOWS : 1);
    if (!pool.reproducible)
        g.team_shift = shift_for(std::min(wanted, row / BATCH), 32);
    const auto kernel = for_planes<true>(p, pool.x.codes.type, [&](auto planes) {
        using Planes = decltype(planes);
        return p.kind != MULACC_POOL_MAX ? pool_kernel<Planes, AVERAGE>
               : pool.indices.data       ? pool_kernel<Planes, MAXIMUM_AND_INDEX>
                                         : pool_kernel<Planes, MAXIMUM>;
    });
    return launch(s, kernel, {div_up(p.count << g.team_shift, POOL_THREADS), POOL_THREADS}, g);
}
