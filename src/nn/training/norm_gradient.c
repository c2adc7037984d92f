/* The exported gradients of the layer and RMS norms.
 *
 * Those of the weight and the bias are sums over all the slices. The shape alone cuts the slices
 * into parts, each of which is a task with sums of its own, and a reduction then adds those up. */
#include "nn/f64_fallback.h"
#include "nn/norm/problem.h"
#include "nn/reduce/problem.h"
#include "nn/training/call.h"
#include "nn/training/slice_gradient.h"
#include "runtime/sharing.h"

/* These are estimates: of enough parts for any team, and of the elements that repay a task.
 * Clearing and merging a part's sums costs as much as a few slices, so there are more than
 * FEW_PARTS only if each has PART_SLICES. */
enum { MOST_PARTS = 64, PART_ELEMENTS = 16 * KIB, FEW_PARTS = 4, PART_SLICES = 32 };
/* What an element costs, beside one of a simple pass. */
enum { ELEMENT_COST = 2 };

enum { DX, WEIGHT_SUMS, BIAS_SUMS, INPUT, DY, ADDEND, AFFINE, OPERANDS = AFFINE + 2 };

struct job {
    struct slice_gradient_problem p; /* It is first, so that its address is that of the job. */
    struct nn_call call;
    const struct training_kernel *kernel;
    struct operand operand[OPERANDS];
    int64_t parts; /* 0 if x is empty */
    bool has_sums;
    struct scratch scratch;
};

static void slice_in_f64(const struct slice_gradient_problem *p, int64_t slice, float *sums) {
    const struct slice s = mla_nn_slice_at(((const struct job *)p)->call.kernel, &p->slices, slice);
    mla_nn_f64_norm_gradient(&s, p->kind == OF_LAYER_NORM, p->eps, sums,
                             sums ? sums + p->sums_pitch : NULL);
}

static int64_t sums_bytes(const struct job *job) {
    return 2 * job->p.sums_pitch * (int64_t)sizeof(float);
}

static int64_t part_unit(const struct slices *s) { return s->across ? MOST_LANES : 1; }

/* The slices whose terms are added in one chain. Across slices, the lanes share it. */
static int64_t chain_of(const struct slices *s) { return s->across ? WIDEST_BLOCK : CHAIN; }

static void run_part(const void *argument, int64_t part, void *memory) {
    const struct job *job = argument;
    const struct slices *s = &job->p.slices;
    const struct range slices = even_share(s->kept.count, part_unit(s), part, job->parts);
    if (!job->has_sums) {
        job->kernel->slice_gradient(&job->p, slices, NULL);
        return;
    }
    float *totals = (float *)(job->scratch.shared + PARTIAL_BYTES + part * sums_bytes(job));
    for (int64_t first = slices.begin; first < slices.end; first += chain_of(s)) {
        float *sums = first == slices.begin ? totals : memory;
        memset(sums, 0, sums_bytes(job));
        job->kernel->slice_gradient(
            &job->p, (struct range){first, min64(slices.end, first + chain_of(s))}, sums);
        if (sums != totals)
            job->kernel->add_line(&(struct line){.stride = sizeof(float), .type = MULACC_F32},
                                  memory, 2 * job->p.sums_pitch, totals);
    }
}

/* Adds up the parts' sums into DWEIGHT or DBIAS, as tensors whose axes are the reduced loops. */
static void merge_parts(struct job *job, int slot) {
    const struct slices *s = &job->p.slices;
    const struct line *line = &s->line[slot];
    if (!line->data)
        return;
    float *partial = (float *)job->scratch.shared;
    float *first = partial + PARTIAL_BYTES / sizeof(float) + (slot == DBIAS) * job->p.sums_pitch;
    const int rank = s->reduced.rank + (job->parts > 1);
    mulacc_tensor sums = {first, MULACC_F32, rank, NULL, {job->parts}, {2 * job->p.sums_pitch}};
    mulacc_tensor out = {line->data, line->type, rank, NULL, {1}, {0}};
    for (int64_t i = 0, stride = 1; i < s->reduced.rank; stride *= s->reduced.axis[i++].size) {
        sums.size[rank - 1 - i] = out.size[rank - 1 - i] = s->reduced.axis[i].size;
        sums.stride[rank - 1 - i] = stride;
        out.stride[rank - 1 - i] = s->reduced.axis[i].stride[slot] / type_bytes(line->type);
    }
    if (job->parts > 1)
        (void)mla_nn_reduce(&job->call, (slots){&out, &sums}, REDUCE_SUM, partial);
    else
        copy_tensor(&job->call, &sums, &out);
}

