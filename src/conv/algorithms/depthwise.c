/* Depthwise convolution and narrow groups, where several groups lie side by side in a vector.
 *
 * Every type is computed in reals. Integers less their zero points are exact there, as long as the
 * sums are short. */
#include <string.h>

#include "conv/task.h"

/* f32 holds whole numbers up to 2^24, and a product of two codes is at most 255^2. */
enum { LONGEST_EXACT_SUM = (1 << 24) / (255 * 255) };

/* Returns how many groups lie in a vector. */
static int64_t per_vector(const mulacc_conv_plan *plan) {
    return plan->base->lanes / max64(1, max64(plan->geometry.cg, plan->geometry.kg));
}

static const char *why_unfit_grouped(const mulacc_conv_plan *plan) {
    const struct geometry *g = &plan->geometry;
    if (!per_vector(plan))
        return "a group's input and output channels must each fit in a vector";
    if (g->axis[WIDTH].taps > MAX_DEPTHWISE_WIDTH)
        return "the kernel's last size must be at most 512";
    if (has_integers(plan) && taps_of(g->axis) * g->cg > LONGEST_EXACT_SUM)
        return "an integer sum may have at most 258 products";
    return NULL;
}

static const char *why_unfit_depthwise(const mulacc_conv_plan *plan) {
    if (plan->geometry.cg != 1 || plan->geometry.kg != 1)
        return "each group must have one input and one output channel";
    return why_unfit_grouped(plan);
}

static int64_t parts(const mulacc_conv_plan *plan) {
    return div_up(plan->geometry.groups, per_vector(plan));
}

/* Returns the size of the weights of one tap, for one vector of groups. */
static int64_t tap_bytes(const mulacc_conv_plan *plan) {
    return plan->geometry.cg * plan->base->lanes * plan->base->bytes;
}

static mulacc_status prepare(mulacc_conv_plan *plan, uint32_t features) {
    (void)features;
    plan->tap_bytes = parts(plan) * tap_bytes(plan);
    return MULACC_OK;
}

static void pack(const mulacc_conv_plan *plan, const struct filter *w, const struct axis *axis,
                 int64_t part, char *to) {
    const struct geometry *g = &plan->geometry;
    const int64_t bytes = plan->base->bytes, lanes = plan->base->lanes;
    const int64_t first = part * per_vector(plan),
                  groups = min64(per_vector(plan), g->groups - first);
    to += part * taps_of(axis) * tap_bytes(plan);
    memset(to, 0, taps_of(axis) * tap_bytes(plan));
    const int64_t together = g->kg == 1 || w->group == g->kg * w->out ? groups : 1;
    for (int64_t group = 0; group < groups; group += together) {
        struct filter from = filter_at(*w, first + group, 0);
        from.out = g->kg == 1 ? w->group : w->out;
        mla_conv_reorder_filter(plan, &from, axis, g->cg, together * g->kg,
                                to + group * g->kg * bytes, tap_bytes(plan), lanes * bytes);
    }
    for (int64_t step = 0; plan->has_zeros && step < taps_of(axis) * g->cg; step++)
        for (int64_t lane = 0; lane < groups * g->kg; lane++)
            ((float *)to)[step * lanes + lane] -= plan->zeros[first * g->kg + lane];
}

static struct packed_channel locate(const mulacc_conv_plan *plan, const struct axis *axis,
                                    int64_t group, int64_t out, const char *weights) {
    const int bytes = plan->base->bytes;
    const int64_t part = group / per_vector(plan),
                  lane = group % per_vector(plan) * plan->geometry.kg + out;
    return (struct packed_channel){.data = weights + part * taps_of(axis) * tap_bytes(plan) +
                                           lane * bytes,
                                   .bytes = bytes,
                                   .tap = tap_bytes(plan),
                                   .word = (ptrdiff_t)plan->base->lanes * bytes,
                                   .zero = weights_zero(plan, group, out)};
}

/* Estimates for the schedule. */
enum {
    PIXEL_OVERHEAD_STEPS = 6, /* Storing a vector of outputs takes as long as this many steps. */

    /* A filter of more taps reads each input so often that a copy, with one cache line of channels
     * side by side, pays. */
    MOST_TAPS_IN_PLACE = 100,

    /* A block keeps the filter's rows of input in L2, up to this long. If it reads x in place its
     * rows may be shorter, since whole pixels come from memory faster than parts of them. */
    CACHED_ROW_PIXELS = 256,
    SHORT_ROW_PIXELS = 56,

