/* Runs a convolution phase by phase. */
#include "conv/phases.h"

#include "base/error.h"
#include "conv/box.h"
#include "conv/pointwise.h"
#include "gemm/plan/plan.h"
#include "runtime/parallel.h"

/* The distance between the taps of a phase. */
static int64_t period_of(const struct geometry *g, int a) {
    int64_t common = g->axis[a].stride;
    for (int64_t other = g->axis[a].dilation, rest; other; common = other, other = rest)
        rest = common % other;
    return g->params.transposed ? g->axis[a].stride / common : 1;
}

void mla_conv_count_phases(const struct geometry *g, int64_t count[AXES]) {
    for (int a = 0; a < AXES; a++)
        count[a] = min64(g->axis[a].taps, period_of(g, a));
}

int64_t mla_conv_phase_filter(const struct geometry *g, const int64_t first_tap[AXES],
                              struct filter *w, struct axis axis[AXES]) {
    int64_t before = 0, later_taps = 1;
    for (int a = WIDTH; a >= BATCH; later_taps *= g->axis[a--].taps) {
        const int64_t taps = g->axis[a].taps, period = period_of(g, a), first = first_tap[a];
        axis[a].taps = div_up(taps - first, period);
        before = (taps / period * first + min64(first, taps % period)) * later_taps +
                 axis[a].taps * before;
        if (g->params.transposed && w) {
            w->data += (first + (axis[a].taps - 1) * period) * w->tap[a];
            w->tap[a] *= -period;
        }
    }
    return before;
}

/* The first taps that the outputs from `residue` on meet. Returns false if they meet none. */
static bool find_taps(const struct geometry *g, const int64_t residue[AXES], int64_t tap[AXES]) {
    int64_t phases[AXES];
    mla_conv_count_phases(g, phases);
    for (int a = 0; a < AXES; a++) {
        const struct axis *axis = &g->axis[a];
        for (tap[a] = 0; (residue[a] + axis->pad - tap[a] * axis->dilation) % axis->stride;)
            if (++tap[a] == phases[a])
                return false;
    }
    return true;
}

/* The reverse. Returns false if there is no such output. */
static bool find_residue(const struct axis *axis, const int64_t tap[AXES], int64_t residue[AXES]) {
    for (int a = 0; a < AXES; a++) {
        const int64_t rest = input_of(&axis[a], 0, tap[a]) % axis[a].stride;
        residue[a] = rest < 0 ? rest + axis[a].stride : rest;
        if (residue[a] >= axis[a].out)
            return false;
    }
    return true;
}

/* Narrows a transposed problem to the outputs from `residue` on. `first_tap` is NULL if they meet
 * none. */
static void enter_phase(const int64_t residue[AXES], const int64_t *first_tap,
                        struct conv_problem *p, struct job *job) {
    const struct geometry *g = &job->plan->geometry;
    for (int a = 0; a < AXES; a++) {
        const struct axis whole = p->axis[a];
        const int64_t period = period_of(g, a), t = first_tap ? first_tap[a] : 0;
        const int64_t last = t + (div_up(whole.taps - t, period) - 1) * period;
        p->axis[a] =
            (struct axis){.in = whole.in,
                          .out = div_up(whole.out - residue[a], whole.stride),
                          .stride = 1,
                          .dilation = period * whole.dilation / whole.stride,
                          .pad = (last * whole.dilation - residue[a] - whole.pad) / whole.stride};
        for (int i = OUT; i < p->kind->views; i++)
            if (p->image[i].data) {
                p->image[i].data += residue[a] * p->image[i].step[a];
                p->image[i].step[a] *= p->axis[a].out > 1 ? whole.stride : 0;
            }
    }
    if (first_tap && job->weights)
        job->weights += mla_conv_phase_filter(g, first_tap, NULL, p->axis) * job->plan->tap_bytes;
    else if (first_tap)
        mla_conv_phase_filter(g, first_tap, NULL, p->axis);
}

/* Where there is nothing to add up, only the epilogue is left. */
enum { ZERO_CHANNELS = 256 };

static void empty_schedule(struct job *job, const struct cpu *cpu, int threads) {
    (void)cpu;
    const struct conv_problem *p = job->problem;
    job->schedule.blocks = 1;
    mla_conv_choose_boxes(
        job, 4 * KIB, mla_conv_team(pixels_of(p->axis) * (double)(p->groups * p->kg) / 4, threads));
}

static void empty_task(const struct job *job, const struct box *box, int64_t block, char *memory) {
    (void)block, (void)memory;
    static const _Alignas(CACHE_LINE) double zeros[ZERO_CHANNELS];
    const int64_t channels = job->problem->groups * job->problem->kg;
    for (int64_t k = 0; k < channels; k += ZERO_CHANNELS)
        mla_conv_finish(job->plan->real, job->problem, box, k, min64(ZERO_CHANNELS, channels - k),
                        (struct image){(char *)zeros, .channel = job->plan->real->gemm->bytes});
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
    const struct box box = mla_conv_box(phase->job.problem->axis, s, task / bundles);
    for (int64_t block = first; block < min64(s->blocks, first + s->bundle); block++)
        phase->algorithm->task(&phase->job, &box, block, memory);
}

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
        enter_phase(residue, first_tap, &part, &phase.job);
    }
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

/* Goes by the taps, since long strides leave nearly every phase without one. Those need no scratch,
 * so the largest stands for them all. */
static void size_phases(struct visit *v) {
    const bool transposed = v->plan->geometry.params.transposed;
    int64_t count[AXES], tap[AXES] = {0}, residue[AXES] = {0};
    count_residues(v, count);
    int64_t unmet = product_of_axes(count);
    mla_conv_count_phases(&v->plan->geometry, count);
    do
        if (!transposed || find_residue(v->whole->axis, tap, residue)) {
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
        visit_phase(v, residue, !g->params.transposed || find_taps(g, residue, tap) ? tap : NULL,
                    true);
    while (next_index(residue, count, AXES));
}

static mulacc_status run_product(const mulacc_context *context, const mulacc_conv_plan *plan,
                                 const struct conv_problem *p, const mulacc_options *options,
                                 mulacc_choice *choice) {
    struct gemm_problem product;
    struct gemm_plan how;
    mla_conv_as_product(plan, p, &product);
    mla_gemm_select(&product, &context->cpu, mla_call_threads(context, options), &how);
    choice->threads = how.scratch.threads;
    choice->workspace_bytes = mla_workspace_bytes(&how.scratch);
    choice->kernel = how.kernel->name;
    if (options) {
        TRY(mla_acquire_scratch(context, &how.scratch, options));
        mla_gemm_run(&product, &how);
        mla_release_scratch(&how.scratch);
    }
    return MULACC_OK;
}

mulacc_status mla_conv_run(const mulacc_context *context, const mulacc_conv_plan *plan,
                           const struct conv_problem *p, const mulacc_options *options,
                           mulacc_choice *choice) {
    *choice = (mulacc_choice){
        .threads = 1, .kernel = plan->kernel->gemm->name, .method = plan->algorithm->name};
    if (!p->image[OUT].data)
        return MULACC_OK;
    if (plan->algorithm == &mla_conv_pointwise && p->image[A].data)
        return run_product(context, plan, p, options, choice);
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
