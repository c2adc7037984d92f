/* The table of FFT kernels. Its rows are in meson.build. A plan may use any that the CPU allows, as
 * short transforms fill only narrow vectors. */
#include "fft/kernel.h"
#include "kernel_tables.h"

extern const struct fft_kernel FFT_KERNELS;
const struct fft_kernel *const mla_fft_kernels[] = {FFT_KERNEL_ADDRESSES, NULL};
