/* The part of the vocabulary that is the same for every 16-byte vector without masks. */
#ifndef MLA_SIMD_ONE_PIECE_H
#define MLA_SIMD_ONE_PIECE_H

typedef int vmask; /* the number of lanes */

INLINE vmask v_first(int n) { return n; }

INLINE vec v_load_part(const void *from, vmask lanes) {
    if (lanes == LANES)
        return v_load(from);
    vec v = {load_real(from)};
    UNROLL
    for (ptrdiff_t i = 1; i < LANES - 1; i++)
        if (i < lanes)
            v[i] = load_real((const char *)from + i * REAL_BYTES);
    return v;
}

INLINE void v_store_part(void *to, vmask lanes, vec v) {
    if (lanes == LANES) {
        v_store(to, v);
        return;
    }
    UNROLL
    for (ptrdiff_t i = 0; i < LANES - 1; i++)
        if (i == 0 || i < lanes)
            store_real((char *)to + i * REAL_BYTES, v[i]);
}

INLINE vec v_splat(real x) {
#if REAL_BITS == 64
    return (vec){x, x};
#else
    return (vec){x, x, x, x};
#endif
}

/* Not NEON's fmax and fmin, which order zeros differently from x86. */
INLINE vec v_max(vec a, vec b) { return (vec)(((a > b) & (ivec)a) | (~(a > b) & (ivec)b)); }
INLINE vec v_min(vec a, vec b) { return (vec)(((a < b) & (ivec)a) | (~(a < b) & (ivec)b)); }

INLINE vec v_join(const piece p[PIECES]) { return p[0]; }
INLINE piece v_fold(vec v) { return v; }
INLINE void v_transpose_of_pieces(const vec v[PIECES]) { (void)v; }

/* Interleaving the two halves of the list, log2(LANES) times over, transposes it. */
INLINE void v_transpose_in_pieces(vec v[LANES]) {
#if REAL_BITS == 64
    const vec low = {v[0][0], v[1][0]}, high = {v[0][1], v[1][1]};
    v[0] = low;
    v[1] = high;
#else
    UNROLL
    for (int round = 0; round < 2; round++) {
        const vec a = v[0], b = v[1], c = v[2], d = v[3];
        v[0] = (vec){a[0], c[0], a[1], c[1]};
        v[1] = (vec){a[2], c[2], a[3], c[3]};
        v[2] = (vec){b[0], d[0], b[1], d[1]};
        v[3] = (vec){b[2], d[2], b[3], d[3]};
    }
#endif
}

#endif
