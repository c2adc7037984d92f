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

#if REAL_BITS == 64
INLINE vec v_zip_low(vec a, vec b) { return (vec){a[0], b[0]}; }
INLINE vec v_zip_high(vec a, vec b) { return (vec){a[1], b[1]}; }
#else
INLINE vec v_zip_low(vec a, vec b) { return (vec){a[0], b[0], a[1], b[1]}; }
INLINE vec v_zip_high(vec a, vec b) { return (vec){a[2], b[2], a[3], b[3]}; }
#endif

/* Interleaving the two halves of the list, log2(LANES) times over, transposes it. */
INLINE void v_transpose_in_pieces(vec v[LANES]) {
    UNROLL
    for (int round = 0; round < LANES / 2; round++) {
        vec was[LANES];
        UNROLL
        for (int i = 0; i < LANES; i++)
            was[i] = v[i];
        UNROLL
        for (int i = 0; i < LANES; i++)
            v[i] = i % 2 ? v_zip_high(was[i / 2], was[(i + LANES) / 2])
                         : v_zip_low(was[i / 2], was[(i + LANES) / 2]);
    }
}

#endif
