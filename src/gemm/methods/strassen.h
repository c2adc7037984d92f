/* One level of Strassen's algorithm: seven products of halves in place of eight. */
#ifndef MLA_GEMM_METHODS_STRASSEN_H
#define MLA_GEMM_METHODS_STRASSEN_H

#include "gemm/plan/plan.h"

/* Whether it can run the problem, and is faster than the usual way. */
bool mla_strassen_suits(const struct gemm_problem *problem);

/* Sets the kernel, method and scratch of a plan for mla_strassen_run. It needs sizes of 2 or more.
 */
void mla_strassen_select(const struct gemm_problem *problem, const struct cpu *cpu, int threads,
                         struct gemm_plan *plan);

/* The plan's scratch has been acquired. */
void mla_strassen_run(const struct gemm_problem *problem, const struct cpu *cpu, int threads,
                      const struct gemm_plan *plan);

#endif
