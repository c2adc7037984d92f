// Softmax and the norms, which scale each group by its own statistics.
#include "backends/cuda/nn/team.cuh"

namespace {

// The greatest elements' terms, which are 1, are counted apart. They would round away the small
// terms, which are all of a greatest element's logarithm.
template <int PACK>
__global__ KEEPING_BOUNDS(PACK) void softmax_kernel(const __grid_constant__ team_plan plan) {
    constexpr int CHUNK = chunk_for(PACK);
    const team<PACK> t(plan);
    const bool logarithm = plan.g.function == DEVICE_LOG_SOFTMAX;
    float x[CHUNK], greatest = -INFINITY;
    await_inputs();
    const auto pad = [&](const auto &c) {
        if (c.present == team<PACK>::PACKS)
            return;
        UNROLL
        for (int i = 0; i < CHUNK; i++)
            x[i] = i / PACK < c.present ? x[i] : -INFINITY;
    };
    t.pass(true, x, [&](const auto &c) {
        pad(c);
        UNROLL
        for (const float value : x)
            greatest = fmaxf(greatest, value);
    });
    greatest = t.join(greatest, [](float a, float b) { return fmaxf(a, b); });

    double2 sums = {};
    t.pass(false, x, [&](const auto &c) {
        pad(c);
        if (logarithm) {
            sums.x += sum_of<float, CHUNK>(
                [&](int i) { return x[i] - greatest == 0 ? 0 : expf(x[i] - greatest); });
            sums.y += sum_of<float, CHUNK>([&](int i) { return x[i] == greatest ? 1.0F : 0; });
        } else {
            sums.x += sum_of<float, CHUNK>([&](int i) { return x[i] = expf(x[i] - greatest); });
        }
    });
    float total;
    if (logarithm) {
        sums = t.sum(sums);
        total = log1pf(static_cast<float>(sums.x + (sums.y - 1)));
    } else {
        total = 1 / static_cast<float>(t.sum(sums.x));
    }

    t.pass(false, x, [&](const auto &c) {
        if (!logarithm && plan.chunks > 1) {
            UNROLL
            for (float &value : x)
                value = expf(value - greatest);
        }
        UNROLL
        for (float &value : x)
            value = logarithm ? value - greatest - total : value * total;
        t.store(c, x);
    });
}

// Returns the sum of the differences from `centre`, and that of their squares.
template <class V, int PACK>
DEVICE double2 moments(const float (&x)[chunk_for(PACK)], int present, float centre) {
    V sums[2] = {}, squares[2] = {};
    UNROLL
    for (int i = 0; i < chunk_for(PACK); i++) {
        const V difference = V{i / PACK < present ? x[i] : centre} - V{centre};
        sums[i % 2] += difference;
        squares[i % 2] = fma(difference, difference, squares[i % 2]);
    }
    return {sums[0] + sums[1], squares[0] + squares[1]};
}

// The mean is a centre in f32, and the mean of the differences from it, so a large mean loses
// nothing.
template <int PACK>
__global__ KEEPING_BOUNDS(PACK) void norm_kernel(const __grid_constant__ team_plan plan,
                                                 double share) {
    // Sums of squares between these are safe in f32, and so are the factors that they lead to.
    constexpr float LEAST_SQUARES = 0x1p-80F, MOST_SQUARES = 0x1p120F;
    constexpr int CHUNK = chunk_for(PACK);
    const team<PACK> t(plan);
    const device_groups &g = plan.g;
    const bool centres = g.function == DEVICE_LAYER_NORM;
    float x[CHUNK], centre = 0;
    await_inputs();
    if (centres) {
        double sum = 0;
        t.pass(true, x, [&](const auto &) { sum += sum_of(x); });
        centre = static_cast<float>(t.sum(sum) * share);
    }
    double2 sums = {};
    t.pass(!centres, x, [&](const auto &c) {
        double2 own = moments<float, PACK>(x, c.present, centre);
        if (c.present && !(own.y > LEAST_SQUARES && own.y < MOST_SQUARES))
            own = moments<double, PACK>(x, c.present, centre);
        sums = {sums.x + own.x, sums.y + own.y};
    });
    sums = centres ? t.sum(sums) : double2{0, t.sum(sums.y)};
    const double rest = sums.x * share, spread = sums.y * share - rest * rest;
    const double variance = (spread < 0 ? 0 : spread) + g.eps;

    t.pass(false, x, [&](const auto &c) {
        if (variance > LEAST_SQUARES && variance < MOST_SQUARES) {
            const float factor = rsqrtf(static_cast<float>(variance)),
                        near = static_cast<float>(rest);
            UNROLL
            for (float &value : x)
                value = (value - centre - near) * factor;
        } else {
            const double factor = rsqrt(variance);
            UNROLL
            for (float &value : x)
                value = static_cast<float>((double{value} - centre - rest) * factor);
        }
        UNROLL
        for (const int slot : {AT_WEIGHT, AT_BIAS}) {
            if (!g.data[slot])
                continue;
            // Registers do not hold a second chunk of 32.
            constexpr int PART = PACK == 8 ? 8 : CHUNK;
            const auto where = t.packs_of(slot, c);
            UNROLL
            for (int first = 0; first < CHUNK; first += PART) {
                float y[PART];
                load_packs<PACK>(y, g.type[slot], !plan.step[slot], c.present - first / PACK,
                                 [&](int i) { return where(first / PACK + i); });
                UNROLL
                for (int i = 0; i < PART; i++)
                    x[first + i] = slot == AT_WEIGHT ? x[first + i] * y[i] : x[first + i] + y[i];
            }
        }
        t.store(c, x);
    });
}

constexpr unsigned SLOTS = 1U << AT_OUT | 1U << AT_X | 1U << AT_WEIGHT | 1U << AT_BIAS;

} // namespace

mulacc_status run_softmax(session &s, const device_groups &g, mulacc_choice *) {
    return launch_teams(s, plan_teams(s, g, SLOTS, false),
                        [](auto PACK) { return softmax_kernel<PACK.value>; });
}

mulacc_status run_norm(session &s, const device_groups &g, mulacc_choice *) {
    return launch_teams(
        s, plan_teams(s, g, SLOTS, false), [](auto PACK) { return norm_kernel<PACK.value>; },
        1.0 / g.within.count);
}
