/* The operands that the calls of nn.h and of training.h share. */
#ifndef FUZZ_FLOATS_H
#define FUZZ_FLOATS_H

#include "families.h"

static inline mulacc_type any_type(void) {
    return ONE_OF(mulacc_type, MULACC_F32, MULACC_F32, MULACC_BF16, MULACC_F16);
}

static inline mulacc_type index_type(void) { return ONE_OF(mulacc_type, MULACC_S32, MULACC_S64); }
static inline mulacc_tensor *floats(struct shape shape) { return input(any_type(), shape); }
static inline mulacc_tensor *optional(struct shape shape) {
    return one_in(3) ? NULL : floats(shape);
}

/* `shape` with the axes of `others` in place of `axis`, as far as they fit. */
static inline struct shape spliced(struct shape shape, int axis, struct shape others) {
    struct shape all = {0};
    for (int i = 0; i < shape.rank; i++)
        for (int j = 0; j < (i == axis ? others.rank : 1) && all.rank < MULACC_MAX_RANK; j++)
            all.size[all.rank++] = i == axis ? others.size[j] : shape.size[i];
    return all;
}

static inline const double *any_clamp(mulacc_activation activation) {
    const double limits[] = {real(-1), real(6)};
    return (activation == MULACC_CLAMP) != perturbs() ? copy_of(limits, sizeof limits) : NULL;
}

#endif
