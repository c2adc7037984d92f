/* Two quantised tensors of one shape, as a back end takes them. It is C and C++. Strides are in
 * bytes, or for a sub-byte type in elements. */
#ifndef MLA_FORMAT_DEVICE_H
#define MLA_FORMAT_DEVICE_H

#include "device/backend.h"
#include "mulacc/tensor.h"

struct device_part {
    char *data; /* NULL for one that is absent */
    int64_t stride[MULACC_MAX_RANK];
    mulacc_type type;
};

struct device_side {
    struct device_part codes, scale, zero;
    int32_t group_shift[MULACC_MAX_RANK];
    bool has_table;
    float table[16];
};

/* It is not empty. The first axis is the one along which the leader is densest: `to` when
 * converting, and `from` when choosing the scales of `to`. */
struct device_walk {
    int32_t rank;
    int64_t size[MULACC_MAX_RANK];
    struct device_side to, from;
};

#endif
