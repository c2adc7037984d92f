/* Checks a convolution's arguments. Here shapes become axes, and tensors images. */
#include "conv/validate.h"

#include "base/error.h"

/* Padding to whole vectors, and Winograd's growth, then cannot overflow. */
static const int64_t most_weights = INT64_C(1) << 38;

mulacc_status mla_conv_check_shape(const char *name, const mulacc_tensor *given,
                                   mulacc_tensor *shape) {
    static char anywhere;
    struct operand operand;
    if (given) {
        *shape = (mulacc_tensor){&anywhere, given->type, given->rank, NULL, {0}, {0}};
        for (int axis = 0; axis < min64(given->rank, MULACC_MAX_RANK); axis++)
            shape->size[axis] = given->size[axis];
    }
    return mla_check_tensor(name, given ? shape : NULL, &operand);
}

static mulacc_status check_range(const char *name, int i, int64_t value, int64_t least) {
    if (value < least || value > MULACC_MAX_CONV_STEP)
        return FAIL(MULACC_ERROR_ARGUMENT, "params.%s[%d] is %lld; it must be from %lld to %d",
                    name, i, (long long)value, (long long)least, MULACC_MAX_CONV_STEP);
    return MULACC_OK;
}

static mulacc_status check_params(const mulacc_conv_params *params, int axes) {
    if (params->algorithm < MULACC_CONV_DEFAULT || params->algorithm > MULACC_CONV_FFT)
        return FAIL(MULACC_ERROR_ARGUMENT, "params.algorithm is %d, which is no known algorithm",
                    params->algorithm);
    if (params->transposed & ~1)
        return FAIL(MULACC_ERROR_ARGUMENT, "params.transposed is %d; it must be 0 or 1",
                    params->transposed);
    if (params->groups < 1)
        return FAIL(MULACC_ERROR_ARGUMENT, "params.groups is %d; it must be 1 or more",
                    params->groups);
    for (int i = 0; i < axes; i++) {
        TRY(check_range("stride", i, params->stride[i], 1));
        TRY(check_range("dilation", i, params->dilation[i], 1));
        TRY(check_range("pad_before", i, params->pad_before[i], 0));
        TRY(check_range("pad_after", i, params->pad_after[i], 0));
    }
    return MULACC_OK;
}

mulacc_status mla_conv_check_geometry(const char *name, const mulacc_tensor *w,
                                      const mulacc_conv_params *params, struct geometry *g) {
    g->params = (mulacc_conv_params)MULACC_CONV_PARAMS_INIT;
    TRY(mla_read_struct("params", params, &g->params, sizeof g->params));
    if (w->rank < 3 || w->rank > 5)
        return FAIL(
            MULACC_ERROR_ARGUMENT,
            "%s has the shape %s; it needs two axes of channels and one to three of the kernel",
            name, mla_shape_text(w).text);
    TRY(check_params(&g->params, w->rank - 2));
    g->rank = w->rank;
    g->groups = g->params.groups;
    if (w->size[0] % g->groups)
        return FAIL(
            MULACC_ERROR_ARGUMENT,
            "%s has the shape %s, but its %lld %s channels are not divisible by the %lld groups",
            name, mla_shape_text(w).text, (long long)w->size[0],
            g->params.transposed ? "input" : "output", (long long)g->groups);
    g->cg = g->params.transposed ? w->size[0] / g->groups : w->size[1];
    g->kg = g->params.transposed ? w->size[1] : w->size[0] / g->groups;
    double count = (double)g->groups * (double)max64(g->cg, 1) * (double)max64(g->kg, 1);
    for (int a = 0; a < AXES; a++) {
        const int i = a + g->rank - 2 - AXES;
        g->axis[a] =
            i < 0 ? (struct axis){1, 1, 1, 1, 1, 0} : (struct axis){1,
                                                                    1,
                                                                    w->size[i + 2],
                                                                    g->params.stride[i],
                                                                    g->params.dilation[i],
                                                                    g->params.pad_before[i]};
        if (!g->axis[a].taps)
            return FAIL(MULACC_ERROR_ARGUMENT, "%s has the shape %s; a kernel cannot be empty",
                        name, mla_shape_text(w).text);
        count *= (double)g->axis[a].taps;
    }
    if (count > (double)most_weights)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "%s has the shape %s, which is over the limit of 2^38 weights", name,
                    mla_shape_text(w).text);
    return MULACC_OK;
}

