/* The table of kernels, which dispatch and the tests both walk. Its rows are in meson.build. */
#include "gemm/kernel.h"
#include "kernel_tables.h"

extern const struct gemm_kernel GEMM_KERNELS;
const struct gemm_kernel *const mla_gemm_kernels[] = {GEMM_KERNEL_ADDRESSES, NULL};
