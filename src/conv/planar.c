/* Too few output channels to fill a vector, as in a FIR filter or an image's last layer: the lanes
 * run along the width, over an input that is staged as padded planes. */
#include "conv/box.h"
#include "gemm/plan/select.h"

static const char *misfit(const mulacc_conv_plan *plan) {
    if (has_integers(plan))
        return "the types must be floats";
    if (plan->geometry.axis[WIDTH].stride > 1 && !plan->geometry.params.transposed)
        return "the last stride must be 1";
    return NULL;
}

static void prepare(mulacc_conv_plan *plan, uint32_t features) {
    (void)features;
    const struct geometry *g = &plan->geometry;
    plan->tap_bytes = g->groups * g->cg * g->kg * plan->real->gemm->bytes;
}

static int64_t parts(const mulacc_conv_plan *plan) { return plan->geometry.groups; }

/* As [group][input channel][tap][output channel]. */
static void pack(const mulacc_conv_plan *plan, const struct filter *w, const struct axis *axis,
                 int64_t part, char *to) {
    const struct geometry *g = &plan->geometry;
    const int64_t step = g->kg * plan->real->gemm->bytes, channel = taps_of(axis) * step;
    const struct filter from = filter_at(*w, part, 0);
    mla_conv_move_filter(plan, &from, axis, g->cg, g->kg, to + part * g->cg * channel, step,
                         channel);
}

static void schedule(struct job *job, const struct cpu *cpu, int threads) {
    const struct conv_problem *p = job->problem;
    const struct gemm_kernel *real = job->plan->real->gemm;
    struct schedule *s = &job->schedule;
    const int64_t steps = taps_of(p->axis) * p->cg;
    threads = mla_conv_team(pixels_of(p->axis) * (double)(steps + 8) * (double)(p->groups * p->kg) /
                                real->lanes,
                            threads);
    s->kc = even_block(steps, REPRODUCIBLE_KC, 1);
    s->block = p->kg;
    s->blocks = p->groups;
    s->unit[WIDTH] = real->lanes;
    s->staged_channels = p->cg;
    s->padded = s->in_planes = true;
    s->sums_row = (ptrdiff_t)PLANAR_ROWS * real->bytes;
    const int64_t pixels = cpu->l2_bytes / 4 / ((p->cg + PLANAR_ROWS) * real->bytes);
    mla_conv_choose_boxes(job, max64(256, min64(pixels, 8 * KIB)), threads);
    s->scratch.thread_bytes += round_up(s->kc * (int64_t)sizeof(ptrdiff_t), CACHE_LINE);
}

/* Where each of the steps meets the staged input. */
static void list_offsets(const struct job *job, const struct source *x, int64_t first,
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

static void task(const struct job *job, const struct box *box, int64_t group, char *memory) {
    const struct conv_problem *p = job->problem;
    const struct schedule *s = &job->schedule;
    const int64_t bytes = job->plan->real->gemm->bytes, steps = taps_of(p->axis) * p->cg;
    const struct source x = mla_conv_source(job, box, group * p->cg, p->cg, memory);
    struct image sums = {memory + s->sums_offset, .channel = bytes};
    for (int a = WIDTH; a >= BATCH; a--) {
        sums.step[a] = sums.channel;
        sums.channel *= round_up(box->count[a], s->unit[a]);
    }
    ptrdiff_t *offset = (ptrdiff_t *)(memory + s->extra_offset);
    struct plane_row row = {.offset = offset,
                            .pixels = box->count[WIDTH],
                            .w_step = p->kg * bytes,
                            .out_row = sums.channel};
    const int64_t width = p->axis[WIDTH].taps;
    row.adjacent = p->kg == 1 && p->axis[WIDTH].dilation == 1 && width >= 24;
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
                row.out = sums.data + offset_of(index, sums.step);
                job->plan->real->planar(&row);
            } while (next_index(index, box->count, WIDTH));
        }
        mla_conv_finish(job->plan->real, p, box, group * p->kg + k, row.rows, sums);
    }
}

const struct algorithm mla_conv_planar = {"planar", misfit, prepare, parts, pack, schedule, task};
