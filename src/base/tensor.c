/* Checking callers' tensors: types, shapes and broadcasting. */
#include "base/tensor.h"

#include <stdio.h>

#include "base/error.h"
#include "base/row_major.h"

/* With 8-byte elements, the sum of two spans in bytes still fits in an int64_t. */
static const int64_t too_many_reals = INT64_C(1) << 59;

struct shape_text mla_shape_text(const mulacc_tensor *tensor) {
    struct shape_text shape = {"["};
    size_t used = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        used += snprintf(shape.text + used, sizeof shape.text - used, "%s%lld", axis ? ", " : "",
                         (long long)tensor->size[axis]);
    shape.text[used] = ']';
    return shape;
}

static mulacc_status find_span(struct operand *operand) {
    const mulacc_tensor *t = operand->tensor;
    const int64_t too_many_elements = too_many_reals >> is_complex(t->type);
    int64_t count = 1, below = 0, above = 0;
    for (int axis = 0; axis < t->rank; axis++) {
        if (__builtin_mul_overflow(count, t->size[axis], &count) || count >= too_many_elements)
            return FAIL(MULACC_ERROR_ARGUMENT,
                        "%s has the shape %s, which overflows the limit of 2^59 elements",
                        operand->name, mla_shape_text(t).text);
        int64_t reach;
        if (__builtin_mul_overflow(t->size[axis] - 1, t->stride[axis], &reach) ||
            reach <= above - below - too_many_elements ||
            reach >= too_many_elements - above + below)
            return FAIL(MULACC_ERROR_ARGUMENT,
                        "%s.stride[%d] is %lld: with the shape %s its extent overflows the limit "
                        "of 2^59 elements",
                        operand->name, axis, (long long)t->stride[axis], mla_shape_text(t).text);
        below += min64(reach, 0);
        above += max64(reach, 0);
    }
    const int64_t bytes = type_bytes(t->type);
    const int64_t first = stride_in_bytes(t->type, below * bytes),
                  last = stride_in_bytes(t->type, above * bytes);
    if (__builtin_add_overflow((uintptr_t)t->data, first, &operand->begin) ||
        __builtin_add_overflow((uintptr_t)t->data, last + bytes, &operand->end))
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "%s.data is %p: with its strides the extent overflows the address space",
                    operand->name, t->data);
    return MULACC_OK;
}

/* One axis may go through the elements of a byte. Every other must move by whole bytes. */
static mulacc_status check_sub_byte_strides(const char *name, const mulacc_tensor *t) {
    int adjacent = 0;
    for (int axis = 0; axis < t->rank; axis++)
        if (t->size[axis] > 1 && t->stride[axis] % elements_per_byte(t->type) &&
            (t->stride[axis] != 1 || adjacent++))
            return FAIL(MULACC_ERROR_ARGUMENT,
                        "%s.stride[%d] is %lld; in a 4-bit tensor one stride may be 1, and the "
                        "others must be even",
                        name, axis, (long long)t->stride[axis]);
    return MULACC_OK;
}

__attribute__((noinline)) static mulacc_status
check_in_full(const char *name, const mulacc_tensor *t, struct operand *operand) {
    *operand = (struct operand){name, t, 0, 0};
    if (!t)
        return FAIL(MULACC_ERROR_ARGUMENT, "%s is NULL", name);
    if (t->type == MULACC_PACKED)
        return FAIL(MULACC_ERROR_TYPE, "%s is packed; only the b of a product may be", name);
    if (!type_bytes(t->type))
        return FAIL(MULACC_ERROR_TYPE, "%s.type is %d, which is no known type", name, t->type);
    if (t->rank < 0 || t->rank > MULACC_MAX_RANK)
        return FAIL(MULACC_ERROR_ARGUMENT, "%s.rank is %d; it must be 0 to %d", name, t->rank,
                    MULACC_MAX_RANK);
    bool empty = false;
    for (int axis = 0; axis < t->rank; axis++) {
        if (t->size[axis] < 0)
            return FAIL(MULACC_ERROR_ARGUMENT, "%s.size[%d] is %lld; it must not be negative", name,
                        axis, (long long)t->size[axis]);
        empty |= t->size[axis] == 0;
    }
    if (empty)
        return MULACC_OK;
    if (!t->data)
        return FAIL(MULACC_ERROR_ARGUMENT, "%s.data is NULL, but its shape %s is not empty", name,
                    mla_shape_text(t).text);
    if (is_sub_byte(t->type))
        TRY(check_sub_byte_strides(name, t));
    return find_span(operand);
}

