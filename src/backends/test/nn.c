/* The test back end's network operators. */
#include "backends/test/runtime.h"

#include <string.h>

#include "mulacc/convert.h"
#include "nn/device.h"
#include "nn/elementwise/device.h"
#include "nn/norm/device.h"
#include "nn/rope/device.h"

static mulacc_status elementwise(const void *arguments) {
    const struct device_elementwise *e = arguments;
    float zero = 0;
    mulacc_tensor t[AT_Y + 1];
    for (int slot = 0; slot < COUNT(t); slot++) {
        t[slot] = mla_host_scalar(e->data[slot], e->type[slot]);
        mla_add_loops(&t[slot], &e->loops, slot);
        if (!e->data[slot])
            t[slot] = (mulacc_tensor){.data = &zero, .type = MULACC_F32};
    }
    const double bounds[] = {e->low, e->high};
    const int32_t activation = e->function - GRADIENT_OFFSET;
    if (is_activation(activation))
        return mulacc_activate_gradient(NULL, activation,
                                        activation == MULACC_CLAMP ? bounds : NULL, &t[AT_X],
                                        &t[AT_Y], &t[AT_OUT], NULL);
    switch (e->function) {
        EACH_ACTIVATION(CASE_OF_ROW)
        return mulacc_activate(NULL, e->function, e->function == MULACC_CLAMP ? bounds : NULL,
                               &t[AT_X], &t[AT_OUT], NULL);
        EACH_UNARY(CASE_OF_ROW)
        return mulacc_unary(NULL, e->function, &t[AT_X], &t[AT_OUT], NULL);
        EACH_BINARY(CASE_OF_ROW)
        return mulacc_binary(NULL, e->function, &t[AT_X], &t[AT_Y], &t[AT_OUT], NULL);
    default:
        return FAIL(MULACC_ERROR_DEVICE, "the element-wise function %d is unknown", e->function);
    }
}

/* The operands of a device_groups, whose groups span the axes from `axis` on. */
struct grouped {
    mulacc_tensor t[DEVICE_SLOTS];
    int32_t axis;
    mulacc_options options;
};

static struct grouped grouped_of(const struct device_groups *g) {
    struct grouped h = {.options = {.struct_size = sizeof h.options,
                                    .flags = g->reproducible ? MULACC_REPRODUCIBLE : 0}};
    for (int slot = 0; slot < DEVICE_SLOTS; slot++) {
        mulacc_tensor *t = &h.t[slot];
        *t = mla_host_scalar(g->data[slot], g->type[slot]);
        mla_add_loops(t, &g->across, slot);
        h.axis = t->rank;
        mla_add_loops(t, &g->within, slot);
        if (t->rank == h.axis && t->rank < MULACC_MAX_RANK)
            mla_add_axis(t, 1, 0);
    }
    return h;
}

static mulacc_status reduce(const void *arguments) {
    const struct device_groups *g = arguments;
    struct grouped h = grouped_of(g);
    for (int axis = h.axis; axis < h.t[AT_OUT].rank; axis++)
        h.t[AT_OUT].size[axis] = 1;
    return mulacc_reduce(NULL, g->function, &h.t[AT_X], &h.t[AT_OUT], &h.options);
}

static mulacc_status top_k(const void *arguments) {
    const struct device_groups *g = arguments;
    struct grouped h = grouped_of(g);
    h.t[AT_OUT].size[h.axis] = h.t[AT_INDEX].size[h.axis] = g->count;
    return mulacc_top_k(NULL, &h.t[AT_X], h.axis, g->function == DEVICE_GREATEST, &h.t[AT_OUT],
                        &h.t[AT_INDEX], &h.options);
}

static mulacc_status softmax(const void *arguments) {
    const struct device_groups *g = arguments;
    const struct grouped h = grouped_of(g);
    return (g->function == DEVICE_SOFTMAX ? mulacc_softmax : mulacc_log_softmax)(
        NULL, &h.t[AT_X], h.axis, &h.t[AT_OUT], &h.options);
}

static mulacc_norm_params norm_params(const struct device_groups *g, const struct grouped *h) {
    return (mulacc_norm_params){sizeof(mulacc_norm_params), h->axis, g->eps,
                                if_present(&h->t[AT_WEIGHT]), if_present(&h->t[AT_BIAS])};
}

static mulacc_status norm(const void *arguments) {
    const struct device_groups *g = arguments;
    const struct grouped h = grouped_of(g);
    const mulacc_norm_params params = norm_params(g, &h);
    return (g->function == DEVICE_LAYER_NORM ? mulacc_layer_norm : mulacc_rms_norm)(
        NULL, &h.t[AT_X], &h.t[AT_OUT], &params, &h.options);
}

