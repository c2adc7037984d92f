/* The passes of the fast radices. */
#include "fft/kernels/sweep.h"

INLINE void transform(int radix, const char *roots, struct ends *ends) {
    (void)roots;
    butterfly(radix, ends);
}

INLINE void by_radix(const enum pass_kind kind, const struct pass *pass, char *buffer,
                     const struct walk *walk, char *rows, int64_t width) {
    switch (pass->radix) {
    case 1:
        sweep(kind, 1, 1, pass, buffer, walk, rows, width);
        break;
    case 2:
        sweep(kind, 2, 2, pass, buffer, walk, rows, width);
        break;
    case 3:
        sweep(kind, 3, 3, pass, buffer, walk, rows, width);
        break;
    case 4:
        sweep(kind, 4, 4, pass, buffer, walk, rows, width);
        break;
    case 5:
        sweep(kind, 5, 5, pass, buffer, walk, rows, width);
        break;
    case 6:
        sweep(kind, 6, 6, pass, buffer, walk, rows, width);
        break;
    case 7:
        sweep(kind, 7, 7, pass, buffer, walk, rows, width);
        break;
    case 8:
        sweep(kind, 8, 8, pass, buffer, walk, rows, width);
        break;
    case 9:
        sweep(kind, 9, 9, pass, buffer, walk, rows, width);
        break;
    case 10:
        sweep(kind, 10, 10, pass, buffer, walk, rows, width);
        break;
    case 11:
        sweep(kind, 11, 11, pass, buffer, walk, rows, width);
        break;
    case 12:
        sweep(kind, 12, 12, pass, buffer, walk, rows, width);
        break;
    case 13:
        sweep(kind, 13, 13, pass, buffer, walk, rows, width);
        break;
    case 14:
        sweep(kind, 14, 14, pass, buffer, walk, rows, width);
        break;
    case 15:
        sweep(kind, 15, 15, pass, buffer, walk, rows, width);
        break;
    case 16:
        sweep(kind, 16, 16, pass, buffer, walk, rows, width);
        break;
    default:
        sweep(kind, 20, 20, pass, buffer, walk, rows, width);
    }
}

void PER_VARIANT(fft_first)(const struct pass *pass, char *buffer, const struct walk *walk,
                            char *rows, int64_t width) {
    by_radix(FIRST_PASS, pass, buffer, walk, rows, width);
}

void PER_VARIANT(fft_inner)(const struct pass *pass, char *buffer, const struct walk *walk,
                            char *rows, int64_t width) {
    by_radix(INNER_PASS, pass, buffer, walk, rows, width);
}

void PER_VARIANT(fft_last)(const struct pass *pass, char *buffer, const struct walk *walk,
                           char *rows, int64_t width) {
    by_radix(LAST_PASS, pass, buffer, walk, rows, width);
}

#ifndef PAIRED
void PER_VARIANT(fft_last_own)(const struct pass *pass, char *buffer, const struct walk *walk,
                               char *rows, int64_t width) {
    by_radix(LAST_OWN_PASS, pass, buffer, walk, rows, width);
}
#endif
