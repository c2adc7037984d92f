/* Batch norm, its gradient and its folding. Each is some reductions, a little arithmetic for each
 * channel in f64, and one element-wise pass. A channel whose numbers do not suit f32 is left out of
 * that pass, and computed in f64 from the start. */
#include "nn/norm/batch_norm.h"

#include <math.h>

#include "base/row_major.h"
#include "nn/elementwise/problem.h"
#include "nn/f64_fallback.h"
#include "nn/norm/channels.h"
#include "nn/reduce/problem.h"

struct state {
    struct batch_norm_problem *p;
    float *partial;
    struct channels channels;
    mulacc_tensor tensor[VECTORS]; /* views of its vectors that broadcast against x */
    bool any_needs_f64;
    struct slices slices; /* the channels; it is set only if one needs f64 */
};

/* Without a tensor, every element gets the value `absent`. */
static void read_vector(const struct state *s, const mulacc_tensor *t, float absent, float *to) {
    const mulacc_tensor scalar = scalar_of(&absent);
    t = t ? t : &scalar;
    s->p->call.kernel->read(&(struct line){.stride = broadcast_stride(t, 0), .type = t->type},
                            t->data, s->p->channels, to);
}

static void write_vector(const struct state *s, const float *from, const mulacc_tensor *t) {
    if (t)
        s->p->call.kernel->write(from, s->p->channels,
                                 &(struct line){.stride = broadcast_stride(t, 0), .type = t->type},
                                 t->data);
}

enum { CHANNEL_BYTES = VECTORS * sizeof(float) };

static int64_t state_bytes(int64_t channels) {
    return PARTIAL_BYTES + round_up(channels, PACKET) * CHANNEL_BYTES;
}

/* Fills the vectors, in so many bytes of memory. The channels are this axis of a tensor of this
 * rank.
 */
static void start(struct batch_norm_problem *p, int rank, int axis, void *memory, struct state *s) {
    ASSUME(p->channels > 0 && axis < rank);
    const int64_t pitch = round_up(p->channels, PACKET);
    s->p = p;
    s->partial = memory;
    float *vectors = s->partial + PARTIAL_BYTES / sizeof(float);
    s->channels = (struct channels){.count = p->channels,
                                    .training = p->params.training,
                                    .elements = (double)p->count,
                                    .eps = p->params.eps,
                                    .momentum = p->params.momentum};
    const mulacc_tensor *const given[VECTORS] = {[GAMMA] = p->params.weight,
                                                 [BETA] = p->params.bias,
                                                 [RUNNING_MEAN] = p->params.mean,
                                                 [RUNNING_VARIANCE] = p->params.variance,
                                                 [MEAN_HIGH] =
                                                     p->params.training ? NULL : p->params.mean};
    for (int i = 0; i < VECTORS; i++) {
        s->channels.v[i] = vectors + i * pitch;
        s->tensor[i] = (mulacc_tensor){s->channels.v[i],         MULACC_F32, rank, NULL,
                                       {1, 1, 1, 1, 1, 1, 1, 1}, {0}};
        s->tensor[i].size[axis] = p->channels;
        s->tensor[i].stride[axis] = 1;
        read_vector(s, given[i], i == GAMMA ? 1 : 0, s->channels.v[i]);
    }
}

static mulacc_status acquire_state(const struct batch_norm_problem *p, struct scratch *scratch) {
    if (p->channels > INT64_MAX / 4 / CHANNEL_BYTES)
        return FAIL(MULACC_ERROR_MEMORY, "no memory for %lld channels", (long long)p->channels);
    *scratch = (struct scratch){.threads = 1, .shared_bytes = state_bytes(p->channels)};
    return mla_acquire_scratch(p->call.context, scratch, NULL);
}

static void sum_moments(struct state *s, const mulacc_tensor *x, const mulacc_tensor *y) {
    const mulacc_tensor *t = s->tensor;
    const slots tensor = {&t[FIRST_MOMENT], x, y, &t[MEAN_HIGH], [EXTRA] = &t[SECOND_MOMENT]};
    (void)mla_nn_reduce(&s->p->call, tensor, REDUCE_MOMENTS, s->partial);
}

static bool take_step(struct state *s, enum channel_step step) {
    s->channels.step = step;
    return s->p->call.kernel->channel_step(&s->channels);
}

/* The moments about 0 serve a channel whose mean is small beside its deviation. If they are summed
 * again for other channels, its own come out the same. */
