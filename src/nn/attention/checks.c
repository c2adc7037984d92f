/* The checks that attention and its gradient share. */
#include "nn/attention/checks.h"

#include <math.h>

#include "nn/attention/cache.h"
#include "nn/attention/sequence.h"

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

static mulacc_status check_mask(const mulacc_tensor *mask, struct attention *a) {
    struct operand *operand = a->operand;
    const struct attention_problem *p = &a->p;
    operand[MASK].tensor = NULL;
    if (!mask)
        return MULACC_OK;
    TRY(mla_check_tensor("mask", mask, &operand[MASK]));
    const bool is_float = is_short_float(mask->type) || (a->is_f64 && mask->type == MULACC_F64);
    if ((mask->type != MULACC_U8 && !is_float) || mask->quantization)
        return FAIL(MULACC_ERROR_TYPE, "mask is %s; it must be %sf32, bf16, f16 or plain u8",
                    type_name(mask->type), a->is_f64 ? "f64, " : "");
    const int64_t *q = operand[Q].tensor->size;
    const mulacc_tensor scores = {.rank = 4, .size = {p->batch, q[1], q[2], p->keys}};
    return mla_check_broadcast(&operand[MASK], &(struct operand){"the score matrix", &scores, 0, 0},
                               0);
}

static mulacc_status check_log_sum_exp(const mulacc_tensor *t, struct attention *a) {
    if (!t)
        return MULACC_OK;
    const mulacc_type type = a->is_f64 ? MULACC_F64 : MULACC_F32;
    mulacc_tensor rows = *a->operand[Q].tensor;
    rows.rank = 3;
    TRY(mla_check_tensor("log_sum_exp", t, &a->operand[LOG_SUM_EXP]));
    if (t->type != type || t->quantization)
        return FAIL(MULACC_ERROR_TYPE, "log_sum_exp is %s; it must be %s, with no quantization",
                    type_name(t->type), type_name(type));
    if (!a->p.v.width)
        return FAIL(MULACC_ERROR_ARGUMENT, "v has the width 0; with log_sum_exp it must have more");
    return mla_nn_check_shape(&a->operand[LOG_SUM_EXP], &rows);
}

static mulacc_status check_operands(const mulacc_tensor *q, const mulacc_tensor *k,
                                    const mulacc_tensor *v, const mulacc_tensor *out,
                                    const mulacc_attention_params *params, struct attention *a) {
    static const char *const k_names[] = PART_NAMES("k"), *const v_names[] = PART_NAMES("v");
    struct operand *operand = a->operand;
    a->is_f64 = q && q->type == MULACC_F64;
    TRY(mla_nn_check_like("q", q, "q", a->is_f64, &operand[Q]));
    ASSUME(q);
    if (q->rank != 4)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "q has the shape %s; it must be [batch, heads, length, width]",
                    mla_shape_text(q).text);
    TRY(mla_attention_check_cache(k_names, k, a->is_f64, &operand[K], &operand[K_SCALES], &a->p.k));
    TRY(mla_attention_check_cache(v_names, v, a->is_f64, &operand[V], &operand[V_SCALES], &a->p.v));
    TRY(mla_nn_check_like("out", out, "q", a->is_f64, &operand[RESULT]));
    if (a->is_f64 && params->page_table)
        return FAIL(MULACC_ERROR_UNSUPPORTED, "page_table is set; attention in f64 takes none");
    TRY(check_batch(params, operand, &a->p));
    TRY(check_shapes(operand, &a->p));
    TRY(check_mask(params->mask, a));
    return check_log_sum_exp(params->log_sum_exp, a);
}

mulacc_status mla_attention_check(const mulacc_tensor *q, const mulacc_tensor *k,
                                  const mulacc_tensor *v, const mulacc_tensor *out,
                                  const mulacc_attention_params *given, struct attention *a) {
    mulacc_attention_params params = MULACC_ATTENTION_PARAMS_INIT;
    TRY(mla_read_grown_struct("params", given, &params, offsetof(mulacc_attention_params, window),
                              sizeof params));
    TRY(check_numbers(&params));
    for (int i = 0; i < Q; i++)
        a->operand[i].tensor = NULL;
    TRY(check_operands(q, k, v, out, &params, a));
    if (is_empty(&a->operand[RESULT]))
        return MULACC_OK;
    struct attention_problem *p = &a->p;
    p->q = mla_attention_heads(q);
    p->mask = mla_attention_heads(params.mask);
    p->out = mla_attention_heads(out);
    const struct heads three = mla_attention_heads(params.log_sum_exp);
    p->log_sum_exp = (struct heads){three.head, three.row, three.line.stride, three.line};
    p->key_count = mla_attention_heads(params.key_count).line;
    p->query_start = mla_attention_heads(params.query_start).line;
    p->key_start = mla_attention_heads(params.key_start).line;
    p->page_table = mla_attention_heads(params.page_table);
    p->key_heads = k->size[1];
    p->group = q->size[1] / k->size[1];
    p->queries = q->size[2];
    p->window = params.window;
    a->scale = params.scale != 0 ? params.scale : 1 / sqrt((double)q->size[3]);
    a->soft_cap = params.soft_cap;
    p->scale = (float)a->scale;
    p->soft_cap = (float)a->soft_cap;
    p->causal = params.causal;
    p->may_round_weights = params.round_weights;
    return MULACC_OK;
}

static mulacc_status check_up_to(const struct operand *indices, int64_t most, const char *what) {
    return indices->tensor ? mla_check_index_range(indices, 0, most, most, what) : MULACC_OK;
}

mulacc_status mla_attention_check_indices(const struct attention *a) {
    TRY(check_up_to(&a->operand[KEY_COUNT], a->p.keys, "keys"));
    TRY(check_up_to(&a->operand[KEY_START], a->p.keys, "keys"));
    TRY(check_up_to(&a->operand[QUERY_START], a->operand[Q].tensor->size[2], "queries"));
    return is_empty(&a->operand[RESULT]) ? MULACC_OK : mla_attention_check_sequences(&a->p);
}
