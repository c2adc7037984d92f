/* Hands network operators to a back end. */
#include "nn/device.h"

#include "device/device.h"
#include "format/convert.h"
#include "nn/call.h"
#include "nn/norm/device.h"
#include "nn/pool/problem.h"
#include "nn/rope/device.h"

static const enum slot slot_of[DEVICE_SLOTS] = {OUTPUT, X, Y, WEIGHT, OFFSET, INDEX};

mulacc_status mla_nn_check_places(const struct nn_call *call, const struct operand *operand,
                                  int count) {
    for (int i = 0; i < count && call->context->backend; i++)
        if (operand[i].tensor && !is_empty(&operand[i]))
            TRY(mla_check_on_device(call->context, operand[i].name, operand[i].tensor->data,
                                    operand[i].tensor->type));
    return MULACC_OK;
}

mulacc_status mla_nn_device_loops(const slots tensor, enum slot leader, unsigned set,
                                  enum axis_order order, struct device_loops *loops) {
    struct axes axes;
    mla_find_axes(tensor, leader, set, order, 0, &axes);
    if (axes.count > INT32_MAX)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "the call covers %lld elements; on a GPU they must be fewer than 2^31",
                    (long long)axes.count);
    loops->rank = axes.rank;
    loops->count = (int32_t)axes.count;
    for (int i = 0; i < axes.rank; i++) {
        loops->size[i] = (int32_t)axes.axis[i].size;
        for (int slot = 0; slot < DEVICE_SLOTS; slot++)
            loops->stride[i][slot] = axes.axis[i].stride[slot_of[slot]];
    }
    return MULACC_OK;
}

/* Indices, which are s32 or s64, are no operator's choice. */
static type_set value_types(const mulacc_type *type, int count) {
    type_set types = 0;
    for (int slot = 0; slot < count; slot++)
        types |= type[slot] ? TYPE_BIT(type[slot]) : 0;
    return types & ~(TYPE_BIT(MULACC_S32) | TYPE_BIT(MULACC_S64));
}

type_set mla_nn_device_operands(const slots tensor, int count, char **data, mulacc_type *type) {
    for (int slot = 0; slot < count; slot++) {
        const mulacc_tensor *t = tensor[slot_of[slot]];
        data[slot] = t ? t->data : NULL;
        type[slot] = t ? t->type : 0;
    }
    return value_types(type, count);
}

static enum backend_operator operator_of(int32_t function) {
    switch (function) {
    case DEVICE_GATHER:
        return BACKEND_GATHER;
    case DEVICE_SCATTER:
        return BACKEND_SCATTER;
    case DEVICE_SOFTMAX:
    case DEVICE_LOG_SOFTMAX:
        return BACKEND_SOFTMAX;
    case DEVICE_LAYER_NORM:
    case DEVICE_RMS_NORM:
        return BACKEND_NORM;
    case DEVICE_GREATEST:
    case DEVICE_LEAST:
        return BACKEND_TOP_K;
    default:
        ASSUME(function >= MULACC_REDUCE_SUM);
        return BACKEND_REDUCE;
    }
}

static mulacc_status hand_over(const struct nn_call *call, const slots tensor,
                               struct device_groups *g) {
    (void)mla_nn_device_operands(tensor, DEVICE_SLOTS, g->data, g->type);
    g->type[AT_Y] = 0; /* It holds no values: its offsets number a scatter's indices. */
    g->reproducible = call->reproducible;
    return mla_device_run(call->context, operator_of(g->function),
                          value_types(g->type, COUNT(g->type)), g, &call->options, NULL);
}

static mulacc_status describe_elementwise(const slots tensor, struct device_elementwise *e) {
    (void)mla_nn_device_operands(tensor, COUNT(e->data), e->data, e->type);
    return mla_nn_device_loops(tensor, OUTPUT, ALL_AXES, BY_STRIDE, &e->loops);
}

static mulacc_status find_groups(const slots tensor, unsigned within, struct device_groups *g) {
    TRY(mla_nn_device_loops(tensor, X, ~within, BY_STRIDE, &g->across));
    return mla_nn_device_loops(tensor, X, within, LOGICAL, &g->within);
}

mulacc_status mla_nn_device_elementwise(const struct nn_call *call, const slots tensor,
                                        int32_t function, float low, float high) {
    struct device_elementwise e = {.function = function, .low = low, .high = high};
    TRY(describe_elementwise(tensor, &e));
    return mla_device_run(call->context, BACKEND_ELEMENTWISE, value_types(e.type, COUNT(e.type)),
                          &e, &call->options, NULL);
}

