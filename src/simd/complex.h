/* Vectors of complex numbers, with the real and imaginary parts in registers of their own.
 *
 * Memory holds them split, as a `cvec` is laid out, or interleaved, as callers store them. Going
 * from one to the other shuffles only within 16-byte pieces, which is cheapest on every CPU but
 * leaves the lanes out of order: lane i holds element `lane_element(i)`. */
#ifndef MLA_SIMD_COMPLEX_H
#define MLA_SIMD_COMPLEX_H

#include "simd/lane_order.h"
#include "simd/simd.h"

typedef struct {
    vec re, im;
} cvec;

enum { COMPLEX_BYTES = 2 * REAL_BYTES, CVEC_BYTES = 2 * VECTOR_BYTES };

INLINE int lane_element(int lane) { return element_in_lane(lane, LANES, PIECE_LANES); }

INLINE cvec c_unzip(vec a, vec b) {
#if defined(X86)
    return (cvec){X86(shuffle)(a, b, REAL_BITS == 64 ? 0 : 0x88),
                  X86(shuffle)(a, b, REAL_BITS == 64 ? (1 << 2 * PIECES) - 1 : 0xdd)};
#elif REAL_BITS == 64
    return (cvec){{a[0], b[0]}, {a[1], b[1]}};
#else
    return (cvec){{a[0], a[2], b[0], b[2]}, {a[1], a[3], b[1], b[3]}};
#endif
}

/* The reverse: the first and the second vector of interleaved memory. */
INLINE void c_zip(cvec x, vec to[2]) {
#if defined(X86)
    to[0] = X86(unpacklo)(x.re, x.im);
    to[1] = X86(unpackhi)(x.re, x.im);
#elif REAL_BITS == 64
    to[0] = (vec){x.re[0], x.im[0]};
    to[1] = (vec){x.re[1], x.im[1]};
#else
    to[0] = (vec){x.re[0], x.im[0], x.re[1], x.im[1]};
    to[1] = (vec){x.re[2], x.im[2], x.re[3], x.im[3]};
#endif
}

INLINE cvec c_load_split(const char *from) {
    return (cvec){v_load(from), v_load(from + VECTOR_BYTES)};
}

INLINE void c_store_split(char *to, cvec x) {
    v_store(to, x.re);
    v_store(to + VECTOR_BYTES, x.im);
}

INLINE cvec c_load(const char *from) { return c_unzip(v_load(from), v_load(from + VECTOR_BYTES)); }

INLINE void c_store(char *to, cvec x) {
    vec v[2];
    c_zip(x, v);
    v_store(to, v[0]);
    v_store(to + VECTOR_BYTES, v[1]);
}

/* The first `count` elements, 1 to LANES. The others load as zero. */
INLINE cvec c_load_part(const char *from, int count) {
    if (2 * count <= LANES)
        return c_unzip(v_load_part(from, v_first(2 * count)), (vec){0});
    return c_unzip(v_load(from), v_load_part(from + VECTOR_BYTES, v_first(2 * count - LANES)));
}

INLINE void c_store_part(char *to, int count, cvec x) {
    vec v[2];
    c_zip(x, v);
    if (2 * count <= LANES) {
        v_store_part(to, v_first(2 * count), v[0]);
    } else {
        v_store(to, v[0]);
        v_store_part(to + VECTOR_BYTES, v_first(2 * count - LANES), v[1]);
    }
}

INLINE cvec c_splat(const char *from) {
    return (cvec){v_splat(load_real(from)), v_splat(load_real(from + REAL_BYTES))};
}

INLINE cvec c_add(cvec a, cvec b) { return (cvec){a.re + b.re, a.im + b.im}; }
INLINE cvec c_sub(cvec a, cvec b) { return (cvec){a.re - b.re, a.im - b.im}; }
INLINE cvec c_times_minus_i(cvec a) { return (cvec){a.im, -a.re}; }

INLINE cvec c_mul(cvec a, cvec b) {
    return (cvec){v_fma(a.re, b.re, -(a.im * b.im)), v_fma(a.re, b.im, a.im * b.re)};
}

/* a + factor * b, for a constant factor. */
INLINE cvec c_add_times(cvec a, const real factor, cvec b) {
    if (factor == 1 || factor == -1)
        return factor == 1 ? c_add(a, b) : c_sub(a, b);
    const vec f = v_splat(factor < 0 ? -factor : factor);
    if (factor < 0) /* one constant serves both signs */
        return (cvec){v_fma(-b.re, f, a.re), v_fma(-b.im, f, a.im)};
    return (cvec){v_fma(b.re, f, a.re), v_fma(b.im, f, a.im)};
}

INLINE cvec c_permute(cvec x, ivec order) {
    return (cvec){v_permute(x.re, order), v_permute(x.im, order)};
}

#endif
