// The layer and RMS norms, alone or after an addition.
#include "backends/cuda/nn/strip.cuh"
#include "backends/cuda/operators.cuh"

namespace {

// Sums of squares between these are safe in f32, and so are the factors that they lead to.
constexpr float LEAST_SQUARES = 0x1p-80F, MOST_SQUARES = 0x1p120F;

// The statistics are the mean, which is 0 for an RMS norm, and the sum of the squared differences
// from it. A thread adds in f32 unless that overflows or underflows, and threads are joined in f64.
struct normalizing {
    static constexpr bool IS_NORM = true;

    // The mean is a centre in f32, and the mean of the differences from it, so a large mean loses
    // nothing.
    template <class Tile> DEVICE static double2 measure(Tile &t) {
        const double share = t.plan.part_share[t.part + 1 == static_cast<int>(t.plan.parts.by)];
        const bool centres = t.plan.g.function == DEVICE_LAYER_NORM;
        float centre = 0;
        float2 quick = {};
        if (centres) {
            const auto add = [](auto &sum, float x) { sum += x; };
            const float sum = add_up<float>(t, add);
            centre = static_cast<float>(
                t.sum(isfinite(sum) ? double{sum} : add_up<double, 1>(t, add)) * share);
        }
        const auto add_moments = [&](auto &sums, float x) {
            using V = decltype(sums.x);
            const V difference = V{x} - V{centre};
            sums = {sums.x + difference, fma(difference, difference, sums.y)};
        };
        if (centres)
            quick = add_up<float2>(t, add_moments);
        else
            quick.y = add_up<float>(t, [](float &sum, float x) { sum = fmaf(x, x, sum); });
        double2 sums = {quick.x, quick.y};
        if (!(quick.y > LEAST_SQUARES && quick.y < MOST_SQUARES))
            sums = add_up<double2, 1>(t, add_moments);
        if (!centres)
            return {0, t.sum(sums.y)};
        sums = t.sum(sums);
        const double rest = sums.x * share, squares = sums.y - sums.x * rest;
        return {centre + rest, squares < 0 ? 0 : squares};
    }

    DEVICE static double2 merge(const part_statistics &parts) {
        const auto add = [](double a, double b) { return a + b; };
        const double mean =
            parts.plan.share *
            parts.fold(
                0.0, [](double2 part, int elements) { return part.x * elements; }, add);
        const auto squares = [&](double2 part, int elements) {
            return part.y + (part.x - mean) * (part.x - mean) * elements;
        };
        return {mean, parts.fold(0.0, squares, add)};
    }

    template <int COUNT, class Load>
    DEVICE static void scale_and_shift(const device_groups &g, float (&x)[COUNT], Load load) {
        UNROLL
        for (const int slot : {AT_WEIGHT, AT_BIAS}) {
            if (!g.data[slot])
                continue;
            float y[COUNT];
            load(slot, y);
            UNROLL
            for (int i = 0; i < COUNT; i++)
                x[i] = slot == AT_WEIGHT ? __fmul_rn(x[i], y[i]) : __fadd_rn(x[i], y[i]);
        }
    }

    template <class Tile> DEVICE static void apply(Tile &t, double2 statistics) {
        const device_groups &g = t.plan.g;
        const double mean = statistics.x, variance = statistics.y * t.plan.share + g.eps;
        if (variance > LEAST_SQUARES && variance < MOST_SQUARES) {
            const float centre = static_cast<float>(mean),
                        factor = rsqrtf(static_cast<float>(variance)),
                        shift = -static_cast<float>(mean - centre) * factor;
            t.map([&](auto &x, auto load) {
                UNROLL
                for (float &value : x)
                    value = fmaf(value - centre, factor, shift);
                scale_and_shift(g, x, load);
            });
        } else {
            const double factor = rsqrt(variance);
            t.template map<1>([&](auto &x, auto load) {
                UNROLL
                for (float &value : x)
                    value = static_cast<float>((value - mean) * factor);
                scale_and_shift(g, x, load);
            });
        }
    }
};

} // namespace

mulacc_status run_norm(session &s, const device_groups &g, mulacc_choice *) {
    tile_plan plan = plan_tiles(s, g);
    TRY(reserve_statistics(s, plan));
    return launch_tiles(s, plan, kernel_for<normalizing>(plan));
}

// The plan is that of the norm alone, so the bits are too.
mulacc_status run_add_norm(session &s, const device_add_norm &p, mulacc_choice *choice) {
    tile_plan plan = plan_tiles(s, p.norm);
    TRY(reserve_statistics(s, plan));
    if (!fuse_addition(plan, p.fused))
        TRY(run_elementwise(s, p.add, choice));
    return launch_tiles(s, plan, kernel_for<normalizing>(plan));
}
