/* Conversion: the exported function and its loop. */
#include "precision/convert.h"

#include "mulacc/convert.h"
#include "precision/walk.h"
#include "runtime/error.h"
#include "runtime/parallel.h"
#include "runtime/trace.h"

enum {
    TASK_ELEMENTS = 64 * KIB, /* some ten microseconds */
    /* A larger output would push itself and much else out of a core's share of the last cache. */
    STREAM_BYTES = 8 * MIB
};

struct job {
    const struct precision_kernel *kernel;
    struct walk walk;
    int64_t pieces; /* of one task */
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

int mla_convert(const mulacc_context *context, const struct coded *in, const struct coded *out) {
    struct job job = {.kernel = mla_precision_kernel(context->cpu.features)};
    mla_walk_start(&job.walk, out, in);
    if (!job.walk.pieces)
        return 1;
    const int64_t run_bytes = job.walk.longest * type_bytes(out->part[CODES].tensor->type);
    job.pieces = div_up(TASK_ELEMENTS, job.walk.longest);
    job.stream = run_bytes >= 8 * KIB && job.walk.pieces >= STREAM_BYTES / run_bytes;
    const int64_t tasks = div_up(job.walk.pieces, job.pieces);
    const struct scratch team = {.threads = tasks > 1 ? mla_context_threads(context) : 1};
    mla_parallel(&team, tasks, convert_task, &job);
    return team.threads;
}

mulacc_status mla_refuse_not_finite(const struct coded *in) {
    return FAIL(MULACC_ERROR_ARGUMENT,
                "%s holds NaN, infinity or a value too large for f32; only finite values can be "
                "quantised",
                in->part[CODES].name);
}

static mulacc_status check_side(const char *const names[NAMES], const mulacc_tensor *t,
                                struct coded *coded) {
    TRY(mla_check_coded(names, t, coded));
    if (coded->part[CODES].tensor->type == MULACC_S32)
        return FAIL(MULACC_ERROR_TYPE, "%s.type is s32, which cannot be converted", names[CODES]);
    return MULACC_OK;
}

mulacc_status mulacc_convert(const mulacc_context *context, const mulacc_tensor *in,
                             const mulacc_tensor *out, const mulacc_options *options) {
    static const char *const names[][NAMES] = {PART_NAMES("in"), PART_NAMES("out")};
    TRY(mla_resolve_context(&context));
    const int64_t start = context->verbose ? mla_now() : 0;
    mulacc_options unused;
    TRY(mla_read_options(options, &unused));
    struct coded from, to;
    TRY(check_side(names[0], in, &from));
    TRY(check_side(names[1], out, &to));
    const struct operand *written = &to.part[CODES];
    TRY(mla_check_broadcast(&from.part[CODES], written, 0));
    TRY(mla_check_self_overlap(written));
    TRY(mla_check_disjoint_or_same(written, &from.part[CODES]));
    TRY(mla_check_parts_disjoint(written, &from));
    TRY(mla_check_parts_disjoint(written, &to));

    const struct precision_kernel *kernel = mla_precision_kernel(context->cpu.features);
    TRY(mla_check_values(kernel, &from));
    TRY(mla_check_values(kernel, &to));
    if (is_integer(out->type) && !is_integer(in->type) && !mla_extremes(kernel, &from).finite)
        return mla_refuse_not_finite(&from);
    const int threads = mla_convert(context, &from, &to);
    if (context->verbose)
        mla_trace(start, threads, "convert %s %s to %s kernel=%s", mla_shape_text(out).text,
                  type_name(in->type), type_name(out->type), kernel->name);
    return MULACC_OK;
}
