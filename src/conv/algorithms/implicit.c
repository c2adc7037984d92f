/* Implicit GEMM: pixels are the rows of a product, output channels its columns, and k runs through
 * each tap's input channels.
 *
 * A region is cut into padding classes, which are the blocks of pixels that meet the padding at the
 * same taps. Each class multiplies only its other taps, so no padding is stored and none is
 * multiplied: on an image of 7 x 7 that saves a fifth of the work. */
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "conv/task.h"

static int64_t steps_per_tap(const mulacc_conv_plan *plan) {
    return div_up(plan->geometry.cg * staged_bytes(plan), plan->kernel->bytes);
}

/* Returns a group's output channels, rounded up to whole vectors. */
static int64_t padded_width(const mulacc_conv_plan *plan) {
    return round_up(plan->geometry.kg, plan->kernel->lanes);
}

/* A group has its micro-panels, and for a dot kernel then the sum of each column. That takes one
 * row, but gets one for each tap so that the size is proportional to the taps. */
static int64_t group_bytes(const mulacc_conv_plan *plan, int64_t taps) {
    return taps * (steps_per_tap(plan) + uses_dot_kernel(plan)) * padded_width(plan) *
           plan->kernel->bytes;
}

static const char *why_unfit(const mulacc_conv_plan *plan) {
    (void)plan;
    return NULL;
}

static mulacc_status prepare(mulacc_conv_plan *plan, uint32_t features) {
    const struct conv_kernel *dot;
    TRY(mla_conv_dot_kernel(plan, features, needs_s16(plan), &dot));
    if (dot) {
        plan->kernel = dot;
        plan->form = dot->form;
    }
    plan->tap_bytes = plan->geometry.groups * group_bytes(plan, 1);
    return MULACC_OK;
}

static int64_t parts(const mulacc_conv_plan *plan) {
    return plan->geometry.groups * div_up(plan->geometry.kg, plan->kernel->nr);
}

/* Packs a micro-panel of n channels for a dot kernel, by way of a few rows of f32 at a time. Those
 * are all the taps of some channels if they fit, since the taps usually lie side by side. */
static void pack_words(const mulacc_conv_plan *plan, struct filter w, const struct axis *axis,
                       int64_t n, const float *zeros, char *to, char *weight_sums) {
    enum { AT_ONCE = 112, WORD = sizeof(uint32_t) };
    static const struct axis one_tap[AXES] = {{.taps = 1}, {.taps = 1}, {.taps = 1}, {.taps = 1}};
    _Alignas(CACHE_LINE) float values[AT_ONCE * MAX_CONV_NR], zero[MAX_CONV_NR] = {0};
    const int64_t nr = plan->kernel->nr, width = round_up(n, plan->kernel->lanes);
    const int64_t cg = plan->geometry.cg, row = width * (int64_t)sizeof(float);
    const int64_t taps[AXES] = {1, axis[DEPTH].taps, axis[HEIGHT].taps, axis[WIDTH].taps};
    const int64_t least = min64(cg, WORD / staged_bytes(plan));
    const int64_t together =
        taps_of(axis) * least <= AT_ONCE && abs64(w.tap[WIDTH]) < abs64(w.in) ? taps_of(axis) : 1;
    const int64_t channels = AT_ONCE / together / least * least;
    if (zeros)
        memcpy(zero, zeros, n * sizeof(float));
    if (n < width)
        memset(values, 0, min64(AT_ONCE, cg * together) * nr * sizeof(float));
    memset(weight_sums, 0, row);
    for (int64_t c = 0; c < cg; c += channels) {
        const int64_t count = min64(channels, cg - c), input_pitch = nr * (int64_t)sizeof(float);
        char *at = to + c * staged_bytes(plan) * width;
        int64_t tap[AXES] = {0};
        do {
            struct filter part = w;
            part.data += offset_of(tap, w.tap) + c * w.in;
            mla_conv_reorder_filter(plan, &part, together > 1 ? axis : one_tap, count, n,
                                    (char *)values, count * input_pitch, input_pitch);
            for (int64_t t = 0; t < together; t++, at += steps_per_tap(plan) * row)
                plan->kernel->pack_words(values + t * count * nr, count, zero, width, at,
                                         weight_sums);
        } while (together == 1 && next_index(tap, taps, AXES));
    }
}