static void find_statistics(struct state *s, const mulacc_tensor *x) {
    if (s->p->params.training) {
        sum_moments(s, x, NULL);
        if (take_step(s, FIND_CENTERS))
            sum_moments(s, x, NULL);
    }
    s->any_needs_f64 = take_step(s, FIND_SCALES);
}

static bool needs_f64(const struct state *s, int64_t c) { return s->channels.v[NEEDS_F64][c] != 0; }

static void update_running_statistics(const struct state *s, int64_t c, double mean,
                                      double variance) {
    const double count = (double)s->p->count, momentum = s->p->params.momentum;
    float *const *v = s->channels.v;
    v[RUNNING_MEAN][c] = (float)((1 - momentum) * v[RUNNING_MEAN][c] + momentum * mean);
    v[RUNNING_VARIANCE][c] = (float)((1 - momentum) * v[RUNNING_VARIANCE][c] +
                                     momentum * variance * count / (count - 1));
}

/* Computes the whole of the forward pass for a channel, or of the gradient if there is a Y. */
static void channel_in_f64(const struct state *s, int64_t c) {
    const struct batch_norm_problem *p = s->p;
    struct slice slice = mla_nn_slice_at(p->call.kernel, &s->slices, c);
    float *const *v = s->channels.v;
    const bool training = p->params.training;
    const double count = (double)p->count;
    const double mean = training ? mla_nn_f64_sum(&slice, X) / count : v[RUNNING_MEAN][c];
    const double variance =
        training ? mla_nn_f64_moment(&slice, mean, false) / count : v[RUNNING_VARIANCE][c];
    const double scale = 1 / sqrt(variance + p->params.eps), gain = scale * v[GAMMA][c];
    if (!slice.line[Y].data) {
        if (training)
            update_running_statistics(s, c, mean, variance);
        mla_nn_f64_affine(&slice, (struct affine){mean, gain, v[BETA][c], 0});
        return;
    }
    const double dbias = mla_nn_f64_sum(&slice, Y);
    const double dweight = mla_nn_f64_moment(&slice, mean, true) * scale;
    v[FIRST_MOMENT][c] = (float)dbias;
    v[SECOND_MOMENT][c] = (float)dweight;
    if (!training) /* with fixed statistics, dx does not depend on x */
        slice.line[X].data = NULL;
    mla_nn_f64_affine(&slice, (struct affine){mean, -gain * scale * dweight / count,
                                              training ? -gain * dbias / count : 0, gain});
}

static void marked_channels_in_f64(const void *argument, struct range channels, void *memory) {
    (void)memory;
    const struct state *s = argument;
    for (int64_t c = channels.begin; c < channels.end; c++)
        if (needs_f64(s, c))
            channel_in_f64(s, c);
}

/* Returns a view of some of the channels of an image or a vector, or NULL if that is absent. */
static const mulacc_tensor *channels_of(const mulacc_tensor *t, struct range channels,
                                        mulacc_tensor *view) {
    if (!t)
        return NULL;
    const int axis = t->rank > 1;
    *view = *t;
    view->data = (char *)t->data + channels.begin * stride_of(t, axis);
    view->size[axis] = channels.end - channels.begin;
    return view;
}

static void apply_to_channels(struct nn_call *call, enum elementwise_op op, const slots tensor,
                              struct range channels) {
    mulacc_tensor view[SLOTS];
    slots part;
    for (int slot = 0; slot < SLOTS; slot++)
        part[slot] = channels_of(tensor[slot], channels, &view[slot]);
    mla_nn_elementwise(call, part, &(struct elementwise_problem){.op = op});
}

/* A row of the last pass costs as much as some of these elements, and repeating the coefficients of
 * a plane as much as a few items of it. Both are estimates. */
enum { SMALL_PLANE = 128, MANY_ITEMS = 8 };

/* Applies `op` to all channels. If their planes are small and follow each other, it repeats each
 * coefficient over its plane, so that an item is one row. */
