/* The gradient of a forward convolution's weights. */
#ifndef MLA_CONV_FILTER_GRADIENT_H
#define MLA_CONV_FILTER_GRADIENT_H

#include "conv/plan.h"

struct gradient {
    struct axis axis[AXES];
    int64_t groups, cg, kg;
    struct image x, dy; /* x is absent if the sums are all zero */
    mulacc_type x_type, dy_type;
    bool is_of_bias; /* x is a 1 on the host */

    /* The weights' gradient as an output: its batch is the output channels, and its pixels the
     * taps. */
    struct conv_problem result;
};

/* Runs it, or with `options` NULL only says what that would do. */
mulacc_status mla_conv_filter_gradient(const mulacc_context *context, const struct gradient *g,
                                       const mulacc_options *options, mulacc_choice *choice);
mulacc_status mla_device_filter_gradient(const mulacc_context *context, const struct gradient *g,
                                         const mulacc_options *options, mulacc_choice *choice);

#endif
