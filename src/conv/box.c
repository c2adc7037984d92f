/* Brings a box's input to the kernel, and its sums to the output. */
#include "conv/box.h"

#include <math.h>
#include <string.h>

struct box mla_conv_box(const struct axis *axis, const struct schedule *s, int64_t number) {
    struct box box;
    for (int a = WIDTH; a >= BATCH; number /= s->boxes[a--]) {
        box.first[a] = number % s->boxes[a] * s->box[a];
        box.count[a] = min64(s->box[a], axis[a].out - box.first[a]);
    }
    return box;
}

static int32_t zero_of(const struct conv_problem *p) {
    const char *zero = p->kind->views == VIEWS ? p->image[ZEROS + A].data : NULL;
    if (!zero) /* else it is in range, so its low byte says it all */
        return 0;
    return p->kind->type_of[A] == MULACC_S8 ? (int8_t)*zero : (uint8_t)*zero;
}

/* What staging adds to each code: it subtracts the zero point, unless the result must fit a byte.
 */
static int32_t staging_shift(const struct job *job) {
    const enum row_type form = job->plan->form;
    if (form != ROW_U8 && form != ROW_S8)
        return -zero_of(job->problem);
    return lowest_code(form == ROW_U8 ? MULACC_U8 : MULACC_S8) -
           lowest_code(job->problem->kind->type_of[A]);
}

int32_t mla_conv_staged_zero(const struct job *job) {
    return zero_of(job->problem) + staging_shift(job);
}

static void fill_padding(const struct job *job, char *row, struct range pixels, int64_t channels) {
    const struct schedule *s = &job->schedule;
    if (!s->padded || pixels.begin == pixels.end)
        return;
    const int32_t zero = mla_conv_staged_zero(job);
    for (int64_t c = 0; c < (s->in_planes ? channels : 1); c++)
        memset(row + c * s->plane + pixels.begin * s->pitch[WIDTH], zero,
               (pixels.end - pixels.begin) * s->pitch[WIDTH]);
}

/* One window along the width: `length` pixels from `first` on. `from` is NULL for a row of padding.
 */
static void stage_row(const struct job *job, const char *from, int64_t first, int64_t length,
                      int64_t channels, char *to) {
    const struct conv_problem *p = job->problem;
    const struct schedule *s = &job->schedule;
    const struct image *x = &p->image[A];
    const int64_t step = s->per_tap[WIDTH] ? p->axis[WIDTH].stride : 1;
    const struct range real =
        from ? inside(&p->axis[WIDTH], first, step, length) : (struct range){0};
    fill_padding(job, to, (struct range){0, real.begin}, channels);
    fill_padding(job, to, (struct range){real.end, length}, channels);
    if (real.begin == real.end)
        return;
    struct move move = {{(char *)from + (first + real.begin * step) * x->step[WIDTH],
                         step * x->step[WIDTH], x->channel},
                        p->kind->type_of[A],
                        real.end - real.begin,
                        channels,
                        to + real.begin * s->pitch[WIDTH],
                        s->pitch[WIDTH],
                        job->plan->form,
                        staging_shift(job)};
    if (s->in_planes) {
        move.from = view_transposed(move.from);
        move.n = move.m;
        move.m = channels;
        move.to_row = s->plane;
    }
    job->plan->real->move(&move);
}

static void stage(const struct job *job, const struct box *box, const char *x, int64_t channels,
                  char *to) {
    const struct conv_problem *p = job->problem;
    const struct schedule *s = &job->schedule;
    /* The window and the pixel in it along each axis, and last the window along the width. */
    int64_t count[2 * AXES], index[2 * AXES] = {0};
    for (ptrdiff_t a = 0; a < AXES; a++) {
        const struct axis *axis = &p->axis[a];
        const int64_t outputs = round_up(box->count[a], s->unit[a]);
        count[2 * a] = s->per_tap[a] ? axis->taps : 1;
        count[2 * a + 1] =
            s->per_tap[a] ? outputs : input_of(axis, outputs - 1, axis->taps - 1) + axis->pad + 1;
    }
    do {
        const char *from = x;
        char *row = to + index[2 * WIDTH] * s->window[WIDTH];
        for (ptrdiff_t a = 0; a < WIDTH; a++) {
            const struct axis *axis = &p->axis[a];
            const int64_t input = input_of(axis, box->first[a], index[2 * a]) +
                                  index[2 * a + 1] * (s->per_tap[a] ? axis->stride : 1);
            from =
                from && input >= 0 && input < axis->in ? from + input * p->image[A].step[a] : NULL;
            row += index[2 * a] * s->window[a] + index[2 * a + 1] * s->pitch[a];
        }
        stage_row(job, from, input_of(&p->axis[WIDTH], box->first[WIDTH], index[2 * WIDTH]),
                  count[2 * WIDTH + 1], channels, row);
    } while (next_index(index, count, 2 * AXES - 1));
}

