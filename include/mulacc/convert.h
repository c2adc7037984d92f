/* Conversion between types, and quantisation. */
#ifndef MULACC_CONVERT_H
#define MULACC_CONVERT_H

#include "runtime.h"
#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Gives each element of `out` the value of `x`, which broadcasts to it. Either may have any real
 * type but s32 and s64, so this casts, quantises, dequantises or requantises.
 *
 * A float output is rounded once, to nearest even, and keeps NaN, infinities and subnormals. An
 * integer output is saturate(round_even(x / scale) + zero), computed in f32; with a table it is the
 * index of the entry nearest to x / scale. An `x` that is not finite in f32 is then refused.
 *
 * An FP8 output without scales is a float output, but what overflows E4M3 becomes NaN. With scales
 * it is x / scale, computed in f32 and then rounded, and it saturates at the largest finite value.
 * NaN stays NaN.
 *
 * `out` may be exactly `x`, if their elements are the same size, but may not share memory with it
 * in any other way. `context` and `options` may be NULL. No workspace is used. */
MULACC_API mulacc_status mulacc_convert(const mulacc_context *context, const mulacc_tensor *x,
                                        const mulacc_tensor *out, const mulacc_options *options);

/* Writes the scales, and the zero points if there are any, with which `quantized` covers the range
 * that each has in the float tensor `x`. The two have the same shape, and `quantized->data` is not
 * used. To calibrate on many batches, pass a tensor of their lowest and highest values.
 *
 *   with zero points   the range, widened to take in 0, spans all the codes
 *   without            the largest magnitude becomes 127 (s8), 7 (s4), 255 (u8) or 15 (u4); an
 *                      unsigned type then refuses negative values
 *   FP8                the largest magnitude becomes 448 (E4M3) or 57344 (E5M2)
 *   with a table       the largest magnitude becomes the table's
 *
 * A range of only zeros gets the scale 1. An `x` that is not finite in f32 is refused. Eight bytes
 * for each scale come from the context's allocator, or its GPU, for the length of the call. */
MULACC_API mulacc_status mulacc_choose_scales(const mulacc_context *context, const mulacc_tensor *x,
                                              const mulacc_tensor *quantized,
                                              const mulacc_options *options);

#ifdef __cplusplus
}
#endif
#endif
