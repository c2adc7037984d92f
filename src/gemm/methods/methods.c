/* Applies the methods that a problem's structure asks for, and plans what is left. */
#include "gemm/methods/methods.h"

#include "gemm/plan/select.h"

void mla_gemm_select(struct gemm_problem *p, const struct cpu *cpu, int threads,
                     struct gemm_plan *plan) {
    const struct structure *s = &p->structure;
    plan->base = base_kernel_of(p, cpu->features);
    plan->overrides =
        (struct driver_overrides){.writer = s->triangle ? &mla_triangle_writer : NULL};
    const bool transposed = is_complex(p->type) && mla_complex_as_real(p, plan->base);
    for (enum gemm_operand which = A; which <= B; which++)
        if (p->k && (s->is_complex || s->form[which].kind))
            plan->overrides.packer[which] = mla_structured_packer(p, which);
    if (has_fp8(p))
        mla_fp8_as_f32(p, &plan->overrides);
    mla_gemm_plan(p, cpu, threads, plan);
    if (transposed)
        plan->orientation = TRANSPOSED_PROBLEM;
}

void mla_gemm_select_grid(struct gemm_problem *p, const struct cpu *cpu, int threads,
                          struct gemm_plan *plan) {
    plan->base = base_kernel_of(p, cpu->features);
    plan->overrides = (struct driver_overrides){.runs_blocks = true};
    if (has_fp8(p))
        mla_fp8_as_f32(p, &plan->overrides);
    mla_gemm_plan(p, cpu, threads, plan);
}
