/* Attention's gradient: the exported functions and their checks. */
#include "mulacc/training.h"
#include "nn/attention/blockwise/blockwise.h"
#include "nn/attention/cache.h"
#include "nn/attention/checks.h"

struct backward {
    struct attention a;
    struct gradients g;
    struct blockwise blockwise;
};

static mulacc_status check_gradient(const char *name, const mulacc_tensor *t, int64_t items,
                                    const int64_t *size, struct attention *a,
                                    enum attention_operand which) {
    TRY(mla_nn_check_like(name, t, "q", a->is_f64, &a->operand[which]));
    return mla_nn_check_shape(
        &a->operand[which],
        &(mulacc_tensor){.rank = 4, .size = {items, size[1], size[2], size[3]}});
}

/* Checks a call, and plans it if `out` is not empty. It reads no element. `own` has the gradient's
 * own operands in their places. */
static mulacc_status prepare(const mulacc_context *context, const mulacc_tensor *q,
                             const mulacc_tensor *k, const mulacc_tensor *v,
                             const mulacc_tensor *out, const mulacc_tensor *const own[Q],
                             const mulacc_attention_params *params, const mulacc_options *options,
                             struct backward *b) {
    struct attention *a = &b->a;
    TRY(mla_nn_begin("attention_gradient", context, options, &a->call));
    TRY(mla_attention_check(q, k, v, out, params, a));
    if (a->operand[PAGE_TABLE].tensor)
        return FAIL(MULACC_ERROR_UNSUPPORTED, "page_table is set; the gradient takes none");
    if (k->quantization || v->quantization)
        return FAIL(MULACC_ERROR_TYPE, "%s is s8; the gradient takes only floats",
                    k->quantization ? "k" : "v");
    const int64_t items = a->operand[KEY_START].tensor ? 1 : a->p.batch;
    TRY(check_gradient("dy", own[DY], out->size[0], out->size, a, DY));
    TRY(check_gradient("dq", own[DQ], q->size[0], q->size, a, DQ));
    TRY(check_gradient("dk", own[DK], items, k->size, a, DK));
    TRY(check_gradient("dv", own[DV], items, v->size, a, DV));
    if (own[DMASK])
        TRY(check_gradient("dmask", own[DMASK], a->p.batch,
                           (int64_t[]){0, q->size[1], q->size[2], k->size[2]}, a, DMASK));
    TRY(mla_nn_check_overlap(a->operand, ALL_OPERANDS, RESULT, 0));
    b->g = (struct gradients){mla_attention_heads(own[DY]), mla_attention_heads(own[DQ]),
                              mla_attention_heads(own[DK]), mla_attention_heads(own[DV]),
                              mla_attention_heads(own[DMASK])};
    b->blockwise = (struct blockwise){.p = &a->p, .g = &b->g, .scratch.threads = 1};
    if (is_empty(&a->operand[RESULT]))
        return MULACC_OK;
    /* The sizes of the scratch must not overflow, however large the team. */
    if ((double)a->p.group * (double)a->p.queries > 0x1p31)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "q has the shape %s; a key head may serve at most 2^31 of its rows",
                    mla_shape_text(q).text);
    b->blockwise.scale = a->scale;
    b->blockwise.soft_cap = a->soft_cap;
    mla_blockwise_plan(&a->call, &b->blockwise);
    return MULACC_OK;
}

/* Some rows of each head of an output. */
struct clearing {
    const struct nn_kernel *kernel;
    const mulacc_tensor *tensor;
    struct range rows;
};

static void clear_heads(const void *argument, struct range heads, void *memory) {
    (void)memory;
    const struct clearing *c = argument;
    const struct heads h = mla_attention_heads(c->tensor);
    const int64_t *size = c->tensor->size;
    for (int64_t i = heads.begin; i < heads.end; i++)
        mla_blockwise_clear(c->kernel, rows_of(&h, i / size[1], i % size[1], c->rows.begin),
                            length_of(c->rows), size[3]);
}

