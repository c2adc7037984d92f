/* Chooses the two loops of a tile, and its sides. */
#include "format/tiling.h"

/* These are estimates. */
enum {
    /* Going on to another tile costs as much as a tenth of these elements with poor strides. */
    SMALL_TILE = 256,
    /* So many rows of so many elements cost enough to hide that step, even in a small tile. */
    MANY_ROWS = 16,
    WIDE_ROW = 4,
    /* The side of a transposed tile. An f32 one and its copy fill an L1 of 32 KiB. */
    TRANSPOSED_SIDE = 64,
    /* A cut comes after a multiple of so many elements, the lanes of the widest vector. */
    CUT_UNIT = 16
};

static int64_t distance(const struct loop *loop, int operand) {
    return loop->stride[operand] ? abs64(loop->stride[operand]) : INT64_MAX;
}

bool mla_choose_rows(struct axes *axes, int other) {
    struct loop *loop = axes->axis;
    if (axes->rank == 1) {
        loop[axes->rank++] = (struct loop){.size = 1};
        return false;
    }
    int best = 1;
    int64_t nearest = abs64(loop[0].stride[other]);
    for (int i = 1; i < axes->rank; i++)
        if (distance(&loop[i], other) < nearest)
            nearest = distance(&loop[best = i], other);
    /* Rows that follow each other are as good as one, and so a smaller tile of those will do. */
    const bool joins = best == 1 && loop[1].stride[other] == loop[0].size * loop[0].stride[other];
    /* Nor is a small transposed one worth giving up for elements that are moved singly. */
    const bool transposes = distance(&loop[best], other) < abs64(loop[0].stride[other]);
    const int64_t small =
        (joins && loop[0].size < CUT_UNIT) || transposes ? SMALL_TILE / 4 : SMALL_TILE;
    const int64_t enough =
        min64(div_up(small, loop[0].size), loop[0].size < WIDE_ROW ? small : MANY_ROWS);
    for (int i = 1; i < axes->rank && loop[best].size < enough; i++)
        best = loop[i].size > 2 * loop[best].size ? i : best;
    if (best > 1) {
        const struct loop rows = loop[best];
        memmove(loop + 2, loop + 1, (best - 1) * sizeof *loop);
        loop[1] = rows;
    }
    return distance(&loop[1], other) < abs64(loop[0].stride[other]);
}

/* Returns the side of the tiles along a loop, and makes the loop count those. */
static int64_t cut(struct loop *loop, int64_t most) {
    if (loop->size <= most) {
        const int64_t side = loop->size;
        loop->size = 1;
        return side;
    }
    /* Nearly equal sides leave no sliver at the end. */
    const int64_t unit = most < CUT_UNIT ? 1 : CUT_UNIT;
    const int64_t side = round_up(div_up(loop->size, div_up(loop->size, most & -unit)), unit);
    loop->size = div_up(loop->size, side);
    for (int operand = 0; operand < AXES_OPERANDS; operand++)
        loop->stride[operand] *= side;
    return side;
}

void mla_cut_tiles(struct tiling *t, int64_t elements, int64_t most_rows, bool transposed) {
    struct loop *loop = t->axes.axis;
    ASSUME(t->axes.rank > 1 && elements >= TRANSPOSED_SIDE && most_rows > 0);
    t->column = loop[0];
    t->row = loop[1];
    const int64_t least_rows = transposed ? min64(t->row.size, elements / TRANSPOSED_SIDE) : 1;
    t->columns = cut(&loop[0], transposed ? elements / least_rows : elements);
    t->rows = cut(&loop[1], min64(most_rows, elements / t->columns));
    t->axes.count = 1;
    for (int i = 0; i < t->axes.rank; i++)
        t->axes.count *= loop[i].size;
}
