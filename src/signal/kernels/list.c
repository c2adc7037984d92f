/* The table of signal kernels. Its rows are in meson.build. */
#include "kernel_tables.h"
#include "signal/kernel.h"

extern const struct signal_kernel SIGNAL_KERNELS;

const struct signal_kernel *mla_signal_kernel(const struct fft_kernel *fft) {
    static const struct signal_kernel *const kernels[] = {SIGNAL_KERNEL_ADDRESSES};
    int i = 0;
    while (i + 1 < COUNT(kernels) && kernels[i]->fft != fft)
        i++;
    return kernels[i];
}
