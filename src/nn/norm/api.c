/* Softmax, cross-entropy, and the layer and RMS norms. */
#include <math.h>

#include "nn/axes.h"
#include "nn/call.h"
#include "nn/f64_fallback.h"

struct job {
    const struct nn_kernel *kernel;
    struct normalize_problem p;
};

static void norm_carefully(const struct job *job, int64_t index) {
    const struct group g = mla_nn_group_at(job->kernel, &job->p.groups, index);
    const double count = (double)g.loops->count;
    const double mean = job->p.kind == LAYER_NORM ? mla_nn_careful_sum(&g, X) / count : 0;
    const double variance = mla_nn_careful_moment(&g, mean, false) / count;
    mla_nn_careful_map(
        &g, (struct affine_map){.center = mean, .factor = 1 / sqrt(variance + job->p.constant)});
}

/* The groups between the careful ones go back to the kernel, so that their bits do not change. */
static void redo_bundle(const struct job *job, struct range groups, uint64_t careful) {
    for (int64_t i = groups.begin, first = i; i <= groups.end; i++, careful >>= 1) {
        if (i < groups.end && !(careful & 1))
            continue;
        if (first < i)
            job->kernel->normalize(&job->p, (struct range){first, i});
        if (i < groups.end)
            norm_carefully(job, i);
        first = i + 1;
    }
}

static void normalize_range(const void *argument, struct range bundles, void *memory) {
    (void)memory;
    const struct job *job = argument;
    for (int64_t bundle = bundles.begin; bundle < bundles.end; bundle++) {
        const struct range groups = groups_of(&job->p.groups, bundle);
        const uint64_t careful = job->kernel->normalize(&job->p, groups);
        if (UNLIKELY(careful))
            redo_bundle(job, groups, careful);
    }
}

static mulacc_status normalize(struct nn_call *call, const slots tensor, unsigned reduced,
                               enum normalization kind, double constant) {
    static const int32_t on_device[] = {[SOFTMAX] = DEVICE_SOFTMAX,
                                        [LOG_SOFTMAX] = DEVICE_LOG_SOFTMAX,
                                        [LAYER_NORM] = DEVICE_LAYER_NORM,
                                        [RMS_NORM] = DEVICE_RMS_NORM};
    if (call->context->backend)
        return mla_nn_device_groups(
            call, tensor, reduced,
            &(struct device_groups){.function = on_device[kind], .eps = constant});
    struct job job = {.kernel = call->kernel, .p = {.kind = kind, .constant = constant}};
    const struct groups *g = &job.p.groups;
    mla_nn_groups(tensor, reduced, call->reproducible ? LOGICAL_UNMERGED : BY_STRIDE,
                  &job.p.groups);
    /* It goes through a bundle three times. */
    return mla_nn_share(call, g->bundles, 3 * min64(g->steps, TASK_ELEMENTS) * PACKET, 0,
                        normalize_range, &job);
}

static mulacc_status softmax(const mulacc_context *context, const mulacc_tensor *x, int32_t axis,
                             const mulacc_tensor *out, const mulacc_options *options,
                             enum normalization kind) {
    struct nn_call call;
    struct operand operand[2];
    TRY(mla_nn_begin_anywhere(kind == SOFTMAX ? "softmax" : "log_softmax", context, options,
                              &call));
    TRY(mla_nn_check_float("x", x, &operand[X]));
    TRY(mla_nn_check_float("out", out, &operand[OUTPUT]));
    TRY(mla_nn_check_axis(&operand[X], &axis));
    TRY(mla_nn_check_shape(&operand[OUTPUT], x));
    TRY(mla_nn_check_apart(operand, 2, 1, 1));
    TRY(mla_nn_check_places(&call, operand, 2));
    if (!is_empty(&operand[X]))
        TRY(normalize(&call, (slots){out, x}, 1U << (x->rank - 1 - axis), kind, 1));
    return mla_nn_end(&call, x);
}

mulacc_status mulacc_softmax(const mulacc_context *context, const mulacc_tensor *x, int32_t axis,
                             const mulacc_tensor *out, const mulacc_options *options) {
    return softmax(context, x, axis, out, options, SOFTMAX);
}

mulacc_status mulacc_log_softmax(const mulacc_context *context, const mulacc_tensor *x,
                                 int32_t axis, const mulacc_tensor *out,
                                 const mulacc_options *options) {
    return softmax(context, x, axis, out, options, LOG_SOFTMAX);
}

