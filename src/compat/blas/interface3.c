/* The exported routines of level 3. Each check gives the number of the first bad argument, or 0.
 *
 * A row-major product is the column-major one of the transposes, in the other order. */
#include "compat/blas/interface.h"

/* An operand as the caller gave it. */
struct given {
    char trans;
    const void *data;
    int lda;
    int64_t apart;
};

/* The matrix that has this shape once its option is applied. */
INLINE struct matrix matrix_of(struct given g, int64_t rows, int64_t columns) {
    return applied(is_one_of(g.trans, 'N', 'R') ? general(g.data, rows, columns, g.lda)
                                                : general(g.data, columns, rows, g.lda),
                   g.trans);
}

INLINE bool has_bad_lda(struct given g, int rows, int columns) {
    return too_short(g.lda, is_one_of(g.trans, 'N', 'R') ? rows : columns);
}

INLINE void valid_gemm(const struct linalg *la, char uplo, int m, int n, int k, scalar alpha,
                       struct given a, struct given b, scalar beta, void *c, int ldc,
                       int64_t c_apart, const int *count) {
    if (uplo || count ||
        !try_small_product(la, m, n, k, alpha, matrix_of(a, m, k), matrix_of(b, k, n), beta, c,
                           ldc))
        PER_TYPE(multiply)
    (la,
     &(struct product){alpha, beta, matrix_of(a, m, k), matrix_of(b, k, n), general(c, m, n, ldc),
                       .triangle = !uplo         ? WHOLE
                                   : uplo == 'U' ? UPPER
                                                 : LOWER,
                       .count = count ? *count : 1, .apart = {a.apart, b.apart, c_apart}});
}

/* `count` is NULL for a single product, and `uplo` 0 for the whole of C. */
// NOLINTNEXTLINE(readability-function-cognitive-complexity): the checks are a flat table
INLINE void gemm(struct caller caller, char uplo, int m, int n, int k, scalar alpha, struct given a,
                 struct given b, scalar beta, void *c, int ldc, int64_t c_apart, const int *count) {
    const int first = uplo != 0, shift = count != NULL;
    if (refuses(caller, uplo && !is_one_of(uplo, 'U', 'L') ? 1
                        : !is_transposition(a.trans)       ? 1 + first
                        : !is_transposition(b.trans)       ? 2 + first
                                                           : 0))
        return;
    if (caller.through == ROW_MAJOR) {
        const struct given other = a;
        const int rows = m;
        a = b;
        b = other;
        m = n;
        n = rows;
    }
    if (refuses(caller, m < 0                  ? 3 + first
                        : n < 0                ? 4
                        : k < 0                ? 5
                        : has_bad_lda(a, m, k) ? 8
                        : has_bad_lda(b, k, n) ? 10 + shift
                        : too_short(ldc, m)    ? 13 + 2 * shift
                                               : 0))
        return;
    if (count && refuses(caller, *count < 0                                   ? 17
                                 : *count > 1 && m && n && abs64(c_apart) < m ? 16
                                                                              : 0))
        return;
    TRACED(caller, valid_gemm(la, uplo, m, n, k, alpha, a, b, beta, c, ldc, c_apart, count),
           "%c%c m=%d n=%d k=%d", a.trans, b.trans, m, n, k);
}

#define FORTRAN_OPERAND(x, apart) ((struct given){letter(trans_##x), x, *ld##x, apart})
#define CBLAS_OPERAND(x, apart) ((struct given){transposition(trans_##x, false), x, ld##x, apart})