/* Writes zeros to an output, but for the rows in `kept`. */
static void clear_around(struct attention *a, enum attention_operand which, struct range kept) {
    const mulacc_tensor *t = a->operand[which].tensor;
    if (!t || is_empty(&a->operand[which]))
        return;
    const struct range sides[] = {{0, kept.begin}, {kept.end, t->size[2]}};
    for (int i = 0; i < COUNT(sides); i++)
        if (length_of(sides[i]))
            (void)mla_nn_parallel_for(&a->call, t->size[0] * t->size[1],
                                      length_of(sides[i]) * t->size[3], 0, clear_heads,
                                      &(struct clearing){a->call.kernel, t, sides[i]});
}

/* The queries or the keys that belong to some item. */
static struct range rows_of_items(const struct attention_problem *p, const struct line *start,
                                  int64_t all) {
    return start->data ? (struct range){index_at(start, 0), index_at(start, p->batch)}
                       : (struct range){0, all};
}

mulacc_status mulacc_attention_gradient(const mulacc_context *context, const mulacc_tensor *q,
                                        const mulacc_tensor *k, const mulacc_tensor *v,
                                        const mulacc_tensor *out, const mulacc_tensor *dy,
                                        const mulacc_tensor *dq, const mulacc_tensor *dk,
                                        const mulacc_tensor *dv, const mulacc_tensor *dmask,
                                        const mulacc_attention_params *params,
                                        const mulacc_options *options) {
    const mulacc_tensor *const own[Q] = {dq, dk, dv, dmask, [DY] = dy};
    struct backward b;
    struct attention *a = &b.a;
    const struct attention_problem *p = &a->p;
    TRY(prepare(context, q, k, v, out, own, params, options, &b));
    TRY(mla_attention_check_indices(a));
    TRY(mla_acquire_scratch(a->call.context, &b.blockwise.scratch, &a->call.options));
    const bool has_work = !is_empty(&a->operand[RESULT]);
    const struct range none = {0, 0};
    const struct range keys = has_work ? rows_of_items(p, &p->key_start, p->keys) : none;
    clear_around(a, DQ, has_work ? rows_of_items(p, &p->query_start, p->queries) : none);
    clear_around(a, DK, keys);
    clear_around(a, DV, keys);
    clear_around(a, DMASK, none);
    if (has_work)
        mla_blockwise_gradient(&b.blockwise);
    a->call.threads = b.blockwise.scratch.threads;
    mla_release_scratch(&b.blockwise.scratch);
    return mla_nn_end(&a->call, q);
}

mulacc_status mulacc_attention_gradient_query(const mulacc_context *context, const mulacc_tensor *q,
                                              const mulacc_tensor *k, const mulacc_tensor *v,
                                              const mulacc_tensor *out, const mulacc_tensor *dy,
                                              const mulacc_tensor *dq, const mulacc_tensor *dk,
                                              const mulacc_tensor *dv, const mulacc_tensor *dmask,
                                              const mulacc_attention_params *params,
                                              const mulacc_options *options,
                                              mulacc_choice *choice) {
    const mulacc_tensor *const own[Q] = {dq, dk, dv, dmask, [DY] = dy};
    struct backward b;
    const struct blockwise *s = &b.blockwise;
    TRY(prepare(context, q, k, v, out, own, params, options, &b));
    mulacc_choice ours = {.threads = s->scratch.threads,
                          .workspace_bytes = mla_workspace_bytes(&s->scratch),
                          .kernel = b.a.call.kernel->name,
                          .method = "empty"};
    if (s->kernel) {
        ours.kernel = s->bf16_scores ? s->bf16_scores->name : s->kernel->name;
        ours.method = s->chunks ? "diagonals" : "heads";
    }
    return mla_write_struct("choice", choice, &ours, sizeof ours);
}
