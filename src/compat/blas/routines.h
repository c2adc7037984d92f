/* The routines behind both interfaces, for one element type. They take valid arguments, and
 * matrices are column-major. */
#ifndef MLA_BLAS_ROUTINES_H
#define MLA_BLAS_ROUTINES_H

#include "compat/blas/kernel.h"
#include "compat/blas/runtime.h"

extern const struct blas_kernel *_Atomic PER_TYPE(chosen);
const struct blas_kernel *PER_TYPE(choose)(void);

static inline const struct blas_kernel *kernel(void) {
    const struct blas_kernel *chosen = PER_TYPE(chosen);
    return LIKELY(chosen) ? chosen : PER_TYPE(choose)();
}

/* For sums of n terms. Folding the widest vectors takes longer than they save on a short one. */
static inline const struct blas_kernel *summing_kernel(int64_t n) {
    const struct blas_kernel *k = kernel();
    return n <= 64 && k->narrower ? k->narrower : k;
}

/* Element i is data[i * step]. */
struct vector {
    scalar *data;
    int64_t step;
};

/* With a negative increment, BLAS starts at the far end. */
static inline struct vector vector_of(const void *data, int64_t n, int64_t increment) {
    return (struct vector){(scalar *)data + (increment < 0 && n > 0 ? (1 - n) * increment : 0),
                           increment};
}

static inline struct vector from(struct vector v, int64_t first) {
    return (struct vector){v.data + first * v.step, v.step};
}

static inline scalar *at(struct vector v, int64_t i) { return v.data + i * v.step; }

/* level1.c */
void PER_TYPE(copy)(int64_t n, struct vector x, struct vector y);
void PER_TYPE(swap)(int64_t n, struct vector x, struct vector y);
/* With `by_parts` alpha is real, and multiplies each part alone. Otherwise even an imaginary part
 * of 0 takes part, and carries a NaN in one part of an element to the other. */
void PER_TYPE(scale)(int64_t n, scalar alpha, bool by_parts, struct vector x);
void PER_TYPE(rescale)(int64_t n, scalar beta, struct vector y); /* 0 erases, and 1 does nothing */
void PER_TYPE(axpy)(int64_t n, scalar alpha, bool conjugate, struct vector x, struct vector y);
void PER_TYPE(rotate)(int64_t n, const real h[4], struct vector x, struct vector y);
scalar PER_TYPE(dot)(int64_t n, bool conjugate, struct vector x, struct vector y);
real PER_TYPE(sum_of_sizes)(int64_t n, struct vector x);
real PER_TYPE(norm)(int64_t n, struct vector x);
int64_t PER_TYPE(largest_at)(int64_t n, struct vector x); /* from 0 */

/* rotation.c */
void PER_TYPE(make_rotation)(scalar *a, scalar *b, real *c, scalar *s);
void PER_TYPE(make_modified_rotation)(real *d1, real *d2, real *x1, real y1, real param[5]);

/* A matrix, as it is stored. Column j holds the rows from j - above to j + below that exist. */
struct matrix {
    scalar *data;
    int64_t rows, columns, lda;
    enum storage { FULL, BANDED, PACKED } storage;
    int64_t below, above;
    bool upper;     /* of a triangle */
    bool conjugate; /* the values are the conjugates of those stored */
    bool transpose; /* the routine uses its transpose */
    bool unit;      /* the diagonal is 1, and is not stored */
};

static inline struct matrix general(const void *data, int64_t rows, int64_t columns, int64_t lda) {
    return (struct matrix){(scalar *)data, rows,          columns,         lda,
                           FULL,           .below = rows, .above = columns};
}

static inline struct matrix block_of(const struct matrix *a, int64_t i, int64_t j, int64_t rows,
                                     int64_t columns) {
    struct matrix block = *a;
    block.data += i + j * a->lda;
    block.rows = rows;
    block.columns = columns;
    return block;
}

/* level2.c, for full storage: y += alpha A x */
void PER_TYPE(full_product)(scalar alpha, const struct matrix *a, struct vector x, struct vector y);
void PER_TYPE(full_hermitian_product)(scalar alpha, const struct matrix *a, struct vector x,
                                      struct vector y);

/* columns.c, for any storage. A real Hermitian matrix is symmetric. */
void PER_TYPE(product)(scalar alpha, const struct matrix *a, struct vector x, scalar beta,
                       struct vector y);
void PER_TYPE(hermitian_product)(scalar alpha, const struct matrix *a, struct vector x, scalar beta,
                                 struct vector y);

/* x = A x, or with `solve` the solution of A x = x. */
void PER_TYPE(triangular_vector)(bool solve, const struct matrix *a, struct vector x);

/* A += alpha x y^T, with the conjugates of x and y as told. */
void PER_TYPE(outer_product)(scalar alpha, struct vector x, bool conjugate_x, struct vector y,
                             bool conjugate_y, const struct matrix *a);

/* A += alpha x y^H + conj(alpha) y x^H; or if y.data is NULL, A += alpha x x^H. */
void PER_TYPE(hermitian_update)(scalar alpha, struct vector x, struct vector y,
                                const struct matrix *a);

/* level3.c: C = alpha A B + beta C, for each of `count` sets of matrices that are `apart`. */
struct product {
    scalar alpha, beta;
    struct matrix a, b, c;
    enum matrix_kind a_kind, b_kind;
    enum triangle triangle; /* of C, that is written */
    int64_t count, apart[3];
};

void PER_TYPE(multiply)(const struct product *p);

/* C = alpha A B' + conj(alpha) B A' + beta C in C's triangle, or with no B, C = alpha A A' + beta
 * C. Unless it is `hermitian`, nothing is conjugated. */
void PER_TYPE(rank_update)(bool hermitian, scalar alpha, const struct matrix *a,
                           const struct matrix *b, scalar beta, const struct matrix *c);

/* triangular.c: B = alpha A B, or with `solve` the solution X of A X = alpha B; with `right`, A is
 * on the other side. */
void PER_TYPE(triangular)(bool solve, bool right, scalar alpha, const struct matrix *a,
                          const struct matrix *b);

/* The matrix that the routine uses. */
static inline struct view view_for(const struct matrix *a) {
    const struct view stored = {(char *)a->data, SCALAR_BYTES, a->lda * SCALAR_BYTES};
    return a->transpose ? view_transposed(stored) : stored;
}

#endif
