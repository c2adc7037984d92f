/* A validated element-wise call on the CPU. Other operators make one for their last pass. */
#ifndef MLA_NN_ELEMENTWISE_PROBLEM_H
#define MLA_NN_ELEMENTWISE_PROBLEM_H

#include "base/elementwise.h"
#include "nn/elementwise/device.h"
#include "nn/problem.h"

/* Everything that the kernel can compute. OP_NAME is the row NAME of base/elementwise.h, and has
 * the value of its public constant. An activation's OP_NAME_GRADIENT takes dy from the slot Y. */
#define OP_OF_ROW(NAME, ...) OP_##NAME = MULACC_##NAME,
#define GRADIENT_OP_OF_ROW(NAME, ...) OP_##NAME##_GRADIENT = GRADIENT_OFFSET + MULACC_##NAME,
enum elementwise_op {
    OP_AFFINE = -1,        /* (X - CENTER) WEIGHT + OFFSET, which is batch norm */
    OP_AFFINE_PLUS_Y = -2, /* the same + Y EXTRA, which is its gradient */
    EACH_ELEMENTWISE(OP_OF_ROW) EACH_ACTIVATION(GRADIENT_OP_OF_ROW)
};

/* OUTPUT = op(X, Y), element by element. */
struct elementwise_problem {
    enum elementwise_op op;
    float low, high; /* the bounds of a clamp or of ReLU */

    /* If this is set, it supplies the operator's last input, and each element's offset in INDEX is
     * its number in the generator's sequence. */
    const struct random_input *random;

    /* mla_nn_elementwise sets these. */
    struct axes axes;
    struct line line[SLOTS]; /* along the first axis */
};

struct nn_call;

/* Runs `p` on checked operands that broadcast to OUTPUT, which is not empty. It cannot fail. */
void mla_nn_elementwise(struct nn_call *call, const slots tensor, struct elementwise_problem *p);

#endif
