/* The contract of the BLAS vector kernels, for one element type. Vectors are dense, at any
 * alignment. */
#ifndef MLA_BLAS_KERNEL_H
#define MLA_BLAS_KERNEL_H

#include "compat/blas/scalar.h"

/* Up to this many columns of a matrix go through the cache together. */
enum { PANEL_COLUMNS = 8 };

/* `columns` columns of `rows` elements, `lda` apart. With `y`, it adds the columns times `weights`
 * to that. With `x`, it sets `dots` to their products with that. Each use may conjugate the
 * columns. */
struct panel_job {
    const scalar *a;
    int64_t lda, rows, columns;
    const scalar *weights, *x;
    scalar *y, *dots;
    bool conjugate_for_y, conjugate_for_x;
};

/* Substitution in `rows` rows of n elements, in the order in which the strides lead. Row i loses
 * t[i][l] times each row l before it, and is then divided by a real t[i][i], or multiplied by a
 * complex one. The rows are also stored in `panel`, as strips for a tile. Strides are in bytes. */
struct substitution {
    int rows;
    int64_t n;
    const char *t;
    ptrdiff_t t_row, t_column;
    bool unit; /* the diagonal is 1 */
    char *b, *panel;
    ptrdiff_t b_row, panel_row, strip;
};

enum { SUBSTITUTION_ROWS = 6 };

struct blas_kernel {
    uint32_t features;
    const struct blas_kernel
        *narrower; /* NULL, or one with half its vectors that runs where it does */
    void (*axpy)(int64_t n, scalar alpha, bool conjugate, const scalar *x, scalar *y);
    void (*scale)(int64_t n, scalar alpha, bool by_parts, scalar *x); /* as PER_TYPE(scale) */
    void (*swap)(int64_t n, scalar *x, scalar *y);

    /* (x, y) = (h[0] x + h[1] y, h[2] x + h[3] y) */
    void (*rotate)(int64_t n, const real h[4], scalar *x, scalar *y);

    scalar (*dot)(int64_t n, bool conjugate, const scalar *x, const scalar *y);
    real (*sum_of_sizes)(int64_t n, const scalar *x);
    real (*sum_of_squares)(int64_t n, real factor, const scalar *x); /* of factor * x */

    /* The largest size_of, or with `by_parts` the largest part. NaNs are passed over. */
    real (*largest)(int64_t n, bool by_parts, const scalar *x);

    void (*panel)(const struct panel_job *job);
    void (*substitute)(const struct substitution *job);

    /* to[j][i] = from[i][j], for real numbers. It writes nothing else. */
    void (*transpose)(const char *from, ptrdiff_t from_row, int64_t rows, int64_t columns, char *to,
                      ptrdiff_t to_row);
};

#endif
