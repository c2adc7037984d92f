/* The table of network kernels. */
#include "nn/kernel.h"

extern const struct nn_kernel mla_nn_avx512_f32, mla_nn_avx2_f32, mla_nn_neon_f32,
    mla_nn_scalar_unfused_f32, mla_nn_scalar_f32;

const struct nn_kernel *const mla_nn_kernels[] = {
#if defined(__x86_64__)
    &mla_nn_avx512_f32,         &mla_nn_avx2_f32,
    &mla_nn_scalar_unfused_f32,
#elif defined(__aarch64__)
    &mla_nn_neon_f32,
#endif
    &mla_nn_scalar_f32,         NULL,
};
