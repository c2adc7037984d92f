/* Forward transforms of up to 20 complex vectors, in registers.
 *
 * The including file defines `struct butterfly_io`, and `get` and `put`, which bring each input and
 * take each output. They are called as late and as early as can be, so that few registers spill. */
#ifndef MLA_FFT_BUTTERFLY_H
#define MLA_FFT_BUTTERFLY_H

#include "fft/kernel.h"
#include "simd/complex.h"

struct butterfly_io;
INLINE cvec get(struct butterfly_io *io, int index);
INLINE void put(struct butterfly_io *io, int index, cvec value);

/* cos and sin of 2 pi k / p, for k from 1 to p / 2. */
static const long double odd_roots[14][6][2] = {
    [3] = {{-0.5L, 0.86602540378443864676L}},
    [5] = {{0.30901699437494742410L, 0.95105651629515357212L},
           {-0.80901699437494742410L, 0.58778525229247312917L}},
    [7] = {{0.62348980185873353053L, 0.78183148246802980871L},
           {-0.22252093395631440429L, 0.97492791218182360702L},
           {-0.90096886790241912624L, 0.43388373911755812048L}},
    [9] = {{0.76604444311897803520L, 0.64278760968653932632L},
           {0.17364817766693034885L, 0.98480775301220805937L},
           {-0.5L, 0.86602540378443864676L},
           {-0.93969262078590838405L, 0.34202014332566873304L}},
    [11] = {{0.84125353283118116886L, 0.54064081745559758211L},
            {0.41541501300188642553L, 0.90963199535451837141L},
            {-0.14231483827328514044L, 0.98982144188093273238L},
            {-0.65486073394528506406L, 0.75574957435425828377L},
            {-0.95949297361449738989L, 0.28173255684142969771L}},
    [13] = {{0.88545602565320989590L, 0.46472317204376854566L},
            {0.56806474673115580251L, 0.82298386589365639458L},
            {0.12053668025532305335L, 0.99270887409805399280L},
            {-0.35460488704253562597L, 0.93501624268541482344L},
            {-0.74851074817110109863L, 0.66312265824079520238L},
            {-0.97094181742605202716L, 0.23931566428755776715L}}};

INLINE long double cosine(const int p, const int k) {
    return odd_roots[p][min64(k % p, p - k % p) - 1][0];
}

INLINE long double sine(const int p, const int k) {
    return odd_roots[p][min64(k % p, p - k % p) - 1][1] * (2 * (k % p) > p ? -1 : 1);
}

/* Each sum of sines has the largest as a factor, which then costs nothing in the last FMA. */
INLINE void odd_dft(const int p, cvec *x) {
    const int largest = (p + 1) / 4;
    const cvec first = x[0];
    cvec sum[7], difference[7];
    UNROLL
    for (int j = 1; 2 * j < p; j++) {
        sum[j] = c_add(x[j], x[p - j]);
        difference[j] = c_sub(x[j], x[p - j]);
        x[0] = c_add(x[0], sum[j]);
    }
    UNROLL
    for (int k = 1; 2 * k < p; k++) {
        int pivot = 1;
        UNROLL
        for (int j = 2; 2 * j < p; j++)
            if (j * k % p == largest || j * k % p == p - largest)
                pivot = j;
        cvec even = first, odd = difference[pivot];
        UNROLL
        for (int j = 1; 2 * j < p; j++) {
            even = c_add_times(even, (real)cosine(p, j * k), 0, sum[j]);
            if (j != pivot)
                odd =
                    c_add_times(odd, (real)(sine(p, j * k) / sine(p, pivot * k)), 0, difference[j]);
        }
        x[k] = c_add_times(even, (real)sine(p, pivot * k), 1, odd);
        x[p - k] = c_add_times(even, (real)-sine(p, pivot * k), 1, odd);
    }
}

/* cos(pi f / 8) and tan(pi f / 8), for f from -1 to 2. */
static const long double sixteenths[4][2] = {{0.92387953251128675613L, -0.41421356237309504880L},
                                             {1, 0},
                                             {0.92387953251128675613L, 0.41421356237309504880L},
                                             {0.70710678118654752440L, 1}};

/* The transform of x[j] * exp(-2 pi i j e / 16). A twiddle is (-i)^q cos (1 - i tan), and the
 * cosines go into the additions, as FMAs. */
