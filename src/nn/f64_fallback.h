/* The careful path: one group in f64, whose range holds any sum of squares or products of f32.
 *
 * The kernels compute in f32, and report the groups whose statistics overflow, underflow or cancel
 * there. Those are computed again by these functions, which give every CPU the same bits. */
#ifndef MLA_NN_F64_FALLBACK_H
#define MLA_NN_F64_FALLBACK_H

#include "nn/kernel.h"

struct group {
    const struct nn_kernel *kernel;
    const struct axes *loops;
    struct line line[SLOTS]; /* along the first loop, from the group's first element */
};

struct group mla_nn_group_at(const struct nn_kernel *kernel, const struct groups *g, int64_t index);

double mla_nn_careful_sum(const struct group *g, enum slot slot);

/* The sum of (X - center) Y, or without `with_y` of (X - center)^2. */
double mla_nn_careful_moment(const struct group *g, double center, bool with_y);

/* OUTPUT = ((X - center) factor + shift + Y gain) WEIGHT + OFFSET, less the absent operands. */
struct affine_map {
    double center, factor, shift, gain;
};
void mla_nn_careful_map(const struct group *g, struct affine_map map);

/* One query of attention, and the first `keys` of its head. Hidden values are not read. */
struct query {
    const char *q, *k, *v, *mask;
    char *out;
    int64_t keys;
};
void mla_nn_careful_attention(const struct nn_kernel *kernel, const struct attention_problem *p,
                              const struct query *query);

#endif
