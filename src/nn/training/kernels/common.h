/* What the kernels for training of one ISA share. */
#ifndef MLA_NN_TRAINING_KERNELS_COMMON_H
#define MLA_NN_TRAINING_KERNELS_COMMON_H

#include "nn/kernels/common.h"
#include "nn/training/kernel.h"

/* These are members of struct training_kernel, where they are described. */
void PER_VARIANT(slice_gradient)(const struct slice_gradient_problem *p, struct range slices,
                                 float *sums);
void PER_VARIANT(slice_moments)(const struct slices *s, struct range slices, const float *centers,
                                float *const sums[MOMENTS_FOUND]);

#endif
