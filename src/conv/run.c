/* Runs a convolution: phase by phase, each scheduled by the plan's algorithm and run as tasks. */
#include "base/error.h"
#include "conv/phases.h"
#include "conv/task.h"
#include "runtime/parallel.h"

/* Where there is nothing to add up, the epilogue runs on a row of zeros, which are either the
 * pixels of a region or some channels. OUTPUTS_PER_FMA take the time of one vector FMA: an
 * estimate. */
enum { ZEROS_IN_ROW = 1024, OUTPUTS_PER_FMA = 4 };

static void empty_schedule(struct job *job, const struct cpu *cpu, int threads) {
    (void)cpu;
    const struct conv_problem *p = job->problem;
    job->schedule.blocks = 1;
    mla_conv_choose_regions(
        job, ZEROS_IN_ROW,
        team_for(job, pixels_of(p->axis) * (double)(p->groups * p->kg) / OUTPUTS_PER_FMA, threads));
}

static void empty_task(const struct job *job, const struct region *region, int64_t block,
                       char *memory) {
    (void)block, (void)memory;
    static const _Alignas(CACHE_LINE) double zeros[ZEROS_IN_ROW];
    const struct conv_problem *p = job->problem;
    const int64_t channels = p->groups * p->kg;
    struct image acc = {.data = (char *)zeros};
    if (p->image[OUT].channel == type_bytes(p->kind->type_of[OUT]) && channels > 1)
        acc.channel = job->plan->base->bytes;
    else
        acc.step[WIDTH] = job->plan->base->bytes;
    for (int64_t k = 0; k < channels; k += ZEROS_IN_ROW)
        mla_conv_epilogue(job->plan->base, p, job->epilogue, region, k,
                          min64(ZEROS_IN_ROW, channels - k), acc);
}

static const struct algorithm empty = {"empty", .schedule = empty_schedule, .task = empty_task};

struct phase {
    struct job job;
    const struct algorithm *algorithm;
    struct conv_problem part; /* only if it is transposed */
};

/* Phases interleave in the output, and read the same input. So this many run together, and a task
 * takes the same share of each while that is in the cache. They are those of a stride of 2 in three
 * dimensions, or of 3 in two. */
enum { PHASES_TOGETHER = 9 };

struct call {
    const struct cpu *cpu;
    int threads;
    const mulacc_conv_plan *plan;
    const struct algorithm *algorithm;
    const struct conv_problem *whole;
    const struct short_epilogue *epilogue;
    int64_t residues[AXES], first_taps[AXES]; /* how many there are of each */
    bool is_filled; /* The phases without taps are left out, as the whole output was written first.
                     */

    /* The phases that are to run together, and the one after them: its first tap if the output is
     * filled, or else its residue. */
    struct phase phase[PHASES_TOGETHER];
    int phases;
    int64_t tasks, next[AXES];
};

static void run_tasks(const struct phase *phase, struct range tasks, char *memory) {
    const struct schedule *s = &phase->job.schedule;
    const int64_t bundles = div_up(s->blocks, s->bundle);
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        const int64_t first = task % bundles * s->bundle;
        const struct region region = mla_conv_region(phase->job.problem->axis, s, task / bundles);
        for (int64_t block = first; block < min64(s->blocks, first + s->bundle); block++)
            phase->algorithm->task(&phase->job, &region, block, memory);
    }
}

/* Returns the first of `tasks` that goes with this one of `most`. */
static int64_t in_proportion(int64_t task, int64_t most, int64_t tasks) {
    if (tasks == most || task == most)
        return min64(task, tasks);
    return min64(tasks, (int64_t)((double)task * ((double)tasks / (double)most)));
}

static void run_task(const void *argument, int64_t task, void *memory) {
    const struct call *c = argument;
    for (const struct phase *phase = c->phase; phase < c->phase + c->phases; phase++) {
        const int64_t tasks = tasks_of(&phase->job.schedule);
        run_tasks(phase,
                  (struct range){in_proportion(task, c->tasks, tasks),
                                 in_proportion(task + 1, c->tasks, tasks)},
                  memory);
    }
}

/* Schedules a phase, and raises the scratch to what it needs. `first_tap` is NULL if it has none.
 */
static void schedule_phase(const struct call *c, const int64_t residue[AXES],
                           const int64_t *first_tap, struct phase *phase, struct scratch *scratch) {
    const mulacc_conv_plan *plan = c->plan;
    phase->job = (struct job){plan, c->whole, plan->weights, c->epilogue,
                              .phases = (int)min64(PHASES_TOGETHER, product_of_axes(c->residues))};
    phase->algorithm = first_tap ? c->algorithm : &empty;
    if (plan->geometry.params.transposed) {
        /* Most calls have a third of the images, and a phase may take under a microsecond. */
        memcpy(&phase->part, c->whole,
               offsetof(struct conv_problem, image) + c->whole->kind->views * sizeof(struct image));
        phase->part.kind = c->whole->kind;
        phase->job.problem = &phase->part;
        mla_conv_enter_phase(residue, first_tap, &phase->part, &phase->job);
    }
    ASSUME(phase->algorithm->schedule && phase->algorithm->task);
    phase->algorithm->schedule(&phase->job, c->cpu, c->threads);
    scratch->threads = (int)max64(scratch->threads, phase->job.schedule.scratch.threads);
    scratch->thread_bytes = max64(scratch->thread_bytes, phase->job.schedule.scratch.thread_bytes);
}

