/* The exported gradients of the layer and RMS norms, and their checks. */
#include "nn/norm/problem.h"
#include "nn/training/norm_parts.h"

enum { DX, WEIGHT_SUMS, BIAS_SUMS, INPUT, DY, ADDEND, AFFINE, OPERANDS = AFFINE + 2 };

/* Across dense slices, three operands would be transposed. That repays only the shortest, and this
 * is an estimate. */
enum { LEAST_ALONG = MOST_LANES / 2 };

struct job {
    struct nn_call call;
    struct operand operand[OPERANDS];
    struct norm_parts parts; /* There are none if x is empty. */
};

/* Merges the sums for DWEIGHT or DBIAS, as tensors whose axes are the reduced loops. */
static void merge(struct job *job, int slot) {
    const struct slices *s = &job->parts.p.slices;
    const struct line *line = &s->line[slot];
    const int rank = s->reduced.rank;
    if (!line->data)
        return;
    const int64_t bytes = type_bytes(line->type);
    ASSUME(bytes > 0);
    mulacc_tensor sums = {.type = MULACC_F32, .rank = rank},
                  out = {.data = line->data, .type = line->type, .rank = rank};
    for (int64_t i = 0, stride = 1; i < rank; stride *= s->reduced.axis[i++].size) {
        sums.size[rank - 1 - i] = out.size[rank - 1 - i] = s->reduced.axis[i].size;
        sums.stride[rank - 1 - i] = stride;
        out.stride[rank - 1 - i] = s->reduced.axis[i].stride[slot] / bytes;
    }
    mla_merge_norm_parts(&job->parts, slot, sums, &out);
}

static mulacc_status plan(const slots tensor, unsigned reduced, struct job *job) {
    const mulacc_tensor *x = tensor[X];
    struct slices *s = &job->parts.p.slices;
    const bool goes_along =
        reduced == 1 && x->stride[x->rank - 1] == 1 && x->size[x->rank - 1] >= LEAST_ALONG;
    mla_nn_slices(tensor, reduced,
                  job->call.reproducible || goes_along ? LOGICAL_UNMERGED : BY_STRIDE, NORMING, s);
    if (job->call.reproducible) { /* The order of the slices decides the bits of the sums too. */
        mla_find_axes(tensor, X, ~reduced, LOGICAL, 0, &s->kept);
        lines_along(tensor, &s->kept.axis[0], s->line);
    }
    job->parts.p.period = 1;
    job->parts.call = &job->call;
    job->parts.has_sums = tensor[DWEIGHT] || tensor[DBIAS];
    return mla_plan_norm_parts(&job->parts);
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
    job->parts.p.kind = kind;
    job->parts.p.eps = params.eps;
    job->parts.count = 0;
    job->parts.scratch = (struct scratch){.threads = 1};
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
    if (!job.parts.count) {
        clear_operand(&job.call, &job.operand[WEIGHT_SUMS]);
        clear_operand(&job.call, &job.operand[BIAS_SUMS]);
        return mla_nn_end(&job.call, t[INPUT]);
    }
    TRY(mla_acquire_scratch(job.call.context, &job.parts.scratch, &job.call.options));
    mla_run_norm_parts(&job.parts);
    merge(&job, DWEIGHT);
    merge(&job, DBIAS);
    mla_release_scratch(&job.parts.scratch);
    return mla_nn_end(&job.call, t[INPUT]);
}

static mulacc_status query(const mulacc_context *context, const mulacc_tensor *const t[AFFINE],
                           const mulacc_norm_params *params, const mulacc_options *options,
                           enum slice_gradient kind, mulacc_choice *choice) {
    struct job job;
    TRY(prepare(context, t, params, options, kind, &job));
    return answer_query(&job.call, &job.parts.scratch, job.parts.scratch.threads,
                        !job.parts.count            ? "empty"
                        : job.parts.p.slices.across ? "across slices"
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
