/* Hands convolutions and their gradients to a back end, and keeps a plan's weights on its device.
 */
#include "conv/device.h"

#include "base/error.h"
#include "conv/filter_gradient.h"
#include "conv/validate.h"
#include "device/device.h"
#include "format/convert.h"

/* `channels` is the number in a group. */
static struct device_matrix image_of(struct image image, mulacc_type type, int64_t groups,
                                     int64_t channels) {
    if (!image.data)
        return (struct device_matrix){0};
    return (struct device_matrix){image.data,
                                  image.step[WIDTH],
                                  image.channel,
                                  {groups > 1 ? channels * image.channel : 0, image.step[HEIGHT],
                                   image.step[DEPTH], image.step[BATCH]},
                                  type};
}

/* An image of a tensor with the weights' shape, whose first axis has `first` entries in a group. */
static struct device_matrix filter_of(struct image image, mulacc_type type, int64_t first) {
    if (!image.data)
        return (struct device_matrix){0};
    return (struct device_matrix){
        image.data,
        image.step[BATCH],
        image.channel,
        {first * image.step[BATCH], image.step[WIDTH], image.step[HEIGHT], image.step[DEPTH]},
        type};
}

static struct device_matrix weights_of(const mulacc_conv_plan *plan, enum part part) {
    const struct geometry *g = &plan->geometry;
    const mulacc_tensor *t = &plan->on_device.part[part];
    const bool transposed = g->params.transposed;
    struct device_matrix m = filter_of(mla_conv_image(t->type ? t : NULL, &plan->w),
                                       as_input(t->type), transposed ? g->cg : g->kg);
    const int64_t first = m.row, second = plan->w.size[1] > 1 ? m.column : 0;
    m.row = transposed ? first : second;
    m.column = transposed ? second : first;
    return m;
}

static void describe(const struct axis *axis, const struct gemm_problem *kind,
                     struct device_conv *c) {
    for (int a = 0; a < AXES; a++)
        c->axis[WIDTH - a] = (struct device_axis){axis[a].in,     axis[a].out,      axis[a].taps,
                                                  axis[a].stride, axis[a].dilation, axis[a].pad};
    mla_describe_epilogue(kind, &c->product);
}

static mulacc_status hand_over(const mulacc_context *context, const char *const names[C][NAMES],
                               struct device_conv *c, const mulacc_options *options,
                               mulacc_choice *choice) {
    if (!c->product.out.codes.data) {
        *choice = (mulacc_choice){.threads = 1, .kernel = "none", .method = "empty"};
        return MULACC_OK;
    }
    if (options)
        TRY(mla_check_product_places(context, names, &c->product));
    return mla_device_run(context, c->is_gradient ? BACKEND_FILTER_GRADIENT : BACKEND_CONV,
                          mla_product_types(&c->product), c, options, choice);
}

mulacc_status mla_device_conv(const mulacc_context *context, const mulacc_conv_plan *plan,
                              const struct conv_problem *p, const mulacc_options *options,
                              mulacc_choice *choice) {
    static const char *const names[C][NAMES] = {PART_NAMES("x"), PART_NAMES("w"),
                                                PART_NAMES("out")};
    struct device_conv c = {.groups = p->groups,
                            .cg = p->cg,
                            .kg = p->kg,
                            .transposed = plan->geometry.params.transposed};
    describe(p->axis, p->kind, &c);
    c.product.k = p->image[A].data != NULL;
    for (int i = 0; i < p->kind->views; i++) {
        if (i % OPERANDS != B)
            *mla_device_view(&c.product, i) = image_of(p->image[i], p->kind->type_of[i], p->groups,
                                                       i % OPERANDS == A ? p->cg : p->kg);
        else if (c.product.k)
            *mla_device_view(&c.product, i) = weights_of(plan, (enum part)(i / OPERANDS));
    }
    return hand_over(context, names, &c, options, choice);
}

