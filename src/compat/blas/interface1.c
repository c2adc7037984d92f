/* The exported routines of level 1. The Fortran ones call nothing that a program could replace. */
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

#define X(n, increment) vector_of(x, n, increment)
#define Y(n, increment) vector_of(y, n, increment)

MULACC_API void FORTRAN(copy)(const int *n, const scalar *x, const int *incx, scalar *y,
                              const int *incy) {
    PER_TYPE(copy)(*n, X(*n, *incx), Y(*n, *incy));
}
void CBLAS(copy)(int n, const element *x, int incx, element *y, int incy) {
    PER_TYPE(copy)(n, X(n, incx), Y(n, incy));
}

MULACC_API void FORTRAN(swap)(const int *n, scalar *x, const int *incx, scalar *y,
                              const int *incy) {
    PER_TYPE(swap)(*n, X(*n, *incx), Y(*n, *incy));
}
void CBLAS(swap)(int n, element *x, int incx, element *y, int incy) {
    PER_TYPE(swap)(n, X(n, incx), Y(n, incy));
}

MULACC_API void FORTRAN(axpy)(const int *n, const scalar *alpha, const scalar *x, const int *incx,
                              scalar *y, const int *incy) {
    PER_TYPE(axpy)(*n, *alpha, false, X(*n, *incx), Y(*n, *incy));
}
void CBLAS(axpy)(int n, number alpha, const element *x, int incx, element *y, int incy) {
    PER_TYPE(axpy)(n, value_of(alpha), false, X(n, incx), Y(n, incy));
}

/* In pieces that stay in the cache between the two steps. */
static void axpby(int64_t n, scalar alpha, struct vector x, scalar beta, struct vector y) {
    const int64_t piece = y.step ? MIB / SCALAR_BYTES : 1;
    for (int64_t i = 0; i < n; i += piece) {
        const bool same = x.data == y.data && x.step == y.step;
        PER_TYPE(rescale)(min64(piece, n - i), same ? alpha + beta : beta, from(y, i));
        PER_TYPE(axpy)(min64(piece, n - i), same ? 0 : alpha, false, from(x, i), from(y, i));
    }
}
MULACC_API void FORTRAN(axpby)(const int *n, const scalar *alpha, const scalar *x, const int *incx,
                               const scalar *beta, scalar *y, const int *incy) {
    axpby(*n, *alpha, X(*n, *incx), *beta, Y(*n, *incy));
}
void CBLAS(axpby)(int n, number alpha, const element *x, int incx, number beta, element *y,
                  int incy) {
    axpby(n, value_of(alpha), X(n, incx), value_of(beta), Y(n, incy));
}

/* Routines on one vector, but for the norm, do nothing unless the increment is positive. */
INLINE void scal(int n, scalar alpha, void *x, int incx) {
    if (incx > 0 && alpha != 1)
        PER_TYPE(scale)(n, alpha, X(n, incx));
}
MULACC_API void FORTRAN(scal)(const int *n, const scalar *alpha, scalar *x, const int *incx) {
    scal(*n, *alpha, x, *incx);
}
void CBLAS(scal)(int n, number alpha, element *x, int incx) { scal(n, value_of(alpha), x, incx); }

INLINE real asum(int n, const void *x, int incx) {
    return incx > 0 ? PER_TYPE(sum_of_sizes)(n, X(n, incx)) : 0;
}
MULACC_API real GIVING_REAL(, asum, _)(const int *n, const scalar *x, const int *incx) {
    return asum(*n, x, *incx);
}
MULACC_API void GIVING_REAL(, asum, sub_)(const int *n, const scalar *x, const int *incx,
                                          real *result) {
    *result = asum(*n, x, *incx);
}
real GIVING_REAL(cblas_, asum, )(int n, const element *x, int incx) { return asum(n, x, incx); }

MULACC_API real GIVING_REAL(, nrm2, _)(const int *n, const scalar *x, const int *incx) {
    return PER_TYPE(norm)(*n, X(*n, *incx));
}
MULACC_API void GIVING_REAL(, nrm2, sub_)(const int *n, const scalar *x, const int *incx,
                                          real *result) {
    *result = PER_TYPE(norm)(*n, X(*n, *incx));
}
real GIVING_REAL(cblas_, nrm2, )(int n, const element *x, int incx) {
    return PER_TYPE(norm)(n, X(n, incx));
}

INLINE int iamax(int n, const void *x, int incx) {
    return n > 0 && incx > 0 ? 1 + (int)PER_TYPE(largest_at)(n, X(n, incx)) : 0;
}
MULACC_API int INDEX(i, _)(const int *n, const scalar *x, const int *incx) {
    return iamax(*n, x, *incx);
}
MULACC_API void INDEX(i, sub_)(const int *n, const scalar *x, const int *incx, int *result) {
    *result = iamax(*n, x, *incx);
}
CBLAS_INDEX INDEX(cblas_i, )(int n, const element *x, int incx) {
    return max64(1, iamax(n, x, incx)) - 1;
}

MULACC_API void TAKING_REAL(, rot, _)(const int *n, scalar *x, const int *incx, scalar *y,
                                      const int *incy, const real *c, const real *s) {
    PER_TYPE(rotate)(*n, (real[]){*c, *s, -*s, *c}, X(*n, *incx), Y(*n, *incy));
}
void TAKING_REAL(cblas_, rot, )(int n, element *x, int incx, element *y, int incy, real c, real s) {
    PER_TYPE(rotate)(n, (real[]){c, s, -s, c}, X(n, incx), Y(n, incy));
}

