/* The table of one element type's kernels. Its rows are in meson.build, which names it as TABLE. */
#include "kernel_tables.h"
#include "linalg/kernel.h"

extern const struct linalg_kernel JOIN(TABLE, _KERNELS, , );
const struct linalg_kernel *const PER_TYPE(kernels)[] = {JOIN(TABLE, _KERNEL_ADDRESSES, , ), NULL};
