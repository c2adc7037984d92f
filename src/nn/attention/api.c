/* Attention: the exported functions and their checks. */
#include <math.h>

#include "gemm/gemm.h"
#include "nn/attention/cache.h"
#include "nn/attention/plan.h"
#include "nn/attention/sequence.h"

enum {
    RESULT,
    Q,
    K,
    V,
    K_SCALES,
    V_SCALES,
    MASK,
    KEY_COUNT,
    QUERY_START,
    KEY_START,
    PAGE_TABLE,
    ALL_OPERANDS
};

struct attention {
    struct nn_call call;
    struct operand operand[ALL_OPERANDS];
    struct attention_problem p;
    struct attention_plan plan;
};

static mulacc_status check_numbers(const mulacc_attention_params *params) {
    if (params->causal != 0 && params->causal != 1)
        return FAIL(MULACC_ERROR_ARGUMENT, "causal is %d; it must be 0 or 1", params->causal);
    if (params->round_weights != 0 && params->round_weights != 1)
        return FAIL(MULACC_ERROR_ARGUMENT, "round_weights is %d; it must be 0 or 1",
                    params->round_weights);
    if (!isfinite((float)params->scale))
        return FAIL(MULACC_ERROR_ARGUMENT, "scale is %g; it must be finite", params->scale);
    if (params->window < 0)
        return FAIL(MULACC_ERROR_ARGUMENT, "window is %d; it must be positive, or 0 for none",
                    params->window);
    if (params->soft_cap != 0 && !(params->soft_cap >= 1e-30 && params->soft_cap <= 1e30))
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "soft_cap is %g; it must be from 1e-30 to 1e30, or 0 for none",
                    params->soft_cap);
    return MULACC_OK;
}

static mulacc_status check_optional_indices(const char *name, const mulacc_tensor *t,
                                            struct operand *operand) {
    *operand = (struct operand){name, NULL, 0, 0};
    return t ? mla_check_indices(name, t, operand) : MULACC_OK;
}

/* Checks the starts of the sequences that are packed in `whole`, if there are any. */
static mulacc_status check_starts(const struct operand *starts, const struct operand *whole) {
    const mulacc_tensor *t = starts->tensor;
    if (t && (t->rank != 1 || t->size[0] < 1 || t->size[0] > INT32_MAX))
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "%s has the shape %s; it must be [batch + 1], which is below 2^31",
                    starts->name, mla_shape_text(t).text);
    if (t && whole->tensor->size[0] != 1)
        return FAIL(MULACC_ERROR_ARGUMENT, "%s has the shape %s; with %s, its first size must be 1",
                    whole->name, mla_shape_text(whole->tensor).text, starts->name);
    return MULACC_OK;
}

/* Checks how the batch is laid out, and sets its size and the most keys that an item can have. */
static mulacc_status check_batch(const mulacc_attention_params *params, struct operand *operand,
                                 struct attention_problem *p) {
    const mulacc_tensor *table = params->page_table, *key_start = params->key_start;
    TRY(check_optional_indices("key_count", params->key_count, &operand[KEY_COUNT]));
    TRY(check_optional_indices("query_start", params->query_start, &operand[QUERY_START]));
    TRY(check_optional_indices("key_start", key_start, &operand[KEY_START]));
    TRY(check_optional_indices("page_table", table, &operand[PAGE_TABLE]));
    if (table && key_start)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "page_table and key_start are both set; only one may be");
    TRY(check_starts(&operand[QUERY_START], &operand[Q]));
    TRY(check_starts(&operand[KEY_START], &operand[K]));
    TRY(check_starts(&operand[KEY_START], &operand[V]));
    p->batch = params->query_start ? params->query_start->size[0] - 1 : operand[Q].tensor->size[0];
    p->pages = operand[K].tensor->size[0];
    p->keys = p->page_size = operand[K].tensor->size[2];
    if (key_start && key_start->size[0] - 1 != p->batch)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "key_start has %lld entries; it must have one more than the batch of %lld",
                    (long long)key_start->size[0], (long long)p->batch);
    if (table && (table->rank != 2 || (table->size[0] != p->batch && table->size[0] != 1)))
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "page_table has the shape %s; it must be [%lld or 1, most pages]",
                    mla_shape_text(table).text, (long long)p->batch);
    if (table &&
        (__builtin_mul_overflow(table->size[1], p->page_size, &p->keys) || p->keys > INT32_MAX))
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "page_table has rows of %lld pages of %lld keys; a length must be below 2^31",
                    (long long)table->size[1], (long long)p->page_size);
    if (!params->key_count)
        return MULACC_OK;
    const mulacc_tensor batch = {.rank = 1, .size = {p->batch}};
    return mla_check_broadcast(&operand[KEY_COUNT], &(struct operand){"the batch", &batch, 0, 0},
                               0);
}

