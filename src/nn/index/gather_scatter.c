/* Gather and scatter: copies in which one side, the table, is reached through indices. */
#include "nn/call.h"
#include "nn/index/problem.h"

void mla_nn_indexed_views(const mulacc_tensor *table, int axis, const mulacc_tensor *indices,
                          mulacc_tensor *entries, mulacc_tensor *index_view) {
    const int rank = table->rank - 1 + indices->rank;
    *entries = (mulacc_tensor){table->data, table->type, rank, NULL, {0}, {0}};
    *index_view = (mulacc_tensor){indices->data, indices->type, rank, NULL, {0}, {0}};
    for (int i = 0; i < rank; i++) {
        const bool indexed = i >= axis && i < axis + indices->rank;
        const int own = indexed ? i - axis : i < axis ? i : i - indices->rank + 1;
        entries->size[i] = index_view->size[i] = (indexed ? indices : table)->size[own];
        (indexed ? index_view : entries)->stride[i] = (indexed ? indices : table)->stride[own];
    }
}

static mulacc_status copy_on_device(const struct nn_call *call, slots tensor, int axis,
                                    const mulacc_tensor *indices, const struct indexed_copy *p) {
    struct device_groups g = {
        .function = DEVICE_GATHER, .entries = p->size, .entry_stride = p->stride};
    if (p->table == X)
        return mla_nn_device_map(call, tensor, OUTPUT, &g);
    mulacc_tensor numbers = *tensor[INDEX];
    numbers.type = MULACC_U8;
    numbers.stride[axis] = 1;
    g.function = DEVICE_SCATTER;
    g.count = indices->size[0];
    g.count_stride = stride_of(indices, 0);
    return mla_nn_device_map(
        call, (slots){tensor[OUTPUT], tensor[X], &numbers, [INDEX] = tensor[INDEX]}, X, &g);
}

static mulacc_status copy(const mulacc_context *context, const mulacc_tensor *x, int32_t axis,
                          const mulacc_tensor *indices, const mulacc_tensor *out,
                          const mulacc_options *options, enum slot table) {
    struct nn_call call;
    struct operand operand[3];
    TRY(mla_nn_begin_on_any_device(table == X ? "gather" : "scatter", context, options, &call));
    TRY(mla_nn_check_float("x", x, &operand[X]));
    TRY(mla_nn_check_float("out", out, &operand[OUTPUT]));
    TRY(mla_check_indices("indices", indices, &operand[2]));
    TRY(mla_nn_check_axis(&operand[table], &axis));
    const mulacc_tensor *t = operand[table].tensor;
    const int rank = t->rank - 1 + indices->rank;
    if (table == OUTPUT ? indices->rank != 1 : rank > MULACC_MAX_RANK)
        return FAIL(MULACC_ERROR_ARGUMENT, "indices has the shape %s; %s",
                    mla_shape_text(indices).text,
                    table == OUTPUT ? "it must be a vector" : "the result may have at most 8 axes");

    mulacc_tensor entries, index_view;
    mla_nn_indexed_views(t, axis, indices, &entries, &index_view);
    const enum slot other = table == X ? OUTPUT : X;
    TRY(mla_nn_check_shape(&operand[other], &entries));
    TRY(mla_nn_check_overlap(operand, 3, 1, 0));
    const int64_t size = t->size[axis];
    const bool has_negatives =
        !call.context->backend && !mla_indices_lie_in(&operand[2], 0, size - 1);
    TRY(has_negatives ? mla_check_index_range(&operand[2], -size, size - 1, size, "entries")
                      : mla_nn_check_places(&call, operand, 3));
    slots tensor = {out, x, [INDEX] = &index_view};
    tensor[table] = &entries;
    const struct indexed_copy p = {table, size, stride_of(t, axis), has_negatives};
    if (!is_empty(&operand[other]) && call.context->backend)
        TRY(copy_on_device(&call, tensor, axis, indices, &p));
    else if (!is_empty(&operand[other]))
        mla_nn_indexed_copy(&call, tensor, indices, &p);
    return mla_nn_end(&call, x);
}

mulacc_status mulacc_gather(const mulacc_context *context, const mulacc_tensor *x, int32_t axis,
                            const mulacc_tensor *indices, const mulacc_tensor *out,
                            const mulacc_options *options) {
    return copy(context, x, axis, indices, out, options, X);
}

mulacc_status mulacc_scatter(const mulacc_context *context, const mulacc_tensor *x, int32_t axis,
                             const mulacc_tensor *indices, const mulacc_tensor *out,
                             const mulacc_options *options) {
    return copy(context, x, axis, indices, out, options, OUTPUT);
}
