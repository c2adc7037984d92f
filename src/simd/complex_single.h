/* The arithmetic of complex.h on one number, paired at the start of a piece. Other lanes are zeros.
 */
#ifndef MLA_SIMD_COMPLEX_SINGLE_H
#define MLA_SIMD_COMPLEX_SINGLE_H

typedef piece cvec;

INLINE cvec c_number(real re, real im) { return (cvec){re, im}; }

INLINE cvec c_load(const char *from) {
    typedef double halves __attribute__((vector_size(16)));
    if (REAL_BITS == 64)
        return load_piece(from);
    double both;
    memcpy(&both, from, sizeof both);
    return (cvec)(halves){both};
}

INLINE void c_store(char *to, cvec x) { memcpy(to, &x, COMPLEX_BYTES); }

INLINE cvec c_fma_by_parts(cvec a, cvec b, cvec c) {
#if VECTOR_BYTES == 16
    return v_fma(a, b, c);
#elif REAL_BITS == 64
    return _mm_fmadd_pd(a, b, c);
#else
    return _mm_fmadd_ps(a, b, c);
#endif
}

INLINE cvec c_swap(cvec x) {
#if REAL_BITS == 64
    return __builtin_shufflevector(x, x, 1, 0);
#else
    return __builtin_shufflevector(x, x, 1, 0, 3, 2);
#endif
}

INLINE cvec c_mul(cvec x, struct twiddle w) {
    return c_fma_by_parts(x, c_number(w.re[0], w.re[0]), c_swap(x) * c_number(-w.im[0], w.im[0]));
}

INLINE cvec c_add_times(cvec a, const real factor, const int quarters, cvec b) {
    const real f = quarters & 2 ? -factor : factor, size = f < 0 ? -f : f;
    if (quarters % 2 == 0 && size == 1)
        return f == 1 ? a + b : a - b;
    const cvec x = quarters % 2 ? c_swap(b) : b;
    return c_fma_by_parts(f < 0 ? -x : x, c_number(size, quarters % 2 ? -size : size), a);
}

#endif
