/* The table of convolution kernels, which selection and the tests both walk. Its rows are in
 * meson.build. */
#include "base/error.h"
#include "conv/kernel.h"
#include "kernel_tables.h"

extern const struct conv_kernel CONV_KERNELS;
const struct conv_kernel *const mla_conv_kernels[] = {CONV_KERNEL_ADDRESSES, NULL};

static bool suits(const struct conv_kernel *kernel, uint32_t features, mulacc_type type) {
    return kernel->type == type && !(kernel->features & ~features) &&
           !(kernel->slow_with & features);
}

mulacc_status mla_conv_base_kernel(uint32_t features, mulacc_type type, bool reproducible,
                                   const struct conv_kernel **kernel) {
    for (const struct conv_kernel *const *k = mla_conv_kernels; *k; k++)
        if (suits(*k, features, type) && (*k)->gemm && ((*k)->reproducible || !reproducible)) {
            *kernel = *k;
            return MULACC_OK;
        }
    return FAIL(MULACC_ERROR_UNSUPPORTED, "this build has no convolution kernel for %s on %s",
                type_name(type), mla_isa_name(features));
}

const struct conv_kernel *mla_conv_find_dot_kernel(uint32_t features, mulacc_type type,
                                                   bool only_s16) {
    for (const struct conv_kernel *const *k = mla_conv_kernels; *k; k++)
        if (suits(*k, features, type) && (*k)->pack_words && ((*k)->form == FORM_S16 || !only_s16))
            return *k;
    return NULL;
}
