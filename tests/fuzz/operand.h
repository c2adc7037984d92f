/* Tensors of a wanted type and shape, in any layout, and sometimes malformed. */
#ifndef FUZZ_OPERAND_H
#define FUZZ_OPERAND_H

#include "base/type.h"
#include "input.h"

enum role {
    INPUT,
    OUTPUT,
    CHECKED /* an input whose values a call may read before it refuses */
};

/* Its values are from `low` to `high`, unless perturbed. It may be NULL if perturbed. */
mulacc_tensor *operand(enum role role, mulacc_type type, struct shape shape, int64_t low,
                       int64_t high);

mulacc_tensor *input(mulacc_type type, struct shape shape);
mulacc_tensor *output(mulacc_type type, struct shape shape);

/* An output that is sometimes exactly `x`. */
mulacc_tensor *output_or(const mulacc_tensor *x, mulacc_type type, struct shape shape);

/* Gives an integer `t` scales and zero points, which vary at most along the set of axes `varying`.
 * It may have groups along `group_axis`, unless that is -1. */
void quantize(mulacc_tensor *t, enum role role, struct shape shape, unsigned varying,
              int group_axis);

/* NULL, or for u4 sometimes a table. */
const float *any_table(mulacc_type type);

/* The number of elements, or 0 if `t` is NULL or malformed; and the size of an axis, or 1. */
double elements(const mulacc_tensor *t);
double size_of(const mulacc_tensor *t, int axis);

/* Of the valid tensors that have no memory or would take too long, the fewest elements; or 0. */
double smallest_large_operand(void);
bool checked_operand_is_large(void);

/* Makes the latest output that can overlap itself do so. Returns false if none can. */
bool spoil_an_output(void);

/* Updates the outputs' elements, and nothing between them, in what their blocks remember. */
void accept_outputs(void);

void forget_operands(void);

#endif
