/* Hands convolutions and their gradients to a GPU, and keeps a plan's weights there. */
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
    mla_describe_sums(kind, &c->product);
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
    const struct device_call call = device_call_with(context, options);
    return context->backend->conv(&call, c, options, choice);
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
        return FAIL(MULACC_ERROR_UNSUPPORTED, "params.algorithm is %d, but a GPU chooses its own",
                    plan->geometry.params.algorithm);
    plan->on_device.context = *context;
    for (int part = 0; part < PARTS; part++)
        if (w->part[part].tensor)
            plan->on_device.part[part] = *w->part[part].tensor;
    return MULACC_OK;
}

/* The input channels are dense, then the taps, then the output channels. Scales and zero points
 * have one entry for each index of that last axis. Returns the bytes, and places the parts if it
 * can. */
static int64_t lay_out(mulacc_conv_plan *plan) {
    const int rank = plan->w.rank, outputs = plan->geometry.params.transposed;
    int64_t used = 0;
    for (int part = 0; part < PARTS; part++) {
        mulacc_tensor *t = &plan->on_device.part[part];
        if (!t->type)
            continue;
        const mulacc_type type = part == CODES   ? plan->w.type
                                 : part == SCALE ? MULACC_F32
                                                 : MULACC_S32;
        *t = (mulacc_tensor){
            plan->weights ? plan->weights + used : NULL, type, rank, NULL, {0}, {0}};
        int64_t count = 1;
        for (int i = 0; i < rank; i++) {
            const int axis = !i ? !outputs : i + 1 < rank ? rank - i : outputs;
            t->size[axis] = part == CODES || axis == outputs ? plan->w.size[axis] : 1;
            t->stride[axis] = count;
            count *= t->size[axis];
        }
        used += round_up(count * type_bytes(type), 256);
    }
    return used;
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
    plan->bytes = lay_out(plan);
    mulacc_status status = mulacc_allocate(context, plan->bytes, stream, (void **)&plan->weights);
    if (status == MULACC_OK) {
        lay_out(plan);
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
