/* The passes of any odd radix. Pairing each input with its mirror image leaves a quarter of the
 * products. */
#include "fft/kernels/pass_loops.h"

/* Outputs made together: their sums fill half of the registers. */
enum { TOGETHER = VECTOR_REGISTERS / 8 };

INLINE void transform(int radix, const char *roots, struct butterfly_io *io) {
    const int half = radix / 2;
    cvec sum[LARGEST_RADIX / 2], difference[LARGEST_RADIX / 2];
    const cvec first = get(io, 0);
    for (int j = 0; j < half; j++) {
        const cvec a = get(io, j + 1), b = get(io, radix - 1 - j);
        sum[j] = c_add(a, b);
        difference[j] = c_sub(a, b);
    }
    for (int k = 0; k <= half; k += TOGETHER) {
        cvec even[TOGETHER], odd[TOGETHER];
        int angle[TOGETHER];
        UNROLL
        for (int i = 0; i < TOGETHER; i++) {
            even[i] = first;
            odd[i] = (cvec){0};
            angle[i] = k + i;
        }
        for (int j = 0; j < half; j++) {
            UNROLL
            for (int i = 0; i < TOGETHER; i++) {
                const struct twiddle w = c_twiddle(roots + (ptrdiff_t)angle[i] * COMPLEX_BYTES);
                even[i] = c_add_scaled(even[i], w.re, sum[j]);
                odd[i] = c_add_scaled(odd[i], w.im, difference[j]);
                angle[i] += k + i;
                angle[i] -= angle[i] >= radix ? radix : 0;
            }
        }
        UNROLL
        for (int i = 0; i < TOGETHER; i++) {
            if (k + i == 0) {
                put(io, 0, even[i]);
            } else if (k + i <= half) {
                put(io, k + i, c_add_times(even[i], -1, 1, odd[i]));
                put(io, radix - k - i, c_add_times(even[i], 1, 1, odd[i]));
            }
        }
    }
}

INLINE void odd_sweep(const enum pass_kind kind, const struct pass *pass, char *buffer,
                      const struct walk *walk, char *rows, int64_t width) {
    const int radix = pass->radix;
    ASSUME(radix > 16);
    pass_loops(kind, radix, 1, pass, buffer, walk, rows, width);
}

void PER_VARIANT(fft_generic_first)(const struct pass *pass, char *buffer, const struct walk *walk,
                                    char *rows, int64_t width) {
    odd_sweep(FIRST_PASS, pass, buffer, walk, rows, width);
}

void PER_VARIANT(fft_generic_inner)(const struct pass *pass, char *buffer, const struct walk *walk,
                                    char *rows, int64_t width) {
    odd_sweep(INNER_PASS, pass, buffer, walk, rows, width);
}

void PER_VARIANT(fft_generic_last)(const struct pass *pass, char *buffer, const struct walk *walk,
                                   char *rows, int64_t width) {
    odd_sweep(LAST_PASS, pass, buffer, walk, rows, width);
}

#ifndef PAIRED
void PER_VARIANT(fft_generic_last_own)(const struct pass *pass, char *buffer,
                                       const struct walk *walk, char *rows, int64_t width) {
    odd_sweep(LAST_OWN_PASS, pass, buffer, walk, rows, width);
}
#endif
