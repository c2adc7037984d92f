/* Batch norm, its gradient and its folding: reductions, a little arithmetic for each channel in
 * f64, and a map. A channel whose numbers do not suit f32 takes the careful path instead. */
#include <math.h>
#include <string.h>

#include "nn/axes.h"
#include "nn/call.h"
#include "nn/elementwise/elementwise.h"
#include "nn/f64_fallback.h"

/* The parameters come last among a call's operands, in this order. */
enum parameter { GAMMA, BETA, MEAN, VARIANCE, PARAMETERS };

/* Vectors of f32 with an element for each channel. They start with the parameters. MIDDLE + REST is
 * the mean that normalises, and SPREAD the variance. */
enum { MIDDLE = PARAMETERS, REST, SPREAD, SUM, PRODUCT, FACTOR, SHIFT, GAIN, VECTORS };

struct norm {
    struct nn_call call;
    struct scratch scratch;
    mulacc_batch_norm_params params;
    mulacc_tensor shape; /* of a vector */
    int64_t channels, count;
    float *partial, *v[VECTORS];
    bool *careful;                 /* for each channel */
    struct groups groups;          /* set only if some channel is careful */
    mulacc_tensor tensor[VECTORS]; /* each broadcasts along the channels of x */
};

static mulacc_status begin(const char *name, const mulacc_context *context,
                           const mulacc_batch_norm_params *given, const mulacc_options *options,
                           const struct operand *x, int axis, struct operand operand[PARAMETERS],
                           struct norm *n) {
    TRY(mla_nn_begin(name, context, options, &n->call));
    mulacc_batch_norm_params *p = &n->params;
    *p = (mulacc_batch_norm_params)MULACC_BATCH_NORM_PARAMS_INIT;
    TRY(mla_read_struct("params", given, p, sizeof *p));
    if (x->tensor->rank <= axis)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "%s has the shape %s, which lacks the channels on axis %d", x->name,
                    mla_shape_text(x->tensor).text, axis);
    if (p->training != 0 && p->training != 1)
        return FAIL(MULACC_ERROR_ARGUMENT, "training is %d; it must be 0 or 1", p->training);
    if (!isfinite(p->eps) || p->eps < 0)
        return FAIL(MULACC_ERROR_ARGUMENT, "eps is %g; it must be finite and not negative", p->eps);
    if (!isgreaterequal(p->momentum, 0) || p->momentum > 1)
        return FAIL(MULACC_ERROR_ARGUMENT, "momentum is %g; it must be from 0 to 1", p->momentum);
    if (!p->training && (!p->mean || !p->variance))
        return FAIL(MULACC_ERROR_ARGUMENT, "%s is missing; only training can do without it",
                    p->mean ? "variance" : "mean");
    n->channels = x->tensor->size[axis];
    n->shape = mulacc_vector(NULL, MULACC_F32, n->channels);
    static const char *const names[] = {"weight", "bias", "mean", "variance"};
    const mulacc_tensor *const tensors[] = {p->weight, p->bias, p->mean, p->variance};
    for (int i = 0; i < PARAMETERS; i++) {
        TRY(mla_nn_check_optional(names[i], tensors[i], &operand[i]));
        TRY(mla_nn_check_shape(&operand[i], &n->shape));
    }
    n->count = !is_empty(x);
    for (int i = 0; i < x->tensor->rank; i++)
        n->count *= i == axis ? 1 : x->tensor->size[i];
    if (p->training && n->count == 1)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "%s has the shape %s; training needs more than one element a channel", x->name,
                    mla_shape_text(x->tensor).text);
    return MULACC_OK;
}

static void read_vector(const struct norm *n, const mulacc_tensor *t, float absent, float *to) {
    const mulacc_tensor scalar = scalar_of(&absent);
    t = t ? t : &scalar;
    n->call.kernel->read(&(struct line){.stride = broadcast_stride(t, 0), .type = t->type}, t->data,
                         n->channels, to);
}

