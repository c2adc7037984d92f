/* Runs a map, which is an element-wise kernel with several outputs, on operands of any types and
 * strides. Those that are not dense f32 reach it through buffers, a tile at a time. */
#ifndef MLA_NN_TRAINING_MAP_H
#define MLA_NN_TRAINING_MAP_H

#include "format/tiling.h"
#include "nn/training/kernel.h"

struct map {
    map_function *compute;
    const void *constants;
    cast_function *cast;
    unsigned reads, writes; /* a bit for each operand */

    /* mla_map_plan sets the rest. */
    struct tiling tiling;
    struct line line[SLOTS];
    unsigned buffered;
    bool joins_rows; /* Every operand's rows follow each other, and are taken as one. */
};

/* The operands have one shape, which is not empty. The first is present, and gives the order. */
void mla_map_plan(const slots tensor, struct map *m);

/* Takes some of the `tiling.axes.count` tiles. */
void mla_map_run(const struct map *m, struct range tiles);

#endif
