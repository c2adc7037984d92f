/* The gradient of max pooling. A task clears a slab of accumulators, and adds each gradient to the
 * one that its index names. They are dx itself if that is f32, and else are cast to it afterwards.
 */
#include "nn/pool/slabs.h"

/* These are estimates, and were not fitted on a particular CPU. */
enum {
    SLAB = 8 * KIB, /* the usual number of accumulators in a slab, which then stays in L1 */
    BAND = 256,     /* the most channels in a slab, when they are last in memory */
    /* Neighbouring slabs both read the outputs whose windows cross their border. To keep that a
     * small part of the work, a slab may grow to so many times those rows, up to a limit. */
    ROWS_A_SHARED_ROW = 8,
    LARGEST_SLAB = 256 * KIB,
    BUFFER = KIB,  /* the gradients that are cast to f32 at a time */
    SHORT_LOOP = 4 /* An inner loop shorter than this gives way to the outer one. */
};

struct job {
    const struct tile_kernel *kernel;
    const struct pool_problem *p;
    int axis; /* along which slabs are cut */
    int64_t source_size[POOL_AXES], target_size[POOL_AXES];
    int64_t plane;                  /* the positions of one channel of dx */
    int64_t source_row, target_row; /* the positions for each place along `axis` */
    int64_t band, bands;            /* the channels of a slab, and how many such bands cover all */
    int64_t slab, slabs;            /* the same for positions */
    mulacc_type type;               /* of the accumulators: f64 if many windows overlap */
    bool in_place;
    int64_t items; /* If those are small and channels last, a slab has this many. */
};

/* Tiles with a row for each output and a column for each channel, or transposed. */
struct terms {
    struct tile dy, indices, sums; /* The last steps only from channel to channel. */
    int64_t rows, columns;
};

INLINE void add_terms(mulacc_type type, struct terms t, struct range positions, ptrdiff_t step) {
    const uint64_t count = positions.end - positions.begin;
    for (int64_t r = 0; r < t.rows; r++) {
        const struct tile dy = tile_from(t.dy, r, 0), indices = tile_from(t.indices, r, 0),
                          sums = tile_from(t.sums, r, 0);
        for (int64_t i = 0; i < t.columns; i++) {
            const int64_t place =
                load_index(indices.data + i * indices.column, MULACC_S32) - positions.begin;
            if (UNLIKELY((uint64_t)place >= count))
                continue;
            char *at = sums.data + i * sums.column + place * step;
            float term, sum;
            memcpy(&term, dy.data + i * dy.column, sizeof term);
            if (type == MULACC_F64) {
                *(double *)at += term;
                continue;
            }
            memcpy(&sum, at, sizeof sum);
            memcpy(at, &(float){sum + term}, sizeof sum);
        }
    }
}

/* Restates the strides along the rows, so that the compiler knows them. */
INLINE struct terms with_columns(struct terms t, ptrdiff_t source, ptrdiff_t sums) {
    t.dy.column = t.indices.column = source;
    t.sums.column = sums;
    return t;
}

/* It is apart from its caller, so that its loop has the registers to itself. */
__attribute__((noinline)) static void add_tile(const struct terms *t, struct range positions,
                                               ptrdiff_t step) {
    const ptrdiff_t word = sizeof(float);
    const bool dense = t->dy.column == word && t->indices.column == word;
    if (t->sums.type == MULACC_F64)
        add_terms(MULACC_F64, *t, positions, step);
    else if (dense && !t->sums.column && step == word)
        add_terms(MULACC_F32, with_columns(*t, word, 0), positions, word);
    else if (dense && t->sums.column == word)
        add_terms(MULACC_F32, with_columns(*t, word, word), positions, step);
    else
        add_terms(MULACC_F32, *t, positions, step);
}

