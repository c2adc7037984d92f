/* Orders and merges the axes of tensors that broadcast together. */
#include "base/axes.h"

#include <string.h>

#include "base/row_major.h"
#include "base/tensor.h"

static int64_t distance(ptrdiff_t stride) { return stride ? abs64(stride) : INT64_MAX; }

/* Lists the axes that get a loop, the innermost first, and returns their number. */
static int list_axes(const mulacc_tensor *leader, unsigned set, enum axis_order order,
                     int list[MULACC_MAX_RANK]) {
    int64_t apart[MULACC_MAX_RANK];
    int count = 0;
    for (int from_end = 0; from_end < leader->rank; from_end++) {
        if (!(set >> from_end & 1) || size_from_end(leader, from_end) == 1)
            continue;
        const int64_t own = order == BY_STRIDE ? distance(broadcast_stride(leader, from_end)) : 0;
        int at = count++;
        for (; at && own < apart[at - 1]; at--) {
            list[at] = list[at - 1];
            apart[at] = apart[at - 1];
        }
        list[at] = from_end;
        apart[at] = own;
    }
    return count;
}

/* Finds the one loop over all of several elements, if each tensor is row-major or one element. */
INLINE bool find_one_loop(const mulacc_tensor *const tensor[AXES_OPERANDS], int leader,
                          unsigned present, struct axes *axes) {
    const int64_t count = row_major_elements(tensor[leader]);
    if (count < 2)
        return false;
    struct loop *loop = axes->axis;
    memset(loop->stride, 0, sizeof loop->stride);
    for (; present; present &= present - 1) {
        const int i = __builtin_ctz(present);
        const int64_t own = i == leader ? count : row_major_elements(tensor[i]);
        if (own != count && own != 1)
            return false;
        loop->stride[i] = own == 1 ? 0 : type_bytes(tensor[i]->type);
    }
    axes->rank = 1;
    axes->count = loop->size = count;
    for (loop->from_end = 0; size_from_end(tensor[leader], loop->from_end) == 1;)
        loop->from_end++;
    return true;
}

/* Each loop is built where it will stay, since copying a struct that was just built stalls. */
void mla_find_axes(const mulacc_tensor *const tensor[AXES_OPERANDS], int leader, unsigned set,
                   enum axis_order order, unsigned unmerged, struct axes *axes) {
    ASSUME(tensor[leader]);
    unsigned present = 0;
    UNROLL
    for (int i = 0; i < AXES_OPERANDS; i++)
        present |= (unsigned)(tensor[i] != NULL) << i;
    if (set == ALL_AXES && order != LOGICAL_UNMERGED && !unmerged &&
        find_one_loop(tensor, leader, present, axes))
        return;
    int list[MULACC_MAX_RANK], rank = 0;
    const int count = list_axes(tensor[leader], set, order, list);
    axes->count = 1;
    for (int k = 0; k < count; k++) {
        struct loop *loop = &axes->axis[rank];
        const int from_end = loop->from_end = list[k];
        const struct loop *inner = rank ? loop - 1 : loop;
        bool merges = rank && order != LOGICAL_UNMERGED &&
                      !((unmerged >> inner->from_end | unmerged >> from_end) & 1);
        axes->count *= loop->size = size_from_end(tensor[leader], from_end);
        memset(loop->stride, 0, sizeof loop->stride);
        for (unsigned left = present; left; left &= left - 1) {
            const int i = __builtin_ctz(left);
            loop->stride[i] = broadcast_stride(tensor[i], from_end);
            merges = merges && loop->stride[i] == inner->stride[i] * inner->size;
        }
        if (merges)
            axes->axis[rank - 1].size *= loop->size;
        else
            rank++;
    }
    if (!rank)
        axes->axis[rank++] = (struct loop){.size = 1};
    axes->rank = rank;
}