    SCRATCH_BLOCK_LINES = 4, /* A block that goes through scratch is this many cache lines wide. */
    LEAST_PIXELS_PER_THREAD = 64, /* With fewer, the threads divide the groups. */
    UNSTAGED_REGION_PIXELS = 16384,

    /* The hardware does not follow tiles through wide pixels of an image that is far away. */
    LEAST_PREFETCHED_PIXEL_BYTES = 2 * CACHE_LINE,
    L2_SIZES_TO_PREFETCH = 4
};

/* A filter of more taps would widen each input more often than a copy costs. It is an estimate. */
enum { MOST_TAPS_ON_NARROW_INPUT = 27 };

/* Whether the narrow kernel can read x and write the output where they lie. */
static bool stays_narrow(const struct job *job) {
    const struct conv_kernel *base = job->plan->base;
    const struct conv_problem *p = job->problem;
    const mulacc_type type = p->kind->type_of[A], codes = is_byte(type) ? MULACC_U8 : MULACC_BF16;
    return base->narrow_depthwise && (is_byte(type) || type == MULACC_BF16) && p->cg == 1 &&
           p->kg == 1 && p->image[A].channel == type_bytes(type) &&
           mla_conv_fuses_epilogue(job, codes) && job->epilogue->conversion.type &&
           taps_of(p->axis) <= MOST_TAPS_ON_NARROW_INPUT &&
           (base->has_masks || p->groups % base->lanes == 0);
}

static void schedule(struct job *job, const struct cpu *cpu, int threads) {
    const mulacc_conv_plan *plan = job->plan;
    const struct conv_problem *p = job->problem;
    const struct axis *axis = p->axis;
    struct schedule *s = &job->schedule;
    const int64_t bytes = plan->base->bytes, taps = taps_of(axis);
    threads = team_for(
        job, pixels_of(axis) * (double)((taps * p->cg + PIXEL_OVERHEAD_STEPS) * parts(plan)),
        threads);
    const bool narrow = stays_narrow(job);
    if (narrow && p->kind->type_of[A] == MULACC_BF16) {
        const struct conv_kernel *dot = mla_conv_find_dot_kernel(cpu->features, MULACC_BF16, false);
        s->rounder = dot && dot->narrow_depthwise && dot->lanes == plan->base->lanes ? dot : NULL;
    }
    s->fused = narrow || mla_conv_fuses_epilogue(job, 0);

    const bool large = taps > MOST_TAPS_IN_PLACE;
    const bool stages = !narrow && (!mla_conv_reads_in_place(job) || large);
    const int64_t column_bytes = p->cg * bytes * (taps / axis[WIDTH].taps + 1);
    const int64_t row =
        min64(axis[WIDTH].in, stages || !s->fused ? CACHED_ROW_PIXELS : SHORT_ROW_PIXELS);
    const int64_t room = (stages || !s->fused ? 1 : 2) * region_bytes(cpu);
    const int64_t in_cache = room / (row * column_bytes);
    const int64_t unit = per_vector(plan), line = round_up(div_up(CACHE_LINE, p->cg * bytes), unit);
    int64_t most = large                 ? line
                   : stages || !s->fused ? min64(in_cache, SCRATCH_BLOCK_LINES * line)
                                         : in_cache;
    if (pixels_of(axis) < (double)LEAST_PIXELS_PER_THREAD * threads)
        most = min64(most, div_up(p->groups, threads));
    s->block = round_up(even_block(p->groups, max64(most, 1), 1), line);
    s->blocks = div_up(p->groups, s->block);

    const int64_t groups = min64(s->block, p->groups);
    if (!stages && s->fused && taps > axis[WIDTH].taps)
        s->widest = max64(SHORT_ROW_PIXELS, room / (groups * column_bytes * axis[WIDTH].stride));
    const ptrdiff_t pixel = p->groups * p->image[OUT].channel;
    s->prefetches = !stages && axis[WIDTH].stride <= axis[WIDTH].taps && s->fused &&
                    s->blocks == 1 && pixel > LEAST_PREFETCHED_PIXEL_BYTES &&
                    p->image[A].step[WIDTH] == pixel && p->image[OUT].step[WIDTH] == pixel &&
                    pixels_of(axis) * (double)(pixel * axis[WIDTH].stride) >
                        L2_SIZES_TO_PREFETCH * (double)cpu->l2_bytes;
    s->stage.channels = stages ? groups * p->cg : 0;
    s->acc_row = s->fused ? 0 : odd_lines(groups * p->kg * bytes);
    const int64_t scratch_per_pixel = s->acc_row + s->stage.channels * bytes * axis[HEIGHT].stride *
                                                       min64(axis[WIDTH].stride, axis[WIDTH].taps);
    mla_conv_choose_regions(
        job, scratch_per_pixel ? phase_bytes(job, cpu) / scratch_per_pixel : UNSTAGED_REGION_PIXELS,
        threads);
}

