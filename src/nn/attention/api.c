/* Attention: the exported functions and their checks. */
#include <math.h>

#include "nn/attention/plan.h"

enum { RESULT, Q, K, V, MASK, KEY_COUNT, OPERANDS };

struct attention {
    struct nn_call call;
    struct operand operand[OPERANDS];
    struct attention_problem p;
    struct attention_plan plan;
};

static mulacc_status check_shapes(const struct operand operand[OPERANDS]) {
    for (int i = Q; i <= V; i++)
        if (operand[i].tensor->rank != 4)
            return FAIL(MULACC_ERROR_ARGUMENT,
                        "%s has the shape %s; it must be [batch, heads, length, width]",
                        operand[i].name, mla_shape_text(operand[i].tensor).text);
    const int64_t *q = operand[Q].tensor->size, *k = operand[K].tensor->size,
                  *v = operand[V].tensor->size;
    const char *fault =
        (k[0] != q[0] && k[0] != 1) || (v[0] != q[0] && v[0] != 1) ? "the batches differ"
        : k[1] != v[1] || k[2] != v[2] ? "k and v must have the same heads and length"
        : k[3] != q[3]                 ? "q and k must have the same width"
        : !q[3] || max64(q[3], v[3]) > MULACC_MAX_ATTENTION_WIDTH ? "a width must be from 1 to 2048"
        : max64(q[2], k[2]) > INT32_MAX                           ? "a length must be below 2^31"
                                                                  : NULL;
    if (fault)
        return FAIL(MULACC_ERROR_ARGUMENT, "q has the shape %s, k %s and v %s; %s",
                    mla_shape_text(operand[Q].tensor).text, mla_shape_text(operand[K].tensor).text,
                    mla_shape_text(operand[V].tensor).text, fault);
    if (k[1] ? q[1] % k[1] : q[1])
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "q has %lld heads, which is not a multiple of the %lld of k and v",
                    (long long)q[1], (long long)k[1]);
    return mla_nn_check_shape(&operand[RESULT],
                              &(mulacc_tensor){.rank = 4, .size = {q[0], q[1], q[2], v[3]}});
}

static mulacc_status check_params(const mulacc_attention_params *params,
                                  struct operand operand[OPERANDS]) {
    if (params->causal != 0 && params->causal != 1)
        return FAIL(MULACC_ERROR_ARGUMENT, "causal is %d; it must be 0 or 1", params->causal);
    if (!isfinite((float)params->scale))
        return FAIL(MULACC_ERROR_ARGUMENT, "scale is %g; it must be finite", params->scale);
    mulacc_tensor scores = *operand[Q].tensor;
    scores.size[3] = operand[K].tensor->size[2];
    operand[MASK].tensor = operand[KEY_COUNT].tensor = NULL;
    if (params->mask) {
        TRY(mla_check_tensor("mask", params->mask, &operand[MASK]));
        if ((params->mask->type != MULACC_U8 && !is_short_float(params->mask->type)) ||
            params->mask->quantization)
            return FAIL(MULACC_ERROR_TYPE, "mask is %s; it must be f32, bf16, f16 or plain u8",
                        type_name(params->mask->type));
        TRY(mla_check_broadcast(&operand[MASK],
                                &(struct operand){"the score matrix", &scores, 0, 0}, 0));
    }
    if (params->key_count) {
        scores.rank = 1;
        TRY(mla_check_indices("key_count", params->key_count, &operand[KEY_COUNT]));
        TRY(mla_check_broadcast(&operand[KEY_COUNT], &(struct operand){"the batch", &scores, 0, 0},
                                0));
    }
    return MULACC_OK;
}

static struct line last_axis(const mulacc_tensor *t) {
    return t ? (struct line){t->data, broadcast_stride(t, 0), t->type, false} : (struct line){0};
}

static struct heads heads_of(const mulacc_tensor *t) {
    return t ? (struct heads){broadcast_stride(t, 3), broadcast_stride(t, 2),
                              broadcast_stride(t, 1), last_axis(t)}
             : (struct heads){0};
}

/* Checks a call, and plans it if it is for the CPU. An empty output leaves a plan with no splits.
 */
