/* The operators that a network needs between its products and convolutions.
 *
 * Unless an operator says otherwise:
 *
 *   - Each operand is f32, bf16 or f16, whatever the others are. The arithmetic is f32, and a
 *     result is rounded once.
 *   - Indices are s32 or s64, and an axis may count from the end, where -1 is the last.
 *   - An output shares no memory with another operand. One that may be "in place" may also be
 *     exactly an input.
 *   - `context`, `params` and `options` may be NULL. The workspace is not used.
 *
 * Every operator takes MULACC_REPRODUCIBLE. A GPU has them all, but refuses by name the options
 * that are said to be the CPU's. training.h has more gradients. */
#ifndef MULACC_NN_H
#define MULACC_NN_H

#include "epilogue.h"
#include "runtime.h"
#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Element by element. The inputs broadcast to the output, which may be in place. ---- */

typedef int32_t mulacc_unary_function;
enum { MULACC_EXP = 64, MULACC_LOG = 65, MULACC_SQRT = 66 };

MULACC_API mulacc_status mulacc_unary(const mulacc_context *context, mulacc_unary_function function,
                                      const mulacc_tensor *x, const mulacc_tensor *out,
                                      const mulacc_options *options);

/* The maximum and the minimum are NaN if either input is. */
typedef int32_t mulacc_binary_function;
enum {
    MULACC_ADD = 128,
    MULACC_SUBTRACT = 129,
    MULACC_MULTIPLY = 130,
    MULACC_DIVIDE = 131,
    MULACC_MAXIMUM = 132,
    MULACC_MINIMUM = 133
};

MULACC_API mulacc_status mulacc_binary(const mulacc_context *context,
                                       mulacc_binary_function function, const mulacc_tensor *a,
                                       const mulacc_tensor *b, const mulacc_tensor *out,
                                       const mulacc_options *options);

/* out = activation(x), with the bits that an epilogue gives; on a GPU, a 16-bit GELU or SiLU may be
 * one place from those. `clamp` is {min, max} for MULACC_CLAMP, and otherwise NULL. */
MULACC_API mulacc_status mulacc_activate(const mulacc_context *context,
                                         mulacc_activation activation, const double *clamp,
                                         const mulacc_tensor *x, const mulacc_tensor *out,
                                         const mulacc_options *options);

/* dx = dy * activation'(x). The slope of ReLU and of a clamp is 0 at their corners, so for those
 * two `x` may also be the activation's output. */
MULACC_API mulacc_status mulacc_activate_gradient(const mulacc_context *context,
                                                  mulacc_activation activation, const double *clamp,
                                                  const mulacc_tensor *x, const mulacc_tensor *dy,
                                                  const mulacc_tensor *dx,
                                                  const mulacc_options *options);

/* ---- Reducing and selecting ---- */

/* NaN counts as both the greatest and the least. Of equal elements, the first wins. */
typedef int32_t mulacc_reduction;
enum {
    MULACC_REDUCE_SUM = 192,
    MULACC_REDUCE_MEAN = 193,
    MULACC_REDUCE_MAX = 194,
    MULACC_REDUCE_MIN = 195,
    MULACC_REDUCE_ARGMAX = 196, /* these give row-major indices over those axes, below 2^31 */
    MULACC_REDUCE_ARGMIN = 197
};

/* `out` has the shape of `x`, but for the size 1 on each axis to reduce. The sum of no elements is
 * 0, and the other reductions refuse them. */
MULACC_API mulacc_status mulacc_reduce(const mulacc_context *context, mulacc_reduction reduction,
                                       const mulacc_tensor *x, const mulacc_tensor *out,
                                       const mulacc_options *options);

enum { MULACC_MAX_TOP_K = 1 << 20 };

/* With `largest` 1, the k greatest elements along an axis, the greatest first; with 0, the k least.
 * NaN is greater than any number, and equal elements keep their order. Both outputs have the shape
 * of `x`, but for the size k on that axis, whose size in `x` is below 2^31. */
MULACC_API mulacc_status mulacc_top_k(const mulacc_context *context, const mulacc_tensor *x,
                                      int32_t axis, int32_t largest, const mulacc_tensor *values,
                                      const mulacc_tensor *indices, const mulacc_options *options);

/* out[a..., i..., b...] = x[a..., indices[i...], b...], where a... are the axes before `axis`.
 * A negative index counts from the end. */
