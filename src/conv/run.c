/* Runs a convolution: phase by phase, each scheduled by the plan's algorithm and run as tasks. */
#include "base/error.h"
#include "conv/phases.h"
#include "conv/task.h"
#include "runtime/parallel.h"

/* Where there is nothing to add up, the epilogue runs on zeros, ZERO_CHANNELS at a time. The other
 * two are estimates: the pixels in a region, and the outputs that take the time of one vector FMA.
 */
enum { ZERO_CHANNELS = 256, EMPTY_REGION_PIXELS = 4096, OUTPUTS_PER_FMA = 4 };

static void empty_schedule(struct job *job, const struct cpu *cpu, int threads) {
    (void)cpu;
    const struct conv_problem *p = job->problem;
    job->schedule.blocks = 1;
    mla_conv_choose_regions(
        job, EMPTY_REGION_PIXELS,
        mla_conv_team(pixels_of(p->axis) * (double)(p->groups * p->kg) / OUTPUTS_PER_FMA, threads));
}

static void empty_task(const struct job *job, const struct region *region, int64_t block,
                       char *memory) {
    (void)block, (void)memory;
    static const _Alignas(CACHE_LINE) double zeros[ZERO_CHANNELS];
    const int64_t channels = job->problem->groups * job->problem->kg;
    for (int64_t k = 0; k < channels; k += ZERO_CHANNELS)
        mla_conv_epilogue(job->plan->base, job->problem, region, k,
                          min64(ZERO_CHANNELS, channels - k),
                          (struct image){(char *)zeros, .channel = job->plan->base->bytes});
}

static const struct algorithm empty = {"empty", .schedule = empty_schedule, .task = empty_task};

struct phase {
    struct job job;
    const struct algorithm *algorithm;
};

static void run_task(const void *argument, int64_t task, void *memory) {
    const struct phase *phase = argument;
    const struct schedule *s = &phase->job.schedule;
    const int64_t bundles = div_up(s->blocks, s->bundle), first = task % bundles * s->bundle;
    const struct region region = mla_conv_region(phase->job.problem->axis, s, task / bundles);
    for (int64_t block = first; block < min64(s->blocks, first + s->bundle); block++)
        phase->algorithm->task(&phase->job, &region, block, memory);
}

/* The phases are visited twice: to find the scratch that they need, and to run them. */
struct visit {
    const struct cpu *cpu;
    int threads;
    const mulacc_conv_plan *plan;
    const struct conv_problem *whole;
    struct scratch scratch;
};

/* Runs a phase in the scratch, or else raises that to what the phase needs. */
static void visit_phase(struct visit *v, const int64_t residue[AXES], const int64_t *first_tap,
                        bool runs) {
    const mulacc_conv_plan *plan = v->plan;
    struct conv_problem part;
    struct phase phase = {{.plan = plan, .problem = v->whole, .weights = plan->weights},
                          first_tap && v->whole->image[A].data ? plan->algorithm : &empty};
    if (plan->geometry.params.transposed) {
        part = *v->whole;
        phase.job.problem = &part;
        mla_conv_enter_phase(residue, first_tap, &part, &phase.job);
    }
    ASSUME(phase.algorithm->schedule && phase.algorithm->task);
    phase.algorithm->schedule(&phase.job, v->cpu, v->threads);
    const struct schedule *s = &phase.job.schedule;
    if (runs) {
        struct scratch team = v->scratch;
        team.threads = (int)min64(team.threads, s->scratch.threads);
        mla_parallel(&team, tasks_of(s), run_task, &phase);
    } else {
        v->scratch.threads = (int)max64(v->scratch.threads, s->scratch.threads);
        v->scratch.thread_bytes = max64(v->scratch.thread_bytes, s->scratch.thread_bytes);
    }
}

static void count_residues(const struct visit *v, int64_t count[AXES]) {
    const struct axis *axis = v->whole->axis;
    for (int a = 0; a < AXES; a++)
        count[a] = v->plan->geometry.params.transposed ? min64(axis[a].stride, axis[a].out) : 1;
}

/* This goes by the taps, since long strides leave nearly every phase without one. Those need no
 * scratch, so the largest stands for them all. */
static void size_phases(struct visit *v) {
    const bool transposed = v->plan->geometry.params.transposed;
    int64_t count[AXES], tap[AXES] = {0}, residue[AXES] = {0};
    count_residues(v, count);
    int64_t unmet = product_of_axes(count);
    mla_conv_count_phases(&v->plan->geometry, count);
    do
        if (!transposed || mla_conv_phase_residue(v->whole->axis, tap, residue)) {
            visit_phase(v, residue, tap, false);
            unmet--;
        }
    while (transposed && next_index(tap, count, AXES));
    if (unmet)
        visit_phase(v, (int64_t[AXES]){0}, NULL, false);
}

static void run_phases(struct visit *v) {
    const struct geometry *g = &v->plan->geometry;
    int64_t count[AXES], tap[AXES] = {0}, residue[AXES] = {0};
    count_residues(v, count);
    do
        visit_phase(v, residue,
                    !g->params.transposed || mla_conv_phase_taps(g, residue, tap) ? tap : NULL,
                    true);
    while (next_index(residue, count, AXES));
}

mulacc_status mla_conv_run(const mulacc_context *context, const mulacc_conv_plan *plan,
                           const struct conv_problem *p, const mulacc_options *options,
                           mulacc_choice *choice) {
    *choice = (mulacc_choice){
        .threads = 1, .kernel = plan->kernel->name, .method = plan->algorithm->name};
    if (!p->image[OUT].data)
        return MULACC_OK;
    if (plan->algorithm->run && p->image[A].data)
        return plan->algorithm->run(context, plan, p, options, choice);
    struct visit v = {&context->cpu, mla_call_threads(context, options), plan, p, {.threads = 1}};
    size_phases(&v);
    choice->threads = v.scratch.threads;
    choice->workspace_bytes = mla_workspace_bytes(&v.scratch);
    if (options) {
        TRY(mla_acquire_scratch(context, &v.scratch, options));
        run_phases(&v);
        mla_release_scratch(&v.scratch);
    }
    return MULACC_OK;
}
