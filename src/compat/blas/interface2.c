/* The exported routines of level 2. Each check gives the number of the first bad argument, or 0.
 *
 * A row-major matrix is the column-major transpose: its triangle is the other one, and if it is
 * Hermitian it is conjugated. */
#include "compat/blas/interface.h"

/* How far the later arguments move, for a band's widths or a packed matrix's missing lda. */
INLINE int shift_for(enum storage storage, int widths) {
    return storage == BANDED ? widths : storage == PACKED ? -1 : 0;
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): the checks are a flat table
INLINE void general_product(struct caller caller, enum storage storage, char trans, int m, int n,
                            int kl, int ku, scalar alpha, const void *a, int lda, const void *x,
                            int incx, scalar beta, void *y, int incy) {
    const int shift = shift_for(storage, 2);
    if (refuses(caller, !is_transposition(trans)                           ? 1
                        : m < 0                                            ? 2
                        : n < 0                                            ? 3
                        : kl < 0                                           ? 4
                        : ku < 0                                           ? 5
                        : too_short(lda, shift ? (int64_t)kl + ku + 1 : m) ? 6 + shift
                        : !incx                                            ? 8 + shift
                        : !incy                                            ? 11 + shift
                                                                           : 0))
        return;
    const struct matrix band = {(scalar *)a, m, n, lda, BANDED, kl, .above = ku};
    const struct matrix matrix = applied(shift ? band : general(a, m, n, lda), trans);
    const struct vector in = vector_of(x, matrix.transpose ? m : n, incx),
                        out = vector_of(y, matrix.transpose ? n : m, incy);
    TRACED(caller, PER_TYPE(product)(la, alpha, &matrix, in, beta, out), "%c m=%d n=%d", trans, m,
           n);
}

INLINE void cblas_product(struct caller caller, enum storage storage, CBLAS_TRANSPOSE trans, int m,
                          int n, int kl, int ku, number alpha, const void *a, int lda,
                          const void *x, int incx, number beta, void *y, int incy) {
    const bool flip = caller.through == ROW_MAJOR;
    general_product(caller, storage, transposition(trans, flip), flip ? n : m, flip ? m : n,
                    flip ? ku : kl, flip ? kl : ku, value_of(alpha), a, lda, x, incx,
                    value_of(beta), y, incy);
}

MULACC_API void FORTRAN(gemv)(const char *trans, const int *m, const int *n, const scalar *alpha,
                              const scalar *a, const int *lda, const scalar *x, const int *incx,
                              const scalar *beta, scalar *y, const int *incy) {
    general_product(AS_FORTRAN, FULL, letter(trans), *m, *n, 0, 0, *alpha, a, *lda, x, *incx, *beta,
                    y, *incy);
}
void CBLAS(gemv)(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans, int m, int n, number alpha,
                 const element *a, int lda, const element *x, int incx, number beta, element *y,
                 int incy) {
    if (has_layout(AS_CBLAS, layout))
        cblas_product(AS_CBLAS, FULL, trans, m, n, 0, 0, alpha, a, lda, x, incx, beta, y, incy);
}

MULACC_API void FORTRAN(gbmv)(const char *trans, const int *m, const int *n, const int *kl,
                              const int *ku, const scalar *alpha, const scalar *a, const int *lda,
                              const scalar *x, const int *incx, const scalar *beta, scalar *y,
                              const int *incy) {
    general_product(AS_FORTRAN, BANDED, letter(trans), *m, *n, *kl, *ku, *alpha, a, *lda, x, *incx,
                    *beta, y, *incy);
}
void CBLAS(gbmv)(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans, int m, int n, int kl, int ku,
                 number alpha, const element *a, int lda, const element *x, int incx, number beta,
                 element *y, int incy) {
    if (has_layout(AS_CBLAS, layout))
        cblas_product(AS_CBLAS, BANDED, trans, m, n, kl, ku, alpha, a, lda, x, incx, beta, y, incy);
}

