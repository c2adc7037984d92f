/* The vocabulary of narrow.h in plain C. */
#ifndef MLA_SIMD_NARROW_PORTABLE_H
#define MLA_SIMD_NARROW_PORTABLE_H

#include "simd/narrow_one_piece.h"

typedef uint16_t halves __attribute__((vector_size(8), aligned(1), may_alias));
typedef uint8_t quarters __attribute__((vector_size(4), aligned(1), may_alias));

INLINE uvec v_load_16(const void *from) {
    return __builtin_convertvector(*(const halves *)from, uvec);
}
INLINE uvec v_load_8(const void *from) {
    return __builtin_convertvector(*(const quarters *)from, uvec);
}
INLINE void v_store_16(void *to, uvec v) { *(halves *)to = __builtin_convertvector(v, halves); }
INLINE void v_store_8(void *to, uvec v) { *(quarters *)to = __builtin_convertvector(v, quarters); }

INLINE vec v_round(vec x) {
    const vec size = v_abs(x);
    const ivec whole = v_to_int(size);
    const vec rest = size - v_to_float(whole);
    const ivec up = (rest > 0.5F) | ((rest == 0.5F) & -(whole & 1));
    return (vec)((ivec)v_to_float(whole - up) | v_sign_bit(x));
}

INLINE vec v_sqrt(vec x) { return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }

INLINE uvec v_multiply_wide(uvec a, uint32_t b, uvec *low) {
    *low = a * b;
    for (int i = 0; i < LANES; i++)
        a[i] = (uint32_t)((uint64_t)a[i] * b >> 32);
    return a;
}

/* What adds 127 - 15 to an exponent, and the smallest normal f16 as an f32. */
enum { F16_REBIAS = 112 << 23, F16_NORMAL = 113 << 23 };

INLINE vec v_from_f16(uvec codes) {
    const ivec size = (ivec)(codes & 0x7fff);
    const uvec normal = (uvec)(size << 13) + F16_REBIAS + ((uvec)(size >= 0x7c00) & F16_REBIAS);
    const vec subnormal = v_to_float(size) * 0x1p-24F;
    return (vec)(v_choose(size < 0x400, (uvec)subnormal, normal) | (codes & 0x8000) << 16);
}

INLINE vec v_load_f16(const void *from) { return v_from_f16(v_load_16(from)); }

INLINE uvec v_to_f16(vec x) {
    const ivec size = (ivec)v_abs(x), tiny = size < F16_NORMAL;
    const uvec subnormal = (uvec)v_to_int(v_round((vec)(size & tiny) * 0x1p24F));
    uvec codes = v_choose(tiny, subnormal, (v_round_fraction((vec)size, 13) - F16_REBIAS) >> 13);
    codes = v_choose((ivec)codes > 0x7c00, (uvec){0} + 0x7c00, codes);
    codes |= (uvec)(size > 0x7f800000) & (0x200 | ((uvec)size >> 13 & 0x1ff));
    return codes | (uvec)v_sign_bit(x) >> 16;
}

INLINE vec v_look_up(const struct table *table, uvec index) {
    vec v;
    for (int i = 0; i < LANES; i++)
        v[i] = load_real((const char *)table + (index[i] & 15) * REAL_BYTES);
    return v;
}

#endif
