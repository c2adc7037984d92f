/* Products of matrices, as problems for the GEMM driver. That wants the rows of its output to be
 * contiguous, so it is given the transpose: C^T = B^T A^T. */
#include "linalg/linalg.h"

static struct operand_form form_of(const struct matrix *a, enum matrix_kind kind) {
    return (struct operand_form){kind, .upper = a->upper == a->transpose,
                                 .conjugate = PARTS == 2 && a->conjugate};
}

/* The real kernels have methods of their own for one row or column. A small product stays on the
 * microkernel, where a lone column rounds as it would among others: LAPACK's QR iterations update
 * more or fewer columns as eigenvectors are wanted or not, and expect the same eigenvalues. */
static bool tried_as_vector(const struct linalg *la, const struct product *p) {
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
    (la, p->alpha, &other,
     (struct vector){vector->data, vector->transpose == column ? vector->lda : 1}, p->beta,
     (struct vector){p->c.data, column ? 1 : p->c.lda});
    return true;
}

void PER_TYPE(multiply)(const struct linalg *la, const struct product *p) {
    const int64_t k = p->alpha == 0 ? 0 : p->a.transpose ? p->a.rows : p->a.columns;
    if (!p->c.rows || !p->c.columns || !p->count || (!k && p->beta == 1) || tried_as_vector(la, p))
        return;
    struct gemm_problem g;
    gemm_init_problem(&g, PARTS == 2 ? complex_type(REAL_TYPE) : REAL_TYPE, p->c.columns, p->c.rows,
                      k, view_transposed(view_for(&p->b)), view_transposed(view_for(&p->a)),
                      view_transposed(view_for(&p->c)));
    gemm_set_scalars(&g, (double[]){real_part(p->alpha), imaginary_part(p->alpha)},
                     (double[]){real_part(p->beta), imaginary_part(p->beta)});
    g.structure.triangle = p->triangle ? LOWER + UPPER - p->triangle : WHOLE;
    if (k) {
        g.structure.form[A] = form_of(&p->b, p->b_kind);
        g.structure.form[B] = form_of(&p->a, p->a_kind);
    }
    const ptrdiff_t stride[OPERANDS] = {[A] = p->apart[1] * SCALAR_BYTES,
                                        [B] = p->apart[0] * SCALAR_BYTES,
                                        [OUT] = p->apart[2] * SCALAR_BYTES,
                                        [C] = p->apart[2] * SCALAR_BYTES};
    gemm_add_batch_axis(&g, p->count, stride);
    mla_linalg_run_gemm(la, &g);
}

static void clear_imaginary_diagonal(const struct matrix *c) {
    for (int64_t i = 0; i < c->rows; i++) {
        scalar *entry = c->data + i * c->lda + i;
        *entry = real_part(*entry);
    }
}

void PER_TYPE(rank_update)(const struct linalg *la, bool hermitian, scalar alpha,
                           const struct matrix *a, const struct matrix *b, scalar beta,
                           const struct matrix *c) {
    if ((alpha == 0 || !a->rows || !a->columns) && beta == 1)
        return;
    /* The caller need not have set these, and a NaN would reach the real parts. */
    if (hermitian && beta != 0)
        clear_imaginary_diagonal(c);
    const struct matrix *const operand[] = {a, b ? b : a};
    for (int i = 0; i <= (b != NULL); i++) {
        struct matrix adjoint = *operand[!i];
        adjoint.transpose = !adjoint.transpose;
        adjoint.conjugate = hermitian && adjoint.transpose;
        const struct product product = {
            conjugate_if(hermitian && i, alpha),  i ? 1 : beta, *operand[i], adjoint, *c,
            .triangle = c->upper ? UPPER : LOWER, .count = 1};
        PER_TYPE(multiply)(la, &product);
    }
    if (hermitian)
        clear_imaginary_diagonal(c);
}
