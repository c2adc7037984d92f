/* The table of precision kernels. */
#include "precision/run.h"
#include "runtime/cpu.h"

extern const struct precision_kernel mla_precision_avx512_f32, mla_precision_avx2_f32,
    mla_precision_neon_f32, mla_precision_scalar_f32;

const struct precision_kernel *mla_precision_kernel(uint32_t features) {
    static const struct precision_kernel *const kernels[] = {
#if defined(__x86_64__)
        &mla_precision_avx512_f32,
        &mla_precision_avx2_f32,
#elif defined(__aarch64__)
        &mla_precision_neon_f32,
#endif
        &mla_precision_scalar_f32,
    };
    int i = 0;
    while (i + 1 < COUNT(kernels) && kernels[i]->features & ~features)
        i++;
    return kernels[i];
}