INLINE mulacc_status check_any(const char *name, const mulacc_tensor *t, struct operand *operand) {
    const bool is_plain =
        t && t->data && type_bits(t->type) >= 8 && t->rank >= 0 && t->rank <= MULACC_MAX_RANK;
    const int64_t count = is_plain ? row_major_elements(t) : 0;
    if (!count || count >= too_many_reals / 2 ||
        __builtin_add_overflow((uintptr_t)t->data, count * type_bytes(t->type), &operand->end))
        return check_in_full(name, t, operand);
    operand->name = name;
    operand->tensor = t;
    operand->begin = (uintptr_t)t->data;
    return MULACC_OK;
}

mulacc_status mla_check_tensor_or_fp8(const char *name, const mulacc_tensor *t,
                                      struct operand *operand) {
    TRY(check_any(name, t, operand));
    if (is_complex(t->type))
        return FAIL(MULACC_ERROR_TYPE, "%s is %s, but this operator takes no complex numbers", name,
                    type_name(t->type));
    if (t->type == MULACC_S64)
        return FAIL(MULACC_ERROR_TYPE, "%s is s64, which only indices may be", name);
    return MULACC_OK;
}

mulacc_status mla_check_tensor(const char *name, const mulacc_tensor *t, struct operand *operand) {
    TRY(mla_check_tensor_or_fp8(name, t, operand));
    if (is_fp8(t->type))
        return FAIL(MULACC_ERROR_TYPE,
                    "%s is %s, but FP8 serves only in conversions and as a plain matrix product's "
                    "a or b",
                    name, type_name(t->type));
    return MULACC_OK;
}

mulacc_status mla_check_indices(const char *name, const mulacc_tensor *t, struct operand *operand) {
    TRY(check_any(name, t, operand));
    if ((t->type != MULACC_S32 && t->type != MULACC_S64) || t->quantization)
        return FAIL(MULACC_ERROR_TYPE, "%s is %s; it must be s32 or s64, with no quantization",
                    name, type_name(t->type));
    return MULACC_OK;
}

mulacc_status mla_check_real_or_complex(const char *name, const mulacc_tensor *t,
                                        struct operand *operand) {
    TRY(check_any(name, t, operand));
    if (real_type(t->type) != MULACC_F32 && real_type(t->type) != MULACC_F64)
        return FAIL(MULACC_ERROR_TYPE, "%s is %s; it must be f32, f64, cf32 or cf64", name,
                    type_name(t->type));
    if (t->quantization)
        return FAIL(MULACC_ERROR_TYPE, "%s is %s, so it may not have a quantization", name,
                    type_name(t->type));
    return MULACC_OK;
}

mulacc_status mla_check_broadcast(const struct operand *operand, const struct operand *to,
                                  int skip) {
    const mulacc_tensor *t = operand->tensor, *whole = to->tensor;
    bool fits = t->rank <= whole->rank;
    for (int axis = 0; fits && axis < t->rank - skip; axis++)
        fits = t->size[axis] == 1 || t->size[axis] == whole->size[axis + whole->rank - t->rank];
    if (!fits)
        return FAIL(MULACC_ERROR_ARGUMENT, "%s has the shape %s, %s not broadcast to %s's shape %s",
                    operand->name, mla_shape_text(t).text,
                    skip ? "whose batch axes do" : "which does", to->name,
                    mla_shape_text(whole).text);
    return MULACC_OK;
}
