/* Activations on vectors.
 *
 * They use only correctly rounded operations, so every ISA gives the same bits, and they clamp
 * before anything can overflow. The polynomials are Chebyshev interpolants, highest power first. */
#ifndef MLA_SIMD_ACTIVATION_H
#define MLA_SIMD_ACTIVATION_H

#include "base/elementwise.h"
#include "simd/simd.h"

#if REAL_BITS == 64
enum { FRACTION_BITS = 52, EXPONENT_BIAS = 1023 };
static const real exp_floor = -746; /* exp rounds to 0 from here down */
static const real normal_limit =
    38.625; /* and so does the normal distribution's tail from here up */
static const real ln2_high = 0x1.62e42feep-1, ln2_low = 0x1.a39ef35793c76p-33;
/* (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2, within 2e-18 */
static const real exp_series[] = {2.0914755325893202e-09,
                                  2.5105312729622103e-08,
                                  2.7557273478718582e-07,
                                  2.7557255170000888e-06,
                                  2.4801587325677461e-05,
                                  0.00019841269875002279,
                                  0.0013888888888883711,
                                  0.0083333333333260838,
                                  0.041666666666666671,
                                  0.16666666666666671,
                                  0.5};
/* (x + 4) exp(x^2 / 2) erfc(x / sqrt 2) / 2 in powers of (x - 4) / (x + 4), within 2e-17 */
static const real tail_series[] = {
    -9.6534254202285038e-10, 7.2695454790266894e-11,  1.3924023993501709e-08,
    1.457859334703646e-08,   -7.6380820534904505e-08, -1.5426320536771075e-07,
    2.6368248576407624e-07,  1.0198048518135172e-06,  -6.25132104047868e-07,
    -5.9188927317632362e-06, 7.1500559592160986e-07,  3.5144181157760973e-05,
    -1.9078665316613576e-06, -0.0002310948183193762,  0.00013334425401904912,
    0.0016308184418903596,   -0.0034796923622425332,  -0.0075401889655930593,
    0.060396574890699467,    -0.18652185795969417,    0.38713740074221886,
    -0.60789664197189175,    0.75528513041575152};
#else
enum { FRACTION_BITS = 23, EXPONENT_BIAS = 127 };
static const real exp_floor = -105;
static const real normal_limit = 14.5F;
static const real ln2_high = 0x1.62e4p-1F, ln2_low = 0x1.7f7d1cp-20F;
/* The same two functions, within 7e-8 and 2e-8 */
static const real exp_series[] = {0.00139262508F, 0.00836323288F, 0.0416665542F, 0.166665767F,
                                  0.5F};
static const real tail_series[] = {
    -0.000122983157F, 0.000194801851F, 0.00156931365F, -0.00352357406F, -0.00752721291F,
    0.0604064697F,    -0.186523006F,   0.38713668F,    -0.607896606F,   0.755285139F};
#endif

INLINE vec v_polynomial(vec x, const real *series, int terms) {
    vec sum = v_splat(series[0]);
    UNROLL
    for (int i = 1; i < terms; i++)
        sum = v_fma(sum, x, v_splat(series[i]));
    return sum;
}

/* 2^n for a whole n in the normal range. Adding 2^FRACTION_BITS leaves n in the low bits. */
INLINE vec v_power_of_two(vec n) {
#ifdef __AVX512F__
    return X86(scalef)(v_splat(1), n);
#else
    typedef uint64_t words __attribute__((vector_size(VECTOR_BYTES)));
    const vec biased = n + (real)(((real_bits)1 << FRACTION_BITS) + EXPONENT_BIAS);
    return (vec)((words)((ivec)biased & (2 * EXPONENT_BIAS + 1)) << FRACTION_BITS);
#endif
}

/* For |r| <= ln(2) / 2. */
INLINE vec v_small_expm1(vec r) {
    return v_fma(r * r, v_polynomial(r, exp_series, COUNT(exp_series)), r);
}