/* Returns the tensor's axis that is axis `a` here, or a negative number if it lacks one. */
static int tensor_axis(int rank, int a) {
    const int axis = a + rank - AXES;
    return a == BATCH ? 0 : axis >= 2 ? axis : -1;
}

static mulacc_status size_axis(const struct geometry *g, int at, struct axis *axis) {
    const int64_t padding = axis->pad + g->params.pad_after[at - 2];
    const int64_t extent = (axis->taps - 1) * axis->dilation + 1;
    if (axis->in >= (INT64_C(1) << 59) / (g->params.transposed ? axis->stride : 1))
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "along axis %d the convolution overflows the limit of 2^59 elements", at);
    if (!g->params.transposed) {
        if (axis->in + padding < extent)
            return FAIL(MULACC_ERROR_ARGUMENT,
                        "along axis %d the kernel spans %lld, but x has the size %lld, or %lld "
                        "with its padding",
                        at, (long long)extent, (long long)axis->in,
                        (long long)(axis->in + padding));
        axis->out = (axis->in + padding - extent) / axis->stride + 1;
        return MULACC_OK;
    }
    axis->out = (axis->in - 1) * axis->stride + extent - padding;
    return MULACC_OK;
}

mulacc_status mla_conv_check_input(const struct geometry *g, const mulacc_tensor *x, bool must_fit,
                                   struct axis axis[AXES]) {
    if (x->rank != g->rank)
        return FAIL(MULACC_ERROR_ARGUMENT, "x has the shape %s, but the weights have the rank %d",
                    mla_shape_text(x).text, g->rank);
    if (x->size[1] % g->groups)
        return FAIL(
            MULACC_ERROR_ARGUMENT,
            "x has the shape %s, but its %lld channels are not divisible by the %lld groups",
            mla_shape_text(x).text, (long long)x->size[1], (long long)g->groups);
    if (x->size[1] != g->groups * g->cg)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "x has the shape %s, with %lld channels, but the weights take %lld in each of "
                    "%lld groups",
                    mla_shape_text(x).text, (long long)x->size[1], (long long)g->cg,
                    (long long)g->groups);
    for (int a = 0; a < AXES; a++) {
        const int at = tensor_axis(g->rank, a);
        axis[a] = g->axis[a];
        if (at >= 0)
            axis[a].in = x->size[at];
        if (a == BATCH)
            axis[a].out = axis[a].in;
        else if (at >= 0 && size_axis(g, at, &axis[a]) != MULACC_OK && must_fit)
            return MULACC_ERROR_ARGUMENT;
    }
    return MULACC_OK;
}

mulacc_status mla_conv_check_output(const struct geometry *g, const struct operand *out,
                                    struct axis axis[AXES]) {
    const mulacc_tensor *t = out->tensor;
    mulacc_tensor least = {.rank = g->rank, .size = {0, g->groups * g->kg}};
    bool fits = t->rank == g->rank && t->size[1] == least.size[1];
    for (int a = 0; a < AXES; a++) {
        const int at = tensor_axis(g->rank, a);
        if (at < 0)
            continue;
        least.size[at] = axis[a].out;
        const int64_t spare = g->params.transposed ? max64(axis[a].stride, axis[a].dilation) : 1;
        fits = fits && t->size[at] >= axis[a].out && t->size[at] - spare < axis[a].out;
        axis[a].out = fits ? t->size[at] : 0;
    }
    if (!fits)
        return FAIL(MULACC_ERROR_ARGUMENT, "%s has the shape %s, but the convolution gives %s%s",
                    out->name, mla_shape_text(t).text, mla_shape_text(&least).text,
                    g->params.transposed ? ", or less than a stride or dilation more" : "");
    return MULACC_OK;
}

