/* Vectors of CLANES complex numbers, held in one of two ways.
 *
 * Split, the real and the imaginary parts have a register each, and arithmetic needs no shuffle.
 * Paired, which the build asks for with PAIRED, they alternate in one register as they do in
 * callers' memory: nothing is shuffled on the way in or out, and a butterfly needs half the
 * registers. A file that defines SINGLE_NUMBER gets only the arithmetic, on one number.
 *
 *   c_load, c_store, and their _part    interleaved memory
 *   c_load_own, c_store_own             memory that is laid out as the registers are
 *   lane_element(i)                     which element c_load puts in lane i
 *   c_twiddles(p), c_twiddle(p)         factors for c_mul: a vector laid out as c_store_own would,
 *                                       after which one more real may be read; or one number
 *   c_add_times(a, f, q, b)             a + f (-i)^q b, for constants f and q
 *   c_add_scaled(a, f, b), c_scale      a + f b and f b, for a vector f of one real
 *   c_reverse, c_conjugate, c_conjugate_of_difference
 *   c_transpose(x)                      of CLANES vectors, by lane */
#ifndef MLA_SIMD_COMPLEX_H
#define MLA_SIMD_COMPLEX_H

#include "simd/transpose.h"

enum { COMPLEX_BYTES = 2 * REAL_BYTES };

struct twiddle {
    vec re, im;
};

INLINE struct twiddle c_twiddle(const char *from) {
    return (struct twiddle){v_splat(load_real(from)), v_splat(load_real(from + REAL_BYTES))};
}

/* a + factor * b. One constant serves both signs. */
INLINE vec v_add_times(vec a, const real factor, vec b) {
    if (factor == 1 || factor == -1)
        return factor == 1 ? a + b : a - b;
    return factor < 0 ? v_fma(-b, v_splat(-factor), a) : v_fma(b, v_splat(factor), a);
}

#if defined(SINGLE_NUMBER)
#include "simd/complex_single.h"
#elif defined(PAIRED)
#include "simd/complex_paired.h"
#else
#include "simd/complex_split.h"
#endif

INLINE cvec c_add(cvec a, cvec b) { return c_add_times(a, 1, 0, b); }
INLINE cvec c_sub(cvec a, cvec b) { return c_add_times(a, -1, 0, b); }

#endif
