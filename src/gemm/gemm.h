/* The matrix product's face to the other families, which include no other header of src/gemm.
 *
 * A family can use the product at three levels:
 *
 *   1. A whole product. Make a problem with gemm_init_problem, plan it with mla_gemm_select,
 *      acquire the plan's scratch, and call mla_gemm_run.
 *   2. A small product on the calling thread, with no plan: set_operands and run_small.
 *   3. A base kernel's microkernel and packers, inside loops of the family's own: find_kernel.
 *
 * The headers below define the types. docs/dev/gemm.md describes the whole. */
#ifndef MLA_GEMM_GEMM_H
#define MLA_GEMM_GEMM_H

#include <string.h>

#include "gemm/kernel.h"         /* kernels, their arguments and their table */
#include "gemm/pack/packed.h"    /* packed weights */
#include "gemm/pack/structure.h" /* packing complex, symmetric and triangular blocks */
#include "gemm/plan/blocking.h"  /* rules for blocks and teams */
#include "gemm/plan/plan.h"      /* plans, selection and running */
#include "gemm/prefetch.h"       /* prefetch streams */
#include "gemm/run/small.h"      /* small products */
#include "gemm/validate.h"       /* the rules for types */

/* Makes the problem out = a b, where `out` is m by n and all three have the same real or complex
 * type. Every member is then set, and the caller may change `structure` or `reproducible`. If k is
 * 0, a and b are never read. */
INLINE void gemm_init_problem(struct gemm_problem *p, mulacc_type type, int64_t m, int64_t n,
                              int64_t k, struct view a, struct view b, struct view out) {
    ASSUME(m > 0 && n > 0 && k >= 0);
    p->m = m;
    p->n = n;
    p->k = k;
    p->type = type;
    p->reproducible = p->mixed_epilogue = p->rounds_to_tf32 = p->quantizes_a = false;
    p->packed = NULL;
    p->table = NULL;
    p->group_shift = ONE_GROUP;
    p->epilogue = (struct epilogue){.alpha = 1};
    p->structure = (struct structure){0};
    p->batch = 1;
    p->batch_rank = 0;
    p->views = OPERANDS;
    UNROLL
    for (int i = 0; i < OPERANDS; i++) {
        p->type_of[i] = type;
        p->view[i] = (struct view){0};
    }
    p->view[OUT] = out;
    p->view[A] = k ? a : (struct view){out.data, 0, 0};
    p->view[B] = k ? b : p->view[A];
}

/* Changes such a problem to out = alpha a b + beta out. Each scalar is a real and an imaginary
 * part. If beta is 0, the output is not read. If k is 0, alpha may be anything, even NaN. */
INLINE void gemm_set_scalars(struct gemm_problem *p, const double alpha[2], const double beta[2]) {
    p->epilogue.alpha = p->k ? alpha[0] : 1;
    p->epilogue.alpha_imaginary = p->k ? alpha[1] : 0;
    p->epilogue.beta = beta[0];
    p->epilogue.beta_imaginary = beta[1];
    p->view[C] = beta[0] == 0 && beta[1] == 0 ? (struct view){0} : p->view[OUT];
}

/* Repeats the product `size` times, outside the batch axes that it already has. `stride` has a
 * distance in bytes for each of the problem's views. */
INLINE void gemm_add_batch_axis(struct gemm_problem *p, int64_t size, const ptrdiff_t *stride) {
    ASSUME(p->batch_rank < MAX_BATCH_RANK);
    memcpy(p->batch_stride[p->batch_rank], stride, p->views * sizeof *stride);
    p->batch_size[p->batch_rank++] = size;
    p->batch *= size;
}

#endif