static void write_vector(const struct norm *n, const float *from, const mulacc_tensor *t) {
    if (t)
        n->call.kernel->write(from, n->channels,
                              &(struct line){.stride = broadcast_stride(t, 0), .type = t->type},
                              t->data);
}

/* Makes the vectors, for at least one channel on this axis of a tensor of this rank. */
static mulacc_status load(struct norm *n, const struct operand operand[PARAMETERS], int rank,
                          int axis) {
    const int64_t pitch = round_up(n->channels, PACKET);
    if (pitch > INT64_MAX / 128)
        return FAIL(MULACC_ERROR_MEMORY, "no memory for %lld channels", (long long)n->channels);
    const int64_t float_bytes = PARTIAL_BYTES + VECTORS * pitch * (int64_t)sizeof(float);
    n->scratch =
        (struct scratch){.threads = 1, .shared_bytes = round_up(float_bytes + pitch, CACHE_LINE)};
    TRY(mla_acquire_scratch(n->call.context, &n->scratch, NULL));
    n->partial = (float *)n->scratch.shared;
    n->careful = (bool *)((char *)n->partial + float_bytes);
    for (int i = 0; i < VECTORS; i++) {
        n->v[i] = n->partial + PARTIAL_BYTES / sizeof(float) + i * pitch;
        n->tensor[i] =
            (mulacc_tensor){n->v[i], MULACC_F32, rank, NULL, {1, 1, 1, 1, 1, 1, 1, 1}, {0}};
        n->tensor[i].size[axis] = n->channels;
        n->tensor[i].stride[axis] = 1;
        read_vector(n,
                    i < PARAMETERS ? operand[i].tensor
                    : i == MIDDLE  ? operand[MEAN].tensor
                                   : NULL,
                    i == GAMMA ? 1 : 0, n->v[i]);
    }
    return MULACC_OK;
}

static void sum_moments(struct norm *n, const mulacc_tensor *x, const mulacc_tensor *y) {
    const mulacc_tensor *t = n->tensor;
    (void)mla_nn_reduce(&n->call, (slots){&t[SUM], x, y, &t[MIDDLE], [EXTRA] = &t[PRODUCT]},
                        REDUCE_MOMENTS, n->partial);
}

/* Whether |x| is from `least` up to `most`, which a NaN is not. It takes one comparison of bits. */
INLINE bool has_size(float x, float least, float most) {
    const union {
        float value;
        uint32_t bits;
    } size = {fabsf(x)}, low = {least}, high = {most};
    return size.bits - low.bits < high.bits - low.bits;
}

/* Whether x leaves room in f32 for products, and for sums of what underflows. */
INLINE bool is_moderate(float x) { return has_size(x, 0x1p-100F, 0x1p100F) || x == 0; }

/* Sets FACTOR to 1 / sqrt(variance + eps), and marks the careful channels. In training it also sets
 * MIDDLE, SPREAD, and REST to what rounding a large mean to f32 has lost. */
static void find_statistics(struct norm *n, const mulacc_tensor *x) {
    float *const *v = n->v;
    const double count = (double)n->count;
    if (n->params.training) {
        (void)mla_nn_reduce(&n->call, (slots){&n->tensor[MIDDLE], x}, MULACC_REDUCE_MEAN,
                            n->partial);
        sum_moments(n, x, NULL);
    }
    for (int64_t c = 0; c < n->channels; c++) {
        double variance = v[VARIANCE][c];
        if (n->params.training) {
            const double rest = v[SUM][c] / count;
            variance = v[PRODUCT][c] / count - rest * rest;
            variance = isless(variance, 0) ? 0 : variance;
            v[REST][c] = (float)rest;
            v[SPREAD][c] = (float)variance;
        }
        const float factor = v[FACTOR][c] = (float)(1 / sqrt(variance + n->params.eps));
        /* Squares have overflowed or underflowed, the variance has mostly cancelled, or elements
         * may overflow as they are centred and weighted. */
        n->careful[c] =
            !(has_size(factor, 0x1p-25F, 0x1p25F) && has_size(v[REST][c] * factor, 0, 1) &&
              has_size(v[MIDDLE][c], 0, 0x1p100F) && is_moderate(v[GAMMA][c]));
    }
}