MULACC_API mulacc_status mulacc_gather(const mulacc_context *context, const mulacc_tensor *x,
                                       int32_t axis, const mulacc_tensor *indices,
                                       const mulacc_tensor *out, const mulacc_options *options);

/* out[a..., indices[i], b...] = x[a..., i, b...], as when appending to a cache. `indices` is a
 * vector. Of equal indices the last wins, and the rest of `out` stays as it is. */
MULACC_API mulacc_status mulacc_scatter(const mulacc_context *context, const mulacc_tensor *x,
                                        int32_t axis, const mulacc_tensor *indices,
                                        const mulacc_tensor *out, const mulacc_options *options);

/* ---- Softmax and norms. `out` has the shape of `x`, and may be in place. ---- */

/* A row that is all -infinity, or that holds +infinity or NaN, becomes NaN. */
MULACC_API mulacc_status mulacc_softmax(const mulacc_context *context, const mulacc_tensor *x,
                                        int32_t axis, const mulacc_tensor *out,
                                        const mulacc_options *options);
MULACC_API mulacc_status mulacc_log_softmax(const mulacc_context *context, const mulacc_tensor *x,
                                            int32_t axis, const mulacc_tensor *out,
                                            const mulacc_options *options);

typedef struct mulacc_cross_entropy_params {
    uint32_t struct_size;
    int32_t axis; /* of the classes */
    double dx_scale;

    /* The rest is the CPU's, and has the meaning that it has in PyTorch. */

    /* NULL, or a vector that multiplies each class's part of a loss. */
    const mulacc_tensor *class_weights;

    /* From 0 to 1: the share of the target that is spread evenly over all the classes. */
    double label_smoothing;

    /* With `ignores` 1, the label `ignore_index` gets zeros for its loss and its gradient. It need
     * not be a class. */
    int64_t ignore_index;
    int32_t ignores;

    /* 1: the losses and `dx` are divided by the sum of the weights of the labels that are not
     * ignored, so that the losses add up to their mean. If that sum is 0, they are zeros. */
    int32_t averages;

    /* NULL, or the gradient of `loss`, to which it broadcasts. It multiplies `dx`. */
    const mulacc_tensor *dloss;
} mulacc_cross_entropy_params;

#define MULACC_CROSS_ENTROPY_PARAMS_INIT                                                           \
    { sizeof(mulacc_cross_entropy_params), -1, 1.0, NULL, 0.0, 0, 0, 0, NULL }

/* loss = -log_softmax(x)[label] and dx = dx_scale * (softmax(x) - one_hot(label)) along `axis`.
 * `labels` and `loss` have the shape of `x` without that axis. `dx` may be NULL, or in place. */
MULACC_API mulacc_status mulacc_cross_entropy(const mulacc_context *context, const mulacc_tensor *x,
                                              const mulacc_tensor *labels,
                                              const mulacc_tensor *loss, const mulacc_tensor *dx,
                                              const mulacc_cross_entropy_params *params,
                                              const mulacc_options *options);

typedef struct mulacc_norm_params {
    uint32_t struct_size;
    int32_t axis;                       /* the statistics are over this axis and all after it */
    double eps;                         /* added to the variance; finite and not negative */
    const mulacc_tensor *weight, *bias; /* each broadcasts to `x`, or is NULL */
} mulacc_norm_params;

#define MULACC_NORM_PARAMS_INIT                                                                    \
    { sizeof(mulacc_norm_params), -1, 1e-5, NULL, NULL }

/* out = (x - mean) / sqrt(variance + eps) * weight + bias */
MULACC_API mulacc_status mulacc_layer_norm(const mulacc_context *context, const mulacc_tensor *x,
                                           const mulacc_tensor *out,
                                           const mulacc_norm_params *params,
                                           const mulacc_options *options);

/* out = x / sqrt(mean(x^2) + eps) * weight + bias */
MULACC_API mulacc_status mulacc_rms_norm(const mulacc_context *context, const mulacc_tensor *x,
                                         const mulacc_tensor *out, const mulacc_norm_params *params,
                                         const mulacc_options *options);

/* sum = x + residual, and out = the norm of `sum`, in one pass over memory. Both have the bits that
 * mulacc_binary and then the norm give. `residual` broadcasts to `x`, whose shape the outputs have.
 * Each output may be exactly `x` or `residual`, but not the other output. */
