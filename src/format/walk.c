/* Cuts two tensors of any rank and strides into matching runs. */
#include "format/walk.h"

#include <math.h>

/* A multiple of RUN_BLOCK that makes the divisions which find a run negligible. */
enum { LONGEST_RUN = 32 * RUN_BLOCK };

static struct line first_of(const mulacc_tensor *t) {
    return t ? (struct line){.data = t->data, .type = t->type} : (struct line){0};
}

static struct axis axis_of(const struct quantised *const side[SIDES], int from_end) {
    struct axis axis = {.size = size_from_end(side[0]->part[CODES].tensor, from_end)};
    for (int s = 0; s < SIDES && side[s]; s++) {
        for (int part = 0; part < PARTS; part++)
            if (side[s]->part[part].tensor)
                axis.stride[s][part] = broadcast_stride(side[s]->part[part].tensor, from_end);
        if (side[s]->group_from_end == from_end)
            axis.group_shift[s] = side[s]->group_shift;
    }
    return axis;
}

/* Runs go along the smallest stride, so two elements of the leader that share a byte share a run.
 */
static int64_t order_of(const struct axis *axis) {
    return axis->stride[0][CODES] ? abs64(axis->stride[0][CODES]) : INT64_MAX;
}

static bool continues(const struct axis *inner, const struct axis *outer) {
    bool can = true;
    for (int s = 0; s < SIDES; s++) {
        can &= !inner->group_shift[s] && !outer->group_shift[s];
        for (int part = 0; part < PARTS; part++)
            can &= outer->stride[s][part] == inner->stride[s][part] * inner->size;
    }
    return can;
}

void mla_walk_start(struct walk *walk, const struct quantised *leader,
                    const struct quantised *other) {
    const struct quantised *const side[SIDES] = {leader, other};
    ASSUME(leader);
    for (int s = 0; s < SIDES; s++) {
        const struct operand *part = side[s] ? side[s]->part : (struct operand[PARTS]){{0}};
        walk->origin[s] =
            (struct run){first_of(part[CODES].tensor), first_of(part[SCALE].tensor),
                         first_of(part[ZERO].tensor), 0, side[s] ? side[s]->table : NULL};
    }
    walk->pieces = 0;
    if (leader->part[CODES].begin == leader->part[CODES].end)
        return;

    int rank = 0;
    walk->axis[0] = (struct axis){.size = 1};
    for (int from_end = 0; from_end < leader->part[CODES].tensor->rank; from_end++) {
        const struct axis axis = axis_of(side, from_end);
        if (axis.size == 1)
            continue;
        int at = rank++;
        for (; at && order_of(&axis) < order_of(&walk->axis[at - 1]); at--)
            walk->axis[at] = walk->axis[at - 1];
        walk->axis[at] = axis;
    }
    walk->rank = 1;
    for (int i = 1; i < rank; i++) {
        if (continues(&walk->axis[walk->rank - 1], &walk->axis[i]))
            walk->axis[walk->rank - 1].size *= walk->axis[i].size;
        else
            walk->axis[walk->rank++] = walk->axis[i];
    }
    walk->longest = min64(walk->axis[0].size, LONGEST_RUN);
    walk->pieces = div_up(walk->axis[0].size, LONGEST_RUN);
    for (int i = 1; i < walk->rank; i++)
        walk->pieces *= walk->axis[i].size;
}

static void place(struct line *line, ptrdiff_t offset, ptrdiff_t stride) {
    if (!line->data)
        return;
    line->first_bit = (uint64_t)offset * type_bits(line->type) % 8;
    line->data = address_after(line->data, line->type, offset);
    line->stride = stride;
}

int64_t mla_walk_piece(const struct walk *walk, int64_t piece, struct run run[SIDES]) {
    const struct axis *inner = &walk->axis[0];
    const int64_t in_a_row = div_up(inner->size, LONGEST_RUN);
    const int64_t first = piece % in_a_row * LONGEST_RUN;
    ptrdiff_t offset[SIDES][PARTS] = {{0}};
    piece /= in_a_row;
    for (int i = 0; i < walk->rank; i++) {
        const struct axis *axis = &walk->axis[i];
        const int64_t index = i ? piece % axis->size : first;
        piece = i ? piece / axis->size : piece;
        for (int s = 0; s < SIDES; s++)
            for (int part = 0; part < PARTS; part++)
                offset[s][part] +=
                    (part == CODES ? index : index >> axis->group_shift[s]) * axis->stride[s][part];
    }
    for (int s = 0; s < SIDES; s++) {
        run[s] = walk->origin[s];
        run[s].group_shift = inner->group_shift[s];
        place(&run[s].codes, offset[s][CODES], inner->stride[s][CODES]);
        place(&run[s].scale, offset[s][SCALE], inner->stride[s][SCALE]);
        place(&run[s].zero, offset[s][ZERO], inner->stride[s][ZERO]);
    }
    return min64(LONGEST_RUN, inner->size - first);
}

struct extremes mla_extremes(const struct conversion_kernel *kernel,
                             const struct quantised *quantised) {
    struct extremes found = {INFINITY, -INFINITY, true};
    struct walk walk;
    mla_walk_start(&walk, quantised, NULL);
    for (int64_t piece = 0; piece < walk.pieces && found.finite; piece++) {
        struct run run[SIDES];
        const int64_t n = mla_walk_piece(&walk, piece, run);
        found.finite = kernel->range(&run[0], n, &found.low, &found.high, 0, 0);
    }
    return found;
}
