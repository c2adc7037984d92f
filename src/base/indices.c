/* Checking the values of indices. */
#include "base/indices.h"

#include "base/error.h"

mulacc_status mla_check_index_range(const struct operand *indices, int64_t low, int64_t high,
                                    int64_t size, const char *what) {
    const mulacc_tensor *t = indices->tensor;
    mulacc_tensor place = {.rank = t->rank};
    const char *at = t->data;
    for (int axis = indices->begin == indices->end ? -1 : 0; axis >= 0;) {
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
