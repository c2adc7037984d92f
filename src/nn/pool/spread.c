/* An average's gradient where windows do not overlap. Each element is then one share of dy, and
 * the rows of a window are equal, so the first is built and the others are copied. */
#include <string.h>

#include "nn/call.h"
#include "nn/pool/problem.h"

/* With more channels than this in a pixel, they fill the vectors of the general kernels. */
enum { FEW_CHANNELS = 8 };

/* The channels that lie within one row of the target. */
static int64_t channels_in_row(const struct pool_problem *p) {
    return p->target.stride[2] == sizeof(float) ? 1 : p->channels;
}

bool mla_pool_can_spread(const struct pool_problem *p) {
    if (!p->gradient || p->source.type != MULACC_F32 || p->target.type != MULACC_F32)
        return false;
    for (const struct pool_axis *a = p->axis; a < p->axis + POOL_AXES; a++)
        if (a->window > a->stride)
            return false;
    /* A row is built element by element, which pays only if enough others are then copied. */
    if (p->axis[1].stride < (channels_in_row(p) == 1 ? 3 : 2))
        return false;
    const ptrdiff_t pixel = channels_in_row(p) * (ptrdiff_t)sizeof(float);
    return p->channels <= FEW_CHANNELS && p->target.stride[2] == pixel &&
           (pixel == sizeof(float) || p->target.channel == sizeof(float));
}

/* Returns the window that holds a place of the target, or -1. */
static int64_t window_at(const struct pool_axis *a, int64_t place) {
    const int64_t window = (place + a->before) / a->stride;
    return window < a->out && (place + a->before) % a->stride < a->window ? window : -1;
}

/* `others` is the size of the row's windows along the other axes. */
static void build_row(const struct pool_problem *p, const char *dy, float others, char *row) {
    const struct pool_axis *a = &p->axis[2];
    const int64_t channels = channels_in_row(p);
    const ptrdiff_t pixel = p->target.stride[2];
    for (int64_t window = 0; window < a->out; window++, dy += p->source.stride[2]) {
        const int64_t start = window * a->stride - a->before;
        const int64_t begin = max64(start, 0), end = min64(start + a->window, a->in);
        const float size = others * (float)window_size(a, counts_padding(p->kind), window);
        for (int64_t channel = 0; channel < channels; channel++) {
            float share;
            memcpy(&share, dy + channel * p->source.channel, sizeof share);
            share = 0 + share / size; /* A sum starts at +0, as in the general kernels. */
            for (int64_t place = begin; place < end; place++)
                memcpy(row + place * pixel + channel * sizeof share, &share, sizeof share);
        }
    }
}

/* A unit is the rows of one place along the depth, in one plane or one channels-last image. */
static void spread(const void *argument, struct range units, void *memory) {
    (void)memory;
    const struct pool_problem *p = argument;
    const struct pool_axis *a = p->axis;
    const struct image *dy = &p->source, *dx = &p->target;
    const int64_t planes = p->channels / channels_in_row(p), bytes = a[2].in * dx->stride[2];
    const bool padded = counts_padding(p->kind);
    for (int64_t unit = units.begin; unit < units.end; unit++) {
        const int64_t depth = unit % a[0].in, plane = unit / a[0].in % planes;
        const int64_t item = unit / a[0].in / planes, layer = window_at(&a[0], depth);
        char *row = dx->data + item * dx->item + plane * dx->channel + depth * dx->stride[0];
        for (int64_t height = 0, last = -1; height < a[1].in; height++) {
            const int64_t window = layer < 0 ? -1 : window_at(&a[1], height);
            char *to = row + height * dx->stride[1];
            if (window >= 0 && window == last) {
                memcpy(to, to - dx->stride[1], bytes);
                continue;
            }
            memset(to, 0, bytes);
            last = window;
            if (window >= 0)
                build_row(p,
                          dy->data + item * dy->item + plane * dy->channel + layer * dy->stride[0] +
                              window * dy->stride[1],
                          (float)window_size(&a[0], padded, layer) *
                              (float)window_size(&a[1], padded, window),
                          to);
        }
    }
}

mulacc_status mla_pool_spread(struct nn_call *call, const struct pool_problem *p) {
    const int64_t channels = channels_in_row(p);
    const int64_t units = p->batch * (p->channels / channels) * p->axis[0].in;
    return mla_nn_parallel_for(call, units, 2 * channels * p->axis[1].in * p->axis[2].in, 0, spread,
                               p);
}
