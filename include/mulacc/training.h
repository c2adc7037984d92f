/* What training a network needs beside the operators of nn.h, whose rules hold here too.
 *
 * `dy` is the gradient of an operator's result, and `dx` that of its operand `x`. No operator needs
 * the value of an element on the host, so a whole step can be enqueued or captured. Those that have
 * a query use the workspace. For now a GPU refuses them all by name. */
#ifndef MULACC_TRAINING_H
#define MULACC_TRAINING_H

#include "nn.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Attention ---- */

/* The gradients of mulacc_attention, in memory that is linear in the lengths.
 *
 * `q`, `k`, `v`, `out` and `params` are those of that call, with no page table and no s8 operand.
 * `params->log_sum_exp` is read, and without it the call takes a fifth longer.
 *
 *   dy      the shape of `out`
 *   dq      the shape of `q`
 *   dk, dv  those of `k` and `v`, but with the whole batch even if that shares them
 *   dmask   NULL, or [batch, heads, queries, keys], even if the mask broadcasts or is absent
 *
 * Where a gradient has more elements than its operand, mulacc_reduce sums it. Whatever is hidden
 * or not in use gets zeros. A NaN or an infinity spoils only the gradients of the queries and the
 * keys that meet it. With `round_weights`, the gradients of the scores may be rounded to bf16 too.
 */
MULACC_API mulacc_status mulacc_attention_gradient(const mulacc_context *context,
                                                   const mulacc_tensor *q, const mulacc_tensor *k,
                                                   const mulacc_tensor *v, const mulacc_tensor *out,
                                                   const mulacc_tensor *dy, const mulacc_tensor *dq,
                                                   const mulacc_tensor *dk, const mulacc_tensor *dv,
                                                   const mulacc_tensor *dmask,
                                                   const mulacc_attention_params *params,
                                                   const mulacc_options *options);
MULACC_API mulacc_status mulacc_attention_gradient_query(
    const mulacc_context *context, const mulacc_tensor *q, const mulacc_tensor *k,
    const mulacc_tensor *v, const mulacc_tensor *out, const mulacc_tensor *dy,
    const mulacc_tensor *dq, const mulacc_tensor *dk, const mulacc_tensor *dv,
    const mulacc_tensor *dmask, const mulacc_attention_params *params,
    const mulacc_options *options, mulacc_choice *choice);

/* The gradient of mulacc_rope, which turns each pair of `dy` back. `dx` may be in place. */
MULACC_API mulacc_status mulacc_rope_gradient(const mulacc_context *context,
                                              const mulacc_tensor *dy, const mulacc_tensor *cosines,
                                              const mulacc_tensor *sines, const mulacc_tensor *dx,
                                              const mulacc_rope_params *params,
                                              const mulacc_options *options);

/* ---- Gated activations. Every operand has the same shape, and each output may be in place. ----
 */

/* out = activation(gate) * up, as in SwiGLU and GeGLU. A gated epilogue does the same, but does not
 * keep the two operands that the gradient needs. `clamp` is as for mulacc_activate. */
MULACC_API mulacc_status mulacc_activate_gated(const mulacc_context *context,
                                               mulacc_activation activation, const double *clamp,
                                               const mulacc_tensor *gate, const mulacc_tensor *up,
                                               const mulacc_tensor *out,
                                               const mulacc_options *options);

/* dgate = dy * up * activation'(gate) and dup = dy * activation(gate). */
MULACC_API mulacc_status mulacc_activate_gated_gradient(
    const mulacc_context *context, mulacc_activation activation, const double *clamp,
    const mulacc_tensor *gate, const mulacc_tensor *up, const mulacc_tensor *dy,
    const mulacc_tensor *dgate, const mulacc_tensor *dup, const mulacc_options *options);

/* ---- Softmax and norms. `dy` and `dx` have the first operand's shape; `dx` may be in place. ----
 */

