/* The one axis walker: it turns tensors that broadcast together into nested loops.
 *
 * A set of axes has bit 0 for the last axis, bit 1 for the one before, and so on. A position counts
 * the iterations of a loop nest from 0. Strides and offsets are in the units of broadcast_stride.
 */
#ifndef MLA_BASE_AXES_H
#define MLA_BASE_AXES_H

#include "base/base.h"
#include "mulacc/tensor.h"

enum { AXES_OPERANDS = 8, ALL_AXES = (1 << MULACC_MAX_RANK) - 1 };

/* Nested loops over several operands at once. There is at least one, and the innermost is first. */
struct axes {
    int rank;
    int64_t count; /* of positions */
    struct loop {
        int64_t size;
        ptrdiff_t stride[AXES_OPERANDS]; /* 0 for an operand that is absent or broadcasts */
        int from_end; /* which axis of the tensors this is; of several merged ones, the innermost */
    } axis[MULACC_MAX_RANK];
};

enum axis_order {
    BY_STRIDE,       /* the leader's order in memory, with the axes that it broadcasts outermost */
    LOGICAL,         /* row-major */
    LOGICAL_UNMERGED /* row-major, with a loop for each axis, so that strides change nothing */
};

/* Finds the loops over the axes in `set` of tensor[leader], to which the other tensors broadcast.
 * Any of those may be NULL. An axis of size 1 gets no loop, and one that continues another in every
 * operand is merged with it, unless either is in the set `unmerged`. */
void mla_find_axes(const mulacc_tensor *const tensor[AXES_OPERANDS], int leader, unsigned set,
                   enum axis_order order, unsigned unmerged, struct axes *axes);

/* Adds to each operand's offset that of `position` in the loops from number `first` outwards. */
static inline void axes_move(const struct axes *axes, int first, int64_t position,
                             ptrdiff_t offset[AXES_OPERANDS]) {
    /* The offsets are one vector, since a wide load of what narrow stores have just written stalls.
     */
    typedef ptrdiff_t each
        __attribute__((vector_size(AXES_OPERANDS * sizeof(ptrdiff_t)), aligned(1), may_alias));
    for (int i = first; i < axes->rank; i++) {
        const struct loop *axis = &axes->axis[i];
        const int64_t rest = i + 1 < axes->rank ? position / axis->size : 0;
        *(each *)offset += (position - rest * axis->size) * *(const each *)axis->stride;
        position = rest;
    }
}

/* Sets index[i] for each loop i from number `first` outwards, at `position` in those loops. */
static inline void axes_indices(const struct axes *axes, int first, int64_t position,
                                int64_t index[MULACC_MAX_RANK]) {
    for (int i = first; i < axes->rank; i++) {
        const int64_t rest = i + 1 < axes->rank ? position / axes->axis[i].size : 0;
        index[i] = position - rest * axes->axis[i].size;
        position = rest;
    }
}

/* Steps `count` indices through their ranges, the last fastest. Returns false when they are back at
 * the start. */
static inline bool next_position(int64_t *index, const struct range *range, int count) {
    while (count--) {
        if (++index[count] < range[count].end)
            return true;
        index[count] = range[count].begin;
    }
    return false;
}

#endif
