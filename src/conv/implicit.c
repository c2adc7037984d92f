/* Implicit GEMM: pixels are the rows, and the steps run through each tap's input channels.
 *
 * A box is cut into classes, which are the blocks of pixels that meet the padding at the same taps.
 * Each class multiplies only its other taps, so no padding is stored and none is multiplied: at
 * 7 x 7 that saves a fifth of the work. */
#include <math.h>
#include <string.h>

#include "conv/box.h"
#include "gemm/plan/select.h"
#include "gemm/run/small.h"

static int64_t steps_a_tap(const mulacc_conv_plan *plan) {
    return div_up(plan->geometry.cg * staged_bytes(plan), plan->real->gemm->bytes);
}

/* A group's output channels in whole vectors. */
static int64_t padded_width(const mulacc_conv_plan *plan) {
    return round_up(plan->geometry.kg, plan->real->gemm->lanes);
}

/* A group's strips, and for a word kernel then the sum of each column. That takes one row, but gets
 * one for each tap so that the size grows with the taps. */
static int64_t group_bytes(const mulacc_conv_plan *plan, int64_t taps) {
    return taps * (steps_a_tap(plan) + (plan->kernel != plan->real)) * padded_width(plan) *
           plan->real->gemm->bytes;
}

static const char *misfit(const mulacc_conv_plan *plan) {
    (void)plan;
    return NULL;
}

static void prepare(mulacc_conv_plan *plan, uint32_t features) {
    /* Sixteen bits hold a weight less its zero point, which spares the sums over each window of x.
     */
    if (plan->has_zeros || plan->w.type == MULACC_U8)
        features &= CPU_AVX2 | CPU_AVX512 | CPU_NEON;
    const struct gemm_kernel *words = mla_conv_word_kernel(plan, features);
    if (words) {
        plan->kernel = mla_conv_kernel(words);
        plan->form = words->row_type;
    }
    plan->tap_bytes = plan->geometry.groups * group_bytes(plan, 1);
}

static int64_t parts(const mulacc_conv_plan *plan) {
    return plan->geometry.groups * div_up(plan->geometry.kg, plan->real->gemm->nr);
}

static void pack_words(const mulacc_conv_plan *plan, struct filter w, const struct axis *axis,
                       int64_t n, const float *zeros, char *to, char *sums) {
    enum { AT_ONCE = 64, MOST_LANES = MAX_NR_BYTES / sizeof(float) };
    static const struct axis one_tap[AXES] = {{.taps = 1}, {.taps = 1}, {.taps = 1}, {.taps = 1}};
    _Alignas(CACHE_LINE) float values[AT_ONCE * MOST_LANES], zero[MOST_LANES] = {0};
    const int64_t nr = plan->real->gemm->nr, width = round_up(n, plan->real->gemm->lanes);
    const int64_t cg = plan->geometry.cg, row = width * (int64_t)sizeof(float);
    const int64_t taps[AXES] = {1, axis[DEPTH].taps, axis[HEIGHT].taps, axis[WIDTH].taps};
    if (zeros)
        memcpy(zero, zeros, n * sizeof(float));
    memset(values, 0, min64(AT_ONCE, cg) * nr * sizeof(float));
    memset(sums, 0, row);
    for (int64_t c = 0; c < cg; c += AT_ONCE) {
        const int64_t count = min64(AT_ONCE, cg - c);
        char *at = to + c * staged_bytes(plan) * width;
        int64_t tap[AXES] = {0};
        do {
            struct filter part = w;
            part.data += offset_of(tap, w.tap) + c * w.in;
            mla_conv_move_filter(plan, &part, one_tap, count, n, (char *)values, 0,
                                 nr * (int64_t)sizeof(float));
            plan->kernel->join(values, count, zero, width, at, sums);
            at += steps_a_tap(plan) * row;
        } while (next_index(tap, taps, AXES));
    }
}

