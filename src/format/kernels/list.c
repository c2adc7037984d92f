/* The table of conversion kernels. Its rows are in meson.build. */
#include "format/run.h"
#include "kernel_tables.h"
#include "runtime/cpu.h"

extern const struct precision_kernel PRECISION_KERNELS;

const struct precision_kernel *mla_precision_kernel(uint32_t features) {
    static const struct precision_kernel *const kernels[] = {PRECISION_KERNEL_ADDRESSES};
    int i = 0;
    while (i + 1 < COUNT(kernels) && kernels[i]->features & ~features)
        i++;
    return kernels[i];
}
