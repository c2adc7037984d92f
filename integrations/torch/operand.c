#include "operand.h"

static int32_t cpu, strided;
static struct tensor undefined;

enum { TYPES = 6 };
static const mulacc_type types[TYPES] = {MULACC_F32, MULACC_F64,  MULACC_BF16,
                                         MULACC_F16, MULACC_CF32, MULACC_CF64};
static int32_t dtypes[TYPES];

bool start_operands(void) {
    int32_t (*const dtype_of[TYPES])(void) = {host.f32, host.f64,  host.bf16,
                                              host.f16, host.cf32, host.cf64};
    for (int i = 0; i < TYPES; i++)
        dtypes[i] = dtype_of[i]();
    cpu = host.cpu();
    strided = host.strided();
    /* All undefined tensors are one pointer, which is not counted. */
    struct tensor *handle;
    if (host.new_undefined(&handle))
        return false;
    undefined = *handle;
    return !host.release(handle);
}

/* The order matters: PyTorch logs an error if it is asked for what a tensor lacks, such as the
 * strides of a sparse one. */
static enum verdict describe(const struct tensor *tensor, mulacc_tensor *operand) {
    int32_t device, layout, dtype;
    int64_t rank, *size, *stride;
    if (tensor->implementation == undefined.implementation)
        return LEFT_FOR_OPERANDS;
    if (host.device_type(tensor, &device) || device != cpu)
        return NOT_ON_CPU;
    if (host.layout(tensor, &layout) || layout != strided || host.dtype(tensor, &dtype))
        return LEFT_FOR_OPERANDS;
    int type = 0;
    while (type < TYPES && dtypes[type] != dtype)
        type++;
    if (type == TYPES)
        return LEFT_FOR_TYPE;
    if (host.rank(tensor, &rank) || rank > MULACC_MAX_RANK || host.sizes(tensor, &size) ||
        host.strides(tensor, &stride))
        return LEFT_FOR_OPERANDS;
    operand->type = types[type];
    operand->rank = (int32_t)rank;
    operand->quantization = NULL;
    for (int axis = 0; axis < rank; axis++) {
        if (size[axis] == 0)
            return LEFT_FOR_OPERANDS;
        operand->size[axis] = size[axis];
        operand->stride[axis] = stride[axis];
    }
    return SERVED;
}

enum verdict as_input(const struct tensor *tensor, mulacc_tensor *operand) {
    TRY(describe(tensor, operand));
    return host.data_to_read(tensor, &operand->data) ? LEFT_FOR_OPERANDS : SERVED;
}

enum verdict as_output(const struct tensor *tensor, mulacc_tensor *operand) {
    TRY(describe(tensor, operand));
    return host.data_to_write(tensor, &operand->data) ? LEFT_FOR_OPERANDS : SERVED;
}

const struct tensor *tensor_in(const struct optional_tensor *optional) {
    return optional->is_set && optional->value.implementation != undefined.implementation
               ? &optional->value
               : NULL;
}

void permute(mulacc_tensor *t, const int *order) {
    const mulacc_tensor before = *t;
    for (int axis = 0; axis < t->rank; axis++) {
        t->size[axis] = before.size[order[axis]];
        t->stride[axis] = before.stride[order[axis]];
    }
}

enum verdict new_result(mulacc_tensor *operand, const int *order, struct tensor **result) {
    int64_t stride = 1;
    for (int i = operand->rank - 1; i >= 0; i--) {
        operand->stride[order[i]] = stride;
        if (__builtin_mul_overflow(stride, operand->size[order[i]], &stride))
            return LEFT_FOR_OPERANDS;
    }
    int type = 0;
    while (type < TYPES - 1 && types[type] != operand->type)
        type++;
    if (host.new_strided(operand->rank, operand->size, operand->stride, dtypes[type], cpu, 0,
                         result))
        return LEFT_FOR_OPERANDS;
    return host.data_to_write(*result, &operand->data) ? LEFT_FOR_OPERANDS : SERVED;
}

void return_result(enum verdict verdict, struct tensor *result, struct tensor *to) {
    if (verdict == SERVED) {
        *to = result ? *result : undefined;
        if (result)
            *result = undefined;
    }
    if (result)
        host.release(result);
}