/* Adds to the accumulators of a slab the gradients whose windows may reach it. */
static void add_gradients(const struct job *job, struct slab slab, struct tile sums) {
    _Alignas(CACHE_LINE) float buffer[BUFFER];
    const struct pool_problem *p = job->p;
    const struct range positions = slab.positions;
    const struct range rows = mla_pool_reach(
        p, job->axis,
        (struct range){positions.begin / job->target_row, div_up(positions.end, job->target_row)});
    const int64_t band = slab.channels.end - slab.channels.begin, end = rows.end * job->source_row;
    const bool casts = p->source.type != MULACC_F32, by_pixels = has_channels_last(&p->source);
    for (int64_t first = rows.begin * job->source_row; first < end; first = slab.positions.end) {
        slab.positions = (struct range){first, casts ? min64(end, first + BUFFER / band) : end};
        struct terms t = {.dy = mla_pool_tile(&p->source, job->source_size, &slab)};
        t.indices = mla_pool_tile(&p->indices, job->source_size, &slab);
        t.sums = (struct tile){sums.data, 0, sums.column, sums.type};
        t.rows = slab.positions.end - first;
        t.columns = band;
        if (casts) {
            const struct tile values =
                by_pixels ? dense_tile(buffer, MULACC_F32, band)
                          : tile_transposed(dense_tile(buffer, MULACC_F32, t.rows));
            job->kernel->cast(&t.dy, t.rows, band, &values);
            t.dy = values;
        }
        if (min64(t.rows, band) < SHORT_LOOP ? band < t.rows : !by_pixels)
            t = (struct terms){tile_transposed(t.dy), tile_transposed(t.indices),
                               tile_transposed(t.sums), t.columns, t.rows};
        add_tile(&t, positions, sums.row);
    }
}

static void scatter_slabs(const void *argument, struct range slabs, void *memory) {
    static const double zero = 0;
    const struct job *job = argument;
    const struct pool_problem *p = job->p;
    for (int64_t number = slabs.begin; number < slabs.end; number++) {
        const int64_t channel = number / job->slabs % job->bands * job->band,
                      first = number % job->slabs * job->slab;
        const int64_t band = min64(job->band, p->channels - channel),
                      count = min64(job->slab, job->plane - first);
        struct slab slab = {
            number / job->slabs / job->bands, {channel, channel + band}, {first, first + count}};
        const struct tile sums = job->in_place ? mla_pool_tile(&p->target, job->target_size, &slab)
                                 : has_channels_last(&p->target)
                                     ? dense_tile(memory, job->type, band)
                                     : tile_transposed(dense_tile(memory, job->type, count));
        if (job->in_place)
            job->kernel->cast(&(struct tile){(char *)&zero, 0, 0, job->type}, count, band, &sums);
        else
            memset(memory, 0, count * band * type_bytes(job->type));
        add_gradients(job, slab, sums);
        if (!job->in_place)
            mla_pool_convert_slab(job->kernel, &p->target, job->target_size, slab, sums, true);
    }
}

/* Some items of an image, with a row for each. */
static struct tile items_of(const struct image *image, int64_t first) {
    return (struct tile){image->data + first * image->item, image->item, image->channel,
                         image->type};
}

static void scatter_items(const void *argument, struct range slabs, void *memory) {
    static const float zero = 0;
    _Alignas(CACHE_LINE) float buffer[BUFFER];
    const struct job *job = argument;
    const struct pool_problem *p = job->p;
    const int64_t outputs = job->source_row * p->axis[job->axis].out, channels = p->channels;
    const ptrdiff_t word = sizeof(float), pixel = channels * word;
    for (int64_t first = slabs.begin * job->items; first < slabs.end * job->items;
         first += job->items) {
        const int64_t count = min64(job->items, p->batch - first), size = job->plane * channels;
        const struct tile dx = items_of(&p->target, first), given = items_of(&p->source, first);
        const struct tile indices = items_of(&p->indices, first);
        const struct tile sums = job->in_place ? dx : dense_tile(memory, MULACC_F32, size);
        const struct tile dy =
            given.type == MULACC_F32 ? given : dense_tile(buffer, MULACC_F32, outputs * channels);
        job->kernel->cast(&(struct tile){(char *)&zero, 0, 0, MULACC_F32}, count, size, &sums);
        if (dy.data != given.data)
            job->kernel->cast(&given, count, outputs * channels, &dy);
        for (int64_t i = 0; i < count; i++) {
            const struct terms t = {{dy.data + i * dy.row, pixel, word, MULACC_F32},
                                    {indices.data + i * indices.row, pixel, word, MULACC_S32},
                                    {sums.data + i * sums.row, 0, word, MULACC_F32},
                                    outputs,
                                    channels};
            add_terms(MULACC_F32, t, (struct range){0, job->plane}, pixel);
        }
        if (!job->in_place)
            job->kernel->cast(&sums, count, size, &dx);
    }
}

