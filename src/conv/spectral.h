/* What convolution by FFT needs beyond the other algorithms. */
#ifndef MLA_CONV_SPECTRAL_H
#define MLA_CONV_SPECTRAL_H

#include "conv/plan.h"

/* Sets the plan's tile for an image of these sizes. Returns the cost, in the time of one FMA on a
 * vector. */
double mla_conv_choose_tile(mulacc_conv_plan *plan, const struct axis *axis, const struct cpu *cpu);

/* Makes the FFT plans of a placed plan, if its algorithm has any. */
mulacc_status mla_conv_plan_transforms(const mulacc_context *context, mulacc_conv_plan *plan);

#endif
