/* The table of signal kernels: one for each split FFT kernel. */
#include "signal/kernel.h"

extern const struct signal_kernel mla_signal_avx512_f32, mla_signal_avx512_f64, mla_signal_avx2_f32,
    mla_signal_avx2_f64, mla_signal_neon_f32, mla_signal_neon_f64, mla_signal_scalar_unfused_f32,
    mla_signal_scalar_unfused_f64, mla_signal_scalar_f32, mla_signal_scalar_f64;

const struct signal_kernel *mla_signal_kernel(const struct fft_kernel *fft) {
    static const struct signal_kernel *const kernels[] = {
#if defined(__x86_64__)
        &mla_signal_avx512_f32,
        &mla_signal_avx512_f64,
        &mla_signal_avx2_f32,
        &mla_signal_avx2_f64,
        &mla_signal_scalar_unfused_f32,
        &mla_signal_scalar_unfused_f64,
#else
#if defined(__aarch64__)
        &mla_signal_neon_f32,
        &mla_signal_neon_f64,
#endif
        &mla_signal_scalar_f32,
        &mla_signal_scalar_f64,
#endif
    };
    int i = 0;
    while (i + 1 < COUNT(kernels) && kernels[i]->fft != fft)
        i++;
    return kernels[i];
}