/* It takes the fused form wherever that has the loops of the norm, so that both forms are tested.
 */
static mulacc_status add_norm(const void *arguments) {
    const struct device_add_norm *p = arguments;
    if (p->fused.within.rank != p->norm.within.rank ||
        p->fused.across.rank != p->norm.across.rank) {
        TRY(elementwise(&p->add));
        return norm(&p->norm);
    }
    const struct grouped h = grouped_of(&p->fused);
    const mulacc_norm_params params = norm_params(&p->fused, &h);
    return (p->fused.function == DEVICE_LAYER_NORM ? mulacc_add_layer_norm : mulacc_add_rms_norm)(
        NULL, &h.t[AT_ADDEND], &h.t[AT_RESIDUAL], &h.t[AT_OUT], &h.t[AT_X], &params, &h.options);
}

static void find_offsets(const struct device_loops *loops, int32_t position,
                         int64_t at[DEVICE_SLOTS]) {
    memset(at, 0, DEVICE_SLOTS * sizeof *at);
    for (int i = 0; i < loops->rank; position /= loops->size[i++])
        for (int slot = 0; slot < DEVICE_SLOTS; slot++)
            at[slot] += position % loops->size[i] * loops->stride[i][slot];
}

/* Returns a tensor whose elements all lie along its last axis. */
static mulacc_tensor rope_line(const struct device_rope *r, int slot, int64_t offset, int rank,
                               int64_t size) {
    mulacc_tensor t = mla_host_scalar(size ? r->data[slot] + offset : NULL, r->type[slot]);
    while (t.rank < rank - 1)
        mla_add_axis(&t, 1, 0);
    mla_add_axis(&t, size, r->step[slot]);
    return t;
}

static mulacc_status rope(const void *arguments) {
    const struct device_rope *r = arguments;
    const char *positions = mla_on_host(r->data[AT_INDEX]);
    const mulacc_rope_params params = {
        sizeof params, r->adjacent ? MULACC_ROPE_ADJACENT : MULACC_ROPE_HALVES, NULL};
    for (int32_t row = 0; row < r->rows.count; row++) {
        int64_t at[DEVICE_SLOTS];
        find_offsets(&r->rows, row, at);
        const int64_t position = positions
                                     ? mla_read_integer(positions + at[AT_INDEX], r->type[AT_INDEX])
                                     : at[AT_INDEX];
        if (position < 0 || position >= r->positions)
            return FAIL(MULACC_ERROR_INDEX, "the position %lld is out of range",
                        (long long)position);
        const mulacc_tensor x = rope_line(r, AT_X, at[AT_X], 4, r->width),
                            out = rope_line(r, AT_OUT, at[AT_OUT], 4, r->width),
                            cosines =
                                rope_line(r, AT_COSINES, position * r->cosines_row, 2, r->pairs),
                            sines = rope_line(r, AT_SINES, position * r->sines_row, 2, r->pairs);
        TRY(mulacc_rope(NULL, &x, &cosines, &sines, &out, &params, NULL));
    }
    return MULACC_OK;
}

/* Positions are taken in order, so of a scatter's equal indices the last wins. */
static mulacc_status gather_or_scatter(const void *arguments) {
    const struct device_groups *g = arguments;
    char *x = mla_on_host(g->data[AT_X]), *out = mla_on_host(g->data[AT_OUT]);
    const char *indices = mla_on_host(g->data[AT_INDEX]);
    for (int32_t position = 0; position < g->across.count && out && indices; position++) {
        int64_t at[DEVICE_SLOTS];
        find_offsets(&g->across, position, at);
        const int64_t index = mla_read_integer(indices + at[AT_INDEX], g->type[AT_INDEX]);
        if (index < -g->entries || index >= g->entries)
            return FAIL(MULACC_ERROR_INDEX, "the index %lld is out of range", (long long)index);
        at[g->function == DEVICE_GATHER ? AT_X : AT_OUT] +=
            (index < 0 ? index + g->entries : index) * g->entry_stride;
        const mulacc_tensor from = {.data = x ? x + at[AT_X] : NULL, .type = g->type[AT_X]};
        const mulacc_tensor to = {.data = out + at[AT_OUT], .type = g->type[AT_OUT]};
        TRY(mulacc_convert(NULL, &from, &to, NULL));
    }
    return MULACC_OK;
}

/* [item, channel, depth, height, width], with the sizes of the input or of the output. */
static mulacc_tensor pooled_image(const struct device_pool *p, const struct device_matrix *m,
                                  bool is_input) {
    mulacc_tensor t = mla_host_scalar(m->data, m->type);
    mla_add_axis(&t, p->batch, m->batch[3]);
    mla_add_axis(&t, p->channels, m->column);
    for (int i = COUNT(p->axis); i--;)
        mla_add_axis(&t, is_input ? p->axis[i].in : p->axis[i].out, i ? m->batch[i] : m->row);
    return t;
}

