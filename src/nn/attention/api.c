/* Attention: the exported functions. */
#include "nn/attention/blockwise/blockwise.h"
#include "nn/attention/checks.h"
#include "nn/attention/log_sum_exp.h"
#include "nn/attention/plan.h"

struct forward {
    struct attention a;
    struct attention_plan plan;
    struct blockwise blockwise; /* in its place, for f64 */
    struct scratch *scratch;
};

/* Checks a call, and plans it if it is for the CPU and has an output. It reads no element. */
static mulacc_status prepare(const mulacc_context *context, const mulacc_tensor *q,
                             const mulacc_tensor *k, const mulacc_tensor *v,
                             const mulacc_tensor *out, const mulacc_attention_params *params,
                             const mulacc_options *options, struct forward *f) {
    struct attention *a = &f->a;
    TRY(mla_nn_begin_on_any_device("attention", context, options, &a->call));
    TRY(mla_attention_check(q, k, v, out, params, a));
    TRY(mla_nn_check_overlap(a->operand + RESULT, ALL_OPERANDS - RESULT, 2, 0));
    if (a->is_f64)
        TRY(mla_require_cpu(a->call.context, "attention in f64"));
    if (a->operand[LOG_SUM_EXP].tensor)
        TRY(mla_require_cpu(a->call.context, "attention with log_sum_exp"));
    f->plan = (struct attention_plan){.scratch.threads = 1};
    f->scratch = &f->plan.scratch;
    if (is_empty(&a->operand[RESULT]) || a->call.context->backend)
        return MULACC_OK;
    if (a->is_f64) {
        f->blockwise = (struct blockwise){.p = &a->p, .scale = a->scale, .soft_cap = a->soft_cap};
        f->scratch = &f->blockwise.scratch;
        mla_blockwise_plan(&a->call, &f->blockwise);
    } else {
        mla_attention_plan(&a->p, &a->call, &f->plan);
    }
    return MULACC_OK;
}

/* Writes the results of some queries of a ragged batch that no item has. */
static void clear_queries(const struct attention *a, struct range queries) {
    const struct attention_problem *p = &a->p;
    for (int64_t head = 0; length_of(queries) && head < p->key_heads * p->group; head++) {
        mla_blockwise_clear(a->call.kernel, rows_of(&p->out, 0, head, queries.begin),
                            length_of(queries), p->v.width);
        for (int64_t query = queries.begin; p->log_sum_exp.line.data && query < queries.end;
             query++)
            store_log_sum_exp(p, rows_of(&p->log_sum_exp, 0, head, query).data, -INFINITY);
    }
}

static mulacc_status run_on_cpu(struct forward *f) {
    struct attention *a = &f->a;
    const struct attention_problem *p = &a->p;
    TRY(mla_attention_check_indices(a));
    if (is_empty(&a->operand[RESULT]))
        return MULACC_OK;
    TRY(mla_acquire_scratch(a->call.context, f->scratch, &a->call.options));
    if (p->query_start.data) {
        clear_queries(a, (struct range){0, index_at(&p->query_start, 0)});
        clear_queries(a, (struct range){index_at(&p->query_start, p->batch), p->queries});
    }
    if (a->is_f64) {
        mla_blockwise_attention(&f->blockwise);
        a->call.threads = f->scratch->threads;
    } else {
        const int for_many = f->plan.task_rows ? mla_attention_many_rows(p, &f->plan) : 1;
        const int for_few = f->plan.few_rows ? mla_attention_few_rows(p, &f->plan) : 1;
        a->call.threads = for_many > for_few ? for_many : for_few;
    }
    mla_release_scratch(f->scratch);
    return MULACC_OK;
}

mulacc_status mulacc_attention(const mulacc_context *context, const mulacc_tensor *q,
                               const mulacc_tensor *k, const mulacc_tensor *v,
                               const mulacc_tensor *out, const mulacc_attention_params *params,
                               const mulacc_options *options) {
    struct forward f;
    struct attention *a = &f.a;
    TRY(prepare(context, q, k, v, out, params, options, &f));
    TRY(mla_nn_check_places(&a->call, a->operand, ALL_OPERANDS));
    if (!a->call.context->backend)
        TRY(run_on_cpu(&f));
    else if (!is_empty(&a->operand[RESULT]))
        TRY(mla_nn_device_attention(&a->call, &a->p, NULL));
    return mla_nn_end(&a->call, q);
}

mulacc_status mulacc_attention_query(const mulacc_context *context, const mulacc_tensor *q,
                                     const mulacc_tensor *k, const mulacc_tensor *v,
                                     const mulacc_tensor *out,
                                     const mulacc_attention_params *params,
                                     const mulacc_options *options, mulacc_choice *choice) {
    static const char *const methods[2][2] = {{"empty", "dots"}, {"tiled", "tiled and dots"}};
    struct forward f;
    const struct attention *a = &f.a;
    TRY(prepare(context, q, k, v, out, params, options, &f));
    mulacc_choice ours = {.threads = f.scratch->threads,
                          .workspace_bytes = mla_workspace_bytes(f.scratch),
                          .kernel = f.plan.bf16 ? f.plan.bf16->name : a->call.kernel->name,
                          .method = methods[f.plan.task_rows > 0][f.plan.few_rows > 0]};
    if (f.scratch == &f.blockwise.scratch) {
        ASSUME(f.blockwise.kernel);
        ours.kernel = f.blockwise.kernel->name;
        ours.method = "blockwise";
    }
    if (a->call.context->backend && !is_empty(&a->operand[RESULT]))
        TRY(mla_nn_device_attention(&a->call, &a->p, &ours));
    return mla_write_struct("choice", choice, &ours, sizeof ours);
}
