/* Hands a product to a back end. */
#include "gemm/device.h"
#include "format/quantised.h"

#include <string.h>

#include "base/error.h"
#include "device/device.h"
#include "epilogue/validate.h"
#include "gemm/pack/device_blocks.h"
#include "gemm/validate.h"

_Static_assert((int)ONE_GROUP == (int)DEVICE_ONE_GROUP, "a problem's shift is passed on as it is");

/* A problem's batch strides are in bytes. This turns them into the units of its other strides. */
static int64_t units_of(const struct gemm_problem *p, int view) {
    return view == B ? elements_per_byte(p->type_of[B]) : 1;
}

/* Returns view `i` with the first `axes` of its batch. */
static struct device_matrix matrix_of(const struct gemm_problem *p, int i, int axes) {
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
    for (int axis = 0; axis < axes && axis < p->batch_rank; axis++)
        m.batch[axis] = p->batch_stride[axis][i] * units_of(p, i);
    return m;
}

struct device_matrix *mla_device_view(struct device_product *product, int i) {
    _Static_assert((int)DEVICE_OPERANDS == OPERANDS, "Devices lack one of the epilogue's terms.");
    struct device_operand *o = device_operand_at(product, i % OPERANDS);
    return i < SCALES ? &o->codes : i < ZEROS ? &o->scale : &o->zero;
}

void mla_describe_epilogue(const struct gemm_problem *p, struct device_product *product) {
    const struct epilogue *e = &p->epilogue;
    *product = (struct device_product){.accumulator = p->type,
                                       .activation = e->activation,
                                       .alpha = e->alpha,
                                       .beta = e->beta,
                                       .low = e->low,
                                       .high = e->high,
                                       .gated = e->gated,
                                       .reproducible = p->reproducible,
                                       .rounds_to_tf32 = p->rounds_to_tf32};
}

void mla_describe_product(const struct gemm_problem *p, uint32_t flags, int axes,
                          struct device_product *product) {
    mla_describe_epilogue(p, product);
    product->m = p->m;
    product->n = p->n;
    product->k = p->k;
    for (int axis = 0; axis < DEVICE_BATCH_AXES; axis++)
        product->batch[axis] = axis < axes && axis < p->batch_rank ? p->batch_size[axis] : 1;
    product->alpha_imaginary = p->epilogue.alpha_imaginary;
    product->beta_imaginary = p->epilogue.beta_imaginary;
    product->conjugates[0] = flags & MULACC_CONJUGATE_A;
    product->conjugates[1] = flags & MULACC_CONJUGATE_B;
    product->splits_tf32 =
        flags & MULACC_SPLIT_TF32 && p->type_of[A] == MULACC_F32 && p->type_of[B] == MULACC_F32;
    product->quantization =
        (struct device_quantization){.group_shift = p->group_shift, .has_table = p->k && p->table};
    product->a_group_shift = (int8_t)(has_fp8(p) ? p->a_group_shift : ONE_GROUP);
    if (product->quantization.has_table)
        memcpy(product->quantization.table, p->table, sizeof product->quantization.table);
    for (int i = 0; i < VIEWS; i++)
        *mla_device_view(product, i) = matrix_of(p, i, axes);
}

mulacc_status mla_check_product_places(const mulacc_context *context,
                                       const char *const names[C][NAMES],
                                       struct device_product *product) {
    for (int i = 0; i < VIEWS; i++) {
        const struct device_matrix *m = mla_device_view(product, i);
        const int which = i % OPERANDS;
        if (m->data && (product->k || which >= OUT))
            TRY(mla_check_on_device(
                context, (which < C ? names[which] : mla_term_names[which - C])[i / OPERANDS],
                m->data, m->type));
    }
    return MULACC_OK;
}

type_set mla_product_types(const struct device_product *product) {
    type_set types = 0;
    for (int i = product->k ? A : OUT; i < OPERANDS; i++)
        types |= types_of(&device_operand_at((struct device_product *)product, i)->codes);
    return types;
}

/* Moves to item `index` of the batch axes after the first `axes`, which the back end loops over. */
static void move_to_item(const struct gemm_problem *p, int axes, int64_t index,
                         struct device_product *product) {
    for (int i = 0; i < p->views; i++) {
        char *data = p->view[i].data;
        for (int64_t axis = axes, rest = index; data && axis < p->batch_rank;
             rest /= p->batch_size[axis++])
            data += rest % p->batch_size[axis] * p->batch_stride[axis][i];
        mla_device_view(product, i)->data = data;
    }
}

/* `blocks` is `b` if that is in a block format, and else NULL. */
static mulacc_status run_item(const mulacc_context *context, type_set types,
                              const struct device_product *product, const mulacc_packed *blocks,
                              const mulacc_options *options, mulacc_choice *choice) {
    if (!blocks)
        return mla_device_run(context, BACKEND_GEMM, types, product, options, choice);
    const struct device_block_product whole = {*product, mla_device_blocks(blocks)};
    return mla_device_run(context, BACKEND_BLOCK_GEMM, types, &whole, options, choice);
}

mulacc_status mla_device_gemm(const mulacc_context *context, const struct gemm_problem *p,
                              const mulacc_packed *packed, const mulacc_options *options, bool runs,
                              mulacc_choice *choice) {
    if (p->quantizes_a)
        return mla_require_cpu(context, "matrix product with MULACC_QUANTIZE_A");
    const int axes = context->backend->batch_axes;
    const bool in_blocks = blocks_of(packed) && p->k;
    if (blocks_of(packed) && p->type == MULACC_S32)
        return FAIL(MULACC_ERROR_TYPE,
                    "a holds integers and b.type is %s; a block format needs a float a",
                    packed->blocks.format->name);
    struct device_product product;
    mla_describe_product(p, options->flags, axes, &product);
    product.is_packed = packed;
    const type_set types = mla_product_types(&product);
    if (runs)
        TRY(mla_check_product_places(context, mla_gemm_rules.names, &product));
    int64_t items = 1;
    for (int axis = axes; axis < p->batch_rank; axis++)
        items *= p->batch_size[axis];

    /* Items may differ in alignment, and so in their need for workspace. The greatest need is found
     * before the first item is written. */
    *choice = (mulacc_choice){0};
    for (int64_t i = 0; i < items && (!runs || (items > 1 && options->workspace)); i++) {
        mulacc_choice own;
        move_to_item(p, axes, i, &product);
        TRY(run_item(context, types, &product, in_blocks ? packed : NULL, NULL, &own));
        *choice = own.workspace_bytes >= choice->workspace_bytes ? own : *choice;
    }
    if (runs && options->workspace && options->workspace_bytes < choice->workspace_bytes)
        return FAIL(MULACC_ERROR_ARGUMENT, "options.workspace_bytes is %llu; this call needs %llu",
                    (unsigned long long)options->workspace_bytes,
                    (unsigned long long)choice->workspace_bytes);
    for (int64_t i = 0; i < items && runs; i++) {
        move_to_item(p, axes, i, &product);
        TRY(run_item(context, types, &product, in_blocks ? packed : NULL, options, choice));
    }
    return MULACC_OK;
}
