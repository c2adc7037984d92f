/* The exported routines of level 1. The Fortran ones call nothing that a program could replace. */
#include "compat/blas/callers.h"
#include "compat/blas/interface.h"

#if REAL_BITS == 64
#define REAL_LETTER d
#else
#define REAL_LETTER s
#endif
/* As in scnrm2, csscal and icamax. */
#define GIVING_REAL(prefix, name, suffix)                                                          \
    REAL_OR_COMPLEX(JOIN(prefix, LETTER, name, suffix),                                            \
                    JOIN(JOIN(prefix, REAL_LETTER, , ), LETTER, name, suffix))
#define TAKING_REAL(prefix, name, suffix)                                                          \
    REAL_OR_COMPLEX(JOIN(prefix, LETTER, name, suffix),                                            \
                    JOIN(JOIN(prefix, LETTER, , ), REAL_LETTER, name, suffix))
#define INDEX(prefix, suffix) JOIN(prefix, LETTER, amax, suffix)

#define X vector_of(x, n, incx)
#define Y vector_of(y, n, incy)

/* Level 1 has no layout, and refuses nothing. */
#define NAMED(name) ((struct caller){name, COLUMN_MAJOR})
#define CALLER NAMED(__func__)

/* A rare path of a routine that LAPACK calls on short vectors. Inlined, it would have the usual
 * path save registers, which takes a quarter of such a call. */
#define RARE static __attribute__((noinline))

/* In an exported function, where it returns to. */
#define CALL_SITE __builtin_return_address(0)

/* What a Fortran function of type REAL returns. A float and a double come back in the same
 * register, of which a float takes the low half. So a function that returns these bits serves
 * callers of either convention (callers.h). */
#if REAL_BITS == 32
INLINE double in_low_half(float value) {
    union {
        double wide;
        float narrow;
    } result = {0};
    result.narrow = value;
    return result.wide;
}
RARE double real_for_any_caller(const char *name, const void *site, float value) {
    return mla_blas_follows_f2c(site, name, REAL_RESULT) ? value : in_low_half(value);
}
#define FORTRAN_REAL(value)                                                                        \
    (LIKELY(is_known_as_gfortran(CALL_SITE, REAL_RESULT))                                          \
         ? in_low_half(value)                                                                      \
         : real_for_any_caller(__func__, CALL_SITE, value))
#else
#define FORTRAN_REAL(value) (value)
#endif

INLINE void copy(struct caller caller, int n, const void *x, int incx, void *y, int incy) {
    TRACED(caller, PER_TYPE(copy)(la, n, X, Y), "n=%d", n);
}
MULACC_API void FORTRAN(copy)(const int *n, const scalar *x, const int *incx, scalar *y,
                              const int *incy) {
    copy(CALLER, *n, x, *incx, y, *incy);
}
void CBLAS(copy)(int n, const element *x, int incx, element *y, int incy) {
    copy(CALLER, n, x, incx, y, incy);
}

INLINE void swap(struct caller caller, int n, void *x, int incx, void *y, int incy) {
    TRACED(caller, PER_TYPE(swap)(la, n, X, Y), "n=%d", n);
}
MULACC_API void FORTRAN(swap)(const int *n, scalar *x, const int *incx, scalar *y,
                              const int *incy) {
    swap(CALLER, *n, x, *incx, y, *incy);
}
void CBLAS(swap)(int n, element *x, int incx, element *y, int incy) {
    swap(CALLER, n, x, incx, y, incy);
}

RARE void traced_axpy(const char *name, int n, scalar alpha, const void *x, int incx, void *y,
                      int incy) {
    TRACED(NAMED(name), PER_TYPE(axpyu)(la, n, alpha, X, Y), "n=%d", n);
}
INLINE void axpy(struct caller caller, int n, scalar alpha, const void *x, int incx, void *y,
                 int incy) {
    if (LIKELY(is_quiet()))
        PER_TYPE(axpyu)(QUIET_LINALG, n, alpha, X, Y);
    else
        traced_axpy(caller.name, n, alpha, x, incx, y, incy);
}
MULACC_API void FORTRAN(axpy)(const int *n, const scalar *alpha, const scalar *x, const int *incx,
                              scalar *y, const int *incy) {
    axpy(CALLER, *n, *alpha, x, *incx, y, *incy);
}
void CBLAS(axpy)(int n, number alpha, const element *x, int incx, element *y, int incy) {
    axpy(CALLER, n, value_of(alpha), x, incx, y, incy);
}

