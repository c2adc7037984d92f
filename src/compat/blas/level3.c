/* Products of matrices, as problems for the GEMM driver. That wants the rows of its output to be
 * contiguous, so it is given the transpose: C^T = B^T A^T. */
#include "compat/blas/routines.h"

static struct operand_form form_of(const struct matrix *a, enum matrix_kind kind) {
    return (struct operand_form){kind, .upper = a->upper == a->transpose,
                                 .conjugate = PARTS == 2 && a->conjugate};
}

/* The real kernels have methods of their own for one row or column. A small product stays on the
 * tiles, where a lone column rounds as it would among others: LAPACK's QR iterations update more
 * or fewer columns as eigenvectors are wanted or not, and expect the same eigenvalues. */
static bool tried_as_vector(const struct product *p) {
    enum { SMALL_MATRIX = 64 * 64 };
    if (PARTS == 1 || p->a_kind || p->b_kind || p->triangle || p->count > 1)
        return false;
    const bool column = p->c.columns == 1;
    const struct matrix *vector = column ? &p->b : &p->a;
    struct matrix other = column ? p->a : p->b;
    if ((!column && p->c.rows > 1) || vector->conjugate ||
        other.rows * other.columns <= SMALL_MATRIX)
        return false;
    other.transpose ^= !column;
    PER_TYPE(product)
    (p->alpha, &other, (struct vector){vector->data, vector->transpose == column ? vector->lda : 1},
     p->beta, (struct vector){p->c.data, column ? 1 : p->c.lda});
    return true;
}

void PER_TYPE(multiply)(const struct product *p) {
    const int64_t k = p->alpha == 0 ? 0 : p->a.transpose ? p->a.rows : p->a.columns;
    if (!p->c.rows || !p->c.columns || !p->count || (!k && p->beta == 1) || tried_as_vector(p))
        return;
    struct gemm_problem g; /* too large to clear for every small product */
    g.m = p->c.columns;
    g.n = p->c.rows;
    g.k = k;
    g.type = PARTS == 2 ? complex_type(REAL_TYPE) : REAL_TYPE;
    g.reproducible = g.mixed_epilogue = g.rounds_to_tf32 = g.quantizes_a = false;
    g.packed = NULL;
    g.table = NULL;
    g.group_shift = ONE_GROUP;
    g.views = OPERANDS;
    for (int i = 0; i < OPERANDS; i++) {
        g.type_of[i] = g.type;
        g.view[i] = (struct view){0};
        g.batch_stride[0][i] = i > C ? 0 : p->apart[i < OUT ? !i : OUT] * SCALAR_BYTES;
    }
    g.view[OUT] = view_transposed(view_for(&p->c));
    g.view[A] = k ? view_transposed(view_for(&p->b)) : (struct view){g.view[OUT].data, 0, 0};
    g.view[B] = k ? view_transposed(view_for(&p->a)) : g.view[A];
    g.view[C] = p->beta == 0 ? g.view[C] : g.view[OUT];
    const scalar alpha = k ? p->alpha : 1;
    g.epilogue = (struct epilogue){.alpha = real_part(alpha),
                                   .beta = real_part(p->beta),
                                   .alpha_imaginary = imaginary_part(alpha),
                                   .beta_imaginary = imaginary_part(p->beta)};
    g.structure = (struct structure){.triangle = p->triangle ? LOWER + UPPER - p->triangle : WHOLE};
    if (k) {
        g.structure.form[A] = form_of(&p->b, p->b_kind);
        g.structure.form[B] = form_of(&p->a, p->a_kind);
    }
    g.batch = g.batch_size[0] = p->count;
    g.batch_rank = 1;
    mla_blas_multiply(&g);
}

static void clear_imaginary_diagonal(const struct matrix *c) {
    for (int64_t i = 0; i < c->rows; i++) {
        scalar *entry = c->data + i * c->lda + i;
        *entry = real_part(*entry);
    }
}

void PER_TYPE(rank_update)(bool hermitian, scalar alpha, const struct matrix *a,
                           const struct matrix *b, scalar beta, const struct matrix *c) {
    if ((alpha == 0 || !a->rows || !a->columns) && beta == 1)
        return;
    /* The caller need not have set these, and a NaN would reach the real parts. */
    if (hermitian && beta != 0)
        clear_imaginary_diagonal(c);
    const struct matrix *const factor[] = {a, b ? b : a};
    for (int i = 0; i <= (b != NULL); i++) {
        struct matrix adjoint = *factor[!i];
        adjoint.transpose = !adjoint.transpose;
        adjoint.conjugate = hermitian && adjoint.transpose;
        const struct product product = {
            conjugate_if(hermitian && i, alpha),  i ? 1 : beta, *factor[i], adjoint, *c,
            .triangle = c->upper ? UPPER : LOWER, .count = 1};
        PER_TYPE(multiply)(&product);
    }
    if (hermitian)
        clear_imaginary_diagonal(c);
}
