/* The vocabulary of complex.h, paired, for x86. */
#ifndef MLA_SIMD_COMPLEX_PAIRED_H
#define MLA_SIMD_COMPLEX_PAIRED_H

typedef vec cvec;

enum { CLANES = LANES / 2, CVEC_BYTES = VECTOR_BYTES };

INLINE int lane_element(int lane) { return lane; }

INLINE cvec c_load(const char *from) { return v_load(from); }
INLINE void c_store(char *to, cvec x) { v_store(to, x); }
INLINE cvec c_load_own(const char *from) { return v_load(from); }
INLINE void c_store_own(char *to, cvec x) { v_store(to, x); }
INLINE cvec c_load_part(const char *from, int count) {
    return v_load_part(from, v_first(2 * count));
}
INLINE void c_store_part(char *to, int count, cvec x) { v_store_part(to, v_first(2 * count), x); }

INLINE vec v_alternating(const real even, const real odd) {
    vec v;
    UNROLL
    for (int i = 0; i < LANES; i++)
        v[i] = i % 2 ? odd : even;
    return v;
}

/* Not vpermilps, which Intel's newer cores run on fewer ports than vshufps. */
INLINE cvec c_swap(cvec x) {
    return X86(shuffle)(x, x, REAL_BITS == 64 ? 0x55 >> (8 - LANES) : 0xb1);
}

INLINE struct twiddle c_twiddles(const char *from) {
#if REAL_BITS == 64
    return (struct twiddle){X86(movedup)(v_load(from)), X86(movedup)(v_load(from + REAL_BYTES))};
#else
    return (struct twiddle){X86(moveldup)(v_load(from)), X86(moveldup)(v_load(from + REAL_BYTES))};
#endif
}

INLINE cvec c_mul(cvec x, struct twiddle w) { return X86(fmaddsub)(x, w.re, c_swap(x) * w.im); }
INLINE cvec c_scale(cvec x, vec factor) { return x * factor; }
INLINE cvec c_conjugate(cvec x) { return (vec)((ivec)x ^ (ivec)v_alternating(0, (real)-0.0)); }
INLINE cvec c_conjugate_of_difference(cvec a, cvec b) { return c_conjugate(a - b); }
INLINE cvec c_add_scaled(cvec a, vec factor, cvec b) { return v_fma(b, factor, a); }

INLINE cvec c_add_times(cvec a, const real factor, const int quarters, cvec b) {
    const real f = quarters & 2 ? -factor : factor;
    if (quarters % 2 == 0)
        return v_add_times(a, f, b);
    return f < 0 ? v_fma(-c_swap(b), v_alternating(-f, f), a)
                 : v_fma(c_swap(b), v_alternating(f, -f), a);
}

INLINE cvec c_reverse(cvec x) {
#if VECTOR_BYTES == 32
    return (vec)_mm256_permute4x64_pd((__m256d)x, REAL_BITS == 64 ? 0x4e : 0x1b);
#else
    ivec order;
    UNROLL
    for (int i = 0; i < LANES; i++)
        order[i] = (LANES - 1 - i) ^ 1;
    return v_permute(x, order);
#endif
}

INLINE void c_transpose(cvec x[CLANES]) {
#if REAL_BITS == 64
    v_transpose_of_pieces(x);
#else
    vec even[PIECES], odd[PIECES];
    UNROLL
    for (ptrdiff_t p = 0; p < PIECES; p++) {
        even[p] = X86(shuffle)(x[2 * p], x[2 * p + 1], 0x44);
        odd[p] = X86(shuffle)(x[2 * p], x[2 * p + 1], 0xee);
    }
    v_transpose_of_pieces(even);
    v_transpose_of_pieces(odd);
    UNROLL
    for (ptrdiff_t p = 0; p < PIECES; p++) {
        x[2 * p] = even[p];
        x[2 * p + 1] = odd[p];
    }
#endif
}

#endif
