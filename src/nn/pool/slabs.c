/* Pools with a channel in each lane, so that one window's bounds serve many elements however
 * small the planes are. Channels that are not dense f32 are transposed or cast a slab at a time. */
#include "nn/pool/slabs.h"

#include "format/quantised.h"

/* These are estimates. The sizes count elements. */
enum {
    SLAB = 8 * KIB,        /* the usual source of a slab, which then stays in L1 */
    LARGE_SLAB = 32 * KIB, /* A band narrows until its fewest rows are this small. */
    LARGEST_SLAB = 512 * KIB,
    /* Neighbouring slabs both read some rows. A slab has so many times those of its own. */
    ROWS_A_SHARED_ROW = 4,
    /* The channels of a band, when they come first in memory and when last. */
    BAND_OF_PLANES = 64,
    BAND_OF_PIXELS = 512,
    /* So few channels, last in memory or first, fill vectors worse than the positions of a row that
     * has so many for each. */
    FEW_CHANNELS = 3,
    FEW_PLANES = 8,
    ROW_A_CHANNEL = 12,
    /* The same for a gradient that sums more than a few terms. */
    GRADIENT_ROW_A_CHANNEL = 48,
    FEW_TERMS = 4,
    NEAR_CODES = 3
};

void mla_pool_join_planes(struct pool_problem *p) {
    struct image *const images[] = {&p->source, &p->target, &p->indices};
    for (int i = 0; i < COUNT(images); i++)
        if (p->channels > 1 && images[i]->item != p->channels * images[i]->channel)
            return;
    for (int i = 0; i < COUNT(images) && p->channels == 1; i++)
        images[i]->channel = images[i]->item;
    p->channels *= p->batch;
    p->batch = 1;
}

int mla_pool_first_axis(const struct pool_problem *p) {
    int axis = 0;
    while (axis + 1 < POOL_AXES && p->axis[axis].in == 1 && p->axis[axis].out == 1 &&
           p->axis[axis].window == 1 && !p->axis[axis].before && p->axis[axis].stride == 1)
        axis++;
    return axis;
}

void mla_pool_sizes(const struct pool_problem *p, bool of_source, int64_t size[POOL_AXES]) {
    for (int axis = 0; axis < POOL_AXES; axis++)
        size[axis] = of_source == p->gradient ? p->axis[axis].out : p->axis[axis].in;
}

struct range mla_pool_reach(const struct pool_problem *p, int axis, struct range target) {
    const struct pool_axis *a = &p->axis[axis];
    if (!p->gradient)
        return (struct range){
            max64(0, target.begin * a->stride - a->before),
            min64(a->in, (target.end - 1) * a->stride - a->before + extent_of(a))};
    const int64_t begin = div_up(max64(0, target.begin + a->before - extent_of(a) + 1), a->stride);
    return (struct range){
        begin, max64(begin, min64(a->out, (target.end - 1 + a->before) / a->stride + 1))};
}

struct tile mla_pool_tile(const struct image *image, const int64_t size[POOL_AXES],
                          struct slab *slab) {
    char *data = image->data + slab->item * image->item + slab->channels.begin * image->channel;
    int64_t run = 1, rest = slab->positions.begin;
    ptrdiff_t step = 0;
    int axis = POOL_AXES - 1;
    for (; axis >= 0 && (run == 1 || size[axis] == 1 || image->stride[axis] == run * step);
         axis--) {
        step = run == 1 ? image->stride[axis] : step;
        run *= size[axis];
    }
    if (axis >= 0) {
        int64_t outer = rest / run;
        for (rest %= run; axis >= 0; outer /= size[axis--])
            data += outer % size[axis] * image->stride[axis];
        slab->positions.end = min64(slab->positions.end, slab->positions.begin + run - rest);
    }
    return (struct tile){data + rest * step, step, image->channel, image->type};
}

