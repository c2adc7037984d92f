/* The signal kernels, vectorised along time. */
#include "signal/kernel.h"

#include <math.h>

#include "simd/complex.h"

/* Accumulators of the main block, taps that share a load, and the FMAs that two pipes with a
 * latency of four cycles hold in flight. */
enum { SUMS = VECTOR_REGISTERS == 32 ? 16 : 10, SHARED = 4, IN_FLIGHT = 8 };

/* A block of few vectors would wait for each FMA, so it deals its taps to several sets of
 * accumulators. */
INLINE int sets_for(const int vectors) {
    return vectors >= IN_FLIGHT ? 1 : 2 * vectors >= IN_FLIGHT ? 2 : SHARED;
}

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
        for (int q = 0; q < count; q++) {
            const ptrdiff_t i = (ptrdiff_t)(q % sets_for(vectors)) * vectors + j - q;
            if (j - q >= 0 && j - q < vectors)
                sum[i] = v_accumulate(sum[i], input, tap[q]);
        }
    }
}

/* Leaves the sums of adjacent outputs in the first `vectors` of `sum`. */
INLINE void sum_taps(const int vectors, const char *x, const char *w, ptrdiff_t length,
                     ptrdiff_t step, vec sum[SUMS]) {
    const int all = sets_for(vectors) * vectors;
    UNROLL
    for (int j = 0; j < all; j++)
        sum[j] = (vec){0};
    for (ptrdiff_t phase = 0; phase < VECTOR_BYTES && phase < length; phase += step) {
        ptrdiff_t at = phase;
        for (; at + (SHARED - 1) * VECTOR_BYTES < length; at += SHARED * VECTOR_BYTES)
            add_taps(SHARED, vectors, sum, x + at, w + at);
        if (at + 2 * VECTOR_BYTES < length)
            add_taps(3, vectors, sum, x + at, w + at);
        else if (at + VECTOR_BYTES < length)
            add_taps(2, vectors, sum, x + at, w + at);
        else if (at < length)
            add_taps(1, vectors, sum, x + at, w + at);
    }
    UNROLL
    for (int j = vectors; j < all; j++)
        sum[j % vectors] += sum[j];
}

INLINE void fir_block(const int vectors, const char *x, const char *w, ptrdiff_t length,
                      ptrdiff_t step, char *out, bool adds) {
    vec sum[SUMS];
    sum_taps(vectors, x, w, length, step, sum);
    UNROLL
    for (ptrdiff_t j = 0; j < vectors; j++)
        v_store(out + j * VECTOR_BYTES, adds ? v_load(out + j * VECTOR_BYTES) + sum[j] : sum[j]);
}

/* One output, vectorised along the taps. With a spacing of 2 the odd lanes are not wanted. */
static real dot(const char *x, const char *w, int64_t taps, int spacing) {
    const ptrdiff_t end = ((taps - 1) * spacing + 1) * REAL_BYTES;
    vec sum[SHARED] = {{0}};
    ptrdiff_t at = 0;
    for (; at + SHARED * VECTOR_BYTES <= end; at += SHARED * VECTOR_BYTES) {
        UNROLL
        for (ptrdiff_t j = 0; j < SHARED; j++)
            sum[j] =
                v_fma(v_load(x + at + j * VECTOR_BYTES), v_load(w + at + j * VECTOR_BYTES), sum[j]);
    }
    vec lanes = (sum[0] + sum[1]) + (sum[2] + sum[3]);
    for (; at < end; at += VECTOR_BYTES) {
        const vmask some = v_first((int)min64(LANES, (end - at) / REAL_BYTES));
        lanes = v_fma(v_load_part(x + at, some), v_load_part(w + at, some), lanes);
    }
    const piece folded = v_fold(lanes);
    real total = 0;
    for (int i = 0; i < PIECE_LANES; i += spacing)
        total += folded[i];
    return total;
}

/* Fewer outputs than a vector holds. A dot product for each wins once there are enough taps to
 * repay adding up its lanes. */