static mulacc_status plan(const slots tensor, unsigned reduced, struct job *job) {
    struct slices *s = &job->p.slices;
    mla_nn_slices(tensor, reduced, job->call.reproducible ? LOGICAL_UNMERGED : BY_STRIDE, NORMING,
                  s);
    if (job->call.reproducible) { /* The order of the slices decides the bits of the sums too. */
        mla_find_axes(tensor, X, ~reduced, LOGICAL, 0, &s->kept);
        lines_along(tensor, &s->kept.axis[0], s->line);
    }
    const int64_t slices = s->kept.count, elements = slices * s->reduced.count;
    const int64_t parts = min64(min64(elements / PART_ELEMENTS, div_up(slices, part_unit(s))),
                                min64(MOST_PARTS, max64(FEW_PARTS, slices / PART_SLICES)));
    job->parts = max64(1, parts & -2);
    job->scratch.threads =
        (int)min64(job->parts, mla_nn_threads_for(&job->call, ELEMENT_COST * (double)elements));
    job->has_sums = tensor[DWEIGHT] || tensor[DBIAS];
    job->p.sums_pitch = round_up(s->reduced.count, MOST_LANES) + MOST_LANES;
    job->p.redo = slice_in_f64;
    if (!job->has_sums)
        return MULACC_OK;
    TRY(check_scratch_bytes((double)sums_bytes(job) * MOST_PARTS));
    job->scratch.shared_bytes = PARTIAL_BYTES + job->parts * sums_bytes(job);
    if (even_share(slices, part_unit(s), 0, job->parts).end > chain_of(s))
        job->scratch.thread_bytes = sums_bytes(job);
    return MULACC_OK;
}

/* Checks and plans a call. `t` has its operands in the order of the enum, up to the addend. */
static mulacc_status prepare(const mulacc_context *context, const mulacc_tensor *const t[AFFINE],
                             const mulacc_norm_params *given, const mulacc_options *options,
                             enum slice_gradient kind, struct job *job) {
    struct operand *operand = job->operand;
    mulacc_norm_params params;
    TRY(mla_nn_begin(kind == OF_LAYER_NORM ? "layer_norm_gradient" : "rms_norm_gradient", context,
                     options, &job->call));
    TRY(mla_nn_check_float("x", t[INPUT], &operand[INPUT]));
    TRY(mla_nn_check_float("dy", t[DY], &operand[DY]));
    TRY(mla_nn_check_optional("addend", t[ADDEND], &operand[ADDEND]));
    TRY(mla_nn_check_float("dx", t[DX], &operand[DX]));
    TRY(mla_nn_check_optional("dweight", t[WEIGHT_SUMS], &operand[WEIGHT_SUMS]));
    TRY(mla_nn_check_optional("dbias", t[BIAS_SUMS], &operand[BIAS_SUMS]));
    TRY(mla_nn_check_norm_params(given, &operand[INPUT], &params, &operand[AFFINE]));
    mulacc_tensor slice = {.rank = t[INPUT]->rank - params.axis};
    memcpy(slice.size, t[INPUT]->size + params.axis, slice.rank * sizeof *slice.size);
    for (int i = 0; i < AFFINE; i++)
        TRY(mla_nn_check_shape(&operand[i],
                               i == WEIGHT_SUMS || i == BIAS_SUMS ? &slice : t[INPUT]));
    TRY(mla_nn_check_overlap(operand, OPERANDS, INPUT, AFFINE - INPUT));
    job->kernel = mla_training_kernel(job->call.kernel);
    job->p.kind = kind;
    job->p.eps = params.eps;
    job->parts = 0;
    job->scratch = (struct scratch){.threads = 1};
    if (is_empty(&operand[INPUT]))
        return MULACC_OK;
    return plan((slots){t[DX], t[INPUT], t[DY], [WEIGHT] = params.weight, [OFFSET] = t[ADDEND],
                        [DWEIGHT] = t[WEIGHT_SUMS], [DBIAS] = t[BIAS_SUMS]},
                (1U << slice.rank) - 1, job);
}

