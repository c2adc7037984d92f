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
 * Any size may be 0; with k = 0 each sum is 0. With a gated epilogue, `b` is [..., k, 2 n].
 *
 *   a                      b                      sums           out
 *   f64                    f64                    f64            f64
 *   cf32 or cf64           the same               the same       the same
 *   f32, tf32, bf16, f16   f32, tf32, bf16, f16   f32            those four, s8 or u8
 *   f32, tf32, bf16, f16   s8, u8, s4, u4         f32            the same
 *   s8, u8                 s8, u8                 s32, exact     the same, or s32 if unscaled
 *   e4m3, e5m2             those or the floats    f32            f32, tf32, bf16, f16, s8 or u8
 *   f32, tf32, bf16, f16   e4m3, e5m2             f32            the same
 *
 * The scales and zero points of `a` and `b` do not vary along k, except that an FP8 factor, or a
 * `b` with a float `a`, may have groups along k. Hopper's FP8 instructions add with fewer bits than
 * f32, as docs/precision.md says. An integer product is refused if its k could overflow s32: above
 * 131071 for s8 x s8, 65793 if one factor is u8 or has zero points, and 33025 if both are or have.
 *
 * `out` may not share an element with `a`, with `b` or with itself. Disjoint blocks or interleaved
 * columns of one array are fine. `context`, `epilogue` and `options` may be NULL. */
MULACC_API mulacc_status mulacc_gemm(const mulacc_context *context, const mulacc_tensor *a,
                                     const mulacc_tensor *b, const mulacc_tensor *out,
                                     const mulacc_epilogue *epilogue,
                                     const mulacc_options *options);
MULACC_API mulacc_status mulacc_gemm_query(const mulacc_context *context, const mulacc_tensor *a,
                                           const mulacc_tensor *b, const mulacc_tensor *out,
                                           const mulacc_epilogue *epilogue,
                                           const mulacc_options *options, mulacc_choice *choice);

/* The experts' rows are numbered in order: first those of expert 0, then those of expert 1. Each
 * member is NULL, or an s32 or s64 vector with an index for each such row. None is negative. */
typedef struct mulacc_grouped_params {
    uint32_t struct_size;
    const mulacc_tensor *a_rows;   /* Row i is read from row a_rows[i] of `a`. */
    const mulacc_tensor *out_rows; /* It goes to row out_rows[i] of `out`. No two are equal. */
} mulacc_grouped_params;

#define MULACC_GROUPED_PARAMS_INIT                                                                 \
    { sizeof(mulacc_grouped_params), NULL, NULL }

/* The product of a mixture of experts: the first counts[0] rows of `a` are multiplied by expert 0,
 * the next counts[1] by expert 1, and so on, all in one parallel region.
 *
 *   a         [rows, k]
 *   experts   `tensors` pointers: to one [E, k, n] tensor, or to E of [k, n], which may be packed
 *   counts    [E], s32 or s64, whose sum is the number of rows
 *   out       [rows, n]
 *
 * With `a_rows`, `a` may have any number of rows. With `out_rows` so may `out`, and those that are
 * not named stay as they are. A tensor of an expert that has no rows is not looked at.
 *
 * The types, the flags and the epilogue are those of mulacc_gemm, but no operand is complex, and
 * `epilogue.bias` broadcasts to [E, n], so that each expert may have its own. With a gated epilogue
 * the experts and the bias have 2 n columns. `c` and `addend` have the rows of `out`.
 *
 * On a GPU the counts and rows are in its memory, so a graph reads them at each launch, and bad
 * ones are reported by the next mulacc_synchronize. There `a` has floats, MULACC_QUANTIZE_A and
 * block formats are not offered, and all the experts are looked at and have the same strides and
 * quantization.
 *
 * The workspace is not used. `context`, `params`, `epilogue` and `options` may be NULL. */
