/* The table of attention's blockwise kernels. Its rows are in nn/meson.build. */
#include "kernel_tables.h"
#include "nn/attention/blockwise/kernel.h"

extern const struct blockwise_kernel BLOCKWISE_KERNELS;
const struct blockwise_kernel *const mla_blockwise_kernels[] = {BLOCKWISE_KERNEL_ADDRESSES, NULL};
