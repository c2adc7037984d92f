/* Validated network operators, as a back end takes them. It is C and C++. Strides are in bytes. */
#ifndef MLA_NN_DEVICE_H
#define MLA_NN_DEVICE_H

#include "base/elementwise.h"
#include "device/operand.h"
#include "mulacc/nn.h"

enum { AT_OUT, AT_X, AT_Y, AT_WEIGHT, AT_BIAS, AT_INDEX, DEVICE_SLOTS };

/* Nested loops, the fastest first, over fewer than 2^31 positions. */
struct device_loops {
    int32_t rank, count, size[MULACC_MAX_RANK];
    int64_t stride[MULACC_MAX_RANK][DEVICE_SLOTS];
};

/* OUT = function(X, Y) at each position. An input whose data is NULL is 0. */
struct device_elementwise {
    int32_t function; /* the public constant of a row of base/elementwise.h */
    char *data[AT_Y + 1];
    mulacc_type type[AT_Y + 1];
    struct device_loops loops;
    float low, high; /* the bounds of a clamp or of ReLU */
};

/* The functions of `device_groups`, besides the public reductions. */
enum {
    DEVICE_GATHER = -1,  /* of X */
    DEVICE_SCATTER = -2, /* to OUT; the offsets of Y number the indices */
    DEVICE_SOFTMAX = -3,
    DEVICE_LOG_SOFTMAX = -4,
    DEVICE_LAYER_NORM = -5,
    DEVICE_RMS_NORM = -6,
    DEVICE_GREATEST = -7,
    DEVICE_LEAST = -8
};

/* Gather and scatter have no `within`, which then has the count 0. */
struct device_groups {
    int32_t function;
    char *data[DEVICE_SLOTS];
    mulacc_type type[DEVICE_SLOTS];
    struct device_loops across, within;
    double eps;
    int64_t entries, entry_stride; /* of the indexed axis */
    int64_t count, count_stride;   /* of a scatter's indices; or the k of top-k */
    bool reproducible;
};

/* Images are as in conv/device.h, without groups. */
struct device_pool {
    mulacc_pooling kind;
    struct device_operand x, out;
    struct device_matrix indices;
    int64_t batch, channels;
    struct {
        int64_t in, out, window, stride, dilation, before, after;
    } axis[3]; /* width, height, depth */
    bool reproducible;
};

#endif
