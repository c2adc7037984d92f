/* The test back end's convolutions. Each copies its windows to scratch (im2col) and is then a
 * product, after the steps of conv/device_plan.c that a real back end takes too. */
#include "backends/test/runtime.h"

#include <string.h>

#include "conv/device.h"

enum { ALIGNMENT = 8, ITEM = DEVICE_TAP_AXES };

/* A dense copy [item][depth][height][width][group][taps][channel] of an image's windows. */
struct windows {
    struct device_operand image;
    struct device_axis axis[DEVICE_CONV_AXES];
    int64_t groups, channels;
    char *to;
};

static int64_t pixels_of(const struct device_axis *axis) {
    return axis[0].out * axis[1].out * axis[2].out * axis[ITEM].out;
}

static int64_t taps_of(const struct device_axis *axis) {
    return axis[0].taps * axis[1].taps * axis[2].taps;
}

static int64_t window_bytes(const struct windows *w) {
    return taps_of(w->axis) * w->channels * type_bytes(w->image.codes.type);
}

static int64_t bytes_of(const struct windows *w) {
    return round_up(pixels_of(w->axis) * w->groups * window_bytes(w), ALIGNMENT);
}

/* Finds the input that a pixel's tap meets, or returns false if that is padding. */
static bool find_input(const struct windows *w, int64_t pixel, int64_t tap, int64_t *offset) {
    *offset = 0;
    for (int axis = 0; axis < DEVICE_CONV_AXES; axis++) {
        const struct device_axis *a = &w->axis[axis];
        const int64_t at = pixel % a->out * a->stride + tap % a->taps * a->dilation - a->pad;
        if (at < 0 || at >= a->in)
            return false;
        *offset += at * image_stride(&w->image.codes, axis);
        pixel /= a->out;
        tap /= a->taps;
    }
    return true;
}

static mulacc_status copy_windows(const void *arguments) {
    const struct windows *w = arguments;
    const struct device_matrix *m = &w->image.codes;
    const char *from = mla_on_host(m->data), *zero = mla_on_host(w->image.zero.data);
    char *to = mla_on_host(w->to);
    const int padding = zero ? (int)mla_read_integer(zero, w->image.zero.type) : 0;
    const int64_t bytes = type_bytes(m->type), line = w->channels * bytes;
    for (int64_t i = 0; to && from && i < pixels_of(w->axis) * w->groups; i++)
        for (int64_t tap = 0, offset; tap < taps_of(w->axis); tap++, to += line) {
            if (!find_input(w, i / w->groups, tap, &offset)) {
                memset(to, padding, line);
                continue;
            }
            const char *pixel = from + offset + i % w->groups * m->batch[0];
            const int64_t run = m->column == bytes ? line : bytes;
            for (int64_t c = 0; c * run < line; c++)
                memcpy(to + c * run, pixel + c * m->column, run);
        }
    return MULACC_OK;
}

static struct windows input_windows(const struct device_conv *c) {
    struct windows w = {.image = c->product.a, .groups = c->groups, .channels = c->cg};
    memcpy(w.axis, c->axis, sizeof w.axis);
    return w;
}

/* A filter is an image of one window, with an item for each output channel. */
static struct windows filter_windows(const struct device_conv *c) {
    const struct device_matrix *b = &c->product.b.codes;
    struct windows w = {.image.codes = {b->data,
                                        b->batch[1],
                                        b->row,
                                        {b->batch[0], b->batch[2], b->batch[3], b->column},
                                        b->type},
                        .axis[ITEM] = {c->kg, c->kg, 1, 1, 1, 0},
                        .groups = c->groups,
                        .channels = c->cg};
    for (int axis = 0; axis < DEVICE_TAP_AXES; axis++)
        w.axis[axis] = (struct device_axis){c->axis[axis].taps, 1, c->axis[axis].taps, 1, 1, 0};
    return w;
}

/* The output's gradient is an image whose windows are single pixels. */
static struct windows gradient_windows(const struct device_conv *c) {
    struct windows w = {.image = c->product.b, .groups = c->groups, .channels = c->kg};
    for (int axis = 0; axis < DEVICE_CONV_AXES; axis++)
        w.axis[axis] = (struct device_axis){c->axis[axis].out, c->axis[axis].out, 1, 1, 1, 0};
    return w;
}

/* Enqueues the copy, and gives it as a matrix with a row for each pixel and a batch of groups. */
static mulacc_status copy_to(const struct device_call *call, struct windows w, char *scratch,
                             struct device_matrix *copy) {
    const mulacc_type type = w.image.codes.type;
    w.to = scratch;
    *copy = (struct device_matrix){
        scratch, w.groups * window_bytes(&w), type_bytes(type), {window_bytes(&w)}, type};
    return mla_enqueue(call, copy_windows, &w, sizeof w);
}

