/* Tells which coefficients of an element-wise pass suit f32. */
#ifndef MLA_NN_NORM_MAGNITUDES_H
#define MLA_NN_NORM_MAGNITUDES_H

#include <math.h>

#include "base/base.h"

/* Whether |x| is from `least` up to `most`, which a NaN is not. It takes one comparison of bits. */
INLINE bool has_magnitude(float x, float least, float most) {
    const union {
        float value;
        uint32_t bits;
    } size = {fabsf(x)}, low = {least}, high = {most};
    return size.bits - low.bits < high.bits - low.bits;
}

/* The normal numbers of f32 lie between 2^-126 and 2^128. So a value within a factor of 2^100 of 1,
 * times an inverse deviation within 2^25 of 1, neither overflows nor underflows. */
static const float value_range = 0x1p100F, inverse_deviation_range = 0x1p25F;

INLINE bool is_within(float x, float range) { return has_magnitude(x, 1 / range, range); }
INLINE bool is_moderate(float x) { return is_within(x, value_range) || x == 0; }

#endif
