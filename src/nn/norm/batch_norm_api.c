/* The exported batch norm, its gradient and its folding, and their checks. */
#include <math.h>

#include "nn/norm/batch_norm.h"

/* The parameters come last among a call's operands, in this order. */
enum parameter { GAMMA, BETA, MEAN, VARIANCE, PARAMETERS };

typedef const mulacc_tensor *vectors[CHANNEL_VECTORS];

/* Checks that the operand, if it is present, has an element for each channel. */
static mulacc_status check_vector(const struct operand *operand,
                                  const struct batch_norm_problem *problem) {
    return mla_nn_check_shape(operand, &(mulacc_tensor){.rank = 1, .size = {problem->channels}});
}

/* Begins the call, and checks the parameters against the channels on this axis of x. */
static mulacc_status begin(const char *name, const mulacc_context *context,
                           const mulacc_batch_norm_params *given, const mulacc_options *options,
                           const struct operand *x, int axis, struct operand operand[PARAMETERS],
                           struct batch_norm_problem *problem) {
    TRY(mla_nn_begin_on_any_device(name, context, options, &problem->call));
    mulacc_batch_norm_params *p = &problem->params;
    *p = (mulacc_batch_norm_params)MULACC_BATCH_NORM_PARAMS_INIT;
    TRY(mla_read_struct("params", given, p, sizeof *p));
    if (x->tensor->rank <= axis)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "%s has the shape %s, which lacks the channels on axis %d", x->name,
                    mla_shape_text(x->tensor).text, axis);
    if (p->training != 0 && p->training != 1)
        return FAIL(MULACC_ERROR_ARGUMENT, "training is %d; it must be 0 or 1", p->training);
    if (!isfinite(p->eps) || p->eps < 0)
        return FAIL(MULACC_ERROR_ARGUMENT, "eps is %g; it must be finite and not negative", p->eps);
    if (!isgreaterequal(p->momentum, 0) || p->momentum > 1)
        return FAIL(MULACC_ERROR_ARGUMENT, "momentum is %g; it must be from 0 to 1", p->momentum);
    if (!p->training && (!p->mean || !p->variance))
        return FAIL(MULACC_ERROR_ARGUMENT, "%s is missing; only training can do without it",
                    p->mean ? "variance" : "mean");
    problem->channels = x->tensor->size[axis];
    static const char *const names[] = {"weight", "bias", "mean", "variance"};
    const mulacc_tensor *const tensors[] = {p->weight, p->bias, p->mean, p->variance};
    for (int i = 0; i < PARAMETERS; i++) {
        TRY(mla_nn_check_optional(names[i], tensors[i], &operand[i]));
        TRY(check_vector(&operand[i], problem));
    }
    problem->count = !is_empty(x);
    for (int i = 0; i < x->tensor->rank; i++)
        problem->count *= i == axis ? 1 : x->tensor->size[i];
    if (p->training && problem->count == 1)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "%s has the shape %s; training needs more than one element a channel", x->name,
                    mla_shape_text(x->tensor).text);
    return MULACC_OK;
}

mulacc_status mulacc_batch_norm(const mulacc_context *context, const mulacc_tensor *x,
                                const mulacc_tensor *out, const mulacc_batch_norm_params *params,
                                const mulacc_options *options) {
    struct batch_norm_problem problem;
    struct operand operand[2 + PARAMETERS], *parameter = operand + 2;
    TRY(mla_nn_check_float("x", x, &operand[X]));
    TRY(mla_nn_check_float("out", out, &operand[OUTPUT]));
    TRY(begin("batch_norm", context, params, options, &operand[X], 1, parameter, &problem));
    TRY(mla_nn_check_shape(&operand[OUTPUT], x));
    TRY(mla_nn_check_overlap(operand, COUNT(operand), 1, 1));
    /* In training the running statistics are outputs too. */
    const struct operand updated[] = {parameter[MEAN], parameter[VARIANCE], operand[X],
                                      parameter[GAMMA], parameter[BETA]};
    TRY(mla_nn_check_overlap(updated, COUNT(updated), problem.params.training ? 2 : 0, 0));
    TRY(mla_nn_check_places(&problem.call, operand, COUNT(operand)));
    if (problem.count && problem.call.context->backend)
        TRY(mla_device_batch_norm(&problem, BATCH_NORM_FORWARD, (slots){out, x}, (vectors){0}));
    else if (problem.count)
        TRY(mla_batch_norm(&problem, x, out));
    return mla_nn_end(&problem.call, x);
}

