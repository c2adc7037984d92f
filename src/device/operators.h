/* The operators that a back end may serve, and the rows in which it offers them. It is C and C++.
 * Kernels do not include it, so a new operator rebuilds none of them. */
#ifndef MLA_DEVICE_OPERATORS_H
#define MLA_DEVICE_OPERATORS_H

#include "device/backend.h"

/* The struct of each problem is in its family's device.h. */
enum backend_operator {
    BACKEND_GEMM,            /* device_product */
    BACKEND_GROUPED_GEMM,    /* device_grouped */
    BACKEND_UNPACK,          /* device_rows */
    BACKEND_BLOCK_COPY,      /* device_block_copy */
    BACKEND_BLOCK_GEMM,      /* device_block_product */
    BACKEND_BLOCK_UNPACK,    /* device_block_rows */
    BACKEND_CONVERT,         /* device_walk */
    BACKEND_CHOOSE_SCALES,   /* device_walk */
    BACKEND_CONV,            /* device_conv, forward or transposed */
    BACKEND_FILTER_GRADIENT, /* device_conv */
    BACKEND_FFT,             /* device_fft */
    BACKEND_SIGNAL,          /* device_signal */
    BACKEND_ELEMENTWISE,     /* device_elementwise */
    BACKEND_REDUCE,          /* device_groups, as are the next five */
    BACKEND_TOP_K,
    BACKEND_GATHER,
    BACKEND_SCATTER,
    BACKEND_SOFTMAX,
    BACKEND_NORM,
    BACKEND_ADD_NORM,      /* device_add_norm */
    BACKEND_ROPE,          /* device_rope */
    BACKEND_POOL,          /* device_pool */
    BACKEND_POOL_GRADIENT, /* device_pool, whose x is dx and whose out is dy */
    BACKEND_BATCH_NORM,    /* device_batch_norm */
    BACKEND_CROSS_ENTROPY, /* device_cross_entropy */
    BACKEND_RANDOM,        /* device_random */
    BACKEND_ATTENTION,     /* device_attention */
    BACKEND_OPERATORS
};

/* A set of element types has a bit for each. */
typedef uint64_t type_set;
#define TYPE_BIT(type) ((type_set)1 << (type))

/* An operator that a back end has. A call takes the first row for its operator that has the types
 * of all its operands, scales, zero points, masks and indices aside, and whose features are not
 * missing. If there is none, the library refuses the call by name. */
struct backend_row { // NOLINT(clang-analyzer-optin.performance.Padding): rows read in this order
    enum backend_operator serves;
    type_set types;
    uint32_t features;

    /* Enqueues the work on the call's stream, and must not keep `problem`. An operator that can use
     * a workspace, or has a choice of kernels, overwrites `choice`. In a query it does only that;
     * the others are never queried. No output is empty, and in a run every pointer has passed
     * `check_pointer`, but for the workspace. */
    mulacc_status (*run)(const struct device_call *call, const void *problem,
                         mulacc_choice *choice);
};

#endif
