/* The table of FFT kernels. A plan may use any that the CPU allows, as short transforms fill only
 * narrow vectors. */
#include "fft/kernel.h"

extern const struct fft_kernel mla_fft_avx512_f32, mla_fft_avx512_f64, mla_fft_avx2_f32,
    mla_fft_avx2_f64, mla_fft_avx512_cf32, mla_fft_avx512_cf64, mla_fft_avx2_cf32,
    mla_fft_avx2_cf64, mla_fft_neon_f32, mla_fft_neon_f64, mla_fft_scalar_unfused_f32,
    mla_fft_scalar_unfused_f64, mla_fft_scalar_f32, mla_fft_scalar_f64;

const struct fft_kernel *const mla_fft_kernels[] = {
#if defined(__x86_64__)
    &mla_fft_avx512_f32,
    &mla_fft_avx512_f64,
    &mla_fft_avx512_cf32,
    &mla_fft_avx512_cf64,
    &mla_fft_avx2_f32,
    &mla_fft_avx2_f64,
    &mla_fft_avx2_cf32,
    &mla_fft_avx2_cf64,
    &mla_fft_scalar_unfused_f32,
    &mla_fft_scalar_unfused_f64,
#else
#if defined(__aarch64__)
    &mla_fft_neon_f32, &mla_fft_neon_f64,
#endif
    &mla_fft_scalar_f32, &mla_fft_scalar_f64,
#endif
    NULL};
