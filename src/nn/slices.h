/* How reductions, softmax and the norms go through a tensor.
 *
 * A slice is the elements that one result or statistic covers, such as a row under softmax. Kernels
 * take slices a packet at a time, with an accumulator for each of the packet's lanes. The packets
 * run in whichever of two directions the strides make cheaper:
 *
 *     along a slice                      across slices
 *
 *     slice 0  [ 0 .. 63][64 .. 127]     slice 0    [0] [1] [2]
 *     slice 1  [ 0 .. 63][64 .. 127]       ...      [0] [1] [2]
 *                                        slice 63   [0] [1] [2]
 *
 * A block is the slices that share packets: one on the left, and up to PACKET on the right. A step
 * is one packet of a block, and a segment is the steps along the innermost reduced loop. */
#ifndef MLA_NN_SLICES_H
#define MLA_NN_SLICES_H

#include "nn/problem.h"

struct slices {
    struct axes kept, reduced; /* the loops over the slices, and over the elements of one */
    bool across;
    int64_t blocks, steps;        /* the steps are those of one block */
    int64_t segment_steps;        /* the steps of one segment */
    struct line line[SLOTS];      /* within a packet */
    ptrdiff_t step_stride[SLOTS]; /* within a segment */
};

/* Finds the slices that cover the set `reduced` of the axes of X, which is not empty. With
 * LOGICAL_UNMERGED, a slice's elements take the same lanes whatever the strides and the other
 * slices are, so its sums have the same bits. */
void mla_nn_slices(const slots tensor, unsigned reduced, enum axis_order order, struct slices *s);

/* The slices of a block, as positions of the kept loops. */
static inline struct range slices_of_block(const struct slices *s, int64_t block) {
    if (!s->across)
        return (struct range){block, block + 1};
    const int64_t size = s->kept.axis[0].size, blocks_in_a_row = div_up(size, PACKET);
    const int64_t row = block / blocks_in_a_row * size, column = block % blocks_in_a_row * PACKET;
    return (struct range){row + column, row + min64(size, column + PACKET)};
}

#endif