MULACC_API mulacc_status mulacc_add_layer_norm(const mulacc_context *context,
                                               const mulacc_tensor *x,
                                               const mulacc_tensor *residual,
                                               const mulacc_tensor *out, const mulacc_tensor *sum,
                                               const mulacc_norm_params *params,
                                               const mulacc_options *options);
MULACC_API mulacc_status mulacc_add_rms_norm(const mulacc_context *context, const mulacc_tensor *x,
                                             const mulacc_tensor *residual,
                                             const mulacc_tensor *out, const mulacc_tensor *sum,
                                             const mulacc_norm_params *params,
                                             const mulacc_options *options);

/* Each tensor is a vector with an element for each channel. */
typedef struct mulacc_batch_norm_params {
    uint32_t struct_size;

    /* 0: normalise by `mean` and `variance`. 1: normalise by the batch's own statistics. Then
     * `mean` and `variance` may be NULL; if not, mulacc_batch_norm moves them the fraction
     * `momentum` of the way to the batch's mean and unbiased variance. */
    int32_t training;
    double eps, momentum;
    const mulacc_tensor *weight, *bias; /* each may be NULL */
    const mulacc_tensor *mean, *variance;
} mulacc_batch_norm_params;

#define MULACC_BATCH_NORM_PARAMS_INIT                                                              \
    { sizeof(mulacc_batch_norm_params), 0, 1e-5, 0.1, NULL, NULL, NULL, NULL }

/* As mulacc_layer_norm, with statistics for each channel of x[batch, channels, ...]. */
MULACC_API mulacc_status mulacc_batch_norm(const mulacc_context *context, const mulacc_tensor *x,
                                           const mulacc_tensor *out,
                                           const mulacc_batch_norm_params *params,
                                           const mulacc_options *options);

/* `dx` may be in place. `dweight` and `dbias` may be NULL. */
MULACC_API mulacc_status mulacc_batch_norm_gradient(
    const mulacc_context *context, const mulacc_tensor *x, const mulacc_tensor *dy,
    const mulacc_tensor *dx, const mulacc_tensor *dweight, const mulacc_tensor *dbias,
    const mulacc_batch_norm_params *params, const mulacc_options *options);

/* The weights and the bias of one layer that does the work of a convolution followed by a batch
 * norm that is not training. The first axis of `w` is the output channels. `bias` may be NULL, and
 * each output may be in place. */
MULACC_API mulacc_status mulacc_fold_batch_norm(const mulacc_context *context,
                                                const mulacc_tensor *w, const mulacc_tensor *bias,
                                                const mulacc_tensor *w_out,
                                                const mulacc_tensor *bias_out,
                                                const mulacc_batch_norm_params *params,
                                                const mulacc_options *options);

/* ---- Pooling, of [batch, channels, size...] with one to three sizes ---- */

typedef int32_t mulacc_pooling;
enum {
    MULACC_POOL_MAX = 0,           /* NaN if the window holds one */
    MULACC_POOL_AVERAGE = 1,       /* of the window's elements of `x` */
    MULACC_POOL_AVERAGE_PADDED = 2 /* the padding counts too, as zeros */
};

/* Entry i of each array is for axis i + 2 of the tensors. Each is at most MULACC_MAX_CONV_STEP, and
 * a padding is less than the window's extent. Only a maximum may have a dilation. */
typedef struct mulacc_pool_params {
    uint32_t struct_size;
    mulacc_pooling kind;
    int64_t window[3]; /* 0 means all of the axis, so the defaults are global pooling */
    int64_t stride[3]; /* 0 means the window's size */
    int64_t dilation[3], pad_before[3], pad_after[3];
} mulacc_pool_params;

#define MULACC_POOL_PARAMS_INIT                                                                    \
    {                                                                                              \
        sizeof(mulacc_pool_params), 0, {0, 0, 0}, {0, 0, 0}, {1, 1, 1}, {0, 0, 0}, { 0, 0, 0 }     \
    }

/* Writes the output's x->rank sizes. With `round_up`, they count a last window that passes the end
 * of the padding, if it starts before the end of `x`. Either size suits mulacc_pool. */
MULACC_API mulacc_status mulacc_pool_output_size(const mulacc_tensor *x,
                                                 const mulacc_pool_params *params, int32_t round_up,
                                                 int64_t *size);

