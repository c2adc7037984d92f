/* The table of the kernels for training. Its rows are in nn/meson.build, beside the network's. */
#include "kernel_tables.h"
#include "nn/training/kernel.h"

extern const struct training_kernel TRAINING_KERNELS;

const struct training_kernel *mla_training_kernel(const struct nn_kernel *kernel) {
    static const struct training_kernel *const kernels[] = {TRAINING_KERNEL_ADDRESSES};
    int row = 0;
    while (row < COUNT(kernels) - 1 && mla_nn_kernels[row] != kernel)
        row++;
    ASSUME(mla_nn_kernels[row] == kernel);
    return kernels[row];
}