static void transpose(struct device_matrix *m) {
    const int64_t row = m->row;
    m->row = m->column;
    m->column = row;
}

static mulacc_status run_phase(const struct device_call *call, struct device_conv *c,
                               char *scratch) {
    struct device_product *p = &c->product;
    int64_t size[DEVICE_CONV_AXES];
    mla_merge_conv_axes(c, false, size);
    if (p->k) {
        const struct windows input = input_windows(c), filter = filter_windows(c);
        TRY(copy_to(call, input, scratch, &p->a.codes));
        TRY(copy_to(call, filter, scratch + bytes_of(&input), &p->b.codes));
        transpose(&p->b.codes);
        for (int axis = 1; axis < DEVICE_CONV_AXES; axis++)
            p->a.codes.batch[axis] = image_stride(&p->a.codes, axis - 1) * size[axis - 1];
        p->k = taps_of(c->axis) * c->cg;
    }
    p->m = size[0];
    p->n = c->kg;
    for (int axis = 0; axis < DEVICE_BATCH_AXES; axis++)
        p->batch[axis] = axis ? size[axis] : c->groups;
    return mla_test_gemm(call, p, NULL);
}

static mulacc_status run_phases(const struct device_call *call, const struct device_conv *c,
                                char *scratch) {
    struct device_phase phase;
    for (int64_t index = 0; mla_conv_phase(c, index, &phase); index++)
        TRY(run_phase(call, &phase.conv, scratch));
    return MULACC_OK;
}

static mulacc_status write_one(const void *arguments) {
    const struct device_matrix *m = arguments;
    void *to = mla_on_host(m->data);
    if (to)
        memcpy(to, m->type == MULACC_F64 ? (void *)&(double){1} : &(float){1}, type_bytes(m->type));
    return MULACC_OK;
}

/* The gradient sums over the pixels, and its batch is the groups and the taps. */
static mulacc_status run_gradient(const struct device_call *call, const struct device_conv *c,
                                  char *scratch) {
    struct device_product p = c->product;
    p.m = c->kg;
    p.n = c->cg;
    for (int axis = 0; axis < DEVICE_BATCH_AXES; axis++)
        p.batch[axis] = axis ? c->axis[axis - 1].taps : c->groups;
    if (!p.k)
        return mla_test_gemm(call, &p, NULL);
    p.k = pixels_of(c->axis);
    const struct windows dy = gradient_windows(c);
    TRY(copy_to(call, dy, scratch, &p.a.codes));
    transpose(&p.a.codes);
    scratch += bytes_of(&dy);
    struct device_matrix *x = &p.b.codes;
    if (c->product.a.codes.data) {
        TRY(copy_to(call, input_windows(c), scratch, x));
        for (int axis = 1; axis < DEVICE_BATCH_AXES; axis++)
            x->batch[axis] = axis > 1 ? x->batch[axis - 1] * p.batch[axis - 1] : p.n * x->column;
    } else {
        *x = (struct device_matrix){.data = scratch, .type = p.accumulator};
        TRY(mla_enqueue(call, write_one, x, sizeof *x));
    }
    return mla_test_gemm(call, &p, NULL);
}

/* `second` is the other operand that is copied. No phase needs more than the whole would. */
static mulacc_status
with_scratch(const struct device_call *call, const struct device_conv *c, struct windows second,
             mulacc_status (*run)(const struct device_call *, const struct device_conv *, char *),
             mulacc_choice *choice) {
    const struct windows input = input_windows(c);
    const int64_t bytes = c->product.k ? max64(bytes_of(&input), ALIGNMENT) + bytes_of(&second) : 0;
    choice->workspace_bytes = bytes ? bytes + ALIGNMENT - 1 : 0;
    choice->method = "im2col";
    if (!call->runs)
        return MULACC_OK;
    char *scratch = NULL;
    if (bytes)
        TRY(mla_borrow(call, bytes, ALIGNMENT, &scratch));
    const mulacc_status status = run(call, c, scratch);
    mla_give_back(call, scratch);
    return status;
}

mulacc_status mla_test_conv(const struct device_call *call, const void *problem,
                            mulacc_choice *choice) {
    struct device_product product;
    if (!mla_conv_as_product(problem, &product))
        return with_scratch(call, problem, filter_windows(problem), run_phases, choice);
    choice->method = "pointwise";
    return mla_test_gemm(call, &product, choice);
}

mulacc_status mla_test_filter_gradient(const struct device_call *call, const void *problem,
                                       mulacc_choice *choice) {
    return with_scratch(call, problem, gradient_windows(problem), run_gradient, choice);
}