mulacc_status mulacc_batch_norm_gradient(const mulacc_context *context, const mulacc_tensor *x,
                                         const mulacc_tensor *dy, const mulacc_tensor *dx,
                                         const mulacc_tensor *dweight, const mulacc_tensor *dbias,
                                         const mulacc_batch_norm_params *params,
                                         const mulacc_options *options) {
    enum { DX, DWEIGHT, DBIAS, INPUT, DY, OWN };
    struct batch_norm_problem problem;
    struct operand operand[OWN + PARAMETERS];
    TRY(mla_nn_check_float("x", x, &operand[INPUT]));
    TRY(mla_nn_check_float("dy", dy, &operand[DY]));
    TRY(mla_nn_check_float("dx", dx, &operand[DX]));
    TRY(mla_nn_check_optional("dweight", dweight, &operand[DWEIGHT]));
    TRY(mla_nn_check_optional("dbias", dbias, &operand[DBIAS]));
    TRY(begin("batch_norm_gradient", context, params, options, &operand[INPUT], 1, operand + OWN,
              &problem));
    for (int i = 0; i < OWN; i++)
        TRY(i == DWEIGHT || i == DBIAS ? check_vector(&operand[i], &problem)
                                       : mla_nn_check_shape(&operand[i], x));
    TRY(mla_nn_check_overlap(operand, COUNT(operand), 3, 2));
    TRY(mla_nn_check_places(&problem.call, operand, COUNT(operand)));
    if (problem.channels && problem.call.context->backend)
        TRY(mla_device_batch_norm(
            &problem, BATCH_NORM_BACKWARD, (slots){dx, x, dy},
            (vectors){[CHANNEL_WEIGHT_OUT] = dweight, [CHANNEL_BIAS_OUT] = dbias}));
    else if (problem.channels)
        TRY(mla_batch_norm_gradient(&problem, x, dy, dx, dweight, dbias));
    return mla_nn_end(&problem.call, x);
}

mulacc_status mulacc_fold_batch_norm(const mulacc_context *context, const mulacc_tensor *w,
                                     const mulacc_tensor *bias, const mulacc_tensor *w_out,
                                     const mulacc_tensor *bias_out,
                                     const mulacc_batch_norm_params *params,
                                     const mulacc_options *options) {
    enum { NEW_W, NEW_BIAS, OLD_W, OLD_BIAS, OWN };
    struct batch_norm_problem problem;
    struct operand operand[OWN + PARAMETERS];
    TRY(mla_nn_check_float("w", w, &operand[OLD_W]));
    TRY(mla_nn_check_optional("the layer's bias", bias, &operand[OLD_BIAS]));
    TRY(mla_nn_check_float("w_out", w_out, &operand[NEW_W]));
    TRY(mla_nn_check_float("bias_out", bias_out, &operand[NEW_BIAS]));
    TRY(begin("fold_batch_norm", context, params, options, &operand[OLD_W], 0, operand + OWN,
              &problem));
    if (problem.params.training)
        return FAIL(MULACC_ERROR_ARGUMENT, "training is 1; only fixed statistics can be folded");
    for (int i = 0; i < OWN; i++)
        TRY(i == NEW_W || i == OLD_W ? mla_nn_check_shape(&operand[i], w)
                                     : check_vector(&operand[i], &problem));
    TRY(mla_nn_check_overlap(operand, COUNT(operand), 1, 2));
    TRY(mla_check_disjoint(&operand[NEW_BIAS], &operand[OLD_W]));
    TRY(mla_nn_check_overlap(operand + NEW_BIAS, COUNT(operand) - 1, 1, 2));
    TRY(mla_nn_check_places(&problem.call, operand, COUNT(operand)));
    if (problem.channels && problem.call.context->backend)
        TRY(mla_device_batch_norm(
            &problem, BATCH_NORM_FOLD, (slots){w_out, w},
            (vectors){[CHANNEL_LAYER_BIAS] = bias, [CHANNEL_BIAS_OUT] = bias_out}));
    else if (problem.channels)
        TRY(mla_fold_batch_norm(&problem, w, bias, w_out, bias_out));
    return mla_nn_end(&problem.call, w);
}
