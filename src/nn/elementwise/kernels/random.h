/* The generator of an element-wise operator's random input. */
#ifndef MLA_NN_ELEMENTWISE_KERNELS_RANDOM_H
#define MLA_NN_ELEMENTWISE_KERNELS_RANDOM_H

#include "nn/elementwise/problem.h"
#include "nn/kernels/common.h"

/* Draws the values of the n elements whose numbers are first, first + stride and so on. `to` has
 * room for a whole number of packets. */
void PER_VARIANT(nn_draw)(const struct random_input *random, int64_t first, int64_t stride,
                          int64_t n, float *to);

#endif
