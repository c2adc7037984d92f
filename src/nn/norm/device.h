/* A norm that follows an addition, as a back end takes it. It is C and C++. */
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

#endif
