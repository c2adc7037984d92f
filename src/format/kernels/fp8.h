/* Converts between FP8 codes, each in the low byte of a lane, and f32 values. */
#ifndef MLA_FORMAT_KERNELS_FP8_H
#define MLA_FORMAT_KERNELS_FP8_H

#include "base/type.h"
#include "simd/narrow.h"

INLINE vec v_from_fp8(mulacc_type type, uvec codes) {
    if (type == MULACC_E5M2)
        return v_from_f16(codes << 8);
    /* In an f16 the same fields stand for 256 times less. All ones are NaN, and only they carry
     * into the exponent's top bit. */
    const uvec size = (codes & 0x7f) << 7;
    return v_from_f16((codes & 0x80) << 8 | size | ((size + 0x80) & 0x4000)) * 256;
}

/* Rounds to nearest even. NaN becomes 0x7f, as on a GPU. Unless it `saturates`, what overflows gets
 * the code after the largest finite one, which is NaN in E4M3 and infinity in E5M2. */
INLINE uvec v_to_fp8(mulacc_type type, vec x, bool saturates) {
    const int fraction = type == MULACC_E4M3 ? 3 : 2, bias = type == MULACC_E4M3 ? 7 : 15,
              dropped = 23 - fraction;
    const uvec most = (uvec){0} + (type == MULACC_E4M3 ? 0x7e : 0x7b) + !saturates;
    const uvec size = (uvec)v_abs(x), least_normal = (uvec){0} + ((128 - bias) << 23);
    const uvec normal = ((size + (1 << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped) -
                        ((127 - bias) << fraction);
    const ivec is_normal = (ivec)size >= (ivec)least_normal;
    const vec units = (vec)(size & (uvec)~is_normal) * (float)(1 << (bias - 1 + fraction));
    const uvec code = v_choose(is_normal, v_choose((ivec)normal > (ivec)most, most, normal),
                               (uvec)v_to_int(v_round(units)));
    return v_choose((ivec)size > 0x7f800000, (uvec){0} + 0x7f, code | ((uvec)x >> 24 & 0x80));
}

#endif
