/* Shares among threads the search for the lowest and highest values. No order changes those. */
#include "format/ranges.h"

#include <math.h>
#include <stdatomic.h>

#include "base/error.h"
#include "base/row_major.h"
#include "format/tile.h"
#include "format/walk.h"
#include "runtime/parallel.h"
#include "runtime/sharing.h"

/* These are estimates. */
enum {
    ELEMENTS_A_NS = 16,
    /* Where tasks would share ranges, each gets its own. There are at most so many such tasks, and
     * each has at least so many elements for a range, which makes merging them cheap. */
    MOST_COPIES = 64,
    ELEMENTS_A_COPIED_RANGE = 32
};

struct job {
    const struct tile_kernel *kernel;
    struct walk walk;    /* Side 1 has the lows as its scales, or nothing if there is one range. */
    int64_t tasks, unit; /* A task takes a multiple of `unit` runs. */
    float *low;
    int64_t count, copy_step; /* from the lows to the highs, and to those of the next task */
    _Atomic bool finite;
};

/* Whether the runs along the second loop can go to the kernel together. */
static bool has_rows(const struct walk *walk) {
    const struct run *in = &walk->origin[0];
    return walk->axes.rank > 1 && walk->longest == walk->axes.axis[0].size && !in->scale.data &&
           !in->zero.data && !is_sub_byte(in->codes.type) && !walk_group_shift(walk, 1, 1);
}

static void scan(const void *argument, int64_t task, void *memory) {
    (void)memory;
    struct job *job = (struct job *)argument;
    const struct walk *walk = &job->walk;
    const struct range share = even_share(walk->runs, job->unit, task, job->tasks);
    const int64_t rows = has_rows(walk) ? walk->axes.axis[1].size : 1;
    for (int64_t number = share.begin; number < share.end && job->finite;) {
        struct run run[SIDES];
        const int64_t n = mla_walk_run(walk, number, run);
        float *low = (run[1].scale.data ? (float *)run[1].scale.data : job->low);
        low += task * job->copy_step;
        const struct ranged_runs runs = {run[0],
                                         n,
                                         min64(rows - number % rows, share.end - number),
                                         low,
                                         low + job->count,
                                         run[1].group_shift,
                                         run[1].scale.stride,
                                         rows > 1 ? walk_stride(walk, 1, 0, CODES) : 0,
                                         rows > 1 ? walk_stride(walk, 1, 1, SCALE) : 0};
        if (!job->kernel->widen_ranges(&runs))
            job->finite = false;
        number += runs.runs;
    }
}

/* The fewest runs, counted from the first, that share no range with any others. */
static int64_t runs_with_own_ranges(const struct walk *walk) {
    int64_t unit = 1, runs = 1;
    for (int i = 0; i < walk->axes.rank; i++) {
        runs *= i ? walk->axes.axis[i].size : div_up(walk->axes.axis[0].size, walk->longest);
        if (!walk_stride(walk, i, 1, SCALE) || (i && walk_group_shift(walk, i, 1)))
            unit = runs;
    }
    return unit;
}

/* Chooses the tasks for a walk that has runs, and returns how many sets of ranges they need. */
static int64_t plan(const mulacc_context *context, struct job *job, struct scratch *team) {
    const struct walk *walk = &job->walk;
    const int64_t elements = walk->axes.count;
    const double ns = (double)elements / ELEMENTS_A_NS;
    job->kernel = mla_tile_kernel(context->cpu.features);
    job->finite = true;
    job->tasks = job->unit = 1;
    job->copy_step = 0;
    *team = team_of(context, threads_for(ns, mla_context_threads(context)));
    if (team->threads == 1)
        return 1;
    const int64_t unit = runs_with_own_ranges(walk), apart = walk->runs / unit;
    const int64_t copies = min64(min64(min64(team->threads, MOST_COPIES), walk->runs),
                                 elements / ELEMENTS_A_COPIED_RANGE / job->count);
    if (apart >= copies) {
        job->unit = unit;
        job->tasks = tasks_for(ns, team->threads, apart);
        return 1;
    }
    job->copy_step = 2 * job->count;
    return job->tasks = copies;
}

/* Scans into ranges that have their first values, and merges the copies into the first set. */
static void run(struct job *job, const struct scratch *team, int64_t copies) {
    mla_parallel(team, job->tasks, scan, job);
    float *low = job->low, *high = low + job->count;
    for (int64_t at = job->copy_step; at < copies * job->copy_step; at += job->copy_step)
        for (int64_t i = 0; i < job->count; i++) {
            low[i] = isless(low[at + i], low[i]) ? low[at + i] : low[i];
            high[i] = isgreater(high[at + i], high[i]) ? high[at + i] : high[i];
        }
}

struct extremes mla_extremes(const mulacc_context *context, const struct quantised *quantised) {
    const mulacc_tensor *t = quantised->part[CODES].tensor;
    const int64_t n = t->quantization || is_sub_byte(t->type) ? 0 : row_major_elements(t);
    if (n && n < LEAST_SHARED_NS * ELEMENTS_A_NS) { /* It is one run, for one thread. */
        struct extremes found = {INFINITY, -INFINITY, false};
        const struct line line = {t->data, type_bytes(t->type), t->type, 0};
        found.finite = mla_tile_kernel(context->cpu.features)
                           ->widen_ranges(&(struct ranged_runs){.first = {.codes = line},
                                                                .n = n,
                                                                .runs = 1,
                                                                .low = &found.low,
                                                                .high = &found.high});
        return found;
    }
    struct job job; /* Clearing it would take a tenth of a small call. */
    struct scratch team;
    float range[MOST_COPIES][2];
    mla_walk_start(&job.walk, quantised, NULL);
    if (!job.walk.runs)
        return (struct extremes){INFINITY, -INFINITY, true};
    job.count = 1;
    job.low = (float *)range;
    const int64_t copies = plan(context, &job, &team);
    for (int64_t i = 0; i < copies; i++)
        range[i][1] = -(range[i][0] = INFINITY);
    run(&job, &team, copies);
    return (struct extremes){job.low[0], job.low[1], job.finite};
}

mulacc_status mla_find_ranges(const mulacc_context *context, const struct quantised *in,
                              const struct quantised *quantized, struct ranges *ranges) {
    /* The walk treats the lows as the scales, so that each run arrives with its own ranges. */
    struct job job;
    struct scratch team;
    mulacc_tensor lows = *quantized->part[SCALE].tensor;
    job.count = 1;
    for (int axis = lows.rank - 1; axis >= 0; job.count *= lows.size[axis--])
        lows.stride[axis] = job.count;
    struct quantised cells = *quantized;
    cells.part[CODES].tensor = cells.part[ZERO].tensor = NULL;
    cells.part[SCALE].tensor = &lows;
    mla_walk_start(&job.walk, in, &cells);
    mla_walk_join_groups(&job.walk);
    const int64_t copies = job.walk.runs ? plan(context, &job, &team) : 1;
    const int64_t bytes = copies * 2 * job.count * (int64_t)sizeof(float);
    void *memory;
    TRY(mla_allocate(context, "the ranges", bytes, &memory));
    job.low = memset(memory, 0, bytes);
    job.walk.origin[1].scale.data = memory;
    if (job.walk.runs)
        run(&job, &team, copies);
    *ranges =
        (struct ranges){job.low, job.low + job.count, job.count, !job.walk.runs || job.finite};
    return MULACC_OK;
}
