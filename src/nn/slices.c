/* Chooses whether packets run along slices or across them. */
#include "nn/slices.h"

#include "base/tensor.h"

/* Estimated times, in units of one whole dense packet. They were not fitted on a particular CPU. */
static const double partial_packet_cost = 4;
static const double strided_element_cost = 0.6;
static const double block_cost = 12; /* of locating a block, and folding its accumulators */

/* The cost of going through a loop once, a packet at a time. */
static double loop_cost(const struct loop *loop, int64_t element_bytes) {
    const int64_t whole_packets = loop->size / PACKET;
    return (double)whole_packets + (loop->size % PACKET ? partial_packet_cost : 0) +
           (loop->stride[X] == element_bytes ? 0 : strided_element_cost * (double)loop->size);
}

void mla_nn_slices(const slots tensor, unsigned reduced, enum axis_order order, struct slices *s) {
    const int64_t bytes = type_bytes(tensor[X]->type);
    mla_find_axes(tensor, X, ~reduced, BY_STRIDE, 0, &s->kept);
    mla_find_axes(tensor, X, reduced, order, 0, &s->reduced);
    ASSUME(s->kept.count > 0 && s->reduced.count > 0);
    const struct loop *kept = &s->kept.axis[0], *inner = &s->reduced.axis[0];
    const int64_t segments = s->reduced.count / inner->size;
    const int64_t blocks_in_a_row = div_up(kept->size, PACKET);
    /* Each cost is that of all the slices in the innermost kept loop. */
    const double cost_across =
        (double)s->reduced.count * loop_cost(kept, bytes) + (double)blocks_in_a_row * block_cost;
    const double cost_along =
        (double)kept->size * ((double)segments * loop_cost(inner, bytes) + block_cost);
    s->across = order != LOGICAL_UNMERGED && cost_across < cost_along;
    s->blocks = s->across ? s->kept.count / kept->size * blocks_in_a_row : s->kept.count;
    s->segment_steps = s->across ? inner->size : div_up(inner->size, PACKET);
    s->steps = segments * s->segment_steps;
    lines_along(tensor, s->across ? kept : inner, s->line);
    for (int slot = 0; slot < SLOTS; slot++)
        s->step_stride[slot] =
            inner->stride[slot] * (s->across || inner->size <= PACKET ? 1 : PACKET);
}
