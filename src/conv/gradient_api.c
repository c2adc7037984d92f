/* The exported filter and bias gradients. */
#include "base/error.h"
#include "conv/filter_gradient.h"
#include "conv/validate.h"
#include "runtime/trace.h"

static mulacc_status check_factors(const struct quantised *operand, uint32_t flags,
                                   struct gemm_problem *p) {
    for (int i = A; i <= B; i++)
        if (is_integer(p->type_of[i]))
            return FAIL(MULACC_ERROR_TYPE, "%s.type is %s; a gradient needs a float type",
                        operand[i].part[CODES].name, type_name(p->type_of[i]));
    p->type = MULACC_F32;
    p->rounds_to_tf32 =
        flags & MULACC_ROUND_TO_TF32 && p->type_of[A] == MULACC_F32 && p->type_of[B] == MULACC_F32;
    return MULACC_OK;
}

/* Checks the types and the epilogue, given x as A, dy as B and the gradient as OUT. */
static mulacc_status check_output(const mulacc_context *context, const struct sum_rules *rules,
                                  struct quantised *operand, const mulacc_epilogue *epilogue,
                                  uint32_t flags, bool read_values, struct gemm_problem *kind) {
    TRY(mla_check_self_overlap(operand[OUT].part));
    TRY(mla_check_disjoint(operand[OUT].part, operand[A].part));
    TRY(mla_check_disjoint(operand[OUT].part, operand[B].part));
    TRY(mla_check_epilogue(epilogue, operand, &kind->epilogue));
    kind->packed = NULL;
    TRY(mla_check_types(rules, operand, flags, kind));
    for (int i = OUT; i < OPERANDS && read_values && !context->backend && kind->views == VIEWS; i++)
        TRY(mla_check_values(context, &operand[i]));
    return MULACC_OK;
}

/* With `choice` this only says what it would do. */
static mulacc_status run(const mulacc_context *context, const char *name, const struct gradient *g,
                         const struct quantised *operand, const mulacc_options *options,
                         mulacc_choice *choice) {
    const int64_t start = context->verbose ? mla_now() : 0;
    mulacc_choice ours;
    TRY((context->backend ? mla_device_filter_gradient
                          : mla_conv_filter_gradient)(context, g, choice ? NULL : options, &ours));
    if (choice)
        return mla_write_struct("choice", choice, &ours, sizeof ours);
    if (context->verbose)
        mla_trace(start, ours.threads, "conv %s gradient %s from %s kernel=%s method=%s", name,
                  mla_shape_text(operand[OUT].part[CODES].tensor).text,
                  mla_shape_text(operand[B].part[CODES].tensor).text, ours.kernel, ours.method);
    return MULACC_OK;
}

/* A transposed convolution's weights have the gradient that they have in its forward twin, where
 * the two images trade places. */
static void trade_places(struct gradient *g) {
    const struct gradient was = *g;
    g->x = was.dy;
    g->dy = was.x;
    g->x_type = was.dy_type;
    g->dy_type = was.x_type;
    g->cg = was.kg;
    g->kg = was.cg;
    for (int a = 0; a < AXES; a++) {
        g->axis[a].in = was.axis[a].out;
        g->axis[a].out = was.axis[a].in;
    }
}

static mulacc_status filter_gradient(const mulacc_context *context, const mulacc_tensor *x,
                                     const mulacc_tensor *dy, const mulacc_tensor *dw,
                                     const mulacc_conv_params *params,
                                     const mulacc_epilogue *epilogue, const mulacc_options *given,
                                     mulacc_choice *choice) {
    static const struct sum_rules rules = {{PART_NAMES("x"), PART_NAMES("dy"), PART_NAMES("dw")},
                                           check_factors};
    mulacc_options options;
    struct quantised operand[OPERANDS];
    struct geometry shape;
    struct gemm_problem kind;
    struct gradient g = {0};
    TRY(mla_resolve_context(&context));
    TRY(mla_read_options(context, given, &options));
    TRY(mla_check_tensor("x", x, operand[A].part));
    TRY(mla_check_tensor("dy", dy, operand[B].part));
    TRY(mla_check_tensor("dw", dw, operand[OUT].part));
    TRY(mla_conv_check_geometry("dw", dw, params, &shape));
    if (shape.params.algorithm > MULACC_CONV_FAST)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "params.algorithm is %d, but the filter gradient has only its own",
                    shape.params.algorithm);
    TRY(mla_conv_check_input(&shape, x, true, g.axis));
    TRY(mla_conv_check_output(&shape, operand[B].part, g.axis));
    TRY(check_output(context, &rules, operand, epilogue, options.flags, !choice, &kind));

    mla_conv_reduce(operand, &kind, &g.result);
    g.groups = shape.groups;
    g.cg = shape.cg;
    g.kg = shape.kg;
    g.x = g.result.image[A];
    g.dy = mla_conv_image(dy, dy);
    g.x_type = kind.type_of[A];
    g.dy_type = kind.type_of[B];
    const bool has_sums = g.x.data && operand[B].part->begin != operand[B].part->end;
    if (shape.params.transposed)
        trade_places(&g);
    g.x.data = has_sums ? g.x.data : NULL;
    return run(context, "filter", &g, operand, &options, choice);
}