mulacc_status mla_nn_device_map(const struct nn_call *call, const slots tensor, enum slot leader,
                                struct device_groups *g) {
    TRY(mla_nn_device_loops(tensor, leader, ALL_AXES, BY_STRIDE, &g->across));
    return hand_over(call, tensor, g);
}

mulacc_status mla_nn_device_groups(const struct nn_call *call, const slots tensor, unsigned within,
                                   struct device_groups *g) {
    TRY(find_groups(tensor, within, g));
    return hand_over(call, tensor, g);
}

mulacc_status mla_nn_device_add_norm(const struct nn_call *call, const slots addition,
                                     const slots tensor, unsigned within, int32_t function,
                                     double eps) {
    const struct device_groups g = {
        .function = function, .eps = eps, .reproducible = call->reproducible};
    struct device_add_norm p = {{.function = MULACC_ADD}, g, g};
    slots all;
    memcpy(all, tensor, sizeof all);
    all[slot_of[AT_ADDEND]] = addition[X];
    all[slot_of[AT_RESIDUAL]] = addition[Y];
    TRY(describe_elementwise(addition, &p.add));
    TRY(find_groups(tensor, within, &p.norm));
    TRY(find_groups(all, within, &p.fused));
    (void)mla_nn_device_operands(tensor, DEVICE_SLOTS, p.norm.data, p.norm.type);
    (void)mla_nn_device_operands(all, DEVICE_SLOTS, p.fused.data, p.fused.type);
    return mla_device_run(call->context, BACKEND_ADD_NORM, value_types(p.fused.type, DEVICE_SLOTS),
                          &p, &call->options, NULL);
}

mulacc_status mla_nn_device_rope(const struct nn_call *call, const slots tensor, int64_t width,
                                 bool adjacent) {
    const mulacc_tensor *cosines = tensor[slot_of[AT_COSINES]], *sines = tensor[slot_of[AT_SINES]];
    const slots walked = {tensor[OUTPUT], tensor[X], [INDEX] = tensor[INDEX]};
    struct device_rope r = {.positions = cosines->size[0],
                            .cosines_row = broadcast_stride(cosines, 1),
                            .sines_row = broadcast_stride(sines, 1),
                            .pairs = (int32_t)cosines->size[1],
                            .width = (int32_t)width,
                            .adjacent = adjacent};
    TRY(mla_nn_device_loops(walked, OUTPUT, ALL_AXES, BY_STRIDE, &r.rows)); /* checks the limit */
    TRY(mla_nn_device_loops(walked, OUTPUT, ALL_AXES - 1, BY_STRIDE, &r.rows));
    (void)mla_nn_device_operands(tensor, DEVICE_SLOTS, r.data, r.type);
    for (int slot = 0; slot < AT_INDEX; slot++)
        r.step[slot] = r.type[slot] ? broadcast_stride(tensor[slot_of[slot]], 0) : 0;
    return mla_device_run(call->context, BACKEND_ROPE, value_types(r.type, AT_INDEX), &r,
                          &call->options, NULL);
}

static struct device_matrix image_matrix(const struct image *image) {
    return (struct device_matrix){image->data,
                                  image->stride[2],
                                  image->channel,
                                  {0, image->stride[1], image->stride[0], image->item},
                                  image->type};
}

static struct device_matrix number_of(const mulacc_tensor *t) {
    return t ? (struct device_matrix){.data = t->data, .type = t->type} : (struct device_matrix){0};
}

static struct device_operand operand_of(const struct image *image, const struct quantised *q) {
    return (struct device_operand){image_matrix(image), number_of(q ? q->part[SCALE].tensor : NULL),
                                   number_of(q ? q->part[ZERO].tensor : NULL)};
}

mulacc_status mla_nn_device_pool(const struct nn_call *call, const struct pool_problem *p,
                                 const struct quantised *x, const struct quantised *out) {
    struct device_pool pool = {p->kind,
                               operand_of(p->gradient ? &p->target : &p->source, x),
                               operand_of(p->gradient ? &p->source : &p->target, out),
                               image_matrix(&p->indices),
                               p->batch,
                               p->channels,
                               {{0}},
                               call->reproducible};
    for (int i = 0; i < POOL_AXES; i++) {
        const struct pool_axis *a = &p->axis[POOL_AXES - 1 - i];
        _Static_assert(sizeof *a == sizeof pool.axis[i], "they have the same members");
        memcpy(&pool.axis[i], a, sizeof *a);
    }
    return mla_device_run(call->context, p->gradient ? BACKEND_POOL_GRADIENT : BACKEND_POOL,
                          TYPE_BIT(p->source.type) | TYPE_BIT(p->target.type), &pool,
                          &call->options, NULL);
}
