/* The exported softmax and layer and RMS norms, and their checks. */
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

mulacc_status mla_nn_check_norm_params(const mulacc_norm_params *given, const struct operand *x,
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
    TRY(mla_nn_check_norm_params(given, &operand[X], &params, &operand[2]));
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
    TRY(mla_nn_check_norm_params(given, &operand[INPUT], &params, &operand[AFFINE]));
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
