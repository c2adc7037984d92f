/* The vocabulary of complex.h, split. Going to and from interleaved memory shuffles only within
 * 16-byte pieces, which is cheapest on every CPU but leaves the lanes out of order. */
#ifndef MLA_SIMD_COMPLEX_SPLIT_H
#define MLA_SIMD_COMPLEX_SPLIT_H

#include "simd/lane_order.h"

typedef struct {
    vec re, im;
} cvec;

enum { CLANES = LANES, CVEC_BYTES = 2 * VECTOR_BYTES };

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

INLINE cvec c_load_own(const char *from) {
    return (cvec){v_load(from), v_load(from + VECTOR_BYTES)};
}

INLINE void c_store_own(char *to, cvec x) {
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

INLINE struct twiddle c_twiddles(const char *from) {
    return (struct twiddle){v_load(from), v_load(from + VECTOR_BYTES)};
}

INLINE cvec c_mul(cvec x, struct twiddle w) {
    return (cvec){v_fma(x.re, w.re, -(x.im * w.im)), v_fma(x.im, w.re, x.re * w.im)};
}

INLINE cvec c_scale(cvec x, vec factor) { return (cvec){x.re * factor, x.im * factor}; }
INLINE cvec c_conjugate(cvec x) { return (cvec){x.re, -x.im}; }

INLINE cvec c_conjugate_of_difference(cvec a, cvec b) { return (cvec){a.re - b.re, b.im - a.im}; }

INLINE cvec c_add_scaled(cvec a, vec factor, cvec b) {
    return (cvec){v_fma(b.re, factor, a.re), v_fma(b.im, factor, a.im)};
}

INLINE cvec c_add_times(cvec a, const real factor, const int quarters, cvec b) {
    const real f = quarters & 2 ? -factor : factor;
    if (quarters % 2 == 0)
        return (cvec){v_add_times(a.re, f, b.re), v_add_times(a.im, f, b.im)};
    return (cvec){v_add_times(a.re, f, b.im), v_add_times(a.im, -f, b.re)};
}

INLINE cvec c_permute(cvec x, ivec order) {
    return (cvec){v_permute(x.re, order), v_permute(x.im, order)};
}

/* The order of the lanes is its own mirror image. */
INLINE cvec c_reverse(cvec x) {
    ivec order;
    UNROLL
    for (int i = 0; i < LANES; i++)
        order[i] = LANES - 1 - i;
    return c_permute(x, order);
}

INLINE void c_transpose(cvec x[CLANES]) {
    vec re[LANES], im[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++) {
        re[i] = x[i].re;
        im[i] = x[i].im;
    }
    v_transpose(re);
    v_transpose(im);
    UNROLL
    for (int i = 0; i < LANES; i++)
        x[i] = (cvec){re[i], im[i]};
}

#endif
