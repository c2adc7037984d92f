/* The table of convolution kernels: one for each GEMM kernel. */
#include "conv/kernel.h"

extern const struct conv_kernel mla_conv_avx512_f32, mla_conv_avx512_f64, mla_conv_avx512_bf16,
    mla_conv_avx512_vnni, mla_conv_avx512_s16, mla_conv_avx2_f32, mla_conv_avx2_f64,
    mla_conv_avx2_vnni, mla_conv_avx2_s16, mla_conv_neon_f32, mla_conv_neon_f64, mla_conv_neon_bf16,
    mla_conv_neon_i8mm, mla_conv_neon_sdot, mla_conv_neon_s16, mla_conv_scalar_unfused_f32,
    mla_conv_scalar_unfused_f64, mla_conv_scalar_f32, mla_conv_scalar_f64, mla_conv_scalar_s16;

const struct conv_kernel *mla_conv_kernel(const struct gemm_kernel *gemm) {
    static const struct conv_kernel *const kernels[] = {
#if defined(__x86_64__)
        &mla_conv_avx512_f32,
        &mla_conv_avx512_f64,
        &mla_conv_avx512_bf16,
        &mla_conv_avx512_vnni,
        &mla_conv_avx512_s16,
        &mla_conv_avx2_f32,
        &mla_conv_avx2_f64,
        &mla_conv_avx2_vnni,
        &mla_conv_avx2_s16,
        &mla_conv_scalar_unfused_f32,
        &mla_conv_scalar_unfused_f64,
#elif defined(__aarch64__)
        &mla_conv_neon_f32,
        &mla_conv_neon_f64,
        &mla_conv_neon_bf16,
        &mla_conv_neon_i8mm,
        &mla_conv_neon_sdot,
        &mla_conv_neon_s16,
#endif
        &mla_conv_scalar_f32,
        &mla_conv_scalar_f64,
        &mla_conv_scalar_s16,
    };
    int i = 0;
    while (i + 1 < COUNT(kernels) && kernels[i]->gemm != gemm)
        i++;
    return kernels[i];
}