/* `x` and `out` may also be s8 or u8, each with one scale and one zero point.
 *
 * `indices` is NULL, or for a maximum an s32 tensor with the shape of `out`. It gets the row-major
 * position of each maximum within its channel: the first one, if there are several. */
MULACC_API mulacc_status mulacc_pool(const mulacc_context *context, const mulacc_tensor *x,
                                     const mulacc_tensor *out, const mulacc_tensor *indices,
                                     const mulacc_pool_params *params,
                                     const mulacc_options *options);

/* `dx` has the shape of `x`. A maximum needs the `indices` that mulacc_pool gave. */
MULACC_API mulacc_status mulacc_pool_gradient(const mulacc_context *context,
                                              const mulacc_tensor *dy, const mulacc_tensor *indices,
                                              const mulacc_tensor *dx,
                                              const mulacc_pool_params *params,
                                              const mulacc_options *options);

/* ---- Attention ---- */

enum { MULACC_MAX_ATTENTION_WIDTH = 2048 };

typedef struct mulacc_attention_params {
    uint32_t struct_size;
    int32_t causal; /* 1: the last query sees every key, and each one before it one key fewer */
    double scale;   /* 0 means 1 / sqrt(width) */

    /* NULL, or it broadcasts to [batch, heads, queries, keys]. A float mask is added to the scores,
     * and hides a key with -infinity. A u8 mask hides a key with 0. */
    const mulacc_tensor *mask;

    /* NULL, or indices that broadcast to [batch]: how many of the keys are in use. The other keys
     * and values are never read, so the same arguments serve a cache as it fills. */
    const mulacc_tensor *key_count;

    /* 0, or a query sees only the keys that are fewer than this many places from its own. The last
     * query has the place of the last key in use. So with `causal` it sees `window` keys. */
    int32_t window;

    /* 1: if q, k and v are bf16, the softmax's weights may be rounded to bf16, so that the second
     * product can use bf16 instructions too. It adds an error of at most 2^-8 max |v|. */
    int32_t round_weights;

    /* 0, or from 1e-30 to 1e30: a score s becomes soft_cap * tanh(s / soft_cap) before the mask. */
    double soft_cap;

    /* A ragged batch. Each is NULL, or batch + 1 indices that never decrease. With `query_start`,
     * the first axis of q and out has the size 1, and item i has the queries from query_start[i] up
     * to query_start[i + 1]. Queries of no item get zeros. `key_start` does the same for k and v,
     * and `key_count` then counts from there. The mask is indexed as q and k are. */
    const mulacc_tensor *query_start, *key_start;

    /* A paged cache: NULL, or indices [batch or 1, most pages]. k and v are then [pages, key heads,
     * page size, width], and key j of item i is number j % page size in the page page_table[i, j /
     * page size]. Entries are read only for keys that are in use and in some query's window. A
     * GPU may load the rest of such a page, to no effect. It does not go with `key_start`. */
    const mulacc_tensor *page_table;

    /* The CPU's. NULL, or an output with the first three sizes of q, for mulacc_attention_gradient:
     * the logarithm of the sum of exp(score) over the keys that a query sees, or -infinity if it
     * sees none. It is f32, or f64 if q is. */
    const mulacc_tensor *log_sum_exp;
} mulacc_attention_params;

#define MULACC_ATTENTION_PARAMS_INIT                                                               \
    { sizeof(mulacc_attention_params), 0, 0.0, NULL, NULL, 0, 0, 0.0, NULL, NULL, NULL, NULL }

/* out = softmax(scale * q k^T + mask) v, without the scores ever being whole in memory.
 *
 *   q     [batch, heads, queries, width]
 *   k     [batch or 1, key heads, keys, width]
 *   v     [batch or 1, key heads, keys, value width]
 *   out   [batch, heads, queries, value width]
 *
 * Each key head serves heads / key heads adjacent heads. There are fewer than 2^31 keys and
 * queries. A query that sees no key gets zeros. A NaN or an infinity in a hidden key or its value
 * does not reach the result. This operator uses the workspace. Counts, starts and the page table
 * are read and checked by each call, and never by the query.
 *
 * On the CPU all four may be f64, without a page table. The arithmetic then is too, and so may the
 * mask be.
 *
 * k and v may each be s8 with a quantization that has no zero points. Its scales
 * broadcast as usual, and any groups go along the width. Here they may also be f16, and their
 * values are not checked, since a cache's unused part may hold anything. Such a tensor may have its
 * width split in two axes, [groups, 32, 64 or 128], with scales that do not vary along the last and
 * no group_size. That describes blocks that hold their own scale, as GGUF's Q8_0 does: the codes
 * start at byte 2 with the strides (..., 34, 1), and the f16 scales at byte 0 with (..., 17, 0). */
