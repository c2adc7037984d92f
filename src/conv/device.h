/* A validated convolution, as a plug-in takes it. It is C and C++. */
#ifndef MLA_CONV_DEVICE_H
#define MLA_CONV_DEVICE_H

#include "gemm/device.h"

/* Output o meets tap t at the input o * stride + t * dilation - pad. If the convolution is
 * transposed, the input and the output trade places in that rule. */
struct device_axis {
    int64_t in, out, taps, stride, dilation, pad;
};

/* The operands are those of `product`, whose k is 0 if the sums are, and whose other sizes are not
 * set. Each is a matrix with these strides:
 *
 *                              row             column           batch
 *   images                     width           channel          group, height, depth, item
 *   weights, as b              input channel   output channel   group, and the three taps
 *   their gradient, as out     output channel  input channel    likewise
 *
 * For the gradient, `a` is the input, or absent to mean ones, and `b` the output's gradient. */
struct device_conv {
    struct device_axis axis[4]; /* width, height, depth, item */
    int64_t groups, cg, kg;
    bool transposed, is_gradient;
    struct device_product product;
};

#endif