static mulacc_status prepare(const mulacc_context *context, const mulacc_tensor *q,
                             const mulacc_tensor *k, const mulacc_tensor *v,
                             const mulacc_tensor *out, const mulacc_attention_params *given,
                             const mulacc_options *options, struct attention *a) {
    mulacc_attention_params params = MULACC_ATTENTION_PARAMS_INIT;
    TRY(mla_nn_begin_on_any_device("attention", context, options, &a->call));
    TRY(mla_read_struct("params", given, &params, sizeof params));
    TRY(mla_nn_check_float("q", q, &a->operand[Q]));
    TRY(mla_nn_check_float("k", k, &a->operand[K]));
    TRY(mla_nn_check_float("v", v, &a->operand[V]));
    TRY(mla_nn_check_float("out", out, &a->operand[RESULT]));
    TRY(check_shapes(a->operand));
    TRY(check_params(&params, a->operand));
    TRY(mla_nn_check_overlap(a->operand, OPERANDS, 1, 0));
    a->plan = (struct attention_plan){.scratch.threads = 1};
    if (is_empty(&a->operand[RESULT]))
        return MULACC_OK;
    a->p = (struct attention_problem){
        .q = heads_of(q),
        .k = heads_of(k),
        .v = heads_of(v),
        .mask = heads_of(params.mask),
        .out = heads_of(out),
        .key_count = last_axis(params.key_count),
        .batch = q->size[0],
        .key_heads = k->size[1],
        .group = q->size[1] / k->size[1],
        .queries = q->size[2],
        .keys = k->size[2],
        .width = q->size[3],
        .value_width = v->size[3],
        .scale = (float)(params.scale != 0 ? params.scale : 1 / sqrt((double)q->size[3])),
        .causal = params.causal};
    if (!a->call.context->backend)
        mla_attention_plan(&a->p, &a->call, &a->plan);
    return MULACC_OK;
}

mulacc_status mulacc_attention(const mulacc_context *context, const mulacc_tensor *q,
                               const mulacc_tensor *k, const mulacc_tensor *v,
                               const mulacc_tensor *out, const mulacc_attention_params *params,
                               const mulacc_options *options) {
    struct attention a;
    TRY(prepare(context, q, k, v, out, params, options, &a));
    if (a.call.context->backend) {
        TRY(mla_nn_check_places(&a.call, a.operand, OPERANDS));
        if (!is_empty(&a.operand[RESULT]))
            TRY(mla_nn_device_attention(&a.call, &a.p, NULL));
    } else if (a.operand[KEY_COUNT].tensor) {
        TRY(mla_check_index_range(&a.operand[KEY_COUNT], 0, k->size[2], k->size[2], "keys"));
    }
    if (a.plan.splits) {
        TRY(mla_acquire_scratch(a.call.context, &a.plan.scratch, &a.call.options));
        (a.plan.few_rows ? mla_attention_few_rows : mla_attention_many_rows)(&a.p, &a.plan);
        mla_release_scratch(&a.plan.scratch);
    }
    a.call.threads = a.plan.scratch.threads;
    return mla_nn_end(&a.call, q);
}

mulacc_status mulacc_attention_query(const mulacc_context *context, const mulacc_tensor *q,
                                     const mulacc_tensor *k, const mulacc_tensor *v,
                                     const mulacc_tensor *out,
                                     const mulacc_attention_params *params,
                                     const mulacc_options *options, mulacc_choice *choice) {
    struct attention a;
    TRY(prepare(context, q, k, v, out, params, options, &a));
    mulacc_choice ours = {.threads = a.plan.scratch.threads,
                          .workspace_bytes = mla_workspace_bytes(&a.plan.scratch),
                          .kernel = a.call.kernel->name,
                          .method = !a.plan.splits    ? "empty"
                                    : a.plan.few_rows ? "dots"
                                                      : "tiled"};
    if (a.call.context->backend && !is_empty(&a.operand[RESULT]))
        TRY(mla_nn_device_attention(&a.call, &a.p, &ours));
    return mla_write_struct("choice", choice, &ours, sizeof ours);
}
