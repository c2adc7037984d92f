/* A validated attention call, as a back end takes it. It is C and C++. Strides are in bytes. */
#ifndef MLA_NN_ATTENTION_DEVICE_H
#define MLA_NN_ATTENTION_DEVICE_H

#include "device/operand.h"

/* A matrix's batch axes are the head and the item. */
struct device_attention {
    struct device_matrix q, k, v, mask, out, key_count;
    int64_t batch, heads, group, queries, keys, width, value_width;
    float scale;
    bool causal, reproducible;
};

#endif
