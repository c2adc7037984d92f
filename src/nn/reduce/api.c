/* Reductions. Few long groups are cut into chunks that the shape fixes, and then joined. */
#include "nn/axes.h"
#include "nn/call.h"
#include "nn/elementwise/elementwise.h"
#include "nn/f64_fallback.h"

struct job {
    const struct nn_kernel *kernel;
    struct reduce_problem p;
};

/* Sums again the groups of a bundle that have a bit in `careful`. */
static void redo_sums(const struct job *job, int64_t bundle, uint64_t careful) {
    for (; careful; careful &= careful - 1) {
        const int64_t index = groups_of(&job->p.groups, bundle).begin + __builtin_ctzll(careful);
        const struct group g = mla_nn_group_at(job->kernel, &job->p.groups, index);
        const double count = job->p.reduction == MULACC_REDUCE_MEAN ? (double)g.loops->count : 1;
        const float result = (float)(mla_nn_careful_sum(&g, X) / count);
        job->kernel->write(&result, 1, &g.line[OUTPUT], g.line[OUTPUT].data);
    }
}

static void reduce_range(const void *argument, struct range chunks, void *memory) {
    (void)memory;
    const struct job *job = argument;
    for (int64_t i = chunks.begin; i < chunks.end; i++) {
        const int64_t each = job->p.chunks, bundle = each == 1 ? i : i / each;
        const uint64_t careful = job->kernel->reduce(&job->p, bundle, i - bundle * each);
        if (UNLIKELY(careful))
            redo_sums(job, bundle, careful);
    }
}

static bool gives_indices(mulacc_reduction reduction) {
    return reduction == MULACC_REDUCE_ARGMAX || reduction == MULACC_REDUCE_ARGMIN;
}

mulacc_status mla_nn_reduce(struct nn_call *call, const slots tensor, mulacc_reduction reduction,
                            float *partial) {
    unsigned reduced = 0;
    for (int from_end = 0; from_end < tensor[X]->rank; from_end++)
        reduced |= (size_from_end(tensor[OUTPUT], from_end) == 1) << from_end;
    if (call->context->backend)
        return mla_nn_device_groups(call, tensor, reduced,
                                    &(struct device_groups){.function = reduction});
    struct job job = {.kernel = call->kernel, .p = {.reduction = reduction, .partial = partial}};
    struct reduce_problem *p = &job.p;
    const struct groups *g = &p->groups;
    const bool rounds = reduction == MULACC_REDUCE_SUM || reduction == MULACC_REDUCE_MEAN ||
                        reduction == REDUCE_MOMENTS;
    const bool fixed = call->reproducible && rounds;
    mla_nn_groups(tensor, reduced,
                  fixed                      ? LOGICAL_UNMERGED
                  : gives_indices(reduction) ? LOGICAL
                                             : BY_STRIDE,
                  &p->groups);
    const int64_t most_chunks = fixed ? 1 : max64(1, MOST_CHUNKS / g->bundles);
    p->chunk_steps = max64(TASK_ELEMENTS / PACKET, div_up(g->steps, most_chunks));
    p->chunks = div_up(g->steps, p->chunk_steps);
    struct scratch scratch = {.threads = 1, .shared_bytes = PARTIAL_BYTES};
    if (p->chunks > 1 && !partial) {
        TRY(mla_acquire_scratch(call->context, &scratch, NULL));
        p->partial = (float *)scratch.shared;
    }
    (void)mla_nn_share(call, g->bundles * p->chunks, min64(g->steps, p->chunk_steps) * PACKET, 0,
                       reduce_range, &job);
    for (int64_t bundle = 0; p->chunks > 1 && bundle < g->bundles; bundle++)
        redo_sums(&job, bundle, call->kernel->join_chunks(p, bundle));
    mla_release_scratch(&scratch);
    return MULACC_OK;
}

mulacc_status mulacc_reduce(const mulacc_context *context, mulacc_reduction reduction,
                            const mulacc_tensor *x, const mulacc_tensor *out,
                            const mulacc_options *options) {
    struct nn_call call;
    struct operand operand[2];
    TRY(mla_nn_begin_anywhere("reduce", context, options, &call));
    if (reduction < MULACC_REDUCE_SUM || reduction > MULACC_REDUCE_ARGMIN)
        return FAIL(MULACC_ERROR_ARGUMENT, "reduction is %d, which is no known reduction",
                    reduction);
    TRY(mla_nn_check_float("x", x, &operand[X]));
    TRY((gives_indices(reduction) ? mla_check_indices : mla_nn_check_float)("out", out,
                                                                            &operand[OUTPUT]));
    bool fits = out->rank == x->rank;
    double count = 1;
    for (int axis = 0; fits && axis < x->rank; axis++) {
        fits = out->size[axis] == 1 || out->size[axis] == x->size[axis];
        count *= out->size[axis] == 1 ? (double)x->size[axis] : 1;
    }
    if (!fits)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "out has the shape %s; it must be that of x, %s, with 1 on each axis to reduce",
                    mla_shape_text(out).text, mla_shape_text(x).text);
    if ((count == 0 && reduction != MULACC_REDUCE_SUM) ||
        (count > INT32_MAX && gives_indices(reduction)))
        return FAIL(
            MULACC_ERROR_ARGUMENT, "reducing the shape %s to %s takes %.0f elements at a time; %s",
            mla_shape_text(x).text, mla_shape_text(out).text, count,
            count == 0 ? "only a sum may take none" : "for indices they must be fewer than 2^31");
    TRY(mla_nn_check_apart(operand, 2, 1, 0));
    TRY(mla_nn_check_places(&call, operand, 2));
    if (!is_empty(&operand[X])) {
        TRY(mla_nn_reduce(&call, (slots){out, x}, reduction, NULL));
    } else if (!is_empty(&operand[OUTPUT]) && call.context->backend) {
        TRY(mla_nn_device_elementwise(&call, (slots){out}, MULACC_IDENTITY, 0, 0));
    } else if (!is_empty(&operand[OUTPUT])) {
        const mulacc_tensor zero = scalar_of(&(float){0});
        mla_nn_elementwise(&call, (slots){out, &zero},
                           &(struct elementwise_problem){.op = OP_IDENTITY});
    }
    return mla_nn_end(&call, x);
}
