/* The table of signal kernels. Its rows are in meson.build. */
#include "kernel_tables.h"
#include "signal/kernel.h"

extern const struct signal_kernel SIGNAL_KERNELS;

const struct signal_kernel *mla_signal_kernel(const struct fft_kernel *fft) {
    static const struct signal_kernel *const kernels[] = {SIGNAL_KERNEL_ADDRESSES};
    for (int i = 0; i < COUNT(kernels); i++)
        if (kernels[i]->fft == fft)
            return kernels[i];
    return NULL;
}