INLINE bool has_bad_lda(enum storage storage, int lda, int n, int k) {
    return storage != PACKED && too_short(lda, storage == BANDED ? (int64_t)k + 1 : n);
}

static void hermitian_product(struct caller caller, enum storage storage, char uplo, int n, int k,
                              scalar alpha, const void *a, int lda, const void *x, int incx,
                              scalar beta, void *y, int incy) {
    const int shift = shift_for(storage, 1);
    if (refuses(caller, !is_one_of(uplo, 'U', 'L')        ? 1
                        : n < 0                           ? 2
                        : k < 0                           ? 3
                        : has_bad_lda(storage, lda, n, k) ? 5 + shift
                        : !incx                           ? 7 + shift
                        : !incy                           ? 10 + shift
                                                          : 0))
        return;
    struct matrix matrix = half_of(a, n, lda, uplo, storage, k);
    matrix.conjugate = caller.through == ROW_MAJOR;
    TRACED(caller,
           PER_TYPE(hermitian_product)(la, alpha, &matrix, vector_of(x, n, incx), beta,
                                       vector_of(y, n, incy)),
           "%c n=%d", uplo, n);
}

MULACC_API void FORTRAN(REAL_OR_COMPLEX(symv, hemv))(const char *uplo, const int *n,
                                                     const scalar *alpha, const scalar *a,
                                                     const int *lda, const scalar *x,
                                                     const int *incx, const scalar *beta, scalar *y,
                                                     const int *incy) {
    hermitian_product(AS_FORTRAN, FULL, letter(uplo), *n, 0, *alpha, a, *lda, x, *incx, *beta, y,
                      *incy);
}
void CBLAS(REAL_OR_COMPLEX(symv, hemv))(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, int n, number alpha,
                                        const element *a, int lda, const element *x, int incx,
                                        number beta, element *y, int incy) {
    if (has_layout(AS_CBLAS, layout))
        hermitian_product(AS_CBLAS, FULL, triangle(uplo, layout == CblasRowMajor), n, 0,
                          value_of(alpha), a, lda, x, incx, value_of(beta), y, incy);
}

MULACC_API void FORTRAN(REAL_OR_COMPLEX(sbmv, hbmv))(const char *uplo, const int *n, const int *k,
                                                     const scalar *alpha, const scalar *a,
                                                     const int *lda, const scalar *x,
                                                     const int *incx, const scalar *beta, scalar *y,
                                                     const int *incy) {
    hermitian_product(AS_FORTRAN, BANDED, letter(uplo), *n, *k, *alpha, a, *lda, x, *incx, *beta, y,
                      *incy);
}
void CBLAS(REAL_OR_COMPLEX(sbmv, hbmv))(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, int n, int k,
                                        number alpha, const element *a, int lda, const element *x,
                                        int incx, number beta, element *y, int incy) {
    if (has_layout(AS_CBLAS, layout))
        hermitian_product(AS_CBLAS, BANDED, triangle(uplo, layout == CblasRowMajor), n, k,
                          value_of(alpha), a, lda, x, incx, value_of(beta), y, incy);
}

MULACC_API void FORTRAN(REAL_OR_COMPLEX(spmv,
                                        hpmv))(const char *uplo, const int *n, const scalar *alpha,
                                               const scalar *a, const scalar *x, const int *incx,
                                               const scalar *beta, scalar *y, const int *incy) {
    hermitian_product(AS_FORTRAN, PACKED, letter(uplo), *n, 0, *alpha, a, 0, x, *incx, *beta, y,
                      *incy);
}
void CBLAS(REAL_OR_COMPLEX(spmv, hpmv))(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, int n, number alpha,
                                        const element *a, const element *x, int incx, number beta,
                                        element *y, int incy) {
    if (has_layout(AS_CBLAS, layout))
        hermitian_product(AS_CBLAS, PACKED, triangle(uplo, layout == CblasRowMajor), n, 0,
                          value_of(alpha), a, 0, x, incx, value_of(beta), y, incy);
}