MULACC_API mulacc_status mulacc_attention(const mulacc_context *context, const mulacc_tensor *q,
                                          const mulacc_tensor *k, const mulacc_tensor *v,
                                          const mulacc_tensor *out,
                                          const mulacc_attention_params *params,
                                          const mulacc_options *options);
MULACC_API mulacc_status mulacc_attention_query(const mulacc_context *context,
                                                const mulacc_tensor *q, const mulacc_tensor *k,
                                                const mulacc_tensor *v, const mulacc_tensor *out,
                                                const mulacc_attention_params *params,
                                                const mulacc_options *options,
                                                mulacc_choice *choice);

/* ---- Rotary position embeddings ---- */

/* Which two elements make pair i of p. */
typedef int32_t mulacc_rope_pairing;
enum {
    MULACC_ROPE_HALVES = 0,  /* i and p + i, as in GPT-NeoX and Hugging Face's Llama */
    MULACC_ROPE_ADJACENT = 1 /* 2 i and 2 i + 1, as in GPT-J and GGUF's Llama */
};

typedef struct mulacc_rope_params {
    uint32_t struct_size;
    mulacc_rope_pairing pairing;

    /* Indices that broadcast to [batch, tokens]: each token's row of the tables, which is not
     * negative. NULL means 0, 1, 2 and so on. */
    const mulacc_tensor *positions;
} mulacc_rope_params;

#define MULACC_ROPE_PARAMS_INIT                                                                    \
    { sizeof(mulacc_rope_params), 0, NULL }

/* Turns each pair (u, v) of `x` into (u cos - v sin, v cos + u sin).
 *
 *   x, out           [batch, heads, tokens, width]
 *   cosines, sines   [positions, pairs]
 *
 * The pairs are the first 2 * pairs elements of the width, and any after them are copied. `out` may
 * be in place. All four may also be f64, and the arithmetic then is too. Each product is rounded
 * before the sum, so every CPU and GPU gives the same bits. */
MULACC_API mulacc_status mulacc_rope(const mulacc_context *context, const mulacc_tensor *x,
                                     const mulacc_tensor *cosines, const mulacc_tensor *sines,
                                     const mulacc_tensor *out, const mulacc_rope_params *params,
                                     const mulacc_options *options);

/* ---- Random numbers ---- */

/* A place in the output of Philox4x32-10 (Salmon and others, SC 2011). Element i of a tensor, in
 * row-major order, comes from word i % 4 of the block whose key is `seed` and whose counter is
 * 2^64 sequence + (offset + i / 4) mod 2^64, each with its least significant word first. So neither
 * the strides nor the threads matter. Add (elements + 3) / 4 to `offset` to go on from there. */
typedef struct mulacc_philox {
    uint64_t seed, sequence, offset;
} mulacc_philox;

typedef int32_t mulacc_distribution;
enum {
    MULACC_RANDOM_BITS = 256,    /* the words themselves, in an s32 `out` */
    MULACC_RANDOM_UNIFORM = 257, /* from a up to but not including b, in 2^24 steps */
    MULACC_RANDOM_NORMAL = 258   /* mean a and standard deviation b, by Box and Muller */
};

MULACC_API mulacc_status mulacc_random(const mulacc_context *context, const mulacc_philox *philox,
                                       mulacc_distribution distribution, double a, double b,
                                       const mulacc_tensor *out, const mulacc_options *options);

/* out = x * 0 with the probability p, and otherwise x / (1 - p). `out` may be in place. The same
 * call on the output's gradient gives that of `x`. */
MULACC_API mulacc_status mulacc_dropout(const mulacc_context *context, const mulacc_philox *philox,
                                        double p, const mulacc_tensor *x, const mulacc_tensor *out,
                                        const mulacc_options *options);

#ifdef __cplusplus
}
#endif
#endif
