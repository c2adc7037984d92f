/* Gather and scatter: copies in which one side, the table, is reached through indices. */
#include "base/row_major.h"
#include "format/convert.h"
#include "nn/call.h"
#include "nn/index/problem.h"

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

/* The axes of a call: the table's, with those of the indices in place of the one that they index.
 */
struct indexing {
    const mulacc_tensor *table, *indices;
    int axis;
};

/* Sets only the rank and the sizes. */
INLINE void find_shape(struct indexing in, mulacc_tensor *shape) {
    const int more = in.indices->rank - 1;
    shape->rank = in.table->rank + more;
    for (int i = 0; i < shape->rank; i++)
        shape->size[i] = i < in.axis           ? in.table->size[i]
                         : i <= in.axis + more ? in.indices->size[i - in.axis]
                                               : in.table->size[i - more];
}

void mla_nn_indexed_views(const mulacc_tensor *table, int axis, const mulacc_tensor *indices,
                          mulacc_tensor *entries, mulacc_tensor *index_view) {
    *entries = (mulacc_tensor){.data = table->data, .type = table->type};
    *index_view = (mulacc_tensor){.data = indices->data, .type = indices->type};
    find_shape((struct indexing){table, indices, axis}, entries);
    find_shape((struct indexing){table, indices, axis}, index_view);
    for (int i = 0; i < table->rank; i++)
        if (i != axis)
            entries->stride[i < axis ? i : i + indices->rank - 1] = table->stride[i];
    for (int i = 0; i < indices->rank; i++)
        index_view->stride[axis + i] = indices->stride[i];
}

static mulacc_status run(struct nn_call *call, struct indexing in, const mulacc_tensor *other,
                         enum slot table, bool has_negatives) {
    const struct indexed_copy p = {table, in.table->size[in.axis], stride_of(in.table, in.axis),
                                   has_negatives};
    if (!call->context->backend &&
        mla_nn_row_major_copy(call, in.table, in.axis, in.indices, other, &p))
        return MULACC_OK;
    mulacc_tensor entries, index_view;
    mla_nn_indexed_views(in.table, in.axis, in.indices, &entries, &index_view);
    slots tensor = {other, other, [INDEX] = &index_view};
    tensor[table] = &entries;
    if (call->context->backend)
        return copy_on_device(call, tensor, in.axis, in.indices, &p);
    mla_nn_indexed_copy(call, tensor, in.indices, &p);
    return MULACC_OK;
}

/* Strided entries are moved singly, where a whole table is transposed or picked from by vectors. So
 * a gather that takes each entry about once first copies a table of up to this estimate. */
enum { LARGEST_COPIED_TABLE = 4 * MIB };

/* Gathers from such a copy if that pays and there is memory for it, and says whether it has. */
static bool gather_from_copy(struct nn_call *call, struct indexing in, const struct operand *x,
                             const mulacc_tensor *out, bool has_negatives) {
    const int last = in.table->rank - 1;
    if (in.axis == last || in.table->stride[last] == 1 || in.table->size[last] == 1 ||
        call->context->backend || !row_major_elements(out) ||
        row_major_elements(in.indices) < in.table->size[in.axis])
        return false;
    mulacc_tensor dense = *in.table;
    dense.type = out->type;
    int64_t count = 1;
    for (int axis = last; axis >= 0; count *= dense.size[axis--])
        dense.stride[axis] = count;
    const int64_t bytes = count * type_bytes(dense.type);
    struct scratch scratch = {.threads = 1, .shared_bytes = round_up(bytes, CACHE_LINE)};
    if (bytes > LARGEST_COPIED_TABLE || mla_acquire_scratch(call->context, &scratch, NULL))
        return false;
    dense.data = scratch.shared;
    const struct operand copied = {"x", &dense, (uintptr_t)dense.data,
                                   (uintptr_t)dense.data + bytes};
    (void)mla_convert(call->context, &(struct quantised){.part = {*x}, .group_from_end = -1},
                      &(struct quantised){.part = {copied}, .group_from_end = -1});
    (void)run(call, (struct indexing){&dense, in.indices, in.axis}, out, X, has_negatives);
    mla_release_scratch(&scratch);
    return true;
}

mulacc_status mla_nn_check_entries(const struct nn_call *call, const struct operand *indices,
                                   int64_t size, bool *has_negatives) {
    const mulacc_tensor *t = indices->tensor;
    const int64_t count = row_major_elements(t);
    *has_negatives = count && size ? !call->kernel->are_below(t->data, t->type, count, size)
                                   : !mla_indices_lie_in(indices, 0, size - 1);
    return *has_negatives ? mla_check_index_range(indices, -size, size - 1, size, "entries")
                          : MULACC_OK;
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
    const struct indexing in = {operand[table].tensor, indices, axis};
    if (table == OUTPUT ? indices->rank != 1 : x->rank - 1 + indices->rank > MULACC_MAX_RANK)
        return FAIL(MULACC_ERROR_ARGUMENT, "indices has the shape %s; %s",
                    mla_shape_text(indices).text,
                    table == OUTPUT ? "it must be a vector" : "the result may have at most 8 axes");
    const struct operand *other = &operand[table == X ? OUTPUT : X];
    mulacc_tensor shape;
    find_shape(in, &shape);
    TRY(mla_nn_check_shape(other, &shape));
    TRY(mla_nn_check_overlap(operand, 3, 1, 0));
    const int64_t size = in.table->size[axis];
    bool has_negatives = false;
    TRY(call.context->backend ? mla_nn_check_places(&call, operand, 3)
                              : mla_nn_check_entries(&call, &operand[2], size, &has_negatives));
    if (!is_empty(other) &&
        !(table == X && gather_from_copy(&call, in, &operand[X], out, has_negatives)))
        TRY(run(&call, in, other->tensor, table, has_negatives));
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