/* exp(x) / 2^n - 1, for the whole n that is nearest to x / ln 2. */
INLINE vec v_expm1_less_powers(vec x, vec n) {
    return v_small_expm1(v_fma(n, v_splat(-ln2_low), v_fma(n, v_splat(-ln2_high), x)));
}

/* That n, for x <= 0. Truncation finds it whatever the rounding mode. */
INLINE vec v_nearest_power(vec x) {
    return v_trunc(v_fma(x, v_splat((real)1.4426950408889634), v_splat((real)-0.5)));
}

/* For x <= 0, returns p and sets n such that exp(x) = 2^n (1 + p). */
INLINE vec v_reduced_expm1(vec x, vec *n) {
    *n = v_nearest_power(x);
    return v_expm1_less_powers(x, *n);
}

/* y 2^n for a whole n <= 0. Scaling in two steps reaches the subnormals with one rounding, as
 * AVX-512's instruction does. */
INLINE vec v_scale_down(vec y, vec n) {
#ifdef __AVX512F__
    return X86(scalef)(y, n);
#else
    return y * v_power_of_two(n + 64) * (real)0x1p-64;
#endif
}

/* factor exp(x) for x <= 0. */
INLINE vec v_times_exp(vec factor, vec x) {
    vec n;
    const vec p = v_reduced_expm1(v_max(v_splat(exp_floor), x), &n);
    return v_scale_down(v_fma(p, factor, factor), n);
}

INLINE vec v_sigmoid(vec x) {
    const vec one = v_splat(1), small = v_times_exp(one, -v_abs(x));
    return v_select(x < 0, small, one) / (one + small);
}

INLINE vec v_tanh(vec x) {
    vec n;
    const vec p = v_reduced_expm1(v_min(v_splat(20), v_abs(x)) * -2, &n); /* tanh 20 rounds to 1 */
    const vec power = v_power_of_two(n), expm1 = v_fma(power, p, power - 1);
    return (vec)((ivec)v_abs(expm1 / (expm1 + 2)) | v_sign_bit(x));
}

/* Raising the factor x to a floor where the other one is 0 gives these the limit 0 at -infinity. */
INLINE vec v_silu(vec x) { return v_max(v_splat(exp_floor), x) * v_sigmoid(x); }

INLINE vec v_gelu_tanh(vec x) {
    const double twice_root = 1.5957691216057308; /* 2 sqrt(2 / pi) */
    const vec floored = v_max(v_splat(-normal_limit), x);
    const vec c = v_min(v_splat(normal_limit), floored);
    const vec slope =
        v_fma(c * c, v_splat((real)(twice_root * 0.044715)), v_splat((real)twice_root));
    return floored * v_sigmoid(c * slope);
}

/* The normal distribution's tail beyond `size`, which is from 0 to normal_limit. The exponent
 * -size^2 / 2 is reduced by the FMA that forms it, since the tail would magnify its rounding. */
INLINE vec v_normal_tail(vec size) {
    const vec inverse = 1 / (size + 4);
    const vec factor =
        inverse * v_polynomial((size - 4) * inverse, tail_series, COUNT(tail_series));
    const vec half = size * (real)-0.5, n = v_nearest_power(half * size);
    const vec p = v_small_expm1(v_fma(n, v_splat(-ln2_low), v_fma(half, size, n * -ln2_high)));
    return v_scale_down(v_fma(p, factor, factor), n);
}

/* It works from the tail, because 1 + erf cancels for negative x. */
INLINE vec v_gelu(vec x) {
    const vec size = v_min(v_splat(normal_limit), v_abs(x));
    return v_fma(-size, v_normal_tail(size), v_max(v_splat((real)-0.0), x));
}

#define RETURN_VECTOR(NAME, vector, ...)                                                           \
    case MULACC_##NAME:                                                                            \
        return vector;

/* `activation` has passed is_activation. Only a clamp and ReLU read the bounds. */
INLINE vec v_activate(vec x, mulacc_activation activation, vec low, vec high) {
    switch (activation) {
        EACH_ACTIVATION(RETURN_VECTOR) /* NOLINT(bugprone-branch-clone): ReLU is a clamp */
    default:
        __builtin_unreachable();
    }
}

#endif