static const char *fault_of_shapes(const struct operand *operand,
                                   const struct attention_problem *p) {
    const int64_t *q = operand[Q].tensor->size, *k = operand[K].tensor->size,
                  *v = operand[V].tensor->size;
    if (operand[PAGE_TABLE].tensor && k[0] != v[0])
        return "k and v must have the same number of pages";
    if (!operand[PAGE_TABLE].tensor &&
        ((k[0] != p->batch && k[0] != 1) || (v[0] != p->batch && v[0] != 1)))
        return "the batches differ";
    if (k[1] != v[1] || k[2] != v[2])
        return "k and v must have the same heads and length";
    if (p->k.width != q[3])
        return "q and k must have the same width";
    if (!q[3] || max64(q[3], p->v.width) > MULACC_MAX_ATTENTION_WIDTH)
        return "a width must be from 1 to 2048";
    return max64(q[2], k[2]) > INT32_MAX ? "a length must be below 2^31" : NULL;
}

static mulacc_status check_shapes(const struct operand *operand,
                                  const struct attention_problem *p) {
    const int64_t *q = operand[Q].tensor->size, *k = operand[K].tensor->size;
    const char *fault = fault_of_shapes(operand, p);
    if (fault)
        return FAIL(MULACC_ERROR_ARGUMENT, "q has the shape %s, k %s and v %s; %s",
                    mla_shape_text(operand[Q].tensor).text, mla_shape_text(operand[K].tensor).text,
                    mla_shape_text(operand[V].tensor).text, fault);
    if (k[1] ? q[1] % k[1] : q[1])
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "q has %lld heads, which is not a multiple of the %lld of k and v",
                    (long long)q[1], (long long)k[1]);
    return mla_nn_check_shape(&operand[RESULT],
                              &(mulacc_tensor){.rank = 4, .size = {q[0], q[1], q[2], p->v.width}});
}

static mulacc_status check_mask(const mulacc_tensor *mask, struct operand *operand,
                                const struct attention_problem *p) {
    operand[MASK].tensor = NULL;
    if (!mask)
        return MULACC_OK;
    TRY(mla_check_tensor("mask", mask, &operand[MASK]));
    if ((mask->type != MULACC_U8 && !is_short_float(mask->type)) || mask->quantization)
        return FAIL(MULACC_ERROR_TYPE, "mask is %s; it must be f32, bf16, f16 or plain u8",
                    type_name(mask->type));
    const int64_t *q = operand[Q].tensor->size;
    const mulacc_tensor scores = {.rank = 4, .size = {p->batch, q[1], q[2], p->keys}};
    return mla_check_broadcast(&operand[MASK], &(struct operand){"the score matrix", &scores, 0, 0},
                               0);
}

static mulacc_status check_operands(const mulacc_tensor *q, const mulacc_tensor *k,
                                    const mulacc_tensor *v, const mulacc_tensor *out,
                                    const mulacc_attention_params *params, struct attention *a) {
    static const char *const k_names[] = PART_NAMES("k"), *const v_names[] = PART_NAMES("v");
    struct operand *operand = a->operand;
    TRY(mla_nn_check_float("q", q, &operand[Q]));
    if (q->rank != 4)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "q has the shape %s; it must be [batch, heads, length, width]",
                    mla_shape_text(q).text);
    TRY(mla_attention_check_cache(k_names, k, &operand[K], &operand[K_SCALES], &a->p.k));
    TRY(mla_attention_check_cache(v_names, v, &operand[V], &operand[V_SCALES], &a->p.v));
    TRY(mla_nn_check_float("out", out, &operand[RESULT]));
    TRY(check_batch(params, operand, &a->p));
    TRY(check_shapes(operand, &a->p));
    TRY(check_mask(params->mask, operand, &a->p));
    return mla_nn_check_overlap(operand, ALL_OPERANDS, 1, 0);
}