static void triangular(struct caller caller, bool solve, enum storage storage, char uplo,
                       char trans, char diag, int n, int k, const void *a, int lda, void *x,
                       int incx) {
    const int shift = shift_for(storage, 1);
    if (refuses(caller, !is_one_of(uplo, 'U', 'L')        ? 1
                        : !is_transposition(trans)        ? 2
                        : !is_one_of(diag, 'U', 'N')      ? 3
                        : n < 0                           ? 4
                        : k < 0                           ? 5
                        : has_bad_lda(storage, lda, n, k) ? 6 + shift
                        : !incx                           ? 8 + shift
                                                          : 0))
        return;
    struct matrix matrix = applied(half_of(a, n, lda, uplo, storage, k), trans);
    matrix.unit = diag == 'U';
    TRACED(caller, PER_TYPE(triangular_vector)(la, solve, &matrix, vector_of(x, n, incx)),
           "%c%c%c n=%d", uplo, trans, diag, n);
}

static void cblas_triangular(struct caller caller, bool solve, enum storage storage,
                             CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, CBLAS_DIAG diag, int n, int k,
                             const void *a, int lda, void *x, int incx) {
    const bool flip = caller.through == ROW_MAJOR;
    triangular(caller, solve, storage, triangle(uplo, flip), transposition(trans, flip),
               diagonal(diag), n, k, a, lda, x, incx);
}

MULACC_API void FORTRAN(trmv)(const char *uplo, const char *trans, const char *diag, const int *n,
                              const scalar *a, const int *lda, scalar *x, const int *incx) {
    triangular(AS_FORTRAN, false, FULL, letter(uplo), letter(trans), letter(diag), *n, 0, a, *lda,
               x, *incx);
}
void CBLAS(trmv)(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, CBLAS_DIAG diag,
                 int n, const element *a, int lda, element *x, int incx) {
    if (has_layout(AS_CBLAS, layout))
        cblas_triangular(AS_CBLAS, false, FULL, uplo, trans, diag, n, 0, a, lda, x, incx);
}

MULACC_API void FORTRAN(tbmv)(const char *uplo, const char *trans, const char *diag, const int *n,
                              const int *k, const scalar *a, const int *lda, scalar *x,
                              const int *incx) {
    triangular(AS_FORTRAN, false, BANDED, letter(uplo), letter(trans), letter(diag), *n, *k, a,
               *lda, x, *incx);
}
void CBLAS(tbmv)(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, CBLAS_DIAG diag,
                 int n, int k, const element *a, int lda, element *x, int incx) {
    if (has_layout(AS_CBLAS, layout))
        cblas_triangular(AS_CBLAS, false, BANDED, uplo, trans, diag, n, k, a, lda, x, incx);
}

MULACC_API void FORTRAN(tpmv)(const char *uplo, const char *trans, const char *diag, const int *n,
                              const scalar *a, scalar *x, const int *incx) {
    triangular(AS_FORTRAN, false, PACKED, letter(uplo), letter(trans), letter(diag), *n, 0, a, 0, x,
               *incx);
}
void CBLAS(tpmv)(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, CBLAS_DIAG diag,
                 int n, const element *a, element *x, int incx) {
    if (has_layout(AS_CBLAS, layout))
        cblas_triangular(AS_CBLAS, false, PACKED, uplo, trans, diag, n, 0, a, 0, x, incx);
}

MULACC_API void FORTRAN(trsv)(const char *uplo, const char *trans, const char *diag, const int *n,
                              const scalar *a, const int *lda, scalar *x, const int *incx) {
    triangular(AS_FORTRAN, true, FULL, letter(uplo), letter(trans), letter(diag), *n, 0, a, *lda, x,
               *incx);
}
void CBLAS(trsv)(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, CBLAS_DIAG diag,
                 int n, const element *a, int lda, element *x, int incx) {
    if (has_layout(AS_CBLAS, layout))
        cblas_triangular(AS_CBLAS, true, FULL, uplo, trans, diag, n, 0, a, lda, x, incx);
}

