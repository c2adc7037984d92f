/* Pooling and its gradient: their geometry, their checks, and cutting the target into tiles. */
#include "format/quantised.h"
#include "mulacc/conv.h"
#include "nn/call.h"
#include "nn/elementwise/elementwise.h"

static mulacc_status check_entry(const char *name, int i, int64_t value, int64_t least) {
    if (value < least || value > MULACC_MAX_CONV_STEP)
        return FAIL(MULACC_ERROR_ARGUMENT, "%s[%d] is %lld; it must be from %lld to %d", name, i,
                    (long long)value, (long long)least, MULACC_MAX_CONV_STEP);
    return MULACC_OK;
}

static int64_t extent_of(const struct pool_axis *a) { return (a->window - 1) * a->dilation + 1; }

static mulacc_status read_axis(const mulacc_pool_params *params, int i, int64_t in,
                               struct pool_axis *a) {
    TRY(check_entry("window", i, params->window[i], 0));
    TRY(check_entry("stride", i, params->stride[i], 0));
    TRY(check_entry("dilation", i, params->dilation[i], 1));
    TRY(check_entry("pad_before", i, params->pad_before[i], 0));
    TRY(check_entry("pad_after", i, params->pad_after[i], 0));
    if (in < 1 || in >= INT64_C(1) << 59)
        return FAIL(MULACC_ERROR_ARGUMENT, "axis %d of x has the size %lld, which cannot be pooled",
                    i + 2, (long long)in);
    if (params->dilation[i] > 1 && (params->kind != MULACC_POOL_MAX || !params->window[i]))
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "dilation[%d] is %lld; only a maximum with a window may have one", i,
                    (long long)params->dilation[i]);
    const int64_t window = params->window[i] ? params->window[i] : in;
    *a = (struct pool_axis){in,
                            0,
                            window,
                            params->stride[i] ? params->stride[i] : window,
                            params->dilation[i],
                            params->pad_before[i],
                            params->pad_after[i]};
    if (max64(a->before, a->after) >= extent_of(a))
        return FAIL(
            MULACC_ERROR_ARGUMENT,
            "the padding of axis %d is %lld; it must be less than the window's extent, %lld", i + 2,
            (long long)max64(a->before, a->after), (long long)extent_of(a));
    return MULACC_OK;
}

/* Sets all but the sizes of the output. */
static mulacc_status read_geometry(const mulacc_tensor *x, const mulacc_pool_params *given,
                                   struct pool_problem *p) {
    mulacc_pool_params params = MULACC_POOL_PARAMS_INIT;
    TRY(mla_read_struct("params", given, &params, sizeof params));
    if (params.kind < MULACC_POOL_MAX || params.kind > MULACC_POOL_AVERAGE_PADDED)
        return FAIL(MULACC_ERROR_ARGUMENT, "kind is %d, which is no known pooling", params.kind);
    if (x->rank < 3 || x->rank > 2 + POOL_AXES)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "x has %d axes; it must be [batch, channels, 1 to 3 sizes]", x->rank);
    if (x->size[0] < 0 || x->size[1] < 0)
        return FAIL(MULACC_ERROR_ARGUMENT, "x has the shape %s; a size must not be negative",
                    mla_shape_text(x).text);
    p->kind = params.kind;
    p->batch = x->size[0];
    p->channels = x->size[1];
    for (int axis = 0, i = x->rank - 2 - POOL_AXES; axis < POOL_AXES; axis++, i++) {
        p->axis[axis] = (struct pool_axis){1, 1, 1, 1, 1, 0, 0};
        if (i >= 0)
            TRY(read_axis(&params, i, x->size[i + 2], &p->axis[axis]));
    }
    return MULACC_OK;
}

