/* What the steps of making a plan share. Costs are as in method.h. */
#ifndef MLA_GEMM_PLAN_SELECT_H
#define MLA_GEMM_PLAN_SELECT_H

#include "gemm/plan/blocking.h"
#include "gemm/plan/cost.h"
#include "gemm/plan/plan.h"

enum {
    /* The part of the smallest L1 that the rows of dot products may take while B passes through. */
    L1_BYTES_FOR_A = 24 * KIB
};

/* Transposing, on the way in or out, wants whole vectors of rows. */
static inline int64_t rows_together(const struct gemm_problem *p, int height, bool pack_a) {
    const bool transposes = (pack_a && p->view[A].column != type_bytes(p->type_of[A])) ||
                            p->view[OUT].column != type_bytes(p->type_of[OUT]);
    return transposes ? 48 : height;
}

/* Whether there is one panel, and A and the output are each one stream, which the hardware
 * prefetches for less than a tile would spend. */
static inline bool streams_by_itself(const struct gemm_problem *p, const struct gemm_plan *plan) {
    const int64_t a = type_bytes(p->type_of[A]), out = type_bytes(p->type_of[OUT]);
    return p->k <= plan->kc && p->n <= plan->nc && p->view[A].column == a &&
           p->view[A].row == p->k * a && p->view[OUT].column == out &&
           p->view[OUT].row == p->n * out;
}

/* Short rows are taken in larger groups, whose sums still fit in L1, to repay each group's set-up.
 */
static inline int64_t widened_group(const struct gemm_plan *plan) {
    return max64(plan->group, min64(48, 4 * KIB / plan->nc) / plan->height * plan->height);
}

/* Whether a tile that knows no epilogue can write the output. */
static inline bool sums_are_output(const struct gemm_problem *p) {
    return !p->mixed_epilogue && is_plain(&p->epilogue, p->view) &&
           p->view[OUT].column == type_bytes(p->type);
}

void mla_gemm_transpose(struct gemm_problem *p);

/* Chooses the kernel, the method and the blocks for a narrow B, given `plan->real`. Returns the
 * cost of one item of the batch. */
double mla_gemm_select_low_precision(struct gemm_problem *p, const struct cpu *cpu,
                                     struct gemm_plan *plan);

void mla_gemm_choose_tasks(const struct gemm_problem *p, double item_cost, int threads,
                           struct gemm_plan *plan);
void mla_gemm_choose_rows(const struct gemm_problem *p, struct gemm_plan *plan);

#endif
