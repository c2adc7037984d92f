/* mulacc_convert: checks its tensors, and shares their tiles or runs out among threads. */
#include "format/convert.h"

#include "base/error.h"
#include "format/ranges.h"
#include "format/tiling.h"
#include "format/walk.h"
#include "mulacc/convert.h"
#include "runtime/parallel.h"
#include "runtime/sharing.h"
#include "runtime/trace.h"

/* These are estimates, not fitted to any CPU. */
enum {
    /* What a core reads and writes, together, in dense rows. */
    BYTES_A_NS = 96,
    /* Threads share tiles that make the step to the next negligible. A transposed one stays in L1.
     */
    TILE_ELEMENTS = 16 * KIB,
    TRANSPOSED_TILE_ELEMENTS = 4 * KIB,
    /* Codes in rows this long are taken a run at a time, which needs no buffers for the scales. */
    LONG_ROW = 400,
    /* The hardware's prefetcher loses little if runs of this length are taken out of order. */
    LONG_RUN = 8 * KIB,
    /* Non-temporal stores are for operands that exceed both this and most of the L3. */
    LEAST_NON_TEMPORAL_BYTES = 12 * MIB,
    /* Each run of such stores ends in a fence, which a shorter run would not repay. */
    NON_TEMPORAL_RUN_BYTES = 8 * KIB
};

/* The output leads the walk. */
enum { TO, FROM };

struct job {
    struct walk walk;
    struct tiling tiling;
    uint32_t features;
    int64_t tasks;
    bool non_temporal;
};

static void convert_runs(const void *argument, int64_t task, void *memory) {
    (void)memory;
    const struct job *job = argument;
    const struct conversion_kernel *kernel = mla_conversion_kernel(job->features);
    const struct range share = even_share(job->walk.runs, 1, task, job->tasks);
    /* Floats that become integers have just been checked, so their last runs are still cached. */
    const bool backwards =
        is_integer(job->walk.origin[TO].codes.type) && job->walk.longest >= LONG_RUN;
    for (int64_t i = 0; i < share.end - share.begin; i++) {
        struct run run[SIDES];
        const int64_t n =
            mla_walk_run(&job->walk, backwards ? share.end - 1 - i : share.begin + i, run);
        kernel->convert(&run[FROM], n, &run[TO], job->non_temporal);
    }
}

static bool has_entries(const struct walk *walk) {
    const struct run *to = &walk->origin[TO], *from = &walk->origin[FROM];
    return to->scale.data || to->zero.data || from->scale.data || from->zero.data;
}

static void convert_tiles(const void *argument, int64_t task, void *memory) {
    (void)memory;
    const struct job *job = argument;
    const struct tiling *t = &job->tiling;
    const struct tile_kernel *kernel = mla_tile_kernel(job->features);
    const struct range share = even_share(t->axes.count, 1, task, job->tasks);
    const bool scaled = has_entries(&job->walk);
    struct tile_cursor c;
    seek_tile(t, share.begin, &c);
    for (int64_t number = share.begin; number < share.end; number++, next_tile(t, &c)) {
        struct tile tile[SIDES][PARTS];
        for (int s = 0; s < SIDES; s++) {
            const struct run *origin = &job->walk.origin[s];
            const struct line *line[PARTS] = {&origin->codes, &origin->scale, &origin->zero};
            for (int part = 0; part < (scaled ? PARTS : 1); part++)
                tile[s][part] = line[part]->data ? tile_at(t, &c, s * PARTS + part, line[part])
                                                 : (struct tile){0};
        }
        if (scaled)
            kernel->convert(tile[FROM], c.rows, c.columns, tile[TO]);
        else
            kernel->cast(tile[FROM], c.rows, c.columns, tile[TO]);
    }
}

static bool is_dense(const struct walk *walk, int side) {
    return walk_stride(walk, 0, side, CODES) == type_bytes(walk->origin[side].codes.type);
}

/* Whether runs are the only way, or the quicker one. */
static bool goes_by_runs(const struct job *job) {
    const struct walk *walk = &job->walk;
    bool by_runs = job->non_temporal || (has_entries(walk) && walk->longest >= LONG_ROW &&
                                         is_dense(walk, TO) && is_dense(walk, FROM));
    for (int s = 0; s < SIDES; s++)
        by_runs |= is_sub_byte(walk->origin[s].codes.type) || walk->origin[s].group_shift;
    return by_runs;
}

int mla_convert(const mulacc_context *context, const struct quantised *in,
                const struct quantised *out) {
    struct job job; /* Clearing it would take a tenth of a small call. */
    struct walk *walk = &job.walk;
    mla_walk_start(walk, out, in);
    if (!walk->runs)
        return 1;
    mla_walk_join_groups(walk);
    const int64_t out_bytes = type_bytes(walk->origin[TO].codes.type);
    const double bytes =
        (double)walk->axes.count * (double)(out_bytes + type_bytes(walk->origin[FROM].codes.type));
    const bool dense = is_dense(walk, TO) && is_dense(walk, FROM);
    job.features = context->cpu.features;
    job.non_temporal =
        dense && walk->longest * out_bytes >= NON_TEMPORAL_RUN_BYTES &&
        bytes > (double)max64(LEAST_NON_TEMPORAL_BYTES, context->cpu.l3_bytes * 2 / 3);
    const double ns = bytes / BYTES_A_NS * (dense && !has_entries(walk) ? 1 : 3);
    const struct scratch team = team_of(context, threads_for(ns, mla_context_threads(context)));
    if (goes_by_runs(&job)) {
        job.tasks = tasks_for(ns, team.threads, walk->runs);
        mla_parallel(&team, job.tasks, convert_runs, &job);
        return team.threads;
    }
    struct axes *axes = &job.tiling.axes;
    memcpy(axes, &walk->axes, offsetof(struct axes, axis) + walk->axes.rank * sizeof *axes->axis);
    const bool transposed = mla_choose_rows(axes, FROM * PARTS + CODES);
    const int64_t elements = transposed          ? TRANSPOSED_TILE_ELEMENTS
                             : team.threads == 1 ? INT64_MAX
                                                 : TILE_ELEMENTS;
    mla_cut_tiles(&job.tiling, elements, INT64_MAX, transposed);
    job.tasks = tasks_for(ns, team.threads, axes->count);
    mla_parallel(&team, job.tasks, convert_tiles, &job);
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
        if (is_integer(out->type) && !is_integer(in->type) && !mla_extremes(context, &from).finite)
            return mla_refuse_not_finite(&from);
        threads = mla_convert(context, &from, &to);
    }
    if (context->verbose)
        mla_trace(start, threads, "convert %s %s to %s kernel=%s", mla_shape_text(out).text,
                  type_name(in->type), type_name(out->type),
                  context->backend ? context->backend_name : kernel->name);
    return MULACC_OK;
}
