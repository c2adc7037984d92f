/* Group norm and its gradient. A plane is one channel of one item. As in batch norm, reductions
 * find the moments of each plane, a little arithmetic in f64 turns those into its coefficients, and
 * one element-wise pass applies them. A chunk of planes goes through all of that while it is in L2.
 */
#include "nn/training/group_norm.h"

#include "nn/f64_fallback.h"
#include "nn/norm/magnitudes.h"
#include "nn/reduce/problem.h"
#include "runtime/sharing.h"

/* These are estimates: the elements and the planes of a usual chunk, the elements of its pieces,
 * and the cost of an element and of a plane beside an element of a simple pass. */
enum { CHUNK = 32 * KIB, CHUNK_PLANES = 2 * KIB, LEAST_PIECE = 256 };
enum { ELEMENT_COST = 2, PLANE_COST = 32 };

/* The vectors of f32 that have an element for each plane of a chunk. */
enum vector {
    GAMMA, /* These two have one only for each of its channels. */
    BETA,
    FIRST_MOMENT, /* the results of REDUCE_MOMENTS */
    SECOND_MOMENT,
    MEAN_HIGH, /* The last pass is (x - MEAN_HIGH) SCALE + SHIFT + dy DY_SCALE. */
    SCALE,
    SHIFT,
    DY_SCALE,
    VECTORS
};

struct group {
    double low, scale; /* the mean less MEAN_HIGH, and the inverse of the deviation */
    bool needs_f64;
};

/* Some groups of some items. */
struct chunk {
    const struct group_norm *p;
    struct nn_call *call;
    struct range items, channels;
    int64_t groups; /* in all */
    float *partial, *v[VECTORS];
    struct group *group;
    mulacc_tensor image[IMAGES], vector[VECTORS];
};

static int64_t channels_of(const struct chunk *c) { return c->channels.end - c->channels.begin; }

/* The most planes of a chunk, in whole vectors. */
static int64_t most_planes(const struct group_norm *p) {
    return round_up(div_up(p->image[INPUT]->size[0], p->item_cuts) *
                        div_up(p->params.groups, p->group_cuts) * p->group_channels,
                    MOST_LANES);
}

static mulacc_tensor part_of(const mulacc_tensor *t, struct range items, struct range channels) {
    mulacc_tensor part = *t;
    part.data = (char *)t->data + items.begin * stride_of(t, 0) + channels.begin * stride_of(t, 1);
    part.size[0] = items.end - items.begin;
    part.size[1] = channels.end - channels.begin;
    return part;
}

/* Without a tensor, every channel gets the value `absent`. */
static void read_channels(const struct chunk *c, const mulacc_tensor *t, float absent, float *to) {
    const mulacc_tensor scalar = scalar_of(&absent);
    t = t ? t : &scalar;
    const struct line line = {.stride = broadcast_stride(t, 0), .type = t->type};
    c->call->kernel->read(&line, (char *)t->data + c->channels.begin * line.stride, channels_of(c),
                          to);
}

static void start_chunk(int64_t number, char *memory, struct chunk *c) {
    const struct group_norm *p = c->p;
    const mulacc_tensor *x = p->image[INPUT];
    c->items = even_share(x->size[0], 1, number / p->group_cuts, p->item_cuts);
    c->channels = even_share(x->size[1], p->group_channels, number % p->group_cuts, p->group_cuts);
    for (int i = 0; i < IMAGES && p->image[i]; i++)
        c->image[i] = part_of(p->image[i], c->items, c->channels);
    const int64_t items = c->items.end - c->items.begin, pitch = most_planes(p);
    c->groups = items * channels_of(c) / p->group_channels;
    c->partial = (float *)memory;
    for (int i = 0; i < VECTORS; i++) {
        c->v[i] = (float *)(memory + PARTIAL_BYTES) + i * pitch;
        c->vector[i] = (mulacc_tensor){c->v[i],
                                       MULACC_F32,
                                       x->rank,
                                       NULL,
                                       {items, channels_of(c), 1, 1, 1, 1, 1, 1},
                                       {channels_of(c), 1}};
    }
    c->group = (struct group *)(c->v[VECTORS - 1] + pitch);
    read_channels(c, p->params.weight, 1, c->v[GAMMA]);
    read_channels(c, p->params.bias, 0, c->v[BETA]);
    memset(c->v[MEAN_HIGH], 0, pitch * sizeof(float));
}