static void move_running_statistics(const struct norm *n, int64_t c, double mean, double variance) {
    const double count = (double)n->count, momentum = n->params.momentum;
    float *const *v = n->v;
    v[MEAN][c] = (float)((1 - momentum) * v[MEAN][c] + momentum * mean);
    v[VARIANCE][c] =
        (float)((1 - momentum) * v[VARIANCE][c] + momentum * variance * count / (count - 1));
}

/* The whole of the forward pass for a channel, or of the gradient if there is a Y. */
static void run_carefully(const struct norm *n, int64_t c) {
    struct group g = mla_nn_group_at(n->call.kernel, &n->groups, c);
    float *const *v = n->v;
    const bool training = n->params.training;
    const double count = (double)n->count;
    const double mean = training ? mla_nn_careful_sum(&g, X) / count : v[MEAN][c];
    const double variance =
        training ? mla_nn_careful_moment(&g, mean, false) / count : v[VARIANCE][c];
    const double factor = 1 / sqrt(variance + n->params.eps), gain = factor * v[GAMMA][c];
    if (!g.line[Y].data) {
        if (training)
            move_running_statistics(n, c, mean, variance);
        mla_nn_careful_map(&g, (struct affine_map){mean, gain, v[BETA][c], 0});
        return;
    }
    const double dbias = mla_nn_careful_sum(&g, Y);
    const double dweight = mla_nn_careful_moment(&g, mean, true) * factor;
    v[SUM][c] = (float)dbias;
    v[PRODUCT][c] = (float)dweight;
    if (!training)
        g.line[X].data = NULL;
    mla_nn_careful_map(&g, (struct affine_map){mean, -gain * factor * dweight / count,
                                               training ? -gain * dbias / count : 0, gain});
}

static void careful_channels(const void *argument, struct range channels, void *memory) {
    (void)memory;
    const struct norm *n = argument;
    for (int64_t c = channels.begin; c < channels.end; c++)
        if (n->careful[c])
            run_carefully(n, c);
}

static void map_channels(struct norm *n, const slots tensor, struct range channels,
                         struct elementwise_problem *map) {
    mulacc_tensor view[SLOTS];
    slots part = {0};
    for (int slot = 0; slot < SLOTS; slot++) {
        if (!tensor[slot])
            continue;
        view[slot] = *tensor[slot];
        view[slot].data = (char *)view[slot].data + channels.begin * stride_of(tensor[slot], 1);
        view[slot].size[1] = channels.end - channels.begin;
        part[slot] = &view[slot];
    }
    mla_nn_elementwise(&n->call, part, map);
}

/* Applies the map to each run of channels between the careful ones, and then computes those from
 * `operands`: the output, x, and for a gradient dy. */
static void finish_channels(struct norm *n, const slots operands, const slots tensor,
                            struct elementwise_problem *map) {
    if (LIKELY(!memchr(n->careful, true, n->channels))) {
        mla_nn_elementwise(&n->call, tensor, map);
        return;
    }
    for (int64_t c = 0, first = 0; c <= n->channels; c++) {
        if (c < n->channels && !n->careful[c])
            continue;
        if (first < c)
            map_channels(n, tensor, (struct range){first, c}, map);
        first = c + 1;
    }
    mla_nn_groups(operands, ~(1U << (operands[X]->rank - 2)),
                  n->call.reproducible ? LOGICAL_UNMERGED : BY_STRIDE, &n->groups);
    (void)mla_nn_share(&n->call, n->channels, n->count, 0, careful_channels, n);
}

