/* The names and argument conventions of Fortran's BLAS and of CBLAS, for one element type. */
#ifndef MLA_BLAS_INTERFACE_H
#define MLA_BLAS_INTERFACE_H

#include "compat/blas/state.h"
#include "linalg/linalg.h"
#include "mulacc/blas/cblas.h"

#define FORTRAN(name) JOIN(, LETTER, name, _)
#define CBLAS(name) JOIN(cblas_, LETTER, name, )
#define AS_FORTRAN ((struct caller){__func__, FROM_FORTRAN})
#define AS_CBLAS ((struct caller){__func__, layout == CblasRowMajor ? ROW_MAJOR : COLUMN_MAJOR})

/* CBLAS passes a complex number by its address, and complex arrays untyped. */
#if PARTS == 2
typedef const void *number;
typedef void element;
INLINE scalar value_of(number n) { return *(const scalar *)n; }
#define REAL_OR_COMPLEX(real_name, complex_name) complex_name
#else
typedef real number, element;
INLINE scalar value_of(number n) { return n; }
#define REAL_OR_COMPLEX(real_name, complex_name) real_name
#endif

/* An option is a capital letter; anything that is not a valid one is refused. Row-major calls need
 * one more for transposition: R is the conjugate alone. */
INLINE char letter(const char *option) {
    return (char)(*option == 'r' || *option == 'R' ? '?' : *option & ~32);
}

INLINE bool is_one_of(char option, char first, char second) {
    return option == first || option == second;
}
INLINE bool is_transposition(char option) {
    return is_one_of(option, 'N', 'T') || is_one_of(option, 'C', 'R');
}

/* With `flip`, the option for the transposed matrix. The fourth is OpenBLAS's CblasConjNoTrans,
 * which a program that this library is preloaded under may use. */
INLINE char transposition(CBLAS_TRANSPOSE option, bool flip) {
    const unsigned index = (unsigned)option - CblasNoTrans;
    return (char)(index < 4 ? (flip ? "TNRC" : "NTCR")[index] : '?');
}

INLINE char choice(unsigned index, bool flip, const char letters[2]) {
    return (char)(index < 2 ? letters[index ^ flip] : '?');
}
INLINE char triangle(CBLAS_UPLO option, bool flip) {
    return choice(option - CblasUpper, flip, "UL");
}
INLINE char diagonal(CBLAS_DIAG option) { return choice(option - CblasNonUnit, false, "NU"); }

/* Refuses a layout that is neither. */
INLINE bool has_layout(struct caller caller, CBLAS_LAYOUT layout) {
    if (UNLIKELY(layout != CblasRowMajor && layout != CblasColMajor))
        mla_blas_refuse(caller, 0);
    return layout == CblasRowMajor || layout == CblasColMajor;
}

INLINE struct matrix applied(struct matrix a, char trans) {
    a.transpose = is_one_of(trans, 'T', 'C');
    a.conjugate = is_one_of(trans, 'C', 'R');
    return a;
}

/* A triangle, or a band of `width` more diagonals than the main one. */
INLINE struct matrix half_of(const void *data, int64_t n, int64_t lda, char uplo,
                             enum storage storage, int64_t width) {
    const bool upper = uplo == 'U';
    width = storage == BANDED ? width : n;
    return (struct matrix){(scalar *)data, n, n, lda, storage, upper ? 0 : width, upper ? width : 0,
                           .upper = upper};
}

INLINE bool too_short(int lda, int64_t rows) { return lda < max64(1, rows); }

#endif