MULACC_API void FORTRAN(gemm)(const char *trans_a, const char *trans_b, const int *m, const int *n,
                              const int *k, const scalar *alpha, const scalar *a, const int *lda,
                              const scalar *b, const int *ldb, const scalar *beta, scalar *c,
                              const int *ldc) {
    gemm(AS_FORTRAN, 0, *m, *n, *k, *alpha, FORTRAN_OPERAND(a, 0), FORTRAN_OPERAND(b, 0), *beta, c,
         *ldc, 0, NULL);
}
void CBLAS(gemm)(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans_a, CBLAS_TRANSPOSE trans_b, int m,
                 int n, int k, number alpha, const element *a, int lda, const element *b, int ldb,
                 number beta, element *c, int ldc) {
    if (has_layout(AS_CBLAS, layout))
        gemm(AS_CBLAS, 0, m, n, k, value_of(alpha), CBLAS_OPERAND(a, 0), CBLAS_OPERAND(b, 0),
             value_of(beta), c, ldc, 0, NULL);
}

MULACC_API void FORTRAN(gemm_batch_strided)(const char *trans_a, const char *trans_b, const int *m,
                                            const int *n, const int *k, const scalar *alpha,
                                            const scalar *a, const int *lda, const int *a_apart,
                                            const scalar *b, const int *ldb, const int *b_apart,
                                            const scalar *beta, scalar *c, const int *ldc,
                                            const int *c_apart, const int *count) {
    gemm(AS_FORTRAN, 0, *m, *n, *k, *alpha, FORTRAN_OPERAND(a, *a_apart),
         FORTRAN_OPERAND(b, *b_apart), *beta, c, *ldc, *c_apart, count);
}
void CBLAS(gemm_batch_strided)(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans_a,
                               CBLAS_TRANSPOSE trans_b, int m, int n, int k, number alpha,
                               const element *a, int lda, int a_apart, const element *b, int ldb,
                               int b_apart, number beta, element *c, int ldc, int c_apart,
                               int count) {
    if (has_layout(AS_CBLAS, layout))
        gemm(AS_CBLAS, 0, m, n, k, value_of(alpha), CBLAS_OPERAND(a, a_apart),
             CBLAS_OPERAND(b, b_apart), value_of(beta), c, ldc, c_apart, &count);
}

MULACC_API void FORTRAN(gemmt)(const char *uplo, const char *trans_a, const char *trans_b,
                               const int *n, const int *k, const scalar *alpha, const scalar *a,
                               const int *lda, const scalar *b, const int *ldb, const scalar *beta,
                               scalar *c, const int *ldc) {
    gemm(AS_FORTRAN, (char)(letter(uplo) ? letter(uplo) : '?'), *n, *n, *k, *alpha,
         FORTRAN_OPERAND(a, 0), FORTRAN_OPERAND(b, 0), *beta, c, *ldc, 0, NULL);
}
void CBLAS(gemmt)(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans_a,
                  CBLAS_TRANSPOSE trans_b, int n, int k, number alpha, const element *a, int lda,
                  const element *b, int ldb, number beta, element *c, int ldc) {
    if (has_layout(AS_CBLAS, layout))
        gemm(AS_CBLAS, triangle(uplo, layout == CblasRowMajor), n, n, k, value_of(alpha),
             CBLAS_OPERAND(a, 0), CBLAS_OPERAND(b, 0), value_of(beta), c, ldc, 0, NULL);
}

/* LAPACK 3.12.1's name for it. */
#define QUOTE_NOW(name) #name
#define QUOTE(name) QUOTE_NOW(name)
MULACC_API __typeof__(FORTRAN(gemmt)) FORTRAN(gemmtr) __attribute__((alias(QUOTE(FORTRAN(gemmt)))));
__typeof__(CBLAS(gemmt)) CBLAS(gemmtr) __attribute__((alias(QUOTE(CBLAS(gemmt)))));

INLINE char fortran_side(const char *side) { return (char)(*side & ~32); }
INLINE char cblas_side(CBLAS_SIDE side, bool flip) { return choice(side - CblasLeft, flip, "LR"); }