INLINE void axpby(struct caller caller, int n, scalar alpha, const void *x, int incx, scalar beta,
                  void *y, int incy) {
    TRACED(caller, PER_TYPE(axpby)(la, n, alpha, X, beta, Y), "n=%d", n);
}
MULACC_API void FORTRAN(axpby)(const int *n, const scalar *alpha, const scalar *x, const int *incx,
                               const scalar *beta, scalar *y, const int *incy) {
    axpby(CALLER, *n, *alpha, x, *incx, *beta, y, *incy);
}
void CBLAS(axpby)(int n, number alpha, const element *x, int incx, number beta, element *y,
                  int incy) {
    axpby(CALLER, n, value_of(alpha), x, incx, value_of(beta), y, incy);
}

RARE void traced_scal(const char *name, int n, scalar alpha, bool by_parts, void *x, int incx) {
    TRACED(NAMED(name), PER_TYPE(scale)(la, n, alpha, by_parts, X), "n=%d", n);
}
/* Routines on one vector, but for the norm, do nothing unless the increment is positive. */
INLINE void scal(struct caller caller, int n, scalar alpha, bool by_parts, void *x, int incx) {
    if (incx <= 0 || alpha == 1)
        return;
    if (LIKELY(is_quiet()))
        PER_TYPE(scale)(QUIET_LINALG, n, alpha, by_parts, X);
    else
        traced_scal(caller.name, n, alpha, by_parts, x, incx);
}
MULACC_API void FORTRAN(scal)(const int *n, const scalar *alpha, scalar *x, const int *incx) {
    scal(CALLER, *n, *alpha, false, x, *incx);
}
void CBLAS(scal)(int n, number alpha, element *x, int incx) {
    scal(CALLER, n, value_of(alpha), false, x, incx);
}

INLINE real asum(struct caller caller, int n, const void *x, int incx) {
    real sum;
    TRACED(caller, sum = incx > 0 ? PER_TYPE(sum_of_sizes)(la, n, X) : 0, "n=%d", n);
    return sum;
}
MULACC_API double GIVING_REAL(, asum, _)(const int *n, const scalar *x, const int *incx) {
    const real sum = asum(CALLER, *n, x, *incx);
    return FORTRAN_REAL(sum);
}
MULACC_API void GIVING_REAL(, asum, sub_)(const int *n, const scalar *x, const int *incx,
                                          real *result) {
    *result = asum(CALLER, *n, x, *incx);
}
real GIVING_REAL(cblas_, asum, )(int n, const element *x, int incx) {
    return asum(CALLER, n, x, incx);
}

INLINE real nrm2(struct caller caller, int n, const void *x, int incx) {
    real norm;
    TRACED(caller, norm = PER_TYPE(norm)(la, n, X), "n=%d", n);
    return norm;
}
MULACC_API double GIVING_REAL(, nrm2, _)(const int *n, const scalar *x, const int *incx) {
    const real norm = nrm2(CALLER, *n, x, *incx);
    return FORTRAN_REAL(norm);
}
MULACC_API void GIVING_REAL(, nrm2, sub_)(const int *n, const scalar *x, const int *incx,
                                          real *result) {
    *result = nrm2(CALLER, *n, x, *incx);
}
real GIVING_REAL(cblas_, nrm2, )(int n, const element *x, int incx) {
    return nrm2(CALLER, n, x, incx);
}

INLINE int64_t iamax(struct caller caller, int n, const void *x, int incx) {
    int64_t index;
    TRACED(caller, index = n > 0 && incx > 0 ? 1 + PER_TYPE(largest_at)(la, n, X) : 0, "n=%d", n);
    return index;
}
/* It fills the register, for callers whose INTEGER has 64 bits. */
MULACC_API int64_t INDEX(i, _)(const int *n, const scalar *x, const int *incx) {
    return iamax(CALLER, *n, x, *incx);
}
MULACC_API void INDEX(i, sub_)(const int *n, const scalar *x, const int *incx, int *result) {
    *result = (int)iamax(CALLER, *n, x, *incx);
}
CBLAS_INDEX INDEX(cblas_i, )(int n, const element *x, int incx) {
    return max64(1, iamax(CALLER, n, x, incx)) - 1;
}