/* With `like`, each size is rounded up if that gives its size. */
static mulacc_status find_sizes(struct pool_problem *p, int rank, bool rounds_up,
                                const mulacc_tensor *like, int64_t *size) {
    size[0] = p->batch;
    size[1] = p->channels;
    for (int i = 2; i < rank; i++) {
        struct pool_axis *a = &p->axis[POOL_AXES - rank + i];
        const int64_t room = a->in + a->before + a->after - extent_of(a);
        const int64_t down = room < 0 ? 0 : room / a->stride + 1;
        const int64_t up =
            down + (room > (down - 1) * a->stride && down * a->stride - a->before < a->in);
        size[i] = a->out = rounds_up || (like && i < like->rank && like->size[i] == up) ? up : down;
        if (!a->out)
            return FAIL(MULACC_ERROR_ARGUMENT,
                        "the window spans %lld elements, but axis %d has %lld with its padding",
                        (long long)extent_of(a), i, (long long)(a->in + a->before + a->after));
    }
    return MULACC_OK;
}

mulacc_status mulacc_pool_output_size(const mulacc_tensor *x, const mulacc_pool_params *params,
                                      int32_t round_up, int64_t *size) {
    struct pool_problem p;
    int64_t found[2 + POOL_AXES];
    if (!x || !size)
        return FAIL(MULACC_ERROR_ARGUMENT, "%s is NULL", x ? "size" : "x");
    TRY(read_geometry(x, params, &p));
    TRY(find_sizes(&p, x->rank, round_up, NULL, found));
    memcpy(size, found, x->rank * sizeof *size);
    return MULACC_OK;
}

static struct image image_of(const mulacc_tensor *t) {
    struct image image = {t->data, t->type, stride_of(t, 0), stride_of(t, 1), {0}, 1, 0};
    for (int i = 2; i < t->rank; i++)
        image.stride[POOL_AXES - t->rank + i] = stride_of(t, i);
    return image;
}

static mulacc_status check_pooled(const struct operand *x, const struct operand *out,
                                  const mulacc_tensor *indices, const mulacc_pool_params *params,
                                  struct operand *chosen, struct pool_problem *p) {
    mulacc_tensor shape = {.rank = x->tensor->rank};
    TRY(read_geometry(x->tensor, params, p));
    TRY(find_sizes(p, shape.rank, false, out->tensor, shape.size));
    TRY(mla_nn_check_shape(out, &shape));
    *chosen = (struct operand){"indices", NULL, 0, 0};
    if (indices ? p->kind != MULACC_POOL_MAX : p->gradient && p->kind == MULACC_POOL_MAX)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    indices ? "indices is given, but only a maximum has them"
                            : "indices is missing; the gradient of a maximum needs them");
    if (!indices)
        return MULACC_OK;
    TRY(mla_check_indices("indices", indices, chosen));
    if (indices->type != MULACC_S32)
        return FAIL(MULACC_ERROR_TYPE, "indices is s64; for pooling it must be s32");
    if ((double)p->axis[0].in * (double)p->axis[1].in * (double)p->axis[2].in > INT32_MAX)
        return FAIL(
            MULACC_ERROR_ARGUMENT,
            "%s has the shape %s; with indices a channel must have fewer than 2^31 elements",
            x->name, mla_shape_text(x->tensor).text);
    TRY(mla_nn_check_shape(chosen, &shape));
    p->indices = image_of(indices);
    return MULACC_OK;
}

/* A gradient takes a row in phases, each of the positions that meet the same taps. */
struct job {
    const struct nn_kernel *kernel;
    const struct pool_problem *p;
    int64_t size[POOL_AXES], step, phases, runs, bands;
};

static int64_t next_digit(int64_t *number, int64_t base) {
    const int64_t digit = *number % base;
    *number /= base;
    return digit;
}

