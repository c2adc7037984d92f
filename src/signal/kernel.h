/* The contract of the signal kernels. Arrays are dense, at any alignment, and counted in reals. */
#ifndef MLA_SIGNAL_KERNEL_H
#define MLA_SIGNAL_KERNEL_H

#include "fft/kernel.h"

/* Each goes with an FFT kernel. */
struct signal_kernel {
    const struct fft_kernel *fft;

    /* out[i] += sum over t < taps of w[t * spacing] * x[i + t * spacing], for i < n. The spacing is
     * 1 or
     * 2. Without `adds`, the sum starts at 0. */
    void (*fir)(const char *x, const char *w, int64_t taps, int spacing, char *out, int64_t n,
                bool adds);

    /* out = a * b, or out += a * b. */
    void (*multiply)(const char *a, const char *b, char *out, int64_t n, bool adds);

    /* a /= b where b > least, and a = 0 elsewhere. Both have room for whole vectors. */
    void (*divide)(char *a, const char *b, double least, int64_t n);

    /* The polynomial with `count` coefficients, `step` bytes apart, at n numbers. For reals, and
     * for complex numbers. */
    void (*horner[2])(const char *c, ptrdiff_t step, int64_t count, const char *x, char *out,
                      int64_t n);
};

const struct signal_kernel *mla_signal_kernel(const struct fft_kernel *fft);

#endif
