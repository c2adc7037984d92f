/* Conversion: the exported function and its loop. */
#include "format/convert.h"

#include "base/error.h"
#include "format/walk.h"
#include "mulacc/convert.h"
#include "runtime/parallel.h"
#include "runtime/trace.h"

enum {
    TASK_ELEMENTS = 64 * KIB, /* some ten microseconds */
    /* A larger output would push itself and much else out of a core's share of the last cache. */
    STREAM_BYTES = 8 * MIB
};

struct job {
    const struct conversion_kernel *kernel;
    struct walk walk;
    int64_t pieces;   /* of one task */
    int64_t block[2]; /* of a transposition */
    bool stream;
};

static void convert_task(const void *argument, int64_t task, void *memory) {
    (void)memory;
    const struct job *job = argument;
    const int64_t end = min64(job->walk.pieces, (task + 1) * job->pieces);
    for (int64_t piece = task * job->pieces; piece < end; piece++) {
        struct run run[SIDES];
        const int64_t n = mla_walk_piece(&job->walk, piece, run);
        job->kernel->convert(&run[1], n, &run[0], job->stream);
    }
}

/* Part `index` of a length that is cut into blocks, the last of which takes what is left over. */
static struct range block_of(int64_t length, int64_t block, int64_t index) {
    return (struct range){index * block, index + 1 < length / block ? (index + 1) * block : length};
}

static int64_t blocks_in(const struct axis *axis, int64_t block) {
    return max64(1, axis->size / block);
}

/* The output is dense along the first axis of the walk, and the input along the second. */
static void transpose_task(const void *argument, int64_t task, void *memory) {
    (void)memory;
    const struct job *job = argument;
    const struct axis *axis = job->walk.axis;
    const int64_t end = min64(job->walk.pieces, (task + 1) * job->pieces);
    for (int64_t piece = task * job->pieces; piece < end; piece++) {
        struct line line[SIDES] = {job->walk.origin[0].codes, job->walk.origin[1].codes};
        struct range part[2] = {{0}};
        for (int64_t i = 0, rest = piece; i < job->walk.rank; i++) {
            const int64_t block = i < 2 ? job->block[i] : 1, count = blocks_in(&axis[i], block);
            const struct range range = block_of(axis[i].size, block, rest % count);
            rest /= count;
            for (int s = 0; s < SIDES; s++)
                line[s].data += range.begin * axis[i].stride[s][CODES];
            if (i < 2)
                part[i] = range;
        }
        line[0].stride = axis[1].stride[0][CODES];
        line[1].stride = axis[0].stride[1][CODES];
        job->kernel->transpose(&line[1], part[1].end - part[1].begin, part[0].end - part[0].begin,
                               &line[0]);
    }
}

/* Cuts the walk into blocks for transpose_task instead, if it suits that. */
static bool plan_transposing(struct job *job) {
    struct walk *walk = &job->walk;
    const mulacc_type to = walk->origin[0].codes.type, from = walk->origin[1].codes.type;
    const int64_t least = from == MULACC_F32 && to == MULACC_F32 ? 2 : TRANSPOSE_LEAST;
    int dense = 1;
    while (dense < walk->rank && walk->axis[dense].stride[1][CODES] != type_bytes(from))
        dense++;
    if (!is_short_float(from) || !is_short_float(to) || dense == walk->rank ||
        walk->axis[0].stride[0][CODES] != type_bytes(to) ||
        abs64(walk->axis[0].stride[1][CODES]) <= type_bytes(from) ||
        min64(walk->axis[0].size, walk->axis[dense].size) < least)
        return false;
    const struct axis second = walk->axis[dense];
    walk->axis[dense] = walk->axis[1];
    walk->axis[1] = second;
    walk->pieces = 1;
    for (int i = 0; i < walk->rank; i++) {
        if (i < 2) /* about 64 by 64, which stays in L1 */
            job->block[i] = round_up(64 * 64 / min64(64, walk->axis[!i].size), TRANSPOSE_LEAST);
        walk->pieces *= blocks_in(&walk->axis[i], i < 2 ? job->block[i] : 1);
    }
    walk->longest = min64(job->block[0], walk->axis[0].size) * min64(job->block[1], second.size);
    return true;
}

int mla_convert(const mulacc_context *context, const struct quantised *in,
                const struct quantised *out) {
    struct job job = {.kernel = mla_conversion_kernel(context->cpu.features)};
    mla_walk_start(&job.walk, out, in);
    if (!job.walk.pieces)
        return 1;
    const bool transposes = plan_transposing(&job);
    const int64_t run_bytes = job.walk.longest * type_bytes(out->part[CODES].tensor->type);
    job.pieces = div_up(TASK_ELEMENTS, job.walk.longest);
    job.stream = run_bytes >= 8 * KIB && job.walk.pieces >= STREAM_BYTES / run_bytes;
    const int64_t tasks = div_up(job.walk.pieces, job.pieces);
    const struct scratch team = team_of(context, tasks > 1 ? mla_context_threads(context) : 1);
    mla_parallel(&team, tasks, transposes ? transpose_task : convert_task, &job);
    return team.threads;
}

mulacc_status mla_refuse_not_finite(const struct quantised *in) {
    return FAIL(MULACC_ERROR_ARGUMENT,
                "%s holds NaN, infinity or a value too large for f32; only finite values can be "
                "quantised",
                in->part[CODES].name);
}

static mulacc_status check_side(const char *const names[NAMES], const mulacc_tensor *t,
                                struct quantised *quantised) {
    TRY(mla_check_quantised(names, t, quantised));
    if (quantised->part[CODES].tensor->type == MULACC_S32)
        return FAIL(MULACC_ERROR_TYPE, "%s.type is s32, which cannot be converted", names[CODES]);
    return MULACC_OK;
}

mulacc_status mulacc_convert(const mulacc_context *context, const mulacc_tensor *in,
                             const mulacc_tensor *out, const mulacc_options *options) {
    static const char *const names[][NAMES] = {PART_NAMES("x"), PART_NAMES("out")};
    TRY(mla_resolve_any_context(&context));
    const int64_t start = context->verbose ? mla_now() : 0;
    mulacc_options ours;
    TRY(mla_read_options(context, options, &ours));
    struct quantised from, to;
    TRY(check_side(names[0], in, &from));
    TRY(check_side(names[1], out, &to));
    const struct operand *written = &to.part[CODES];
    TRY(mla_check_broadcast(&from.part[CODES], written, 0));
    TRY(mla_check_self_overlap(written));
    TRY(mla_check_disjoint_or_same(written, &from.part[CODES]));
    TRY(mla_check_parts_disjoint(written, &from));
    TRY(mla_check_parts_disjoint(written, &to));

    const struct conversion_kernel *kernel = mla_conversion_kernel(context->cpu.features);
    int threads = 1;
    if (context->backend) {
        TRY(mla_check_parts_on_device(context, &from, CODES));
        TRY(mla_check_parts_on_device(context, &to, CODES));
        TRY(mla_device_convert(context, ours.stream, &from, &to));
    } else {
        TRY(mla_check_values(context, &from));
        TRY(mla_check_values(context, &to));
        if (is_integer(out->type) && !is_integer(in->type) && !mla_extremes(kernel, &from).finite)
            return mla_refuse_not_finite(&from);
        threads = mla_convert(context, &from, &to);
    }
    if (context->verbose)
        mla_trace(start, threads, "convert %s %s to %s kernel=%s", mla_shape_text(out).text,
                  type_name(in->type), type_name(out->type),
                  context->backend ? "cuda" : kernel->name);
    return MULACC_OK;
}