static void pool_tiles(const void *argument, struct range tiles, void *memory) {
    (void)memory;
    const struct job *job = argument;
    const struct pool_problem *p = job->p;
    for (int64_t tile = tiles.begin; tile < tiles.end; tile++) {
        int64_t rest = tile, first[POOL_AXES];
        int64_t band = p->along_channels ? next_digit(&rest, job->bands) : 0;
        first[2] = next_digit(&rest, job->phases);
        first[2] += next_digit(&rest, job->runs) * p->tile_positions * job->step;
        first[1] = next_digit(&rest, job->size[1]);
        first[0] = next_digit(&rest, job->size[0]);
        band = p->along_channels ? band : next_digit(&rest, job->bands);
        if (first[2] < job->size[2])
            job->kernel->pool(p, rest, band * p->tile_channels, first, job->step,
                              min64(p->tile_positions, div_up(job->size[2] - first[2], job->step)));
    }
}

/* f32 holds the sum of this many codes exactly, and its mean closely enough to round it rightly. */
enum { CHAIN_OF_CODES = 32 * KIB };

static int64_t choose_chain(const struct pool_problem *p) {
    const int64_t chain = is_byte(p->source.type) ? CHAIN_OF_CODES : CHAIN;
    return p->kind != MULACC_POOL_MAX && terms_of_a_sum(p) > (double)chain ? chain : 0;
}

static void run_tiles(struct nn_call *call, struct pool_problem *p) {
    struct job job = {.kernel = call->kernel, .p = p, .step = p->gradient ? p->axis[2].stride : 1};
    int64_t taps = 1;
    for (int axis = 0; axis < POOL_AXES; axis++) {
        job.size[axis] = p->gradient ? p->axis[axis].in : p->axis[axis].out;
        taps = min64(TASK_ELEMENTS, taps * min64(TASK_ELEMENTS, p->axis[axis].window));
    }
    const int64_t positions = div_up(job.size[2], job.step);
    const bool channels_last = abs64(p->source.channel) < abs64(p->source.stride[2]);
    p->along_channels = channels_last ? 4 * p->channels > min64(positions, 16)
                                      : positions < 4 && p->channels > positions;
    const int64_t length = min64(p->along_channels ? p->channels : positions, POOL_POSITIONS);
    const int64_t rows =
        min64(p->along_channels ? positions : p->channels, POOL_TILE / round_up(length, 16));
    p->tile_channels = p->along_channels ? length : rows;
    p->tile_positions = p->along_channels ? rows : length;
    p->chain = choose_chain(p);
    job.phases = min64(job.step, job.size[2]);
    job.runs = div_up(positions, p->tile_positions);
    job.bands = div_up(p->channels, p->tile_channels);
    (void)mla_nn_share(call,
                       p->batch * job.bands * job.size[0] * job.size[1] * job.phases * job.runs,
                       length * rows * taps, 0, pool_tiles, &job);
}

static bool is_global(const struct pool_problem *p) {
    bool global = true;
    for (const struct pool_axis *a = p->axis; a < p->axis + POOL_AXES; a++)
        global &= a->window == a->in && a->out == 1 && a->dilation == 1 && !a->before && !a->after;
    return global;
}

static mulacc_status check_image(const struct nn_call *call, const char *const names[NAMES],
                                 const mulacc_tensor *t, struct quantised *coded) {
    TRY(mla_check_quantised(names, t, coded));
    if (!is_byte(t->type) && !is_short_float(t->type))
        return FAIL(MULACC_ERROR_TYPE, "%s is %s; it must be f32, bf16, f16, s8 or u8",
                    names[CODES], type_name(t->type));
    for (int part = SCALE; part <= ZERO; part++) {
        const struct operand *entries = &coded->part[part];
        if (entries->tensor &&
            (int64_t)(entries->end - entries->begin) > type_bytes(entries->tensor->type))
            return FAIL(MULACC_ERROR_UNSUPPORTED,
                        "%s has the shape %s; pooling takes one for the whole tensor",
                        entries->name, mla_shape_text(entries->tensor).text);
    }
    return call->context->backend ? MULACC_OK : mla_check_values(call->context, coded);
}

