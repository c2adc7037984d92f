/* The contract of the signal kernels. Arrays are dense, at any alignment, and counted in reals. */
#ifndef MLA_SIGNAL_KERNEL_H
#define MLA_SIGNAL_KERNEL_H

#include "fft/fft.h"

/* Magnitudes, each rounded down to a power of two. A NaN counts as infinite and a subnormal as 0.
 * A group is some 16 reals that lie near each other, and its level is that of its largest. */
struct levels {
    double peak;    /* of all the reals */
    double least;   /* of the groups that are not all zeros; 0 if there are too few reals to say */
    bool has_zeros; /* whether some group is all zeros */
};

struct signal_kernel {
    const struct fft_kernel *fft;

    /* out[i] += sum over t < taps of w[t * spacing] * x[i + t * spacing], for i < n. The spacing is
     * 1 or 2. Without `adds`, the sum starts at 0. */
    void (*fir)(const char *x, const char *w, int64_t taps, int spacing, char *out, int64_t n,
                bool adds);

    struct levels (*levels)(const char *x, int64_t n);

    /* Returns the least level but 0 of any `width` successive reals, for a width of 1 or 2. If n is
     * small, it returns 0. */
    double (*least_level)(const char *x, int64_t n, int width);

    /* Returns the least level of groups of 4 in an eighth of the reals, spread evenly. If n is
     * small, it returns 0. */
    double (*sampled_level)(const char *x, int64_t n);

    /* Scales the two parts of n complex numbers, and lays them out as the next function's `b`. */
    void (*prepare_spectrum)(char *a, int64_t n, double re, double im);

    /* a *= b, for n complex numbers. Returns the sum of the magnitudes of a's reals before. It also
     * prefetches as many bytes from `next`, which may be any address. */
    double (*multiply_spectra)(char *a, const char *b, int64_t n, const char *next);

    /* out = a * b, or out += a * b. */
    void (*multiply)(const char *a, const char *b, char *out, int64_t n, bool adds);

    /* a /= b where b > least, and a = 0 elsewhere. Both have room for whole vectors. */
    void (*divide)(char *a, const char *b, double least, int64_t n);

    /* These evaluate the polynomial with `count` coefficients, `step` bytes apart, at n numbers.
     * The first is for reals, and the second for complex numbers. */
    void (*horner[2])(const char *c, ptrdiff_t step, int64_t count, const char *x, char *out,
                      int64_t n);
};

/* Every FFT kernel with separate real and imaginary registers has a signal kernel. For any other,
 * this returns NULL. */
const struct signal_kernel *mla_signal_kernel(const struct fft_kernel *fft);

#endif
