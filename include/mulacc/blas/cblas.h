/* CBLAS, as libmulacc_blas provides it: the standard's routines and a few extensions, with 32-bit
 * sizes.
 *
 * In the declarations, p is the type's letter, E an array's element, N a scalar and R the real
 * type:
 *
 *   s   float    float          float
 *   d   double   double         double
 *   c   void     const void *   float
 *   z   void     const void *   double
 *
 * The extensions are axpby, y = alpha x + beta y; gemmt, also named gemmtr, which writes one
 * triangle of a product; and gemm_batch_strided, which does `count` products whose matrices are
 * evenly `apart`. */
#ifndef MULACC_CBLAS_H
#define MULACC_CBLAS_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define CBLAS_INT int
#define CBLAS_INDEX size_t
#define CBLAS_ORDER CBLAS_LAYOUT

typedef enum CBLAS_LAYOUT { CblasRowMajor = 101, CblasColMajor = 102 } CBLAS_LAYOUT;
typedef enum CBLAS_TRANSPOSE {
    CblasNoTrans = 111,
    CblasTrans = 112,
    CblasConjTrans = 113
} CBLAS_TRANSPOSE;
typedef enum CBLAS_UPLO { CblasUpper = 121, CblasLower = 122 } CBLAS_UPLO;
typedef enum CBLAS_DIAG { CblasNonUnit = 131, CblasUnit = 132 } CBLAS_DIAG;
typedef enum CBLAS_SIDE { CblasLeft = 141, CblasRight = 142 } CBLAS_SIDE;

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types */
#define MULACC_CBLAS_ANY(p, E, N, R)                                                               \
    void cblas_##p##copy(int n, const E *x, int incx, E *y, int incy);                             \
    void cblas_##p##swap(int n, E *x, int incx, E *y, int incy);                                   \
    void cblas_##p##scal(int n, N alpha, E *x, int incx);                                          \
    void cblas_##p##axpy(int n, N alpha, const E *x, int incx, E *y, int incy);                    \
    void cblas_##p##axpby(int n, N alpha, const E *x, int incx, N beta, E *y, int incy);           \
    void cblas_##p##rotg(E *a, E *b, R *c, E *s);                                                  \
    CBLAS_INDEX cblas_i##p##amax(int n, const E *x, int incx);                                     \
    void cblas_##p##gemv(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans, int m, int n, N alpha,        \
                         const E *a, int lda, const E *x, int incx, N beta, E *y, int incy);       \
    void cblas_##p##gbmv(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans, int m, int n, int kl, int ku, \
                         N alpha, const E *a, int lda, const E *x, int incx, N beta, E *y,         \
                         int incy);                                                                \
    void cblas_##p##trmv(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans,              \
                         CBLAS_DIAG diag, int n, const E *a, int lda, E *x, int incx);             \
    void cblas_##p##tbmv(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans,              \
                         CBLAS_DIAG diag, int n, int k, const E *a, int lda, E *x, int incx);      \
    void cblas_##p##tpmv(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans,              \
                         CBLAS_DIAG diag, int n, const E *a, E *x, int incx);                      \
    void cblas_##p##trsv(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans,              \
                         CBLAS_DIAG diag, int n, const E *a, int lda, E *x, int incx);             \
    void cblas_##p##tbsv(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans,              \
                         CBLAS_DIAG diag, int n, int k, const E *a, int lda, E *x, int incx);      \
    void cblas_##p##tpsv(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans,              \
                         CBLAS_DIAG diag, int n, const E *a, E *x, int incx);                      \
    void cblas_##p##gemm(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans_a, CBLAS_TRANSPOSE trans_b,    \
                         int m, int n, int k, N alpha, const E *a, int lda, const E *b, int ldb,   \
                         N beta, E *c, int ldc);                                                   \
    void cblas_##p##gemm_batch_strided(                                                            \
        CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans_a, CBLAS_TRANSPOSE trans_b, int m, int n,       \
        int k, N alpha, const E *a, int lda, int a_apart, const E *b, int ldb, int b_apart,        \
        N beta, E *c, int ldc, int c_apart, int count);                                            \
    void cblas_##p##gemmt(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans_a,           \
                          CBLAS_TRANSPOSE trans_b, int n, int k, N alpha, const E *a, int lda,     \
                          const E *b, int ldb, N beta, E *c, int ldc);                             \
    void cblas_##p##gemmtr(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans_a,          \
                           CBLAS_TRANSPOSE trans_b, int n, int k, N alpha, const E *a, int lda,    \
                           const E *b, int ldb, N beta, E *c, int ldc);                            \
    void cblas_##p##symm(CBLAS_LAYOUT layout, CBLAS_SIDE side, CBLAS_UPLO uplo, int m, int n,      \
                         N alpha, const E *a, int lda, const E *b, int ldb, N beta, E *c,          \
                         int ldc);                                                                 \
    void cblas_##p##syrk(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, int n,       \
                         int k, N alpha, const E *a, int lda, N beta, E *c, int ldc);              \
    void cblas_##p##syr2k(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, int n,      \
                          int k, N alpha, const E *a, int lda, const E *b, int ldb, N beta, E *c,  \
                          int ldc);                                                                \
    void cblas_##p##trmm(CBLAS_LAYOUT layout, CBLAS_SIDE side, CBLAS_UPLO uplo,                    \
                         CBLAS_TRANSPOSE trans, CBLAS_DIAG diag, int m, int n, N alpha,            \
                         const E *a, int lda, E *b, int ldb);                                      \
    void cblas_##p##trsm(CBLAS_LAYOUT layout, CBLAS_SIDE side, CBLAS_UPLO uplo,                    \
                         CBLAS_TRANSPOSE trans, CBLAS_DIAG diag, int m, int n, N alpha,            \
                         const E *a, int lda, E *b, int ldb);

