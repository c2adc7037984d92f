/* A transposed convolution is a set of forward ones, its phases.
 *
 * Outputs that are a whole number of strides apart meet the same taps, which are evenly spaced. So
 * they are a forward convolution with the stride 1 and those taps reversed, and no zeros are
 * multiplied. A forward convolution is its own only phase. */
#ifndef MLA_CONV_PHASES_H
#define MLA_CONV_PHASES_H

#include "conv/plan.h"

/* How many phases have taps along each axis. A phase is known by its first tap. */
void mla_conv_count_phases(const struct geometry *g, int64_t count[AXES]);

/* Narrows `w` to a phase and sets its taps in `axis`. Returns how many taps the earlier phases
 * have. */
int64_t mla_conv_phase_filter(const struct geometry *g, const int64_t first_tap[AXES],
                              struct filter *w, struct axis axis[AXES]);

/* Runs the problem, or with `options` NULL only says what that would do. */
mulacc_status mla_conv_run(const mulacc_context *context, const mulacc_conv_plan *plan,
                           const struct conv_problem *p, const mulacc_options *options,
                           mulacc_choice *choice);

#endif