/* This is the gradient of a depthwise kernel of one tap, whose input is all ones. */
static mulacc_status bias_gradient(const mulacc_context *context, const mulacc_tensor *dy,
                                   const mulacc_tensor *dbias, const mulacc_epilogue *epilogue,
                                   const mulacc_options *given, mulacc_choice *choice) {
    static const struct sum_rules rules = {
        {PART_NAMES("dy"), PART_NAMES("dy"), PART_NAMES("dbias")}, check_factors};
    static const float one = 1;
    static const double wide_one = 1;
    mulacc_options options;
    struct quantised operand[OPERANDS];
    struct gemm_problem kind;
    TRY(mla_resolve_context(&context));
    TRY(mla_read_options(context, given, &options));
    TRY(mla_check_tensor("dy", dy, operand[A].part));
    TRY(mla_check_tensor("dbias", dbias, operand[OUT].part));
    if (dy->rank < 2 || dy->rank > 5 || dbias->rank != 1 || dbias->size[0] != dy->size[1])
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "dy has the shape %s and dbias the shape %s; they must be [batch, channels, up "
                    "to three "
                    "sizes] and [channels]",
                    mla_shape_text(dy).text, mla_shape_text(dbias).text);
    operand[B].part[CODES] = operand[A].part[CODES];
    TRY(check_output(context, &rules, operand, epilogue, options.flags & MULACC_REPRODUCIBLE,
                     !choice, &kind));

    struct gradient g = {.groups = dy->size[1],
                         .cg = 1,
                         .kg = 1,
                         .dy = mla_conv_image(dy, dy),
                         .x_type = kind.type,
                         .dy_type = kind.type_of[B],
                         .is_of_bias = true};
    mla_conv_reduce(operand, &kind, &g.result);
    if (g.result.image[A].data)
        g.x.data = kind.type == MULACC_F64 ? (char *)&wide_one : (char *)&one;
    for (int a = 0; a < AXES; a++) {
        const int at = a == BATCH ? 0 : a + dy->rank - AXES;
        const int64_t size = a == BATCH || at >= 2 ? dy->size[at] : 1;
        g.axis[a] = (struct axis){size, size, 1, 1, 1, 0};
    }
    return run(context, "bias", &g, operand, &options, choice);
}

static mulacc_status refuse_no_choice(void) {
    return FAIL(MULACC_ERROR_ARGUMENT, "choice is NULL");
}

mulacc_status mulacc_conv_filter_gradient(const mulacc_context *context, const mulacc_tensor *x,
                                          const mulacc_tensor *dy, const mulacc_tensor *dw,
                                          const mulacc_conv_params *params,
                                          const mulacc_epilogue *epilogue,
                                          const mulacc_options *options) {
    return filter_gradient(context, x, dy, dw, params, epilogue, options, NULL);
}

mulacc_status
mulacc_conv_filter_gradient_query(const mulacc_context *context, const mulacc_tensor *x,
                                  const mulacc_tensor *dy, const mulacc_tensor *dw,
                                  const mulacc_conv_params *params, const mulacc_epilogue *epilogue,
                                  const mulacc_options *options, mulacc_choice *choice) {
    return choice ? filter_gradient(context, x, dy, dw, params, epilogue, options, choice)
                  : refuse_no_choice();
}

mulacc_status mulacc_conv_bias_gradient(const mulacc_context *context, const mulacc_tensor *dy,
                                        const mulacc_tensor *dbias, const mulacc_epilogue *epilogue,
                                        const mulacc_options *options) {
    return bias_gradient(context, dy, dbias, epilogue, options, NULL);
}

mulacc_status mulacc_conv_bias_gradient_query(const mulacc_context *context,
                                              const mulacc_tensor *dy, const mulacc_tensor *dbias,
                                              const mulacc_epilogue *epilogue,
                                              const mulacc_options *options,
                                              mulacc_choice *choice) {
    return choice ? bias_gradient(context, dy, dbias, epilogue, options, choice)
                  : refuse_no_choice();
}
