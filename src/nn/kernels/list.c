/* The table of network kernels. Its rows are in meson.build. */
#include "kernel_tables.h"
#include "nn/kernel.h"

extern const struct nn_kernel NN_KERNELS;
const struct nn_kernel *const mla_nn_kernels[] = {NN_KERNEL_ADDRESSES, NULL};
