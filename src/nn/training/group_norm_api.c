/* The exported group norm and its gradient, and their checks. */
#include <math.h>

#include "nn/training/group_norm.h"

enum { OUT, DGAMMA, DBETA, X_OPERAND, DY_OPERAND, GAMMA, BETA, OPERANDS };

static mulacc_status check_params(const mulacc_group_norm_params *given, const mulacc_tensor *x,
                                  mulacc_group_norm_params *p) {
    *p = (mulacc_group_norm_params)MULACC_GROUP_NORM_PARAMS_INIT;
    TRY(mla_read_struct("params", given, p, sizeof *p));
    if (x->rank < 2)
        return FAIL(MULACC_ERROR_ARGUMENT, "x has the shape %s; it must be [batch, channels, ...]",
                    mla_shape_text(x).text);
    if (p->groups < 1 || x->size[1] % p->groups)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "groups is %d; it must be positive and divide the %lld channels", p->groups,
                    (long long)x->size[1]);
    if (!isfinite(p->eps) || p->eps < 0)
        return FAIL(MULACC_ERROR_ARGUMENT, "eps is %g; it must be finite and not negative", p->eps);
    return MULACC_OK;
}

/* Checks a call whose tensors are in `p`, and plans it if x is not empty. */
static mulacc_status prepare(const mulacc_context *context, bool is_gradient,
                             const mulacc_group_norm_params *params, const mulacc_options *options,
                             struct operand operand[OPERANDS], struct group_norm *p) {
    const mulacc_tensor *x = p->image[INPUT];
    TRY(mla_nn_begin(is_gradient ? "group_norm_gradient" : "group_norm", context, options,
                     &p->call));
    TRY(mla_nn_check_float("x", x, &operand[X_OPERAND]));
    TRY((is_gradient ? mla_nn_check_float : mla_nn_check_optional)("dy", p->image[DY],
                                                                   &operand[DY_OPERAND]));
    TRY(mla_nn_check_float(is_gradient ? "dx" : "out", p->image[RESULT], &operand[OUT]));
    TRY(mla_nn_check_optional("dweight", p->sums[WEIGHT_SUMS], &operand[DGAMMA]));
    TRY(mla_nn_check_optional("dbias", p->sums[BIAS_SUMS], &operand[DBETA]));
    TRY(check_params(params, x, &p->params));
    TRY(mla_nn_check_optional("weight", p->params.weight, &operand[GAMMA]));
    TRY(mla_nn_check_optional("bias", p->params.bias, &operand[BETA]));
    const mulacc_tensor channels = {.rank = 1, .size = {x->size[1]}};
    for (int i = 0; i < OPERANDS; i++)
        TRY(mla_nn_check_shape(&operand[i],
                               i == OUT || i == X_OPERAND || i == DY_OPERAND ? x : &channels));
    TRY(mla_nn_check_overlap(operand, OPERANDS, X_OPERAND, 2));
    p->threads = p->scratch.threads = 1;
    return is_empty(&operand[X_OPERAND]) ? MULACC_OK : mla_group_norm_plan(p);
}

static mulacc_status run(const mulacc_context *context, bool is_gradient,
                         const mulacc_group_norm_params *params, const mulacc_options *options,
                         struct group_norm *p) {
    struct operand operand[OPERANDS];
    TRY(prepare(context, is_gradient, params, options, operand, p));
    if (is_empty(&operand[X_OPERAND])) {
        clear_operand(&p->call, &operand[DGAMMA]);
        clear_operand(&p->call, &operand[DBETA]);
    } else {
        TRY(mla_acquire_scratch(p->call.context, &p->scratch, &p->call.options));
        mla_group_norm_run(p);
        mla_release_scratch(&p->scratch);
    }
    return mla_nn_end(&p->call, p->image[INPUT]);
}

static mulacc_status query(const mulacc_context *context, bool is_gradient,
                           const mulacc_group_norm_params *params, const mulacc_options *options,
                           struct group_norm *p, mulacc_choice *choice) {
    struct operand operand[OPERANDS];
    TRY(prepare(context, is_gradient, params, options, operand, p));
    return answer_query(&p->call, &p->scratch, p->threads,
                        is_empty(&operand[X_OPERAND]) ? "empty"
                        : p->by_rows                  ? "rows"
                                                      : "chunks",
                        choice);
}

mulacc_status mulacc_group_norm(const mulacc_context *context, const mulacc_tensor *x,
                                const mulacc_tensor *out, const mulacc_group_norm_params *params,
                                const mulacc_options *options) {
    return run(context, false, params, options, &(struct group_norm){.image = {out, x}});
}

mulacc_status mulacc_group_norm_query(const mulacc_context *context, const mulacc_tensor *x,
                                      const mulacc_tensor *out,
                                      const mulacc_group_norm_params *params,
                                      const mulacc_options *options, mulacc_choice *choice) {
    return query(context, false, params, options, &(struct group_norm){.image = {out, x}}, choice);
}

mulacc_status mulacc_group_norm_gradient(const mulacc_context *context, const mulacc_tensor *x,
                                         const mulacc_tensor *dy, const mulacc_tensor *dx,
                                         const mulacc_tensor *dweight, const mulacc_tensor *dbias,
                                         const mulacc_group_norm_params *params,
                                         const mulacc_options *options) {
    struct group_norm p = {.image = {dx, x, dy}, .sums = {dweight, dbias}};
    return run(context, true, params, options, &p);
}

mulacc_status mulacc_group_norm_gradient_query(
    const mulacc_context *context, const mulacc_tensor *x, const mulacc_tensor *dy,
    const mulacc_tensor *dx, const mulacc_tensor *dweight, const mulacc_tensor *dbias,
    const mulacc_group_norm_params *params, const mulacc_options *options, mulacc_choice *choice) {
    struct group_norm p = {.image = {dx, x, dy}, .sums = {dweight, dbias}};
    return query(context, true, params, options, &p, choice);
}
