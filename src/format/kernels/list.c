/* The table of conversion kernels, which dispatch and the tests both walk. Its rows are in
 * meson.build. */
#include "format/kernel.h"
#include "kernel_tables.h"

extern const struct conversion_kernel CONVERSION_KERNELS;
const struct conversion_kernel *const mla_conversion_kernels[] = {CONVERSION_KERNEL_ADDRESSES,
                                                                  NULL};

const struct conversion_kernel *mla_conversion_kernel(uint32_t features) {
    for (const struct conversion_kernel *const *kernel = mla_conversion_kernels; *kernel; kernel++)
        if (!((*kernel)->features & ~features))
            return *kernel;
    return NULL;
}
