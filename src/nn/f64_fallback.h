/* Passes over one slice in f64, whose range holds any sum of squares or products of f32 values.
 *
 * The kernels compute in f32, and report the slices whose statistics overflow, underflow or cancel
 * there. Those are computed again by these functions. They are plain C, compiled once, so they give
 * every CPU the same bits. */
#ifndef MLA_NN_F64_FALLBACK_H
#define MLA_NN_F64_FALLBACK_H

#include "nn/kernel.h"
#include "nn/slices.h"

struct slice {
    const struct nn_kernel *kernel;
    const struct axes *loops;
    struct line line[SLOTS]; /* along the innermost loop, from the slice's first element */
};

/* `index` is a position of the kept loops. */
struct slice mla_nn_slice_at(const struct nn_kernel *kernel, const struct slices *slices,
                             int64_t index);

double mla_nn_f64_sum(const struct slice *slice, enum slot slot);

/* The sum of (X - center) Y, or without `with_y` of (X - center)^2. */
double mla_nn_f64_moment(const struct slice *slice, double center, bool with_y);

/* OUTPUT = ((X - center) scale + shift + Y y_scale) WEIGHT + OFFSET, less the absent operands. */
struct affine {
    double center, scale, shift, y_scale;
};
void mla_nn_f64_affine(const struct slice *slice, struct affine affine);

/* OUTPUT is the gradient of a norm of X, plus OFFSET, for the gradient Y of its result. With
 * `centers` it is a layer norm. Unless they are NULL, each element's terms are added to `dweight`
 * and `dbias` at its position. */
void mla_nn_f64_norm_gradient(const struct slice *slice, bool centers, double eps, float *dweight,
                              float *dbias);

#endif