mulacc_status mulacc_batch_norm(const mulacc_context *context, const mulacc_tensor *x,
                                const mulacc_tensor *out, const mulacc_batch_norm_params *params,
                                const mulacc_options *options) {
    struct norm n;
    struct operand operand[2 + PARAMETERS], *parameter = operand + 2;
    TRY(mla_nn_check_float("x", x, &operand[X]));
    TRY(mla_nn_check_float("out", out, &operand[OUTPUT]));
    TRY(begin("batch_norm", context, params, options, &operand[X], 1, parameter, &n));
    TRY(mla_nn_check_shape(&operand[OUTPUT], x));
    TRY(mla_nn_check_apart(operand, COUNT(operand), 1, 1));
    const struct operand moved[] = {parameter[MEAN], parameter[VARIANCE], operand[X],
                                    parameter[GAMMA], parameter[BETA]};
    TRY(mla_nn_check_apart(moved, COUNT(moved), n.params.training ? 2 : 0, 0));
    if (!n.count)
        return mla_nn_end(&n.call, x);
    TRY(load(&n, parameter, x->rank, 1));
    find_statistics(&n, x);
    for (int64_t c = 0; c < n.channels; c++) {
        n.v[FACTOR][c] *= n.v[GAMMA][c];
        n.v[SHIFT][c] = n.v[BETA][c] - n.v[REST][c] * n.v[FACTOR][c];
    }
    if (n.params.training && (n.params.mean || n.params.variance))
        for (int64_t c = 0; c < n.channels; c++)
            if (!n.careful[c])
                move_running_statistics(&n, c, (double)n.v[MIDDLE][c] + n.v[REST][c],
                                        n.v[SPREAD][c]);
    const mulacc_tensor *t = n.tensor;
    finish_channels(&n, (slots){out, x}, (slots){out, x, NULL, &t[MIDDLE], &t[FACTOR], &t[SHIFT]},
                    &(struct elementwise_problem){.op = OP_AFFINE});
    for (int i = MEAN; n.params.training && i <= VARIANCE; i++)
        write_vector(&n, n.v[i], parameter[i].tensor);
    mla_release_scratch(&n.scratch);
    return mla_nn_end(&n.call, x);
}

/* Leaves the weight's gradient in PRODUCT, and the bias's in SUM. */
static void find_gradients(struct norm *n, const mulacc_tensor *x, const mulacc_tensor *dy,
                           const mulacc_tensor *dx) {
    float *const *v = n->v;
    find_statistics(n, x);
    sum_moments(n, x, dy);
    for (int64_t c = 0; c < n->channels; c++) {
        const double factor = v[FACTOR][c], gain = factor * v[GAMMA][c];
        const double dweight = (v[PRODUCT][c] - (double)v[REST][c] * v[SUM][c]) * factor;
        const double slope = -gain * factor * dweight / (double)n->count;
        n->careful[c] |= !(is_moderate(v[SUM][c]) && is_moderate(v[PRODUCT][c]) &&
                           (slope == 0 || has_size((float)slope, 0x1p-100F, 0x1p100F)));
        v[PRODUCT][c] = (float)dweight;
        v[GAIN][c] = (float)gain;
        v[FACTOR][c] = (float)slope;
        v[SHIFT][c] = (float)(-gain * v[SUM][c] / (double)n->count - v[REST][c] * slope);
    }
    const mulacc_tensor *t = n->tensor;
    if (n->params.training)
        finish_channels(n, (slots){dx, x, dy},
                        (slots){dx, x, dy, &t[MIDDLE], &t[FACTOR], &t[SHIFT], &t[GAIN]},
                        &(struct elementwise_problem){.op = OP_AFFINE_PLUS_Y});
    else
        finish_channels(n, (slots){dx, x, dy}, (slots){dx, dy, &t[GAIN]},
                        &(struct elementwise_problem){.op = OP_MULTIPLY});
}

