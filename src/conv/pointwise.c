/* Restates a 1 x 1 convolution as a product of pixels and packed weights. */
#include "conv/pointwise.h"

#include "conv/box.h"

static const char *misfit(const mulacc_conv_plan *plan) {
    const struct geometry *g = &plan->geometry;
    bool fits = g->groups == 1 && taps_of(g->axis) == 1;
    for (int i = 0; i < g->rank - 2; i++)
        fits &= g->params.stride[i] == 1 && !g->params.pad_before[i] && !g->params.pad_after[i] &&
                (g->params.dilation[i] == 1 || !g->params.transposed);
    return fits ? NULL : "the kernel and strides must be 1, with one group and no padding";
}

/* 16-bit weights that no instruction multiplies are widened now, and not in each call. */
static void prepare(mulacc_conv_plan *plan, uint32_t features) {
    const struct gemm_kernel *words = mla_conv_word_kernel(plan, features);
    plan->matrix = (mulacc_packed){.tensor.size = {plan->geometry.cg, plan->geometry.kg},
                                   .kernel = find_kernel(features, plan->real->gemm->type, false),
                                   .type = words ? plan->w.type : plan->real->gemm->type,
                                   .has_scales = plan->has_scales,
                                   .has_zeros = plan->has_zeros};
    plan->tap_bytes = mla_lay_out_packed(&plan->matrix, 0, false, NULL);
}

static int64_t parts(const mulacc_conv_plan *plan) {
    return div_up(plan->geometry.kg, plan->real->gemm->nr);
}

/* Of reals. */
static void pack(const mulacc_conv_plan *plan, const struct filter *w, const struct axis *axis,
                 int64_t part, char *to) {
    const int64_t nr = plan->real->gemm->nr;
    const struct view strips = plan->matrix.micropanels.words;
    const struct filter from = filter_at(*w, 0, part * nr);
    mla_conv_move_filter(plan, &from, axis, plan->geometry.cg,
                         min64(nr, plan->geometry.kg - part * nr), to + part * strips.column, 0,
                         strips.row);
}

int mla_conv_pack_narrow_matrix(const mulacc_conv_plan *plan, const struct filter *w,
                                const mulacc_context *context) {
    const struct operand_block source = {
        .codes = {w->data, w->in, w->out},
        .zero = {plan->has_zeros ? (char *)plan->zeros : NULL, 0, sizeof(float)},
        .type = w->type,
        .zero_type = MULACC_F32};
    return mla_fill_packed(&plan->matrix, &source, context);
}

void mla_conv_as_product(const mulacc_conv_plan *plan, const struct conv_problem *p,
                         struct gemm_problem *product) {
    const int64_t size[AXES] = {p->axis[BATCH].out, p->axis[DEPTH].out, p->axis[HEIGHT].out,
                                p->axis[WIDTH].out};
    const struct pixel_run run = mla_conv_pixel_run(p->image, p->kind->views, size);
    *product = *p->kind;
    product->m = run.length;
    product->n = p->kg;
    product->k = p->cg;
    product->packed = &plan->matrix;
    product->type_of[B] = plan->matrix.type;
    product->batch = 1;
    product->batch_rank = 0;
    for (int i = 0; i < product->views; i++)
        product->view[i] =
            (struct view){p->image[i].data, p->image[i].step[run.axis], p->image[i].channel};
    product->view[B] = plan->matrix.micropanels.words;
    for (int a = run.outer - 1; a >= 0; a--) {
        for (int i = 0; i < product->views; i++)
            product->batch_stride[product->batch_rank][i] = p->image[i].step[a];
        product->batch_size[product->batch_rank++] = size[a];
        product->batch *= size[a];
    }
}

const struct algorithm mla_conv_pointwise = {"pointwise", misfit, prepare, parts, pack, NULL, NULL};