static void fir_few(const char *x, const char *w, int64_t taps, int spacing, char *out, int n,
                    bool adds) {
    if (taps > 4 * n + 8) {
        for (ptrdiff_t at = 0; at < (ptrdiff_t)n * REAL_BYTES; at += REAL_BYTES)
            store_real(out + at, (adds ? load_real(out + at) : 0) + dot(x + at, w, taps, spacing));
        return;
    }
    const ptrdiff_t step = (ptrdiff_t)spacing * REAL_BYTES;
    const vmask some = v_first(n);
    vec sum = {0};
    for (ptrdiff_t at = 0; at < taps * step; at += step)
        sum = v_fma(v_load_part(x + at, some), v_splat(load_real(w + at)), sum);
    v_store_part(out, some, adds ? v_load_part(out, some) + sum : sum);
}

static void fir(const char *x, const char *w, int64_t taps, int spacing, char *out, int64_t n,
                bool adds) {
    const ptrdiff_t step = (ptrdiff_t)spacing * REAL_BYTES, length = taps * step;
    int64_t vectors = n / LANES;
    ptrdiff_t at = 0;
    /* Streams come in powers of two, which blocks of 8 divide without a slow remainder. */
    for (; vectors >= SUMS && (SUMS % 8 == 0 || vectors > 32 || vectors % 8); vectors -= SUMS) {
        fir_block(SUMS, x + at, w, length, step, out + at, adds);
        at += SUMS * VECTOR_BYTES;
    }
    for (; vectors >= 8; vectors -= 8, at += 8 * VECTOR_BYTES)
        fir_block(8, x + at, w, length, step, out + at, adds);
    for (; vectors >= 4; vectors -= 4, at += 4 * VECTOR_BYTES)
        fir_block(4, x + at, w, length, step, out + at, adds);
    for (; vectors >= 2; vectors -= 2, at += 2 * VECTOR_BYTES)
        fir_block(2, x + at, w, length, step, out + at, adds);
    for (; vectors; vectors--, at += VECTOR_BYTES)
        fir_block(1, x + at, w, length, step, out + at, adds);
    if (n % LANES)
        fir_few(x + at, w, taps, spacing, out + at, (int)(n % LANES), adds);
}

/* The exponent alone makes a NaN infinite, so a maximum cannot lose it. */
INLINE vec level_of(vec x) { return (vec)((ivec)x & (ivec)v_splat(INFINITY)); }

INLINE vec infinite_if_zero(vec level) {
    return (vec)((ivec)level | ((level == 0) & (ivec)v_splat(INFINITY)));
}

INLINE real least_lane(vec v) {
    real least = INFINITY;
    for (int i = 0; i < LANES; i++)
        least = v[i] < least ? v[i] : least;
    return least;
}

/* A group is one lane of this many vectors, so the loop never crosses lanes. */
enum { GROUP = 16, GROUP_BYTES = GROUP * VECTOR_BYTES };

static struct levels levels(const char *x, int64_t n) {
    const ptrdiff_t end = n * REAL_BYTES;
    vec peak = {0}, least = v_splat(end < GROUP_BYTES ? 0 : INFINITY);
    ivec zeros = {0};
    for (ptrdiff_t at = 0; end < GROUP_BYTES && at < end; at += VECTOR_BYTES) {
        const vmask some = v_first((int)min64(LANES, (end - at) / REAL_BYTES));
        peak = v_max(peak, level_of(v_load_part(x + at, some)));
    }
    for (ptrdiff_t at = 0; end >= GROUP_BYTES && at < end; at += GROUP_BYTES) {
        const char *from = x + min64(at, end - GROUP_BYTES);
        vec most[4];
        UNROLL
        for (ptrdiff_t j = 0; j < GROUP; j++) {
            const vec level = level_of(v_load(from + j * VECTOR_BYTES));
            most[j % 4] = j < 4 ? level : v_max(most[j % 4], level);
        }
        const vec level = v_max(v_max(most[0], most[1]), v_max(most[2], most[3]));
        peak = v_max(peak, level);
        least = v_min(least, infinite_if_zero(level));
        zeros |= level == 0;
    }
    struct levels found = {0, least_lane(least), false};
    for (int i = 0; i < LANES; i++) {
        found.peak = peak[i] > found.peak ? peak[i] : found.peak;
        found.has_zeros |= zeros[i] != 0;
    }
    return found;
}

