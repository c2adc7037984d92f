/* Runs softmax, cross-entropy, and the layer and RMS norms, a block of slices at a time. */
#include <math.h>

#include "nn/call.h"
#include "nn/elementwise/problem.h"
#include "nn/f64_fallback.h"
#include "nn/norm/problem.h"

struct job {
    struct normalize_problem p; /* It is first, so that its address is that of the job. */
    const struct nn_kernel *kernel;
};

static void norm_in_f64(const struct normalize_problem *p, int64_t slice) {
    ASSUME(p->kind == LAYER_NORM || p->kind == RMS_NORM);
    const struct slice s = mla_nn_slice_at(((const struct job *)p)->kernel, &p->slices, slice);
    const double count = (double)s.loops->count;
    const double mean = p->kind == LAYER_NORM ? mla_nn_f64_sum(&s, X) / count : 0;
    const double variance = mla_nn_f64_moment(&s, mean, false) / count;
    mla_nn_f64_affine(&s,
                      (struct affine){.center = mean, .scale = 1 / sqrt(variance + p->constant)});
}

static void normalize_blocks(const void *argument, struct range blocks, void *memory) {
    (void)memory;
    const struct job *job = argument;
    job->kernel->normalize(&job->p, mla_nn_slices_of(&job->p.slices, blocks));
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

static enum slice_work work_of(enum normalization kind) {
    return kind == LAYER_NORM || kind == RMS_NORM ? NORMING : EXPONENTIATING;
}

static void start_job(const struct nn_call *call, const slots tensor, unsigned reduced,
                      enum normalization kind, double constant, struct job *job) {
    job->kernel = call->kernel;
    job->p.kind = kind;
    job->p.constant = constant;
    job->p.redo = norm_in_f64;
    mla_nn_slices(tensor, reduced, call->reproducible ? LOGICAL_UNMERGED : BY_STRIDE, work_of(kind),
                  &job->p.slices);
}

static int64_t block_cost(const struct job *job) {
    return mla_nn_tiles_cost(&job->p.slices, job->p.slices.tiles, work_of(job->p.kind));
}

static mulacc_status run_job(struct nn_call *call, const struct job *job) {
    return mla_nn_parallel_for(call, job->p.slices.blocks, block_cost(job), 0, normalize_blocks,
                               job);
}

mulacc_status mla_nn_normalize(struct nn_call *call, const slots tensor, unsigned reduced,
                               enum normalization kind, double constant) {
    if (call->context->backend)
        return mla_nn_device_groups(
            call, tensor, reduced,
            &(struct device_groups){.function = device_function(kind), .eps = constant});
    struct job job;
    start_job(call, tensor, reduced, kind, constant, &job);
    return run_job(call, &job);
}

mulacc_status mla_nn_cross_entropy(struct nn_call *call, const slots tensor, unsigned reduced,
                                   const struct target *target) {
    struct job job;
    start_job(call, tensor, reduced, CROSS_ENTROPY, 0, &job);
    job.p.target = target;
    return run_job(call, &job);
}

/* ---- After an addition. The two kernels take turns, so the bits are those of the two calls. ----
 */

/* A longer slice leaves L2 anyway, and its addition is better shared among threads. */
enum { LONGEST_FUSED_SLICE = 64 * KIB };

struct adding_job {
    struct job norm;
    struct elementwise_problem addition; /* The rows of its tiles are the slices. */
};

/* A band is the tiles of the addition that lie side by side. Their sums are still in the cache when
 * the norm reads them. */
static void add_and_normalize_bands(const void *argument, struct range bands, void *memory) {
    (void)memory;
    const struct adding_job *job = argument;
    const struct tiling *t = &job->addition.tiling;
    const struct nn_kernel *kernel = job->norm.kernel;
    const int64_t across = t->axes.axis[0].size, step = div_up(job->norm.p.slices.width, t->rows);
    for (int64_t first = bands.begin; first < bands.end; first += step) {
        const int64_t end = min64(bands.end, first + step);
        kernel->elementwise(&job->addition, (struct range){first * across, end * across});
        kernel->normalize(&job->norm.p,
                          (struct range){first * t->rows, min64(t->row.size, end * t->rows)});
    }
}

/* Gives the addition one loop along the slices and one over them, if that can be done. */
static bool loop_by_slices(const slots addition, unsigned reduced, struct axes *axes) {
    struct axes kept;
    mla_find_axes(addition, OUTPUT, reduced, BY_STRIDE, 0, axes);
    mla_find_axes(addition, OUTPUT, ~reduced, BY_STRIDE, 0, &kept);
    if (axes->rank > 1 || kept.rank > 1)
        return false;
    axes->axis[axes->rank++] = kept.axis[0];
    return true;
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
    const struct tiling *t = &job.addition.tiling;
    if (s->across || s->reduced.count > LONGEST_FUSED_SLICE || s->kept.rank > 1 ||
        !loop_by_slices(addition, reduced, &job.addition.tiling.axes)) {
        mla_nn_elementwise(call, addition, &job.addition);
        return run_job(call, &job.norm);
    }
    mla_nn_plan_elementwise(addition, &job.addition);
    const int64_t cost = t->rows * (block_cost(&job.norm) / s->width + s->reduced.count);
    return mla_nn_parallel_for(call, t->axes.axis[1].size, cost, 0, add_and_normalize_bands, &job);
}
