/* Convolution in one to three dimensions, and its gradients.
 *
 * Axes are in PyTorch's order, and the strides say how they lie in memory. Channels-last is
 * fastest.
 *
 *                forward                              transposed
 *   x            [batch, in channels, size...]        the same
 *   w            [out, in / groups, kernel size...]   [in, out / groups, kernel size...]
 *   out          [batch, out channels, size...]       the same
 *
 * As in other DNN libraries, the kernel is not flipped. Along each axis,
 *
 *   out[o] = sum over t of x[o * stride + t * dilation - pad_before] * w[t]
 *
 * and the transposed form adds each x[i] * w[t] to out[i * stride + t * dilation - pad_before].
 * That is the data gradient: given the forward `w` and parameters, it takes the gradient of the
 * forward output to that of the input.
 *
 *   x and w                    sums           out
 *   f64                        f64            f64
 *   f32, tf32, bf16 or f16     f32            those four, s8 or u8
 *   s8 or u8                   s32, exact     the same, or s32 if nothing is scaled
 *
 * An integer `x` may have one scale and one zero point, and padding counts as that zero point. An
 * integer `w` may have them for each index of its output channels' axis. Sums that could overflow
 * s32 are refused, as in mulacc_gemm.
 *
 * A term of the epilogue that has rank 1 holds one value for each output channel. */
#ifndef MULACC_CONV_H
#define MULACC_CONV_H

#include "epilogue.h"
#include "runtime.h"
#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t mulacc_conv_algorithm;
enum {
    MULACC_CONV_DEFAULT = 0, /* the fastest that adds up the products themselves */
    MULACC_CONV_FAST = 1,    /* may also be Winograd's or an FFT, unless the call is reproducible */

    /* Each of these is refused where it does not fit, and on a GPU. */
    MULACC_CONV_IMPLICIT = 2,   /* implicit GEMM, which always fits */
    MULACC_CONV_POINTWISE = 3,  /* plain GEMM: a kernel of 1, and no stride, padding or groups */
    MULACC_CONV_DEPTHWISE = 4,  /* each channel is a group */
    MULACC_CONV_GROUPED = 5,    /* a group is no wider than a vector */
    MULACC_CONV_PLANAR = 6,     /* for few output channels: floats, and a last stride of 1 */
    MULACC_CONV_WINOGRAD_2 = 7, /* F(2, 3): floats, 3 x 3, and no stride, dilation or groups */
    MULACC_CONV_WINOGRAD_4 = 8, /* F(4, 3): likewise */
    MULACC_CONV_FFT = 9         /* floats, and no stride or dilation; not reproducible */
};

/* Strides, dilations and paddings go up to this. */
enum { MULACC_MAX_CONV_STEP = 1 << 24 };

/* Entry i of each array is for axis i + 2 of the tensors. Those past the last axis are ignored. */
typedef struct mulacc_conv_params {
    uint32_t struct_size;
    mulacc_conv_algorithm algorithm;
    int32_t transposed; /* 0 or 1 */
    int32_t groups;
    int64_t stride[3], dilation[3], pad_before[3], pad_after[3];
} mulacc_conv_params;

#define MULACC_CONV_PARAMS_INIT                                                                    \
    {                                                                                              \
        sizeof(mulacc_conv_params), 0, 0, 1, {1, 1, 1}, {1, 1, 1}, {0, 0, 0}, { 0, 0, 0 }          \
    }

/* Writes the output's x->rank sizes. A transposed output may also be longer along an axis, by less
 * than the larger of the stride and the dilation. No data is used, and `params` may be NULL. */
MULACC_API mulacc_status mulacc_conv_output_size(const mulacc_tensor *x, const mulacc_tensor *w,
                                                 const mulacc_conv_params *params, int64_t *size);

/* out = epilogue(x convolved with w)
 *
 * This makes a plan, runs it and destroys it. `out` may not share an element with `x`, with `w` or
 * with itself. `context`, `params`, `epilogue` and `options` may be NULL. */
MULACC_API mulacc_status mulacc_conv(const mulacc_context *context, const mulacc_tensor *x,
                                     const mulacc_tensor *w, const mulacc_tensor *out,
                                     const mulacc_conv_params *params,
                                     const mulacc_epilogue *epilogue,
                                     const mulacc_options *options);
MULACC_API mulacc_status mulacc_conv_query(const mulacc_context *context, const mulacc_tensor *x,
                                           const mulacc_tensor *w, const mulacc_tensor *out,
                                           const mulacc_conv_params *params,
                                           const mulacc_epilogue *epilogue,
                                           const mulacc_options *options, mulacc_choice *choice);

