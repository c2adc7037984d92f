/* Hands a product to a GPU. */
#include "gemm/device.h"

#include <string.h>

#include "base/error.h"
#include "device/device.h"
#include "gemm/pack/packed.h"
#include "gemm/validate.h"

/* What a step along a batch axis is in the units of the other strides. */
static int64_t units_of(const struct gemm_problem *p, int view) {
    return view == B ? elements_per_byte(p->type_of[B]) : 1;
}

static struct device_matrix matrix_of(const struct gemm_problem *p, int i) {
    if (i >= p->views || !p->view[i].data)
        return (struct device_matrix){0};
    const int which = i % OPERANDS;
    const bool one_row = (which == B ? p->k : p->m) == 1,
               one_column = (which == A ? p->k : p->n) == 1;
    struct device_matrix m = {p->view[i].data,
                              i > OUT && one_row ? 0 : p->view[i].row,
                              i > OUT && one_column ? 0 : p->view[i].column,
                              {0},
                              p->type_of[i]};
    for (int axis = 0; axis < 2 && axis < p->batch_rank; axis++)
        m.batch[axis] = p->batch_stride[axis][i] * units_of(p, i);
    return m;
}

struct device_matrix *mla_device_view(struct device_product *product, int i) {
    struct device_operand *const operand[] = {&product->a, &product->b,    &product->out,
                                              &product->c, &product->bias, &product->addend};
    struct device_operand *o = operand[i % OPERANDS];
    return i < SCALES ? &o->codes : i < ZEROS ? &o->scale : &o->zero;
}

void mla_describe_sums(const struct gemm_problem *p, struct device_product *product) {
    const struct epilogue *e = &p->epilogue;
    *product = (struct device_product){.sums = p->type,
                                       .activation = e->activation,
                                       .alpha = e->alpha,
                                       .beta = e->beta,
                                       .low = e->low,
                                       .high = e->high,
                                       .reproducible = p->reproducible,
                                       .rounds_to_tf32 = p->rounds_to_tf32};
}

static void describe(const struct gemm_problem *p, uint32_t flags, struct device_product *product) {
    mla_describe_sums(p, product);
    product->m = p->m;
    product->n = p->n;
    product->k = p->k;
    for (int axis = 0; axis < 2; axis++)
        product->batch[axis] = axis < p->batch_rank ? p->batch_size[axis] : 1;
    product->splits_tf32 =
        flags & MULACC_SPLIT_TF32 && p->type_of[A] == MULACC_F32 && p->type_of[B] == MULACC_F32;
    product->coding =
        (struct device_coding){.group_shift = p->group_shift, .has_table = p->k && p->table};
    if (product->coding.has_table)
        memcpy(product->coding.table, p->table, sizeof product->coding.table);
    for (int i = 0; i < VIEWS; i++)
        *mla_device_view(product, i) = matrix_of(p, i);
}

mulacc_status mla_check_product_places(const mulacc_context *context,
                                       const char *const names[C][NAMES],
                                       struct device_product *product) {
    static const char *const terms[][NAMES] = {
        PART_NAMES("epilogue.c"), PART_NAMES("epilogue.bias"), PART_NAMES("epilogue.addend")};
    for (int i = 0; i < VIEWS; i++) {
        const struct device_matrix *m = mla_device_view(product, i);
        const int which = i % OPERANDS;
        if (m->data && (product->k || which >= OUT))
            TRY(mla_check_on_device(context,
                                    (which < C ? names[which] : terms[which - C])[i / OPERANDS],
                                    m->data, m->type));
    }
    return MULACC_OK;
}

/* The plug-in takes two batch axes. This moves to item `index` of any others. */
static void move_to_item(const struct gemm_problem *p, int64_t index,
                         struct device_product *product) {
    for (int i = 0; i < p->views; i++) {
        char *data = p->view[i].data;
        for (int64_t axis = 2, rest = index; data && axis < p->batch_rank;
             rest /= p->batch_size[axis++])
            data += rest % p->batch_size[axis] * p->batch_stride[axis][i];
        mla_device_view(product, i)->data = data;
    }
}

mulacc_status mla_device_gemm(const mulacc_context *context, const struct gemm_problem *p,
                              const mulacc_options *options, bool runs, mulacc_choice *choice) {
    if (is_complex(p->type))
        return FAIL(MULACC_ERROR_UNSUPPORTED, "a.type is %s; complex products run only on the CPU",
                    type_name(p->type));
    if (p->quantizes_a)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "options.flags has MULACC_QUANTIZE_A, which only the CPU offers");
    const struct device_call call = device_call_with(context, options);
    struct device_product product;
    describe(p, options->flags, &product);
    if (runs)
        TRY(mla_check_product_places(context, mla_gemm_rules.names, &product));
    const int64_t items = p->batch / product.batch[0] / product.batch[1];

    /* Items may differ in alignment, and so in their need for
     * workspace. It is found before the first one is written. */
    *choice = (mulacc_choice){0};
    for (int64_t i = 0; i < items && (!runs || (items > 1 && options->workspace)); i++) {
        mulacc_choice own;
        move_to_item(p, i, &product);
        TRY(context->backend->gemm(&call, &product, false, &own));
        *choice = own.workspace_bytes >= choice->workspace_bytes ? own : *choice;
    }
    if (runs && options->workspace && options->workspace_bytes < choice->workspace_bytes)
        return FAIL(MULACC_ERROR_ARGUMENT, "options.workspace_bytes is %llu; this call needs %llu",
                    (unsigned long long)options->workspace_bytes,
                    (unsigned long long)choice->workspace_bytes);
    for (int64_t i = 0; i < items && runs; i++) {
        move_to_item(p, i, &product);
        TRY(context->backend->gemm(&call, &product, true, choice));
    }
    return MULACC_OK;
}
