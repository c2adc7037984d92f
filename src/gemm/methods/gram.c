/* A matrix times its own transpose is symmetric, or with one of the two conjugated Hermitian. So
 * only the lower triangle is computed, and then mirrored. */
#include <string.h>

#include "gemm/methods/methods.h"
#include "gemm/plan/select.h"
#include "gemm/run/small.h"
#include "runtime/parallel.h"

/* A row of the output must be more than so many vectors for the tiles off the diagonal to count, or
 * half as many if the sums are long, and a sum so many vectors long to repay the mirroring. Zen 5.
 */
enum { LEAST_ROW_VECTORS = 4, LEAST_SUM_VECTORS = 3 };

/* Up to this size, half of a complex product does not repay expanding B. Zen 5. */
enum { MOST_DIRECT_COMPLEX = 32 };

static bool is_own_transpose(const struct gemm_problem *p) {
    const struct view a = p->view[A], b = p->view[B];
    bool same = p->m == p->n && a.data == b.data && a.row == b.column && a.column == b.row;
    for (int axis = 0; same && axis < p->batch_rank; axis++)
        same = p->batch_stride[axis][A] == p->batch_stride[axis][B];
    return same;
}

/* Whether the triangle method can write the output, and the epilogue keeps it symmetric. */
static bool has_plain_output(const struct gemm_problem *p) {
    return p->views == OPERANDS && !p->packed && has_only_terms(p->view, 0) &&
           p->epilogue.activation == MULACC_IDENTITY && p->epilogue.alpha_imaginary == 0 &&
           p->view[OUT].column == type_bytes(p->type);
}

bool mla_gram_select(struct gemm_problem *p, const struct cpu *cpu, int threads, struct gram *gram,
                     struct gemm_plan *plan) {
    if (!is_own_transpose(p) || !has_plain_output(p) || p->reproducible)
        return false;
    const int64_t lanes = base_kernel_of(p, cpu->features)->lanes, shift = is_complex(p->type);
    const int64_t vectors = p->k > LONGEST_KC ? LEAST_ROW_VECTORS / 2 : LEAST_ROW_VECTORS;
    if (p->n << shift <= vectors * lanes || (shift && p->n <= MOST_DIRECT_COMPLEX) ||
        p->k << shift < LEAST_SUM_VECTORS * lanes || is_small(p->m, p->n << shift, p->k << shift))
        return false;
    const struct operand_form *form = p->structure.form;
    *gram = (struct gram){p->n, shift && form[A].conjugate != form[B].conjugate};
    p->structure.triangle = LOWER;
    mla_gemm_select(p, cpu, threads, plan);
    return true;
}

/* A task fills in so many rows, each from a column: whole cache lines of any type. */
enum { BAND = 16 };

struct job {
    const struct gram *gram;
    const struct gemm_problem *problem;
    const struct gemm_kernel *base;
};

/* Fills in these rows and columns of the upper triangle. */
static void mirror_block(const struct job *job, struct view out, int64_t i, int64_t j, int64_t rows,
                         int64_t columns) {
    static const struct fused_epilogue plain = {.plain = true};
    const struct view from = view_transposed(view_at(out, j, i));
    char *to = view_at(out, i, j).data;
    if (job->problem->structure.is_complex)
        job->base->pack_complex(
            &from, rows, columns,
            &(struct destination){to, .row = out.row, .conjugate = job->gram->conjugate});
    else
        job->base->epilogue->fused(&plain, rows, columns, &from, to, out.row);
}

INLINE void mirror_corner(const struct job *job, struct view corner, int64_t size, int bytes) {
    for (int64_t i = 0; i < size; i++)
        for (int64_t j = i + 1; j < size; j++) {
            char *to = view_at(corner, i, j).data;
            memcpy(to, view_at(corner, j, i).data, bytes);
            if (job->gram->conjugate) /* Every target is little-endian. */
                to[bytes - 1] ^= (char)0x80;
        }
}

static void mirror_band(const void *argument, int64_t task, void *memory) {
    (void)memory;
    const struct job *job = argument;
    const int64_t size = job->gram->size, bands = div_up(size, BAND);
    const int64_t i = task % bands * BAND, end = min64(size, i + BAND);
    struct view view[VIEWS];
    mla_gemm_views_of_item(job->problem, task / bands, view);
    struct view out = view[OUT];
    out.column <<= job->problem->structure.is_complex;
    if (out.column == 4)
        mirror_corner(job, view_at(out, i, i), end - i, 4);
    else if (out.column == 8)
        mirror_corner(job, view_at(out, i, i), end - i, 8);
    else
        mirror_corner(job, view_at(out, i, i), end - i, 16);
    if (end < size)
        mirror_block(job, out, i, end, end - i, size - end);
}

void mla_gram_mirror(const struct gram *gram, const struct gemm_problem *p,
                     const struct gemm_plan *plan) {
    mla_parallel(&plan->scratch, p->batch * div_up(gram->size, BAND), mirror_band,
                 &(struct job){gram, p, plan->base});
}