static void pack(const mulacc_conv_plan *plan, const struct filter *w, const struct axis *axis,
                 int64_t part, char *to) {
    const struct conv_kernel *kernel = plan->kernel;
    const int64_t kg = plan->geometry.kg, micropanels = div_up(kg, kernel->nr);
    const int64_t group = part / micropanels, j = part % micropanels * kernel->nr,
                  n = min64(kernel->nr, kg - j);
    const int64_t steps = taps_of(axis) * steps_per_tap(plan);
    const int64_t row = round_up(n, kernel->lanes) * kernel->bytes;
    const struct filter from = filter_at(*w, group, j);
    to += group * group_bytes(plan, taps_of(axis));
    char *micropanel = to + j * steps * kernel->bytes;
    if (uses_dot_kernel(plan)) {
        pack_words(plan, from, axis, n, plan->has_zeros ? plan->zeros + group * kg + j : NULL,
                   micropanel, to + (steps * padded_width(plan) + j) * kernel->bytes);
        return;
    }
    if (n % kernel->lanes)
        memset(micropanel, 0, steps * row);
    mla_conv_reorder_filter(plan, &from, axis, plan->geometry.cg, n, micropanel,
                            plan->geometry.cg * row, row);
}

/* A dot kernel may order the weights in a vector of words as its instructions like. So this has it
 * pack a lone 1 at each step of one lane, and sees where that went. */
static void find_word(const mulacc_conv_plan *plan, int64_t lane, ptrdiff_t within[4]) {
    enum { WORD = sizeof(uint32_t) };
    const struct conv_kernel *kernel = plan->kernel;
    const int64_t bytes = staged_bytes(plan), depth = WORD / bytes;
    for (int64_t d = 0; d < depth; d++) {
        _Alignas(CACHE_LINE) float values[WORD * MAX_CONV_NR] = {0}, zero[MAX_LANES] = {0};
        _Alignas(CACHE_LINE) char words[WORD * MAX_LANES], sums[WORD * MAX_LANES] = {0};
        values[d * kernel->nr + lane] = 1;
        kernel->pack_words(values, depth, zero, kernel->lanes, words, sums);
        int64_t at = 0;
        while (!words[at])
            at++;
        within[d] = at - at % bytes;
    }
}

static struct packed_channel locate(const mulacc_conv_plan *plan, const struct axis *axis,
                                    int64_t group, int64_t out, const char *weights) {
    const struct conv_kernel *kernel = plan->kernel;
    const int64_t j = out - out % kernel->nr, steps = taps_of(axis) * steps_per_tap(plan);
    const int64_t row =
        round_up(min64(kernel->nr, plan->geometry.kg - j), kernel->lanes) * kernel->bytes;
    const int64_t lane = uses_dot_kernel(plan) ? (out - j) % kernel->lanes : 0;
    struct packed_channel channel = {.data = weights + group * group_bytes(plan, taps_of(axis)) +
                                             (j * steps + out - j - lane) * kernel->bytes,
                                     .bytes = (int)staged_bytes(plan),
                                     .tap = steps_per_tap(plan) * row,
                                     .word = row,
                                     .zero = weights_zero(plan, group, out)};
    if (uses_dot_kernel(plan))
        find_word(plan, lane, channel.within);
    return channel;
}

/* A kernel that reads bytes removes the zero point of x at the end, by the sum of all the weights.
 * Every pixel must then meet every weight, so the padding is staged too. */
static bool keeps_zero_point(const struct job *job) {
    const struct conv_problem *p = job->problem;
    const enum input_form form = job->plan->form;
    return (form == FORM_U8 || form == FORM_S8) &&
           (p->image[ZEROS + A].data || (form == FORM_U8) != (p->kind->type_of[A] == MULACC_U8));
}

static bool meets_every_tap(const struct job *job) {
    return job->plan->kernel->matrix_chunk || keeps_zero_point(job);
}

/* Counts the outputs at both ends of an axis that meet the padding. */
static double border_of(const struct axis *axis) {
    const int64_t after = input_of(axis, axis->out - 1, axis->taps - 1) + 1 - axis->in;
    return (double)min64(axis->out, div_up(max64(0, axis->pad), axis->stride) +
                                        div_up(max64(0, after), axis->stride));
}

