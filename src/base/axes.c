/* Orders and merges the axes of tensors that broadcast together. */
#include "base/axes.h"

#include "base/tensor.h"

static int64_t distance(const struct loop *loop, int leader) {
    return loop->stride[leader] ? abs64(loop->stride[leader]) : INT64_MAX;
}

static bool continues(const struct loop *inner, const struct loop *outer, unsigned unmerged) {
    bool can = !((unmerged >> inner->from_end | unmerged >> outer->from_end) & 1);
    for (int i = 0; i < AXES_OPERANDS; i++)
        can &= outer->stride[i] == inner->stride[i] * inner->size;
    return can;
}

void mla_find_axes(const mulacc_tensor *const tensor[AXES_OPERANDS], int leader, unsigned set,
                   enum axis_order order, unsigned unmerged, struct axes *axes) {
    ASSUME(tensor[leader]);
    int rank = 0;
    axes->axis[0] = (struct loop){.size = 1};
    axes->count = 1;
    for (int from_end = 0; from_end < tensor[leader]->rank; from_end++) {
        const int64_t size = size_from_end(tensor[leader], from_end);
        if (!(set >> from_end & 1) || size == 1)
            continue;
        struct loop loop = {.size = size, .from_end = from_end};
        axes->count *= size;
        for (int i = 0; i < AXES_OPERANDS; i++)
            loop.stride[i] = tensor[i] ? broadcast_stride(tensor[i], from_end) : 0;
        int at = rank++;
        for (; order == BY_STRIDE && at &&
               distance(&loop, leader) < distance(&axes->axis[at - 1], leader);
             at--)
            axes->axis[at] = axes->axis[at - 1];
        axes->axis[at] = loop;
    }
    axes->rank = 1;
    for (int i = 1; i < rank; i++) {
        struct loop *inner = &axes->axis[axes->rank - 1];
        if (order != LOGICAL_UNMERGED && continues(inner, &axes->axis[i], unmerged))
            inner->size *= axes->axis[i].size;
        else
            axes->axis[axes->rank++] = axes->axis[i];
    }
}