static void pack(const mulacc_conv_plan *plan, const struct filter *w, const struct axis *axis,
                 int64_t part, char *to) {
    const struct gemm_kernel *real = plan->real->gemm;
    const int64_t kg = plan->geometry.kg, strips = div_up(kg, real->nr);
    const int64_t group = part / strips, j = part % strips * real->nr, n = min64(real->nr, kg - j);
    const int64_t steps = taps_of(axis) * steps_a_tap(plan);
    const int64_t row = round_up(n, real->lanes) * real->bytes;
    const struct filter from = filter_at(*w, group, j);
    to += group * group_bytes(plan, taps_of(axis));
    char *strip = to + j * steps * real->bytes;
    if (plan->kernel != plan->real) {
        pack_words(plan, from, axis, n, plan->has_zeros ? plan->zeros + group * kg + j : NULL,
                   strip, to + (steps * padded_width(plan) + j) * real->bytes);
        return;
    }
    if (n % real->lanes)
        memset(strip, 0, steps * row);
    mla_conv_move_filter(plan, &from, axis, plan->geometry.cg, n, strip, plan->geometry.cg * row,
                         row);
}

/* Bytes keep their zero point, so every pixel must then meet every weight. */
static bool keeps_zero_point(const struct job *job) {
    const struct conv_problem *p = job->problem;
    const enum row_type form = job->plan->form;
    return (form == ROW_U8 || form == ROW_S8) &&
           (p->image[ZEROS + A].data || (form == ROW_U8) != (p->kind->type_of[A] == MULACC_U8));
}

/* The outputs at both ends of an axis that meet the padding. */
static double border_of(const struct axis *axis) {
    const int64_t after = input_of(axis, axis->out - 1, axis->taps - 1) + 1 - axis->in;
    return (double)min64(axis->out, div_up(max64(0, axis->pad), axis->stride) +
                                        div_up(max64(0, after), axis->stride));
}

/* A corner's pixel is a class of its own, and a tile of one row waits for its FMAs. So for a small
 * image it is faster to copy it with padding along the width. Costs are in FMAs, for one group. */
static bool pads_width(const struct job *job, int64_t steps) {
    const struct conv_problem *p = job->problem;
    const struct axis *width = &p->axis[WIDTH], *height = &p->axis[HEIGHT];
    if (width->dilation > 1 || width->pad < 1)
        return false;
    if (p->kind->reproducible) /* the rule may then not look at the batch or the vector's width */
        return p->axis[DEPTH].out * height->out == 1 && width->pad > 1 &&
               32 * width->pad > width->in;
    const double lanes = job->plan->real->gemm->lanes,
                 vectors = (double)padded_width(job->plan) / lanes;
    const double images = (double)(p->axis[BATCH].out * p->axis[DEPTH].out),
                 rows = images * (double)height->out;
    const double columns = border_of(width),
                 corners = columns * (height->out == 1 ? 1 : border_of(height));
    const double waiting =
        0.6 * (double)steps * (fmax(images * vectors, fmax(5, 1.5 * vectors)) - images * vectors);
    const double classes = (corners + columns) * (double)(150 + 12 * taps_of(p->axis));
    const double skipped = rows * columns * (double)steps * (double)(width->pad + 1) /
                           (double)(2 * width->taps) * vectors;
    const double copying =
        rows * (double)height->stride * (100 + (double)width->in * (3 + 3 * (double)p->cg / lanes));
    return skipped + copying < corners * waiting + classes;
}

/* An output that no cache holds need not be read before it is written. */
static bool can_stream(const struct conv_problem *p, const struct cpu *cpu) {
    const struct image *out = &p->image[OUT];
    uintptr_t bits = (uintptr_t)out->data | (uintptr_t)(p->kg * out->channel);
    for (int a = 0; a < AXES; a++)
        bits |= (uintptr_t)out->step[a];
    return bits % CACHE_LINE == 0 &&
           pixels_of(p->axis) * (double)(p->groups * p->kg * out->channel) >
               32.0 * (double)cpu->l2_bytes;
}

