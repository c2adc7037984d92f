/* Runs a convolution phase by phase. */
#include "conv/phases.h"

#include "conv/box.h"
#include "conv/pointwise.h"
#include "gemm/plan.h"
#include "runtime/error.h"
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

/* Narrows a transposed problem to the outputs from `residue` on. Returns false if they meet no tap.
 */
static bool enter_phase(const int64_t residue[AXES], struct conv_problem *p, struct job *job) {
    const struct geometry *g = &job->plan->geometry;
    int64_t first_tap[AXES];
    bool has_taps = true;
    for (int a = 0; a < AXES; a++) {
        const struct axis whole = p->axis[a];
        const int64_t period = period_of(g, a), phases = min64(whole.taps, period);
        int64_t t = 0;
        while (t < phases && (residue[a] + whole.pad - t * whole.dilation) % whole.stride)
            t++;
        has_taps &= t < phases;
        first_tap[a] = t;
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
                p->image[i].step[a] *= whole.stride;
            }
    }
    if (has_taps && job->weights)
        job->weights += mla_conv_phase_filter(g, first_tap, NULL, p->axis) * job->plan->tap_bytes;
    else if (has_taps)
        mla_conv_phase_filter(g, first_tap, NULL, p->axis);
    return has_taps;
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

/* Runs each phase in `scratch`, or else raises that to what each needs. */
static void visit_phases(const struct cpu *cpu, int threads, const mulacc_conv_plan *plan,
                         const struct conv_problem *whole, struct scratch *scratch, bool runs) {
    const bool transposed = plan->geometry.params.transposed;
    int64_t count[AXES], residue[AXES] = {0};
    for (int a = 0; a < AXES; a++)
        count[a] = transposed ? min64(whole->axis[a].stride, whole->axis[a].out) : 1;
    do {
        struct conv_problem part;
        struct phase phase = {{.plan = plan, .problem = whole, .weights = plan->weights},
                              plan->algorithm};
        if (transposed) {
            part = *whole;
            phase.job.problem = &part;
            phase.algorithm = enter_phase(residue, &part, &phase.job) ? plan->algorithm : &empty;
        }
        phase.algorithm = whole->image[A].data ? phase.algorithm : &empty;
        phase.algorithm->schedule(&phase.job, cpu, threads);
        const struct schedule *s = &phase.job.schedule;
        if (runs) {
            struct scratch team = *scratch;
            team.threads = s->scratch.threads;
            mla_parallel(&team, tasks_of(s), run_task, &phase);
        } else {
            scratch->threads = (int)max64(scratch->threads, s->scratch.threads);
            scratch->thread_bytes = max64(scratch->thread_bytes, s->scratch.thread_bytes);
        }
    } while (next_index(residue, count, AXES));
}

static mulacc_status run_product(const mulacc_context *context, const mulacc_conv_plan *plan,
                                 const struct conv_problem *p, const mulacc_options *options,
                                 mulacc_choice *choice) {
    struct gemm_problem product;
    struct gemm_plan how;
    mla_conv_as_product(plan, p, &product);
    mla_gemm_select(&product, &context->cpu, mla_context_threads(context), &how);
    choice->threads = how.scratch.threads;
    choice->workspace_bytes = mla_workspace_bytes(&how.scratch);
    choice->kernel = how.kernel->name;
    if (options) {
        TRY(mla_acquire_scratch(&how.scratch, options));
        mla_gemm_run(&product, &how);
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
    struct scratch scratch = {.threads = 1};
    const int threads = mla_context_threads(context);
    visit_phases(&context->cpu, threads, plan, p, &scratch, false);
    choice->threads = scratch.threads;
    choice->workspace_bytes = mla_workspace_bytes(&scratch);
    if (options) {
        TRY(mla_acquire_scratch(&scratch, options));
        visit_phases(&context->cpu, threads, plan, p, &scratch, true);
    }
    return MULACC_OK;
}