/* dx = y * (dy - sum(y * dy)), where `y` is the result of mulacc_softmax. */
MULACC_API mulacc_status mulacc_softmax_gradient(const mulacc_context *context,
                                                 const mulacc_tensor *y, const mulacc_tensor *dy,
                                                 int32_t axis, const mulacc_tensor *dx,
                                                 const mulacc_options *options);

/* dx = dy - exp(y) * sum(dy), where `y` is the result of mulacc_log_softmax. */
MULACC_API mulacc_status mulacc_log_softmax_gradient(const mulacc_context *context,
                                                     const mulacc_tensor *y,
                                                     const mulacc_tensor *dy, int32_t axis,
                                                     const mulacc_tensor *dx,
                                                     const mulacc_options *options);

/* The gradients of mulacc_layer_norm and mulacc_rms_norm, which find the statistics again.
 *
 * `addend` is NULL, or has the shape of `x` and is added to `dx`: it is the gradient that reaches
 * `x` by another way, as along a residual stream. So for mulacc_add_layer_norm, `x` is its `sum`,
 * `addend` the gradient of that, and `dx` the gradient of both its inputs.
 *
 * `dweight` and `dbias` may be NULL. They have the sizes of `x` from `params->axis` on, and are
 * sums over the axes before it. */
MULACC_API mulacc_status mulacc_layer_norm_gradient(
    const mulacc_context *context, const mulacc_tensor *x, const mulacc_tensor *dy,
    const mulacc_tensor *addend, const mulacc_tensor *dx, const mulacc_tensor *dweight,
    const mulacc_tensor *dbias, const mulacc_norm_params *params, const mulacc_options *options);
MULACC_API mulacc_status mulacc_layer_norm_gradient_query(
    const mulacc_context *context, const mulacc_tensor *x, const mulacc_tensor *dy,
    const mulacc_tensor *addend, const mulacc_tensor *dx, const mulacc_tensor *dweight,
    const mulacc_tensor *dbias, const mulacc_norm_params *params, const mulacc_options *options,
    mulacc_choice *choice);
MULACC_API mulacc_status mulacc_rms_norm_gradient(
    const mulacc_context *context, const mulacc_tensor *x, const mulacc_tensor *dy,
    const mulacc_tensor *addend, const mulacc_tensor *dx, const mulacc_tensor *dweight,
    const mulacc_tensor *dbias, const mulacc_norm_params *params, const mulacc_options *options);
MULACC_API mulacc_status mulacc_rms_norm_gradient_query(
    const mulacc_context *context, const mulacc_tensor *x, const mulacc_tensor *dy,
    const mulacc_tensor *addend, const mulacc_tensor *dx, const mulacc_tensor *dweight,
    const mulacc_tensor *dbias, const mulacc_norm_params *params, const mulacc_options *options,
    mulacc_choice *choice);

typedef struct mulacc_group_norm_params {
    uint32_t struct_size;
    int32_t groups;                     /* of adjacent channels; it divides their number */
    double eps;                         /* added to the variance; finite and not negative */
    const mulacc_tensor *weight, *bias; /* each has an element for each channel, or is NULL */
} mulacc_group_norm_params;

#define MULACC_GROUP_NORM_PARAMS_INIT                                                              \
    { sizeof(mulacc_group_norm_params), 1, 1e-5, NULL, NULL }

/* As mulacc_layer_norm, with statistics for each group of each item of x[batch, channels, ...].
 * With a group for each channel it is an instance norm. `out` may be in place. */
MULACC_API mulacc_status mulacc_group_norm(const mulacc_context *context, const mulacc_tensor *x,
                                           const mulacc_tensor *out,
                                           const mulacc_group_norm_params *params,
                                           const mulacc_options *options);
MULACC_API mulacc_status mulacc_group_norm_query(const mulacc_context *context,
                                                 const mulacc_tensor *x, const mulacc_tensor *out,
                                                 const mulacc_group_norm_params *params,
                                                 const mulacc_options *options,
                                                 mulacc_choice *choice);

