/* The contract of the vector kernels, for one element type. Vectors are dense, at any
 * alignment. */
#ifndef MLA_LINALG_KERNEL_H
#define MLA_LINALG_KERNEL_H

#include "linalg/scalar.h"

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
 * complex one. The rows are also stored in `panel`, as micro-panels for a GEMM
 * microkernel. Strides are in bytes. */
struct substitution {
    int rows;
    int64_t n;
    const char *t;
    ptrdiff_t t_row, t_column;
    bool unit; /* the diagonal is 1 */
    char *b, *panel;
    ptrdiff_t b_row, panel_row, micropanel;
};

enum { SUBSTITUTION_ROWS = 6 }; /* the height of a GEMM microkernel's tile */

struct linalg_kernel {
    uint32_t features;
    int vector_bytes;

    /* y += alpha x, or with `conjugate` alpha times the conjugate of x. */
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

/* Every kernel of this type in the build, in order of preference, and then NULL. */
extern const struct linalg_kernel *const PER_TYPE(kernels)[];

#endif
