/* Turns a back end's operands back into tensors that the CPU's operators take. */
#include "backends/test/runtime.h"

#include "nn/device.h"

mulacc_tensor mla_host_scalar(const void *address, mulacc_type type) {
    return (mulacc_tensor){.data = mla_on_host(address), .type = type};
}

void mla_add_axis(mulacc_tensor *t, int64_t size, int64_t stride) {
    ASSUME(t->rank < MULACC_MAX_RANK);
    t->size[t->rank] = size;
    t->stride[t->rank++] = stride / max64(type_bytes(t->type), 1);
}

void mla_add_loops(mulacc_tensor *t, const struct device_loops *loops, int slot) {
    for (int i = loops->rank; i--;)
        if (loops->size[i] > 1)
            mla_add_axis(t, loops->size[i], loops->stride[i][slot]);
}

mulacc_tensor mla_host_matrix(const struct device_matrix *m, const int64_t *batch, int64_t rows,
                              int64_t columns) {
    mulacc_tensor t = mla_host_scalar(m->data, m->type);
    for (int axis = batch ? DEVICE_BATCH_AXES : 0; axis--;)
        mla_add_axis(&t, batch[axis], m->batch[axis]);
    mla_add_axis(&t, rows, m->row);
    mla_add_axis(&t, columns, m->column);
    return t;
}

static const mulacc_tensor *shrink(mulacc_tensor *t, int group_axis, int64_t group_size) {
    if (group_size)
        t->size[group_axis] = div_up(t->size[group_axis], group_size);
    for (int axis = 0; axis < t->rank; axis++)
        t->size[axis] = t->stride[axis] ? t->size[axis] : 1;
    return t->data ? t : NULL;
}

const mulacc_tensor *mla_attach_quantization(struct host_operand *h, int group_axis,
                                             int group_shift, const float *table) {
    const int64_t group_size = group_shift ? INT64_C(1) << group_shift : 0;
    h->quantization = (mulacc_quantization){sizeof h->quantization,
                                            group_axis,
                                            shrink(&h->scale, group_axis, group_size),
                                            shrink(&h->zero, group_axis, group_size),
                                            group_size,
                                            table};
    if (h->scale.data || h->zero.data || table)
        h->codes.quantization = &h->quantization;
    return h->codes.data ? &h->codes : NULL;
}

int64_t mla_read_integer(const void *element, mulacc_type type) {
    ASSUME(type == MULACC_S64 || type == MULACC_S32 || is_byte(type));
    return type == MULACC_S64   ? *(const int64_t *)element
           : type == MULACC_S32 ? *(const int32_t *)element
           : type == MULACC_S8  ? *(const int8_t *)element
                                : *(const uint8_t *)element;
}
