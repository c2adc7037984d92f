/* Cuts a norm's gradient into parts, runs them, and merges their sums. */
#include "nn/training/norm_parts.h"

#include "nn/f64_fallback.h"
#include "nn/reduce/problem.h"
#include "runtime/sharing.h"

/* These are estimates: of enough parts for any team, and of the elements that repay a task.
 * Clearing and merging a part's sums costs as much as a few periods, so there are more than
 * FEW_PARTS only if each has PART_PERIODS. */
enum { MOST_PARTS = 64, PART_ELEMENTS = 16 * KIB, FEW_PARTS = 4, PART_PERIODS = 32 };
/* What an element costs, beside one of a simple pass. */
enum { ELEMENT_COST = 2 };

static void slice_in_f64(const struct slice_gradient_problem *p, int64_t slice, float *sums) {
    const struct nn_kernel *kernel = ((const struct norm_parts *)p)->call->kernel;
    const struct slice s = mla_nn_slice_at(kernel, &p->slices, slice);
    sums = sums ? sums + first_sum_of(p, slice) : NULL;
    mla_nn_f64_norm_gradient(&s, p->kind == OF_LAYER_NORM, p->eps, sums,
                             sums ? sums + p->sums_pitch : NULL);
}

static int64_t sums_bytes(const struct slice_gradient_problem *p) {
    return 2 * p->sums_pitch * (int64_t)sizeof(float);
}

static float *sums_of_part(const struct norm_parts *parts, int64_t part) {
    return (float *)(parts->scratch.shared + PARTIAL_BYTES + part * sums_bytes(&parts->p));
}

static int64_t part_unit(const struct slice_gradient_problem *p) {
    return p->slices.across ? MOST_LANES : p->period;
}

/* The slices whose terms are added in one chain. Across slices, the lanes share it. */
static int64_t chain_of(const struct slice_gradient_problem *p) {
    return p->slices.across ? WIDEST_BLOCK : CHAIN * p->period;
}

static void run_part(const void *argument, int64_t part, void *memory) {
    const struct norm_parts *parts = argument;
    const struct slice_gradient_problem *p = &parts->p;
    const struct training_kernel *kernel = mla_training_kernel(parts->call->kernel);
    const struct range slices = even_share(p->slices.kept.count, part_unit(p), part, parts->count);
    if (!parts->has_sums) {
        kernel->slice_gradient(p, slices, NULL);
        return;
    }
    float *totals = sums_of_part(parts, part);
    for (int64_t first = slices.begin; first < slices.end; first += chain_of(p)) {
        float *sums = first == slices.begin ? totals : memory;
        memset(sums, 0, sums_bytes(p));
        kernel->slice_gradient(p, (struct range){first, min64(slices.end, first + chain_of(p))},
                               sums);
        if (sums != totals)
            kernel->add_line(&(struct line){.stride = sizeof(float), .type = MULACC_F32}, memory,
                             2 * p->sums_pitch, totals);
    }
}

mulacc_status mla_plan_norm_parts(struct norm_parts *parts) {
    struct slice_gradient_problem *p = &parts->p;
    const int64_t slices = p->slices.kept.count, elements = slices * p->slices.reduced.count;
    const int64_t wanted =
        min64(min64(elements / PART_ELEMENTS, div_up(slices, part_unit(p))),
              min64(MOST_PARTS, max64(FEW_PARTS, slices / p->period / PART_PERIODS)));
    parts->count = max64(1, wanted & -2);
    const int threads = mla_nn_threads_for(parts->call, ELEMENT_COST * (double)elements);
    parts->scratch = (struct scratch){.threads = (int)min64(parts->count, threads)};
    p->sums_pitch = round_up(p->period * p->slices.reduced.count, MOST_LANES) + MOST_LANES;
    p->redo = slice_in_f64;
    if (!parts->has_sums)
        return MULACC_OK;
    TRY(check_scratch_bytes((double)sums_bytes(p) * MOST_PARTS));
    parts->scratch.shared_bytes = PARTIAL_BYTES + parts->count * sums_bytes(p);
    if (even_share(slices, part_unit(p), 0, parts->count).end > chain_of(p))
        parts->scratch.thread_bytes = sums_bytes(p);
    return MULACC_OK;
}

void mla_run_norm_parts(struct norm_parts *parts) {
    parts->call->threads = parts->scratch.threads;
    mla_parallel(&parts->scratch, parts->count, run_part, parts);
}

void mla_merge_norm_parts(struct norm_parts *parts, int slot, mulacc_tensor sums,
                          const mulacc_tensor *out) {
    sums.data = sums_of_part(parts, 0) + (slot == DBIAS) * parts->p.sums_pitch;
    if (parts->count > 1) {
        ASSUME(sums.rank < MULACC_MAX_RANK);
        memmove(sums.size + 1, sums.size, sums.rank * sizeof *sums.size);
        memmove(sums.stride + 1, sums.stride, sums.rank * sizeof *sums.stride);
        sums.rank++;
        sums.size[0] = parts->count;
        sums.stride[0] = 2 * parts->p.sums_pitch;
    }
    if (sums.rank == out->rank && !memcmp(sums.size, out->size, sums.rank * sizeof *sums.size))
        copy_tensor(parts->call, &sums, out);
    else
        (void)mla_nn_reduce(parts->call, (slots){out, &sums}, REDUCE_SUM,
                            (float *)parts->scratch.shared);
}
