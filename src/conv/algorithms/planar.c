/* A FIR filter or the last layer of an image has too few output channels to fill a vector. Here the
 * lanes run along the width instead, over an input that is staged as padded planes. */
#include "conv/task.h"

static const char *why_unfit(const mulacc_conv_plan *plan) {
    if (has_integers(plan))
        return "the types must be floats";
    if (plan->geometry.axis[WIDTH].stride > 1 && !plan->geometry.params.transposed)
        return "the last stride must be 1";
    return NULL;
}

static mulacc_status prepare(mulacc_conv_plan *plan, uint32_t features) {
    (void)features;
    const struct geometry *g = &plan->geometry;
    plan->tap_bytes = g->groups * g->cg * g->kg * plan->base->bytes;
    return MULACC_OK;
}

static int64_t parts(const mulacc_conv_plan *plan) { return plan->geometry.groups; }

/* Packs one group of [group][input channel][tap][output channel]. */
static void pack(const mulacc_conv_plan *plan, const struct filter *w, const struct axis *axis,
                 int64_t part, char *to) {
    const struct geometry *g = &plan->geometry;
    const int64_t step = g->kg * plan->base->bytes, channel = taps_of(axis) * step;
    const struct filter from = filter_at(*w, part, 0);
    mla_conv_reorder_filter(plan, &from, axis, g->cg, g->kg, to + part * g->cg * channel, step,
                            channel);
}

static struct packed_channel locate(const mulacc_conv_plan *plan, const struct axis *axis,
                                    int64_t group, int64_t out, const char *weights) {
    const struct geometry *g = &plan->geometry;
    const int bytes = plan->base->bytes;
    const int64_t step = g->kg * bytes, channel = taps_of(axis) * step;
    return (struct packed_channel){.data = weights + group * g->cg * channel + out * bytes,
                                   .bytes = bytes,
                                   .tap = step,
                                   .word = channel};
}

/* Estimates for the schedule. Staging and storing a vector take as long as PIXEL_OVERHEAD_STEPS. */
enum { PIXEL_OVERHEAD_STEPS = 8, LEAST_REGION_PIXELS = 256, MOST_REGION_PIXELS = 8192 };

/* One output channel of a filter this wide takes the kernel's loop in which taps share their loads.
 * It is an estimate, and decides the bits. */
enum { LEAST_ADJACENT_TAPS = 24 };

static void schedule(struct job *job, const struct cpu *cpu, int threads) {
    const struct conv_problem *p = job->problem;
    const struct conv_kernel *base = job->plan->base;
    struct schedule *s = &job->schedule;
    const int64_t steps = taps_of(p->axis) * p->cg;
    threads = mla_conv_team(pixels_of(p->axis) * (double)(steps + PIXEL_OVERHEAD_STEPS) *
                                (double)(p->groups * p->kg) / base->lanes,
                            threads);
    s->kc = even_block(steps, REPRODUCIBLE_KC, 1);
    s->block = p->kg;
    s->blocks = p->groups;
    s->unit[WIDTH] = base->lanes;
    s->staged_channels = p->cg;
    s->padded = s->in_planes = true;
    s->acc_row = (ptrdiff_t)PLANAR_ROWS * base->bytes;
    const int64_t pixels = region_bytes(cpu) / ((p->cg + PLANAR_ROWS) * base->bytes);
    mla_conv_choose_regions(job, max64(LEAST_REGION_PIXELS, min64(pixels, MOST_REGION_PIXELS)),
                            threads);
    s->scratch.thread_bytes += round_up(s->kc * (int64_t)sizeof(ptrdiff_t), CACHE_LINE);
}

/* Lists where each of the steps meets the staged input. */
static void list_offsets(const struct job *job, const struct input_view *x, int64_t first,
                         int64_t steps, ptrdiff_t *offset) {
    const struct axis *axis = job->problem->axis;
    const int64_t count[AXES] = {job->problem->cg, axis[DEPTH].taps, axis[HEIGHT].taps,
                                 axis[WIDTH].taps};
    const ptrdiff_t step[AXES] = {job->schedule.plane, x->tap_step[DEPTH], x->tap_step[HEIGHT],
                                  x->tap_step[WIDTH]};
    int64_t index[AXES];
    for (int a = WIDTH; a >= 0; first /= count[a--])
        index[a] = first % count[a];
    for (int64_t l = 0; l < steps; l++, next_index(index, count, AXES))
        offset[l] = offset_of(index, step);
}

static void task(const struct job *job, const struct region *region, int64_t group, char *memory) {
    const struct conv_problem *p = job->problem;
    const struct schedule *s = &job->schedule;
    const int64_t bytes = job->plan->base->bytes, steps = taps_of(p->axis) * p->cg;
    const struct input_view x = mla_conv_input(job, region, group * p->cg, p->cg, memory);
    struct image acc = {memory + s->acc_offset, .channel = bytes};
    for (int a = WIDTH; a >= BATCH; a--) {
        acc.step[a] = acc.channel;
        acc.channel *= round_up(region->count[a], s->unit[a]);
    }
    ptrdiff_t *offset = (ptrdiff_t *)(memory + s->extra_offset);
    struct planar_args row = {.offset = offset,
                              .pixels = region->count[WIDTH],
                              .w_step = p->kg * bytes,
                              .out_row = acc.channel};
    const int64_t width = p->axis[WIDTH].taps;
    row.adjacent = p->kg == 1 && p->axis[WIDTH].dilation == 1 && width >= LEAST_ADJACENT_TAPS;
    for (int64_t k = 0; k < p->kg; k += row.rows) {
        row.rows = (int)even_block(p->kg - k, PLANAR_ROWS, 1);
        for (int64_t l = 0; l < steps; l += row.steps) {
            row.steps = min64(s->kc, row.adjacent ? width - l % width : steps - l);
            row.w = job->weights + (group * steps + l) * row.w_step + k * bytes;
            row.adds = l > 0;
            list_offsets(job, &x, l, row.adjacent ? 1 : row.steps, offset);
            int64_t index[AXES] = {0};
            do {
                row.x = x.data + offset_of(index, x.out_step);
                row.out = acc.data + offset_of(index, acc.step);
                job->plan->base->planar(&row);
            } while (next_index(index, region->count, WIDTH));
        }
        mla_conv_epilogue(job->plan->base, p, region, group * p->kg + k, row.rows, acc);
    }
}

const struct algorithm mla_conv_planar = {
    .name = "planar",
    .why_unfit = why_unfit,
    .prepare = prepare,
    .parts = parts,
    .pack = pack,
    .locate = locate,
    .schedule = schedule,
    .task = task,
};