static bool meets_padding(const struct axis *axis) {
    return border_of(&axis[DEPTH]) + border_of(&axis[HEIGHT]) + border_of(&axis[WIDTH]) > 0;
}

/* Estimates for pads_width, in the time of one vector FMA. */
static const double class_cost = 150, class_cost_per_tap = 12; /* for listing its segments */
static const double staged_row_cost = 100, staged_pixel_cost = 3, staged_vector_cost = 3;

/* A step takes as long as `least_step_cost`, for the latency of an FMA, and as `lone_row_cost` for
 * each vector if no other row shares its load. This share of the excess is not hidden. */
static const double least_step_cost = 5, lone_row_cost = 2.25, exposed_share = 0.6;

/* Under `reproducible`, a line is padded if it is shorter than this many times its padding. */
enum { SHORT_LINE_PADS = 32 };

/* A corner's pixel is a class of its own, unless a dilation exceeds its stride, and a register tile
 * of one row waits for its FMAs. So for a small image it is faster to stage it with padding along
 * the width. Costs are for one group. */
static bool pads_width(const struct job *job, int64_t steps) {
    const struct conv_problem *p = job->problem;
    const struct axis *width = &p->axis[WIDTH], *height = &p->axis[HEIGHT];
    if (width->pad < 1)
        return false;
    if (p->kind->reproducible) /* the rule may then not look at the batch or the vector's width */
        return p->axis[DEPTH].out * height->out == 1 && width->dilation == 1 && width->pad > 1 &&
               SHORT_LINE_PADS * width->pad > width->in;
    const double lanes = job->plan->kernel->lanes,
                 vectors = (double)padded_width(job->plan) / lanes;
    const double images = (double)(p->axis[BATCH].out * p->axis[DEPTH].out),
                 rows = images * (double)height->out;
    const double columns = border_of(width),
                 corners = width->dilation > width->stride || height->dilation > height->stride
                               ? 0
                               : columns * (height->out == 1 ? 1 : border_of(height));
    const double waiting =
        exposed_share * (double)steps *
        (fmax(images * vectors, fmax(least_step_cost, lone_row_cost * vectors)) - images * vectors);
    const double classes =
        (corners + columns) * (class_cost + class_cost_per_tap * (double)taps_of(p->axis));
    const double skipped = rows * columns * (double)steps *
                           ((double)width->pad / (double)width->dilation + 1) /
                           (double)(2 * width->taps) * vectors;
    const double copying =
        rows * (double)height->stride *
        (staged_row_cost +
         (double)width->in * (staged_pixel_cost + staged_vector_cost * (double)p->cg / lanes));
    return skipped + copying < corners * waiting + classes;
}

/* Estimates for the schedule. */
enum {
    PIXEL_OVERHEAD_STEPS = 4, /* Storing a vector of outputs takes as long as this many steps. */

    /* An output of this many times the size of L2 is taken to fit in no cache. */
    L2_SIZES_PAST_CACHES = 32,

    /* A task with few pixels reads more weights than input. So channels are cut into blocks once a
     * task would have less than a pixel for every WEIGHTS_PER_PIXEL weights of one input channel,
     * within these bounds. */
    WEIGHTS_PER_PIXEL = 4,
    LEAST_TASK_PIXELS = 48,
    ENOUGH_TASK_PIXELS = 400,

    /* As in GEMM, a panel stays in L2, beside the next one and the region's input and accumulators.
     */
    PANEL_SIXTEENTHS_OF_L2 = 5,
    MAX_NC = 512,

    /* Weights that must be read again for each region are worth more pixels than L2 holds. */
    LEAST_REGION_PIXELS = 96,
    LEAST_REGION_PIXELS_IF_REREAD = 784,
    MOST_REGION_PIXELS = 8192
};

/* An output that no cache holds need not be read before it is written. */
static bool can_stream(const struct conv_problem *p, const struct cpu *cpu) {
    const struct image *out = &p->image[OUT];
    uintptr_t bits = (uintptr_t)out->data | (uintptr_t)(p->kg * out->channel);
    for (int a = 0; a < AXES; a++)
        bits |= (uintptr_t)out->step[a];
    return bits % CACHE_LINE == 0 &&
           pixels_of(p->axis) * (double)(p->groups * p->kg * out->channel) >
               L2_SIZES_PAST_CACHES * (double)cpu->l2_bytes;
}

