/* Cuts two quantised tensors of any rank and strides into matching runs. */
#include "format/walk.h"

#include <math.h>

/* A multiple of RUN_BLOCK, and so of every group, that is long enough to make the divisions which
 * find a run negligible. The factor is an estimate. */
enum { LONGEST_RUN = 32 * RUN_BLOCK };

static struct line first_of(const mulacc_tensor *t) {
    return t ? (struct line){.data = t->data, .type = t->type} : (struct line){0};
}

void mla_walk_start(struct walk *walk, const struct quantised *leader,
                    const struct quantised *other) {
    static const struct quantised absent;
    const mulacc_tensor *tensor[AXES_OPERANDS] = {0};
    unsigned grouped = 0;
    for (int s = 0; s < SIDES; s++) {
        const struct quantised *side = s == 0 ? leader : other ? other : &absent;
        const mulacc_tensor **own = &tensor[s * PARTS];
        for (int part = 0; part < PARTS; part++)
            own[part] = side->part[part].tensor;
        walk->origin[s] = (struct run){first_of(own[CODES]), first_of(own[SCALE]),
                                       first_of(own[ZERO]), side->group_shift, side->table};
        walk->group_from_end[s] = side->group_from_end;
        grouped |= side->group_shift ? 1U << side->group_from_end : 0;
    }
    walk->runs = walk->axes.rank = 0;
    if (leader->part[CODES].begin == leader->part[CODES].end)
        return;

    /* Runs go along the smallest stride, so the leader's elements that share a byte share a run. */
    mla_find_axes(tensor, CODES, ALL_AXES, BY_STRIDE, grouped, &walk->axes);
    const int64_t length = walk->axes.axis[0].size;
    walk->longest = min64(length, LONGEST_RUN);
    walk->runs = div_up(length, LONGEST_RUN);
    for (int i = 1; i < walk->axes.rank; i++)
        walk->runs *= walk->axes.axis[i].size;
}

/* Moves a line from the origin to where the loops have these indices. */
static void place(const struct walk *walk, const int64_t *index, int side, enum part part,
                  struct line *line) {
    if (!line->data)
        return;
    ptrdiff_t offset = 0;
    for (int i = 0; i < walk->axes.rank; i++)
        offset += (index[i] >> (part == CODES ? 0 : walk_group_shift(walk, i, side))) *
                  walk_stride(walk, i, side, part);
    line->first_bit = (uint64_t)offset * type_bits(line->type) % 8;
    line->data = address_after(line->data, line->type, offset);
    line->stride = walk_stride(walk, 0, side, part);
}

int64_t mla_walk_run(const struct walk *walk, int64_t number, struct run run[SIDES]) {
    ASSUME(number >= 0 && number < walk->runs);
    const int64_t length = walk->axes.axis[0].size, in_a_row = div_up(length, LONGEST_RUN);
    int64_t index[MULACC_MAX_RANK] = {number % in_a_row * LONGEST_RUN};
    axes_indices(&walk->axes, 1, number / in_a_row, index);
    for (int s = 0; s < SIDES; s++) {
        run[s] = walk->origin[s];
        run[s].group_shift = walk_group_shift(walk, 0, s);
        place(walk, index, s, CODES, &run[s].codes);
        place(walk, index, s, SCALE, &run[s].scale);
        place(walk, index, s, ZERO, &run[s].zero);
    }
    return min64(LONGEST_RUN, length - index[0]);
}

struct extremes mla_extremes(const struct conversion_kernel *kernel,
                             const struct quantised *quantised) {
    struct extremes found = {INFINITY, -INFINITY, true};
    struct walk walk;
    mla_walk_start(&walk, quantised, NULL);
    for (int64_t number = 0; number < walk.runs && found.finite; number++) {
        struct run run[SIDES];
        const int64_t n = mla_walk_run(&walk, number, run);
        found.finite = kernel->range(&run[0], n, &found.low, &found.high, 0, 0);
    }
    return found;
}
