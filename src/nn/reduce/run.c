/* Runs a reduction. A few long blocks are cut into chunks, whose results are then merged. */
#include "nn/call.h"
#include "nn/f64_fallback.h"
#include "nn/reduce/problem.h"

/* Each chunk of spread slices also folds their parts, which takes as long as a few rows. */
enum { LEAST_SPREAD_CHUNK = 2 * LEAST_CHUNK };

struct job {
    struct reduce_problem p; /* It is first, so that its address is that of the job. */
    const struct nn_kernel *kernel;
};

static void sum_in_f64(const struct reduce_problem *p, int64_t slice) {
    const struct nn_kernel *kernel = ((const struct job *)p)->kernel;
    const struct slice s = mla_nn_slice_at(kernel, &p->slices, slice);
    const double count = p->reduction == REDUCE_MEAN ? (double)s.loops->count : 1;
    const float result = (float)(mla_nn_f64_sum(&s, X) / count);
    kernel->write(&result, 1, &s.line[OUTPUT], s.line[OUTPUT].data);
}

static void reduce_blocks(const void *argument, struct range blocks, void *memory) {
    (void)memory;
    const struct job *job = argument;
    job->kernel->reduce(&job->p, mla_nn_slices_of(&job->p.slices, blocks), 0);
}

/* Across slices the blocks go fastest, which follows the order of memory. */
static void reduce_chunks(const void *argument, struct range chunks, void *memory) {
    (void)memory;
    const struct job *job = argument;
    const struct slices *s = &job->p.slices;
    for (int64_t i = chunks.begin; i < chunks.end; i++) {
        const int64_t block = s->across ? i % s->blocks : i / job->p.chunks;
        job->kernel->reduce(&job->p, mla_nn_slices_of(s, (struct range){block, block + 1}),
                            s->across ? i / s->blocks : i % job->p.chunks);
    }
}

/* Returns a tensor of bytes in which an element's offset is its row-major position in its slice. */
static mulacc_tensor positions_in_slices(const mulacc_tensor *x, unsigned reduced) {
    mulacc_tensor numbers = *x;
    numbers.type = MULACC_U8;
    for (int64_t from_end = 0, stride = 1; from_end < x->rank; from_end++) {
        const int64_t axis = x->rank - 1 - from_end;
        numbers.stride[axis] = reduced >> from_end & 1 ? stride : 0;
        stride *= reduced >> from_end & 1 ? x->size[axis] : 1;
    }
    return numbers;
}

static void cut_in_memory_order(const slots tensor, unsigned reduced, struct reduce_problem *p) {
    mla_nn_find_loops(tensor, reduced, BY_STRIDE, &p->slices);
    mla_nn_spread(tensor, p);
    if (p->parts == 1)
        mla_nn_choose_tiles(tensor, BY_STRIDE, REDUCING, &p->slices);
}

/* Finds the slices, and returns how many tasks they should be cut into if they are fewer. */
static int64_t find_slices(const struct nn_call *call, const slots tensor, unsigned reduced,
                           struct reduce_problem *p) {
    struct slices *s = &p->slices;
    if (finds_positions(p->reduction)) {
        const mulacc_tensor numbers = positions_in_slices(tensor[X], reduced);
        cut_in_memory_order((slots){tensor[OUTPUT], tensor[X], [INDEX] = &numbers}, reduced, p);
        /* No cut changes a position, but each chunk searches anew. */
        const int threads =
            mla_nn_threads_for(call, (double)s->kept.count * (double)s->reduced.count);
        return threads == 1 ? 1 : min64(MOST_CHUNKS, SEARCHES_A_THREAD * threads);
    }
    /* The order decides a sum's bits. So do the cuts, which depend on the number of slices. */
    if (call->reproducible && p->reduction != REDUCE_MAX && p->reduction != REDUCE_MIN) {
        p->parts = 1;
        mla_nn_slices(tensor, reduced, LOGICAL_UNMERGED, REDUCING, s);
        return 1;
    }
    cut_in_memory_order(tensor, reduced, p);
    return MOST_CHUNKS;
}

mulacc_status mla_nn_reduce(struct nn_call *call, const slots tensor, enum reduction reduction,
                            float *partial) {
    unsigned reduced = 0;
    for (int from_end = 0; from_end < tensor[X]->rank; from_end++)
        reduced |= (size_from_end(tensor[OUTPUT], from_end) == 1) << from_end;
    if (call->context->backend)
        return mla_nn_device_groups(call, tensor, reduced,
                                    &(struct device_groups){.function = reduction});
    if (finds_positions(reduction) && mla_nn_search_rows(call, tensor, reduced, reduction))
        return MULACC_OK;
    struct job job; /* Clearing it would take a tenth of a small call. */
    struct reduce_problem *p = &job.p;
    const struct slices *s = &p->slices;
    job.kernel = call->kernel;
    p->reduction = reduction;
    p->partial = partial;
    p->redo = sum_in_f64;
    const int64_t tasks = find_slices(call, tensor, reduced, p);
    const int64_t room = PARTIAL_BYTES / (2 * sizeof(float)) / s->kept.count;
    const struct slices *scanned = scanned_slices(p);
    const int64_t least = p->parts > 1 ? LEAST_SPREAD_CHUNK : LEAST_CHUNK;
    const int64_t whole_chunks = scanned->tiles / div_up(least, scanned->width * scanned->length);
    p->chunk_tiles =
        div_up(scanned->tiles, max64(1, min64(min64(tasks / s->blocks, room), whole_chunks)));
    p->chunks = div_up(scanned->tiles, p->chunk_tiles);
    const int64_t cost =
        mla_nn_tiles_cost(scanned, min64(scanned->tiles, p->chunk_tiles), REDUCING);
    if (p->chunks == 1)
        return mla_nn_parallel_for(call, s->blocks, cost, 0, reduce_blocks, &job);
    struct scratch scratch = {.threads = 1, .shared_bytes = partial ? 0 : PARTIAL_BYTES};
    TRY(mla_acquire_scratch(call->context, &scratch, NULL));
    p->partial = partial ? partial : (float *)scratch.shared;
    (void)mla_nn_parallel_for(call, s->blocks * p->chunks, cost, 0, reduce_chunks, &job);
    for (int64_t block = 0; block < s->blocks; block++)
        call->kernel->merge_chunks(p, mla_nn_slices_of(s, (struct range){block, block + 1}));
    mla_release_scratch(&scratch);
    return MULACC_OK;
}
