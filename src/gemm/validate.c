/* Checks a product's arguments and reduces them to a problem. Here types become byte strides. */
#include "gemm/validate.h"

#include "base/error.h"
#include "base/tensor.h"
#include "epilogue/validate.h"
#include "gemm/methods/grouped.h"
#include "gemm/pack/packed.h"

static int64_t rows_of(const mulacc_tensor *t) { return t->size[t->rank - 2]; }
static int64_t columns_of(const mulacc_tensor *t) { return t->size[t->rank - 1]; }

static mulacc_status check_matrix(const char *name, const mulacc_tensor *t, bool takes_fp8,
                                  struct operand *operand) {
    TRY((t && is_complex(t->type) ? mla_check_real_or_complex
         : takes_fp8              ? mla_check_tensor_or_fp8
                                  : mla_check_tensor)(name, t, operand));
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
    TRY(mla_check_packed_place(context, packed));
    if (packed->kernel && packed->kernel->features & ~context->cpu.features)
        return FAIL(MULACC_ERROR_ARGUMENT, "b was packed for %s, but the context is capped at %s",
                    packed->kernel->name, mla_isa_name(context->cpu.features));
    return MULACC_OK;
}

/* How the output's shape may differ from that of a b. */
struct shape_rules {
    bool gated;    /* It has half the columns. */
    bool any_rows; /* The caller relates its rows to a's. */
};

static mulacc_status check_shapes(const struct operand *left, const struct operand *right,
                                  const struct operand *result, struct shape_rules rules) {
    const mulacc_tensor *a = left->tensor, *b = right->tensor, *out = result->tensor;
    if (columns_of(a) != rows_of(b))
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "a has the shape %s and b the shape %s; a's columns must match b's rows",
                    mla_shape_text(a).text, mla_shape_text(b).text);
    if (rules.gated && (columns_of(b) % 2 || columns_of(b) / 2 != columns_of(out)))
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "b has the shape %s and out the shape %s; with epilogue.gated, b must have "
                    "twice out's columns",
                    mla_shape_text(b).text, mla_shape_text(out).text);
    if ((!rules.any_rows && rows_of(out) != rows_of(a)) ||
        (!rules.gated && columns_of(out) != columns_of(b)))
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "out has the shape %s, but a has %lld rows and b has %lld columns",
                    mla_shape_text(out).text, (long long)rows_of(a), (long long)columns_of(b));
    TRY(mla_check_broadcast(left, result, 2));
    return mla_check_broadcast(right, result, 2);
}

/* An axis over which B stays the same, and along which the others' rows run on, becomes more rows:
 * a batch of activations then shares each panel of the weights. */
static bool fold_into_rows(struct gemm_problem *p, const ptrdiff_t *stride, int64_t size) {
    for (int i = 0; i < p->views; i++)
        if (i % OPERANDS == B
                ? stride[i] != 0
                : p->m > 1 && (stride[i] % p->m || stride[i] / p->m != p->view[i].row))
            return false;
    for (int i = 0; i < p->views && p->m == 1; i++)
        if (i % OPERANDS != B)
            p->view[i].row = stride[i];
    p->m *= size;
    return true;
}

static void set_batch(struct gemm_problem *p, const mulacc_tensor *const *tensor) {
    for (int from_end = 2; from_end < tensor[OUT]->rank; from_end++) {
        const int64_t size = size_from_end(tensor[OUT], from_end);
        ptrdiff_t *stride = p->batch_stride[p->batch_rank];
        for (int i = 0; i < p->views; i++)
            stride[i] = tensor[i] ? broadcast_stride(tensor[i], from_end) : 0;
        stride[B] = stride_in_bytes(p->type_of[B], stride[B]);
        if (size > 1 && !fold_into_rows(p, stride, size)) {
            p->batch_size[p->batch_rank++] = size;
            p->batch *= size;
        }
    }
}

/* The sums are 0 even if alpha is not finite, and the operands are never read. */
static void drop_inputs(struct gemm_problem *p, const mulacc_tensor **tensor) {
    p->epilogue.alpha = 1;
    p->epilogue.alpha_imaginary = 0;
    p->packed = NULL;
    p->rounds_to_tf32 = p->quantizes_a = false;
    p->group_shift = ONE_GROUP;
    p->type_of[A] = p->type_of[B] = p->type == MULACC_F64 ? MULACC_F64 : MULACC_F32;
    for (int i = 0; i < p->views; i += OPERANDS)
        tensor[i + A] = tensor[i + B] = NULL;
}

static void set_views(struct gemm_problem *p, const mulacc_tensor *const *tensor, int64_t a_rows) {
    const int64_t out_columns = columns_of(tensor[OUT]);
    for (int i = 0; i < p->views; i++) {
        const int which = i % OPERANDS;
        const int64_t rows = which == A ? a_rows : which == B ? p->k : p->m;
        const int64_t columns = which == OUT || which == ADDEND ? out_columns : p->n;
        p->view[i] = view_of(tensor[i], rows, which == A ? p->k : columns);
        if (i >= OPERANDS || i == C)
            p->type_of[i] = tensor[i] ? tensor[i]->type : 0;
    }
}

