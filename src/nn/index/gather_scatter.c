/* Gather and scatter: copies in which one side, the table, is reached through indices. */
#include "nn/call.h"

/* Starting a row takes about as long as copying this many elements. It is an estimate. */
enum { ROW_COST = 64 };

struct job {
    const struct conversion_kernel *kernel;
    struct axes axes;
    struct line line[SLOTS];
    enum slot table;  /* X for a gather, and OUTPUT for a scatter */
    int64_t size;     /* of the table's indexed axis */
    ptrdiff_t stride; /* along that axis */
};

/* Copies a row in runs of n elements that have the same index. `bytes` is the size of a run if
 * memcpy can move it, and 0 if it needs converting or is strided. */
INLINE void copy_row(const struct job *job, const ptrdiff_t offset[SLOTS], int64_t n,
                     size_t bytes) {
    const struct line x = job->line[X], out = job->line[OUTPUT], index_view = job->line[INDEX];
    const ptrdiff_t x_step = job->table == X ? job->stride : 0, out_step = job->stride - x_step;
    for (int64_t i = 0, length = job->axes.axis[0].size, size = job->size; i < length; i += n) {
        int64_t index =
            load_index(index_view.data + offset[INDEX] + i * index_view.stride, index_view.type);
        index += index < 0 ? size : 0;
        char *from = x.data + offset[X] + i * x.stride + index * x_step;
        char *to = out.data + offset[OUTPUT] + i * out.stride + index * out_step;
        if (bytes)
            memcpy(to, from, bytes);
        else
            job->kernel->convert(&(struct run){.codes = {from, x.stride, x.type, false}}, n,
                                 &(struct run){.codes = {to, out.stride, out.type, false}}, false);
    }
}

static void copy_rows(const void *argument, struct range rows, void *memory) {
    (void)memory;
    const struct job *job = argument;
    const struct line *x = &job->line[X], *out = &job->line[OUTPUT];
    const int64_t n = job->line[INDEX].stride || !out->stride ? 1 : job->axes.axis[0].size;
    const bool plain = x->type == out->type &&
                       (n == 1 || (x->stride == type_bytes(x->type) && out->stride == x->stride));
    const int64_t bytes = plain ? n * type_bytes(x->type) : 0;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        ptrdiff_t offset[SLOTS] = {0};
        axes_move(&job->axes, 1, row, offset);
        if (bytes == 4)
            copy_row(job, offset, n, 4);
        else if (bytes == 2)
            copy_row(job, offset, n, 2);
        else
            copy_row(job, offset, n, bytes);
    }
}

/* Whether the indices of a vector certainly differ, so that tasks may write in any order. */
static bool ascends(const mulacc_tensor *indices) {
    for (int64_t i = 0, last = -1, index; i < indices->size[0]; i++, last = index)
        if ((index = load_index((char *)indices->data + i * stride_of(indices, 0),
                                indices->type)) <= last)
            return false;
    return true;
}

static void copy_on_cpu(struct nn_call *call, const slots tensor, const mulacc_tensor *indices,
                        struct job *job) {
    job->kernel = mla_conversion_kernel(call->context->cpu.features);
    mla_find_axes(tensor, job->table == X ? OUTPUT : X, ALL_AXES, BY_STRIDE, 0, &job->axes);
    lines_along(tensor, &job->axes.axis[0], job->line);
    const int64_t length = job->axes.axis[0].size, rows = job->axes.count / length;
    if (job->table == X || ascends(indices))
        (void)mla_nn_parallel_for(call, rows, length + ROW_COST, 0, copy_rows, job);
    else /* in order, so that the last of equal indices wins */
        copy_rows(job, (struct range){0, rows}, NULL);
}

static mulacc_status copy_on_device(const struct nn_call *call, slots tensor, int axis,
                                    const mulacc_tensor *indices, const struct job *job) {
    struct device_groups g = {
        .function = DEVICE_GATHER, .entries = job->size, .entry_stride = job->stride};
    if (job->table == X)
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

    /* Views of the table and of the indices with the shape of the other side. */
    mulacc_tensor entries = {t->data, t->type, rank, NULL, {0}, {0}}, index_view = entries;
    index_view.data = indices->data;
    index_view.type = indices->type;
    for (int i = 0; i < rank; i++) {
        const bool indexed = i >= axis && i < axis + indices->rank;
        const int own = indexed ? i - axis : i < axis ? i : i - indices->rank + 1;
        entries.size[i] = index_view.size[i] = (indexed ? indices : t)->size[own];
        (indexed ? &index_view : &entries)->stride[i] = (indexed ? indices : t)->stride[own];
    }
    const enum slot other = table == X ? OUTPUT : X;
    TRY(mla_nn_check_shape(&operand[other], &entries));
    TRY(mla_nn_check_overlap(operand, 3, 1, 0));
    const int64_t size = t->size[axis];
    TRY(call.context->backend
            ? mla_nn_check_places(&call, operand, 3)
            : mla_check_index_range(&operand[2], -size, size - 1, size, "entries"));
    slots tensor = {out, x, [INDEX] = &index_view};
    tensor[table] = &entries;
    struct job job = {.table = table, .size = size, .stride = stride_of(t, axis)};
    if (!is_empty(&operand[other]) && call.context->backend)
        TRY(copy_on_device(&call, tensor, axis, indices, &job));
    else if (!is_empty(&operand[other]))
        copy_on_cpu(&call, tensor, indices, &job);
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