void mla_pool_convert_slab(const struct tile_kernel *kernel, const struct image *image,
                           const int64_t size[POOL_AXES], struct slab slab, struct tile held,
                           bool writes) {
    const struct range all = slab.positions;
    for (int64_t first = all.begin; first < all.end; first = slab.positions.end) {
        slab.positions = (struct range){first, all.end};
        const struct tile sides[][PARTS] = {
            {mla_pool_tile(image, size, &slab),
             {writes ? (char *)&image->scale : NULL, 0, 0, MULACC_F32},
             {(char *)&image->zero, 0, 0, MULACC_F32}},
            {tile_from(held, first - all.begin, 0)}};
        (is_byte(image->type) ? kernel->convert : kernel->cast)(
            sides[writes], slab.positions.end - first, slab.channels.end - slab.channels.begin,
            sides[!writes]);
    }
}

static bool serves_in_place(const struct pool_problem *p, const struct image *image) {
    return !image->data || (type_bytes(image->type) == sizeof(float) &&
                            (image->channel == sizeof(float) || p->channels == 1));
}

static enum lane lane_for(const struct pool_problem *p) {
    const struct image *x = &p->source, *out = &p->target;
    if (p->indices.data || !is_byte(x->type) || out->type != x->type || out->scale != x->scale ||
        x->channel != 1 || out->channel != 1)
        return ONE_FLOAT;
    if (is_average(p->kind))
        return ONE_CODE;
    return out->zero == x->zero && p->channels >= lane_bytes(FOUR_CODES) ? FOUR_CODES : ONE_FLOAT;
}

/* A sum goes along each row of the window, and then over those. Neither chain may be long, and that
 * order is not the one that `reproducible` keeps for floats. */
static bool suits_slabs(const struct nn_call *call, const struct pool_problem *p) {
    const struct pool_axis *a = p->axis;
    if (is_average(p->kind) &&
        ((call->reproducible && !is_byte(p->source.type)) || a[2].window > CHAIN ||
         a[1].window > CHAIN || a[0].window > CHAIN / a[1].window))
        return false;
    const int64_t row = p->gradient ? a[2].in / a[2].stride : a[2].out;
    const int64_t few = has_channels_last(&p->source) ? FEW_CHANNELS : FEW_PLANES;
    /* A tile divides a gradient anew at each tap, where a slab does so once. */
    const int64_t rows =
        p->gradient && terms_of_a_sum(p) > FEW_TERMS ? GRADIENT_ROW_A_CHANNEL : ROW_A_CHANNEL;
    /* A tile reads codes singly unless they are near each other. */
    return p->channels > few || row < rows * p->channels ||
           (is_byte(p->source.type) &&
            (double)a[2].stride * (double)abs64(p->source.stride[2]) > NEAR_CODES);
}

/* If several items fit in a slab, makes them one more axis, with a window of one. Indices would
 * count along that axis too. */
static void stack_items(struct pool_problem *p) {
    const int axis = mla_pool_first_axis(p) - 1;
    const struct pool_axis *a = p->axis;
    const double size =
        (double)(p->channels * max64(a[1].in, a[1].out)) * (double)max64(a[2].in, a[2].out);
    if (axis < 0 || p->indices.data || 2 * size > SLAB)
        return;
    p->axis[axis].in = p->axis[axis].out = p->batch;
    p->source.stride[axis] = p->source.item;
    p->target.stride[axis] = p->target.item;
    p->batch = 1;
}

