/* A transposed convolution is a set of forward ones, its phases.
 *
 * Outputs that are a whole number of strides apart meet the same taps, which are evenly spaced. So
 * they are a forward convolution with the stride 1 and those taps reversed, and no zeros are
 * multiplied. A forward convolution is its own only phase. */
#ifndef MLA_CONV_PHASES_H
#define MLA_CONV_PHASES_H

#include "conv/plan.h"

/* Counts the phases that have taps, along each axis. A phase is known by its first tap, or by its
 * residue, which is its first output. */
void mla_conv_count_phases(const struct geometry *g, int64_t count[AXES]);

/* Narrows `w` to a phase and sets its taps in `axis`. Returns how many taps the earlier phases
 * have. */
int64_t mla_conv_phase_filter(const struct geometry *g, const int64_t first_tap[AXES],
                              struct filter *w, struct axis axis[AXES]);

/* Finds the first tap of the phase with this residue. Returns false if it has no taps. */
bool mla_conv_phase_taps(const struct geometry *g, const int64_t residue[AXES], int64_t tap[AXES]);

/* Finds the residue of the phase with this first tap. Returns false if it has no outputs. */
bool mla_conv_phase_residue(const struct axis *axis, const int64_t tap[AXES],
                            int64_t residue[AXES]);

/* Narrows a transposed problem and its job to one phase. `first_tap` is NULL if it has no taps. */
void mla_conv_enter_phase(const int64_t residue[AXES], const int64_t *first_tap,
                          struct conv_problem *p, struct job *job);

#endif
