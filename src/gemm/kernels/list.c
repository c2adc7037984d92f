/* The table of kernels, which dispatch and the tests both walk. */
#include "gemm/kernel.h"

extern const struct gemm_kernel mla_gemm_avx512_f32, mla_gemm_avx512_f64, mla_gemm_avx512_bf16,
    mla_gemm_avx512_vnni, mla_gemm_avx512_s16, mla_gemm_avx2_f32, mla_gemm_avx2_f64,
    mla_gemm_avx2_vnni, mla_gemm_avx2_s16, mla_gemm_neon_f32, mla_gemm_neon_f64, mla_gemm_neon_bf16,
    mla_gemm_neon_i8mm, mla_gemm_neon_sdot, mla_gemm_neon_s16, mla_gemm_scalar_unfused_f32,
    mla_gemm_scalar_unfused_f64, mla_gemm_scalar_f32, mla_gemm_scalar_f64, mla_gemm_scalar_s16;

/* Those for f32 and f64 come early, because the smallest products search this too. */
const struct gemm_kernel *const mla_gemm_kernels[] = {
#if defined(__x86_64__)
    &mla_gemm_avx512_f32,         &mla_gemm_avx512_f64,
    &mla_gemm_avx2_f32,           &mla_gemm_avx2_f64,
    &mla_gemm_scalar_unfused_f32, &mla_gemm_scalar_unfused_f64,
    &mla_gemm_avx512_bf16,        &mla_gemm_avx512_vnni,
    &mla_gemm_avx512_s16,         &mla_gemm_avx2_vnni,
    &mla_gemm_avx2_s16,
#elif defined(__aarch64__)
    &mla_gemm_neon_f32,   &mla_gemm_neon_f64,   &mla_gemm_neon_bf16,  &mla_gemm_neon_i8mm,
    &mla_gemm_neon_sdot,  &mla_gemm_neon_s16,
#endif
    &mla_gemm_scalar_f32,         &mla_gemm_scalar_f64,
    &mla_gemm_scalar_s16,         NULL,
};