bool mla_pool_plan_slabs(const struct nn_call *call, struct pool_problem *p,
                         struct slab_plan *plan) {
    if (!suits_slabs(call, p))
        return false;
    stack_items(p);
    *plan =
        (struct slab_plan){call->kernel,   mla_tile_kernel(call->kernel->features), p,
                           lane_for(p),    .axis = mla_pool_first_axis(p),          .source_row = 1,
                           .target_row = 1};
    plan->channels = plan->lane == FOUR_CODES ? p->channels / lane_bytes(FOUR_CODES) : p->channels;
    mla_pool_sizes(p, true, plan->source_size);
    mla_pool_sizes(p, false, plan->target_size);
    for (int axis = plan->axis + 1; axis < POOL_AXES; axis++) {
        plan->source_row *= plan->source_size[axis];
        plan->target_row *= plan->target_size[axis];
    }
    const struct pool_axis *a = &p->axis[plan->axis];
    const int64_t extent = extent_of(a), all_rows = plan->target_size[plan->axis];
    const int64_t row = max64(plan->source_row, plan->target_row);
    if (max64(max64(row, extent), a->stride) > LARGEST_SLAB)
        return false;
    /* These count places of x, whether that is the source or the target. */
    const int64_t least = min64(a->in, max64(extent, ROWS_A_SHARED_ROW * (extent - a->stride)));
    plan->band =
        min64(plan->channels, has_channels_last(&p->source) ? BAND_OF_PIXELS : BAND_OF_PLANES);
    while (plan->band > MOST_LANES && least * row * plan->band > LARGE_SLAB)
        plan->band = round_up(plan->band / 2, MOST_LANES);
    const int64_t places = max64(least, SLAB / (row * plan->band));
    plan->rows = min64(all_rows, p->gradient ? places : div_up(places, a->stride));
    plan->source_rows =
        min64(plan->source_size[plan->axis], p->gradient ? (plan->rows + extent) / a->stride + 1
                                                         : (plan->rows - 1) * a->stride + extent);
    if (max64(plan->rows, plan->source_rows) * row * plan->band > LARGEST_SLAB)
        return false;
    plan->bands = div_up(plan->channels, plan->band);
    plan->slabs = div_up(all_rows, plan->rows);
    if (plan->lane != ONE_FLOAT)
        return true;
    const int64_t target = round_up(plan->rows * plan->target_row * plan->band, MOST_LANES);
    if (p->gradient || !serves_in_place(p, &p->source))
        plan->source_buffer =
            round_up(plan->source_rows * plan->source_row * plan->band, MOST_LANES);
    plan->target_buffer = serves_in_place(p, &p->target) ? 0 : target;
    plan->index_buffer = serves_in_place(p, &p->indices) ? 0 : target;
    return true;
}

static struct pool_span span_of(const struct pool_problem *p, int axis, int64_t place) {
    const struct pool_axis *a = &p->axis[axis];
    struct range taps = mla_pool_reach(p, axis, (struct range){place, place + 1});
    if (p->gradient)
        return (struct pool_span){taps.begin, taps.end - taps.begin, 1};
    if (a->dilation == 1)
        return (struct pool_span){taps.begin, taps.end - taps.begin,
                                  (float)window_size(a, counts_padding(p->kind), place)};
    const int64_t start = place * a->stride - a->before;
    taps.begin = start + round_up(taps.begin - start, a->dilation);
    return (struct pool_span){taps.begin, div_up(max64(0, taps.end - taps.begin), a->dilation), 1};
}

static int64_t most_spans(const struct slab_plan *plan) {
    int64_t count = 0;
    for (int axis = 0; axis < POOL_AXES; axis++)
        count += axis == plan->axis ? plan->rows + plan->source_rows
                                    : plan->target_size[axis] + plan->source_size[axis];
    return count;
}

/* Sets the sizes and the spans of the slabs that have these places along the plan's axis. */
static void describe_box(const struct slab_plan *plan, struct range rows, struct range source_rows,
                         struct pool_span *spans, struct pool_slab *slab) {
    const struct pool_problem *p = plan->p;
    for (int axis = 0; axis < POOL_AXES; axis++) {
        const bool is_cut = axis == plan->axis;
        const struct range target = is_cut ? rows : (struct range){0, plan->target_size[axis]};
        const struct range source =
            is_cut ? source_rows : (struct range){0, plan->source_size[axis]};
        slab->size[axis] = target.end - target.begin;
        slab->source_size[axis] = source.end - source.begin;
        slab->spans[axis] = spans;
        for (int64_t place = target.begin; place < target.end; place++, spans++) {
            *spans = span_of(p, axis, place);
            spans->first = spans->taps ? spans->first - source.begin : 0;
        }
        slab->windows[axis] = spans;
        for (int64_t place = source.begin; p->gradient && place < source.end; place++)
            spans++->size = (float)window_size(&p->axis[axis], counts_padding(p->kind), place);
    }
    slab->first_number = source_rows.begin * plan->source_row;
}

/* An image from a slab's start on: where it lies, or if there is a buffer as it will lie in that.
 */
