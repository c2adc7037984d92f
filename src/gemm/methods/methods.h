/* The methods above the driver. Each restates a problem, or replaces steps of the driver. */
#ifndef MLA_GEMM_METHODS_METHODS_H
#define MLA_GEMM_METHODS_METHODS_H

#include "gemm/run/driver.h"

/* methods.c: plans a real problem without structure, for a method that runs its blocks. */
void mla_gemm_select_grid(struct gemm_problem *p, const struct cpu *cpu, int threads,
                          struct gemm_plan *plan);

/* complex.c: restates a complex problem in reals. Returns whether it also transposed it. */
bool mla_complex_as_real(struct gemm_problem *p, const struct gemm_kernel *base);

/* fp8.c: restates a problem that has an FP8 operand in f32, and gives it packers that widen. */
void mla_fp8_as_f32(struct gemm_problem *p, struct driver_overrides *overrides);

/* structured.c: the packer for a complex, symmetric, Hermitian or triangular operand of such a
 * problem. It is NULL for a complex A whose rows can be read as reals where they lie. */
const struct packer *mla_structured_packer(const struct gemm_problem *p, enum gemm_operand which);

/* triangle.c: computes one triangle of the output. */
extern const struct writer mla_triangle_writer;

/* strassen.c: whether one level of Strassen's algorithm can run the problem, and is faster. */
bool mla_strassen_suits(const struct gemm_problem *problem);

/* Sets the kernel, method and scratch of a plan for mla_strassen_run. All sizes are 2 or more. */
void mla_strassen_select(const struct gemm_problem *problem, const struct cpu *cpu, int threads,
                         struct gemm_plan *plan);

/* The plan's scratch has been acquired. */
void mla_strassen_run(const struct gemm_problem *problem, const struct cpu *cpu, int threads,
                      const struct gemm_plan *plan);

#endif