static struct image coded_image(const struct quantised *coded) {
    struct image image = image_of(coded->part[CODES].tensor);
    const mulacc_tensor *scale = coded->part[SCALE].tensor, *zero = coded->part[ZERO].tensor;
    if (scale)
        memcpy(&image.scale, scale->data, sizeof image.scale);
    if (zero)
        image.zero = zero->type == MULACC_S32  ? (float)load_index(zero->data, MULACC_S32)
                     : zero->type == MULACC_U8 ? (float)*(uint8_t *)zero->data
                                               : (float)*(int8_t *)zero->data;
    return image;
}

mulacc_status mulacc_pool(const mulacc_context *context, const mulacc_tensor *x,
                          const mulacc_tensor *out, const mulacc_tensor *indices,
                          const mulacc_pool_params *params, const mulacc_options *options) {
    static const char *const names[][NAMES] = {PART_NAMES("x"), PART_NAMES("out")};
    struct nn_call call;
    struct quantised from, to;
    struct operand chosen;
    struct pool_problem p = {0};
    TRY(mla_nn_begin_anywhere("pool", context, options, &call));
    TRY(check_image(&call, names[0], x, &from));
    TRY(check_image(&call, names[1], out, &to));
    TRY(check_pooled(from.part, to.part, indices, params, &chosen, &p));
    const struct operand operand[] = {to.part[CODES],   chosen,          from.part[CODES],
                                      from.part[SCALE], from.part[ZERO], to.part[SCALE],
                                      to.part[ZERO]};
    TRY(mla_nn_check_apart(operand, COUNT(operand), 2, 0));
    TRY(mla_nn_check_places(&call, operand, COUNT(operand)));
    if (is_empty(from.part))
        return mla_nn_end(&call, x);
    if (is_global(&p) && !indices && !is_byte(x->type) && !is_byte(out->type)) {
        TRY(mla_nn_reduce(&call, (slots){out, x},
                          p.kind == MULACC_POOL_MAX ? MULACC_REDUCE_MAX : MULACC_REDUCE_MEAN,
                          NULL));
    } else if (call.context->backend) {
        p.source = image_of(x);
        p.target = image_of(out);
        TRY(mla_nn_device_pool(&call, &p, &from, &to));
    } else {
        p.source = coded_image(&from);
        p.target = coded_image(&to);
        /* Scaling there and back would move a mean that is halfway between two codes. */
        if (is_byte(x->type) && is_byte(out->type) && p.source.scale == p.target.scale)
            p.source.scale = p.target.scale = 1;
        run_tiles(&call, &p);
    }
    return mla_nn_end(&call, x);
}

mulacc_status mulacc_pool_gradient(const mulacc_context *context, const mulacc_tensor *dy,
                                   const mulacc_tensor *indices, const mulacc_tensor *dx,
                                   const mulacc_pool_params *params,
                                   const mulacc_options *options) {
    struct nn_call call;
    struct operand operand[3];
    struct pool_problem p = {.gradient = true};
    TRY(mla_nn_begin("pool_gradient", context, options, &call));
    TRY(mla_nn_check_float("dy", dy, &operand[X]));
    TRY(mla_nn_check_float("dx", dx, &operand[OUTPUT]));
    TRY(check_pooled(&operand[OUTPUT], &operand[X], indices, params, &operand[2], &p));
    TRY(mla_nn_check_apart(operand, 3, 1, 0));
    if (is_empty(&operand[OUTPUT]))
        return mla_nn_end(&call, dx);
    if (is_global(&p) && !indices) {
        const float size = (float)(p.axis[0].in * p.axis[1].in * p.axis[2].in);
        const mulacc_tensor divisor = scalar_of(&size);
        mla_nn_elementwise(&call, (slots){dx, dy, &divisor},
                           &(struct elementwise_problem){.op = OP_DIVIDE});
    } else {
        p.source = image_of(dy);
        p.target = image_of(dx);
        if (indices)
            TRY(mla_nn_pool_scatter(&call, &p));
        else
            run_tiles(&call, &p);
    }
    return mla_nn_end(&call, dx);
}