/* Checks a call, and plans it if it is for the CPU and has an output. It reads no element. */
static mulacc_status prepare(const mulacc_context *context, const mulacc_tensor *q,
                             const mulacc_tensor *k, const mulacc_tensor *v,
                             const mulacc_tensor *out, const mulacc_attention_params *given,
                             const mulacc_options *options, struct attention *a) {
    mulacc_attention_params params = MULACC_ATTENTION_PARAMS_INIT;
    TRY(mla_nn_begin_on_any_device("attention", context, options, &a->call));
    TRY(mla_read_grown_struct("params", given, &params, offsetof(mulacc_attention_params, window),
                              sizeof params));
    TRY(check_numbers(&params));
    TRY(check_operands(q, k, v, out, &params, a));
    a->plan = (struct attention_plan){.scratch.threads = 1};
    if (is_empty(&a->operand[RESULT]))
        return MULACC_OK;
    struct attention_problem *p = &a->p;
    p->q = mla_attention_heads(q);
    p->mask = mla_attention_heads(params.mask);
    p->out = mla_attention_heads(out);
    p->key_count = mla_attention_heads(params.key_count).line;
    p->query_start = mla_attention_heads(params.query_start).line;
    p->key_start = mla_attention_heads(params.key_start).line;
    p->page_table = mla_attention_heads(params.page_table);
    p->key_heads = k->size[1];
    p->group = q->size[1] / k->size[1];
    p->queries = q->size[2];
    p->window = params.window;
    p->scale = (float)(params.scale != 0 ? params.scale : 1 / sqrt((double)q->size[3]));
    p->soft_cap = (float)params.soft_cap;
    p->causal = params.causal;
    p->may_round_weights = params.round_weights;
    if (!a->call.context->backend)
        mla_attention_plan(p, &a->call, &a->plan);
    return MULACC_OK;
}

static mulacc_status check_up_to(const struct operand *indices, int64_t most, const char *what) {
    return indices->tensor ? mla_check_index_range(indices, 0, most, most, what) : MULACC_OK;
}

/* Writes zeros for some queries of a ragged batch that no item has. */
static void clear_queries(const struct attention *a, struct range queries) {
    const struct attention_problem *p = &a->p;
    if (!length_of(queries))
        return;
    const float zeros[MULACC_MAX_ATTENTION_WIDTH] = {0};
    for (int64_t query = queries.begin; query < queries.end; query++)
        for (int64_t head = 0; head < p->key_heads * p->group; head++)
            a->call.kernel->write(zeros, p->v.width, &p->out.line,
                                  p->out.line.data + head * p->out.head + query * p->out.row);
}

static mulacc_status run_on_cpu(struct attention *a) {
    const struct attention_problem *p = &a->p;
    TRY(check_up_to(&a->operand[KEY_COUNT], p->keys, "keys"));
    TRY(check_up_to(&a->operand[KEY_START], p->keys, "keys"));
    TRY(check_up_to(&a->operand[QUERY_START], a->operand[Q].tensor->size[2], "queries"));
    if (is_empty(&a->operand[RESULT]))
        return MULACC_OK;
    TRY(mla_attention_check_sequences(p));
    TRY(mla_acquire_scratch(a->call.context, &a->plan.scratch, &a->call.options));
    if (p->query_start.data) {
        clear_queries(a, (struct range){0, index_at(&p->query_start, 0)});
        clear_queries(a, (struct range){index_at(&p->query_start, p->batch), p->queries});
    }
    const int for_many = a->plan.task_rows ? mla_attention_many_rows(p, &a->plan) : 1;
    const int for_few = a->plan.few_rows ? mla_attention_few_rows(p, &a->plan) : 1;
    a->call.threads = for_many > for_few ? for_many : for_few;
    mla_release_scratch(&a->plan.scratch);
    return MULACC_OK;
}

mulacc_status mulacc_attention(const mulacc_context *context, const mulacc_tensor *q,
                               const mulacc_tensor *k, const mulacc_tensor *v,
                               const mulacc_tensor *out, const mulacc_attention_params *params,
                               const mulacc_options *options) {
    struct attention a;
    TRY(prepare(context, q, k, v, out, params, options, &a));
    TRY(mla_nn_check_places(&a.call, a.operand, ALL_OPERANDS));
    if (!a.call.context->backend)
        TRY(run_on_cpu(&a));
    else if (!is_empty(&a.operand[RESULT]))
        TRY(mla_nn_device_attention(&a.call, &a.p, NULL));
    return mla_nn_end(&a.call, q);
}

mulacc_status mulacc_attention_query(const mulacc_context *context, const mulacc_tensor *q,
                                     const mulacc_tensor *k, const mulacc_tensor *v,
                                     const mulacc_tensor *out,
                                     const mulacc_attention_params *params,
                                     const mulacc_options *options, mulacc_choice *choice) {
    static const char *const methods[2][2] = {{"empty", "dots"}, {"tiled", "tiled and dots"}};
    struct attention a;
    TRY(prepare(context, q, k, v, out, params, options, &a));
    mulacc_choice ours = {.threads = a.plan.scratch.threads,
                          .workspace_bytes = mla_workspace_bytes(&a.plan.scratch),
                          .kernel = a.plan.bf16 ? a.plan.bf16->name : a.call.kernel->name,
                          .method = methods[a.plan.task_rows > 0][a.plan.few_rows > 0]};
    if (a.call.context->backend && !is_empty(&a.operand[RESULT]))
        TRY(mla_nn_device_attention(&a.call, &a.p, &ours));
    return mla_write_struct("choice", choice, &ours, sizeof ours);
}
