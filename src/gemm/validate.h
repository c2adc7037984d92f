/* Checks a product's arguments and reduces them to a problem. */
#ifndef MLA_GEMM_VALIDATE_H
#define MLA_GEMM_VALIDATE_H

#include "gemm/problem.h"
#include "runtime/context.h"

/* Sets all of `problem` but `reproducible`. An empty output gives a batch of 0. */
mulacc_status mla_gemm_validate(const mulacc_context *context, const mulacc_tensor *a,
                                const mulacc_tensor *b, const mulacc_tensor *out,
                                const mulacc_epilogue *given, struct gemm_problem *problem);

#endif