/* Outputs that are a dilation apart share their inputs, as adjacent ones do without one. So a row
 * runs as that many with such a stride, if each is still this long and needs no prefetching. An
 * estimate. */
enum { LEAST_INTERLEAVED_OUTPUTS = 7 };

static void run_row(void (*kernel)(const struct depthwise_args *),
                    const struct depthwise_args *row) {
    const int64_t apart = row->width.dilation;
    if (apart == 1 || row->width.stride > 1 || row->width.taps == 1 || row->new_rows ||
        row->count < LEAST_INTERLEAVED_OUTPUTS * apart) {
        kernel(row);
        return;
    }
    struct depthwise_args part = *row;
    part.width.stride = apart;
    part.x.out_step[WIDTH] *= apart;
    part.out.step[WIDTH] *= apart;
    part.first = 0;
    for (int64_t i = 0; i < apart; i++) {
        part.width.pad = row->width.pad - row->first - i;
        part.count = div_up(row->count - i, apart);
        part.x.data = row->x.data + i * row->x.out_step[WIDTH];
        part.out.data = row->out.data + i * row->out.step[WIDTH];
        kernel(&part);
    }
}

static void task(const struct job *job, const struct region *region, int64_t block, char *memory) {
    const mulacc_conv_plan *plan = job->plan;
    const struct conv_problem *p = job->problem;
    const struct axis *axis = p->axis;
    const int64_t first = block * job->schedule.block;
    const int64_t groups = min64(job->schedule.block, p->groups - first);
    const struct input_view x = mla_conv_input(job, region, first * p->cg, groups * p->cg, memory);
    const struct output_view out = mla_conv_output(job, region, first * p->kg, memory);
    const ptrdiff_t w_height = axis[WIDTH].taps * tap_bytes(plan);
    struct depthwise_args row = {
        .x = x,
        .width = axis[WIDTH],
        .first = region->first[WIDTH],
        .count = region->count[WIDTH],
        .w_depth = axis[HEIGHT].taps * w_height,
        .w_vector = taps_of(axis) * tap_bytes(plan),
        .groups = groups,
        .cg = (int)p->cg,
        .kg = (int)p->kg,
        .per_vector = (int)per_vector(plan),
        .to_integers = has_integers(plan),
        .out = out,
        .new_rows = job->schedule.prefetches ? min64(axis[HEIGHT].stride, axis[HEIGHT].taps) : 0,
        .type = p->kind->type_of[A],
        .zero = zero_point_of(p, A)};
    ASSUME(row.per_vector * p->kg <= MAX_LANES && axis[WIDTH].taps <= MAX_DEPTHWISE_WIDTH);
    for (int64_t lane = 0; lane < row.per_vector * p->kg; lane++)
        row.order[lane * plan->base->bytes / sizeof(int32_t)] = (int32_t)(lane / p->kg * p->cg);
    const char *weights = job->weights + first / row.per_vector * row.w_vector;
    const struct conv_kernel *kernel = job->schedule.rounder ? job->schedule.rounder : plan->base;
    int64_t index[AXES] = {0};
    do {
        const struct range d = taps_inside(&axis[DEPTH], region->first[DEPTH] + index[DEPTH]);
        const struct range h = taps_inside(&axis[HEIGHT], region->first[HEIGHT] + index[HEIGHT]);
        row.depths = d.end - d.begin;
        row.heights = h.end - h.begin;
        row.x.data = x.data + offset_of(index, x.out_step) + d.begin * x.tap_step[DEPTH] +
                     h.begin * x.tap_step[HEIGHT];
        row.w = weights + d.begin * row.w_depth + h.begin * w_height;
        row.out.data = out.data + offset_of(index, out.step);
        run_row(out.conversion.type ? kernel->narrow_depthwise : kernel->depthwise, &row);
    } while (next_index(index, region->count, WIDTH));
    mla_conv_finish_output(job, region, first * p->kg, groups * p->kg, &out);
}

const struct algorithm mla_conv_depthwise = {
    .name = "depthwise",
    .why_unfit = why_unfit_depthwise,
    .prepare = prepare,
    .parts = parts,
    .pack = pack,
    .locate = locate,
    .schedule = schedule,
    .task = task,
};

const struct algorithm mla_conv_grouped = {
    .name = "grouped",
    .why_unfit = why_unfit_grouped,
    .prepare = prepare,
    .parts = parts,
    .pack = pack,
    .locate = locate,
    .schedule = schedule,
    .task = task,
};
