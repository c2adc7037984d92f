/* A filter of one tap that meets every pixel is a plain product of pixels and packed weights, which
 * the GEMM driver runs. */
#include "base/error.h"
#include "conv/task.h"

static const char *why_unfit(const mulacc_conv_plan *plan) {
    const struct geometry *g = &plan->geometry;
    bool fits = g->groups == 1 && taps_of(g->axis) == 1;
    for (int i = 0; i < g->rank - 2; i++)
        fits &= g->params.stride[i] == 1 && !g->params.pad_before[i] && !g->params.pad_after[i] &&
                (g->params.dilation[i] == 1 || !g->params.transposed);
    return fits ? NULL : "the kernel and strides must be 1, with one group and no padding";
}

/* 16-bit weights that no instruction multiplies are widened now, and not in each call. */
static mulacc_status prepare(mulacc_conv_plan *plan, uint32_t features) {
    const struct conv_kernel *dot, *fastest;
    TRY(mla_conv_dot_kernel(plan, features, false, &dot));
    TRY(mla_conv_base_kernel(features, plan->base->type, false, &fastest));
    plan->matrix = (mulacc_packed){.tensor.size = {plan->geometry.cg, plan->geometry.kg},
                                   .kernel = fastest->gemm,
                                   .type = dot ? plan->w.type : plan->base->type,
                                   .has_scales = plan->has_scales,
                                   .has_zeros = plan->has_zeros};
    plan->tap_bytes = mla_lay_out_packed(&plan->matrix, 0, false, NULL);
    return MULACC_OK;
}

static mulacc_status init(const mulacc_context *context, mulacc_conv_plan *plan) {
    (void)context;
    mla_lay_out_packed(&plan->matrix, 0, false, plan->weights);
    return MULACC_OK;
}

static int64_t parts(const mulacc_conv_plan *plan) {
    return div_up(plan->geometry.kg, plan->matrix.kernel->nr);
}

/* Packs one micro-panel of f32 or f64 weights. */
static void pack(const mulacc_conv_plan *plan, const struct filter *w, const struct axis *axis,
                 int64_t part, char *to) {
    const int64_t nr = plan->matrix.kernel->nr;
    const struct view micropanels = plan->matrix.micropanels.words;
    const struct filter from = filter_at(*w, 0, part * nr);
    mla_conv_reorder_filter(plan, &from, axis, plan->geometry.cg,
                            min64(nr, plan->geometry.kg - part * nr),
                            to + part * micropanels.column, 0, micropanels.row);
}

int mla_conv_pack_low_precision(const mulacc_context *context, const mulacc_conv_plan *plan,
                                const struct filter *w) {
    const struct operand_block source = {
        .codes = {w->data, w->in, w->out},
        .zero = {plan->has_zeros ? (char *)plan->zeros : NULL, 0, sizeof(float)},
        .type = w->type,
        .zero_type = MULACC_F32};
    return mla_fill_packed(&plan->matrix, &source, context);
}

/* Words have their steps in order, and unsigned codes are moved down, as micropanels.h says. */
static struct packed_channel locate(const mulacc_conv_plan *plan, const struct axis *axis,
                                    int64_t group, int64_t out, const char *weights) {
    (void)axis, (void)group;
    const struct micropanels *s = &plan->matrix.micropanels;
    const int64_t nr = plan->matrix.kernel->nr, bytes = type_bytes(s->type);
    return (struct packed_channel){.data = weights + out / nr * s->words.column +
                                           out % nr * max64(bytes, sizeof(uint32_t)),
                                   .bytes = (int)bytes,
                                   .word = s->words.row,
                                   .within = {0, bytes, 2 * bytes, 3 * bytes},
                                   .zero = plan->w.type == MULACC_U8 ? 128 : 0};
}

/* The rows are the longest even run of pixels, and the other axes become the batch. */
static void as_product(const mulacc_conv_plan *plan, const struct conv_problem *p,
                       struct gemm_problem *product) {
    const int64_t size[AXES] = {p->axis[BATCH].out, p->axis[DEPTH].out, p->axis[HEIGHT].out,
                                p->axis[WIDTH].out};
    const struct pixel_run rows = mla_conv_pixel_run(p->image, p->kind->views, size);
    *product = *p->kind;
    ASSUME(rows.length > 0 && p->cg > 0 && p->kg > 0);
    product->m = rows.length;
    product->n = p->kg;
    product->k = p->cg;
    product->packed = &plan->matrix;
    product->type_of[B] = plan->matrix.type;
    product->batch = 1;
    product->batch_rank = 0;
    for (int i = 0; i < product->views; i++)
        product->view[i] =
            (struct view){p->image[i].data, p->image[i].step[rows.axis], p->image[i].channel};
    product->view[B] = plan->matrix.micropanels.words;
    for (int a = rows.outer - 1; a >= 0; a--) {
        ptrdiff_t stride[VIEWS];
        for (int i = 0; i < product->views; i++)
            stride[i] = p->image[i].step[a];
        gemm_add_batch_axis(product, size[a], stride);
    }
}

static mulacc_status run(const mulacc_context *context, const mulacc_conv_plan *plan,
                         const struct conv_problem *p, const mulacc_options *options,
                         mulacc_choice *choice) {
    struct gemm_problem product;
    struct gemm_plan how;
    as_product(plan, p, &product);
    mla_gemm_select(&product, &context->cpu, mla_call_threads(context, options), &how);
    choice->threads = how.scratch.threads;
    choice->workspace_bytes = mla_workspace_bytes(&how.scratch);
    choice->kernel = how.kernel->name;
    if (options) {
        TRY(mla_acquire_scratch(context, &how.scratch, options));
        mla_gemm_run(&product, &how);
        mla_release_scratch(&how.scratch);
    }
    return MULACC_OK;
}

const struct algorithm mla_conv_pointwise = {
    .name = "pointwise",
    .why_unfit = why_unfit,
    .prepare = prepare,
    .init = init,
    .parts = parts,
    .pack = pack,
    .locate = locate,
    .run = run,
};
