/* Cuts two tensors of any rank and strides into matching runs. */
#ifndef MLA_FORMAT_WALK_H
#define MLA_FORMAT_WALK_H

#include "format/quantised.h"

enum { SIDES = 2 };

struct walk {
    int64_t pieces;  /* how many runs there are; they write disjoint bytes of the leader */
    int64_t longest; /* of a run */
    int rank;
    struct axis {
        int64_t size;
        ptrdiff_t stride[SIDES][PARTS];
        int group_shift[SIDES];
    } axis[MULACC_MAX_RANK]; /* the one that runs go along is first */
    struct run origin[SIDES];
};

/* Follows the memory order of `leader`, which is side 0. `other` broadcasts to it, or is NULL. */
void mla_walk_start(struct walk *walk, const struct quantised *leader,
                    const struct quantised *other);

/* Sets each side's run, and returns their length. */
int64_t mla_walk_piece(const struct walk *walk, int64_t piece, struct run run[SIDES]);

/* The lowest and highest of a tensor's values in f32; infinite if it is empty. */
struct extremes {
    float low, high;
    bool finite; /* whether every value is */
};

struct extremes mla_extremes(const struct conversion_kernel *kernel,
                             const struct quantised *quantised);

#endif
