/* Making plane rotations. In long double, no square of a double can overflow or vanish. */
#include <tgmath.h>

#include "linalg/linalg.h"

#if PARTS == 2
void PER_TYPE(make_rotation)(scalar *a, scalar *b, real *c, scalar *s) {
    const long double complex f = *a, g = *b;
    const long double size = fabs(f), length = hypot(size, fabs(g));
    if (*b == 0) {
        *c = 1;
        *s = 0;
        return;
    }
    const long double complex direction = size == 0 ? 1 : f / size;
    *c = (real)(size / length);
    *s = (scalar)(direction * conj(g) / length);
    *a = (scalar)(direction * length);
}
#else
/* `b` becomes the one number from which c and s can be recovered. */
void PER_TYPE(make_rotation)(scalar *a, scalar *b, real *c, scalar *s) {
    if (*b == 0 || *a == 0) {
        const bool turns = *b != 0;
        *a = turns ? *b : *a;
        *c = !turns;
        *b = *s = turns;
        return;
    }
    const long double f = *a, g = *b;
    const bool mostly_a = fabs(f) > fabs(g);
    const long double length = copysign(sqrt(f * f + g * g), mostly_a ? f : g);
    *c = (real)(f / length);
    *s = (real)(g / length);
    *a = (real)length;
    *b = mostly_a ? *s : *c != 0 ? 1 / *c : 1;
}

/* Keeps a weight within 2^24 of 1, by moving powers of two into a row of H. Says whether it did. */
static bool rebalance(real *weight, real *first, real *second, real *x) {
    bool moved = false;
    while (*weight != 0 && isfinite(*weight) &&
           (fabs(*weight) <= 0x1p-24F || fabs(*weight) >= 0x1p24F)) {
        const real factor = fabs(*weight) < 1 ? 0x1p-12F : 0x1p12F;
        *weight /= factor * factor;
        *first *= factor;
        *second *= factor;
        *x *= factor;
        moved = true;
    }
    return moved;
}

/* param is a flag and then H by columns. The flag says which entries are stored: -1 all, 0 those
 * off the diagonal, 1 those on it, and -2 none, for the identity. */
void PER_TYPE(make_modified_rotation)(real *d1, real *d2, real *x1, real y1, real param[5]) {
    const real p1 = *d1 * *x1, p2 = *d2 * y1, q1 = p1 * *x1, q2 = p2 * y1;
    if (*d1 >= 0 && p2 == 0) {
        param[0] = -2;
        return;
    }
    const bool keeps = fabs(q1) > fabs(q2);
    const real slope = keeps ? p2 / p1 : p1 / p2, ratio = keeps ? y1 / *x1 : *x1 / y1;
    const real u = 1 + slope * ratio;
    if (*d1 < 0 || (keeps ? !(u > 0) : q2 < 0)) {
        memcpy(param, (real[5]){-1}, sizeof(real[5]));
        *d1 = *d2 = *x1 = 0;
        return;
    }
    real h[4] = {keeps ? 1 : slope, keeps ? -ratio : -1, keeps ? slope : 1, keeps ? 1 : ratio},
         unused = 0;
    const real first = (keeps ? *d1 : *d2) / u;
    *d2 = (keeps ? *d2 : *d1) / u;
    *d1 = first;
    *x1 = (keeps ? *x1 : y1) * u;
    bool whole = rebalance(d1, &h[0], &h[2], x1);
    whole |= rebalance(d2, &h[1], &h[3], &unused);
    param[0] = whole ? -1 : (real)!keeps;
    for (int i = 0; i < 4; i++)
        if (whole || keeps == (i == 1 || i == 2))
            param[i + 1] = h[i];
}
#endif