mulacc_status mla_device_filter_gradient(const mulacc_context *context, const struct gradient *g,
                                         const mulacc_options *options, mulacc_choice *choice) {
    static const char *const names[C][NAMES] = {PART_NAMES("x"), PART_NAMES("dy"),
                                                PART_NAMES("out")};
    const struct gemm_problem *kind = g->result.kind;
    struct device_conv c = {.groups = g->groups, .cg = g->cg, .kg = g->kg, .is_gradient = true};
    describe(g->axis, kind, &c);
    for (int i = 0; i < kind->views; i++)
        if (i % OPERANDS >= OUT)
            *mla_device_view(&c.product, i) =
                filter_of(g->result.image[i], kind->type_of[i], g->kg);
    c.product.k = g->x.data != NULL;
    if (c.product.k && !g->is_of_bias)
        c.product.a.codes = image_of(g->x, g->x_type, g->groups, g->cg);
    if (c.product.k)
        c.product.b.codes = image_of(g->dy, g->dy_type, g->groups, g->kg);
    return hand_over(context, names, &c, options, choice);
}

mulacc_status mla_device_conv_draft(const mulacc_context *context, const struct quantised *w,
                                    mulacc_conv_plan *plan) {
    if (plan->geometry.params.algorithm > MULACC_CONV_FAST)
        return mla_require_cpu(context, "convolution with a forced params.algorithm");
    TRY(mla_check_served(context, BACKEND_CONV, TYPE_BIT(plan->x_type) | TYPE_BIT(plan->w.type)));
    plan->on_device.context = *context;
    for (int part = 0; part < PARTS; part++)
        if (w->part[part].tensor)
            plan->on_device.part[part] = *w->part[part].tensor;
    return MULACC_OK;
}

/* Replaces the caller's weights by the shapes of the plan's own. The back end lays out the filter.
 * Scales and zero points are dense, with one entry for each output channel. */
static void lay_out(mulacc_conv_plan *plan) {
    const bool transposed = plan->geometry.params.transposed;
    mulacc_tensor *part = plan->on_device.part;
    part[CODES] = mulacc_dense(NULL, plan->w.type, plan->w.rank, plan->w.size);
    plan->on_device.context.backend->lay_out_filter(&part[CODES], transposed);
    int64_t size[MULACC_MAX_RANK];
    for (int axis = 0; axis < plan->w.rank; axis++)
        size[axis] = axis == transposed ? plan->w.size[axis] : 1;
    if (part[SCALE].type)
        part[SCALE] = mulacc_dense(NULL, MULACC_F32, plan->w.rank, size);
    if (part[ZERO].type)
        part[ZERO] = mulacc_dense(NULL, MULACC_S32, plan->w.rank, size);
}

mulacc_status mla_device_conv_pack(const mulacc_conv_plan *plan, const struct quantised *w,
                                   void *stream) {
    const mulacc_context *context = &plan->on_device.context;
    TRY(mla_check_parts_on_device(context, w, CODES));
    for (int part = 0; part < PARTS; part++) {
        struct quantised to = {0};
        if (!w->part[part].tensor)
            continue;
        TRY(mla_check_tensor("w", &plan->on_device.part[part], to.part));
        TRY(mla_device_convert(context, stream, &(struct quantised){.part = {w->part[part]}}, &to));
    }
    return MULACC_OK;
}

mulacc_status mla_device_conv_build(const mulacc_conv_plan *drafted, const struct quantised *w,
                                    void *stream, mulacc_conv_plan **result) {
    const mulacc_context *context = &drafted->on_device.context;
    void *memory;
    TRY(mla_allocate(context, "a convolution's plan", sizeof **result, &memory));
    mulacc_conv_plan *plan = memory;
    *plan = *drafted;
    lay_out(plan);
    plan->bytes = mla_place_weights(context, plan->on_device.part, PARTS, NULL);
    mulacc_status status = mulacc_allocate(context, plan->bytes, stream, (void **)&plan->weights);
    if (status == MULACC_OK) {
        mla_place_weights(context, plan->on_device.part, PARTS, plan->weights);
        status = mla_device_conv_pack(plan, w, stream);
    }
    if (status == MULACC_OK)
        *result = plan;
    else
        mulacc_conv_plan_destroy(plan);
    return status;
}

mulacc_status mulacc_conv_plan_destroy_on(mulacc_conv_plan *plan, void *stream) {
    if (plan && plan->on_device.context.backend) {
        TRY(mulacc_free(&plan->on_device.context, plan->weights, stream));
        plan->weights = NULL;
    }
    mulacc_conv_plan_destroy(plan);
    return MULACC_OK;
}