INLINE void twiddled_dft_4(cvec *x, const int e) {
    long double cosines[4];
    int quarters[4];
    UNROLL
    for (int j = 1; j < 4; j++) {
        const int f = (j * e + 1) % 4;
        if (f != 1)
            x[j] = c_add_times(x[j], (real)sixteenths[f][1], 1, x[j]);
        cosines[j] = sixteenths[f][0];
        quarters[j] = (j * e + 1) / 4;
    }
    const real one = (real)cosines[1], two = (real)cosines[2],
               three = (real)(cosines[3] / cosines[1]);
    const cvec a = c_add_times(x[0], two, quarters[2], x[2]),
               b = c_add_times(x[0], -two, quarters[2], x[2]);
    const cvec c = c_add_times(x[1], three, quarters[3] - quarters[1], x[3]);
    const cvec d = c_add_times(x[1], -three, quarters[3] - quarters[1], x[3]);
    x[0] = c_add_times(a, one, quarters[1], c);
    x[1] = c_add_times(b, one, quarters[1] + 1, d);
    x[2] = c_add_times(a, -one, quarters[1], c);
    x[3] = c_add_times(b, -one, quarters[1] + 1, d);
}

INLINE void small_dft(const int n, cvec *x) {
    if (n == 2) {
        const cvec sum = c_add(x[0], x[1]);
        x[1] = c_sub(x[0], x[1]);
        x[0] = sum;
    } else if (n == 4) {
        twiddled_dft_4(x, 0);
    } else if (n > 1) {
        odd_dft(n, x);
    }
}

/* A radix of a * b is b transforms of length a, and then a of length b. Coprime factors need no
 * twiddles between: `unit`, which is 1 modulo a and 0 modulo b, then places the outputs. */
INLINE void butterfly(const int radix, struct butterfly_io *io) {
    static const struct {
        int a, unit;
    } splits[LARGEST_FAST_RADIX + 1] = {
        [6] = {3, 4},  [8] = {2, 0},  [9] = {3, 0},  [10] = {5, 6}, [12] = {3, 4},
        [14] = {2, 7}, [15] = {5, 6}, [16] = {4, 0}, [20] = {5, 16}};
    const int a = splits[radix].a ? splits[radix].a : 1, b = radix / a, unit = splits[radix].unit;
    cvec grid[5][13];
    UNROLL
    for (int i = 0; i < b; i++) {
        cvec x[5];
        UNROLL
        for (int j = 0; j < a; j++)
            x[j] = get(io, unit ? (j * b + i * a) % radix : j * b + i);
        small_dft(a, x);
        UNROLL
        for (int k = 0; k < a; k++)
            grid[k][i] = x[k];
    }
    UNROLL
    for (int k = 0; k < a; k++) {
        cvec *x = grid[k];
        UNROLL
        for (int i = 1; i < 3; i++)
            if (radix == 9 && k)
                x[i] = c_mul(x[i], (struct twiddle){v_splat((real)cosine(9, i * k)),
                                                    v_splat((real)-sine(9, i * k))});
        if (radix == 8 || radix == 16)
            twiddled_dft_4(x, k * 16 / radix);
        else
            small_dft(b, x);
        UNROLL
        for (int q = 0; q < b; q++)
            put(io, unit ? (k * unit + q * (radix + 1 - unit)) % radix : k + a * q, x[q]);
    }
}

/* These rows are a fixed distance apart. Left alone, the compiler would keep a pointer for each,
 * and spill them; a pointer for each four is all that x86's addressing needs. */
struct row_pointers {
    char *base[LARGEST_FAST_RADIX / 4];
    ptrdiff_t step, wrap; /* the second is added to row 0 */
};

INLINE struct row_pointers rows_at(const int radix, char *base, ptrdiff_t step, ptrdiff_t wrap) {
    struct row_pointers rows = {.step = step, .wrap = wrap};
    UNROLL
    for (int i = 0; 4 * i < radix; i++, base += 4 * step) {
        __asm__("" : "+r"(base));
        rows.base[i] = base;
    }
    return rows;
}

INLINE char *row_at(const struct row_pointers *rows, const int index) {
    return rows->base[index / 4] + (index ? index % 4 * rows->step : rows->wrap);
}

#endif
