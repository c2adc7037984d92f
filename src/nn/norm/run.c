/* Runs softmax, cross-entropy, and the layer and RMS norms, a block of slices at a time. */
#include <math.h>

#include "nn/call.h"
#include "nn/elementwise/problem.h"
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
    case CROSS_ENTROPY: /* it has a problem of its own on a device */
        break;
    }
    __builtin_unreachable();
}

static void start_job(const struct nn_call *call, const slots tensor, unsigned reduced,
                      enum normalization kind, double constant, struct job *job) {
    job->kernel = call->kernel;
    job->p.kind = kind;
    job->p.constant = constant;
    mla_nn_slices(tensor, reduced, call->reproducible ? LOGICAL_UNMERGED : BY_STRIDE,
                  &job->p.slices);
}

/* The cost of a block, in elements. */
static int64_t cost_of(const struct slices *s, int passes) {
    return passes * min64(s->steps, TASK_ELEMENTS) * PACKET;
}

mulacc_status mla_nn_normalize(struct nn_call *call, const slots tensor, unsigned reduced,
                               enum normalization kind, double constant) {
    if (call->context->backend)
        return mla_nn_device_groups(
            call, tensor, reduced,
            &(struct device_groups){.function = device_function(kind), .eps = constant});
    struct job job;
    const struct slices *s = &job.p.slices;
    start_job(call, tensor, reduced, kind, constant, &job);
    return mla_nn_parallel_for(call, s->blocks, cost_of(s, PASSES), 0, normalize_range, &job);
}

/* ---- After an addition. The two kernels take turns, so the bits are those of the two calls. ----
 */

enum {
    /* So many sums are made at a time, and are still in L1 when the norm reads them. */
    SUMS_AT_ONCE = KIB,
    /* A longer slice leaves L2 anyway, and its addition is better shared among threads. */
    LONGEST_FUSED_SLICE = 64 * KIB
};

struct adding_job {
    struct job norm;
    struct elementwise_problem addition; /* Its positions go through one slice after another. */
};

static void add_and_normalize_range(const void *argument, struct range slices, void *memory) {
    const struct adding_job *job = argument;
    const int64_t length = job->norm.p.slices.reduced.count, step = div_up(SUMS_AT_ONCE, length);
    for (int64_t first = slices.begin; first < slices.end; first += step) {
        const int64_t end = min64(slices.end, first + step);
        job->norm.kernel->elementwise(&job->addition, (struct range){first * length, end * length});
        normalize_range(&job->norm, (struct range){first, end}, memory);
    }
}

/* Puts the loops over slices outside those of one slice. They are in the order of the sum's
 * strides, as the norm's are, so the two number the slices alike. */
static void loop_by_slices(const slots addition, unsigned reduced, struct axes *axes) {
    struct axes kept;
    mla_find_axes(addition, OUTPUT, reduced, BY_STRIDE, 0, axes);
    mla_find_axes(addition, OUTPUT, ~reduced, BY_STRIDE, 0, &kept);
    if (axes->count == 1) {
        *axes = kept;
        return;
    }
    for (int i = 0; i < kept.rank && kept.count > 1; i++)
        axes->axis[axes->rank++] = kept.axis[i];
    axes->count *= kept.count;
}

mulacc_status mla_nn_add_and_normalize(struct nn_call *call, const slots addition,
                                       const slots tensor, unsigned reduced,
                                       enum normalization kind, double constant) {
    if (call->context->backend)
        return mla_nn_device_add_norm(call, addition, tensor, reduced, device_function(kind),
                                      constant);
    struct adding_job job;
    const struct slices *s = &job.norm.p.slices;
    start_job(call, tensor, reduced, kind, constant, &job.norm);
    job.addition = (struct elementwise_problem){.op = OP_ADD};
    if (s->across || s->reduced.count > LONGEST_FUSED_SLICE) {
        mla_nn_elementwise(call, addition, &job.addition);
        return mla_nn_parallel_for(call, s->blocks, cost_of(s, PASSES), 0, normalize_range,
                                   &job.norm);
    }
    loop_by_slices(addition, reduced, &job.addition.axes);
    lines_along(addition, &job.addition.axes.axis[0], job.addition.line);
    return mla_nn_parallel_for(call, s->blocks, cost_of(s, PASSES + 1), 0, add_and_normalize_range,
                               &job);
}
