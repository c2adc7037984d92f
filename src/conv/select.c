/* Chooses a plan's algorithm. Outside the fast mode only the weights and parameters count, so that
 * an output's bits do not depend on the batch, and one plan is right for every image. */
#include "base/error.h"
#include "base/tensor.h"
#include "conv/spectral.h"

static const struct algorithm *const named[] = {[MULACC_CONV_IMPLICIT] = &mla_conv_implicit,
                                                [MULACC_CONV_POINTWISE] = &mla_conv_pointwise,
                                                [MULACC_CONV_DEPTHWISE] = &mla_conv_depthwise,
                                                [MULACC_CONV_GROUPED] = &mla_conv_grouped,
                                                [MULACC_CONV_PLANAR] = &mla_conv_planar,
                                                [MULACC_CONV_WINOGRAD_2] = &mla_conv_winograd_2,
                                                [MULACC_CONV_WINOGRAD_4] = &mla_conv_winograd_4,
                                                [MULACC_CONV_FFT] = &mla_conv_fft};

const struct gemm_kernel *mla_conv_word_kernel(const mulacc_conv_plan *plan, uint32_t features) {
    if (has_integers(plan))
        return find_word_kernel(features, MULACC_S8, plan->real->gemm);
    const bool both_bf16 = plan->w.type == MULACC_BF16 && plan->x_type == MULACC_BF16;
    return both_bf16 && !(plan->flags & MULACC_REPRODUCIBLE)
               ? find_word_kernel(features, MULACC_BF16, plan->real->gemm)
               : NULL;
}

/* Compares the time of a pixel, in FMAs. Planes fill their vectors, but each channel is transposed
 * on the way in or out, unless it is the only one. */
static bool planes_pay(const struct geometry *g, int64_t lanes) {
    const double steps = (double)(taps_of(g->axis) * g->cg);
    const int64_t turned = (g->groups * g->cg > 1) * g->cg + (g->groups * g->kg > 1) * g->kg;
    return g->kg <= max64(3, lanes / 2) &&
           1.5 * steps * (double)g->kg / (double)lanes + 1.25 * (double)turned < steps + 4;
}

/* Under `reproducible`, a rule that changes the order of a sum may not look at the vector's width.
 */
static const struct algorithm *direct_algorithm(const mulacc_conv_plan *plan) {
    const struct geometry *g = &plan->geometry;
    const bool reproducible = plan->flags & MULACC_REPRODUCIBLE;
    const int64_t lanes = plan->real->gemm->lanes;
    if (!mla_conv_pointwise.misfit(plan))
        return &mla_conv_pointwise;
    const bool planar = !mla_conv_planar.misfit(plan);
    if (!mla_conv_depthwise.misfit(plan) && (g->groups >= 4 || !planar))
        return &mla_conv_depthwise;
    if (!reproducible && !mla_conv_grouped.misfit(plan)) {
        const int64_t together = min64(g->groups, lanes / max64(1, max64(g->cg, g->kg)));
        if (together > 1 && (2 * together * g->kg >= lanes || !planar))
            return &mla_conv_grouped;
    }
    if (planar && (reproducible ? g->kg <= 4 : planes_pay(g, lanes)))
        return &mla_conv_planar;
    return &mla_conv_implicit;
}

/* In the time of one FMA on a vector, for one input channel and one vector of output channels. */
static double winograd_cost(const mulacc_conv_plan *plan, const struct axis *axis, int size,
                            const struct cpu *cpu) {
    const struct geometry *g = &plan->geometry;
    const double planes = (size + 2) * (size + 2), cg = (double)g->cg, kg = (double)g->kg;
    const double squares = (double)(axis[BATCH].out * axis[DEPTH].out) *
                           (double)(div_up(axis[HEIGHT].out, size) * div_up(axis[WIDTH].out, size));
    /* The weights grow, and once they outgrow the caches each box waits for them. */
    const double bytes = planes * cg * kg * plan->real->gemm->bytes / (double)cpu->l2_bytes;
    const double waiting = (bytes > 12 ? 14 : bytes > 1 ? 7 : 2) * (1 + squares / 64);
    const double transforms = size == 2 ? 6 : 9;
    const double working = squares * (1 + transforms / cg + transforms / kg);
    return planes * (working > waiting ? working + waiting / 3 : waiting + working / 3);
}