static void schedule(struct job *job, const struct cpu *cpu, int threads) {
    const mulacc_conv_plan *plan = job->plan;
    const struct conv_problem *p = job->problem;
    const struct gemm_kernel *real = plan->real->gemm;
    struct schedule *s = &job->schedule;
    const int64_t steps = taps_of(p->axis) * steps_a_tap(plan), width = padded_width(plan);
    threads = mla_conv_team(pixels_of(p->axis) * (double)(steps + 4) * (double)(p->groups * width) /
                                real->lanes,
                            threads);
    /* A task that has fewer pixels than output channels reads more weights than input. */
    mla_conv_choose_blocks(job, (double)max64(48, min64(p->kg * taps_of(p->axis) / 4, 400)),
                           threads);

    /* As in GEMM, a panel stays in L2, beside the next one and the box's input and sums. */
    const int64_t panel_bytes = cpu->l2_bytes * 5 / 16;
    const int64_t longest = min64(LONGEST_KC, panel_bytes / (min64(width, real->nr) * real->bytes));
    s->kc = even_block(steps, p->kind->reproducible ? REPRODUCIBLE_KC : longest, 16);
    s->nc = even_block(min64(s->block, p->kg),
                       max64(real->nr, min64(512, panel_bytes / s->kc / real->bytes) & -real->nr),
                       real->nr);

    s->padded = keeps_zero_point(job) || pads_width(job, steps);
    s->staged_channels = s->padded || !mla_conv_reads_in_place(job) ? p->cg : 0;
    s->direct = mla_conv_ends_in_kernel(job);
    s->streams = s->direct && can_stream(p, cpu);
    s->sums_row = !s->direct || steps > s->kc ? odd_lines(min64(s->nc, width) * real->bytes) : 0;

    const int64_t input_bytes = p->cg * staged_bytes(plan) *
                                min64(p->axis[WIDTH].stride, p->axis[WIDTH].taps) *
                                min64(p->axis[HEIGHT].stride, p->axis[HEIGHT].taps);
    /* Weights that must be read again for each box are worth more pixels than L2 holds. */
    const int64_t least = steps * min64(s->block, width) * real->bytes > 2 * panel_bytes ? 784 : 96;
    const int64_t pixels = cpu->l2_bytes / 4 / (input_bytes + s->sums_row);
    mla_conv_choose_boxes(job, max64(least, min64(pixels, 8 * KIB)), threads);
    s->scratch.thread_bytes += round_up((s->kc + 1) * (int64_t)sizeof(struct segment), CACHE_LINE);
}

/* A run of outputs along one axis that meet the padding at the same taps. */
struct class {
    struct range outputs, taps;
};

static struct class class_at(const struct job *job, const struct box *box, int a, int64_t begin) {
    const struct axis *axis = &job->problem->axis[a];
    if (a == BATCH || (job->schedule.padded && (a == WIDTH || keeps_zero_point(job))))
        return (struct class){{begin, box->count[a]}, {0, axis->taps}};
    const int64_t output = box->first[a] + begin;
    const struct range taps = taps_inside(axis, output);
    int64_t length = box->count[a] - begin;
    if (taps.begin)
        length = first_reaching(input_of(axis, output, taps.begin - 1), axis->stride, 0, length);
    if (taps.end)
        length =
            first_reaching(input_of(axis, output, taps.end - 1), axis->stride, axis->in, length);
    return (struct class){{begin, begin + length}, taps};
}

/* Lists those of the steps that the class meets, and returns the list's end. */
static struct segment *list_segments(const struct job *job, const struct class *class,
                                     const struct source *x, struct range steps,
                                     struct segment *list) {
    const struct axis *axis = job->problem->axis;
    const int64_t a_tap = steps_a_tap(job->plan), bytes = job->plan->real->gemm->bytes;
    const int64_t taps[AXES] = {1, axis[DEPTH].taps, axis[HEIGHT].taps, axis[WIDTH].taps};
    const int64_t number = steps.begin / a_tap, row = number / taps[WIDTH];
    int64_t tap[AXES] = {0, row / taps[HEIGHT], row % taps[HEIGHT], number % taps[WIDTH]};
    struct segment *end = list;
    for (int64_t l = number * a_tap; l < steps.end; l += a_tap, next_index(tap, taps, AXES)) {
        bool met = true;
        for (int a = DEPTH; a < AXES; a++)
            met &= tap[a] >= class[a].taps.begin && tap[a] < class[a].taps.end;
        if (!met)
            continue;
        const int64_t first = max64(l, steps.begin);
        const struct segment next = {offset_of(tap, x->tap_step) + (first - l) * bytes,
                                     (int32_t)(first - steps.begin),
                                     (int32_t)(min64(l + a_tap, steps.end) - first)};
        struct segment *last = end - (end != list);
        if (end != list && last->first + last->steps == next.first &&
            last->x + last->steps * bytes == next.x)
            last->steps += next.steps;
        else
            *end++ = next;
    }
    return end;
}