/* A block of narrow groups has up to this many channels. It is an estimate. */
enum { MOST_CHANNELS_TOGETHER = 256 };

/* Groups of one micro-panel share a block, and so its staging, its padding classes and the cache
 * lines of its pixels. */
static int64_t groups_together(const struct job *job, int64_t panel_bytes, int threads) {
    const struct conv_problem *p = job->problem;
    if (!job->plan->kernel->takes_groups || p->kg > job->plan->kernel->nr)
        return 1;
    const double cuts = ceil(threads * (double)LEAST_TASK_PIXELS / pixels_of(p->axis));
    const int64_t most = min64(min64(MOST_CHANNELS_TOGETHER / max64(p->cg, p->kg),
                                     panel_bytes / group_bytes(job->plan, taps_of(p->axis))),
                               div_up(p->groups, min64(threads, (int64_t)cuts)));
    return even_block(p->groups, max64(1, most), 1);
}

/* Segments this short spend more on their start than a copy costs. It is an estimate. */
enum { MOST_STEPS_IN_SHORT_TAP = 4 };

/* Whether to stage each group apart, which makes one segment of the taps along the width. */
static bool joins_taps_by_staging(const struct job *job) {
    const struct axis *axis = job->problem->axis, *width = &axis[WIDTH];
    return job->problem->groups > 1 && steps_per_tap(job->plan) <= MOST_STEPS_IN_SHORT_TAP &&
           width->dilation == 1 && width->taps > 1 &&
           taps_of(axis) > 3 * width->stride * axis[HEIGHT].stride;
}

static void schedule(struct job *job, const struct cpu *cpu, int threads) {
    const mulacc_conv_plan *plan = job->plan;
    const struct conv_problem *p = job->problem;
    const struct conv_kernel *kernel = plan->kernel;
    struct schedule *s = &job->schedule;
    const int64_t steps = taps_of(p->axis) * steps_per_tap(plan), width = padded_width(plan);
    const double vector_cost = (double)steps / steps_at_once(plan) + PIXEL_OVERHEAD_STEPS;
    threads = team_for(
        job, pixels_of(p->axis) * vector_cost * (double)(p->groups * width) / kernel->lanes,
        threads);
    const int64_t task_pixels =
        min64(p->kg * taps_of(p->axis) / WEIGHTS_PER_PIXEL, ENOUGH_TASK_PIXELS);
    mla_conv_choose_blocks(job, kernel->nr, (double)max64(LEAST_TASK_PIXELS, task_pixels), threads);

    const int64_t panel_bytes = cpu->l2_bytes * PANEL_SIXTEENTHS_OF_L2 / 16;
    s->together = groups_together(job, panel_bytes, threads);
    if (s->together > 1)
        s->blocks = div_up(p->groups, s->together);
    const int64_t longest =
        min64(LONGEST_KC, panel_bytes / (min64(width, kernel->nr) * kernel->bytes));
    const int64_t chunk = p->kind->reproducible ? REPRODUCIBLE_KC : longest;
    s->kc = even_block(steps, kernel->matrix_chunk ? kernel->matrix_chunk : chunk, KC_UNIT);
    s->nc = even_block(
        min64(s->block, p->kg),
        max64(kernel->nr, min64(MAX_NC, panel_bytes / s->kc / kernel->bytes) & -kernel->nr),
        kernel->nr);

    s->stage.padded = meets_every_tap(job) ? meets_padding(p->axis) : pads_width(job, steps);
    const bool apart = joins_taps_by_staging(job);
    if (apart || s->stage.padded || !mla_conv_reads_in_place(job))
        s->stage.channels = s->together * p->cg;
    if (s->together > 1 && (apart || p->cg * staged_bytes(plan) % kernel->bytes))
        s->stage.group_channels = p->cg;
    s->fused = mla_conv_fuses_epilogue(job, kernel->writes);
    s->nontemporal = s->fused && !uses_dot_kernel(plan) && can_stream(p, cpu);
    const int64_t columns = s->together > 1 ? s->together * p->kg : min64(s->nc, width);
    s->acc_row = !s->fused || steps > s->kc ? odd_lines(columns * kernel->bytes) : 0;

    const int64_t input_bytes = s->together * p->cg * staged_bytes(plan) *
                                min64(p->axis[WIDTH].stride, p->axis[WIDTH].taps) *
                                min64(p->axis[HEIGHT].stride, p->axis[HEIGHT].taps);
    const bool rereads = steps * min64(s->block, width) * kernel->bytes > 2 * panel_bytes;
    const int64_t least = rereads ? LEAST_REGION_PIXELS_IF_REREAD : LEAST_REGION_PIXELS;
    const int64_t pixels = region_bytes(cpu) / (input_bytes + s->acc_row);
    mla_conv_choose_regions(job, max64(least, min64(pixels, MOST_REGION_PIXELS)), threads);
    s->scratch.thread_bytes += round_up((s->kc + 1) * (int64_t)sizeof(struct segment), CACHE_LINE);
}

