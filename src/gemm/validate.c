/* Checks a product's arguments and reduces them to a problem. Here types become byte strides. */
#include "gemm/validate.h"

#include <math.h>

#include "gemm/packed.h"
#include "runtime/error.h"
#include "runtime/tensor.h"

static int64_t rows_of(const mulacc_tensor *t) { return t->size[t->rank - 2]; }
static int64_t columns_of(const mulacc_tensor *t) { return t->size[t->rank - 1]; }

static mulacc_status check_matrix(const char *name, const mulacc_tensor *t,
                                  struct operand *operand) {
    TRY(mla_check_tensor(name, t, operand));
    if (operand->tensor->rank < 2)
        return FAIL(MULACC_ERROR_ARGUMENT, "%s.rank is %d; a product's operands need 2 or more",
                    name, operand->tensor->rank);
    return MULACC_OK;
}

static mulacc_status check_packed(const mulacc_context *context, const mulacc_tensor *b) {
    const mulacc_packed *packed = b->data;
    if (!packed || b->rank != 2 || b->quantization || rows_of(b) != rows_of(&packed->tensor) ||
        columns_of(b) != columns_of(&packed->tensor))
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "b is packed, but is not what mulacc_packed_tensor gave");
    if (packed->kernel->features & ~context->cpu.features)
        return FAIL(MULACC_ERROR_ARGUMENT, "b was packed for %s, but the context is capped at %s",
                    packed->kernel->name, mla_isa_name(context->cpu.features));
    return MULACC_OK;
}

static mulacc_status check_shapes(const struct operand *operand) {
    const mulacc_tensor *a = operand[A].tensor, *b = operand[B].tensor, *out = operand[OUT].tensor;
    if (columns_of(a) != rows_of(b))
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "a has the shape %s and b the shape %s; a's columns must match b's rows",
                    mla_shape_text(a).text, mla_shape_text(b).text);
    if (rows_of(out) != rows_of(a) || columns_of(out) != columns_of(b))
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "out has the shape %s, but a has %lld rows and b has %lld columns",
                    mla_shape_text(out).text, (long long)rows_of(a), (long long)columns_of(b));
    TRY(mla_check_broadcast(&operand[A], &operand[OUT], 2));
    return mla_check_broadcast(&operand[B], &operand[OUT], 2);
}

static mulacc_status read_activation(const mulacc_epilogue *given, struct epilogue *e) {
    *e = (struct epilogue){given->alpha, given->beta, 0, INFINITY, given->activation};
    if (given->activation < MULACC_IDENTITY || given->activation > MULACC_TANH)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "epilogue.activation is %d, which is no known activation", given->activation);
    if (given->activation == MULACC_RELU)
        e->activation = MULACC_CLAMP;
    if (given->activation == MULACC_CLAMP) {
        if (!islessequal(given->clamp_min, given->clamp_max))
            return FAIL(MULACC_ERROR_ARGUMENT,
                        "epilogue.clamp_min is %g and clamp_max is %g; min must be at most max",
                        given->clamp_min, given->clamp_max);
        e->low = given->clamp_min;
        e->high = given->clamp_max;
    }
    return MULACC_OK;
}

static mulacc_status check_term(const char *name, const mulacc_tensor *t, const struct operand *out,
                                struct operand *term) {
    term->tensor = NULL;
    if (!t)
        return MULACC_OK;
    TRY(mla_check_tensor(name, t, term));
    TRY(mla_check_broadcast(term, out, 0));
    return mla_check_disjoint_or_same(out, term);
}

static mulacc_status check_types(const struct operand *operand, const mulacc_packed *packed) {
    const mulacc_type type = operand[A].tensor->type;
    if (type != MULACC_F32 && type != MULACC_F64)
        return FAIL(MULACC_ERROR_TYPE, "a.type is %s; it must be f32 or f64", mla_type_name(type));
    for (int i = 0; i < OPERANDS; i++) {
        const mulacc_tensor *t = operand[i].tensor;
        if (!t)
            continue;
        const mulacc_type own = i == B && packed ? packed->kernel->type : t->type;
        if (own != type)
            return FAIL(MULACC_ERROR_TYPE, "%s.type is %s, but a.type is %s; they must be the same",
                        operand[i].name, mla_type_name(own), mla_type_name(type));
        if (t->quantization)
            return FAIL(MULACC_ERROR_UNSUPPORTED, "%s.quantization is set, which %s does not take",
                        operand[i].name, mla_type_name(type));
    }
    return MULACC_OK;
}