/* Whether each item of an image is dense, with its channels last. */
static bool has_dense_items(const struct image *image, const int64_t size[POOL_AXES],
                            int64_t channels) {
    bool dense = image->channel == type_bytes(image->type);
    ptrdiff_t next = channels * image->channel;
    for (int axis = POOL_AXES - 1; dense && axis >= 0; next *= size[axis--])
        dense = size[axis] == 1 || image->stride[axis] == next;
    return dense;
}

/* Returns how many whole items a slab can take, which may be none. */
static int64_t items_of_a_slab(const struct job *job) {
    const struct pool_problem *p = job->p;
    if (job->type != MULACC_F32 || !has_dense_items(&p->source, job->source_size, p->channels) ||
        !has_dense_items(&p->indices, job->source_size, p->channels) ||
        !has_dense_items(&p->target, job->target_size, p->channels))
        return 0;
    const int64_t outputs = job->source_row * p->axis[job->axis].out;
    return min64(SLAB / job->plane, BUFFER / outputs) / p->channels;
}

mulacc_status mla_pool_max_gradient(struct nn_call *call, struct pool_problem *p) {
    ASSUME(p->gradient && p->kind == POOL_MAX && p->indices.type == MULACC_S32);
    mla_pool_join_planes(p);
    struct job job = {mla_tile_kernel(call->kernel->features), p, mla_pool_first_axis(p),
                      .source_row = 1, .target_row = 1};
    mla_pool_sizes(p, true, job.source_size);
    mla_pool_sizes(p, false, job.target_size);
    for (int axis = job.axis + 1; axis < POOL_AXES; axis++) {
        job.source_row *= job.source_size[axis];
        job.target_row *= job.target_size[axis];
    }
    const struct pool_axis *a = &p->axis[job.axis];
    const int64_t row = job.target_row;
    job.plane = row * a->in;
    const int64_t shared = min64(a->in, extent_of(a) - a->stride);
    const int64_t least = min64(a->in, max64(a->stride, ROWS_A_SHARED_ROW * shared)) * row;
    /* Slabs that cut a row each go through all of its outputs, so the band gives way first. */
    const int64_t most_channels =
        has_channels_last(&p->target) ? LARGEST_SLAB / least : SLAB / job.plane;
    job.band = max64(1, min64(min64(BAND, p->channels), most_channels));
    const int64_t usual = SLAB / job.band / (a->stride * row) * a->stride * row;
    job.slab = min64(job.plane, min64(max64(usual, least), LARGEST_SLAB));
    job.bands = div_up(p->channels, job.band);
    job.slabs = div_up(job.plane, job.slab);
    job.type = terms_of_a_sum(p) > CHAIN ? MULACC_F64 : MULACC_F32;
    struct slab whole = {.positions = {0, job.plane}};
    (void)mla_pool_tile(&p->target, job.target_size, &whole);
    job.in_place =
        job.type == MULACC_F32 && p->target.type == MULACC_F32 && whole.positions.end == job.plane;
    job.items = items_of_a_slab(&job);
    /* Adding a gradient takes as long as clearing some ten accumulators. */
    const int64_t outputs = job.source_row * a->out, lanes = job.items * p->channels;
    const int64_t size = job.items ? job.plane * lanes : job.slab * job.band;
    const int64_t terms = job.items ? outputs * lanes : div_up(outputs, job.slabs) * job.band;
    const int64_t slabs =
        job.items ? div_up(p->batch, job.items) : p->batch * job.bands * job.slabs;
    return mla_nn_parallel_for(call, slabs, size / 2 + 5 * terms,
                               job.in_place ? 0 : size * type_bytes(job.type),
                               job.items ? scatter_items : scatter_slabs, &job);
}