mulacc_status mulacc_batch_norm_gradient(const mulacc_context *context, const mulacc_tensor *x,
                                         const mulacc_tensor *dy, const mulacc_tensor *dx,
                                         const mulacc_tensor *dweight, const mulacc_tensor *dbias,
                                         const mulacc_batch_norm_params *params,
                                         const mulacc_options *options) {
    enum { DX, DWEIGHT, DBIAS, INPUT, DY, OWN };
    struct norm n;
    struct operand operand[OWN + PARAMETERS];
    TRY(mla_nn_check_float("x", x, &operand[INPUT]));
    TRY(mla_nn_check_float("dy", dy, &operand[DY]));
    TRY(mla_nn_check_float("dx", dx, &operand[DX]));
    TRY(mla_nn_check_optional("dweight", dweight, &operand[DWEIGHT]));
    TRY(mla_nn_check_optional("dbias", dbias, &operand[DBIAS]));
    TRY(begin("batch_norm_gradient", context, params, options, &operand[INPUT], 1, operand + OWN,
              &n));
    for (int i = 0; i < OWN; i++)
        TRY(mla_nn_check_shape(&operand[i], i == DWEIGHT || i == DBIAS ? &n.shape : x));
    TRY(mla_nn_check_apart(operand, COUNT(operand), 3, 2));
    if (n.channels) {
        TRY(load(&n, operand + OWN, x->rank, 1));
        if (n.count)
            find_gradients(&n, x, dy, dx);
        write_vector(&n, n.v[PRODUCT], dweight);
        write_vector(&n, n.v[SUM], dbias);
        mla_release_scratch(&n.scratch);
    }
    return mla_nn_end(&n.call, x);
}

mulacc_status mulacc_fold_batch_norm(const mulacc_context *context, const mulacc_tensor *w,
                                     const mulacc_tensor *bias, const mulacc_tensor *w_out,
                                     const mulacc_tensor *bias_out,
                                     const mulacc_batch_norm_params *params,
                                     const mulacc_options *options) {
    enum { NEW_W, NEW_BIAS, OLD_W, OLD_BIAS, OWN };
    struct norm n;
    struct operand operand[OWN + PARAMETERS];
    TRY(mla_nn_check_float("w", w, &operand[OLD_W]));
    TRY(mla_nn_check_optional("the layer's bias", bias, &operand[OLD_BIAS]));
    TRY(mla_nn_check_float("w_out", w_out, &operand[NEW_W]));
    TRY(mla_nn_check_float("bias_out", bias_out, &operand[NEW_BIAS]));
    TRY(begin("fold_batch_norm", context, params, options, &operand[OLD_W], 0, operand + OWN, &n));
    if (n.params.training)
        return FAIL(MULACC_ERROR_ARGUMENT, "training is 1; only fixed statistics can be folded");
    for (int i = 0; i < OWN; i++)
        TRY(mla_nn_check_shape(&operand[i], i == NEW_W || i == OLD_W ? w : &n.shape));
    TRY(mla_nn_check_apart(operand, COUNT(operand), 1, 2));
    TRY(mla_check_disjoint(&operand[NEW_BIAS], &operand[OLD_W]));
    TRY(mla_nn_check_apart(operand + NEW_BIAS, COUNT(operand) - 1, 1, 2));
    if (n.channels) {
        TRY(load(&n, operand + OWN, w->rank, 0));
        find_statistics(&n, w);
        read_vector(&n, bias, 0, n.v[SHIFT]);
        for (int64_t c = 0; c < n.channels; c++) {
            n.v[FACTOR][c] *= n.v[GAMMA][c];
            n.v[SHIFT][c] =
                (float)(((double)n.v[SHIFT][c] - n.v[MEAN][c]) * n.v[FACTOR][c] + n.v[BETA][c]);
        }
        if (n.count)
            mla_nn_elementwise(&n.call, (slots){w_out, w, &n.tensor[FACTOR]},
                               &(struct elementwise_problem){.op = OP_MULTIPLY});
        write_vector(&n, n.v[SHIFT], bias_out);
        mla_release_scratch(&n.scratch);
    }
    return mla_nn_end(&n.call, w);
}