static const mulacc_tensor *pooled_operand(struct host_operand *h, const struct device_pool *p,
                                           const struct device_operand *o, bool is_input) {
    h->codes = pooled_image(p, &o->codes, is_input);
    h->scale = mla_host_scalar(o->scale.data, o->scale.type);
    h->zero = mla_host_scalar(o->zero.data, o->zero.type);
    return mla_attach_quantization(h, 0, 0, NULL);
}

static mulacc_pool_params pool_params_of(const struct device_pool *p) {
    mulacc_pool_params params = {.struct_size = sizeof params, .kind = p->kind};
    for (int i = 0, axis = COUNT(p->axis) - 1; axis >= 0; i++, axis--) {
        /* 0 stands for these sizes, which may be past what can be given as a number. */
        params.window[i] = p->axis[axis].window == p->axis[axis].in ? 0 : p->axis[axis].window;
        params.stride[i] = p->axis[axis].stride == p->axis[axis].window ? 0 : p->axis[axis].stride;
        params.dilation[i] = p->axis[axis].dilation;
        params.pad_before[i] = p->axis[axis].before;
        params.pad_after[i] = p->axis[axis].after;
    }
    return params;
}

static mulacc_status pool_gradient(const void *arguments) {
    const struct device_pool *p = arguments;
    const mulacc_pool_params params = pool_params_of(p);
    const mulacc_tensor dx = pooled_image(p, &p->x.codes, true),
                        dy = pooled_image(p, &p->out.codes, false),
                        indices = pooled_image(p, &p->indices, false);
    return mulacc_pool_gradient(NULL, &dy, if_present(&indices), &dx, &params, NULL);
}

static mulacc_status pool(const void *arguments) {
    const struct device_pool *p = arguments;
    const mulacc_pool_params params = pool_params_of(p);
    struct host_operand x, out;
    const mulacc_tensor indices = pooled_image(p, &p->indices, false);
    const mulacc_options options = options_of(p->reproducible);
    return mulacc_pool(NULL, pooled_operand(&x, p, &p->x, true),
                       pooled_operand(&out, p, &p->out, false), if_present(&indices), &params,
                       &options);
}

mulacc_status mla_test_elementwise(const struct device_call *call, const void *problem,
                                   mulacc_choice *choice) {
    (void)choice;
    return mla_enqueue(call, elementwise, problem, sizeof(struct device_elementwise));
}

mulacc_status mla_test_reduce(const struct device_call *call, const void *problem,
                              mulacc_choice *choice) {
    (void)choice;
    return mla_enqueue(call, reduce, problem, sizeof(struct device_groups));
}

mulacc_status mla_test_top_k(const struct device_call *call, const void *problem,
                             mulacc_choice *choice) {
    (void)choice;
    return mla_enqueue(call, top_k, problem, sizeof(struct device_groups));
}

mulacc_status mla_test_gather_or_scatter(const struct device_call *call, const void *problem,
                                         mulacc_choice *choice) {
    (void)choice;
    return mla_enqueue(call, gather_or_scatter, problem, sizeof(struct device_groups));
}

mulacc_status mla_test_softmax(const struct device_call *call, const void *problem,
                               mulacc_choice *choice) {
    (void)choice;
    return mla_enqueue(call, softmax, problem, sizeof(struct device_groups));
}

mulacc_status mla_test_norm(const struct device_call *call, const void *problem,
                            mulacc_choice *choice) {
    (void)choice;
    return mla_enqueue(call, norm, problem, sizeof(struct device_groups));
}

mulacc_status mla_test_add_norm(const struct device_call *call, const void *problem,
                                mulacc_choice *choice) {
    (void)choice;
    return mla_enqueue(call, add_norm, problem, sizeof(struct device_add_norm));
}

mulacc_status mla_test_rope(const struct device_call *call, const void *problem,
                            mulacc_choice *choice) {
    (void)choice;
    return mla_enqueue(call, rope, problem, sizeof(struct device_rope));
}

mulacc_status mla_test_pool(const struct device_call *call, const void *problem,
                            mulacc_choice *choice) {
    (void)choice;
    return mla_enqueue(call, pool, problem, sizeof(struct device_pool));
}

mulacc_status mla_test_pool_gradient(const struct device_call *call, const void *problem,
                                     mulacc_choice *choice) {
    (void)choice;
    return mla_enqueue(call, pool_gradient, problem, sizeof(struct device_pool));
}