/* A run of outputs along one axis that meet the padding at the same taps. */
struct padding_class {
    struct range outputs, taps;
};

static struct padding_class class_at(const struct job *job, const struct region *region, int a,
                                     int64_t begin) {
    const struct axis *axis = &job->problem->axis[a];
    if (a == BATCH || (job->schedule.stage.padded && (a == WIDTH || meets_every_tap(job))))
        return (struct padding_class){{begin, region->count[a]}, {0, axis->taps}};
    const int64_t output = region->first[a] + begin;
    const struct range taps = taps_inside(axis, output);
    int64_t length = region->count[a] - begin;
    if (taps.begin)
        length = first_reaching(input_of(axis, output, taps.begin - 1), axis->stride, 0, length);
    if (taps.end)
        length =
            first_reaching(input_of(axis, output, taps.end - 1), axis->stride, axis->in, length);
    return (struct padding_class){{begin, begin + length}, taps};
}

/* Appends a segment to a list, or lengthens its last. Returns the list's end. */
static struct segment *append(const struct segment *list, struct segment *end, struct segment next,
                              int64_t step_bytes) {
    if (end != list && end[-1].first + end[-1].steps == next.first &&
        end[-1].x + end[-1].steps * step_bytes == next.x)
        end[-1].steps += next.steps;
    else
        *end++ = next;
    return end;
}

/* Lists those of the steps that the class meets, and returns the list's end. `taps` hold them. */
static struct segment *list_segments(const struct job *job, const struct padding_class *class,
                                     const struct input_view *x, struct range steps,
                                     struct range taps, struct segment *list) {
    const struct axis *axis = job->problem->axis;
    const int64_t per_tap = steps_per_tap(job->plan), bytes = job->plan->kernel->bytes;
    struct segment *end = list;
    for (int64_t d = class[DEPTH].taps.begin; d < class[DEPTH].taps.end; d++)
        for (int64_t h = class[HEIGHT].taps.begin; h < class[HEIGHT].taps.end; h++) {
            const int64_t row = (d * axis[HEIGHT].taps + h) * axis[WIDTH].taps;
            const int64_t last = min64(class[WIDTH].taps.end, taps.end - row);
            for (int64_t w = max64(class[WIDTH].taps.begin, taps.begin - row); w < last; w++) {
                const int64_t l = (row + w) * per_tap, first = max64(l, steps.begin);
                const struct segment next = {offset_of((int64_t[]){0, d, h, w}, x->tap_step) +
                                                 (first - l) * bytes,
                                             (int32_t)(first - steps.begin),
                                             (int32_t)(min64(l + per_tap, steps.end) - first)};
                end = append(list, end, next, bytes);
            }
        }
    return end;
}

