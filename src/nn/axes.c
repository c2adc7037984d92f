/* Turns tensors that broadcast together into loops. */
#include "nn/axes.h"

#include "base/tensor.h"

static int64_t distance(const struct loop *loop, enum slot leader) {
    return loop->stride[leader] ? abs64(loop->stride[leader]) : INT64_MAX;
}

static bool continues(const struct loop *inner, const struct loop *outer) {
    bool can = true;
    for (int slot = 0; slot < SLOTS; slot++)
        can &= outer->stride[slot] == inner->stride[slot] * inner->size;
    return can;
}

void mla_nn_axes(const slots tensor, enum slot leader, unsigned set, enum order order,
                 struct axes *axes) {
    int rank = 0;
    axes->axis[0] = (struct loop){.size = 1};
    axes->count = 1;
    for (int from_end = 0; from_end < tensor[leader]->rank; from_end++) {
        struct loop loop = {.size = size_from_end(tensor[leader], from_end)};
        if (!(set >> from_end & 1) || loop.size == 1)
            continue;
        axes->count *= loop.size;
        for (int slot = 0; slot < SLOTS; slot++)
            loop.stride[slot] = tensor[slot] ? broadcast_stride(tensor[slot], from_end) : 0;
        int at = rank++;
        for (; order == BY_STRIDE && at &&
               distance(&loop, leader) < distance(&axes->axis[at - 1], leader);
             at--)
            axes->axis[at] = axes->axis[at - 1];
        axes->axis[at] = loop;
    }
    axes->rank = 1;
    for (int i = 1; i < rank; i++) {
        if (order != LOGICAL_UNMERGED && continues(&axes->axis[axes->rank - 1], &axes->axis[i]))
            axes->axis[axes->rank - 1].size *= axes->axis[i].size;
        else
            axes->axis[axes->rank++] = axes->axis[i];
    }
}

void mla_nn_lines(const slots tensor, const struct loop *loop, struct line line[SLOTS]) {
    for (int slot = 0; slot < SLOTS; slot++)
        line[slot] = tensor[slot] ? (struct line){tensor[slot]->data, loop->stride[slot],
                                                  tensor[slot]->type, false}
                                  : (struct line){0};
}

/* Of going through a loop once, in the time of one dense packet. */
static double loop_cost(const struct loop *loop, int64_t bytes) {
    const int64_t whole = loop->size / PACKET, part = loop->size % PACKET != 0;
    return (double)(whole + 4 * part) + (loop->stride[X] == bytes ? 0 : 0.6 * (double)loop->size);
}

void mla_nn_groups(const slots tensor, unsigned reduced, enum order order, struct groups *g) {
    const double bundle_cost = 12; /* finding it, and folding its packets */
    const int64_t bytes = type_bytes(tensor[X]->type);
    mla_nn_axes(tensor, X, ~reduced, BY_STRIDE, &g->kept);
    mla_nn_axes(tensor, X, reduced, order, &g->reduced);
    const struct loop *kept = &g->kept.axis[0], *first = &g->reduced.axis[0];
    const int64_t segments = g->reduced.count / first->size, in_a_row = div_up(kept->size, PACKET);
    g->across = order != LOGICAL_UNMERGED &&
                (double)g->reduced.count * loop_cost(kept, bytes) + (double)in_a_row * bundle_cost <
                    (double)kept->size * ((double)segments * loop_cost(first, bytes) + bundle_cost);
    g->bundles = g->across ? g->kept.count / kept->size * in_a_row : g->kept.count;
    g->segment_steps = g->across ? first->size : div_up(first->size, PACKET);
    g->steps = segments * g->segment_steps;
    mla_nn_lines(tensor, g->across ? kept : first, g->line);
    for (int slot = 0; slot < SLOTS; slot++)
        g->step_stride[slot] =
            first->stride[slot] * (g->across || first->size <= PACKET ? 1 : PACKET);
}

mulacc_tensor mla_nn_with_axis(const mulacc_tensor *t, int axis) {
    mulacc_tensor view = *t;
    for (int i = view.rank++; i > axis; i--) {
        view.size[i] = t->size[i - 1];
        view.stride[i] = t->stride[i - 1];
    }
    view.size[axis] = 1;
    return view;
}
