/* The passes of the fast radices. */
#include "fft/kernels/pass_loops.h"

INLINE void transform(int radix, const char *roots, struct butterfly_io *io) {
    (void)roots;
    butterfly(radix, io);
}

INLINE void by_radix(const enum pass_kind kind, const struct pass *pass, char *buffer,
                     const struct walk *walk, char *rows, int64_t width) {
    switch (pass->radix) {
    case 1:
        pass_loops(kind, 1, 1, pass, buffer, walk, rows, width);
        break;
    case 2:
        pass_loops(kind, 2, 2, pass, buffer, walk, rows, width);
        break;
    case 3:
        pass_loops(kind, 3, 3, pass, buffer, walk, rows, width);
        break;
    case 4:
        pass_loops(kind, 4, 4, pass, buffer, walk, rows, width);
        break;
    case 5:
        pass_loops(kind, 5, 5, pass, buffer, walk, rows, width);
        break;
    case 6:
        pass_loops(kind, 6, 6, pass, buffer, walk, rows, width);
        break;
    case 7:
        pass_loops(kind, 7, 7, pass, buffer, walk, rows, width);
        break;
    case 8:
        pass_loops(kind, 8, 8, pass, buffer, walk, rows, width);
        break;
    case 9:
        pass_loops(kind, 9, 9, pass, buffer, walk, rows, width);
        break;
    case 10:
        pass_loops(kind, 10, 10, pass, buffer, walk, rows, width);
        break;
    case 11:
        pass_loops(kind, 11, 11, pass, buffer, walk, rows, width);
        break;
    case 12:
        pass_loops(kind, 12, 12, pass, buffer, walk, rows, width);
        break;
    case 13:
        pass_loops(kind, 13, 13, pass, buffer, walk, rows, width);
        break;
    case 14:
        pass_loops(kind, 14, 14, pass, buffer, walk, rows, width);
        break;
    case 15:
        pass_loops(kind, 15, 15, pass, buffer, walk, rows, width);
        break;
    case 16:
        pass_loops(kind, 16, 16, pass, buffer, walk, rows, width);
        break;
    default:
        ASSUME(pass->radix == 20);
        pass_loops(kind, 20, 20, pass, buffer, walk, rows, width);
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