MULACC_API void FORTRAN(tbsv)(const char *uplo, const char *trans, const char *diag, const int *n,
                              const int *k, const scalar *a, const int *lda, scalar *x,
                              const int *incx) {
    triangular(AS_FORTRAN, true, BANDED, letter(uplo), letter(trans), letter(diag), *n, *k, a, *lda,
               x, *incx);
}
void CBLAS(tbsv)(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, CBLAS_DIAG diag,
                 int n, int k, const element *a, int lda, element *x, int incx) {
    if (has_layout(AS_CBLAS, layout))
        cblas_triangular(AS_CBLAS, true, BANDED, uplo, trans, diag, n, k, a, lda, x, incx);
}

MULACC_API void FORTRAN(tpsv)(const char *uplo, const char *trans, const char *diag, const int *n,
                              const scalar *a, scalar *x, const int *incx) {
    triangular(AS_FORTRAN, true, PACKED, letter(uplo), letter(trans), letter(diag), *n, 0, a, 0, x,
               *incx);
}
void CBLAS(tpsv)(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, CBLAS_DIAG diag,
                 int n, const element *a, element *x, int incx) {
    if (has_layout(AS_CBLAS, layout))
        cblas_triangular(AS_CBLAS, true, PACKED, uplo, trans, diag, n, 0, a, 0, x, incx);
}

static void outer_product(struct caller caller, bool conjugate, int m, int n, scalar alpha,
                          const void *x, int incx, const void *y, int incy, void *a, int lda) {
    const bool flip = caller.through == ROW_MAJOR;
    const int rows = flip ? n : m, columns = flip ? m : n;
    const struct vector v[] = {vector_of(x, m, incx), vector_of(y, n, incy)};
    if (refuses(caller, rows < 0               ? 1
                        : columns < 0          ? 2
                        : !v[flip].step        ? 5
                        : !v[!flip].step       ? 7
                        : too_short(lda, rows) ? 9
                                               : 0))
        return;
    const struct matrix matrix = general(a, rows, columns, lda);
    TRACED(caller,
           PER_TYPE(outer_product)(la, alpha, v[flip], conjugate && flip, v[!flip],
                                   conjugate && !flip, &matrix),
           "m=%d n=%d", rows, columns);
}

MULACC_API void FORTRAN(REAL_OR_COMPLEX(ger, geru))(const int *m, const int *n, const scalar *alpha,
                                                    const scalar *x, const int *incx,
                                                    const scalar *y, const int *incy, scalar *a,
                                                    const int *lda) {
    outer_product(AS_FORTRAN, false, *m, *n, *alpha, x, *incx, y, *incy, a, *lda);
}
void CBLAS(REAL_OR_COMPLEX(ger, geru))(CBLAS_LAYOUT layout, int m, int n, number alpha,
                                       const element *x, int incx, const element *y, int incy,
                                       element *a, int lda) {
    if (has_layout(AS_CBLAS, layout))
        outer_product(AS_CBLAS, false, m, n, value_of(alpha), x, incx, y, incy, a, lda);
}

#if PARTS == 2
MULACC_API void FORTRAN(gerc)(const int *m, const int *n, const scalar *alpha, const scalar *x,
                              const int *incx, const scalar *y, const int *incy, scalar *a,
                              const int *lda) {
    outer_product(AS_FORTRAN, true, *m, *n, *alpha, x, *incx, y, *incy, a, *lda);
}
void CBLAS(gerc)(CBLAS_LAYOUT layout, int m, int n, number alpha, const element *x, int incx,
                 const element *y, int incy, element *a, int lda) {
    if (has_layout(AS_CBLAS, layout))
        outer_product(AS_CBLAS, true, m, n, value_of(alpha), x, incx, y, incy, a, lda);
}
#endif

