/* The element type of a file that is compiled once for each of s, d, c and z. The build defines
 * REAL_BITS, PARTS (1 or 2) and LETTER. */
#ifndef MLA_LINALG_SCALAR_H
#define MLA_LINALG_SCALAR_H

#include <string.h>

#include "base/base.h"
#include "mulacc/tensor.h"

#if REAL_BITS == 64
typedef double real;
typedef double _Complex complex_number;
#define REAL_TYPE MULACC_F64
#else
typedef float real;
typedef float _Complex complex_number;
#define REAL_TYPE MULACC_F32
#endif

#define JOIN_NOW(a, b, c, d) a##b##c##d
#define JOIN(a, b, c, d) JOIN_NOW(a, b, c, d)
#define PER_TYPE(name) JOIN(mla_linalg_, LETTER, name, )

#if PARTS == 2
typedef complex_number scalar;
INLINE scalar scalar_of(real re, real im) { return __builtin_complex(re, im); }
INLINE real real_part(scalar x) { return __real__ x; }
INLINE real imaginary_part(scalar x) { return __imag__ x; }

/* As Fortran multiplies, without C's rescue of infinities. */
INLINE scalar times(scalar a, scalar b) {
    return scalar_of(real_part(a) * real_part(b) - imaginary_part(a) * imaginary_part(b),
                     real_part(a) * imaginary_part(b) + imaginary_part(a) * real_part(b));
}
#else
typedef real scalar;
INLINE scalar scalar_of(real re, real im) { return (void)im, re; }
INLINE real real_part(scalar x) { return x; }
INLINE real imaginary_part(scalar x) { return (void)x, 0; }
INLINE scalar times(scalar a, scalar b) { return a * b; }
#endif

enum { SCALAR_BYTES = sizeof(scalar) };

INLINE scalar conjugate_if(bool condition, scalar x) {
    return condition ? scalar_of(real_part(x), -imaginary_part(x)) : x;
}

/* A real factor leaves an infinity's other part alone. */
INLINE scalar scaled(scalar factor, scalar x) {
    return imaginary_part(factor) == 0 ? real_part(factor) * x : times(factor, x);
}

/* |Re| + |Im|, which BLAS uses as a cheap magnitude. */
INLINE real size_of(scalar x) {
    return (real)__builtin_fabs(real_part(x)) + (real)__builtin_fabs(imaginary_part(x));
}

#endif