MULACC_API mulacc_status mulacc_grouped_gemm(const mulacc_context *context, const mulacc_tensor *a,
                                             const mulacc_tensor *const *experts, int64_t tensors,
                                             const mulacc_tensor *counts, const mulacc_tensor *out,
                                             const mulacc_grouped_params *params,
                                             const mulacc_epilogue *epilogue,
                                             const mulacc_options *options);

/* A copy of a [k, n] matrix in the order that the kernels read, for use as `b` with any m. It is
 * immutable, holds no pointer to the original, and may be used by many threads at once. */
typedef struct mulacc_packed mulacc_packed;

typedef struct mulacc_pack_params {
    uint32_t struct_size;

    /* How to store the elements; 0 means as in `b`, with its quantization if it has one. A float
     * `b` may be given any type but s32. For an integer type it is quantised with a scale for each
     * column or group: s8 and s4 are symmetric, and u8 and u4 have zero points unless there is a
     * table. The scales are those of mulacc_choose_scales, but for 4 bits the CPU then searches for
     * ones with less error, which may clip. */
    mulacc_type type;
    int64_t group_size; /* when quantising: 32, 64 or 128 elements along k, or 0 for all of them */
    const float *table; /* when quantising to u4: as in mulacc_quantization */

    /* NULL, or a block format such as "q4_k", to which a float `b` is quantised as
     * mulacc_encode_blocks does. The three members above are then 0. */
    const char *format;
} mulacc_pack_params;

#define MULACC_PACK_PARAMS_INIT                                                                    \
    { sizeof(mulacc_pack_params), 0, 0, NULL, NULL }

/* Packs `b`, which has rank 2 and any strides, and is not complex. `context`, `params` and
 * `options` may be NULL. The layout belongs to the context's instruction set: a context with a
 * lower cap, or on another device, refuses the result. On a GPU it is ready in the order of
 * options.stream. */
MULACC_API mulacc_status mulacc_pack(const mulacc_context *context, const mulacc_tensor *b,
                                     const mulacc_pack_params *params,
                                     const mulacc_options *options, mulacc_packed **packed);

/* Packs weights that are already quantised in a block format. `format` is its name, for GGUF's in
 * lower case, such as "q4_0"; docs/precision.md lists them. `data` is a tensor's bytes as
 * they are in the file, with any alignment: n rows of k weights, each a whole number of blocks.
 * `bytes` must be exactly their size. The result is the transpose, a [k, n] matrix, and goes with
 * the same `a` and `out` as an s8 `b` with groups.
 *
 * The scales are not checked: one that is not finite spoils only its own block's weights. `data` is
 * on the context's device, and only the CPU offers FP8's. `context` and `options` may be NULL. */
MULACC_API mulacc_status mulacc_pack_blocks(const mulacc_context *context, const void *data,
                                            uint64_t bytes, const char *format, int64_t n,
                                            int64_t k, const mulacc_options *options,
                                            mulacc_packed **packed);

/* Gives the bytes that n rows of k weights take in a block format. */
MULACC_API mulacc_status mulacc_blocks_size(const char *format, int64_t n, int64_t k,
                                            uint64_t *bytes);

/* Quantises a [k, n] matrix of floats to a block format, and writes the bytes that
 * mulacc_pack_blocks takes and a GGUF file holds: the blocks of one column after another. k is a
 * whole number of blocks, and `bytes` is what mulacc_blocks_size gives.
 *
 * It searches for each block's scales, with the same result on every CPU and any number of threads.
 * It refuses weights that are not finite in f32, or so large that a scale could overflow. Only the
 * CPU offers it. `context` and `options` may be NULL. */
MULACC_API mulacc_status mulacc_encode_blocks(const mulacc_context *context, const mulacc_tensor *b,
                                              const char *format, void *data, uint64_t bytes,
                                              const mulacc_options *options);