// NOLINTNEXTLINE(readability-function-cognitive-complexity): the checks are a flat table
static void symm(struct caller caller, enum matrix_kind kind, char side, char uplo, int m, int n,
                 scalar alpha, const void *a, int lda, const void *b, int ldb, scalar beta, void *c,
                 int ldc) {
    const bool flip = caller.through == ROW_MAJOR, left = side == 'L';
    const int rows = flip ? n : m, columns = flip ? m : n, size = left ? rows : columns;
    if (refuses(caller, !is_one_of(side, 'L', 'R')   ? 1
                        : !is_one_of(uplo, 'U', 'L') ? 2
                        : rows < 0                   ? 3
                        : columns < 0                ? 4
                        : too_short(lda, size)       ? 7
                        : too_short(ldb, rows)       ? 9
                        : too_short(ldc, rows)       ? 12
                                                     : 0))
        return;
    const struct matrix square = half_of(a, size, lda, uplo, FULL, 0),
                        other = general(b, rows, columns, ldb);
    const struct product product = {alpha,
                                    beta,
                                    left ? square : other,
                                    left ? other : square,
                                    general(c, rows, columns, ldc),
                                    left ? kind : GENERAL,
                                    left ? GENERAL : kind,
                                    .count = 1};
    TRACED(caller, PER_TYPE(multiply)(la, &product), "%c%c m=%d n=%d", side, uplo, rows, columns);
}

MULACC_API void FORTRAN(symm)(const char *side, const char *uplo, const int *m, const int *n,
                              const scalar *alpha, const scalar *a, const int *lda, const scalar *b,
                              const int *ldb, const scalar *beta, scalar *c, const int *ldc) {
    symm(AS_FORTRAN, SYMMETRIC, fortran_side(side), letter(uplo), *m, *n, *alpha, a, *lda, b, *ldb,
         *beta, c, *ldc);
}
void CBLAS(symm)(CBLAS_LAYOUT layout, CBLAS_SIDE side, CBLAS_UPLO uplo, int m, int n, number alpha,
                 const element *a, int lda, const element *b, int ldb, number beta, element *c,
                 int ldc) {
    if (has_layout(AS_CBLAS, layout))
        symm(AS_CBLAS, SYMMETRIC, cblas_side(side, layout == CblasRowMajor),
             triangle(uplo, layout == CblasRowMajor), m, n, value_of(alpha), a, lda, b, ldb,
             value_of(beta), c, ldc);
}

#if PARTS == 2
MULACC_API void FORTRAN(hemm)(const char *side, const char *uplo, const int *m, const int *n,
                              const scalar *alpha, const scalar *a, const int *lda, const scalar *b,
                              const int *ldb, const scalar *beta, scalar *c, const int *ldc) {
    symm(AS_FORTRAN, HERMITIAN, fortran_side(side), letter(uplo), *m, *n, *alpha, a, *lda, b, *ldb,
         *beta, c, *ldc);
}
void CBLAS(hemm)(CBLAS_LAYOUT layout, CBLAS_SIDE side, CBLAS_UPLO uplo, int m, int n, number alpha,
                 const element *a, int lda, const element *b, int ldb, number beta, element *c,
                 int ldc) {
    if (has_layout(AS_CBLAS, layout))
        symm(AS_CBLAS, HERMITIAN, cblas_side(side, layout == CblasRowMajor),
             triangle(uplo, layout == CblasRowMajor), m, n, value_of(alpha), a, lda, b, ldb,
             value_of(beta), c, ldc);
}
#endif

// NOLINTNEXTLINE(readability-function-cognitive-complexity): the checks are a flat table
static void rank_update(struct caller caller, int rank, bool hermitian, char uplo, char trans,
                        int n, int k, scalar alpha, const void *a, int lda, const void *b, int ldb,
                        scalar beta, void *c, int ldc) {
    const char other = hermitian ? 'C' : 'T';
    const bool known = is_one_of(trans, 'N', other) || (PARTS == 1 && trans == 'C');
    const struct given operand[] = {{trans, a, lda, 0}, {trans, b, ldb, 0}};
    if (refuses(caller, !is_one_of(uplo, 'U', 'L')      ? 1
                        : !known                        ? 2
                        : n < 0                         ? 3
                        : k < 0                         ? 4
                        : has_bad_lda(operand[0], n, k) ? 7
                        : has_bad_lda(operand[1], n, k) ? 9
                        : too_short(ldc, n)             ? 8 + 2 * rank
                                                        : 0))
        return;
    const struct matrix out = half_of(c, n, ldc, uplo, FULL, 0);
    const struct matrix first = matrix_of(operand[0], n, k), second = matrix_of(operand[1], n, k);
    alpha = conjugate_if(hermitian && caller.through == ROW_MAJOR, alpha);
    TRACED(
        caller,
        PER_TYPE(rank_update)(la, hermitian, alpha, &first, rank == 2 ? &second : NULL, beta, &out),
        "%c%c n=%d k=%d", uplo, trans, n, k);
}