static double least_level(const char *x, int64_t n, int width) {
    const ptrdiff_t next = (ptrdiff_t)(width - 1) * REAL_BYTES;
    const ptrdiff_t last = n * REAL_BYTES - VECTOR_BYTES - next;
    vec least = v_splat(last < 0 ? 0 : INFINITY);
    for (ptrdiff_t at = 0; last >= 0 && at < last + VECTOR_BYTES; at += VECTOR_BYTES) {
        const char *from = x + min64(at, last);
        const vec level = v_max(level_of(v_load(from)), level_of(v_load(from + next)));
        least = v_min(least, infinite_if_zero(level));
    }
    return least_lane(least);
}

static double sampled_level(const char *x, int64_t n) {
    /* A prime period visits every column of an image. An odd step gives each group both parts of a
     * complex number, of which one may be 0. */
    enum {
        STEP_BYTES = VECTOR_BYTES + REAL_BYTES,
        SAMPLE_BYTES = 4 * STEP_BYTES,
        PERIOD_BYTES = 31 * VECTOR_BYTES
    };
    const ptrdiff_t last = n * REAL_BYTES - SAMPLE_BYTES;
    if (last < PERIOD_BYTES)
        return 0;
    vec least = v_splat(INFINITY);
    for (ptrdiff_t at = 0; at < last + PERIOD_BYTES; at += PERIOD_BYTES) {
        vec level = {0};
        UNROLL
        for (ptrdiff_t j = 0; j < SAMPLE_BYTES; j += STEP_BYTES)
            level = v_max(level, level_of(v_load(x + min64(at, last) + j)));
        least = v_min(least, level);
    }
    return least_lane(least);
}

INLINE cvec measured_product(cvec a, cvec b, vec *sum) {
    *sum += v_abs(a.re) + v_abs(a.im);
    return c_mul(a, (struct twiddle){b.re, b.im});
}

static double multiply_spectra(char *a, const char *b, int64_t n, const char *next) {
    vec sum = {0};
    for (; n >= LANES; n -= LANES, a += CVEC_BYTES, b += CVEC_BYTES, next += CVEC_BYTES) {
        for (ptrdiff_t at = 0; at < CVEC_BYTES; at += CACHE_LINE)
            prefetch_l2(next + at);
        c_store(a, measured_product(c_load(a), c_load_own(b), &sum));
    }
    if (n)
        c_store_part(a, (int)n,
                     measured_product(c_load_part(a, (int)n), c_load_part(b, (int)n), &sum));
    const piece folded = v_fold(sum);
    double total = 0;
    for (int i = 0; i < PIECE_LANES; i++)
        total += folded[i];
    return total;
}

INLINE cvec scaled(cvec a, double re, double im) {
    return (cvec){a.re * v_splat((real)re), a.im * v_splat((real)im)};
}

static void prepare_spectrum(char *a, int64_t n, double re, double im) {
    for (; n >= LANES; n -= LANES, a += CVEC_BYTES)
        c_store_own(a, scaled(c_load(a), re, im));
    if (n)
        c_store_part(a, (int)n, scaled(c_load_part(a, (int)n), re, im));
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
    .fft = &PER_VARIANT(fft),
    .fir = fir,
    .levels = levels,
    .least_level = least_level,
    .sampled_level = sampled_level,
    .multiply_spectra = multiply_spectra,
    .prepare_spectrum = prepare_spectrum,
    .multiply = multiply,
    .divide = divide,
    .horner = {horner_real, horner_complex},
};