/* Runs the panel that `whole` describes for the box, class by class. */
static void run_classes(const struct job *job, const struct box *box,
                        const struct pixel_tiles *whole, struct range steps, struct segment *list) {
    struct pixel_tiles t = *whole;
    struct class class[AXES];
    for (int a = 0; a < AXES; a++)
        class[a] = class_at(job, box, a, 0);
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
        t.segment_end = list_segments(job, class, &t.x, steps, list);
        job->plan->kernel->tiles(&t);

        for (moved = WIDTH; moved > BATCH; moved--) {
            const int64_t next = class[moved].outputs.end % box->count[moved];
            class[moved] = class_at(job, box, moved, next);
            if (next)
                break;
        }
    }
}

/* The cache lines of the panel from step l and column j. */
static struct prefetch_stream lines_of_panel(const struct job *job, const char *weights,
                                             int64_t steps, int64_t l, struct range columns) {
    const struct gemm_kernel *real = job->plan->real->gemm;
    const int64_t n = min64(job->schedule.nc, columns.end - columns.begin);
    const int64_t row = round_up(min64(n, real->nr), real->lanes) * real->bytes;
    const char *start = weights + columns.begin * steps * real->bytes + l * row;
    const int64_t run = div_up(min64(job->schedule.kc, steps - l) * row, CACHE_LINE);
    return (struct prefetch_stream){start, start, steps * row, run, run, run * div_up(n, real->nr)};
}

static void task(const struct job *job, const struct box *box, int64_t block, char *memory) {
    const mulacc_conv_plan *plan = job->plan;
    const struct conv_problem *p = job->problem;
    const struct schedule *s = &job->schedule;
    const int64_t bytes = plan->real->gemm->bytes, cuts = s->blocks / p->groups,
                  group = block / cuts;
    const int64_t begin = block % cuts * s->block, end = min64(p->kg, begin + s->block);
    const char *weights = job->weights + group * group_bytes(plan, taps_of(p->axis));
    const struct sink sums = mla_conv_sums(job, box, memory);
    struct pixel_tiles t = {.x = mla_conv_source(job, box, group * p->cg, p->cg, memory),
                            .steps = taps_of(p->axis) * steps_a_tap(plan),
                            .zero = mla_conv_staged_zero(job)};
    for (int64_t j = begin; j < end; j += s->nc) {
        struct sink out = mla_conv_sink(job, box, group * p->kg + j, memory);
        if (t.zero)
            out.ending =
                (struct ending){.bias = weights + (t.steps * padded_width(plan) + j) * bytes};
        t.n = min64(s->nc, end - j);
        t.w = weights + j * t.steps * bytes;
        for (int64_t l = 0; l < t.steps; l += s->kc) {
            const bool last = l + s->kc >= t.steps;
            const struct range next = {last ? j + t.n : j, end};
            struct prefetch_stream ahead =
                lines_of_panel(job, weights, t.steps, last ? 0 : l + s->kc, next);
            t.fetch.streams = &ahead;
            t.fetch.streams_end = &ahead + (next.begin < end);
            pace_prefetches(&t.fetch, plan->real->gemm, product_of_axes(box->count), t.n,
                            min64(s->kc, t.steps - l));
            t.streams = last && s->streams;
            t.first_step = l;
            t.partial = l ? sums : (struct sink){0};
            t.out = last ? out : sums;
            run_classes(job, box, &t, (struct range){l, min64(t.steps, l + s->kc)},
                        (struct segment *)(memory + s->extra_offset));
        }
        mla_conv_finish_sink(job, box, group * p->kg + j, t.n, &out);
    }
}

const struct algorithm mla_conv_implicit = {"implicit", misfit,   prepare, parts,
                                            pack,       schedule, task};
