// Narrows an f64 so that it is rounded only once, whatever type it ends in.
#pragma once

#include "backends/cuda/runtime/values.cuh"

// Rounding to odd first leaves a second rounding, to fewer bits, right.
DEVICE float narrowed(double x, bool for_narrower) {
    const float toward_zero = __double2float_rz(x);
    return for_narrower ? __uint_as_float(__float_as_uint(toward_zero) | (toward_zero != x))
                        : static_cast<float>(x);
}