static void apply_to_all(struct state *s, enum elementwise_op op, const slots tensor) {
    mulacc_tensor item = *tensor[OUTPUT], repeated[SLOTS];
    const int64_t items = item.size[0], channels = s->p->channels, plane = s->p->count / items;
    const int64_t pitch = round_up(channels * plane, MOST_LANES);
    item.size[0] = 1;
    item.type = MULACC_F32;
    const bool repeats = plane > 1 && plane < SMALL_PLANE && items >= MANY_ITEMS &&
                         row_major_elements(&item) &&
                         pitch <= (int64_t)(PARTIAL_BYTES / sizeof(float) / (INDEX - CENTER));
    slots all;
    for (int slot = 0; slot < SLOTS; slot++) {
        all[slot] = tensor[slot];
        if (!repeats || slot < CENTER || !tensor[slot])
            continue;
        repeated[slot] = item;
        repeated[slot].data = s->partial + (slot - CENTER) * pitch;
        const struct tile to = dense_tile(repeated[slot].data, MULACC_F32, plane);
        s->p->call.kernel->cast(&(struct tile){tensor[slot]->data, sizeof(float), 0, MULACC_F32},
                                channels, plane, &to);
        all[slot] = &repeated[slot];
    }
    mla_nn_elementwise(&s->p->call, all, &(struct elementwise_problem){.op = op});
}

/* Applies `op` to `tensor` on each run of channels between those that need f64. It then computes
 * those from `operands`, which are the output, x, and for a gradient dy. */
static void last_pass(struct state *s, enum elementwise_op op, const slots tensor,
                      const slots operands) {
    struct nn_call *call = &s->p->call;
    const int64_t channels = s->p->channels;
    if (LIKELY(!s->any_needs_f64)) {
        apply_to_all(s, op, tensor);
        return;
    }
    for (int64_t c = 0, first = 0; c <= channels; c++) {
        if (c < channels && !needs_f64(s, c))
            continue;
        if (first < c)
            apply_to_channels(call, op, tensor, (struct range){first, c});
        first = c + 1;
    }
    const unsigned channel_axis = 1U << (operands[X]->rank - 2);
    mla_nn_slices(operands, ~channel_axis, call->reproducible ? LOGICAL_UNMERGED : BY_STRIDE,
                  REDUCING, &s->slices);
    (void)mla_nn_parallel_for(call, channels, s->p->count, 0, marked_channels_in_f64, s);
}

static void normalize(struct batch_norm_problem *p, const mulacc_tensor *x,
                      const mulacc_tensor *out, void *memory) {
    ASSUME(p->count > 0);
    struct state s;
    start(p, x->rank, 1, memory, &s);
    float *const *v = s.channels.v;
    const mulacc_tensor *t = s.tensor;
    find_statistics(&s, x);
    (void)take_step(&s, FIND_FORWARD);
    last_pass(&s, OP_AFFINE, (slots){out, x, NULL, &t[MEAN_HIGH], &t[SCALE], &t[SHIFT]},
              (slots){out, x});
    if (p->params.training) {
        write_vector(&s, v[RUNNING_MEAN], p->params.mean);
        write_vector(&s, v[RUNNING_VARIANCE], p->params.variance);
    }
}

/* Writes dx, and leaves the bias's gradient in FIRST_MOMENT and the weight's in SECOND_MOMENT. */
static void find_gradients(struct state *s, const mulacc_tensor *x, const mulacc_tensor *dy,
                           const mulacc_tensor *dx) {
    const mulacc_tensor *t = s->tensor;
    find_statistics(s, x);
    sum_moments(s, x, dy);
    s->any_needs_f64 = take_step(s, FIND_GRADIENTS);
    if (s->p->params.training)
        last_pass(s, OP_AFFINE_PLUS_Y,
                  (slots){dx, x, dy, &t[MEAN_HIGH], &t[SCALE], &t[SHIFT], &t[DY_SCALE]},
                  (slots){dx, x, dy});
    else
        last_pass(s, OP_MULTIPLY, (slots){dx, dy, &t[DY_SCALE]}, (slots){dx, x, dy});
}

/* The forward pass has only the first two of these. */
enum { RESULT, INPUT, DY, DWEIGHT, DBIAS, OPERANDS };

static void run(struct batch_norm_problem *p, const mulacc_tensor *const t[OPERANDS],
                void *memory) {
    if (!t[DY]) {
        normalize(p, t[INPUT], t[RESULT], memory);
        return;
    }
    struct state s;
    start(p, t[INPUT]->rank, 1, memory, &s);
    if (p->count)
        find_gradients(&s, t[INPUT], t[DY], t[RESULT]);
    write_vector(&s, s.channels.v[SECOND_MOMENT], t[DWEIGHT]);
    write_vector(&s, s.channels.v[FIRST_MOMENT], t[DBIAS]);
}

/* A group of channels that lie apart from the others goes through all the passes while it is in L2.
 * These are estimates, in elements: of a usual group and of the largest, and of its pieces. */