/* Checks that scales and zero points vary along no axis but `axis`, which may be -1. */
static mulacc_status check_entries(const struct quantised *operand, int axis, const char *rule) {
    const int rank = operand->part[CODES].tensor->rank;
    if (operand->group_shift)
        return FAIL(MULACC_ERROR_UNSUPPORTED, "%s has groups of scales; %s",
                    operand->part[CODES].name, rule);
    for (int part = SCALE; part <= ZERO; part++) {
        const mulacc_tensor *t = operand->part[part].tensor;
        for (int at = 0; t && at < rank; at++)
            if (at != axis && size_from_end(t, rank - 1 - at) > 1)
                return FAIL(MULACC_ERROR_UNSUPPORTED, "%s has the shape %s; %s",
                            operand->part[part].name, mla_shape_text(t).text, rule);
    }
    return MULACC_OK;
}

mulacc_status mla_conv_check_weights(const struct geometry *g, const struct quantised *w,
                                     mulacc_type x_type) {
    const mulacc_type type = w->part[CODES].tensor->type;
    const bool floats = !is_integer(type) && !is_integer(x_type);
    if (floats ? (type == MULACC_F64) != (x_type == MULACC_F64)
               : !is_byte(type) || !is_byte(x_type))
        return FAIL(MULACC_ERROR_TYPE,
                    "x.type is %s and w.type is %s; they must both be f64, narrower floats, or "
                    "8-bit integers",
                    type_name(x_type), type_name(type));
    return check_entries(w, g->params.transposed,
                         "in a convolution, w's may vary only with the output channel");
}

static mulacc_status check_factors(const struct quantised *operand, uint32_t flags,
                                   struct gemm_problem *p) {
    p->type = is_integer(p->type_of[A]) ? MULACC_S32 : MULACC_F32;
    p->rounds_to_tf32 =
        flags & MULACC_ROUND_TO_TF32 && p->type_of[A] == MULACC_F32 && p->type_of[B] == MULACC_F32;
    return check_entries(&operand[A], -1, "in a convolution, x has one scale and one zero point");
}

struct image mla_conv_image(const mulacc_tensor *t, const mulacc_tensor *like) {
    if (!t)
        return (struct image){0};
    const int last = like->rank - 1;
    const bool lone = like->rank == 1 || like->size[1] == 1;
    struct image image = {t->data,
                          .channel = lone ? type_bytes(t->type) : broadcast_stride(t, last - 1)};
    for (int a = 0; a < AXES; a++)
        if (tensor_axis(like->rank, a) >= 0)
            image.step[a] = broadcast_stride(t, last - tensor_axis(like->rank, a));
    return image;
}

void mla_conv_reduce(const struct quantised *operand, struct gemm_problem *kind,
                     struct conv_problem *p) {
    for (int i = 0; i < kind->views; i++) {
        int which = i % OPERANDS;
        const bool unused = which == B || (which == C && kind->epilogue.beta == 0);
        which = which == C && !operand[C].part[CODES].tensor ? OUT : which;
        const mulacc_tensor *t = unused ? NULL : operand[which].part[i / OPERANDS].tensor;
        p->image[i] = mla_conv_image(t, operand[which == A ? A : OUT].part[CODES].tensor);
        if (which == A && i != A)
            p->image[i].channel = 0;
        if (i >= OPERANDS || i == C)
            kind->type_of[i] = t ? t->type : 0;
    }
    const struct operand *x = operand[A].part, *out = operand[OUT].part;
    if (out->begin == out->end)
        p->image[OUT].data = NULL;
    if (x->begin == x->end || kind->epilogue.alpha == 0) {
        kind->epilogue.alpha = 1; /* the sums are 0 even if it is not finite */
        for (int i = A; i < kind->views; i += OPERANDS)
            p->image[i].data = NULL;
    }
    p->kind = kind;
}

/* A term of rank 1, restated so that it broadcasts along the channels. */
struct lifted {
    mulacc_tensor part[PARTS];
    mulacc_quantization quantization;
};

