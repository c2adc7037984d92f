/* Runs a reduction. A few long blocks are cut into chunks, whose results are then merged. */
#include "nn/call.h"
#include "nn/f64_fallback.h"
#include "nn/reduce/problem.h"

struct job {
    const struct nn_kernel *kernel;
    struct reduce_problem p;
};

/* Sums again, in f64, the slices of a block that have a bit in `needs_f64`. */
static void redo_sums(const struct job *job, int64_t block, uint64_t needs_f64) {
    for (; needs_f64; needs_f64 &= needs_f64 - 1) {
        const int64_t index =
            slices_of_block(&job->p.slices, block).begin + __builtin_ctzll(needs_f64);
        const struct slice s = mla_nn_slice_at(job->kernel, &job->p.slices, index);
        const double count = job->p.reduction == REDUCE_MEAN ? (double)s.loops->count : 1;
        const float result = (float)(mla_nn_f64_sum(&s, X) / count);
        job->kernel->write(&result, 1, &s.line[OUTPUT], s.line[OUTPUT].data);
    }
}

static void reduce_range(const void *argument, struct range chunks, void *memory) {
    (void)memory;
    const struct job *job = argument;
    for (int64_t i = chunks.begin; i < chunks.end; i++) {
        const int64_t each = job->p.chunks, block = each == 1 ? i : i / each;
        const uint64_t needs_f64 = job->kernel->reduce(&job->p, block, i - block * each);
        if (UNLIKELY(needs_f64))
            redo_sums(job, block, needs_f64);
    }
}

/* The order in which a slice's elements must be taken. */
static enum axis_order order_for(enum reduction reduction, bool reproducible) {
    switch (reduction) {
    case REDUCE_SUM:
    case REDUCE_MEAN:
    case REDUCE_MOMENTS: /* these round, so the order decides their bits */
        return reproducible ? LOGICAL_UNMERGED : BY_STRIDE;
    case REDUCE_MAX:
    case REDUCE_MIN:
        return BY_STRIDE;
    case REDUCE_ARGMAX:
    case REDUCE_ARGMIN: /* these count positions in row-major order */
        return LOGICAL;
    }
    __builtin_unreachable();
}

mulacc_status mla_nn_reduce(struct nn_call *call, const slots tensor, enum reduction reduction,
                            float *partial) {
    unsigned reduced = 0;
    for (int from_end = 0; from_end < tensor[X]->rank; from_end++)
        reduced |= (size_from_end(tensor[OUTPUT], from_end) == 1) << from_end;
    if (call->context->backend)
        return mla_nn_device_groups(call, tensor, reduced,
                                    &(struct device_groups){.function = reduction});
    struct job job = {.kernel = call->kernel, .p = {.reduction = reduction, .partial = partial}};
    struct reduce_problem *p = &job.p;
    const struct slices *s = &p->slices;
    const enum axis_order order = order_for(reduction, call->reproducible);
    mla_nn_slices(tensor, reduced, order, &p->slices);
    /* The cuts depend on the number of blocks, on which a reproducible sum must not. */
    const int64_t most_chunks = order == LOGICAL_UNMERGED ? 1 : max64(1, MOST_CHUNKS / s->blocks);
    p->chunk_steps = max64(TASK_ELEMENTS / PACKET, div_up(s->steps, most_chunks));
    p->chunks = div_up(s->steps, p->chunk_steps);
    struct scratch scratch = {.threads = 1, .shared_bytes = PARTIAL_BYTES};
    if (p->chunks > 1 && !partial) {
        TRY(mla_acquire_scratch(call->context, &scratch, NULL));
        p->partial = (float *)scratch.shared;
    }
    (void)mla_nn_parallel_for(call, s->blocks * p->chunks, min64(s->steps, p->chunk_steps) * PACKET,
                              0, reduce_range, &job);
    for (int64_t block = 0; p->chunks > 1 && block < s->blocks; block++)
        redo_sums(&job, block, call->kernel->merge_chunks(p, block));
    mla_release_scratch(&scratch);
    return MULACC_OK;
}
