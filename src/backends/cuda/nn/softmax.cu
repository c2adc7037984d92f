// Softmax and its logarithm.
#include "backends/cuda/nn/short_results.cuh"
#include "backends/cuda/nn/strip.cuh"

namespace {

// For the logarithm, the greatest elements' terms, which are 1, are counted apart. They would round
// away the small terms, which are all of a greatest element's result.
struct totals {
    float greatest, ones;
    float sum, unused = 0;
};

template <class To, class From> DEVICE To with_bits_of(From from) {
    To to;
    memcpy(static_cast<void *>(&to), &from, sizeof to);
    return to;
}

struct softmax {
    static constexpr bool IS_NORM = false;

    template <class Tile> DEVICE static float exp_times(float x, float factor) {
        if (!Tile::HAS_16_BITS)
            return expf(x) * factor;
        // The square of this root, unlike the instruction's own result, can be subnormal.
        const float root = fast_exp2(x * (LOG2_E / 2));
        return root * (root * factor);
    }

    template <class Tile> DEVICE static double2 measure(Tile &t) {
        float greatest = -INFINITY;
        t.pass([&](auto &x, int) {
            UNROLL
            for (const float value : x)
                greatest = fmaxf(greatest, value);
        });
        greatest = t.join(greatest, [](float a, float b) { return fmaxf(a, b); });
        // A part that is all -infinity adds nothing to its group.
        const float base = greatest == -INFINITY ? 0 : greatest;
        float2 sums = {};
        if (t.plan.g.function == DEVICE_LOG_SOFTMAX) {
            sums = t.sum(add_up<float2>(t, [&](float2 &sum, float x) {
                const float term = exp_times<Tile>(x - base, 1);
                if (x - base == 0)
                    sum.y += 1;
                else
                    sum.x += term;
            }));
        } else {
            sums.x = t.sum(add_up<float>(
                t, [&](float &sum, float x) { sum += exp_times<Tile>(x - base, 1); }));
        }
        return with_bits_of<double2>(totals{greatest, sums.y, sums.x});
    }

    DEVICE static double2 merge(const part_statistics &parts) {
        const float greatest = parts.fold(
            -INFINITY, [](double2 part, int) { return with_bits_of<totals>(part).greatest; },
            [](float a, float b) { return fmaxf(a, b); });
        const double2 sums = parts.fold(
            double2{},
            [&](double2 bits, int) {
                const auto part = with_bits_of<totals>(bits);
                return part.greatest == greatest
                           ? double2{part.sum, part.ones}
                           : double2{(part.sum + part.ones) * expf(part.greatest - greatest), 0};
            },
            [](double2 a, double2 b) { return plus(a, b); });
        return with_bits_of<double2>(
            totals{greatest, static_cast<float>(sums.y), static_cast<float>(sums.x)});
    }

    template <class Tile> DEVICE static void apply(Tile &t, double2 statistics) {
        const auto all = with_bits_of<totals>(statistics);
        const auto each = [&](auto function) {
            t.map([&](auto &x, auto) {
                UNROLL
                for (float &value : x)
                    value = function(value - all.greatest);
            });
        };
        if (t.plan.g.function == DEVICE_LOG_SOFTMAX) {
            const float logarithm = log1pf(all.sum + (all.ones - 1));
            each([&](float x) { return x - logarithm; });
        } else {
            const float factor = fast_reciprocal(all.sum);
            each([&](float x) { return exp_times<Tile>(x, factor); });
        }
    }
};

} // namespace

mulacc_status run_softmax(session &s, const device_groups &g, mulacc_choice *) {
    tile_plan plan = plan_tiles(s, g);
    TRY(reserve_statistics(s, plan));
    return launch_tiles(s, plan, kernel_for<softmax>(plan));
}