enum { GROUP = 32 * KIB, LARGEST_GROUP = 128 * KIB, LEAST_PIECE = 256 };
enum { PASSES = 3 }; /* at least, for the cost of a group */

struct groups {
    const struct batch_norm_problem *p;
    const mulacc_tensor *const *tensor;
    int64_t channels; /* of each */
};

static void run_groups(const void *argument, struct range groups, void *memory) {
    const struct groups *job = argument;
    for (int64_t group = groups.begin; group < groups.end; group++) {
        const struct range channels = {group * job->channels,
                                       min64(job->p->channels, (group + 1) * job->channels)};
        struct batch_norm_problem p = *job->p;
        const mulacc_tensor **vector[] = {&p.params.weight, &p.params.bias, &p.params.mean,
                                          &p.params.variance};
        const mulacc_tensor *tensor[OPERANDS];
        mulacc_tensor view[OPERANDS], vector_view[COUNT(vector)];
        for (int i = 0; i < OPERANDS; i++)
            tensor[i] = channels_of(job->tensor[i], channels, &view[i]);
        for (int i = 0; i < COUNT(vector); i++)
            *vector[i] = channels_of(*vector[i], channels, &vector_view[i]);
        p.channels = channels.end - channels.begin;
        p.call.in_task = true;
        run(&p, tensor, memory);
    }
}

/* Returns the channels of a group, or all of them if groups would not pay. */
static int64_t group_size(const struct batch_norm_problem *p,
                          const mulacc_tensor *const t[OPERANDS]) {
    /* The stride of a single channel may be any number. */
    const int64_t apart = p->count && p->channels > 1 ? abs64(t[INPUT]->stride[1]) : 0;
    if (!apart || !(p->params.training || t[DY]) || p->count > LARGEST_GROUP)
        return p->channels;
    const int64_t channels = max64(GROUP / p->count, div_up(LEAST_PIECE, apart));
    return channels * p->count > LARGEST_GROUP || 2 * channels > p->channels ? p->channels
                                                                             : channels;
}

static mulacc_status run_all(struct batch_norm_problem *p, const mulacc_tensor *const t[OPERANDS]) {
    const struct groups job = {p, t, group_size(p, t)};
    if (job.channels < p->channels)
        return mla_nn_parallel_for(&p->call, div_up(p->channels, job.channels),
                                   PASSES * job.channels * p->count, state_bytes(job.channels),
                                   run_groups, &job);
    struct scratch scratch;
    TRY(acquire_state(p, &scratch));
    run(p, t, scratch.shared);
    mla_release_scratch(&scratch);
    return MULACC_OK;
}

mulacc_status mla_batch_norm(struct batch_norm_problem *p, const mulacc_tensor *x,
                             const mulacc_tensor *out) {
    return run_all(p, (const mulacc_tensor *[OPERANDS]){out, x});
}

mulacc_status mla_batch_norm_gradient(struct batch_norm_problem *p, const mulacc_tensor *x,
                                      const mulacc_tensor *dy, const mulacc_tensor *dx,
                                      const mulacc_tensor *dweight, const mulacc_tensor *dbias) {
    return run_all(p, (const mulacc_tensor *[OPERANDS]){dx, x, dy, dweight, dbias});
}

mulacc_status mla_fold_batch_norm(struct batch_norm_problem *p, const mulacc_tensor *w,
                                  const mulacc_tensor *bias, const mulacc_tensor *w_out,
                                  const mulacc_tensor *bias_out) {
    ASSUME(!p->params.training);
    struct state s;
    struct scratch scratch;
    TRY(acquire_state(p, &scratch));
    start(p, w->rank, 0, scratch.shared, &s);
    float *const *v = s.channels.v;
    find_statistics(&s, w);
    read_vector(&s, bias, 0, v[SHIFT]);
    for (int64_t c = 0; c < p->channels; c++) {
        v[SCALE][c] *= v[GAMMA][c];
        v[SHIFT][c] =
            (float)(((double)v[SHIFT][c] - v[RUNNING_MEAN][c]) * v[SCALE][c] + v[BETA][c]);
    }
    if (p->count)
        mla_nn_elementwise(&p->call, (slots){w_out, w, &s.tensor[SCALE]},
                           &(struct elementwise_problem){.op = OP_MULTIPLY});
    write_vector(&s, v[SHIFT], bias_out);
    mla_release_scratch(&scratch);
    return MULACC_OK;
}