INLINE void rotate(struct caller caller, int n, void *x, int incx, void *y, int incy,
                   const real h[4]) {
    TRACED(caller, PER_TYPE(rotate)(la, n, X, Y, h[0], h[1], h[2], h[3]), "n=%d", n);
}
MULACC_API void TAKING_REAL(, rot, _)(const int *n, scalar *x, const int *incx, scalar *y,
                                      const int *incy, const real *c, const real *s) {
    rotate(CALLER, *n, x, *incx, y, *incy, (real[]){*c, *s, -*s, *c});
}
void TAKING_REAL(cblas_, rot, )(int n, element *x, int incx, element *y, int incy, real c, real s) {
    rotate(CALLER, n, x, incx, y, incy, (real[]){c, s, -s, c});
}

MULACC_API void FORTRAN(rotg)(scalar *a, scalar *b, real *c, scalar *s) {
    TRACED(CALLER, PER_TYPE(make_rotation)(a, b, c, s), "n=1");
}
void CBLAS(rotg)(element *a, element *b, real *c, element *s) {
    TRACED(CALLER, PER_TYPE(make_rotation)(a, b, c, s), "n=1");
}

RARE scalar traced_dot(const char *name, int n, bool conjugate, struct vector x, struct vector y) {
    scalar sum;
    TRACED(NAMED(name), sum = PER_TYPE(dot)(la, n, conjugate, x, y), "n=%d", n);
    return sum;
}
INLINE scalar dot(struct caller caller, int n, bool conjugate, const void *x, int incx,
                  const void *y, int incy) {
    return LIKELY(is_quiet()) ? PER_TYPE(dot)(QUIET_LINALG, n, conjugate, X, Y)
                              : traced_dot(caller.name, n, conjugate, X, Y);
}
MULACC_API void FORTRAN(REAL_OR_COMPLEX(dotsub, dotusub))(const int *n, const scalar *x,
                                                          const int *incx, const scalar *y,
                                                          const int *incy, scalar *result) {
    *result = dot(CALLER, *n, false, x, *incx, y, *incy);
}

#if PARTS == 2
/* The arguments are n, x, incx, y and incy. Under f2c's convention the result's address precedes
 * them. */
RARE scalar dot_for_any_caller(const char *name, const void *site, bool conjugate,
                               void *const arguments[6]) {
    const bool follows_f2c = mla_blas_follows_f2c(site, name, COMPLEX_RESULT);
    void *const *const given = arguments + follows_f2c;
    const scalar sum = dot(NAMED(name), *(int *)given[0], conjugate, given[1], *(int *)given[2],
                           given[3], *(int *)given[4]);
    if (follows_f2c)
        *(scalar *)arguments[0] = sum;
    return sum;
}
INLINE scalar complex_dot(const char *name, const void *site, bool conjugate, void *a, void *b,
                          void *c, void *d, void *e, void *f) {
    if (LIKELY(is_known_as_gfortran(site, COMPLEX_RESULT)))
        return dot(NAMED(name), *(int *)a, conjugate, b, *(int *)c, d, *(int *)e);
    return dot_for_any_caller(name, site, conjugate, (void *[]){a, b, c, d, e, f});
}
MULACC_API scalar FORTRAN(dotu)(void *a, void *b, void *c, void *d, void *e, void *f) {
    return complex_dot(__func__, CALL_SITE, false, a, b, c, d, e, f);
}
MULACC_API scalar FORTRAN(dotc)(void *a, void *b, void *c, void *d, void *e, void *f) {
    return complex_dot(__func__, CALL_SITE, true, a, b, c, d, e, f);
}
MULACC_API void FORTRAN(dotcsub)(const int *n, const scalar *x, const int *incx, const scalar *y,
                                 const int *incy, scalar *result) {
    *result = dot(CALLER, *n, true, x, *incx, y, *incy);
}
void CBLAS(dotu_sub)(int n, const void *x, int incx, const void *y, int incy, void *result) {
    *(scalar *)result = dot(CALLER, n, false, x, incx, y, incy);
}
void CBLAS(dotc_sub)(int n, const void *x, int incx, const void *y, int incy, void *result) {
    *(scalar *)result = dot(CALLER, n, true, x, incx, y, incy);
}

