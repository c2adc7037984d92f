/* What batch norm keeps for each channel, and the steps by which a kernel works that out in f64. */
#ifndef MLA_NN_NORM_CHANNELS_H
#define MLA_NN_NORM_CHANNELS_H

#include "base/base.h"

/* The vectors of f32 that have an element for each channel. */
enum vector {
    GAMMA, /* the first four are copies of the parameters */
    BETA,
    RUNNING_MEAN,
    RUNNING_VARIANCE,
    MEAN_HIGH, /* the center of the moments: the mean rounded to f32, or 0 if that is near enough */
    MEAN_LOW,  /* the rest of the mean */
    BATCH_VARIANCE,
    FIRST_MOMENT, /* the results of REDUCE_MOMENTS, and at last the gradients of BETA and GAMMA */
    SECOND_MOMENT,
    SCALE, /* the last pass is (x - MEAN_HIGH) SCALE + SHIFT + dy DY_SCALE */
    SHIFT,
    DY_SCALE,
    NEEDS_F64, /* 1 if the channel's numbers do not suit f32, and else 0 */
    VECTORS
};

enum channel_step {
    /* From the moments about 0, sets MEAN_HIGH. The kernel returns whether any is not 0. */
    FIND_CENTERS,
    /* Sets SCALE to 1 / sqrt(variance + eps), and NEEDS_F64. In training it first sets MEAN_LOW and
     * BATCH_VARIANCE from the moments. For this step and the last, the kernel returns whether any
     * channel needs f64. */
    FIND_SCALES,
    /* Sets SCALE and SHIFT, and in training the running statistics of the channels that suit f32.
     */
    FIND_FORWARD,
    /* From the moments with dy, sets the last pass's three vectors and the parameters' gradients.
     */
    FIND_GRADIENTS
};

/* Each vector is padded to whole registers, in which all but the moments repeat the first channel.
 */
struct channels {
    float *v[VECTORS];
    int64_t count;
    bool training;
    double elements; /* of one channel */
    double eps, momentum;
    enum channel_step step;
};

#endif
