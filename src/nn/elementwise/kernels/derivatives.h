/* The derivatives of the activations, on vectors of f32, for the last column of base/elementwise.h.
 *
 * Each clamps x to where it has reached its limit, so that an infinite x gives no NaN. */
#ifndef MLA_NN_ELEMENTWISE_KERNELS_DERIVATIVES_H
#define MLA_NN_ELEMENTWISE_KERNELS_DERIVATIVES_H

#include "simd/elementary.h"

/* The gradient of a clamp. It selects and does not multiply, since dy may be infinite. */
INLINE vec v_if_between(vec x, vec low, vec high, vec dy) {
    return v_select((x <= low) | (x >= high), v_splat(0), dy);
}

INLINE vec v_clamp_magnitude(vec x, float limit) {
    return v_clamp(x, v_splat(-limit), v_splat(limit));
}

/* s (1 - s) for s = sigmoid(x), in a form that does not cancel. */
INLINE vec v_logistic_density(vec x) {
    const vec small = v_times_exp(v_splat(1), -v_abs(x));
    return small / ((small + 1) * (small + 1));
}

INLINE vec v_gelu_derivative(vec x) {
    const float density_at_0 = 0.398942280F; /* 1 / sqrt(2 pi) */
    x = v_clamp_magnitude(x, normal_limit);
    const vec tail = v_normal_tail(v_abs(x));
    return v_select(x < 0, tail, 1 - tail) + v_times_exp(x * density_at_0, x * x * -0.5F);
}

INLINE vec v_gelu_tanh_derivative(vec x) {
    const float twice_root = 1.59576912F; /* 2 sqrt(2 / pi) */
    x = v_clamp_magnitude(x, normal_limit);
    const vec square = x * x, inner = x * (square * (twice_root * 0.044715F) + twice_root);
    const vec inner_derivative = square * (twice_root * 3 * 0.044715F) + twice_root;
    return v_fma(x * inner_derivative, v_logistic_density(inner), v_sigmoid(inner));
}

INLINE vec v_silu_derivative(vec x) {
    x = v_clamp_magnitude(x, -exp_floor);
    return v_fma(x, v_logistic_density(x), v_sigmoid(x));
}

INLINE vec v_sigmoid_derivative(vec x) {
    return v_logistic_density(v_clamp_magnitude(x, -exp_floor));
}

INLINE vec v_tanh_derivative(vec x) {
    return v_logistic_density(v_clamp_magnitude(x, -exp_floor) * 2) * 4;
}

#endif
