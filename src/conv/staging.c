/* Brings a region's input to the kernel. Unless the kernel can read it where it lies, it is staged:
 * copied to scratch in the kernel's form. That is how every layout and type reaches the same
 * kernels. */
#include "conv/task.h"

#include <string.h>

static int32_t zero_of(const struct conv_problem *p) {
    const char *zero = p->kind->views == VIEWS ? p->image[ZEROS + A].data : NULL;
    if (!zero)
        return 0;
    /* It has been checked to be in range, so its low byte says it all. */
    return p->kind->type_of[A] == MULACC_S8 ? (int8_t)*zero : (uint8_t)*zero;
}

/* Returns what staging adds to each code. It subtracts the zero point, unless the result must fit a
 * byte. */
static int32_t staging_shift(const struct job *job) {
    const enum input_form form = job->plan->form;
    if (form != FORM_U8 && form != FORM_S8)
        return -zero_of(job->problem);
    return lowest_code(form == FORM_U8 ? MULACC_U8 : MULACC_S8) -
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

/* Stages one window along the width: `length` pixels from `first` on. `from` is NULL for a row of
 * padding. */
static void stage_row(const struct job *job, const char *from, int64_t first, int64_t length,
                      int64_t channels, char *to) {
    const struct conv_problem *p = job->problem;
    const struct schedule *s = &job->schedule;
    const struct image *x = &p->image[A];
    const int64_t step = s->per_tap[WIDTH] ? p->axis[WIDTH].stride : 1;
    const struct range present =
        from ? inside(&p->axis[WIDTH], first, step, length) : (struct range){0};
    fill_padding(job, to, (struct range){0, present.begin}, channels);
    fill_padding(job, to, (struct range){present.end, length}, channels);
    if (present.begin == present.end)
        return;
    struct reorder_args args = {{(char *)from + (first + present.begin * step) * x->step[WIDTH],
                                 step * x->step[WIDTH], x->channel},
                                p->kind->type_of[A],
                                present.end - present.begin,
                                channels,
                                to + present.begin * s->pitch[WIDTH],
                                s->pitch[WIDTH],
                                job->plan->form,
                                staging_shift(job)};
    if (s->in_planes) {
        args.from = view_transposed(args.from);
        args.n = args.m;
        args.m = channels;
        args.to_row = s->plane;
    }
    job->plan->base->reorder(&args);
}

static void stage(const struct job *job, const struct region *region, const char *x,
                  int64_t channels, char *to) {
    const struct conv_problem *p = job->problem;
    const struct schedule *s = &job->schedule;
    /* The index runs through the window and the pixel in it along each axis, and last through the
     * windows along the width. */
    int64_t count[2 * AXES], index[2 * AXES] = {0};
    for (ptrdiff_t a = 0; a < AXES; a++) {
        const struct axis *axis = &p->axis[a];
        const int64_t outputs = round_up(region->count[a], s->unit[a]);
        count[2 * a] = s->per_tap[a] ? axis->taps : 1;
        count[2 * a + 1] =
            s->per_tap[a] ? outputs : input_of(axis, outputs - 1, axis->taps - 1) + axis->pad + 1;
    }
    do {
        const char *from = x;
        char *row = to + index[2 * WIDTH] * s->window[WIDTH];
        for (ptrdiff_t a = 0; a < WIDTH; a++) {
            const struct axis *axis = &p->axis[a];
            const int64_t input = input_of(axis, region->first[a], index[2 * a]) +
                                  index[2 * a + 1] * (s->per_tap[a] ? axis->stride : 1);
            from =
                from && input >= 0 && input < axis->in ? from + input * p->image[A].step[a] : NULL;
            row += index[2 * a] * s->window[a] + index[2 * a + 1] * s->pitch[a];
        }
        stage_row(job, from, input_of(&p->axis[WIDTH], region->first[WIDTH], index[2 * WIDTH]),
                  count[2 * WIDTH + 1], channels, row);
    } while (next_index(index, count, 2 * AXES - 1));
}

struct input_view mla_conv_input(const struct job *job, const struct region *region,
                                 int64_t channel, int64_t count, char *memory) {
    const struct conv_problem *p = job->problem;
    const struct schedule *s = &job->schedule;
    const struct image *x = &p->image[A];
    struct input_view input = {.data = x->data + channel * x->channel};
    if (s->staged_channels) {
        stage(job, region, input.data, count, memory);
        input.data = memory;
    }
    for (int a = 0; a < AXES; a++) {
        const struct axis *axis = &p->axis[a];
        const ptrdiff_t step = s->staged_channels ? s->pitch[a] : x->step[a];
        const bool per_tap = s->staged_channels && s->per_tap[a];
        input.data += s->staged_channels ? 0 : input_of(axis, region->first[a], 0) * step;
        input.out_step[a] = per_tap ? step : axis->stride * step;
        input.tap_step[a] = per_tap ? s->window[a] : axis->dilation * step;
    }
    return input;
}