MULACC_API void TAKING_REAL(, scal, _)(const int *n, const real *alpha, scalar *x,
                                       const int *incx) {
    scal(CALLER, *n, *alpha, true, x, *incx);
}
void TAKING_REAL(cblas_, scal, )(int n, real alpha, void *x, int incx) {
    scal(CALLER, n, alpha, true, x, incx);
}

MULACC_API double JOIN(, REAL_LETTER, cabs1, _)(const scalar *x) {
    return FORTRAN_REAL(size_of(*x));
}
MULACC_API void JOIN(, REAL_LETTER, cabs1, sub_)(const scalar *x, real *result) {
    *result = size_of(*x);
}
real JOIN(cblas_, REAL_LETTER, cabs1, )(const void *x) { return size_of(value_of(x)); }
#else
MULACC_API double FORTRAN(dot)(const int *n, const real *x, const int *incx, const real *y,
                               const int *incy) {
    const real sum = dot(CALLER, *n, false, x, *incx, y, *incy);
    return FORTRAN_REAL(sum);
}
real CBLAS(dot)(int n, const real *x, int incx, const real *y, int incy) {
    return dot(CALLER, n, false, x, incx, y, incy);
}

MULACC_API void FORTRAN(rotmg)(real *d1, real *d2, real *x1, const real *y1, real *param) {
    TRACED(CALLER, PER_TYPE(make_modified_rotation)(d1, d2, x1, *y1, param), "n=1");
}
void CBLAS(rotmg)(real *d1, real *d2, real *x1, real y1, real *param) {
    TRACED(CALLER, PER_TYPE(make_modified_rotation)(d1, d2, x1, y1, param), "n=1");
}

static void rotm(struct caller caller, int n, real *x, int incx, real *y, int incy,
                 const real *param) {
    const real flag = param[0];
    if (flag != -2)
        rotate(caller, n, x, incx, y, incy,
               (real[]){flag == 0 ? 1 : param[1], flag > 0 ? 1 : param[3], flag > 0 ? -1 : param[2],
                        flag == 0 ? 1 : param[4]});
}
MULACC_API void FORTRAN(rotm)(const int *n, real *x, const int *incx, real *y, const int *incy,
                              const real *param) {
    rotm(CALLER, *n, x, *incx, y, *incy, param);
}
void CBLAS(rotm)(int n, real *x, int incx, real *y, int incy, const real *param) {
    rotm(CALLER, n, x, incx, y, incy, param);
}
#endif

#if PARTS == 1 && REAL_BITS == 32
static double wide_dot(struct caller caller, double sum, int n, const float *x, int incx,
                       const float *y, int incy) {
    TRACED(caller, sum = PER_TYPE(wide_dot)(sum, n, X, Y), "n=%d", n);
    return sum;
}
MULACC_API double dsdot_(const int *n, const float *x, const int *incx, const float *y,
                         const int *incy) {
    return wide_dot(CALLER, 0, *n, x, *incx, y, *incy);
}
MULACC_API void dsdotsub_(const int *n, const float *x, const int *incx, const float *y,
                          const int *incy, double *result) {
    *result = wide_dot(CALLER, 0, *n, x, *incx, y, *incy);
}
double cblas_dsdot(int n, const float *x, int incx, const float *y, int incy) {
    return wide_dot(CALLER, 0, n, x, incx, y, incy);
}

MULACC_API double sdsdot_(const int *n, const float *start, const float *x, const int *incx,
                          const float *y, const int *incy) {
    const float sum = (float)wide_dot(CALLER, *start, *n, x, *incx, y, *incy);
    return FORTRAN_REAL(sum);
}
MULACC_API void sdsdotsub_(const int *n, const float *start, const float *x, const int *incx,
                           const float *y, const int *incy, float *result) {
    *result = (float)wide_dot(CALLER, *start, *n, x, *incx, y, *incy);
}
float cblas_sdsdot(int n, float start, const float *x, int incx, const float *y, int incy) {
    return (float)wide_dot(CALLER, start, n, x, incx, y, incy);
}
#endif
