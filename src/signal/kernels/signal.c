/* The signal kernels, vectorised along time. */
#include "signal/kernel.h"

#include "simd/complex.h"

enum { SUMS = VECTOR_REGISTERS == 32 ? 16 : 10, SHARED = 4 };

/* Taps that are a vector apart meet the same vectors of input, so `count` of them share each load.
 * Most of those loads are unaligned, and one for each FMA would halve the speed. */
INLINE void add_taps(const int count, const int vectors, vec *sum, const char *x, const char *w) {
    vec tap[SHARED];
    UNROLL
    for (ptrdiff_t q = 0; q < count; q++)
        tap[q] = v_splat(load_real(w + q * VECTOR_BYTES));
    UNROLL
    for (ptrdiff_t j = 0; j < vectors + count - 1; j++) {
        const vec input = v_load(x + j * VECTOR_BYTES);
        UNROLL
        for (int q = 0; q < count; q++)
            if (j - q >= 0 && j - q < vectors)
                sum[j - q] = v_accumulate(sum[j - q], input, tap[q]);
    }
}

INLINE void fir_block(const int vectors, const char *x, const char *w, ptrdiff_t length,
                      ptrdiff_t step, char *out, bool adds) {
    vec sum[SUMS];
    UNROLL
    for (int j = 0; j < vectors; j++)
        sum[j] = (vec){0};
    for (ptrdiff_t phase = 0; phase < VECTOR_BYTES && phase < length; phase += step) {
        ptrdiff_t at = phase;
        for (; at + (SHARED - 1) * VECTOR_BYTES < length; at += SHARED * VECTOR_BYTES)
            add_taps(SHARED, vectors, sum, x + at, w + at);
        if (at + VECTOR_BYTES < length) {
            add_taps(2, vectors, sum, x + at, w + at);
            at += 2 * VECTOR_BYTES;
        }
        if (at < length)
            add_taps(1, vectors, sum, x + at, w + at);
    }
    UNROLL
    for (ptrdiff_t j = 0; j < vectors; j++)
        v_store(out + j * VECTOR_BYTES, adds ? v_load(out + j * VECTOR_BYTES) + sum[j] : sum[j]);
}

static void fir(const char *x, const char *w, int64_t taps, int spacing, char *out, int64_t n,
                bool adds) {
    const ptrdiff_t step = (ptrdiff_t)spacing * REAL_BYTES, length = taps * step,
                    end = n * REAL_BYTES;
    ptrdiff_t at = 0;
    for (; at + SUMS * VECTOR_BYTES <= end; at += SUMS * VECTOR_BYTES)
        fir_block(SUMS, x + at, w, length, step, out + at, adds);
    for (; at + 4 * VECTOR_BYTES <= end; at += 4 * VECTOR_BYTES)
        fir_block(4, x + at, w, length, step, out + at, adds);
    for (; at + VECTOR_BYTES <= end; at += VECTOR_BYTES)
        fir_block(1, x + at, w, length, step, out + at, adds);
    if (at == end)
        return;
    const vmask rest = v_first((int)((end - at) / REAL_BYTES));
    vec sum = {0};
    for (ptrdiff_t t = 0; t < length; t += step)
        sum = v_fma(v_load_part(x + at + t, rest), v_splat(load_real(w + t)), sum);
    v_store_part(out + at, rest, adds ? v_load_part(out + at, rest) + sum : sum);
}

static void multiply(const char *a, const char *b, char *out, int64_t n, bool adds) {
    const ptrdiff_t end = n * REAL_BYTES;
    ptrdiff_t at = 0;
    for (; at + VECTOR_BYTES <= end; at += VECTOR_BYTES) {
        const vec x = v_load(a + at), y = v_load(b + at);
        v_store(out + at, adds ? v_fma(x, y, v_load(out + at)) : x * y);
    }
    if (at == end)
        return;
    const vmask rest = v_first((int)((end - at) / REAL_BYTES));
    const vec x = v_load_part(a + at, rest), y = v_load_part(b + at, rest);
    v_store_part(out + at, rest, adds ? v_fma(x, y, v_load_part(out + at, rest)) : x * y);
}

static void divide(char *a, const char *b, double least, int64_t n) {
    for (ptrdiff_t at = 0; at < n * REAL_BYTES; at += VECTOR_BYTES) {
        const vec divisor = v_load(b + at);
        const ivec vanishes = divisor <= v_splat((real)least);
        v_store(a + at, v_select(vanishes, (vec){0},
                                 v_load(a + at) / v_select(vanishes, v_splat(1), divisor)));
    }
}

/* Enough chains to hide the latency of an FMA. A complex one is two vectors. */
enum { CHAINS = VECTOR_REGISTERS == 32 ? 12 : 6 };

INLINE void horner_block(const bool is_complex, const char *c, ptrdiff_t step, int64_t count,
                         const char *x, char *out) {
    cvec point[CHAINS / 2], value[CHAINS / 2];
    const ptrdiff_t imaginary = is_complex ? REAL_BYTES : 0;
    UNROLL
    for (ptrdiff_t j = 0; j < CHAINS / 2; j++) {
        point[j] = is_complex ? c_load(x + j * CVEC_BYTES) : c_load_own(x + j * CVEC_BYTES);
        value[j] = (cvec){v_splat(load_real(c)), v_splat(load_real(c + imaginary))};
    }
    while (--count) {
        c += step;
        const vec re = v_splat(load_real(c)), im = v_splat(load_real(c + imaginary));
        UNROLL
        for (int j = 0; j < CHAINS / 2; j++) {
            const cvec v = value[j], p = point[j];
            value[j] = is_complex ? (cvec){v_fma(v.re, p.re, v_fma(-v.im, p.im, re)),
                                           v_fma(v.im, p.re, v_fma(v.re, p.im, im))}
                                  : (cvec){v_fma(v.re, p.re, re), v_fma(v.im, p.im, re)};
        }
    }
    UNROLL
    for (ptrdiff_t j = 0; j < CHAINS / 2; j++)
        (is_complex ? c_store : c_store_own)(out + j * CVEC_BYTES, value[j]);
}

INLINE void horner(const bool is_complex, const char *c, ptrdiff_t step, int64_t count,
                   const char *x, char *out, int64_t n) {
    enum { BLOCK = CHAINS * VECTOR_BYTES };
    char padded[BLOCK];
    for (ptrdiff_t at = 0, end = n * REAL_BYTES; at < end; at += BLOCK) {
        const bool whole = at + BLOCK <= end;
        if (!whole)
            memcpy(memset(padded, 0, BLOCK), x + at, end - at);
        horner_block(is_complex, c, step, count, whole ? x + at : padded,
                     whole ? out + at : padded);
        if (!whole)
            memcpy(out + at, padded, end - at);
    }
}

static void horner_real(const char *c, ptrdiff_t step, int64_t count, const char *x, char *out,
                        int64_t n) {
    horner(false, c, step, count, x, out, n);
}

static void horner_complex(const char *c, ptrdiff_t step, int64_t count, const char *x, char *out,
                           int64_t n) {
    horner(true, c, step, count, x, out, n);
}

extern const struct fft_kernel PER_VARIANT(fft);

const struct signal_kernel PER_VARIANT(signal) = {
    &PER_VARIANT(fft), fir, multiply, divide, {horner_real, horner_complex}};
