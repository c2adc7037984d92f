/* Elementary functions on vectors of f32. As activation.h, they give every ISA the same bits. */
#ifndef MLA_SIMD_ELEMENTARY_H
#define MLA_SIMD_ELEMENTARY_H

#include "base/series.h"
#include "simd/activation.h"
#include "simd/conditions.h"

INLINE ivec v_is_nan(vec x) { return (ivec)v_abs(x) > 0x7f800000; }

/* NaN if either is. */
INLINE vec v_maximum(vec a, vec b) { return v_where(v_is_number(a), v_max(a, b), a); }
INLINE vec v_minimum(vec a, vec b) { return v_where(v_is_number(a), v_min(a, b), a); }

/* For any x. Scaling by two halves of n reaches both the subnormals and infinity. */
INLINE vec v_exp(vec x) {
    x = v_clamp(x, v_splat(exp_floor), v_splat(89));
    const vec half = (vec)((ivec)v_splat(0.5F) | v_sign_bit(x));
    const vec n = v_trunc(v_fma(x, v_splat(1.44269504F), half)), y = v_expm1_less_powers(x, n) + 1;
#ifdef ISA_AVX512
    return _mm512_scalef_ps(y, n);
#else
    const vec part = v_trunc(n * 0.5F);
    return y * v_power_of_two(part) * v_power_of_two(n - part);
#endif
}

/* For x <= 0, in two thirds of the time. Results below 2^-126 may become 0. */
INLINE vec v_quick_exp(vec x) {
    const float shifter = 0x1.8p23F + EXPONENT_BIAS; /* a sum with it holds an exponent's bits */
    x = v_max(v_splat(-88.0296F), x);                /* where those bits are 0 */
    const vec shifted = v_fma(x, v_splat(1.44269504F), v_splat(shifter));
    const vec power = (vec)((uvec)shifted << FRACTION_BITS);
    return v_fma(v_expm1_less_powers(x, shifted - shifter), power, power);
}

/* With x = 2^n (1 + f), and 1 + f within a factor of sqrt 2 of 1, log(1 + f) is 2 atanh(s) for
 * s = f / (2 + f). The first term of its series, 2 s, is f - s f. */
INLINE vec v_log_of_parts(vec f, vec n) {
    static const real series[] = {ATANH_SERIES};
    const vec s = f / (f + 2), square = s * s;
    const vec rest = v_fma(square, v_polynomial(square, series, COUNT(series)), -f);
    return v_fma(n, v_splat(LOG_OF_2_HIGH), f + v_fma(s, rest, n * LOG_OF_2_LOW));
}

INLINE vec v_log(vec x) {
    const uint32_t root_of_half = ROOT_OF_HALF_BITS;
#ifdef ISA_AVX512
    /* The exponents of 0 and of infinity are infinite, and so give the right results. */
    enum { NEGATIVE = 0x40 | 0x10 }; /* the classes of the finite ones, and of the infinite */
    const vec fraction = _mm512_getmant_ps(x, _MM_MANT_NORM_1_2, _MM_MANT_SIGN_zero);
    const condition is_high = v_exceeds((ivec)fraction, v_splat_int(root_of_half + 0x7fffff));
    const vec n = _mm512_getexp_ps(x);
    const vec y =
        v_log_of_parts(v_where(is_high, fraction * 0.5F, fraction) - 1, v_where(is_high, n + 1, n));
    return v_where(_mm512_fpclass_ps_mask(x, NEGATIVE), v_splat(__builtin_nanf("")), y);
#else
    const ivec tiny = (ivec)v_abs(x) < 0x800000;
    const uvec bits =
        (uvec)(v_abs(x) * v_select(tiny, v_splat(0x1p24F), v_splat(1))) - root_of_half;
    vec y = v_log_of_parts((vec)((bits & 0x7fffff) + root_of_half) - 1,
                           v_to_float(((ivec)bits >> FRACTION_BITS) - (tiny & 24)));
    y = v_select((ivec)x >= 0x7f800000, x, y);
    y = v_select((ivec)x < 0, v_splat(__builtin_nanf("")), y);
    return v_select((ivec)v_abs(x) == 0, v_splat(-__builtin_inff()), y);
#endif
}

/* Of the angle 2 pi turn / 2^32, by Taylor's series about the nearest quarter turn. */
INLINE void v_sine_and_cosine(uvec turn, vec *sine, vec *cosine) {
    static const real odd[] = {SINE_SERIES};
    static const real even[] = {COSINE_SERIES};
    const uvec quarter = (turn + (1U << 29)) >> 30;
    const vec angle = v_to_float((ivec)(turn - (quarter << 30))) * RADIANS_PER_STEP;
    const vec s = angle * v_polynomial(angle * angle, odd, COUNT(odd));
    const vec c = v_polynomial(angle * angle, even, COUNT(even));
    const ivec swapped = (ivec)(quarter & 1) != 0;
    *sine = (vec)((uvec)v_select(swapped, c, s) ^ (quarter >> 1 << 31));
    *cosine = (vec)((uvec)v_select(swapped, s, c) ^ ((quarter + 1) >> 1 << 31));
}

#endif
