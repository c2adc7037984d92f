/* A rotary position embedding, as a back end takes it. It is C and C++. Strides are in bytes. */
#ifndef MLA_NN_ROPE_DEVICE_H
#define MLA_NN_ROPE_DEVICE_H

#include "nn/device.h"

enum { AT_COSINES = AT_WEIGHT, AT_SINES = AT_BIAS };

/* X has fewer than 2^31 elements. A row is one head of one token. If INDEX has no data, a row's
 * offset in it is its position. Without pairs, the tables must not be read. */
struct device_rope {
    char *data[DEVICE_SLOTS];
    mulacc_type type[DEVICE_SLOTS];
    struct device_loops rows;
    int64_t step[DEVICE_SLOTS]; /* along the width, or along the pairs of a table */
    int64_t positions, cosines_row, sines_row;
    int32_t pairs;
    int32_t width; /* leaves out the elements after the pairs if they need no copying */
    bool adjacent;
};

#endif