static void sum_moments(struct chunk *c, const mulacc_tensor *y) {
    const mulacc_tensor *t = c->vector;
    const slots tensor = {&t[FIRST_MOMENT], &c->image[INPUT], y,
                          &t[MEAN_HIGH], [EXTRA] = &t[SECOND_MOMENT]};
    (void)mla_nn_reduce(c->call, tensor, REDUCE_MOMENTS, c->partial);
}

/* Finds each group's statistics from its moments about MEAN_HIGH. Where the mean is farther from
 * that than the deviation, the variance has mostly cancelled. With `may_move`, MEAN_HIGH then moves
 * to the mean, and the result says whether one has. Most means are near enough to 0. */
static bool find_statistics(struct chunk *c, bool may_move) {
    const int64_t n = c->p->group_channels;
    const double share = 1 / ((double)n * (double)c->p->plane);
    float *const *v = c->v;
    bool has_moved = false;
    sum_moments(c, NULL);
    for (int64_t g = 0; g < c->groups; g++) {
        double low = 0, squares = 0;
        for (int64_t i = g * n; i < (g + 1) * n; i++) {
            low += v[FIRST_MOMENT][i];
            squares += v[SECOND_MOMENT][i];
        }
        low *= share;
        const double variance = squares * share - low * low;
        const double scale = 1 / sqrt((isless(variance, 0) ? 0 : variance) + c->p->params.eps);
        const bool is_near = has_magnitude((float)(low * scale), 0, 1);
        c->group[g] = (struct group){low, scale,
                                     !is_near || !is_within((float)scale, inverse_deviation_range)};
        if (may_move && !is_near && has_magnitude((float)low, 0, value_range)) {
            for (int64_t i = g * n; i < (g + 1) * n; i++)
                v[MEAN_HIGH][i] = (float)low;
            has_moved = true;
        }
    }
    return has_moved;
}

/* Where the sums of a group's planes go, for the gradient of the weight or of the bias. */
static float *sums_of(const struct chunk *c, int64_t g, enum group_sums which) {
    const int64_t *size = c->p->image[INPUT]->size, plane = g * c->p->group_channels;
    const int64_t item = c->items.begin + plane / channels_of(c);
    return (float *)c->p->scratch.shared + (which * size[0] + item) * size[1] + c->channels.begin +
           plane % channels_of(c);
}

static void find_coefficients(const struct chunk *c, int64_t g) {
    const int64_t n = c->p->group_channels, first = g * n, channel = first % channels_of(c);
    float *const *v = c->v;
    struct group *group = &c->group[g];
    const float scale = (float)group->scale, low = (float)group->low;
    bool is_safe = true;
    for (int64_t i = 0; i < n; i++) {
        const float gain = v[SCALE][first + i] = scale * v[GAMMA][channel + i];
        v[SHIFT][first + i] = v[BETA][channel + i] - low * gain;
        is_safe &= is_moderate(v[GAMMA][channel + i]);
    }
    group->needs_f64 |= !is_safe;
}