static mulacc_status run(const mulacc_context *context, const mulacc_tensor *const t[AFFINE],
                         const mulacc_norm_params *params, const mulacc_options *options,
                         enum slice_gradient kind) {
    struct job job;
    TRY(prepare(context, t, params, options, kind, &job));
    if (!job.parts) {
        clear_operand(&job.call, &job.operand[WEIGHT_SUMS]);
        clear_operand(&job.call, &job.operand[BIAS_SUMS]);
        return mla_nn_end(&job.call, t[INPUT]);
    }
    TRY(mla_acquire_scratch(job.call.context, &job.scratch, &job.call.options));
    job.call.threads = job.scratch.threads;
    mla_parallel(&job.scratch, job.parts, run_part, &job);
    merge_parts(&job, DWEIGHT);
    merge_parts(&job, DBIAS);
    mla_release_scratch(&job.scratch);
    return mla_nn_end(&job.call, t[INPUT]);
}

static mulacc_status query(const mulacc_context *context, const mulacc_tensor *const t[AFFINE],
                           const mulacc_norm_params *params, const mulacc_options *options,
                           enum slice_gradient kind, mulacc_choice *choice) {
    struct job job;
    TRY(prepare(context, t, params, options, kind, &job));
    return answer_query(&job.call, &job.scratch, job.scratch.threads,
                        !job.parts            ? "empty"
                        : job.p.slices.across ? "across slices"
                                              : "along slices",
                        choice);
}

mulacc_status mulacc_layer_norm_gradient(const mulacc_context *context, const mulacc_tensor *x,
                                         const mulacc_tensor *dy, const mulacc_tensor *addend,
                                         const mulacc_tensor *dx, const mulacc_tensor *dweight,
                                         const mulacc_tensor *dbias,
                                         const mulacc_norm_params *params,
                                         const mulacc_options *options) {
    const mulacc_tensor *const t[] = {dx, dweight, dbias, x, dy, addend};
    return run(context, t, params, options, OF_LAYER_NORM);
}

mulacc_status
mulacc_layer_norm_gradient_query(const mulacc_context *context, const mulacc_tensor *x,
                                 const mulacc_tensor *dy, const mulacc_tensor *addend,
                                 const mulacc_tensor *dx, const mulacc_tensor *dweight,
                                 const mulacc_tensor *dbias, const mulacc_norm_params *params,
                                 const mulacc_options *options, mulacc_choice *choice) {
    const mulacc_tensor *const t[] = {dx, dweight, dbias, x, dy, addend};
    return query(context, t, params, options, OF_LAYER_NORM, choice);
}

mulacc_status mulacc_rms_norm_gradient(const mulacc_context *context, const mulacc_tensor *x,
                                       const mulacc_tensor *dy, const mulacc_tensor *addend,
                                       const mulacc_tensor *dx, const mulacc_tensor *dweight,
                                       const mulacc_tensor *dbias, const mulacc_norm_params *params,
                                       const mulacc_options *options) {
    const mulacc_tensor *const t[] = {dx, dweight, dbias, x, dy, addend};
    return run(context, t, params, options, OF_RMS_NORM);
}

mulacc_status mulacc_rms_norm_gradient_query(const mulacc_context *context, const mulacc_tensor *x,
                                             const mulacc_tensor *dy, const mulacc_tensor *addend,
                                             const mulacc_tensor *dx, const mulacc_tensor *dweight,
                                             const mulacc_tensor *dbias,
                                             const mulacc_norm_params *params,
                                             const mulacc_options *options, mulacc_choice *choice) {
    const mulacc_tensor *const t[] = {dx, dweight, dbias, x, dy, addend};
    return query(context, t, params, options, OF_RMS_NORM, choice);
}
