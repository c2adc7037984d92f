/* Checking callers' tensors: types, shapes, broadcasting and overlap. */
#ifndef MLA_BASE_TENSOR_H
#define MLA_BASE_TENSOR_H

#include "base/type.h"
#include "mulacc/runtime.h"
#include "mulacc/tensor.h"

/* A tensor that has passed mla_check_tensor. */
struct operand {
    const char *name;
    const mulacc_tensor *tensor;
    uintptr_t begin, end; /* the bytes that its elements span; equal if it has none */
};

/* Checks all that can be said of one tensor alone, which is not complex, s64 or FP8. Offsets in
 * bytes then fit in 62 bits. */
mulacc_status mla_check_tensor(const char *name, const mulacc_tensor *tensor,
                               struct operand *operand);

/* The same for a tensor that may also be FP8. */
mulacc_status mla_check_tensor_or_fp8(const char *name, const mulacc_tensor *tensor,
                                      struct operand *operand);

/* The same for a tensor that must be f32 or f64, or complex. */
mulacc_status mla_check_real_or_complex(const char *name, const mulacc_tensor *tensor,
                                        struct operand *operand);

/* The same for indices. It reads no element. */
mulacc_status mla_check_indices(const char *name, const mulacc_tensor *tensor,
                                struct operand *operand);

/* Checks that the operand's axes, but for the last `skip`, broadcast to those of `to`. */
mulacc_status mla_check_broadcast(const struct operand *operand, const struct operand *to,
                                  int skip);

/* Nothing bounds the strides of a tensor that has no elements, or the product of its other sizes.
 */
static inline bool has_elements(const mulacc_tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++)
        if (!tensor->size[axis])
            return false;
    return true;
}

/* The stride along the axis `from_end` before the last, in bytes, or for a sub-byte type in
 * elements. It is 0 where the tensor broadcasts, and in place of an empty tensor's long one. */
static inline int64_t broadcast_stride(const mulacc_tensor *tensor, int from_end) {
    const int axis = tensor->rank - 1 - from_end;
    if (axis < 0 || tensor->size[axis] <= 1)
        return 0;
    const int64_t stride = tensor->stride[axis];
    return UNLIKELY(stride != (int16_t)stride) && !has_elements(tensor)
               ? 0
               : stride * type_bytes(tensor->type);
}

/* Likewise its size, which is 1 if the tensor lacks the axis. */
static inline int64_t size_from_end(const mulacc_tensor *tensor, int from_end) {
    return from_end < tensor->rank ? tensor->size[tensor->rank - 1 - from_end] : 1;
}

/* A shape such as "[3, 4]", for messages. */
struct shape_text {
    char text[MULACC_MAX_RANK * 22 + 3];
};
struct shape_text mla_shape_text(const mulacc_tensor *tensor);

/* These refuse only what certainly overlaps. Strides too tangled for a short search pass. */
mulacc_status mla_check_self_overlap(const struct operand *out);
mulacc_status mla_check_disjoint(const struct operand *out, const struct operand *in);

/* For an input that is read element by element, and so may also be exactly the output. */
mulacc_status mla_check_disjoint_or_same(const struct operand *out, const struct operand *in);

#endif