/* Row-major, the reference takes either kind of transpose for the one that the routine has. */
INLINE char update_transposition(CBLAS_TRANSPOSE trans, bool flip, bool hermitian) {
    const char given = transposition(trans, false);
    return (char)(!flip || is_one_of(given, '?', 'R') ? given
                  : given != 'N'                      ? 'N'
                  : hermitian                         ? 'C'
                                                      : 'T');
}

MULACC_API void FORTRAN(syrk)(const char *uplo, const char *trans, const int *n, const int *k,
                              const scalar *alpha, const scalar *a, const int *lda,
                              const scalar *beta, scalar *c, const int *ldc) {
    rank_update(AS_FORTRAN, 1, false, letter(uplo), letter(trans), *n, *k, *alpha, a, *lda, a, *lda,
                *beta, c, *ldc);
}
void CBLAS(syrk)(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, int n, int k,
                 number alpha, const element *a, int lda, number beta, element *c, int ldc) {
    if (has_layout(AS_CBLAS, layout))
        rank_update(AS_CBLAS, 1, false, triangle(uplo, layout == CblasRowMajor),
                    update_transposition(trans, layout == CblasRowMajor, false), n, k,
                    value_of(alpha), a, lda, a, lda, value_of(beta), c, ldc);
}

MULACC_API void FORTRAN(syr2k)(const char *uplo, const char *trans, const int *n, const int *k,
                               const scalar *alpha, const scalar *a, const int *lda,
                               const scalar *b, const int *ldb, const scalar *beta, scalar *c,
                               const int *ldc) {
    rank_update(AS_FORTRAN, 2, false, letter(uplo), letter(trans), *n, *k, *alpha, a, *lda, b, *ldb,
                *beta, c, *ldc);
}
void CBLAS(syr2k)(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, int n, int k,
                  number alpha, const element *a, int lda, const element *b, int ldb, number beta,
                  element *c, int ldc) {
    if (has_layout(AS_CBLAS, layout))
        rank_update(AS_CBLAS, 2, false, triangle(uplo, layout == CblasRowMajor),
                    update_transposition(trans, layout == CblasRowMajor, false), n, k,
                    value_of(alpha), a, lda, b, ldb, value_of(beta), c, ldc);
}

#if PARTS == 2
MULACC_API void FORTRAN(herk)(const char *uplo, const char *trans, const int *n, const int *k,
                              const real *alpha, const scalar *a, const int *lda, const real *beta,
                              scalar *c, const int *ldc) {
    rank_update(AS_FORTRAN, 1, true, letter(uplo), letter(trans), *n, *k, *alpha, a, *lda, a, *lda,
                *beta, c, *ldc);
}
void CBLAS(herk)(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, int n, int k,
                 real alpha, const element *a, int lda, real beta, element *c, int ldc) {
    if (has_layout(AS_CBLAS, layout))
        rank_update(AS_CBLAS, 1, true, triangle(uplo, layout == CblasRowMajor),
                    update_transposition(trans, layout == CblasRowMajor, true), n, k, alpha, a, lda,
                    a, lda, beta, c, ldc);
}
#endif

