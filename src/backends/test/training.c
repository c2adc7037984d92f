/* The test back end's cross-entropy, batch norm and random numbers. */
#include "backends/test/runtime.h"

#include "nn/elementwise/device.h"
#include "nn/norm/device.h"

static mulacc_status cross_entropy(const void *arguments) {
    const struct device_cross_entropy *e = arguments;
    mulacc_tensor t[DEVICE_SLOTS];
    for (int slot = 0; slot < DEVICE_SLOTS; slot++) {
        t[slot] = mla_host_scalar(e->data[slot], e->type[slot]);
        mla_add_loops(&t[slot], &e->rows, slot);
        if (slot < COUNT(e->class_stride))
            mla_add_axis(&t[slot], e->classes, e->class_stride[slot]);
    }
    const mulacc_cross_entropy_params params = {
        .struct_size = sizeof params, .axis = -1, .dx_scale = e->scale};
    const mulacc_options options = options_of(e->reproducible);
    return mulacc_cross_entropy(NULL, &t[AT_X], &t[AT_INDEX], &t[AT_Y], if_present(&t[AT_OUT]),
                                &params, &options);
}

/* The channels come after a first axis, which a layer's weights lack. */
static mulacc_tensor batch_of(const struct device_batch_norm *b, int slot) {
    mulacc_tensor t = mla_host_scalar(b->positions.count ? b->data[slot] : NULL, b->type[slot]);
    struct device_loops rest = b->positions;
    if (b->task != BATCH_NORM_FOLD) {
        const int last = rest.count ? --rest.rank : 0;
        mla_add_axis(&t, rest.size[last], rest.stride[last][slot]);
    }
    mla_add_axis(&t, b->channels, b->channel_stride[slot]);
    mla_add_loops(&t, &rest, slot);
    if (!rest.count)
        mla_add_axis(&t, 0, 0);
    return t;
}

static mulacc_status batch_norm(const void *arguments) {
    const struct device_batch_norm *b = arguments;
    const mulacc_tensor x = batch_of(b, AT_X), dy = batch_of(b, AT_Y), out = batch_of(b, AT_OUT);
    mulacc_tensor held[CHANNEL_VECTORS];
    const mulacc_tensor *v[CHANNEL_VECTORS];
    for (int i = 0; i < CHANNEL_VECTORS; i++) {
        held[i] = mla_host_scalar(b->vector[i].data, b->vector[i].type);
        mla_add_axis(&held[i], b->channels, b->vector[i].stride);
        v[i] = if_present(&held[i]);
    }
    const mulacc_batch_norm_params params = {sizeof params,   b->training,        b->eps,
                                             b->momentum,     v[CHANNEL_WEIGHT],  v[CHANNEL_BIAS],
                                             v[CHANNEL_MEAN], v[CHANNEL_VARIANCE]};
    const mulacc_options options = options_of(b->reproducible);
    switch (b->task) {
    case BATCH_NORM_FORWARD:
        return mulacc_batch_norm(NULL, &x, &out, &params, &options);
    case BATCH_NORM_BACKWARD:
        return mulacc_batch_norm_gradient(NULL, &x, &dy, &out, v[CHANNEL_WEIGHT_OUT],
                                          v[CHANNEL_BIAS_OUT], &params, &options);
    case BATCH_NORM_FOLD:
        return mulacc_fold_batch_norm(NULL, &x, v[CHANNEL_LAYER_BIAS], &out, v[CHANNEL_BIAS_OUT],
                                      &params, &options);
    }
    return FAIL(MULACC_ERROR_DEVICE, "the batch norm task %d is unknown", (int)b->task);
}

/* The CPU numbers elements in row-major order, so the loops go back into that order. */
static mulacc_tensor numbered(const struct device_random *r, int slot) {
    const struct device_loops *given = &r->loops;
    struct device_loops sorted = *given;
    for (int i = 0; i < given->rank; i++) {
        int place = 0;
        for (int j = 0; j < given->rank; j++)
            place += given->stride[j][AT_INDEX] < given->stride[i][AT_INDEX];
        sorted.size[place] = given->size[i];
        sorted.stride[place][slot] = given->stride[i][slot];
    }
    mulacc_tensor t = mla_host_scalar(r->data[slot], r->type[slot]);
    mla_add_loops(&t, &sorted, slot);
    return t;
}

static mulacc_status draw(const void *arguments) {
    const struct device_random *r = arguments;
    const mulacc_philox *philox = &r->random.philox;
    const mulacc_tensor x = numbered(r, AT_X), out = numbered(r, AT_OUT);
    const mulacc_options options = options_of(true);
    switch (r->random.distribution) {
    case RANDOM_BITS:
        return mulacc_random(NULL, philox, MULACC_RANDOM_BITS, r->a, r->b, &out, &options);
    case RANDOM_UNIFORM:
        return mulacc_random(NULL, philox, MULACC_RANDOM_UNIFORM, r->a, r->b, &out, &options);
    case RANDOM_NORMAL:
        return mulacc_random(NULL, philox, MULACC_RANDOM_NORMAL, r->a, r->b, &out, &options);
    case RANDOM_DROPOUT:
        return mulacc_dropout(NULL, philox, r->a, &x, &out, &options);
    }
    return FAIL(MULACC_ERROR_DEVICE, "the distribution %d is unknown", (int)r->random.distribution);
}

mulacc_status mla_test_cross_entropy(const struct device_call *call, const void *problem,
                                     mulacc_choice *choice) {
    (void)choice;
    return mla_enqueue(call, cross_entropy, problem, sizeof(struct device_cross_entropy));
}

mulacc_status mla_test_batch_norm(const struct device_call *call, const void *problem,
                                  mulacc_choice *choice) {
    (void)choice;
    return mla_enqueue(call, batch_norm, problem, sizeof(struct device_batch_norm));
}

mulacc_status mla_test_random(const struct device_call *call, const void *problem,
                              mulacc_choice *choice) {
    (void)choice;
    return mla_enqueue(call, draw, problem, sizeof(struct device_random));
}
