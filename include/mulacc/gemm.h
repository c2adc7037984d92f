/* Matrix products. */
#ifndef MULACC_GEMM_H
#define MULACC_GEMM_H

#include "epilogue.h"
#include "runtime.h"
#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* out[..., m, n] = epilogue(a[..., m, k] x b[..., k, n])
 *
 * Each operand has rank 2 or more. Axes before the last two are the batch: those of `a` and `b`
 * broadcast to those of `out` as in NumPy. To transpose an operand, swap its sizes and strides.
 * Any size may be 0; with k = 0 each sum is 0.
 *
 * The operands, those of the epilogue included, are all f32 or all f64.
 *
 * `out` may not share an element with `a`, with `b` or with itself. Disjoint blocks or interleaved
 * columns of one array are fine. `context`, `epilogue` and `options` may be NULL. */
MULACC_API mulacc_status mulacc_gemm(const mulacc_context *context, const mulacc_tensor *a,
                                     const mulacc_tensor *b, const mulacc_tensor *out,
                                     const mulacc_epilogue *epilogue,
                                     const mulacc_options *options);

/* Checks the arguments as mulacc_gemm does, the workspace aside, and says what it would do with
 * them. No element is read or written. */
MULACC_API mulacc_status mulacc_gemm_query(const mulacc_context *context, const mulacc_tensor *a,
                                           const mulacc_tensor *b, const mulacc_tensor *out,
                                           const mulacc_epilogue *epilogue,
                                           const mulacc_options *options, mulacc_choice *choice);

/* A copy of a [k, n] matrix in the order that the kernels read, for use as `b` with any m. It is
 * immutable, holds no pointer to the original, and may be used by many threads at once. */
typedef struct mulacc_packed mulacc_packed;

typedef struct mulacc_pack_options {
    uint32_t struct_size;
    mulacc_type type; /* how to store the elements; 0 means as in `b` */
    void *stream;     /* as in mulacc_options */
} mulacc_pack_options;

#define MULACC_PACK_OPTIONS_INIT                                                                   \
    { sizeof(mulacc_pack_options), 0, NULL }

/* Packs `b`, which has rank 2 and any strides. `context` and `options` may be NULL. The layout
 * belongs to the context's instruction set: a context with a lower cap refuses the result. */
MULACC_API mulacc_status mulacc_pack(const mulacc_context *context, const mulacc_tensor *b,
                                     const mulacc_pack_options *options, mulacc_packed **packed);

/* The [k, n] tensor to pass as `b`. It lasts as long as `packed`. NULL gives NULL. */
MULACC_API const mulacc_tensor *mulacc_packed_tensor(const mulacc_packed *packed);

/* The bytes of memory that `packed` holds. NULL gives 0. */
MULACC_API uint64_t mulacc_packed_bytes(const mulacc_packed *packed);

/* Does nothing for NULL. */
MULACC_API void mulacc_packed_destroy(mulacc_packed *packed);

#ifdef __cplusplus
}
#endif
#endif
