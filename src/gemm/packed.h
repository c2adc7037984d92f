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

/* Returns the bytes of the strips of a `packed` that has its sizes, kernel and type, and lays them
 * out at `memory` unless that is NULL. A `group_shift` of 0 means no groups. */
int64_t mla_lay_out_packed(mulacc_packed *packed, int group_shift, bool has_table, char *memory);

/* Returns how many of the threads it asked for. */
int mla_fill_packed(const mulacc_packed *packed, const struct factor *source, int threads);

#endif
