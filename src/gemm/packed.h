/* The inside of a packed matrix. */
#ifndef MLA_GEMM_PACKED_H
#define MLA_GEMM_PACKED_H

#include "gemm/kernel.h"
#include "mulacc/gemm.h"
#include "runtime/context.h"

/* One allocation: this header, then the strips, each with all k steps. A strip that is whole in k
 * serves any blocking, and at m = 1 is read from end to end. */
struct mulacc_packed {
    mulacc_tensor tensor;             /* its data points back here */
    const struct gemm_kernel *kernel; /* the f32 or f64 one whose nr the strips have */
    struct strips strips;             /* for f32 and f64 only `words`, where a row is one step */
    mulacc_type type;                 /* of the elements, as the caller knows them */
    bool has_scales, has_zeros;       /* likewise */
    float table[16];
    struct allocator allocator;
    int64_t bytes;
};

#endif
