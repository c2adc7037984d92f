/* The table of the kernels of attention's sweeps. Its rows are in nn/meson.build. */
#include "kernel_tables.h"
#include "nn/attention/sweep/kernel.h"

extern const struct sweep_kernel SWEEP_KERNELS;
const struct sweep_kernel *const mla_sweep_kernels[] = {SWEEP_KERNEL_ADDRESSES, NULL};