/* Packs FP8 weights whose scales lie apart from them, as in checkpoints. The result is the
 * transpose, a [k, n] matrix, as from mulacc_pack_blocks. No value is rounded.
 *
 *   codes    [n, k], u8 or s8: the bits of each weight
 *   scale    a matrix with an entry for each block of `codes`, by which those are multiplied. Along
 *            each axis a block is everything, or else a power of two, and the last may be short
 *   format   "e4m3" or "e5m2" if k and the blocks' widths are multiples of 128, or "e4m3_32" or
 *            "e5m2_32" if of 32, for a `scale` of floats, which become f32. "mxfp8_e4m3" or
 *            "mxfp8_e5m2" for a u8 `scale` whose entries e stand for 2^(e - 127)
 *
 * Both have any strides. Their values are not checked. Only the CPU offers this. `context` and
 * `options` may be NULL. */
MULACC_API mulacc_status mulacc_pack_fp8(const mulacc_context *context, const mulacc_tensor *codes,
                                         const mulacc_tensor *scale, const char *format,
                                         const mulacc_options *options, mulacc_packed **packed);

/* The [k, n] tensor to pass as `b`. It lasts as long as `packed`. NULL gives NULL. */
MULACC_API const mulacc_tensor *mulacc_packed_tensor(const mulacc_packed *packed);

/* Gives back the values that `packed` holds: row i of `out` is the matrix's row (with `axis` 0) or
 * column (with `axis` 1) number indices[i]. Embeddings that are tied to an output layer are
 * columns.
 *
 * `indices` is an s32 or s64 vector, or NULL for all of them in order. A negative index counts
 * from the end. `out` is a matrix of any float type. `context` and `options` may be NULL. */
MULACC_API mulacc_status mulacc_unpack(const mulacc_context *context, const mulacc_packed *packed,
                                       int32_t axis, const mulacc_tensor *indices,
                                       const mulacc_tensor *out, const mulacc_options *options);

/* What packed weights hold, apart from their layout. The pointers last as long as they do. */
typedef struct mulacc_packed_info {
    uint32_t struct_size;
    mulacc_type type; /* of the codes or floats; 0 for a block format */
    int32_t has_scales, has_zeros;
    int64_t group_size;   /* or 0 for no groups */
    const float *table;   /* or NULL; host memory */
    const char *format;   /* the name of the block format, or NULL */
    uint64_t block_bytes; /* what its blocks take in a file */
} mulacc_packed_info;

#define MULACC_PACKED_INFO_INIT                                                                    \
    { sizeof(mulacc_packed_info), 0, 0, 0, 0, NULL, NULL, 0 }

MULACC_API mulacc_status mulacc_get_packed_info(const mulacc_packed *packed,
                                                mulacc_packed_info *info);

/* Copies out exactly what `packed` holds, in no kernel's layout, so that mulacc_pack can make the
 * same weights on any device. The outputs have any strides, and share no memory.
 *
 *   codes   [k, n], of the info's type. Its quantization is not used
 *   scale   f32 [groups, n] if the weights have scales, else NULL
 *   zero    s32 [groups, n] if they have zero points, else NULL
 *
 * `groups` is k over the group size, rounded up; without groups it is 1, or 0 if k is. `context`
 * and `options` may be NULL. */
MULACC_API mulacc_status mulacc_packed_export(const mulacc_context *context,
                                              const mulacc_packed *packed,
                                              const mulacc_tensor *codes,
                                              const mulacc_tensor *scale, const mulacc_tensor *zero,
                                              const mulacc_options *options);

/* The same for a block format: writes the bytes that mulacc_pack_blocks takes. `bytes` must be the
 * info's `block_bytes`. */
MULACC_API mulacc_status mulacc_packed_export_blocks(const mulacc_context *context,
                                                     const mulacc_packed *packed, void *data,
                                                     uint64_t bytes, const mulacc_options *options);

/* The bytes of memory that `packed` holds. NULL gives 0. */
MULACC_API uint64_t mulacc_packed_bytes(const mulacc_packed *packed);

/* Does nothing for NULL. On a GPU it first waits for all streams. */
MULACC_API void mulacc_packed_destroy(mulacc_packed *packed);

#ifdef __cplusplus
}
#endif
#endif