/* Runs the panel that `whole` describes for the region, class by class. */
static void run_classes(const struct job *job, const struct region *region,
                        const struct implicit_args *whole, struct range steps,
                        struct segment *list) {
    struct implicit_args t = *whole;
    const int64_t per_tap = steps_per_tap(job->plan);
    const struct range taps = {steps.begin / per_tap, div_up(steps.end, per_tap)};
    struct padding_class class[AXES];
    for (int a = 0; a < AXES; a++)
        class[a] = class_at(job, region, a, 0);
    for (int moved = WIDTH; moved > BATCH;) {
        int64_t first[AXES];
        for (int a = 0; a < AXES; a++) {
            first[a] = class[a].outputs.begin;
            t.count[a] = class[a].outputs.end - first[a];
        }
        t.x.data = whole->x.data + offset_of(first, t.x.out_step);
        t.out.data = whole->out.data + offset_of(first, t.out.step);
        if (t.partial.data)
            t.partial.data = whole->partial.data + offset_of(first, t.partial.step);
        t.segment = list;
        t.segment_end = list_segments(job, class, &t.x, steps, taps, list);
        job->plan->kernel->implicit(&t);

        for (moved = WIDTH; moved > BATCH; moved--) {
            const struct range was = class[moved].outputs;
            const int64_t next = was.end < region->count[moved] ? was.end : 0;
            if (next != was.begin)
                class[moved] = class_at(job, region, moved, next);
            if (next)
                break;
        }
    }
}

/* Returns the cache lines of the panel that starts at step l of these columns. */
static struct prefetch_stream prefetch_of_panel(const struct job *job, const char *weights,
                                                int64_t steps, int64_t l, struct range columns) {
    const struct conv_kernel *kernel = job->plan->kernel;
    const int64_t n = min64(job->schedule.nc, columns.end - columns.begin);
    const int64_t row = round_up(min64(n, kernel->nr), kernel->lanes) * kernel->bytes;
    const char *start = weights + columns.begin * steps * kernel->bytes + l * row;
    const int64_t run = div_up(min64(job->schedule.kc, steps - l) * row, CACHE_LINE);
    return (struct prefetch_stream){start, start, steps * row,
                                    run,   run,   run * div_up(n, kernel->nr)};
}

static void task(const struct job *job, const struct region *region, int64_t block, char *memory) {
    const mulacc_conv_plan *plan = job->plan;
    const struct conv_problem *p = job->problem;
    const struct schedule *s = &job->schedule;
    const int64_t bytes = plan->kernel->bytes, cuts = div_up(s->blocks, p->groups);
    const int64_t group = block / cuts * s->together,
                  groups = min64(s->together, p->groups - group);
    const int64_t begin = block % cuts * s->block, end = min64(p->kg, begin + s->block);
    const struct output_view acc = mla_conv_accumulators(job, region, memory);
    struct implicit_args t = {
        .x = mla_conv_input(job, region, group * p->cg, groups * p->cg, memory),
        .steps = taps_of(p->axis) * steps_per_tap(plan),
        .groups = groups,
        .x_group = s->stage.group_channels ? s->stage.plane : steps_per_tap(plan) * bytes,
        .w_group = group_bytes(plan, taps_of(p->axis)),
        .zero = mla_conv_staged_zero(job)};
    const char *weights = job->weights + group * t.w_group;
    for (int64_t j = begin; j < end; j += s->nc) {
        const struct output_view out = mla_conv_output(job, region, group * p->kg + j, memory);
        const char *weight_sums = weights + (t.steps * padded_width(plan) + j) * bytes;
        t.n = min64(s->nc, end - j);
        t.w = weights + j * t.steps * bytes;
        for (int64_t l = 0; l < t.steps; l += s->kc) {
            const bool last = l + s->kc >= t.steps;
            const struct range next = {last ? j + t.n : j, end};
            struct prefetch_stream stream =
                prefetch_of_panel(job, weights, t.steps, last ? 0 : l + s->kc, next);
            t.fetch.streams = &stream;
            t.fetch.streams_end = &stream + (next.begin < end);
            pace_prefetches(&t.fetch, plan->base->gemm, product_of_axes(region->count), t.n,
                            min64(s->kc, t.steps - l));
            t.nontemporal = last && s->nontemporal;
            t.weight_sums = last && t.zero ? weight_sums : NULL;
            t.first_step = l;
            t.partial = l ? acc : (struct output_view){0};
            t.out = last ? out : acc;
            run_classes(job, region, &t, (struct range){l, min64(t.steps, l + s->kc)},
                        (struct segment *)(memory + s->extra_offset));
        }
        mla_conv_finish_output(job, region, group * p->kg + j, groups * t.n, &out);
    }
}

const struct algorithm mla_conv_implicit = {
    .name = "implicit",
    .why_unfit = why_unfit,
    .prepare = prepare,
    .parts = parts,
    .pack = pack,
    .locate = locate,
    .schedule = schedule,
    .task = task,
};