static struct image view_of(const struct slab_plan *plan, const struct image *image,
                            const int64_t size[POOL_AXES], const struct slab *slab,
                            int64_t first_row, float *buffer) {
    struct image view = *image;
    if (!buffer && image->data)
        view.data += slab->item * image->item + slab->channels.begin * lane_bytes(plan->lane) +
                     first_row * image->stride[plan->axis];
    if (!buffer)
        return view;
    view.data = (char *)buffer;
    view.stride[2] = (slab->channels.end - slab->channels.begin) * (int64_t)sizeof(float);
    for (int axis = 1; axis >= 0; axis--)
        view.stride[axis] = axis < plan->axis ? 0 : view.stride[axis + 1] * size[axis + 1];
    return view;
}

static void pool_slabs(const void *argument, struct range slabs, void *memory) {
    const struct slab_plan *plan = argument;
    const struct pool_problem *p = plan->p;
    const int64_t elements[] = {plan->source_buffer, plan->target_buffer, plan->index_buffer};
    float *buffer[COUNT(elements)], *end = memory;
    for (int i = 0; i < COUNT(elements); end += elements[i++])
        buffer[i] = elements[i] ? end : NULL;
    struct pool_slab box = {.p = p, .lane = plan->lane};
    struct range rows = {0}, source_rows = {0};
    /* Slabs are numbered in the order of memory. */
    const bool bands_first = has_channels_last(&p->source);
    for (int64_t number = slabs.begin; number < slabs.end; number++) {
        const int64_t within = number % (plan->slabs * plan->bands);
        const int64_t band = bands_first ? within % plan->bands : within / plan->slabs;
        const int64_t row =
            (bands_first ? within / plan->bands : within % plan->slabs) * plan->rows;
        if (number == slabs.begin || row != rows.begin) {
            rows = (struct range){row, min64(row + plan->rows, plan->target_size[plan->axis])};
            source_rows = mla_pool_reach(p, plan->axis, rows);
            describe_box(plan, rows, source_rows, (struct pool_span *)end, &box);
        }
        struct slab slab = {
            number / (plan->slabs * plan->bands),
            {band * plan->band, min64(plan->channels, (band + 1) * plan->band)},
            {source_rows.begin * plan->source_row, source_rows.end * plan->source_row}};
        box.channels = slab.channels.end - slab.channels.begin;
        box.spare_codes = plan->lane == FOUR_CODES && slab.channels.end == plan->channels
                              ? (int)(p->channels % lane_bytes(FOUR_CODES))
                              : 0;
        box.source =
            view_of(plan, &p->source, plan->source_size, &slab, source_rows.begin, buffer[0]);
        box.target = view_of(plan, &p->target, plan->target_size, &slab, row, buffer[1]);
        box.indices = view_of(plan, &p->indices, plan->target_size, &slab, row, buffer[2]);
        if (buffer[0])
            mla_pool_convert_slab(plan->tiles, &p->source, plan->source_size, slab,
                                  dense_tile(buffer[0], MULACC_F32, box.channels), false);
        plan->kernel->pool_slab(&box);
        slab.positions = (struct range){row * plan->target_row, rows.end * plan->target_row};
        if (buffer[1])
            mla_pool_convert_slab(plan->tiles, &p->target, plan->target_size, slab,
                                  dense_tile(buffer[1], MULACC_F32, box.channels), true);
        if (buffer[2])
            mla_pool_convert_slab(plan->tiles, &p->indices, plan->target_size, slab,
                                  dense_tile(buffer[2], MULACC_S32, box.channels), true);
    }
}

mulacc_status mla_pool_slabs(struct nn_call *call, const struct slab_plan *plan) {
    const struct pool_problem *p = plan->p;
    const int64_t floats = plan->source_buffer + plan->target_buffer + plan->index_buffer;
    const int64_t bytes =
        floats * (int64_t)sizeof(float) + most_spans(plan) * (int64_t)sizeof(struct pool_span);
    const double terms = terms_of_a_sum(p);
    const int64_t cost = 2 * floats + plan->rows * plan->target_row *
                                          round_up(plan->band, MOST_LANES) *
                                          (2 + (int64_t)(terms < MIB ? terms : MIB) / 4);
    return mla_nn_parallel_for(call, p->batch * plan->bands * plan->slabs, cost, bytes, pool_slabs,
                               plan);
}
