/* The classic method: copy each pixel's window into a row, and call a peer's sgemm. */
#include "gemm/cblas.h"
#include "harness/support.h"
#include "layers.h"

#include <stdlib.h>
#include <string.h>

/* Rows are copied this many floats at a time, so that they are still in the last cache. */
enum { BUFFER_FLOATS = 1 << 20 };

typedef struct state {
    conv_operands o;
    cblas_sgemm_function *sgemm;
    int64_t steps, rows;
    float buffer[];
} state;

static void copy_window(const conv_operands *o, int64_t pixel, int64_t group, float *to) {
    const int64_t width = o->out.size[3], height = o->out.size[2], channels = o->w.size[1];
    const float *image =
        (const float *)o->x.data + pixel / width / height * o->x.stride[0] + group * channels;
    const int64_t top = pixel / width % height * o->params.stride[0] - o->params.pad_before[0];
    const int64_t left = pixel % width * o->params.stride[1] - o->params.pad_before[1];
    const int64_t taps = o->w.size[3];
    const bool adjacent = o->params.dilation[1] == 1 && o->params.groups == 1 && left >= 0 &&
                          left + taps <= o->x.size[3];
    const int64_t run = adjacent ? taps : 1;
    for (int64_t i = 0; i < o->w.size[2]; i++)
        for (int64_t j = 0; j < taps; j += run, to += run * channels) {
            const int64_t h = top + i * o->params.dilation[0], w = left + j * o->params.dilation[1];
            if (h >= 0 && h < o->x.size[2] && w >= 0 && w < o->x.size[3])
                memcpy(to, image + h * o->x.stride[2] + w * o->x.stride[3],
                       run * channels * sizeof(float));
            else
                memset(to, 0, run * channels * sizeof(float));
        }
}

static void run(void *data, int copy) {
    (void)copy;
    state *s = data;
    const conv_operands *o = &s->o;
    const int64_t pixels = o->out.size[0] * o->out.size[2] * o->out.size[3],
                  n = o->w.size[0] / o->params.groups;
    const bool as_it_lies = s->steps == o->x.size[1] && o->params.groups == 1 &&
                            o->x.size[2] == o->out.size[2] && o->x.size[3] == o->out.size[3] &&
                            !o->params.pad_before[0] && !o->params.pad_before[1];
    const int64_t rows = as_it_lies ? pixels : s->rows;
    for (int64_t first = 0; first < pixels; first += rows)
        for (int64_t group = 0; group < o->params.groups; group++) {
            const int64_t m = pixels - first < rows ? pixels - first : rows;
            for (int64_t i = 0; i < m && !as_it_lies; i++)
                copy_window(o, first + i, group, s->buffer + i * s->steps);
            s->sgemm(CBLAS_ROW_MAJOR, CBLAS_NO_TRANS, CBLAS_TRANS, m, n, s->steps, 1,
                     as_it_lies ? o->x.data : s->buffer, s->steps,
                     (const float *)o->w.data + group * n * s->steps, s->steps, 0,
                     (float *)o->out.data + first * o->w.size[0] + group * n, o->w.size[0]);
        }
}

bool enter_im2col(const peer *rival, const conv_operands *o, entrant *result) {
    if (o->x.type != MULACC_F32 || o->x.stride[1] != 1 || o->out.stride[1] != 1)
        return false;
    const int64_t steps = o->w.size[1] * o->w.size[2] * o->w.size[3],
                  rows = 1 + BUFFER_FLOATS / steps;
    state *s = resize(NULL, 1, sizeof *s + rows * steps * sizeof(float));
    *s = (state){*o, (cblas_sgemm_function *)peer_function(rival, "cblas_sgemm"), steps, rows};
    *result = (entrant){s, run, free};
    return true;
}
