/* mulacc_convert: checks its tensors, and shares their runs out among threads. */
#include "format/convert.h"

#include "base/error.h"
#include "format/walk.h"
#include "mulacc/convert.h"
#include "runtime/parallel.h"
#include "runtime/trace.h"

/* These are estimates, not fitted to any CPU. */
enum {
    /* A task of this size takes some ten microseconds, which repays waking a thread. */
    TASK_ELEMENTS = 64 * KIB,
    /* An output this large would push itself and much else out of a core's share of the last
     * cache, so it is written with non-temporal stores. */
    NON_TEMPORAL_BYTES = 8 * MIB,
    /* Each run of such stores ends in a fence, which a shorter run would not repay. */
    NON_TEMPORAL_RUN_BYTES = 8 * KIB,
    /* The side of a transposition's blocks. An f32 one and its copy fill an L1 of 32 KiB. */
    TRANSPOSE_SIDE = 64
};

/* The output leads the walk. */
enum { TO, FROM };

struct job {
    const struct conversion_kernel *kernel;
    struct walk walk;
    int64_t pieces, pieces_a_task; /* A piece is a run of the walk, or a block to transpose. */
    int64_t block[2];              /* The sizes of such a block, along the first two loops. */
    bool non_temporal;
};

static void convert_task(const void *argument, int64_t task, void *memory) {
    (void)memory;
    const struct job *job = argument;
    const int64_t end = min64(job->pieces, (task + 1) * job->pieces_a_task);
    for (int64_t piece = task * job->pieces_a_task; piece < end; piece++) {
        struct run run[SIDES];
        const int64_t n = mla_walk_run(&job->walk, piece, run);
        job->kernel->convert(&run[FROM], n, &run[TO], job->non_temporal);
    }
}

/* The last block of a length takes in what is left over, so that none is too short to transpose. */
static int64_t blocks_in(int64_t length, int64_t block) { return max64(1, length / block); }

static struct range block_of(int64_t length, int64_t block, int64_t index) {
    return (struct range){index * block, index + 1 < length / block ? (index + 1) * block : length};
}

/* The output is dense along the walk's first loop, and the input along the second. */
static void transpose_task(const void *argument, int64_t task, void *memory) {
    (void)memory;
    const struct job *job = argument;
    const struct walk *walk = &job->walk;
    const int64_t end = min64(job->pieces, (task + 1) * job->pieces_a_task);
    for (int64_t piece = task * job->pieces_a_task; piece < end; piece++) {
        struct line line[SIDES] = {walk->origin[TO].codes, walk->origin[FROM].codes};
        int64_t size[2] = {0}, rest = piece;
        for (int i = 0; i < walk->axes.rank; i++) {
            const int64_t length = walk->axes.axis[i].size, block = i < 2 ? job->block[i] : 1;
            const struct range range = block_of(length, block, rest % blocks_in(length, block));
            rest /= blocks_in(length, block);
            for (int s = 0; s < SIDES; s++)
                line[s].data += range.begin * walk_stride(walk, i, s, CODES);
            if (i < 2)
                size[i] = range.end - range.begin;
        }
        line[TO].stride = walk_stride(walk, 1, TO, CODES);
        line[FROM].stride = walk_stride(walk, 0, FROM, CODES);
        job->kernel->transpose(&line[FROM], size[1], size[0], &line[TO]);
    }
}

/* If the two sides are dense along different loops, cuts the job into blocks for transpose_task and
 * returns the elements in one. Else returns 0. */
static int64_t plan_transposing(struct job *job) {
    struct walk *walk = &job->walk;
    struct loop *loop = walk->axes.axis;
    const mulacc_type to = walk->origin[TO].codes.type, from = walk->origin[FROM].codes.type;
    const int64_t least = from == MULACC_F32 && to == MULACC_F32 ? 2 : TRANSPOSE_LEAST;
    int dense = 1;
    while (dense < walk->axes.rank && walk_stride(walk, dense, FROM, CODES) != type_bytes(from))
        dense++;
    if (!is_short_float(from) || !is_short_float(to) || dense == walk->axes.rank ||
        walk_stride(walk, 0, TO, CODES) != type_bytes(to) ||
        abs64(walk_stride(walk, 0, FROM, CODES)) <= type_bytes(from) ||
        min64(loop[0].size, loop[dense].size) < least)
        return 0;
    const struct loop second = loop[dense];
    loop[dense] = loop[1];
    loop[1] = second;
    job->pieces = 1;
    for (int i = 0; i < walk->axes.rank; i++) {
        if (i < 2) /* If one side of the matrix is short, blocks are longer along the other. */
            job->block[i] =
                round_up(TRANSPOSE_SIDE * TRANSPOSE_SIDE / min64(TRANSPOSE_SIDE, loop[!i].size),
                         TRANSPOSE_LEAST);
        job->pieces *= blocks_in(loop[i].size, i < 2 ? job->block[i] : 1);
    }
    return min64(job->block[0], loop[0].size) * min64(job->block[1], loop[1].size);
}

int mla_convert(const mulacc_context *context, const struct quantised *in,
                const struct quantised *out) {
    struct job job; /* Clearing it would take a tenth of a small call. */
    job.kernel = mla_conversion_kernel(context->cpu.features);
    mla_walk_start(&job.walk, out, in);
    job.pieces = job.walk.runs;
    if (!job.pieces)
        return 1;
    const int64_t run_bytes = job.walk.longest * type_bytes(out->part[CODES].tensor->type);
    job.non_temporal =
        run_bytes >= NON_TEMPORAL_RUN_BYTES && job.pieces >= NON_TEMPORAL_BYTES / run_bytes;
    const int64_t in_a_block = plan_transposing(&job);
    job.pieces_a_task = div_up(TASK_ELEMENTS, in_a_block ? in_a_block : job.walk.longest);
    const int64_t tasks = div_up(job.pieces, job.pieces_a_task);
    const struct scratch team = team_of(context, tasks > 1 ? mla_context_threads(context) : 1);
    mla_parallel(&team, tasks, in_a_block ? transpose_task : convert_task, &job);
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
    TRY(mla_check_tensor_or_fp8(names[CODES], t, &quantised->part[CODES]));
    TRY(mla_check_quantization(names, quantised));
    if (quantised->part[CODES].tensor->type == MULACC_S32)
        return FAIL(MULACC_ERROR_TYPE, "%s.type is s32, which cannot be converted", names[CODES]);
    return MULACC_OK;
}

mulacc_status mulacc_convert(const mulacc_context *context, const mulacc_tensor *in,
                             const mulacc_tensor *out, const mulacc_options *options) {
    static const char *const names[][NAMES] = {PART_NAMES("x"), PART_NAMES("out")};
    TRY(mla_resolve_context(&context));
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
                  context->backend ? context->backend_name : kernel->name);
    return MULACC_OK;
}
