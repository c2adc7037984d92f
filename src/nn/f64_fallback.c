/* Passes over one slice in f64. */
#include "nn/f64_fallback.h"

#include <math.h>

/* A pass converts up to this many elements at a time, and sums them apart, so it decides bits. */
enum { RUN = 4 * PACKET };

struct slice mla_nn_slice_at(const struct nn_kernel *kernel, const struct slices *slices,
                             int64_t index) {
    ASSUME(index < slices->kept.count);
    struct slice slice = {.kernel = kernel, .loops = &slices->reduced};
    ptrdiff_t offset[SLOTS] = {0};
    axes_move(&slices->kept, 0, index, offset);
    for (int slot = 0; slot < SLOTS; slot++)
        if (slices->line[slot].data)
            slice.line[slot] =
                (struct line){slices->line[slot].data + offset[slot],
                              slices->reduced.axis[0].stride[slot], slices->line[slot].type, false};
    return slice;
}

/* Some consecutive elements along a slice's innermost loop. */
struct element_run {
    int64_t first, n;
    ptrdiff_t offset[SLOTS];
};

static bool next_run(const struct slice *slice, struct element_run *run) {
    const int64_t first = run->first + run->n, length = slice->loops->axis[0].size;
    if (first == slice->loops->count)
        return false;
    *run = (struct element_run){.first = first, .n = min64(RUN, length - first % length)};
    axes_move(slice->loops, 0, first, run->offset);
    return true;
}

/* Returns whether the operand is present. */
static bool read_run(const struct slice *slice, const struct element_run *run, enum slot slot,
                     float to[RUN]) {
    const struct line *line = &slice->line[slot];
    if (line->data)
        slice->kernel->read(line, line->data + run->offset[slot], run->n, to);
    return line->data;
}

double mla_nn_f64_sum(const struct slice *slice, enum slot slot) {
    double total = 0;
    float x[RUN] = {0};
    for (struct element_run run = {0}; !isnan(total) && next_run(slice, &run);) {
        read_run(slice, &run, slot, x);
        double sum = 0;
        for (int64_t i = 0; i < run.n; i++)
            sum += x[i];
        total += sum;
    }
    return total;
}

double mla_nn_f64_moment(const struct slice *slice, double center, bool with_y) {
    double total = 0;
    float x[RUN] = {0}, y[RUN] = {0};
    for (struct element_run run = {0}; !isnan(total) && next_run(slice, &run);) {
        read_run(slice, &run, X, x);
        if (with_y)
            read_run(slice, &run, Y, y);
        double sum = 0;
        for (int64_t i = 0; i < run.n; i++)
            sum += (x[i] - center) * (with_y ? y[i] : x[i] - center);
        total += sum;
    }
    return total;
}

void mla_nn_f64_affine(const struct slice *slice, struct affine affine) {
    float in[RUN];
    double result[RUN];
    for (struct element_run run = {0}; next_run(slice, &run);) {
        const bool has_x = read_run(slice, &run, X, in);
        for (int64_t i = 0; i < run.n; i++)
            result[i] =
                has_x ? (in[i] - affine.center) * affine.scale + affine.shift : affine.shift;
        if (read_run(slice, &run, Y, in))
            for (int64_t i = 0; i < run.n; i++)
                result[i] += in[i] * affine.y_scale;
        if (read_run(slice, &run, WEIGHT, in))
            for (int64_t i = 0; i < run.n; i++)
                result[i] *= in[i];
        const bool has_offset = read_run(slice, &run, OFFSET, in);
        for (int64_t i = 0; i < run.n; i++)
            in[i] = (float)(has_offset ? result[i] + in[i] : result[i]);
        slice->kernel->write(in, run.n, &slice->line[OUTPUT],
                             slice->line[OUTPUT].data + run.offset[OUTPUT]);
    }
}

void mla_nn_f64_norm_gradient(const struct slice *slice, bool centers, double eps, float *dweight,
                              float *dbias) {
    const double count = (double)slice->loops->count;
    const double mean = centers ? mla_nn_f64_sum(slice, X) / count : 0;
    const double scale = 1 / sqrt(mla_nn_f64_moment(slice, mean, false) / count + eps);
    float x[RUN] = {0}, dy[RUN] = {0}, weight[RUN], addend[RUN] = {0};
    double sum = 0, slope = 0;
    for (int i = 0; i < RUN; i++)
        weight[i] = 1;
    for (struct element_run run = {0}; !isnan(slope) && next_run(slice, &run);) {
        read_run(slice, &run, X, x);
        read_run(slice, &run, Y, dy);
        read_run(slice, &run, WEIGHT, weight);
        for (int64_t i = 0; i < run.n; i++) {
            sum += (double)dy[i] * weight[i];
            slope += (double)dy[i] * weight[i] * ((x[i] - mean) * scale);
        }
    }
    sum = centers ? sum / count : 0;
    slope /= count;
    for (struct element_run run = {0}; next_run(slice, &run);) {
        read_run(slice, &run, X, x);
        read_run(slice, &run, Y, dy);
        read_run(slice, &run, WEIGHT, weight);
        read_run(slice, &run, OFFSET, addend);
        for (int64_t i = 0; i < run.n; i++) {
            const double h = (x[i] - mean) * scale;
            x[i] = (float)(((double)dy[i] * weight[i] - sum - h * slope) * scale + addend[i]);
            if (dweight) {
                dweight[run.first + i] += (float)(dy[i] * h);
                dbias[run.first + i] += dy[i];
            }
        }
        slice->kernel->write(x, run.n, &slice->line[OUTPUT],
                             slice->line[OUTPUT].data + run.offset[OUTPUT]);
    }
}
