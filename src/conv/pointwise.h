/* A kernel of one tap that meets every pixel is a plain product, which the GEMM driver runs. */
#ifndef MLA_CONV_POINTWISE_H
#define MLA_CONV_POINTWISE_H

#include "conv/plan.h"

/* Returns how many of the threads it asked for. */
int mla_conv_pack_narrow_matrix(const mulacc_conv_plan *plan, const struct filter *w,
                                const mulacc_context *context);

void mla_conv_as_product(const mulacc_conv_plan *plan, const struct conv_problem *p,
                         struct gemm_problem *product);

#endif
