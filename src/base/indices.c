/* Checking the values of indices. */
#include "base/indices.h"

#include "base/axes.h"
#include "base/error.h"

/* An index that is out of range sets the sign bit of one of its distances from the ends. */
static bool are_in_range(const char *at, ptrdiff_t stride, mulacc_type type, int64_t n,
                         uint64_t low, uint64_t high) {
    uint64_t signs = 0;
    for (int64_t i = 0; i < n; i++) {
        const uint64_t index = load_index(at + i * stride, type);
        signs |= (index - low) | (high - index);
    }
    return !(signs >> 63);
}

bool mla_indices_lie_in(const struct operand *indices, int64_t low, int64_t high) {
    const mulacc_tensor *t = indices->tensor;
    if (indices->begin == indices->end)
        return true;
    struct axes axes;
    mla_find_axes((const mulacc_tensor *[AXES_OPERANDS]){t}, 0, ALL_AXES, BY_STRIDE, 0, &axes);
    while (axes.rank > 1 && !axes.axis[axes.rank - 1].stride[0])
        axes.count /= axes.axis[--axes.rank].size;
    const struct loop *inner = &axes.axis[0];
    for (int64_t row = 0; row * inner->size < axes.count; row++) {
        ptrdiff_t offset[AXES_OPERANDS] = {0};
        axes_move(&axes, 1, row, offset);
        if (!are_in_range((const char *)t->data + offset[0], inner->stride[0], t->type,
                          inner->stride[0] ? inner->size : 1, low, high))
            return false;
    }
    return true;
}

mulacc_status mla_check_index_range(const struct operand *indices, int64_t low, int64_t high,
                                    int64_t size, const char *what) {
    const mulacc_tensor *t = indices->tensor;
    if (mla_indices_lie_in(indices, low, high))
        return MULACC_OK;
    /* The message names the first that is not, in row-major order. */
    mulacc_tensor place = {.rank = t->rank};
    const char *at = t->data;
    for (int axis = 0; axis >= 0;) {
        const int64_t index = load_index(at, t->type);
        if (index < low || index > high)
            return FAIL(MULACC_ERROR_INDEX, "%s%s is %lld, which is out of range for %lld %s",
                        indices->name, t->rank ? mla_shape_text(&place).text : "", (long long)index,
                        (long long)size, what);
        for (axis = t->rank - 1; axis >= 0; axis--) {
            const ptrdiff_t stride = broadcast_stride(t, t->rank - 1 - axis);
            if (stride && place.size[axis] + 1 < t->size[axis]) {
                place.size[axis]++;
                at += stride;
                break;
            }
            at -= place.size[axis] * stride;
            place.size[axis] = 0;
        }
    }
    return MULACC_OK;
}
