/* Depthwise convolution and narrow groups, where several groups lie side by side in a vector.
 *
 * Every type is computed in reals. Integers less their zero points are exact there, as long as the
 * sums are short. */
#include <string.h>

#include "conv/box.h"
#include "gemm/plan/select.h"

enum { LONGEST_EXACT_SUM = (1 << 24) / (255 * 255) };

static int64_t per_vector(const mulacc_conv_plan *plan) {
    return plan->real->gemm->lanes / max64(1, max64(plan->geometry.cg, plan->geometry.kg));
}

static const char *grouped_misfit(const mulacc_conv_plan *plan) {
    const struct geometry *g = &plan->geometry;
    if (!per_vector(plan))
        return "a group's input and output channels must each fit in a vector";
    if (g->axis[WIDTH].taps > MAX_LANE_TAPS)
        return "the kernel's last size must be at most 512";
    if (has_integers(plan) && taps_of(g->axis) * g->cg > LONGEST_EXACT_SUM)
        return "an integer sum may have at most 258 products";
    return NULL;
}

static const char *depthwise_misfit(const mulacc_conv_plan *plan) {
    if (plan->geometry.cg != 1 || plan->geometry.kg != 1)
        return "each group must have one input and one output channel";
    return grouped_misfit(plan);
}

static int64_t parts(const mulacc_conv_plan *plan) {
    return div_up(plan->geometry.groups, per_vector(plan));
}

/* Of one tap of one vector of groups. */
static int64_t tap_bytes(const mulacc_conv_plan *plan) {
    return plan->geometry.cg * plan->real->gemm->lanes * plan->real->gemm->bytes;
}

static void prepare(mulacc_conv_plan *plan, uint32_t features) {
    (void)features;
    plan->tap_bytes = parts(plan) * tap_bytes(plan);
}

static void pack(const mulacc_conv_plan *plan, const struct filter *w, const struct axis *axis,
                 int64_t part, char *to) {
    const struct geometry *g = &plan->geometry;
    const int64_t bytes = plan->real->gemm->bytes, lanes = plan->real->gemm->lanes;
    const int64_t first = part * per_vector(plan),
                  groups = min64(per_vector(plan), g->groups - first);
    to += part * taps_of(axis) * tap_bytes(plan);
    memset(to, 0, taps_of(axis) * tap_bytes(plan));
    const int64_t together = g->kg == 1 || w->group == g->kg * w->out ? groups : 1;
    for (int64_t group = 0; group < groups; group += together) {
        struct filter from = filter_at(*w, first + group, 0);
        from.out = g->kg == 1 ? w->group : w->out;
        mla_conv_move_filter(plan, &from, axis, g->cg, together * g->kg, to + group * g->kg * bytes,
                             tap_bytes(plan), lanes * bytes);
    }
    for (int64_t step = 0; plan->has_zeros && step < taps_of(axis) * g->cg; step++)
        for (int64_t lane = 0; lane < groups * g->kg; lane++)
            ((float *)to)[step * lanes + lane] -= plan->zeros[first * g->kg + lane];
}

static void schedule(struct job *job, const struct cpu *cpu, int threads) {
    const mulacc_conv_plan *plan = job->plan;
    const struct conv_problem *p = job->problem;
    const struct axis *axis = p->axis;
    struct schedule *s = &job->schedule;
    const int64_t bytes = plan->real->gemm->bytes, taps = taps_of(axis);
    threads = mla_conv_team(pixels_of(axis) * (double)((taps * p->cg + 6) * parts(plan)), threads);
    s->direct = mla_conv_ends_in_kernel(job);

    /* A large kernel reads each input so often that a copy, with few channels side by side, pays.
     */
    const bool stages = !mla_conv_reads_in_place(job) || taps > 100;
    const int64_t row_bytes = min64(axis[WIDTH].in, 256) * p->cg * bytes;
    const int64_t in_cache = cpu->l2_bytes / 4 / (row_bytes * (taps / axis[WIDTH].taps + 1));
    const int64_t unit = per_vector(plan), line = round_up(div_up(CACHE_LINE, p->cg * bytes), unit);
    int64_t most = taps > 100 ? line : stages || !s->direct ? min64(in_cache, 4 * line) : in_cache;
    if (pixels_of(axis) < 64.0 * threads)
        most = min64(most, div_up(p->groups, threads));
    s->block = round_up(even_block(p->groups, max64(most, 1), 1), line);
    s->blocks = div_up(p->groups, s->block);

    const int64_t groups = min64(s->block, p->groups);
    s->staged_channels = stages ? groups * p->cg : 0;
    s->sums_row = s->direct ? 0 : odd_lines(groups * p->kg * bytes);
    const int64_t scratch_a_pixel = s->sums_row + s->staged_channels * bytes * axis[HEIGHT].stride *
                                                      min64(axis[WIDTH].stride, axis[WIDTH].taps);
    mla_conv_choose_boxes(job, scratch_a_pixel ? cpu->l2_bytes / 4 / scratch_a_pixel : 16 * KIB,
                          threads);
}

static void task(const struct job *job, const struct box *box, int64_t block, char *memory) {
    const mulacc_conv_plan *plan = job->plan;
    const struct conv_problem *p = job->problem;
    const struct axis *axis = p->axis;
    const int64_t first = block * job->schedule.block;
    const int64_t groups = min64(job->schedule.block, p->groups - first);
    const struct source x = mla_conv_source(job, box, first * p->cg, groups * p->cg, memory);
    const struct sink out = mla_conv_sink(job, box, first * p->kg, memory);
    const ptrdiff_t w_height = axis[WIDTH].taps * tap_bytes(plan);
    struct lane_row row = {.x = x,
                           .width = axis[WIDTH],
                           .first = box->first[WIDTH],
                           .count = box->count[WIDTH],
                           .w_depth = axis[HEIGHT].taps * w_height,
                           .w_vector = taps_of(axis) * tap_bytes(plan),
                           .groups = groups,
                           .cg = (int)p->cg,
                           .kg = (int)p->kg,
                           .per_vector = (int)per_vector(plan),
                           .to_integers = has_integers(plan),
                           .out = out};
    for (int64_t lane = 0; lane < row.per_vector * p->kg; lane++)
        row.order[lane * plan->real->gemm->bytes / 4] = (int32_t)(lane / p->kg * p->cg);
    const char *weights = job->weights + first / row.per_vector * row.w_vector;
    int64_t index[AXES] = {0};
    do {
        const struct range d = taps_inside(&axis[DEPTH], box->first[DEPTH] + index[DEPTH]);
        const struct range h = taps_inside(&axis[HEIGHT], box->first[HEIGHT] + index[HEIGHT]);
        row.depths = d.end - d.begin;
        row.heights = h.end - h.begin;
        row.x.data = x.data + offset_of(index, x.out_step) + d.begin * x.tap_step[DEPTH] +
                     h.begin * x.tap_step[HEIGHT];
        row.w = weights + d.begin * row.w_depth + h.begin * w_height;
        row.out.data = out.data + offset_of(index, out.step);
        plan->real->lanes(&row);
    } while (next_index(index, box->count, WIDTH));
    mla_conv_finish_sink(job, box, first * p->kg, groups * p->kg, &out);
}

const struct algorithm mla_conv_depthwise = {"depthwise", depthwise_misfit, prepare, parts,
                                             pack,        schedule,         task};
const struct algorithm mla_conv_grouped = {"grouped", grouped_misfit, prepare, parts,
                                           pack,      schedule,       task};
