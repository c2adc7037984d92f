/* The exported gradients of softmax and log-softmax. */
#include "nn/training/call.h"
#include "nn/training/slice_gradient.h"

struct job {
    struct slice_gradient_problem p;
    const struct training_kernel *kernel;
};

static void run_blocks(const void *argument, struct range blocks, void *memory) {
    (void)memory;
    const struct job *job = argument;
    job->kernel->slice_gradient(&job->p, mla_nn_slices_of(&job->p.slices, blocks), NULL);
}

static mulacc_status gradient(const mulacc_context *context, const mulacc_tensor *y,
                              const mulacc_tensor *dy, int32_t axis, const mulacc_tensor *dx,
                              const mulacc_options *options, enum slice_gradient kind) {
    struct nn_call call;
    struct operand operand[3];
    const bool is_log = kind == OF_LOG_SOFTMAX;
    TRY(mla_nn_begin(is_log ? "log_softmax_gradient" : "softmax_gradient", context, options,
                     &call));
    TRY(mla_nn_check_float("y", y, &operand[X]));
    TRY(mla_nn_check_float("dy", dy, &operand[Y]));
    TRY(mla_nn_check_float("dx", dx, &operand[OUTPUT]));
    TRY(mla_nn_check_axis(&operand[X], &axis));
    TRY(mla_nn_check_shape(&operand[Y], y));
    TRY(mla_nn_check_shape(&operand[OUTPUT], y));
    TRY(mla_nn_check_overlap(operand, 3, 1, 2));
    if (is_empty(&operand[X]))
        return mla_nn_end(&call, y);
    struct job job;
    const struct slices *s = &job.p.slices;
    const enum slice_work work = is_log ? EXPONENTIATING : NORMING;
    job.kernel = mla_training_kernel(call.kernel);
    job.p.kind = kind;
    mla_nn_slices((slots){dx, y, dy}, 1U << (y->rank - 1 - axis),
                  call.reproducible ? LOGICAL_UNMERGED : BY_STRIDE, NORMING, &job.p.slices);
    TRY(mla_nn_parallel_for(&call, s->blocks, mla_nn_tiles_cost(s, s->tiles, work), 0, run_blocks,
                            &job));
    return mla_nn_end(&call, y);
}

mulacc_status mulacc_softmax_gradient(const mulacc_context *context, const mulacc_tensor *y,
                                      const mulacc_tensor *dy, int32_t axis,
                                      const mulacc_tensor *dx, const mulacc_options *options) {
    return gradient(context, y, dy, axis, dx, options, OF_SOFTMAX);
}

mulacc_status mulacc_log_softmax_gradient(const mulacc_context *context, const mulacc_tensor *y,
                                          const mulacc_tensor *dy, int32_t axis,
                                          const mulacc_tensor *dx, const mulacc_options *options) {
    return gradient(context, y, dy, axis, dx, options, OF_LOG_SOFTMAX);
}
