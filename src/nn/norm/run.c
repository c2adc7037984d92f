/* Runs softmax, cross-entropy, and the layer and RMS norms, a block of slices at a time. */
#include <math.h>

#include "nn/call.h"
#include "nn/f64_fallback.h"
#include "nn/norm/problem.h"

/* A kernel goes through a block up to this many times: twice for statistics, once for results. */
enum { PASSES = 3 };

struct job {
    const struct nn_kernel *kernel;
    struct normalize_problem p;
};

static void norm_in_f64(const struct job *job, int64_t index) {
    ASSUME(job->p.kind == LAYER_NORM || job->p.kind == RMS_NORM);
    const struct slice s = mla_nn_slice_at(job->kernel, &job->p.slices, index);
    const double count = (double)s.loops->count;
    const double mean = job->p.kind == LAYER_NORM ? mla_nn_f64_sum(&s, X) / count : 0;
    const double variance = mla_nn_f64_moment(&s, mean, false) / count;
    mla_nn_f64_affine(
        &s, (struct affine){.center = mean, .scale = 1 / sqrt(variance + job->p.constant)});
}

/* The slices between those that need f64 go back to the kernel, so that they keep their bits. */
static void redo_block(const struct job *job, struct range slices, uint64_t needs_f64) {
    for (int64_t i = slices.begin, first = i; i <= slices.end; i++, needs_f64 >>= 1) {
        if (i < slices.end && !(needs_f64 & 1))
            continue;
        if (first < i)
            job->kernel->normalize(&job->p, (struct range){first, i});
        if (i < slices.end)
            norm_in_f64(job, i);
        first = i + 1;
    }
}

static void normalize_range(const void *argument, struct range blocks, void *memory) {
    (void)memory;
    const struct job *job = argument;
    for (int64_t block = blocks.begin; block < blocks.end; block++) {
        const struct range slices = slices_of_block(&job->p.slices, block);
        const uint64_t needs_f64 = job->kernel->normalize(&job->p, slices);
        if (UNLIKELY(needs_f64))
            redo_block(job, slices, needs_f64);
    }
}

static int32_t device_function(enum normalization kind) {
    switch (kind) {
    case SOFTMAX:
        return DEVICE_SOFTMAX;
    case LOG_SOFTMAX:
        return DEVICE_LOG_SOFTMAX;
    case LAYER_NORM:
        return DEVICE_LAYER_NORM;
    case RMS_NORM:
        return DEVICE_RMS_NORM;
    case CROSS_ENTROPY: /* mla_nn_begin has refused it on a device */
        break;
    }
    __builtin_unreachable();
}

mulacc_status mla_nn_normalize(struct nn_call *call, const slots tensor, unsigned reduced,
                               enum normalization kind, double constant) {
    if (call->context->backend)
        return mla_nn_device_groups(
            call, tensor, reduced,
            &(struct device_groups){.function = device_function(kind), .eps = constant});
    struct job job = {.kernel = call->kernel, .p = {.kind = kind, .constant = constant}};
    const struct slices *s = &job.p.slices;
    mla_nn_slices(tensor, reduced, call->reproducible ? LOGICAL_UNMERGED : BY_STRIDE,
                  &job.p.slices);
    return mla_nn_parallel_for(call, s->blocks, PASSES * min64(s->steps, TASK_ELEMENTS) * PACKET, 0,
                               normalize_range, &job);
}