/* `dweight` and `dbias` have an element for each channel, or are NULL. */
MULACC_API mulacc_status mulacc_group_norm_gradient(
    const mulacc_context *context, const mulacc_tensor *x, const mulacc_tensor *dy,
    const mulacc_tensor *dx, const mulacc_tensor *dweight, const mulacc_tensor *dbias,
    const mulacc_group_norm_params *params, const mulacc_options *options);
MULACC_API mulacc_status mulacc_group_norm_gradient_query(
    const mulacc_context *context, const mulacc_tensor *x, const mulacc_tensor *dy,
    const mulacc_tensor *dx, const mulacc_tensor *dweight, const mulacc_tensor *dbias,
    const mulacc_group_norm_params *params, const mulacc_options *options, mulacc_choice *choice);

/* ---- Embeddings ---- */

/* out[a..., indices[i...], b...] += x[a..., i..., b...], which is the gradient of mulacc_gather.
 * An element's terms are added to it one by one in f32, in the row-major order of the indices, and
 * the result is rounded once. The rest of `out` keeps its values. There are fewer than 2^31
 * indices. */
MULACC_API mulacc_status mulacc_scatter_add(const mulacc_context *context, const mulacc_tensor *x,
                                            int32_t axis, const mulacc_tensor *indices,
                                            const mulacc_tensor *out,
                                            const mulacc_options *options);
MULACC_API mulacc_status mulacc_scatter_add_query(const mulacc_context *context,
                                                  const mulacc_tensor *x, int32_t axis,
                                                  const mulacc_tensor *indices,
                                                  const mulacc_tensor *out,
                                                  const mulacc_options *options,
                                                  mulacc_choice *choice);

/* ---- The optimiser ---- */

/* Each number is finite and not negative, and the betas are below 1. */
typedef struct mulacc_adamw_params {
    uint32_t struct_size;
    int32_t maximize; /* 1: go up the gradients */
    double rate, beta1, beta2, eps, weight_decay;

    /* Each is NULL or has one element, which multiplies the rate or every gradient. They serve
     * schedules, clipping and loss scaling. Unless `gradient_scale` is positive and finite, as it
     * is not if it comes from the norm of gradients that have overflowed, the call writes nothing.
     */
    const mulacc_tensor *rate_scale, *gradient_scale;
} mulacc_adamw_params;

#define MULACC_ADAMW_PARAMS_INIT                                                                   \
    { sizeof(mulacc_adamw_params), 0, 1e-3, 0.9, 0.999, 1e-8, 1e-2, NULL, NULL }

/* One step of AdamW (Loshchilov and Hutter, ICLR 2019), in place and in one pass over memory:
 *
 *   t = t + 1
 *   m = beta1 m + (1 - beta1) g
 *   v = beta2 v + (1 - beta2) g^2
 *   w = (1 - rate weight_decay) w - rate m / (1 - beta1^t) / (sqrt(v / (1 - beta2^t)) + eps)
 *
 * `w`, `g`, `m` and `v` are arrays of `count` tensors: the weights, their gradients, and the two
 * moments, which start as zeros. Tensor i has the same shape in each, and its own type. `copies` is
 * NULL, or another such array that also gets the new weights, as bf16 ones for the next products.
 * `t` is one index or one f32 that counts the steps so far, and starts as 0. */
MULACC_API mulacc_status mulacc_adamw(const mulacc_context *context, int64_t count,
                                      const mulacc_tensor *w, const mulacc_tensor *g,
                                      const mulacc_tensor *m, const mulacc_tensor *v,
                                      const mulacc_tensor *copies, const mulacc_tensor *t,
                                      const mulacc_adamw_params *params,
                                      const mulacc_options *options);
MULACC_API mulacc_status mulacc_adamw_query(const mulacc_context *context, int64_t count,
                                            const mulacc_tensor *w, const mulacc_tensor *g,
                                            const mulacc_tensor *m, const mulacc_tensor *v,
                                            const mulacc_tensor *copies, const mulacc_tensor *t,
                                            const mulacc_adamw_params *params,
                                            const mulacc_options *options, mulacc_choice *choice);

#ifdef __cplusplus
}
#endif
#endif