static bool fft_wins(mulacc_conv_plan *plan, const struct axis *axis, const struct cpu *cpu) {
    const struct geometry *g = &plan->geometry;
    if (taps_of(g->axis) <= 9 || mla_conv_fft.misfit(plan))
        return false;
    double direct = pixels_of(axis) * (double)(g->groups * g->cg * g->kg) /
                    plan->real->gemm->lanes / (plan->kernel == plan->real ? 1 : 2);
    for (int a = DEPTH; a < AXES; a++)
        direct *= (double)min64(axis[a].taps, axis[a].in);
    return mla_conv_choose_tile(plan, axis, cpu) < direct;
}

static const struct algorithm *fast_algorithm(mulacc_conv_plan *plan, const struct axis *axis,
                                              const struct algorithm *direct,
                                              const struct cpu *cpu) {
    if (direct != &mla_conv_implicit || mla_conv_winograd_4.misfit(plan))
        return fft_wins(plan, axis, cpu) ? &mla_conv_fft : direct;
    /* The direct method skips the padding, and in bf16 may take two steps at once. */
    const double h = (double)axis[HEIGHT].out, w = (double)axis[WIDTH].out;
    const double images = (double)(axis[BATCH].out * axis[DEPTH].out);
    const double cost =
        (images * (3 * h - 2) * (3 * w - 2) + 40) / (plan->kernel == plan->real ? 1 : 2);
    const double small = winograd_cost(plan, axis, 2, cpu),
                 large = winograd_cost(plan, axis, 4, cpu);
    if (cost <= small && cost <= large)
        return direct;
    return small <= large ? &mla_conv_winograd_2 : &mla_conv_winograd_4;
}

static void adopt(mulacc_conv_plan *plan, const struct algorithm *algorithm, uint32_t features) {
    const bool rounds = plan->flags & MULACC_ROUND_TO_TF32 && plan->w.type == MULACC_F32 &&
                        plan->x_type == MULACC_F32;
    plan->algorithm = algorithm;
    plan->kernel = plan->real;
    plan->form = rounds ? ROW_TF32 : ROW_F32;
    algorithm->prepare(plan, features);
}

mulacc_status mla_conv_select(mulacc_conv_plan *plan, const struct axis *axis,
                              const struct cpu *cpu) {
    const struct geometry *g = &plan->geometry;
    const bool reproducible = plan->flags & MULACC_REPRODUCIBLE;
    plan->real = mla_conv_kernel(find_kernel(
        cpu->features, plan->w.type == MULACC_F64 ? MULACC_F64 : MULACC_F32, reproducible));
    const struct algorithm *forced = named[g->params.algorithm];
    const char *rule = forced ? forced->misfit(plan) : NULL;
    if (rule)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "the %s algorithm does not fit a %s w of the shape %s in %lld groups, with the "
                    "last stride %lld and dilation %lld: %s",
                    forced->name, type_name(plan->w.type), mla_shape_text(&plan->w).text,
                    (long long)g->groups, (long long)g->axis[WIDTH].stride,
                    (long long)g->axis[WIDTH].dilation, rule);
    if (forced == &mla_conv_fft && reproducible)
        return FAIL(MULACC_ERROR_UNSUPPORTED, "the fft algorithm is not reproducible");
    plan->spectral.cpu = *cpu;
    if (forced == &mla_conv_fft)
        mla_conv_choose_tile(plan, axis, cpu);
    adopt(plan, forced ? forced : direct_algorithm(plan), cpu->features);
    if (g->params.algorithm == MULACC_CONV_FAST && !reproducible && g->cg && g->kg)
        adopt(plan, fast_algorithm(plan, axis, plan->algorithm, cpu), cpu->features);
    plan->bytes = mla_conv_header_bytes(plan) + taps_of(g->axis) * plan->tap_bytes;
    return MULACC_OK;
}