static struct view view_of(const mulacc_tensor *t, int64_t rows, int64_t columns) {
    if (!t)
        return (struct view){0};
    const int64_t bytes = type_bytes(t->type);
    return (struct view){t->data, rows == 1 ? bytes : broadcast_stride(t, 1),
                         columns == 1 ? bytes : broadcast_stride(t, 0)};
}

/* An axis over which B stays the same, and along which the others' rows run on, becomes more rows:
 * a batch of activations then shares each panel of the weights. */
static bool fold_into_rows(struct gemm_problem *p, const ptrdiff_t *stride, int64_t size) {
    if (stride[B])
        return false;
    for (int i = 0; i < OPERANDS && p->m > 1; i++)
        if (i != B && (stride[i] % p->m || stride[i] / p->m != p->view[i].row))
            return false;
    for (int i = 0; i < OPERANDS && p->m == 1; i++)
        if (i != B)
            p->view[i].row = stride[i];
    p->m *= size;
    return true;
}

static void set_batch(struct gemm_problem *p, const struct operand *operand) {
    const mulacc_tensor *out = operand[OUT].tensor;
    for (int from_end = 2; from_end < out->rank; from_end++) {
        const int64_t size = out->size[out->rank - 1 - from_end];
        ptrdiff_t *stride = p->batch_stride[p->batch_rank];
        for (int i = 0; i < OPERANDS; i++)
            stride[i] = operand[i].tensor ? broadcast_stride(operand[i].tensor, from_end) : 0;
        if (size > 1 && !fold_into_rows(p, stride, size)) {
            p->batch_size[p->batch_rank++] = size;
            p->batch *= size;
        }
    }
}

static void reduce(struct operand *operand, const mulacc_packed *packed, struct gemm_problem *p) {
    p->type = operand[A].tensor->type;
    p->m = rows_of(operand[A].tensor);
    p->n = columns_of(operand[B].tensor);
    p->k = p->epilogue.alpha == 0 ? 0 : columns_of(operand[A].tensor);
    p->batch = operand[OUT].begin != operand[OUT].end;
    p->batch_rank = 0;
    p->packed_for = packed && p->k ? packed->kernel : NULL;
    if (!p->batch)
        return;

    if (p->epilogue.beta == 0)
        operand[C].tensor = NULL;
    else if (!operand[C].tensor)
        operand[C] = operand[OUT];
    for (int i = OUT; i < OPERANDS; i++)
        p->view[i] = view_of(operand[i].tensor, p->m, p->n);
    if (p->k) {
        p->view[A] = view_of(operand[A].tensor, p->m, p->k);
        p->view[B] = packed ? packed->strips : view_of(operand[B].tensor, p->k, p->n);
    } else { /* the sums are 0 even if alpha is not finite, and the factors are never read */
        p->epilogue.alpha = 1;
        operand[A].tensor = operand[B].tensor = NULL;
        p->view[A] = p->view[B] = (struct view){p->view[OUT].data, 0, 0};
    }
    set_batch(p, operand);
}

mulacc_status mla_gemm_validate(const mulacc_context *context, const mulacc_tensor *a,
                                const mulacc_tensor *b, const mulacc_tensor *out,
                                const mulacc_epilogue *given, struct gemm_problem *problem) {
    struct operand operand[OPERANDS];
    const mulacc_packed *packed = NULL;
    TRY(check_matrix("a", a, &operand[A]));
    if (b && b->type == MULACC_PACKED) {
        TRY(check_packed(context, b));
        packed = b->data;
        operand[B] = (struct operand){"b", b, 0, 0};
    } else {
        TRY(check_matrix("b", b, &operand[B]));
    }
    TRY(check_matrix("out", out, &operand[OUT]));
    TRY(check_shapes(operand));
    TRY(mla_check_self_overlap(&operand[OUT]));
    TRY(mla_check_disjoint(&operand[OUT], &operand[A]));
    TRY(mla_check_disjoint(&operand[OUT], &operand[B]));

    mulacc_epilogue epilogue = MULACC_EPILOGUE_INIT;
    TRY(mla_read_struct("epilogue", given, &epilogue, sizeof epilogue));
    TRY(read_activation(&epilogue, &problem->epilogue));
    TRY(check_term("epilogue.c", epilogue.c, &operand[OUT], &operand[C]));
    TRY(check_term("epilogue.bias", epilogue.bias, &operand[OUT], &operand[BIAS]));
    TRY(check_term("epilogue.addend", epilogue.addend, &operand[OUT], &operand[ADDEND]));
    TRY(check_types(operand, packed));
    reduce(operand, packed, problem);
    return MULACC_OK;
}
