/* What the kernels for training of one ISA share. */
#ifndef MLA_NN_TRAINING_KERNELS_COMMON_H
#define MLA_NN_TRAINING_KERNELS_COMMON_H

#include "nn/kernels/common.h"
#include "nn/training/kernel.h"

/* This is a member of struct training_kernel, where it is described. */
void PER_VARIANT(slice_gradient)(const struct slice_gradient_problem *p, struct range slices,
                                 float *sums);

#endif