static void reduce(const struct quantised *operand, struct gemm_problem *p) {
    const mulacc_tensor *tensor[VIEWS];
    for (int i = 0; i < OPERANDS; i++)
        for (int part = 0; part * OPERANDS < p->views; part++)
            tensor[part * OPERANDS + i] = operand[i].part[part].tensor;
    p->m = rows_of(tensor[OUT]);
    p->n = columns_of(tensor[B]);
    p->k = p->epilogue.alpha == 0 && p->epilogue.alpha_imaginary == 0 ? 0 : columns_of(tensor[A]);
    p->batch = operand[OUT].part[CODES].begin != operand[OUT].part[CODES].end;
    p->batch_rank = 0;
    if (!p->batch)
        return;

    const int64_t a_rows = rows_of(tensor[A]);
    const bool c_is_out = !tensor[C];
    for (int i = 0; i < p->views; i += OPERANDS)
        tensor[i + C] = p->epilogue.beta == 0 && p->epilogue.beta_imaginary == 0
                            ? NULL
                            : tensor[i + (c_is_out ? OUT : C)];
    if (!p->k)
        drop_inputs(p, tensor);
    set_views(p, tensor, a_rows);
    if (!p->k)
        p->view[A] = p->view[B] = (struct view){p->view[OUT].data, 0, 0};
    if (p->packed)
        p->view[B] = p->packed->micropanels.words;
    if (p->packed && p->packed->has_scales && p->type == MULACC_S32) {
        p->view[SCALES + B] = (struct view){p->packed->micropanels.scale.data, 0, sizeof(float)};
        p->type_of[SCALES + B] = MULACC_F32;
    }
    set_batch(p, tensor);
}

static mulacc_status check_operands(const mulacc_context *context, const mulacc_tensor *a,
                                    const mulacc_tensor *b, const mulacc_tensor *out,
                                    struct shape_rules rules, struct quantised *operand,
                                    struct gemm_problem *problem) {
    struct operand *left = operand[A].part, *right = operand[B].part, *result = operand[OUT].part;
    problem->packed = NULL;
    const bool takes_fp8 = !rules.any_rows; /* A grouped product does not. */
    TRY(check_matrix("a", a, takes_fp8, left));
    if (b && b->type == MULACC_PACKED) {
        if (is_fp8(a->type))
            return FAIL(MULACC_ERROR_TYPE, "a is %s, so b may not be packed", type_name(a->type));
        TRY(check_packed(context, b));
        b = context->backend ? mla_device_matrix(b->data) : b;
    }
    if (b && b->type == MULACC_PACKED) {
        problem->packed = b->data;
        *right = (struct operand){"b", b, 0, 0};
    } else {
        TRY(check_matrix("b", b, takes_fp8, right));
    }
    TRY(check_matrix("out", out, false, result));
    TRY(check_shapes(left, right, result, rules));
    TRY(mla_check_self_overlap(result));
    TRY(mla_check_disjoint(result, left));
    return mla_check_disjoint(result, right);
}

static mulacc_status validate(const mulacc_context *context, const mulacc_tensor *a,
                              const mulacc_tensor *b, const mulacc_tensor *out, mulacc_epilogue *e,
                              uint32_t flags, unsigned read_values, bool any_rows,
                              struct gemm_problem *problem) {
    struct quantised operand[OPERANDS];
    TRY(check_operands(context, a, b, out, (struct shape_rules){e->gated, any_rows}, operand,
                       problem));
    TRY(mla_check_product_epilogue(e, operand, &problem->epilogue));
    TRY(mla_check_types(&mla_gemm_rules, operand, flags, problem));
    for (int i = 0; i < OPERANDS && problem->views == VIEWS; i++)
        if (read_values >> i & 1)
            TRY(mla_check_values(context, &operand[i]));
    reduce(operand, problem);
    return MULACC_OK;
}

mulacc_status mla_gemm_validate(const mulacc_context *context, const mulacc_tensor *a,
                                const mulacc_tensor *b, const mulacc_tensor *out,
                                const mulacc_epilogue *given, uint32_t flags, bool read_values,
                                struct gemm_problem *problem) {
    mulacc_epilogue e;
    TRY(mla_read_epilogue(given, &e));
    return validate(context, a, b, out, &e, flags, read_values ? ~0U : 0, false, problem);
}

mulacc_status mla_gemm_validate_expert(const mulacc_context *context, const mulacc_tensor *a,
                                       const mulacc_tensor *b, const mulacc_tensor *out,
                                       mulacc_epilogue *epilogue, uint32_t flags,
                                       unsigned read_values, struct gemm_problem *problem) {
    return validate(context, a, b, out, epilogue, flags, read_values, true, problem);
}