MULACC_API void FORTRAN(rotg)(scalar *a, scalar *b, real *c, scalar *s) {
    PER_TYPE(make_rotation)(a, b, c, s);
}
void CBLAS(rotg)(element *a, element *b, real *c, element *s) {
    PER_TYPE(make_rotation)(a, b, c, s);
}

INLINE scalar dot(int n, bool conjugate, const void *x, int incx, const void *y, int incy) {
    return PER_TYPE(dot)(n, conjugate, X(n, incx), Y(n, incy));
}
MULACC_API scalar FORTRAN(REAL_OR_COMPLEX(dot, dotu))(const int *n, const scalar *x,
                                                      const int *incx, const scalar *y,
                                                      const int *incy) {
    return dot(*n, false, x, *incx, y, *incy);
}
MULACC_API void FORTRAN(REAL_OR_COMPLEX(dotsub, dotusub))(const int *n, const scalar *x,
                                                          const int *incx, const scalar *y,
                                                          const int *incy, scalar *result) {
    *result = dot(*n, false, x, *incx, y, *incy);
}

#if PARTS == 2
MULACC_API scalar FORTRAN(dotc)(const int *n, const scalar *x, const int *incx, const scalar *y,
                                const int *incy) {
    return dot(*n, true, x, *incx, y, *incy);
}
MULACC_API void FORTRAN(dotcsub)(const int *n, const scalar *x, const int *incx, const scalar *y,
                                 const int *incy, scalar *result) {
    *result = dot(*n, true, x, *incx, y, *incy);
}
void CBLAS(dotu_sub)(int n, const void *x, int incx, const void *y, int incy, void *result) {
    *(scalar *)result = dot(n, false, x, incx, y, incy);
}
void CBLAS(dotc_sub)(int n, const void *x, int incx, const void *y, int incy, void *result) {
    *(scalar *)result = dot(n, true, x, incx, y, incy);
}

MULACC_API void TAKING_REAL(, scal, _)(const int *n, const real *alpha, scalar *x,
                                       const int *incx) {
    scal(*n, *alpha, x, *incx);
}
void TAKING_REAL(cblas_, scal, )(int n, real alpha, void *x, int incx) { scal(n, alpha, x, incx); }

MULACC_API real JOIN(, REAL_LETTER, cabs1, _)(const scalar *x) { return size_of(*x); }
MULACC_API void JOIN(, REAL_LETTER, cabs1, sub_)(const scalar *x, real *result) {
    *result = size_of(*x);
}
real JOIN(cblas_, REAL_LETTER, cabs1, )(const void *x) { return size_of(value_of(x)); }
#else
real CBLAS(dot)(int n, const real *x, int incx, const real *y, int incy) {
    return dot(n, false, x, incx, y, incy);
}

MULACC_API void FORTRAN(rotmg)(real *d1, real *d2, real *x1, const real *y1, real *param) {
    PER_TYPE(make_modified_rotation)(d1, d2, x1, *y1, param);
}
void CBLAS(rotmg)(real *d1, real *d2, real *x1, real y1, real *param) {
    PER_TYPE(make_modified_rotation)(d1, d2, x1, y1, param);
}

static void rotm(int n, struct vector x, struct vector y, const real *param) {
    const real flag = param[0];
    if (flag != -2)
        PER_TYPE(rotate)
    (n,
     (real[]){flag == 0 ? 1 : param[1], flag > 0 ? 1 : param[3], flag > 0 ? -1 : param[2],
              flag == 0 ? 1 : param[4]},
     x, y);
}
MULACC_API void FORTRAN(rotm)(const int *n, real *x, const int *incx, real *y, const int *incy,
                              const real *param) {
    rotm(*n, X(*n, *incx), Y(*n, *incy), param);
}
void CBLAS(rotm)(int n, real *x, int incx, real *y, int incy, const real *param) {
    rotm(n, X(n, incx), Y(n, incy), param);
}
#endif

#if PARTS == 1 && REAL_BITS == 32
static double wide_dot(double sum, int n, struct vector x, struct vector y) {
    for (int64_t i = 0; i < n; i++)
        sum += (double)*at(x, i) * *at(y, i);
    return sum;
}
MULACC_API double dsdot_(const int *n, const float *x, const int *incx, const float *y,
                         const int *incy) {
    return wide_dot(0, *n, X(*n, *incx), Y(*n, *incy));
}
MULACC_API void dsdotsub_(const int *n, const float *x, const int *incx, const float *y,
                          const int *incy, double *result) {
    *result = wide_dot(0, *n, X(*n, *incx), Y(*n, *incy));
}
double cblas_dsdot(int n, const float *x, int incx, const float *y, int incy) {
    return wide_dot(0, n, X(n, incx), Y(n, incy));
}

MULACC_API float sdsdot_(const int *n, const float *start, const float *x, const int *incx,
                         const float *y, const int *incy) {
    return (float)wide_dot(*start, *n, X(*n, *incx), Y(*n, *incy));
}
MULACC_API void sdsdotsub_(const int *n, const float *start, const float *x, const int *incx,
                           const float *y, const int *incy, float *result) {
    *result = (float)wide_dot(*start, *n, X(*n, *incx), Y(*n, *incy));
}
float cblas_sdsdot(int n, float start, const float *x, int incx, const float *y, int incy) {
    return (float)wide_dot(start, n, X(n, incx), Y(n, incy));
}
#endif