/* Of rank 1 or 2. The reference's row-major complex call has x and y the other way round. */
static void hermitian_update(struct caller caller, int rank, enum storage storage, char uplo, int n,
                             scalar alpha, const void *x, int incx, const void *y, int incy,
                             void *a, int lda) {
    const bool flip = caller.through == ROW_MAJOR, swapped = flip && PARTS == 2 && rank == 2;
    if (refuses(caller, !is_one_of(uplo, 'U', 'L')        ? 1
                        : n < 0                           ? 2
                        : !(swapped ? incy : incx)        ? 5
                        : !(swapped ? incx : incy)        ? 7
                        : has_bad_lda(storage, lda, n, 0) ? 5 + 2 * rank
                                                          : 0))
        return;
    struct matrix matrix = half_of(a, n, lda, uplo, storage, 0);
    matrix.conjugate = flip;
    TRACED(caller,
           PER_TYPE(hermitian_update)(la, alpha, vector_of(x, n, incx), vector_of(y, n, incy),
                                      &matrix),
           "%c n=%d", uplo, n);
}

MULACC_API void FORTRAN(REAL_OR_COMPLEX(syr, her))(const char *uplo, const int *n,
                                                   const real *alpha, const scalar *x,
                                                   const int *incx, scalar *a, const int *lda) {
    hermitian_update(AS_FORTRAN, 1, FULL, letter(uplo), *n, *alpha, x, *incx, NULL, 1, a, *lda);
}
void CBLAS(REAL_OR_COMPLEX(syr, her))(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, int n, real alpha,
                                      const element *x, int incx, element *a, int lda) {
    if (has_layout(AS_CBLAS, layout))
        hermitian_update(AS_CBLAS, 1, FULL, triangle(uplo, layout == CblasRowMajor), n, alpha, x,
                         incx, NULL, 1, a, lda);
}

MULACC_API void FORTRAN(REAL_OR_COMPLEX(spr, hpr))(const char *uplo, const int *n,
                                                   const real *alpha, const scalar *x,
                                                   const int *incx, scalar *a) {
    hermitian_update(AS_FORTRAN, 1, PACKED, letter(uplo), *n, *alpha, x, *incx, NULL, 1, a, 0);
}
void CBLAS(REAL_OR_COMPLEX(spr, hpr))(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, int n, real alpha,
                                      const element *x, int incx, element *a) {
    if (has_layout(AS_CBLAS, layout))
        hermitian_update(AS_CBLAS, 1, PACKED, triangle(uplo, layout == CblasRowMajor), n, alpha, x,
                         incx, NULL, 1, a, 0);
}

MULACC_API void FORTRAN(REAL_OR_COMPLEX(syr2, her2))(const char *uplo, const int *n,
                                                     const scalar *alpha, const scalar *x,
                                                     const int *incx, const scalar *y,
                                                     const int *incy, scalar *a, const int *lda) {
    hermitian_update(AS_FORTRAN, 2, FULL, letter(uplo), *n, *alpha, x, *incx, y, *incy, a, *lda);
}
void CBLAS(REAL_OR_COMPLEX(syr2, her2))(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, int n, number alpha,
                                        const element *x, int incx, const element *y, int incy,
                                        element *a, int lda) {
    if (has_layout(AS_CBLAS, layout))
        hermitian_update(AS_CBLAS, 2, FULL, triangle(uplo, layout == CblasRowMajor), n,
                         value_of(alpha), x, incx, y, incy, a, lda);
}

MULACC_API void FORTRAN(REAL_OR_COMPLEX(spr2, hpr2))(const char *uplo, const int *n,
                                                     const scalar *alpha, const scalar *x,
                                                     const int *incx, const scalar *y,
                                                     const int *incy, scalar *a) {
    hermitian_update(AS_FORTRAN, 2, PACKED, letter(uplo), *n, *alpha, x, *incx, y, *incy, a, 0);
}
void CBLAS(REAL_OR_COMPLEX(spr2, hpr2))(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, int n, number alpha,
                                        const element *x, int incx, const element *y, int incy,
                                        element *a) {
    if (has_layout(AS_CBLAS, layout))
        hermitian_update(AS_CBLAS, 2, PACKED, triangle(uplo, layout == CblasRowMajor), n,
                         value_of(alpha), x, incx, y, incy, a, 0);
}
