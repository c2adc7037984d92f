/* A validated grouped product, as a back end takes it. It is C and C++. */
#ifndef MLA_GEMM_DEVICE_GROUPED_H
#define MLA_GEMM_DEVICE_GROUPED_H

#include "gemm/device.h"

/* How far the parts of an expert lie from those of the first, in bytes. */
struct device_expert {
    int64_t codes, scale, zero;
};

/* `first` is the product of all the rows of `out` with the first expert. Its `a` has floats, and
 * `rows_of_a` rows. The lists are vectors along their `row`, and nobody has read them: counts that
 * do not add up to `rows`, a row that is out of range, and equal `out_rows` are faults. */
struct device_grouped {
    struct device_product first;
    int64_t experts, rows, rows_of_a;
    struct device_matrix counts, a_rows, out_rows;

    /* With a `list`, which is in the host's memory, each expert has its own place. Otherwise they
     * are `step` apart. Their biases are always evenly spaced. */
    const struct device_expert *list;
    struct device_expert step, bias_step;
};

#endif
