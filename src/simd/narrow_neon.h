/* The vocabulary of narrow.h for NEON. */
#ifndef MLA_SIMD_NARROW_NEON_H
#define MLA_SIMD_NARROW_NEON_H

#include "simd/narrow_one_piece.h"

INLINE uint16x4_t load_halves(const void *from) { return (uint16x4_t)vld1_u8(from); }

INLINE uvec v_load_16(const void *from) { return vmovl_u16(load_halves(from)); }
INLINE void v_store_16(void *to, uvec v) { vst1_u8(to, (uint8x8_t)vmovn_u32(v)); }

INLINE uvec v_load_8(const void *from) {
    uint32_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    return vmovl_u16(vget_low_u16(vmovl_u8((uint8x8_t)vdup_n_u32(bytes))));
}

INLINE void v_store_8(void *to, uvec v) {
    const uint16x4_t halves = vmovn_u32(v);
    const uint32_t bytes = vget_lane_u32((uint32x2_t)vmovn_u16(vcombine_u16(halves, halves)), 0);
    memcpy(to, &bytes, sizeof bytes);
}

INLINE vec v_load_f16(const void *from) { return vcvt_f32_f16((float16x4_t)load_halves(from)); }
INLINE vec v_from_f16(uvec codes) { return vcvt_f32_f16((float16x4_t)vmovn_u32(codes)); }
INLINE uvec v_to_f16(vec x) { return vmovl_u16((uint16x4_t)vcvt_f16_f32(x)); }
INLINE vec v_round(vec x) { return vrndnq_f32(x); }
INLINE vec v_sqrt(vec x) { return vsqrtq_f32(x); }

INLINE uvec v_multiply_wide(uvec a, uint32_t b, uvec *low) {
    const uvec first = (uvec)vmull_n_u32(vget_low_u32(a), b), last = (uvec)vmull_high_n_u32(a, b);
    *low = vuzp1q_u32(first, last);
    return vuzp2q_u32(first, last);
}

INLINE vec v_look_up(const struct table *table, uvec index) {
    const uint8x16x4_t bytes = {{(uint8x16_t)table->part[0], (uint8x16_t)table->part[1],
                                 (uint8x16_t)table->part[2], (uint8x16_t)table->part[3]}};
    return (vec)vqtbl4q_u8(bytes, (uint8x16_t)((index & 15) * 0x04040404 + 0x03020100));
}

#endif
