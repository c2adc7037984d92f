/* The table of convolution kernels. Its rows are in meson.build. */
#include "conv/kernel.h"
#include "kernel_tables.h"

extern const struct conv_kernel CONV_KERNELS;

const struct conv_kernel *mla_conv_kernel(const struct gemm_kernel *gemm) {
    static const struct conv_kernel *const kernels[] = {CONV_KERNEL_ADDRESSES};
    int i = 0;
    while (i + 1 < COUNT(kernels) && kernels[i]->gemm != gemm)
        i++;
    return kernels[i];
}
