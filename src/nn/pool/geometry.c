/* Checks pooling's windows, and finds the size of its output. */
#include "mulacc/conv.h"
#include "nn/call.h"
#include "nn/pool/problem.h"

/* No tensor has this many elements, and a size below it cannot overflow as padding is added. */
static const int64_t size_limit = INT64_C(1) << 59;

static mulacc_status check_entry(const char *name, int i, int64_t value, int64_t least) {
    if (value < least || value > MULACC_MAX_CONV_STEP)
        return FAIL(MULACC_ERROR_ARGUMENT, "%s[%d] is %lld; it must be from %lld to %d", name, i,
                    (long long)value, (long long)least, MULACC_MAX_CONV_STEP);
    return MULACC_OK;
}

static mulacc_status read_axis(const mulacc_pool_params *params, int i, int64_t in,
                               struct pool_axis *a) {
    TRY(check_entry("window", i, params->window[i], 0));
    TRY(check_entry("stride", i, params->stride[i], 0));
    TRY(check_entry("dilation", i, params->dilation[i], 1));
    TRY(check_entry("pad_before", i, params->pad_before[i], 0));
    TRY(check_entry("pad_after", i, params->pad_after[i], 0));
    if (in < 1 || in >= size_limit)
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

static bool is_pooling(mulacc_pooling kind) {
    switch ((enum pooling)kind) {
    case POOL_MAX:
    case POOL_AVERAGE:
    case POOL_AVERAGE_PADDED:
        return true;
    }
    return false;
}

/* Sets all but the sizes of the output. */
static mulacc_status read_windows(const mulacc_tensor *x, const mulacc_pool_params *given,
                                  struct pool_problem *p) {
    mulacc_pool_params params = MULACC_POOL_PARAMS_INIT;
    TRY(mla_read_struct("params", given, &params, sizeof params));
    if (!is_pooling(params.kind))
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

mulacc_status mla_pool_geometry(const mulacc_tensor *x, const mulacc_pool_params *given,
                                bool rounds_up, const mulacc_tensor *like, struct pool_problem *p,
                                int64_t *size) {
    TRY(read_windows(x, given, p));
    const int rank = x->rank;
    size[0] = p->batch;
    size[1] = p->channels;
    for (int i = 2; i < rank; i++) {
        struct pool_axis *a = &p->axis[POOL_AXES - rank + i];
        const int64_t room = a->in + a->before + a->after - extent_of(a);
        const int64_t down = room < 0 ? 0 : room / a->stride + 1;
        /* A window that passes the end of the padding counts only if it starts inside x. */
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
    TRY(mla_pool_geometry(x, params, round_up, NULL, &p, found));
    memcpy(size, found, x->rank * sizeof *size);
    return MULACC_OK;
}
