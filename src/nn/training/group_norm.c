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
 * two limits for can_scan_planes, and the cost of an element and of a plane beside an element of a
 * simple pass. */
enum { CHUNK = 32 * KIB, CHUNK_PLANES = 2 * KIB, LEAST_PIECE = 256 };
enum { FEW_CHANNELS = 2 * MOST_LANES, LARGE_ITEM = 4 * CHUNK };
enum { ELEMENT_COST = 2, PLANE_COST = 32 };

/* The vectors of f32 that have an element for each plane of a chunk. */
enum vector {
    GAMMA, /* These two have one only for each of its channels. */
    BETA,
    MOMENTS, /* the first of those of `enum moment` */
    MEAN_HIGH =
        MOMENTS + MOMENTS_FOUND, /* The last pass is (x - MEAN_HIGH) SCALE + SHIFT + dy DY_SCALE. */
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
    bool scans_planes;
    struct slices planes;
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

static void reduce_moments(struct chunk *c, const mulacc_tensor *y, enum vector first) {
    const mulacc_tensor *t = c->vector;
    const slots tensor = {&t[first], &c->image[INPUT], y, &t[MEAN_HIGH], [EXTRA] = &t[first + 1]};
    (void)mla_nn_reduce(c->call, tensor, REDUCE_MOMENTS, c->partial);
}

/* The forward pass needs no plane's own moments, so it takes a group as one slice if that is
 * no more scattered than its planes are. */
static bool can_reduce_groups(const struct chunk *c) {
    const mulacc_tensor *x = &c->image[INPUT];
    return !c->p->image[DY] && !c->call->reproducible && x->rank < MULACC_MAX_RANK &&
           (c->p->params.groups == 1 || stride_of(x, 1) == c->p->plane * type_bytes(x->type));
}

/* Returns a view whose channels are [groups, n]. */
static mulacc_tensor in_groups(const struct chunk *c, const mulacc_tensor *t, int64_t n) {
    mulacc_tensor view = *t;
    for (int axis = view.rank++; axis > 1; axis--) {
        view.size[axis] = t->size[axis - 1];
        view.stride[axis] = t->stride[axis - 1];
    }
    view.size[1] = t->size[1] / c->p->group_channels;
    view.size[2] = n;
    view.stride[1] = view.size[1] > 1 ? t->stride[1] * c->p->group_channels : 0;
    return view;
}

/* A group's moments go to its first plane. */
static void reduce_groups(struct chunk *c) {
    const mulacc_tensor x = in_groups(c, &c->image[INPUT], c->p->group_channels),
                        first = in_groups(c, &c->vector[MOMENTS + SUM_OF_D], 1),
                        second = in_groups(c, &c->vector[MOMENTS + SUM_OF_DD], 1),
                        center = in_groups(c, &c->vector[MEAN_HIGH], 1);
    (void)mla_nn_reduce(c->call, (slots){&first, &x, NULL, &center, [EXTRA] = &second},
                        REDUCE_MOMENTS, c->partial);
}

static void scan_planes(const void *argument, struct range blocks, void *memory) {
    (void)memory;
    const struct chunk *c = argument;
    mla_training_kernel(c->call->kernel)
        ->slice_moments(&c->planes, mla_nn_slices_of(&c->planes, blocks), c->v[MEAN_HIGH],
                        c->v + MOMENTS);
}

/* The gradient finds all four moments in one pass if it meets the planes in the order in which the
 * vectors have them. With channels last, the reductions know better how to spread a few channels
 * over their lanes, and a large item over threads. */
static bool can_scan_planes(struct chunk *c) {
    const mulacc_tensor *x = &c->image[INPUT];
    if (!c->p->image[DY] || c->call->reproducible)
        return false;
    mla_nn_slices((slots){NULL, x, &c->image[DY], &c->vector[MEAN_HIGH]}, (1U << (x->rank - 2)) - 1,
                  BY_STRIDE, REDUCING, &c->planes);
    const struct axes *kept = &c->planes.kept;
    const bool suits = kept->axis[0].stride[X] != type_bytes(x->type) ||
                       (x->size[1] >= FEW_CHANNELS &&
                        (c->p->item_cuts > 1 || x->size[1] * c->p->plane < LARGE_ITEM));
    return kept->count == 1 || (kept->axis[0].stride[CENTER] == sizeof(float) && suits);
}

/* Finds each group's statistics from its moments about MEAN_HIGH. Where the mean is farther from
 * that than the deviation, the variance has mostly cancelled. With `may_move`, MEAN_HIGH then moves
 * to the mean, and the result says whether one has. Most means are near enough to 0. */
static bool find_statistics(struct chunk *c, bool may_move) {
    const int64_t n = c->p->group_channels;
    const double share = c->p->share, eps = c->p->params.eps;
    const float *first = c->v[MOMENTS + SUM_OF_D], *second = c->v[MOMENTS + SUM_OF_DD];
    const bool by_groups = can_reduce_groups(c);
    bool has_moved = false;
    if (c->scans_planes)
        (void)mla_nn_parallel_for(c->call, c->planes.blocks,
                                  mla_nn_tiles_cost(&c->planes, c->planes.tiles, REDUCING), 0,
                                  scan_planes, c);
    else if (by_groups)
        reduce_groups(c);
    else
        reduce_moments(c, NULL, MOMENTS + SUM_OF_D);
    for (int64_t g = 0; g < c->groups; g++) {
        double low = 0, squares = 0;
        for (int64_t i = g * n; i < g * n + (by_groups ? 1 : n); i++) {
            low += first[i];
            squares += second[i];
        }
        low *= share;
        const double variance = squares * share - low * low;
        const float scale = 1 / sqrtf((float)((isless(variance, 0) ? 0 : variance) + eps));
        const bool is_near = has_magnitude((float)(low * scale), 0, 1);
        c->group[g] =
            (struct group){low, scale, !is_near || !is_within(scale, inverse_deviation_range)};
        if (may_move && !is_near && has_magnitude((float)low, 0, value_range)) {
            for (int64_t i = g * n; i < (g + 1) * n; i++)
                c->v[MEAN_HIGH][i] = (float)low;
            has_moved = true;
        }
    }
    return has_moved;
}

/* Where the sums of a chunk's planes go, for the gradient of the weight or of the bias. A chunk has
 * one item or all the channels, so they are adjacent there too. */
static float *sums_of(const struct chunk *c, enum group_sums which) {
    const int64_t *size = c->p->image[INPUT]->size;
    return (float *)c->p->scratch.shared + (which * size[0] + c->items.begin) * size[1] +
           c->channels.begin;
}

/* A group's first plane, and the first of its channels. */
struct place {
    int64_t plane, channel;
};

INLINE void find_forward(const struct chunk *c, struct place at, const struct group *group) {
    float *const *v = c->v;
    const float scale = (float)group->scale, low = (float)group->low;
    for (int64_t i = 0; i < c->p->group_channels; i++) {
        const float gain = v[SCALE][at.plane + i] = scale * v[GAMMA][at.channel + i];
        v[SHIFT][at.plane + i] = v[BETA][at.channel + i] - low * gain;
    }
}

/* With h the standardised x and g = dy GAMMA, dx = (g - mean(g) - h mean(g h)) scale. A sum that
 * has overflowed shows in the slope. */
INLINE void find_backward(const struct chunk *c, struct place at, float *dweight, float *dbias,
                          struct group *group) {
    const int64_t end = at.plane + c->p->group_channels;
    float *const *v = c->v;
    const float *gamma = v[GAMMA] + at.channel;
    const double low = group->low, scale = group->scale, factor = -scale * c->p->share;
    double shift = 0, slope = 0;
    for (int64_t i = at.plane; i < end; i++, gamma++) {
        const float sum = v[MOMENTS + SUM_OF_G][i];
        const double standardised = (v[MOMENTS + SUM_OF_GD][i] - low * sum) * scale;
        dweight[i] = (float)standardised;
        dbias[i] = sum;
        shift += (double)*gamma * sum;
        slope += *gamma * standardised;
        v[DY_SCALE][i] = (float)(scale * *gamma);
    }
    slope *= factor * scale;
    shift = shift * factor - low * slope;
    for (int64_t i = at.plane; i < end; i++) {
        v[SCALE][i] = (float)slope;
        v[SHIFT][i] = (float)shift;
    }
    group->needs_f64 |= !(slope == 0 || is_within((float)slope, value_range));
}

/* Sets the last pass's vectors, and returns whether any group needs f64. */
static bool find_coefficients(const struct chunk *c) {
    const int64_t n = c->p->group_channels, channels = channels_of(c);
    const bool is_gradient = c->p->image[DY];
    float *dweight = is_gradient ? sums_of(c, WEIGHT_SUMS) : NULL;
    float *dbias = is_gradient ? sums_of(c, BIAS_SUMS) : NULL;
    bool are_moderate = true, needs_f64 = false;
    for (int64_t i = 0; i < channels; i++)
        are_moderate &= is_moderate(c->v[GAMMA][i]);
    struct place at = {0, 0};
    for (struct group *group = c->group; group < c->group + c->groups; group++) {
        for (int64_t i = 0; UNLIKELY(!are_moderate) && i < n; i++)
            group->needs_f64 |= !is_moderate(c->v[GAMMA][at.channel + i]);
        if (is_gradient)
            find_backward(c, at, dweight, dbias, group);
        else
            find_forward(c, at, group);
        needs_f64 |= group->needs_f64;
        at = (struct place){at.plane + n, at.channel + n == channels ? 0 : at.channel + n};
    }
    return needs_f64;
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
        sums_of(c, WEIGHT_SUMS)[g * n + i] = (float)dweight;
        sums_of(c, BIAS_SUMS)[g * n + i] = (float)dbias;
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
    c.scans_planes = can_scan_planes(&c);
    if (find_statistics(&c, true))
        find_statistics(&c, false);
    if (p->image[DY] && !c.scans_planes)
        reduce_moments(&c, &c.image[DY], MOMENTS + SUM_OF_G);
    last_pass(&c, find_coefficients(&c));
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
    p->by_rows = mla_group_rows_suit(p);
    if (p->by_rows)
        return mla_group_rows_plan(p);
    p->share = 1 / ((double)p->group_channels * (double)p->plane);
    const int64_t planes = max64(1, min64(CHUNK / p->plane, CHUNK_PLANES));
    /* The stride of a single channel may be any number. */
    const int64_t apart = channels > 1 ? abs64(x->stride[1]) : LEAST_PIECE;
    const int64_t least = apart < p->plane ? channels : div_up(LEAST_PIECE, apart);
    p->item_cuts = div_up(items, max64(1, planes / channels));
    p->group_cuts = div_up(groups, div_up(max64(planes, least), p->group_channels));
    /* An even number of chunks suits more teams. */
    if (p->item_cuts * p->group_cuts % 2 && p->group_cuts > 1)
        p->group_cuts = min64(groups, p->group_cuts + 1);
    else if (p->item_cuts * p->group_cuts % 2 && p->item_cuts > 1)
        p->item_cuts = min64(items, p->item_cuts + 1);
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
    if (p->by_rows) {
        mla_group_rows_run(p);
        return;
    }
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
