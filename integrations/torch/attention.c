/* The fused kernels of scaled_dot_product_attention. With dropout, or a mask that needs a gradient,
 * PyTorch makes attention of batched products instead.
 *
 * PyTorch has allocated the results. It passes some tensors with the queries or keys before the
 * heads: all of the gradient's, and the results of the forward pass. */
#include <math.h>

#include "mulacc/training.h"
#include "operand.h"
#include "speed.h"

struct options {
    double dropout;
    bool is_causal;
    const struct optional_tensor *mask;
    struct optional_double scale;
};

struct attention {
    const mulacc_context *context;
    mulacc_tensor q, k, v, out, log_sum_exp, mask;
    mulacc_attention_params params;
};

enum { LENGTH = 2 }; /* the axis of the queries or keys */

static enum verdict put_heads_first(enum verdict described, mulacc_tensor *t) {
    static const int order[MULACC_MAX_RANK] = {0, 2, 1, 3, 4, 5, 6, 7};
    TRY(described);
    if (t->rank <= LENGTH)
        return LEFT_FOR_OPERANDS;
    permute(t, order);
    return SERVED;
}

/* Under PyTorch's causal mask the first query sees the first key, and under mulacc's the last query
 * sees the last key. The two agree once the keys that no query sees are cut off. */
static enum verdict align_causal_mask(struct attention *a) {
    const int64_t queries = a->q.size[LENGTH], keys = a->k.size[LENGTH];
    if (queries > keys || a->v.size[LENGTH] != keys)
        return LEFT_FOR_OPERANDS;
    a->k.size[LENGTH] = a->v.size[LENGTH] = queries;
    if (a->params.mask && a->mask.size[a->mask.rank - 1] == keys)
        a->mask.size[a->mask.rank - 1] = queries;
    a->params.causal = 1;
    return SERVED;
}

/* Completes a call whose other tensors are described. */
static enum verdict read_options(const struct options *given, struct attention *a) {
    const mulacc_type type = a->q.type;
    TRY(judge_type(ATTENTION, type));
    /* To mulacc a scale of 0 means the default. */
    if (a->q.rank != 4 || a->k.rank != 4 || a->v.rank != 4 || a->k.type != type ||
        a->v.type != type || given->dropout != 0 ||
        (given->scale.is_set && (float)given->scale.value == 0))
        return LEFT_FOR_OPERANDS;
    a->params = (mulacc_attention_params)MULACC_ATTENTION_PARAMS_INIT;
    a->params.scale = given->scale.is_set ? given->scale.value : 0;
    a->params.round_weights = 1; /* PyTorch rounds them too. */
    a->params.log_sum_exp = &a->log_sum_exp;
    if (tensor_in(given->mask)) {
        TRY(as_input(tensor_in(given->mask), &a->mask));
        if (a->mask.rank != 2 && a->mask.rank != 4)
            return LEFT_FOR_OPERANDS;
        a->params.mask = &a->mask;
    }
    if (given->is_causal)
        TRY(align_causal_mask(a));
    return find_context(&a->context);
}

/* For a query that sees no key, PyTorch writes 0. Its gradient would make NaN of mulacc's
 * -infinity. */
static void clear_infinities(const mulacc_tensor *t) {
    for (int64_t item = 0; item < t->size[0]; item++)
        for (int64_t query = 0; query < t->size[LENGTH]; query++)
            for (int64_t head = 0; head < t->size[1]; head++) {
                const int64_t i = item * t->stride[0] + head * t->stride[1] + query * t->stride[2];
                if (t->type == MULACC_F64 && ((double *)t->data)[i] == -INFINITY)
                    ((double *)t->data)[i] = 0;
                if (t->type == MULACC_F32 && ((float *)t->data)[i] == -INFINITY)
                    ((float *)t->data)[i] = 0;
            }
}

