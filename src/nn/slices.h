/* How reductions, softmax and the norms go through a tensor.
 *
 * A slice is the elements that one result or statistic covers, such as a row under softmax. A block
 * is some neighbouring slices, which kernels take a tile at a time. Vectors run along a tile's
 * rows, in whichever of two directions the strides make cheaper:
 *
 *     along slices                     across slices
 *
 *     slice 0  [0 1 2 3][4 5 6 7]      element 0  [slices 0 1 2 3][4 5 6 7]
 *     slice 1  [0 1 2 3][4 5 6 7]      element 1  [slices 0 1 2 3][4 5 6 7]
 *
 * Either way a tile gives a number for each slice, and the statistics of a block are vectors with a
 * lane for each. So a short slice shares with its neighbours the cost of folding lanes, and of the
 * division or the logarithm that follows. */
#ifndef MLA_NN_SLICES_H
#define MLA_NN_SLICES_H

#include "nn/problem.h"

enum {
    /* The most elements of a tile, with its rows padded to MOST_LANES. Along one slice, that many
     * give each lane of a packet a whole chain. */
    SLICE_TILE = CHAIN * PACKET,
    /* The most slices of a block. Across them, a tile then has 8 rows of half a page. */
    WIDEST_BLOCK = 512
};

struct slices {
    /* The loops over the slices, and over the elements of one. A tile spans the first of each. */
    struct axes kept, reduced;
    bool across;
    int64_t width, length;        /* the slices of a whole tile, and the elements of each */
    int64_t blocks, row_blocks;   /* in all, and along the first kept loop */
    int64_t tiles, segment_tiles; /* of one block: in all, and along the first reduced loop */
    struct line line[SLOTS];      /* along the first kept loop */
};

/* How much an operator does with each vector, over all its passes, in cycles. They are estimates.
 */
enum slice_work { REDUCING = 1, NORMING = 5, EXPONENTIATING = 10 };

/* Finds the slices that cover the set `reduced` of the axes of X, which is not empty. With
 * LOGICAL_UNMERGED, a slice's elements take the same lanes whatever the strides and the other
 * slices are, so its sums have the same bits. */
void mla_nn_slices(const slots tensor, unsigned reduced, enum axis_order order,
                   enum slice_work work, struct slices *s);

/* These are its steps. The second ends with the third, which takes the direction and the sides. */
void mla_nn_find_loops(const slots tensor, unsigned reduced, enum axis_order order,
                       struct slices *s);
void mla_nn_choose_tiles(const slots tensor, enum axis_order order, enum slice_work work,
                         struct slices *s);
void mla_nn_count_tiles(const slots tensor, struct slices *s);

/* The slices of some blocks, as positions of the kept loops. */
struct range mla_nn_slices_of(const struct slices *s, struct range blocks);

/* The cost of some of a block's tiles, for mla_nn_parallel_for. */
int64_t mla_nn_tiles_cost(const struct slices *s, int64_t tiles, enum slice_work work);

#endif
