/* The table of conversion kernels. Its rows are in meson.build. */
#include "format/run.h"
#include "kernel_tables.h"
#include "runtime/cpu.h"

extern const struct conversion_kernel CONVERSION_KERNELS;

const struct conversion_kernel *mla_conversion_kernel(uint32_t features) {
    static const struct conversion_kernel *const kernels[] = {CONVERSION_KERNEL_ADDRESSES};
    int i = 0;
    while (i + 1 < COUNT(kernels) && kernels[i]->features & ~features)
        i++;
    return kernels[i];
}
