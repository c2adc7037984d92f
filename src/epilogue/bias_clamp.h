/* The smallest fused epilogue: out = clamp(accumulator + bias), with one bias for each column. It
 * is for kernels whose rows have no common stride, as the pixels of a convolution have none.
 * kernels/bias_clamp.h applies it. */
#ifndef MLA_EPILOGUE_BIAS_CLAMP_H
#define MLA_EPILOGUE_BIAS_CLAMP_H

#include <math.h>

#include "epilogue/epilogue.h"

struct bias_clamp {
    bool plain;       /* out = accumulator, and the other members need not be set */
    const char *bias; /* contiguous, of the accumulators' type; or NULL */
    double low, high;
};

/* Whether the scalars allow that form. The bias must also be the only term. */
static inline bool scalars_fit_bias_clamp(const struct epilogue *e) {
    return e->alpha == 1 && at_most_clamps(e);
}

static inline struct bias_clamp bias_clamp_of(const struct epilogue *e, const char *bias) {
    ASSUME(scalars_fit_bias_clamp(e));
    const bool clamps = e->activation == MULACC_CLAMP;
    return (struct bias_clamp){!clamps && !bias, bias, clamps ? e->low : -INFINITY,
                               clamps ? e->high : INFINITY};
}

#endif
