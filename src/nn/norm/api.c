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
    TRY(mla_nn_begin_on_any_device("cross_entropy", context, options, &call));
    TRY(mla_read_grown_struct("params", given, &params,
                              offsetof(mulacc_cross_entropy_params, class_weights), sizeof params));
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
    if (is_empty(&operand[LABELS]))
        return mla_nn_end(&call, x);
    const mulacc_tensor chosen = with_axis(labels, axis), losses = with_axis(loss, axis);
    if (!call.context->backend) {
        TRY(mla_check_index_range(&operand[LABELS], 0, classes - 1, classes, "classes"));
        TRY(mla_nn_normalize(&call, (slots){dx, x, [EXTRA] = &losses, [INDEX] = &chosen},
                             1U << (x->rank - 1 - axis), CROSS_ENTROPY, params.dx_scale));
    } else if (classes) {
        TRY(mla_nn_check_places(&call, operand, OPERANDS));
        TRY(mla_nn_device_cross_entropy(&call, (slots){dx, x, &losses, [INDEX] = &chosen}, axis,
                                        params.dx_scale));
    } else {
        return FAIL(MULACC_ERROR_INDEX, "x has 0 classes, so every label is out of range");
    }
    return mla_nn_end(&call, x);
}

/* Reads and checks a norm's parameters. `affine` receives the weight and the bias. */
static mulacc_status check_norm_params(const mulacc_norm_params *given, const struct operand *x,
                                       mulacc_norm_params *params, struct operand affine[2]) {
    *params = (mulacc_norm_params)MULACC_NORM_PARAMS_INIT;
    TRY(mla_read_struct("params", given, params, sizeof *params));
    TRY(mla_nn_check_optional("weight", params->weight, &affine[0]));
    TRY(mla_nn_check_optional("bias", params->bias, &affine[1]));
    TRY(mla_nn_check_axis(x, &params->axis));
    for (int i = 0; i < 2; i++)
        if (affine[i].tensor)
            TRY(mla_check_broadcast(&affine[i], x, 0));
    if (!isfinite(params->eps) || params->eps < 0)
        return FAIL(MULACC_ERROR_ARGUMENT, "eps is %g; it must be finite and not negative",
                    params->eps);
    return MULACC_OK;
}

static mulacc_status norm(const mulacc_context *context, const mulacc_tensor *x,
                          const mulacc_tensor *out, const mulacc_norm_params *given,
                          const mulacc_options *options, enum normalization kind) {
    struct nn_call call;
    struct operand operand[4];
    mulacc_norm_params params;
    TRY(mla_nn_begin_on_any_device(kind == LAYER_NORM ? "layer_norm" : "rms_norm", context, options,
                                   &call));
    TRY(mla_nn_check_float("x", x, &operand[X]));
    TRY(mla_nn_check_float("out", out, &operand[OUTPUT]));
    TRY(mla_nn_check_shape(&operand[OUTPUT], x));
    TRY(check_norm_params(given, &operand[X], &params, &operand[2]));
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

static mulacc_status add_norm(const mulacc_context *context, const mulacc_tensor *x,
                              const mulacc_tensor *residual, const mulacc_tensor *out,
                              const mulacc_tensor *sum, const mulacc_norm_params *given,
                              const mulacc_options *options, enum normalization kind) {
    /* An output, the two inputs that it may be, and then what it may not overlap. */
    enum { WRITTEN, INPUT, RESIDUAL, AFFINE, OTHER_OUTPUT = AFFINE + 2, OPERANDS };
    struct nn_call call;
    struct operand operand[OPERANDS];
    mulacc_norm_params params;
    TRY(mla_nn_begin_on_any_device(kind == LAYER_NORM ? "add_layer_norm" : "add_rms_norm", context,
                                   options, &call));
    TRY(mla_nn_check_float("x", x, &operand[INPUT]));
    TRY(mla_nn_check_float("residual", residual, &operand[RESIDUAL]));
    TRY(mla_nn_check_float("out", out, &operand[WRITTEN]));
    TRY(mla_nn_check_float("sum", sum, &operand[OTHER_OUTPUT]));
    TRY(mla_check_broadcast(&operand[RESIDUAL], &operand[INPUT], 0));
    TRY(mla_nn_check_shape(&operand[WRITTEN], x));
    TRY(mla_nn_check_shape(&operand[OTHER_OUTPUT], x));
    TRY(check_norm_params(given, &operand[INPUT], &params, &operand[AFFINE]));
    TRY(mla_nn_check_overlap(operand, OPERANDS, 1, 2));
    TRY(mla_nn_check_places(&call, operand, OPERANDS));
    operand[WRITTEN] = operand[OTHER_OUTPUT];
    TRY(mla_nn_check_overlap(operand, OTHER_OUTPUT, 1, 2));
    if (!is_empty(&operand[INPUT]))
        TRY(mla_nn_add_and_normalize(
            &call, (slots){sum, x, residual},
            (slots){out, sum, [WEIGHT] = params.weight, [OFFSET] = params.bias},
            (1U << (x->rank - params.axis)) - 1, kind, params.eps));
    return mla_nn_end(&call, x);
}

mulacc_status mulacc_add_layer_norm(const mulacc_context *context, const mulacc_tensor *x,
                                    const mulacc_tensor *residual, const mulacc_tensor *out,
                                    const mulacc_tensor *sum, const mulacc_norm_params *params,
                                    const mulacc_options *options) {
    return add_norm(context, x, residual, out, sum, params, options, LAYER_NORM);
}

mulacc_status mulacc_add_rms_norm(const mulacc_context *context, const mulacc_tensor *x,
                                  const mulacc_tensor *residual, const mulacc_tensor *out,
                                  const mulacc_tensor *sum, const mulacc_norm_params *params,
                                  const mulacc_options *options) {
    return add_norm(context, x, residual, out, sum, params, options, RMS_NORM);
}