/* Symmetric for real numbers, and Hermitian for complex ones. */
#define MULACC_CBLAS_SELF_ADJOINT(p, E, N, R, mv, bmv, pmv, r, pr, r2, pr2)                        \
    void cblas_##p##mv(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, int n, N alpha, const E *a, int lda,  \
                       const E *x, int incx, N beta, E *y, int incy);                              \
    void cblas_##p##bmv(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, int n, int k, N alpha, const E *a,   \
                        int lda, const E *x, int incx, N beta, E *y, int incy);                    \
    void cblas_##p##pmv(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, int n, N alpha, const E *a,          \
                        const E *x, int incx, N beta, E *y, int incy);                             \
    void cblas_##p##r(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, int n, R alpha, const E *x, int incx,  \
                      E *a, int lda);                                                              \
    void cblas_##p##pr(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, int n, R alpha, const E *x, int incx, \
                       E *a);                                                                      \
    void cblas_##p##r2(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, int n, N alpha, const E *x, int incx, \
                       const E *y, int incy, E *a, int lda);                                       \
    void cblas_##p##pr2(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, int n, N alpha, const E *x,          \
                        int incx, const E *y, int incy, E *a);

#define MULACC_CBLAS_REAL(p, E, N)                                                                 \
    MULACC_CBLAS_ANY(p, E, N, E)                                                                   \
    MULACC_CBLAS_SELF_ADJOINT(p, E, N, E, symv, sbmv, spmv, syr, spr, syr2, spr2)                  \
    E cblas_##p##dot(int n, const E *x, int incx, const E *y, int incy);                           \
    E cblas_##p##nrm2(int n, const E *x, int incx);                                                \
    E cblas_##p##asum(int n, const E *x, int incx);                                                \
    void cblas_##p##rot(int n, E *x, int incx, E *y, int incy, E c, E s);                          \
    void cblas_##p##rotm(int n, E *x, int incx, E *y, int incy, const E *param);                   \
    void cblas_##p##rotmg(E *d1, E *d2, E *x1, E y1, E *param);                                    \
    void cblas_##p##ger(CBLAS_LAYOUT layout, int m, int n, N alpha, const E *x, int incx,          \
                        const E *y, int incy, E *a, int lda);

/* q is the real type's letter. */
#define MULACC_CBLAS_COMPLEX(p, q, E, N, R)                                                        \
    MULACC_CBLAS_ANY(p, E, N, R)                                                                   \
    MULACC_CBLAS_SELF_ADJOINT(p, E, N, R, hemv, hbmv, hpmv, her, hpr, her2, hpr2)                  \
    void cblas_##p##dotu_sub(int n, const E *x, int incx, const E *y, int incy, E *result);        \
    void cblas_##p##dotc_sub(int n, const E *x, int incx, const E *y, int incy, E *result);        \
    R cblas_##q##p##nrm2(int n, const E *x, int incx);                                             \
    R cblas_##q##p##asum(int n, const E *x, int incx);                                             \
    R cblas_##q##cabs1(const E *x);                                                                \
    void cblas_##p##q##scal(int n, R alpha, E *x, int incx);                                       \
    void cblas_##p##q##rot(int n, E *x, int incx, E *y, int incy, R c, R s);                       \
    void cblas_##p##geru(CBLAS_LAYOUT layout, int m, int n, N alpha, const E *x, int incx,         \
                         const E *y, int incy, E *a, int lda);                                     \
    void cblas_##p##gerc(CBLAS_LAYOUT layout, int m, int n, N alpha, const E *x, int incx,         \
                         const E *y, int incy, E *a, int lda);                                     \
    void cblas_##p##hemm(CBLAS_LAYOUT layout, CBLAS_SIDE side, CBLAS_UPLO uplo, int m, int n,      \
                         N alpha, const E *a, int lda, const E *b, int ldb, N beta, E *c,          \
                         int ldc);                                                                 \
    void cblas_##p##herk(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, int n,       \
                         int k, R alpha, const E *a, int lda, R beta, E *c, int ldc);              \
    void cblas_##p##her2k(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, int n,      \
                          int k, N alpha, const E *a, int lda, const E *b, int ldb, R beta, E *c,  \
                          int ldc);
/* NOLINTEND(bugprone-macro-parentheses) */

MULACC_CBLAS_REAL(s, float, float)
MULACC_CBLAS_REAL(d, double, double)
MULACC_CBLAS_COMPLEX(c, s, void, const void *, float)
MULACC_CBLAS_COMPLEX(z, d, void, const void *, double)

float cblas_sdsdot(int n, float start, const float *x, int incx, const float *y, int incy);
double cblas_dsdot(int n, const float *x, int incx, const float *y, int incy);

/* Told of each bad argument, after which the call returns. It prints; a program may define its own.
 */
void cblas_xerbla(int argument, const char *routine, const char *format, ...);

/* This library's own thread count, which is apart from libmulacc's. 0 restores the default. */
void mulacc_blas_set_num_threads(int threads);
int mulacc_blas_get_num_threads(void);
const char *mulacc_blas_get_version(void);
const char *mulacc_blas_get_isa(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