/* Schedules the next phases that run together. Returns whether any are left. */
static bool schedule_next(struct call *c, struct scratch *scratch) {
    const struct geometry *g = &c->plan->geometry;
    bool more = true;
    c->tasks = 0;
    for (c->phases = 0; more && c->phases < PHASES_TOGETHER;
         more = next_index(c->next, c->is_filled ? c->first_taps : c->residues, AXES)) {
        int64_t found[AXES] = {0};
        struct phase *phase = &c->phase[c->phases];
        if (!c->is_filled) {
            const bool has_taps = !g->params.transposed || mla_conv_phase_taps(g, c->next, found);
            schedule_phase(c, c->next, has_taps ? found : NULL, phase, scratch);
        } else if (mla_conv_phase_residue(c->whole->axis, c->next, found)) {
            schedule_phase(c, found, c->next, phase, scratch);
        } else {
            continue;
        }
        c->tasks = max64(c->tasks, tasks_of(&phase->job.schedule));
        c->phases++;
    }
    return more;
}

/* Raises the scratch to what every phase needs. This goes by the taps, since long strides leave
 * nearly every phase without one. Those need no scratch, so the largest stands for them all. */
static void size_phases(const struct call *c, struct scratch *scratch) {
    struct phase phase;
    int64_t tap[AXES] = {0}, residue[AXES];
    int64_t unmet = product_of_axes(c->residues);
    do
        if (mla_conv_phase_residue(c->whole->axis, tap, residue)) {
            schedule_phase(c, residue, tap, &phase, scratch);
            unmet--;
        }
    while (next_index(tap, c->first_taps, AXES));
    if (unmet && !c->is_filled)
        schedule_phase(c, (int64_t[AXES]){0}, NULL, &phase, scratch);
}

/* Writing every output in order is faster than writing some of them apart. A short epilogue reads
 * no output, so it may write one twice. */
static bool fills_first(const struct call *c) {
    const struct conv_problem *p = c->whole;
    if (!c->epilogue || !c->plan->geometry.params.transposed)
        return false;
    const bool has_whole_lines = p->image[OUT].channel == type_bytes(p->kind->type_of[OUT]) &&
                                 p->groups * p->kg * p->image[OUT].channel >= 2 * CACHE_LINE;
    return !has_whole_lines && product_of_axes(c->first_taps) < product_of_axes(c->residues);
}

static void fill_task(const void *phase, int64_t task, void *memory) {
    run_tasks(phase, (struct range){task, task + 1}, memory);
}

mulacc_status mla_conv_run(const mulacc_context *context, const mulacc_conv_plan *plan,
                           const struct conv_problem *p, const mulacc_options *options,
                           mulacc_choice *choice) {
    *choice = (mulacc_choice){
        .threads = 1, .kernel = plan->kernel->name, .method = plan->algorithm->name};
    if (!p->image[OUT].data)
        return MULACC_OK;
    struct short_epilogue epilogue;
    struct call c; /* It is too large to clear. */
    c.algorithm = p->image[A].data ? mla_conv_algorithm_for(plan, p) : &empty;
    if (c.algorithm->run)
        return c.algorithm->run(context, plan, p, options, choice);
    if (c.algorithm != &empty)
        choice->method = c.algorithm->name;
    c.cpu = &context->cpu;
    c.threads = mla_call_threads(context, options);
    c.plan = plan;
    c.whole = p;
    c.epilogue = mla_conv_shorten_epilogue(p, &epilogue) ? &epilogue : NULL;
    for (int a = 0; a < AXES; a++) {
        c.residues[a] =
            plan->geometry.params.transposed ? min64(p->axis[a].stride, p->axis[a].out) : 1;
        c.next[a] = 0;
    }
    struct scratch scratch = {1, .shared_bytes = c.epilogue ? mla_conv_epilogue_bytes(p) : 0};
    mla_conv_count_phases(&plan->geometry, c.first_taps);
    struct phase fill;
    c.is_filled = fills_first(&c);
    if (c.is_filled) {
        fill.job = (struct job){plan, p, NULL, c.epilogue, .phases = 1};
        fill.algorithm = &empty;
        empty_schedule(&fill.job, c.cpu, c.threads);
        scratch.threads = fill.job.schedule.scratch.threads;
    }
    bool more = schedule_next(&c, &scratch);
    if (more)
        size_phases(&c, &scratch);
    choice->threads = scratch.threads;
    choice->workspace_bytes = mla_workspace_bytes(&scratch);
    if (!options)
        return MULACC_OK;
    TRY(mla_acquire_scratch(context, &scratch, options));
    if (c.epilogue)
        mla_conv_prepare_epilogue(p, c.cpu, scratch.shared, &epilogue);
    if (c.is_filled)
        mla_parallel(&scratch, tasks_of(&fill.job.schedule), fill_task, &fill);
    mla_parallel(&scratch, c.tasks, run_task, &c);
    while (more) {
        struct scratch needed = {.threads = 1}, team = scratch;
        more = schedule_next(&c, &needed);
        team.threads = (int)min64(team.threads, needed.threads);
        mla_parallel(&team, c.tasks, run_task, &c);
    }
    mla_release_scratch(&scratch);
    return MULACC_OK;
}
