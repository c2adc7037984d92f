/* The part of the vocabulary that AVX2 and AVX-512 spell alike, through the macro X86. */
#ifndef MLA_SIMD_X86_H
#define MLA_SIMD_X86_H

INLINE vec v_splat(real x) { return X86(set1)(x); }
INLINE vec v_fma(vec a, vec b, vec c) { return X86(fmadd)(a, b, c); }
/* Given the intrinsic, GCC reorders an unrolled loop until its sums spill. */
INLINE vec v_accumulate(vec sum, vec a, vec b) {
#if !defined(__FMA__) /* a test's stand-in for the intrinsics */
    sum = v_fma(a, b, sum);
#elif REAL_BITS == 64
    __asm__ volatile("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#endif
    return sum;
}

INLINE vec v_max(vec a, vec b) { return X86(max)(a, b); }
INLINE vec v_min(vec a, vec b) { return X86(min)(a, b); }

INLINE vec v_zip_low(vec a, vec b) { return X86(unpacklo)(a, b); }
INLINE vec v_zip_high(vec a, vec b) { return X86(unpackhi)(a, b); }

INLINE void v_transpose_in_pieces(vec v[PIECE_LANES]) {
    const vec low01 = X86(unpacklo)(v[0], v[1]), high01 = X86(unpackhi)(v[0], v[1]);
#if REAL_BITS == 64
    v[0] = low01;
    v[1] = high01;
#else
    const vec low23 = X86(unpacklo)(v[2], v[3]), high23 = X86(unpackhi)(v[2], v[3]);
    v[0] = X86(shuffle)(low01, low23, 0x44);
    v[1] = X86(shuffle)(low01, low23, 0xee);
    v[2] = X86(shuffle)(high01, high23, 0x44);
    v[3] = X86(shuffle)(high01, high23, 0xee);
#endif
}

#endif
