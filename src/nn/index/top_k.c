/* Top-k: the greatest or least elements of each slice along an axis. */
#include "nn/call.h"

/* Selecting an element takes about as long as scanning this many. It is an estimate. */
enum { SELECTION_COST = 256 };

struct job {
    const struct nn_kernel *kernel;
    struct axes others; /* the loops over the slices */
    struct line line[SLOTS];
    int64_t n, k;
    bool smallest;
};

static void select_range(const void *argument, struct range lines, void *memory) {
    const struct job *job = argument;
    const struct line *line = job->line;
    int64_t *best = memory;
    for (int64_t i = lines.begin; i < lines.end; i++) {
        ptrdiff_t offset[SLOTS] = {0};
        axes_move(&job->others, 0, i, offset);
        const char *x = line[X].data + offset[X];
        job->kernel->top_k(&line[X], x, job->n, job->smallest, job->k, best);
        for (int64_t j = 0; j < job->k; j++) {
            _Alignas(CACHE_LINE) float value[PACKET];
            const int64_t index = ~(uint32_t)best[j];
            store_index(line[INDEX].data + offset[INDEX] + j * line[INDEX].stride, line[INDEX].type,
                        index);
            job->kernel->read(&line[X], x + index * line[X].stride, 1, value);
            job->kernel->write(value, 1, &line[OUTPUT],
                               line[OUTPUT].data + offset[OUTPUT] + j * line[OUTPUT].stride);
        }
    }
}

mulacc_status mulacc_top_k(const mulacc_context *context, const mulacc_tensor *x, int32_t axis,
                           int32_t largest, const mulacc_tensor *values,
                           const mulacc_tensor *indices, const mulacc_options *options) {
    enum { VALUES, INDICES, INPUT, OPERANDS };
    struct nn_call call;
    struct operand operand[OPERANDS];
    TRY(mla_nn_begin_on_any_device("top_k", context, options, &call));
    TRY(mla_nn_check_float("x", x, &operand[INPUT]));
    TRY(mla_nn_check_float("values", values, &operand[VALUES]));
    TRY(mla_check_indices("indices", indices, &operand[INDICES]));
    TRY(mla_nn_check_axis(&operand[INPUT], &axis));
    if (largest != 0 && largest != 1)
        return FAIL(MULACC_ERROR_ARGUMENT, "largest is %d; it must be 0 or 1", largest);
    mulacc_tensor shape = *x;
    const int64_t n = x->size[axis],
                  k = shape.size[axis] = axis < values->rank ? values->size[axis] : 1;
    TRY(mla_nn_check_shape(&operand[VALUES], &shape));
    TRY(mla_nn_check_shape(&operand[INDICES], &shape));
    if (k > n || k > MULACC_MAX_TOP_K || n > INT32_MAX)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "k is %lld and axis %d has %lld elements; k must be at most that many and at "
                    "most %d, and they fewer than 2^31",
                    (long long)k, axis, (long long)n, MULACC_MAX_TOP_K);
    TRY(mla_nn_check_overlap(operand, OPERANDS, 2, 0));
    TRY(mla_nn_check_places(&call, operand, OPERANDS));
    const slots tensor = {values, x, [INDEX] = indices};
    const unsigned along = 1U << (x->rank - 1 - axis);
    if (!is_empty(&operand[VALUES]) && call.context->backend) {
        TRY(mla_nn_device_groups(
            &call, tensor, along,
            &(struct device_groups){.function = largest ? DEVICE_GREATEST : DEVICE_LEAST,
                                    .count = k}));
    } else if (!is_empty(&operand[VALUES])) {
        struct job job = {.kernel = call.kernel, .n = n, .k = k, .smallest = !largest};
        mla_find_axes(tensor, X, along, LOGICAL, 0, &job.others);
        lines_along(tensor, &job.others.axis[0], job.line);
        mla_find_axes(tensor, X, ~along, BY_STRIDE, 0, &job.others);
        TRY(mla_nn_parallel_for(&call, job.others.count, n + SELECTION_COST * k,
                                k * (int64_t)sizeof(int64_t), select_range, &job));
    }
    return mla_nn_end(&call, x);
}