static enum verdict attend(const struct tensor *out, const struct tensor *log_sum_exp,
                           const struct tensor *q, const struct tensor *k, const struct tensor *v,
                           const struct options *given) {
    struct attention a;
    TRY(as_input(q, &a.q));
    TRY(as_input(k, &a.k));
    TRY(as_input(v, &a.v));
    TRY(put_heads_first(as_output(out, &a.out), &a.out));
    TRY(put_heads_first(as_output(log_sum_exp, &a.log_sum_exp), &a.log_sum_exp));
    TRY(read_options(given, &a));
    TRY(judge_attention(&a.q, &a.k, false));
    TRY(verdict_of(mulacc_attention(a.context, &a.q, &a.k, &a.v, &a.out, &a.params, NULL)));
    if (a.params.mask)
        clear_infinities(&a.log_sum_exp);
    return SERVED;
}

static void attention(const struct tensor *out, const struct tensor *log_sum_exp,
                      const struct tensor *q, const struct tensor *k, const struct tensor *v,
                      double dropout, bool is_causal, const struct optional_tensor *mask,
                      struct optional_double scale) {
    const int64_t began = begin_call();
    const enum verdict verdict =
        attend(out, log_sum_exp, q, k, v, &(struct options){dropout, is_causal, mask, scale});
    if (verdict != SERVED)
        ORIGINAL(attention)(out, log_sum_exp, q, k, v, dropout, is_causal, mask, scale);
    end_call(&attention_operator, verdict, began);
}

/* The tensors of the backward pass, in the order of its arguments. */
enum { DQ, DK, DV, DY, Q, K, V, OUT, LOG_SUM_EXP, TENSORS };

static enum verdict differentiate(const struct tensor *const *tensors,
                                  const struct options *given) {
    struct attention a;
    mulacc_tensor dq, dk, dv, dy;
    mulacc_tensor *const operands[TENSORS] = {&dq,  &dk,  &dv,    &dy,           &a.q,
                                              &a.k, &a.v, &a.out, &a.log_sum_exp};
    for (int i = 0; i < TENSORS; i++)
        TRY(put_heads_first((i < DY ? as_output : as_input)(tensors[i], operands[i]), operands[i]));
    TRY(read_options(given, &a));
    TRY(judge_attention(&a.q, &a.k, true));
    /* PyTorch has cleared the gradients, which is right for any keys that were cut off. */
    dk.size[LENGTH] = a.k.size[LENGTH];
    dv.size[LENGTH] = a.v.size[LENGTH];
    return verdict_of(mulacc_attention_gradient(a.context, &a.q, &a.k, &a.v, &a.out, &dy, &dq, &dk,
                                                &dv, NULL, &a.params, NULL));
}

static void attention_backward(const struct tensor *dq, const struct tensor *dk,
                               const struct tensor *dv, const struct tensor *dy,
                               const struct tensor *q, const struct tensor *k,
                               const struct tensor *v, const struct tensor *out,
                               const struct tensor *log_sum_exp, double dropout, bool is_causal,
                               const struct optional_tensor *mask, struct optional_double scale) {
    const int64_t began = begin_call();
    const struct tensor *const tensors[TENSORS] = {dq, dk, dv, dy, q, k, v, out, log_sum_exp};
    const enum verdict verdict =
        differentiate(tensors, &(struct options){dropout, is_causal, mask, scale});
    if (verdict != SERVED)
        ORIGINAL(attention_backward)
    (dq, dk, dv, dy, q, k, v, out, log_sum_exp, dropout, is_causal, mask, scale);
    end_call(&attention_backward_operator, verdict, began);
}

#define KERNELS(more_tensors, stub)                                                                \
    "_ZN2at6native12DispatchStubIPFvRKNS_6TensorES4_S4_S4_S4_" more_tensors                        \
    "dbSt8optionalIS2_ES5_IdEENS0_" stub "_DECLARE_DISPATCH_typeEE"

struct aten_operator attention_operator = {.name = "flash_attention",
                                           .ours = (any_function *)attention,
                                           .symbol = "_ZN2at6native22flash_attention_kernelE",
                                           .kernels = KERNELS("", "44flash_attention_kernel")};
struct aten_operator attention_backward_operator = {
    .name = "flash_attention_backward",
    .ours = (any_function *)attention_backward,
    .symbol = "_ZN2at6native31flash_attention_backward_kernelE",
    .kernels = KERNELS("S4_S4_S4_S4_", "53flash_attention_backward_kernel")};
