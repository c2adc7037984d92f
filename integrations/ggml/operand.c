#include "operand.h"

#include <string.h>

mulacc_type float_type(const struct ggml_tensor *tensor) {
    switch (tensor->type) {
    case GGML_TYPE_F32:
        return MULACC_F32;
    case GGML_TYPE_F16:
        return MULACC_F16;
    case GGML_TYPE_BF16:
        return MULACC_BF16;
    default:
        return 0;
    }
}

mulacc_tensor operand_of(const struct ggml_tensor *tensor, int rank) {
    mulacc_tensor operand = {.data = tensor->data, .type = float_type(tensor), .rank = rank};
    if (!operand.type)
        operand.type = tensor->type == GGML_TYPE_I64 ? MULACC_S64 : MULACC_S32;
    const size_t bytes = ggml_type_size(tensor->type);
    for (int axis = 0; axis < rank; axis++) {
        operand.size[rank - 1 - axis] = tensor->ne[axis];
        operand.stride[rank - 1 - axis] = (int64_t)(tensor->nb[axis] / bytes);
    }
    return operand;
}

mulacc_tensor swap_axes(mulacc_tensor tensor, int first, int second) {
    mulacc_tensor swapped = tensor;
    swapped.size[first] = tensor.size[second];
    swapped.size[second] = tensor.size[first];
    swapped.stride[first] = tensor.stride[second];
    swapped.stride[second] = tensor.stride[first];
    return swapped;
}

/* The innermost axis along which there are several rows, or else the last. */
static int row_axis(const struct ggml_tensor *tensor) {
    int axis = 1;
    while (axis < GGML_MAX_DIMS - 1 && tensor->ne[axis] == 1)
        axis++;
    return axis;
}

bool is_matrix(const struct ggml_tensor *tensor) {
    size_t stride = tensor->nb[row_axis(tensor)];
    for (int axis = 1; axis < GGML_MAX_DIMS; stride *= tensor->ne[axis++])
        if (tensor->ne[axis] > 1 && tensor->nb[axis] != stride)
            return false;
    return true;
}

mulacc_tensor matrix_of(const struct ggml_tensor *tensor) {
    mulacc_tensor matrix = operand_of(tensor, 2);
    matrix.size[0] = ggml_nrows(tensor);
    if (matrix.size[0] > 1)
        matrix.stride[0] = (int64_t)(tensor->nb[row_axis(tensor)] / ggml_type_size(tensor->type));
    return matrix;
}

bool broadcasts_to(const struct ggml_tensor *tensor, const struct ggml_tensor *result) {
    for (int axis = 0; axis < GGML_MAX_DIMS; axis++)
        if (tensor->ne[axis] != 1 && tensor->ne[axis] != result->ne[axis])
            return false;
    return true;
}

bool are_disjoint(const struct ggml_tensor *a, const struct ggml_tensor *b) {
    const uintptr_t from_a = (uintptr_t)a->data, from_b = (uintptr_t)b->data;
    return from_a < from_b ? from_a + ggml_nbytes(a) <= from_b : from_b + ggml_nbytes(b) <= from_a;
}

bool may_be_in_place(const struct ggml_tensor *out, const struct ggml_tensor *x) {
    if (out->data != x->data)
        return are_disjoint(out, x);
    return out->type == x->type && ggml_are_same_shape(out, x) &&
           memcmp(out->nb, x->nb, sizeof x->nb) == 0;
}