#if PARTS == 2
MULACC_API void FORTRAN(her2k)(const char *uplo, const char *trans, const int *n, const int *k,
                               const scalar *alpha, const scalar *a, const int *lda,
                               const scalar *b, const int *ldb, const real *beta, scalar *c,
                               const int *ldc) {
    rank_update(AS_FORTRAN, 2, true, letter(uplo), letter(trans), *n, *k, *alpha, a, *lda, b, *ldb,
                *beta, c, *ldc);
}
void CBLAS(her2k)(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, int n, int k,
                  number alpha, const element *a, int lda, const element *b, int ldb, real beta,
                  element *c, int ldc) {
    if (has_layout(AS_CBLAS, layout))
        rank_update(AS_CBLAS, 2, true, triangle(uplo, layout == CblasRowMajor),
                    update_transposition(trans, layout == CblasRowMajor, true), n, k,
                    value_of(alpha), a, lda, b, ldb, beta, c, ldc);
}
#endif

// NOLINTNEXTLINE(readability-function-cognitive-complexity): the checks are a flat table
static void triangular(struct caller caller, bool solve, char side, char uplo, char trans,
                       char diag, int m, int n, scalar alpha, const void *a, int lda, void *b,
                       int ldb) {
    const bool flip = caller.through == ROW_MAJOR;
    const int rows = flip ? n : m, columns = flip ? m : n, size = side == 'L' ? rows : columns;
    if (refuses(caller, !is_one_of(side, 'L', 'R')   ? 1
                        : !is_one_of(uplo, 'U', 'L') ? 2
                        : !is_transposition(trans)   ? 3
                        : !is_one_of(diag, 'U', 'N') ? 4
                        : rows < 0                   ? 5
                        : columns < 0                ? 6
                        : too_short(lda, size)       ? 9
                        : too_short(ldb, rows)       ? 11
                                                     : 0))
        return;
    struct matrix square = applied(half_of(a, size, lda, uplo, FULL, 0), trans);
    const struct matrix sides = general(b, rows, columns, ldb);
    square.unit = diag == 'U';
    TRACED(caller, PER_TYPE(triangular)(la, solve, side == 'R', alpha, &square, &sides),
           "%c%c%c%c m=%d n=%d", side, uplo, trans, diag, rows, columns);
}

MULACC_API void FORTRAN(trmm)(const char *side, const char *uplo, const char *trans,
                              const char *diag, const int *m, const int *n, const scalar *alpha,
                              const scalar *a, const int *lda, scalar *b, const int *ldb) {
    triangular(AS_FORTRAN, false, fortran_side(side), letter(uplo), letter(trans), letter(diag), *m,
               *n, *alpha, a, *lda, b, *ldb);
}
void CBLAS(trmm)(CBLAS_LAYOUT layout, CBLAS_SIDE side, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans,
                 CBLAS_DIAG diag, int m, int n, number alpha, const element *a, int lda, element *b,
                 int ldb) {
    if (has_layout(AS_CBLAS, layout))
        triangular(AS_CBLAS, false, cblas_side(side, layout == CblasRowMajor),
                   triangle(uplo, layout == CblasRowMajor), transposition(trans, false),
                   diagonal(diag), m, n, value_of(alpha), a, lda, b, ldb);
}

MULACC_API void FORTRAN(trsm)(const char *side, const char *uplo, const char *trans,
                              const char *diag, const int *m, const int *n, const scalar *alpha,
                              const scalar *a, const int *lda, scalar *b, const int *ldb) {
    triangular(AS_FORTRAN, true, fortran_side(side), letter(uplo), letter(trans), letter(diag), *m,
               *n, *alpha, a, *lda, b, *ldb);
}
void CBLAS(trsm)(CBLAS_LAYOUT layout, CBLAS_SIDE side, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans,
                 CBLAS_DIAG diag, int m, int n, number alpha, const element *a, int lda, element *b,
                 int ldb) {
    if (has_layout(AS_CBLAS, layout))
        triangular(AS_CBLAS, true, cblas_side(side, layout == CblasRowMajor),
                   triangle(uplo, layout == CblasRowMajor), transposition(trans, false),
                   diagonal(diag), m, n, value_of(alpha), a, lda, b, ldb);
}
