/* Applies a bias and a clamp to accumulators in registers, with the bits that a pass gives. */
#ifndef MLA_EPILOGUE_KERNELS_BIAS_CLAMP_H
#define MLA_EPILOGUE_KERNELS_BIAS_CLAMP_H

#include "epilogue/bias_clamp.h"
#include "simd/simd.h"

extern const struct epilogue_kernel PER_VARIANT(epilogue);

struct v_bias_clamp {
    vec bias, low, high;
};

/* Loads it for the vector of columns that starts `offset` bytes along a row. An absent bias is -0,
 * which adds nothing. */
INLINE struct v_bias_clamp load_bias_clamp(const struct bias_clamp *e, ptrdiff_t offset,
                                           vmask mask) {
    return (struct v_bias_clamp){e->bias ? v_load_part(e->bias + offset, mask)
                                         : v_splat((real)-0.0),
                                 v_splat((real)e->low), v_splat((real)e->high)};
}

INLINE vec apply_bias_clamp(const struct v_bias_clamp *e, vec accumulator) {
    return v_clamp(accumulator + e->bias, e->low, e->high);
}

#endif