/* With h the standardised x and g = dy GAMMA, dx = (g - mean(g) - h mean(g h)) scale. */
static void find_gradient_coefficients(const struct chunk *c, int64_t g) {
    const int64_t n = c->p->group_channels, first = g * n;
    float *const *v = c->v;
    const float *gamma = v[GAMMA] + first % channels_of(c);
    float *dweight = sums_of(c, g, WEIGHT_SUMS), *dbias = sums_of(c, g, BIAS_SUMS);
    struct group *group = &c->group[g];
    const double low = group->low, scale = group->scale;
    const double factor = -scale / ((double)n * (double)c->p->plane);
    double shift = 0, slope = 0;
    bool is_safe = true;
    for (int64_t i = 0; i < n; i++) {
        const float sum = v[FIRST_MOMENT][first + i], moment = v[SECOND_MOMENT][first + i];
        const double standardised = (moment - low * sum) * scale;
        dweight[i] = (float)standardised;
        dbias[i] = sum;
        shift += (double)gamma[i] * sum;
        slope += gamma[i] * standardised;
        v[DY_SCALE][first + i] = (float)(scale * gamma[i]);
        is_safe &= is_moderate(sum) & is_moderate(moment) & is_moderate(gamma[i]);
    }
    slope *= factor * scale;
    shift = shift * factor - low * slope;
    for (int64_t i = first; i < first + n; i++) {
        v[SCALE][i] = (float)slope;
        v[SHIFT][i] = (float)shift;
    }
    group->needs_f64 |= !is_safe || !(slope == 0 || is_within((float)slope, value_range));
}

/* Computes the whole of the forward pass for group number g, or of the gradient if there is a Y. */
static void group_in_f64(const struct chunk *c, int64_t g, const slots tensor) {
    const struct nn_kernel *kernel = c->call->kernel;
    const int64_t n = c->p->group_channels, channel = g * n % channels_of(c);
    const float *gamma = c->v[GAMMA] + channel, *beta = c->v[BETA] + channel;
    const double count = (double)n * (double)c->p->plane;
    struct slices planes;
    mla_nn_slices(tensor, (1U << (tensor[X]->rank - 2)) - 1, LOGICAL_UNMERGED, REDUCING, &planes);
    double mean = 0, variance = 0, shift = 0, slope = 0;
    for (int64_t i = 0; i < n; i++) {
        const struct slice plane = mla_nn_slice_at(kernel, &planes, i);
        mean += mla_nn_f64_sum(&plane, X);
    }
    mean /= count;
    for (int64_t i = 0; i < n; i++) {
        const struct slice plane = mla_nn_slice_at(kernel, &planes, i);
        variance += mla_nn_f64_moment(&plane, mean, false);
    }
    const double scale = 1 / sqrt(variance / count + c->p->params.eps);
    for (int64_t i = 0; i < n && tensor[Y]; i++) {
        const struct slice plane = mla_nn_slice_at(kernel, &planes, i);
        const double dbias = mla_nn_f64_sum(&plane, Y);
        const double dweight = mla_nn_f64_moment(&plane, mean, true) * scale;
        sums_of(c, g, WEIGHT_SUMS)[i] = (float)dweight;
        sums_of(c, g, BIAS_SUMS)[i] = (float)dbias;
        shift -= gamma[i] * dbias * scale / count;
        slope -= gamma[i] * dweight * scale * scale / count;
    }
    for (int64_t i = 0; i < n; i++) {
        const struct slice plane = mla_nn_slice_at(kernel, &planes, i);
        mla_nn_f64_affine(&plane, tensor[Y] ? (struct affine){mean, slope, shift, scale * gamma[i]}
                                            : (struct affine){mean, scale * gamma[i], beta[i], 0});
    }
}

static void last_pass(struct chunk *c, bool needs_f64) {
    const mulacc_tensor *image = c->image, *t = c->vector;
    const bool is_gradient = c->p->image[DY];
    const slots whole = {
        &image[RESULT], &image[INPUT], is_gradient ? &image[DY] : NULL,  &t[MEAN_HIGH],
        &t[SCALE],      &t[SHIFT],     is_gradient ? &t[DY_SCALE] : NULL};
    const enum elementwise_op op = is_gradient ? OP_AFFINE_PLUS_Y : OP_AFFINE;
    if (LIKELY(!needs_f64)) {
        mla_nn_elementwise(c->call, whole, &(struct elementwise_problem){.op = op});
        return;
    }
    for (int64_t g = 0, n = c->p->group_channels; g < c->groups; g++) {
        const int64_t item = g * n / channels_of(c), channel = g * n % channels_of(c);
        mulacc_tensor view[SLOTS];
        slots part = {0};
        for (int slot = 0; slot < SLOTS; slot++)
            if (whole[slot]) {
                view[slot] = part_of(whole[slot], (struct range){item, item + 1},
                                     (struct range){channel, channel + n});
                part[slot] = &view[slot];
            }
        if (c->group[g].needs_f64)
            group_in_f64(c, g, (slots){part[OUTPUT], part[X], part[Y]});
        else
            mla_nn_elementwise(c->call, part, &(struct elementwise_problem){.op = op});
    }
}

