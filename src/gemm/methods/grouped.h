/* The grouped product, in which each expert multiplies its own rows of A. */
#ifndef MLA_GEMM_METHODS_GROUPED_H
#define MLA_GEMM_METHODS_GROUPED_H

#include "format/quantised.h"
#include "gemm/methods/strips.h"

/* A checked call, but for each expert's product, and on a GPU the values of the counts and rows. */
struct grouped_call {
    const mulacc_context *context;
    uint32_t flags;
    const mulacc_tensor *a, *out;
    const mulacc_tensor *const *list; /* of the experts, or NULL if they are a stack */
    struct quantised stack, bias;     /* The codes of either may be absent. */
    mulacc_epilogue epilogue;
    int64_t experts, rows;
    struct row_list counts, a_rows, out_rows;
};

/* validate.c: mla_gemm_validate, with an epilogue that mla_read_epilogue gave, for matrices `a` and
 * `out` that need not have as many rows. The problem has those of `out`. `read_values` has the bit
 * 1 << operand for each operand whose scales and zero points are to be checked. */
mulacc_status mla_gemm_validate_expert(const mulacc_context *context, const mulacc_tensor *a,
                                       const mulacc_tensor *b, const mulacc_tensor *out,
                                       mulacc_epilogue *epilogue, uint32_t flags,
                                       unsigned read_values, struct gemm_problem *problem);

/* grouped_api.c: that, for one expert of a call. */
mulacc_status mla_grouped_problem(const struct grouped_call *call, int64_t expert,
                                  unsigned read_values, struct gemm_problem *problem);

/* grouped.c: checks each expert that has rows, and then runs them all. It sets the team's size. */
mulacc_status mla_grouped_run(const struct grouped_call *call, int *threads);

/* device_grouped.c: does the same on the context's GPU, where every expert is checked. */
mulacc_status mla_device_grouped(const struct grouped_call *call, const struct operand *out,
                                 const mulacc_options *options);

#endif
