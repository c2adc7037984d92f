/* An operand as a back end takes it, for every family. It is C and C++. */
#ifndef MLA_DEVICE_OPERAND_H
#define MLA_DEVICE_OPERAND_H

#include "device/backend.h"

/* Strides are in bytes, or for a sub-byte type in elements, and are 0 where it broadcasts. */
struct device_matrix {
    char *data; /* NULL for one that is absent */
    int64_t row, column, batch[DEVICE_BATCH_AXES];
    mulacc_type type;
};

/* The value of an element is scale * (codes - zero). A float operand has only `codes`. */
struct device_operand {
    struct device_matrix codes, scale, zero;
};

#endif