static const mulacc_tensor *lift(const mulacc_tensor *t, int rank, mulacc_tensor *copy) {
    if (!t || t->rank != 1)
        return t;
    *copy = (mulacc_tensor){
        t->data, t->type, rank - 1, t->quantization, {t->size[0], 1, 1, 1}, {t->stride[0]}};
    return copy;
}

static mulacc_status lift_term(const mulacc_tensor **term, int rank, struct lifted *to) {
    *term = lift(*term, rank, to->part);
    if (*term != to->part || !to->part->quantization)
        return MULACC_OK;
    mulacc_quantization *q = &to->quantization;
    TRY(mla_read_struct("a term's quantization", to->part->quantization, q, sizeof *q));
    q->struct_size = sizeof *q;
    q->scale = lift(q->scale, rank, &to->part[SCALE]);
    q->zero = lift(q->zero, rank, &to->part[ZERO]);
    to->part->quantization = q;
    return MULACC_OK;
}

static mulacc_status check_images(const mulacc_conv_plan *plan, const mulacc_tensor *x,
                                  const mulacc_tensor *out, struct quantised *operand,
                                  struct axis *axis) {
    TRY(mla_check_tensor("x", x, operand[A].part));
    TRY(mla_check_tensor("out", out, operand[OUT].part));
    if (is_byte(x->type) ? !is_byte(plan->x_type) : as_input(x->type) != plan->x_type)
        return FAIL(MULACC_ERROR_TYPE, "x.type is %s, but the plan was made for %s",
                    type_name(x->type), type_name(plan->x_type));
    TRY(mla_conv_check_input(&plan->geometry, x, true, axis));
    TRY(mla_conv_check_output(&plan->geometry, operand[OUT].part, axis));
    TRY(mla_check_self_overlap(operand[OUT].part));
    return mla_check_disjoint(operand[OUT].part, operand[A].part);
}

mulacc_status mla_conv_validate(const mulacc_context *context, const mulacc_conv_plan *plan,
                                const mulacc_tensor *x, const mulacc_tensor *out,
                                const mulacc_epilogue *epilogue, bool read_values,
                                struct gemm_problem *kind, struct conv_problem *p) {
    static const struct sum_rules rules = {{PART_NAMES("x"), PART_NAMES("w"), PART_NAMES("out")},
                                           check_factors};
    const struct geometry *g = &plan->geometry;
    struct quantised operand[OPERANDS];
    TRY(check_images(plan, x, out, operand, p->axis));

    mulacc_epilogue e;
    struct lifted lifted[TERMS];
    TRY(mla_read_epilogue(epilogue, &e));
    for (int i = 0; i < TERMS; i++)
        TRY(lift_term(term_of(&e, i), g->rank, &lifted[i]));
    TRY(mla_check_epilogue(&e, operand, &kind->epilogue));

    /* The rules for types ask only whether the weights have scales and zero points. */
    const mulacc_packed weights = {
        .type = plan->w.type, .has_scales = plan->has_scales, .has_zeros = plan->has_zeros};
    kind->packed = &weights;
    operand[B].part[CODES] = (struct operand){"w", &plan->w, 0, 0};
    mulacc_status status = mla_check_types(&rules, operand, plan->flags, kind);
    if (status == MULACC_OK && kind->type == MULACC_S32)
        status = mla_check_sum_length(operand, kind, "the number of weights for one output",
                                      taps_of(g->axis) * g->cg);
    kind->packed = NULL;
    TRY(status);
    for (int i = 0; i < OPERANDS && read_values && kind->views == VIEWS; i++)
        TRY(mla_check_values(context, &operand[i]));

    p->groups = g->groups;
    p->cg = g->cg;
    p->kg = g->kg;
    mla_conv_reduce(operand, kind, p);
    if (plan->has_scales && p->image[A].data)
        p->image[SCALES + B] = (struct image){(char *)plan->scales, .channel = sizeof(float)};
    return MULACC_OK;
}
