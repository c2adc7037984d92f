/* Hands cross-entropy and batch norm to a back end. */
#include "nn/norm/device.h"

#include "device/device.h"
#include "nn/norm/batch_norm.h"
#include "nn/norm/problem.h"

mulacc_status mla_nn_device_cross_entropy(const struct nn_call *call, const slots tensor, int axis,
                                          double scale) {
    const mulacc_tensor *x = tensor[X], *dx = tensor[OUTPUT];
    struct device_cross_entropy e = {
        .class_stride = {[AT_OUT] = dx ? stride_of(dx, axis) : 0, [AT_X] = stride_of(x, axis)},
        .classes = (int32_t)x->size[axis],
        .scale = (float)scale,
        .reproducible = call->reproducible};
    TRY(mla_nn_device_loops(tensor, X, ~(1U << (x->rank - 1 - axis)), BY_STRIDE, &e.rows));
    const type_set types = mla_nn_device_operands(tensor, DEVICE_SLOTS, e.data, e.type);
    return mla_device_run(call->context, BACKEND_CROSS_ENTROPY, types, &e, &call->options, NULL);
}

mulacc_status mla_device_batch_norm(const struct batch_norm_problem *p, enum batch_norm_task task,
                                    const slots tensor,
                                    const mulacc_tensor *vector[CHANNEL_VECTORS]) {
    const struct nn_call *call = &p->call;
    const int axis = task == BATCH_NORM_FOLD ? 0 : 1;
    if ((double)p->channels * (double)max64(p->count, 1) > INT32_MAX)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "the call covers the shape %s; on a GPU it must have fewer than 2^31 elements",
                    mla_shape_text(tensor[X]).text);
    struct device_batch_norm b = {.task = task,
                                  .channels = (int32_t)p->channels,
                                  .training = p->params.training,
                                  .reproducible = call->reproducible,
                                  .eps = p->params.eps,
                                  .momentum = p->params.momentum};
    type_set types = mla_nn_device_operands(tensor, COUNT(b.data), b.data, b.type);
    if (p->count) {
        TRY(mla_nn_device_loops(tensor, X, ~(1U << (tensor[X]->rank - 1 - axis)),
                                call->reproducible ? LOGICAL_UNMERGED : BY_STRIDE, &b.positions));
        b.channel_stride[AT_OUT] = stride_of(tensor[OUTPUT], axis);
        b.channel_stride[AT_X] = stride_of(tensor[X], axis);
        b.channel_stride[AT_Y] = tensor[Y] ? stride_of(tensor[Y], axis) : 0;
    }
    vector[CHANNEL_WEIGHT] = p->params.weight;
    vector[CHANNEL_BIAS] = p->params.bias;
    vector[CHANNEL_MEAN] = p->params.mean;
    vector[CHANNEL_VARIANCE] = p->params.variance;
    for (int i = 0; i < CHANNEL_VECTORS; i++) {
        const mulacc_tensor *t = vector[i];
        if (!t)
            continue;
        b.vector[i] = (struct device_vector){t->data, stride_of(t, 0), t->type};
        types |= TYPE_BIT(t->type);
    }
    return mla_device_run(call->context, BACKEND_BATCH_NORM, types, &b, &call->options, NULL);
}
