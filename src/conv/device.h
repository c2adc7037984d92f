/* A validated convolution as a back end takes it, and the steps of planning that every back end
 * shares. It is C and C++. */
#ifndef MLA_CONV_DEVICE_H
#define MLA_CONV_DEVICE_H

#include "gemm/device.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Output o meets tap t at the input o * stride + t * dilation - pad. If the convolution is
 * transposed, the input and the output trade places in that rule. */
struct device_axis {
    int64_t in, out, taps, stride, dilation, pad;
};

/* The width, the height and the depth have taps. The last axis is the batch's items. */
enum { DEVICE_TAP_AXES = 3, DEVICE_CONV_AXES = 4 };

/* The operands are those of `product`. Its k is 0 if the output is only its epilogue, and its other
 * sizes are not set. Each operand is a matrix with these strides:
 *
 *                              row             column           batch
 *   images                     width           channel          group, height, depth, item
 *   weights, as b              input channel   output channel   group, and the three taps
 *   their gradient, as out     output channel  input channel    likewise
 *
 * For the gradient, `a` is the input, or absent to mean ones, and `b` the output's gradient. */
struct device_conv {
    struct device_axis axis[DEVICE_CONV_AXES];
    int64_t groups, cg, kg; /* A group has cg input channels and kg output channels. */
    bool transposed, is_gradient;
    struct device_product product;
};

/* An image's stride along one of the axes. */
static inline int64_t image_stride(const struct device_matrix *image, int axis) {
    return axis ? image->batch[axis] : image->row;
}

/* ---- These are in device_plan.c. ---- */

/* A transposed convolution is a forward one for each remainder of its outputs' positions by the
 * strides, so no zero is multiplied. Such a phase uses every `tap_step`th tap of the whole filter
 * from `first_tap` on, and its `b` already points at those. Its k is 0 if there are none. */
struct device_phase {
    struct device_conv conv;
    int64_t first_tap[DEVICE_TAP_AXES], tap_step[DEVICE_TAP_AXES];
};

/* Finds phase number `index`, or returns false past the last. Any other convolution is its own
 * one phase. A phase's padding may be negative. */
bool mla_conv_phase(const struct device_conv *whole, int64_t index, struct device_phase *phase);

/* Merges the output's axes where the output and the epilogue's operands run on from one to the
 * next, and with `also_input` the input too. It changes only those operands' strides. It writes the
 * merged sizes, followed by ones, and returns how many axes are left. It takes no gradient. */
int mla_merge_conv_axes(struct device_conv *conv, bool also_input, int64_t size[DEVICE_CONV_AXES]);

/* Says whether the convolution is a plain product with two batch axes, and if so fills that in. */
bool mla_conv_as_product(const struct device_conv *conv, struct device_product *product);

#ifdef __cplusplus
}
#endif
#endif