mulacc_status mulacc_cross_entropy(const mulacc_context *context, const mulacc_tensor *x,
                                   const mulacc_tensor *labels, const mulacc_tensor *loss,
                                   const mulacc_tensor *dx,
                                   const mulacc_cross_entropy_params *given,
                                   const mulacc_options *options) {
    enum { GRADIENT, LOSS, SCORES, LABELS, OPERANDS };
    struct nn_call call;
    struct operand operand[OPERANDS];
    mulacc_cross_entropy_params params = MULACC_CROSS_ENTROPY_PARAMS_INIT;
    TRY(mla_nn_begin("cross_entropy", context, options, &call));
    TRY(mla_read_struct("params", given, &params, sizeof params));
    TRY(mla_nn_check_float("x", x, &operand[SCORES]));
    TRY(mla_check_indices("labels", labels, &operand[LABELS]));
    TRY(mla_nn_check_float("loss", loss, &operand[LOSS]));
    TRY(mla_nn_check_optional("dx", dx, &operand[GRADIENT]));
    TRY(mla_nn_check_axis(&operand[SCORES], &params.axis));
    const int axis = params.axis;
    mulacc_tensor shape = {.rank = x->rank - 1};
    for (int i = 0; i < shape.rank; i++)
        shape.size[i] = x->size[i + (i >= axis)];
    TRY(mla_nn_check_shape(&operand[LABELS], &shape));
    TRY(mla_nn_check_shape(&operand[LOSS], &shape));
    TRY(mla_nn_check_shape(&operand[GRADIENT], x));
    TRY(mla_nn_check_apart(operand, OPERANDS, 2, 1));
    const int64_t classes = x->size[axis];
    if (classes > INT32_MAX)
        return FAIL(MULACC_ERROR_ARGUMENT, "x has %lld classes; they must be fewer than 2^31",
                    (long long)classes);
    TRY(mla_check_index_range(&operand[LABELS], 0, classes - 1, classes, "classes"));
    const mulacc_tensor chosen = mla_nn_with_axis(labels, axis),
                        losses = mla_nn_with_axis(loss, axis);
    if (!is_empty(&operand[SCORES]))
        TRY(normalize(&call, (slots){dx, x, [EXTRA] = &losses, [INDEX] = &chosen},
                      1U << (x->rank - 1 - axis), CROSS_ENTROPY, params.dx_scale));
    return mla_nn_end(&call, x);
}

static mulacc_status norm(const mulacc_context *context, const mulacc_tensor *x,
                          const mulacc_tensor *out, const mulacc_norm_params *given,
                          const mulacc_options *options, enum normalization kind) {
    struct nn_call call;
    struct operand operand[4];
    mulacc_norm_params params = MULACC_NORM_PARAMS_INIT;
    TRY(mla_nn_begin_anywhere(kind == LAYER_NORM ? "layer_norm" : "rms_norm", context, options,
                              &call));
    TRY(mla_read_struct("params", given, &params, sizeof params));
    TRY(mla_nn_check_float("x", x, &operand[X]));
    TRY(mla_nn_check_float("out", out, &operand[OUTPUT]));
    TRY(mla_nn_check_optional("weight", params.weight, &operand[2]));
    TRY(mla_nn_check_optional("bias", params.bias, &operand[3]));
    TRY(mla_nn_check_axis(&operand[X], &params.axis));
    TRY(mla_nn_check_shape(&operand[OUTPUT], x));
    for (int i = 2; i < 4; i++)
        if (operand[i].tensor)
            TRY(mla_check_broadcast(&operand[i], &operand[X], 0));
    if (!isfinite(params.eps) || params.eps < 0)
        return FAIL(MULACC_ERROR_ARGUMENT, "eps is %g; it must be finite and not negative",
                    params.eps);
    TRY(mla_nn_check_apart(operand, 4, 1, 1));
    TRY(mla_nn_check_places(&call, operand, 4));
    if (!is_empty(&operand[X]))
        TRY(normalize(&call, (slots){out, x, [WEIGHT] = params.weight, [OFFSET] = params.bias},
                      (1U << (x->rank - params.axis)) - 1, kind, params.eps));
    return mla_nn_end(&call, x);
}

mulacc_status mulacc_layer_norm(const mulacc_context *context, const mulacc_tensor *x,
                                const mulacc_tensor *out, const mulacc_norm_params *params,
                                const mulacc_options *options) {
    return norm(context, x, out, params, options, LAYER_NORM);
}

mulacc_status mulacc_rms_norm(const mulacc_context *context, const mulacc_tensor *x,
                              const mulacc_tensor *out, const mulacc_norm_params *params,
                              const mulacc_options *options) {
    return norm(context, x, out, params, options, RMS_NORM);
}
