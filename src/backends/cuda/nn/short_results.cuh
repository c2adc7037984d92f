// Functions for results that are rounded to 16 bits. Their f32 forms would take longer than moving
// so few bytes does. Each errs by less than a tenth of the result's last place, tails included.
#pragma once

#include "backends/cuda/epilogue/activation.cuh"
#include "backends/cuda/nn/quick_math.cuh"

// The divisor is scaled by 2^-24, so that it does not overflow while the result is above 0.
DEVICE float short_silu(float x) {
    x = maximum_or_nan(x, -1000);
    return x * (0x1p-24F * fast_reciprocal(fast_exp2(fmaf(x, -LOG2_E, -24)) + 0x1p-24F));
}

// The polynomial is a minimax fit to half the log2 of the normal distribution's tail beyond `a`.
// The tail is within a relative 2e-5 up to 6, where f16 ends, and 1.1e-4 up to 14, where bf16 does.
DEVICE float short_gelu(float x) {
    constexpr float fit[] = {-9.6953845e-10F,  7.12262533e-08F, -2.29133593e-06F, 4.275026e-05F,
                             -0.000518554414F, 0.00437339675F,  -0.0270856824F,   -0.22925432F,
                             -0.575561345F,    -0.500009775F};
    const float a = fminf(fabsf(x), 14);
    float power = fit[0];
    UNROLL
    for (int i = 1; i < 10; i++)
        power = fmaf(power, a, fit[i]);
    const float root = fast_exp2(power);
    return fmaf(-a * root, root, maximum_or_nan(x, -0.0F));
}