/* The parameters, an algorithm, and a copy of the weights in the order that it reads. A plan holds
 * no pointer of the caller's, and may run on many threads at once. */
typedef struct mulacc_conv_plan mulacc_conv_plan;

/* The plan serves inputs of x's type, or of either 8-bit one, with any batch, sizes and strides. Of
 * `x` only the type and the sizes are used, the sizes only by MULACC_CONV_FAST and _FFT. The flags
 * of `options` stay with the plan. A context with a lower cap than `context` refuses the result. */
MULACC_API mulacc_status mulacc_conv_plan_create(const mulacc_context *context,
                                                 const mulacc_tensor *x, const mulacc_tensor *w,
                                                 const mulacc_conv_params *params,
                                                 const mulacc_options *options,
                                                 mulacc_conv_plan **plan);

/* As mulacc_conv. `options` may have only flags that the plan was made with. */
MULACC_API mulacc_status mulacc_conv_plan_run(const mulacc_context *context,
                                              const mulacc_conv_plan *plan, const mulacc_tensor *x,
                                              const mulacc_tensor *out,
                                              const mulacc_epilogue *epilogue,
                                              const mulacc_options *options);
MULACC_API mulacc_status mulacc_conv_plan_query(const mulacc_context *context,
                                                const mulacc_conv_plan *plan,
                                                const mulacc_tensor *x, const mulacc_tensor *out,
                                                const mulacc_epilogue *epilogue,
                                                const mulacc_options *options,
                                                mulacc_choice *choice);

/* Replaces the weights, with no allocation, by others of the same shape and type that have scales
 * and zero points if those did. This alone changes a plan, which no other call may be using. */
MULACC_API mulacc_status mulacc_conv_plan_repack(const mulacc_context *context,
                                                 mulacc_conv_plan *plan, const mulacc_tensor *w,
                                                 const mulacc_options *options);

/* Copies out exactly the weights that `plan` holds, in no kernel's layout, so that they can make
 * the same plan on any device. The outputs have any strides, and share no memory.
 *
 *   codes   the shape and type of the plan's `w`, or f32 for tf32. Its quantization is not used
 *   scale   f32 if `w` had scales, else NULL
 *   zero    s32 if it had zero points, else NULL
 *
 * The last two have w's shape, with each axis but the output channels' cut to at most 1. With
 * MULACC_ROUND_TO_TF32 the weights may come back rounded. A plan of Winograd's method or the FFT
 * keeps only a rounded transform of its weights, and is refused. */
MULACC_API mulacc_status mulacc_conv_plan_export(
    const mulacc_context *context, const mulacc_conv_plan *plan, const mulacc_tensor *codes,
    const mulacc_tensor *scale, const mulacc_tensor *zero, const mulacc_options *options);

/* The bytes of memory that `plan` holds. NULL gives 0. */
MULACC_API uint64_t mulacc_conv_plan_bytes(const mulacc_conv_plan *plan);

/* Does nothing for NULL. */
MULACC_API void mulacc_conv_plan_destroy(mulacc_conv_plan *plan);

/* dw = epilogue(the gradient of w), where `dy` is the gradient of the output that `x` gave.
 *
 * All three are floats. The algorithm must be MULACC_CONV_DEFAULT or MULACC_CONV_FAST. The
 * epilogue's terms broadcast against `dw` as NumPy's arrays do; a beta of 1 accumulates. */
MULACC_API mulacc_status mulacc_conv_filter_gradient(
    const mulacc_context *context, const mulacc_tensor *x, const mulacc_tensor *dy,
    const mulacc_tensor *dw, const mulacc_conv_params *params, const mulacc_epilogue *epilogue,
    const mulacc_options *options);
MULACC_API mulacc_status mulacc_conv_filter_gradient_query(
    const mulacc_context *context, const mulacc_tensor *x, const mulacc_tensor *dy,
    const mulacc_tensor *dw, const mulacc_conv_params *params, const mulacc_epilogue *epilogue,
    const mulacc_options *options, mulacc_choice *choice);

/* The vector dbias = epilogue(the sums of `dy` over all but its channels). */
MULACC_API mulacc_status mulacc_conv_bias_gradient(const mulacc_context *context,
                                                   const mulacc_tensor *dy,
                                                   const mulacc_tensor *dbias,
                                                   const mulacc_epilogue *epilogue,
                                                   const mulacc_options *options);
MULACC_API mulacc_status mulacc_conv_bias_gradient_query(
    const mulacc_context *context, const mulacc_tensor *dy, const mulacc_tensor *dbias,
    const mulacc_epilogue *epilogue, const mulacc_options *options, mulacc_choice *choice);

#ifdef __cplusplus
}
#endif
#endif
