/* Turns tensors that broadcast together into loops. A set of axes has bit 0 for the last one. */
#ifndef MLA_NN_AXES_H
#define MLA_NN_AXES_H

#include "nn/problem.h"

enum { ALL_AXES = (1 << MULACC_MAX_RANK) - 1 };

enum order {
    BY_STRIDE,       /* of the leader */
    LOGICAL,         /* row-major */
    LOGICAL_UNMERGED /* and with a loop for each axis, so that the strides change nothing */
};

/* The loops over these axes of the leader. */
void mla_nn_axes(const slots tensor, enum slot leader, unsigned set, enum order order,
                 struct axes *axes);

/* Each operand's elements along one loop. */
void mla_nn_lines(const slots tensor, const struct loop *loop, struct line line[SLOTS]);

/* The groups that cover these axes of X, which is not empty. With LOGICAL_UNMERGED, a group's
 * elements take the same places in packets whatever the strides and the other groups are. */
void mla_nn_groups(const slots tensor, unsigned reduced, enum order order, struct groups *groups);

/* A view with one more axis, of size 1. */
mulacc_tensor mla_nn_with_axis(const mulacc_tensor *t, int axis);

#endif
