/* The exported softmax, cross-entropy, and layer and RMS norms, and their checks. */
#include <math.h>

#include "nn/call.h"
#include "nn/norm/problem.h"

static mulacc_status softmax(const mulacc_context *context, const mulacc_tensor *x, int32_t axis,
                             const mulacc_tensor *out, const mulacc_options *options,
                             enum normalization kind) {
    struct nn_call call;
    struct operand operand[2];
    TRY(mla_nn_begin_on_any_device(kind == SOFTMAX ? "softmax" : "log_softmax", context, options,
                                   &call));
    TRY(mla_nn_check_float("x", x, &operand[X]));
    TRY(mla_nn_check_float("out", out, &operand[OUTPUT]));
    TRY(mla_nn_check_axis(&operand[X], &axis));
    TRY(mla_nn_check_shape(&operand[OUTPUT], x));
    TRY(mla_nn_check_overlap(operand, 2, 1, 1));
    TRY(mla_nn_check_places(&call, operand, 2));
    if (!is_empty(&operand[X]))
        TRY(mla_nn_normalize(&call, (slots){out, x}, 1U << (x->rank - 1 - axis), kind, 1));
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

/* Returns a view with one more axis, of size 1. */
static mulacc_tensor with_axis(const mulacc_tensor *t, int axis) {
    mulacc_tensor view = *t;
    for (int i = view.rank++; i > axis; i--) {
        view.size[i] = t->size[i - 1];
        view.stride[i] = t->stride[i - 1];
    }
    view.size[axis] = 1;
    return view;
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
    TRY(mla_nn_check_overlap(operand, OPERANDS, 2, 1));
    const int64_t classes = x->size[axis];
    if (classes > INT32_MAX)
        return FAIL(MULACC_ERROR_ARGUMENT, "x has %lld classes; they must be fewer than 2^31",
                    (long long)classes);
    TRY(mla_check_index_range(&operand[LABELS], 0, classes - 1, classes, "classes"));
    const mulacc_tensor chosen = with_axis(labels, axis), losses = with_axis(loss, axis);
    if (!is_empty(&operand[SCORES]))
        TRY(mla_nn_normalize(&call, (slots){dx, x, [EXTRA] = &losses, [INDEX] = &chosen},
                             1U << (x->rank - 1 - axis), CROSS_ENTROPY, params.dx_scale));
    return mla_nn_end(&call, x);
}

static mulacc_status norm(const mulacc_context *context, const mulacc_tensor *x,
                          const mulacc_tensor *out, const mulacc_norm_params *given,
                          const mulacc_options *options, enum normalization kind) {
    struct nn_call call;
    struct operand operand[4];
    mulacc_norm_params params = MULACC_NORM_PARAMS_INIT;
    TRY(mla_nn_begin_on_any_device(kind == LAYER_NORM ? "layer_norm" : "rms_norm", context, options,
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
    TRY(mla_nn_check_overlap(operand, 4, 1, 1));
    TRY(mla_nn_check_places(&call, operand, 4));
    if (!is_empty(&operand[X]))
        TRY(mla_nn_normalize(&call,
                             (slots){out, x, [WEIGHT] = params.weight, [OFFSET] = params.bias},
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
