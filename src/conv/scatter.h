/* A small transposed convolution that has no plan spends longer on packing its weights and on
 * starting its phases than on its sums. So it runs as one product of the pixels and the weights as
 * they lie, whose results are then added into the output, tap by tap. */
#ifndef MLA_CONV_SCATTER_H
#define MLA_CONV_SCATTER_H

#include "conv/plan.h"

/* The plan is a draft, which needs no memory, and `w` is the caller's checked tensor. */
bool mla_conv_suits_scattering(const mulacc_conv_plan *plan, const mulacc_tensor *w,
                               const struct conv_problem *p);

/* As mla_conv_run, for a call that it suits. */
mulacc_status mla_conv_scatter(const mulacc_context *context, const mulacc_conv_plan *plan,
                               const mulacc_tensor *w, const struct conv_problem *p,
                               const mulacc_options *options, mulacc_choice *choice);

#endif
