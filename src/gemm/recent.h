/* Each thread keeps the plans of its last few brief products. Validating and planning take several
 * hundred nanoseconds, which is as long as such a product does, and programs repeat a few shapes.
 */
#ifndef MLA_GEMM_RECENT_H
#define MLA_GEMM_RECENT_H

#include "gemm/plan/plan.h"

/* All that a problem and its plan follow from. Nothing in it has been checked. */
struct gemm_arguments {
    const struct cpu *cpu;
    int threads;
    uint32_t flags;
    const mulacc_tensor *a, *b, *out;
    const mulacc_epilogue *epilogue;
};

/* If a kept call differs only in its addresses, and these are plainly valid, sets the problem and
 * the plan that validation and selection would give. Returns whether it did. */
bool mla_gemm_recall(const struct gemm_arguments *arguments, struct gemm_problem *problem,
                     struct gemm_plan *plan);

/* Offers what validation and mla_gemm_select have made of the arguments. */
void mla_gemm_remember(const struct gemm_arguments *arguments, const struct gemm_problem *problem,
                       const struct gemm_plan *plan);

#endif