static void run_chunk(const struct group_norm *p, struct nn_call *call, int64_t number,
                      char *memory) {
    struct chunk c;
    c.p = p;
    c.call = call;
    start_chunk(number, memory, &c);
    if (find_statistics(&c, true))
        find_statistics(&c, false);
    if (p->image[DY])
        sum_moments(&c, &c.image[DY]);
    bool needs_f64 = false;
    for (int64_t g = 0; g < c.groups; g++) {
        (p->image[DY] ? find_gradient_coefficients : find_coefficients)(&c, g);
        needs_f64 |= c.group[g].needs_f64;
    }
    last_pass(&c, needs_f64);
}

static void run_task(const void *argument, int64_t number, void *memory) {
    const struct group_norm *p = argument;
    struct nn_call call = p->call;
    call.in_task = true;
    run_chunk(p, &call, number, memory);
}

mulacc_status mla_group_norm_plan(struct group_norm *p) {
    const mulacc_tensor *x = p->image[INPUT];
    const int64_t items = x->size[0], channels = x->size[1], groups = p->params.groups;
    TRY(check_scratch_bytes((double)items * (double)channels * VECTORS * sizeof(double)));
    p->group_channels = channels / groups;
    p->plane = 1;
    for (int axis = 2; axis < x->rank; axis++)
        p->plane *= x->size[axis];
    const int64_t planes = max64(1, min64(CHUNK / p->plane, CHUNK_PLANES));
    /* The stride of a single channel may be any number. */
    const int64_t apart = channels > 1 ? abs64(x->stride[1]) : LEAST_PIECE;
    const int64_t least = apart < p->plane ? channels : div_up(LEAST_PIECE, apart);
    p->item_cuts = div_up(items, max64(1, planes / channels));
    p->group_cuts = div_up(groups, div_up(max64(planes, least), p->group_channels));
    const double cost =
        (double)items * (double)channels * (double)(p->plane * ELEMENT_COST + PLANE_COST);
    const int64_t chunks = p->item_cuts * p->group_cuts;
    p->threads = mla_nn_threads_for(&p->call, cost);
    /* Chunks that are too few to share evenly take turns, and the team shares the passes of each.
     */
    p->scratch.threads = chunks % p->threads && chunks < 4 * (int64_t)p->threads ? 1 : p->threads;
    p->scratch.thread_bytes = round_up(
        PARTIAL_BYTES + most_planes(p) * (int64_t)(VECTORS * sizeof(float) + sizeof(struct group)),
        CACHE_LINE);
    if (p->image[DY])
        p->scratch.shared_bytes =
            round_up(SUMS * items * channels * (int64_t)sizeof(float), CACHE_LINE);
    return MULACC_OK;
}

void mla_group_norm_run(struct group_norm *p) {
    const int64_t *size = p->image[INPUT]->size, chunks = p->item_cuts * p->group_cuts;
    char *memory = p->scratch.shared + p->scratch.shared_bytes;
    p->call.threads = p->scratch.threads;
    if (p->scratch.threads > 1)
        mla_parallel(&p->scratch, chunks, run_task, p);
    for (int64_t number = 0; p->scratch.threads == 1 && number < chunks; number++)
        run_chunk(p, &p->call, number, memory);
    for (int which = 0; which < SUMS; which++) {
        if (!p->sums[which])
            continue;
        const mulacc_tensor sums = mulacc_matrix(
            (float *)p->scratch.shared + which * size[0] * size[1], MULACC_F32, size[0], size[1]);
        (void)mla_nn_reduce(&p->call, (slots){p->sums[which], &sums}, REDUCE_SUM, (float *)memory);
    }
}
