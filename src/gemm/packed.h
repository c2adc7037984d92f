/* The inside of a packed matrix. */
#ifndef MLA_GEMM_PACKED_H
#define MLA_GEMM_PACKED_H

#include "gemm/kernel.h"
#include "mulacc/gemm.h"
#include "runtime/context.h"

/* One allocation: this header, then the strips, each with all k steps. A strip that is whole in k
 * serves any blocking, and at m = 1 is read from end to end. */
struct mulacc_packed {
    mulacc_tensor tensor; /* its data points back here */
    const struct gemm_kernel *kernel;
    struct view strips; /* a row is a step and a column is a strip */
    struct allocator allocator;
    int64_t bytes;
};

#endif
