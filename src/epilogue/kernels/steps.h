/* The steps of the floating-point epilogue, on one vector. This is their one definition for the
 * CPU: the passes differ only in how they load a term and store the result. */
#ifndef MLA_EPILOGUE_KERNELS_STEPS_H
#define MLA_EPILOGUE_KERNELS_STEPS_H

#include <math.h>

#include "epilogue/kernels/passes.h"
#include "simd/activation.h"

/* Each pass that includes this header defines these three. A cursor says where the current vector
 * of each term is. They are inlined, so a term that a pass rules out costs nothing. */
struct term_cursor;
INLINE bool has_term(const struct term_cursor *at, int term);
INLINE vec load_term(const struct term_cursor *at, int term);

/* An epilogue's scalars in registers. A pass specialises a loop by setting the last two members
 * to constants. */
struct steps {
    vec alpha, beta, low, high;
    mulacc_activation activation;
    bool scales; /* If false, alpha is 1. */
};

INLINE struct steps steps_of(const struct epilogue *e) {
    const bool clamps = e->activation == MULACC_CLAMP;
    return (struct steps){.alpha = v_splat((real)e->alpha),
                          .beta = v_splat((real)e->beta),
                          .low = v_splat(clamps ? (real)e->low : -INFINITY),
                          .high = v_splat(clamps ? (real)e->high : INFINITY),
                          .activation = e->activation,
                          .scales = true};
}

INLINE vec apply_steps(const struct steps *s, const struct term_cursor *at, vec y) {
    if (s->scales)
        y *= s->alpha;
    if (has_term(at, C))
        y = v_fma(s->beta, load_term(at, C), y);
    if (has_term(at, BIAS))
        y += load_term(at, BIAS);
    y = v_activate(y, s->activation, s->low, s->high);
    if (has_term(at, ADDEND))
        y += load_term(at, ADDEND);
    return y;
}

#endif
