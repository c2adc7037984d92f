/* The norm of a sum, cross-entropy and batch norm, as a back end takes them. It is C and C++.
 * Strides are in bytes. */
#ifndef MLA_NN_NORM_DEVICE_H
#define MLA_NN_NORM_DEVICE_H

#include "nn/device.h"

enum { AT_ADDEND = AT_Y, AT_RESIDUAL = AT_INDEX };

/* The result must have the bits that `add` and then `norm` give, and a back end may run just those.
 * `fused` is `norm` with the inputs of `add`, whose sum goes to X. Its loops have the same order,
 * but those inputs may keep some from merging. */
struct device_add_norm {
    struct device_elementwise add;
    struct device_groups norm, fused;
};

/* X holds the scores and INDEX the labels. Y gets the losses and OUT, if present, the gradient. */
struct device_cross_entropy {
    char *data[DEVICE_SLOTS];
    mulacc_type type[DEVICE_SLOTS];
    struct device_loops rows;
    int64_t class_stride[AT_X + 1];
    int32_t classes;
    float scale; /* of the gradient */
    bool reproducible;
};

/* The vectors of a batch norm, with an element for each channel. Any may be absent. */
enum channel_vector {
    CHANNEL_WEIGHT,
    CHANNEL_BIAS,
    CHANNEL_MEAN, /* BATCH_NORM_FORWARD writes these two in training */
    CHANNEL_VARIANCE,
    CHANNEL_LAYER_BIAS, /* of the layer that is folded */
    CHANNEL_INPUTS,
    CHANNEL_WEIGHT_OUT = CHANNEL_INPUTS, /* the weight's gradient */
    CHANNEL_BIAS_OUT,                    /* the bias's gradient, or the folded bias */
    CHANNEL_VECTORS
};

enum batch_norm_task {
    BATCH_NORM_FORWARD,
    BATCH_NORM_BACKWARD, /* Y is dy, and OUT is dx */
    BATCH_NORM_FOLD      /* X and OUT are the layer's weights */
};

struct device_batch_norm {
    enum batch_norm_task task;
    int32_t channels;
    bool training, reproducible;
    double eps, momentum;
    char *data[AT_Y + 1];
    mulacc_type type[AT_Y + 1];
    int64_t channel_stride[AT_Y + 1];

    /* Those of one channel, in the order of X's memory; or with `reproducible` in row-major order.
     * There may be none, unless the task is BATCH_NORM_FORWARD. */
    struct device_loops positions;
    struct device_vector {
        char *data;
        int64_t stride;
        mulacc_type type;
    } vector[CHANNEL_VECTORS];
};

#endif
