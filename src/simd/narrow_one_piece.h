/* The part of narrow.h's vocabulary that is the same for every vector of four lanes. */
#ifndef MLA_SIMD_NARROW_ONE_PIECE_H
#define MLA_SIMD_NARROW_ONE_PIECE_H

INLINE uvec v_load_4(const void *from) {
    const uint8_t *bytes = from;
    return (uvec){bytes[0], bytes[0] >> 4, bytes[1], bytes[1] >> 4} & 15;
}

INLINE void v_store_4(void *to, uvec v) {
    const uint8_t bytes[] = {v[0] | v[1] << 4, v[2] | v[3] << 4};
    memcpy(to, bytes, sizeof bytes);
}

/* Arm's cores notice a long run of stores for themselves. */
INLINE void v_stream(void *to, vec v) { v_store(to, v); }
INLINE void v_end_streams(void) {}

#endif