struct source mla_conv_source(const struct job *job, const struct box *box, int64_t channel,
                              int64_t count, char *memory) {
    const struct conv_problem *p = job->problem;
    const struct schedule *s = &job->schedule;
    const struct image *x = &p->image[A];
    struct source source = {.data = x->data + channel * x->channel};
    if (s->staged_channels) {
        stage(job, box, source.data, count, memory);
        source.data = memory;
    }
    for (int a = 0; a < AXES; a++) {
        const struct axis *axis = &p->axis[a];
        const ptrdiff_t step = s->staged_channels ? s->pitch[a] : x->step[a];
        const bool per_tap = s->staged_channels && s->per_tap[a];
        source.data += s->staged_channels ? 0 : input_of(axis, box->first[a], 0) * step;
        source.out_step[a] = per_tap ? step : axis->stride * step;
        source.tap_step[a] = per_tap ? s->window[a] : axis->dilation * step;
    }
    return source;
}

struct sink mla_conv_sums(const struct job *job, const struct box *box, char *memory) {
    struct sink sink = {.data = memory + job->schedule.sums_offset, .ending.plain = true};
    ptrdiff_t step = job->schedule.sums_row;
    for (int a = WIDTH; a >= BATCH; step *= box->count[a--])
        sink.step[a] = step;
    return sink;
}

struct sink mla_conv_sink(const struct job *job, const struct box *box, int64_t channel,
                          char *memory) {
    if (!job->schedule.direct)
        return mla_conv_sums(job, box, memory);
    const struct image *out = &job->problem->image[OUT], *bias = &job->problem->image[BIAS];
    const struct epilogue *e = &job->problem->kind->epilogue;
    const bool clamps = e->activation == MULACC_CLAMP;
    struct sink sink = {out->data + offset_of(box->first, out->step) + channel * out->channel,
                        .ending = {!clamps && !bias->data,
                                   bias->data ? bias->data + channel * bias->channel : NULL,
                                   clamps ? e->low : -INFINITY, clamps ? e->high : INFINITY}};
    memcpy(sink.step, out->step, sizeof sink.step);
    return sink;
}

struct pixel_run mla_conv_pixel_run(const struct image *image, int images, const int64_t *count) {
    struct pixel_run run = {AXES, WIDTH, 1};
    for (; run.outer; run.outer--) {
        const int a = run.outer - 1;
        if (run.length == 1)
            run.axis = a;
        for (int i = 0; i < images && count[a] > 1; i++)
            if (image[i].data && image[i].step[a] != run.length * image[i].step[run.axis])
                return run;
        run.length *= count[a];
    }
    return run;
}

void mla_conv_finish(const struct conv_kernel *real, const struct conv_problem *p,
                     const struct box *box, int64_t channel, int64_t count, struct image sums) {
    const struct gemm_problem *kind = p->kind;
    struct image image[VIEWS];
    memcpy(image, p->image, kind->views * sizeof image[0]);
    image[A] = sums;
    struct pixel_run run = mla_conv_pixel_run(image, kind->views, box->count);
    epilogue_pass *finish = finish_for(real->gemm, kind);
    const bool by_pixels = sums.channel == real->gemm->bytes;
    if (!by_pixels && run.axis != WIDTH)
        run = (struct pixel_run){WIDTH, WIDTH, 1};
    int64_t index[AXES] = {0};
    do {
        struct view view[VIEWS] = {{0}};
        for (int i = OUT; i < kind->views; i++) {
            if (!image[i].data)
                continue;
            view[i] =
                (struct view){image[i].data + offset_of(box->first, image[i].step) +
                                  offset_of(index, image[i].step) + channel * image[i].channel,
                              image[i].step[run.axis], image[i].channel};
            view[i] = by_pixels ? view[i] : view_transposed(view[i]);
        }
        const char *from = sums.data + offset_of(index, sums.step);
        const struct epilogue_call call = epilogue_call_of(kind, view);
        finish(&call,
               &(struct accumulators){.m = by_pixels ? run.length : count,
                                      .n = by_pixels ? count : run.length,
                                      .data = from,
                                      .row = by_pixels ? sums.step[run.axis] : sums.channel});
    } while (next_index(index, box->count, run.outer));
}

void mla_conv_finish_sink(const struct job *job, const struct box *box, int64_t channel,
                          int64_t count, const struct sink *sink) {
    if (job->schedule.direct)
        return;
    struct image sums = {sink->data, .channel = job->plan->real->gemm->bytes};
    memcpy(sums.step, sink->step, sizeof sums.step);
    mla_conv_finish(job->plan->real, job->problem, box, channel, count, sums);
}
