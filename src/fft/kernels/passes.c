/* The passes of the fast radices. */
#include "fft/kernels/sweep.h"

INLINE void transform(int radix, const char *roots, struct ends *ends) {
    (void)roots;
    butterfly(radix, ends);
}

INLINE void by_radix(const enum pass_kind kind, const struct pass *pass, char *buffer,
                     const struct rows *rows) {
    switch (pass->radix) {
    case 1:
        sweep(kind, 1, 1, pass, buffer, rows);
        break;
    case 2:
        sweep(kind, 2, 2, pass, buffer, rows);
        break;
    case 3:
        sweep(kind, 3, 3, pass, buffer, rows);
        break;
    case 4:
        sweep(kind, 4, 4, pass, buffer, rows);
        break;
    case 5:
        sweep(kind, 5, 5, pass, buffer, rows);
        break;
    case 6:
        sweep(kind, 6, 6, pass, buffer, rows);
        break;
    case 7:
        sweep(kind, 7, 7, pass, buffer, rows);
        break;
    case 8:
        sweep(kind, 8, 8, pass, buffer, rows);
        break;
    case 9:
        sweep(kind, 9, 9, pass, buffer, rows);
        break;
    case 10:
        sweep(kind, 10, 10, pass, buffer, rows);
        break;
    case 12:
        sweep(kind, 12, 12, pass, buffer, rows);
        break;
    case 15:
        sweep(kind, 15, 15, pass, buffer, rows);
        break;
    default:
        sweep(kind, 16, 16, pass, buffer, rows);
    }
}

void PER_VARIANT(fft_first)(const struct pass *pass, char *buffer, const struct rows *rows) {
    by_radix(FIRST_PASS, pass, buffer, rows);
}

void PER_VARIANT(fft_inner)(const struct pass *pass, char *buffer, const struct rows *rows) {
    by_radix(INNER_PASS, pass, buffer, rows);
}

void PER_VARIANT(fft_last)(const struct pass *pass, char *buffer, const struct rows *rows) {
    by_radix(LAST_PASS, pass, buffer, rows);
}

void PER_VARIANT(fft_last_split)(const struct pass *pass, char *buffer, const struct rows *rows) {
    by_radix(LAST_SPLIT_PASS, pass, buffer, rows);
}
