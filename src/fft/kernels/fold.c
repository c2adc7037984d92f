/* Between the spectrum of n complex numbers and that of the 2n reals that they hold. Element k is
 * made from k and n - k, and both directions differ only in their twiddles and at k = 0. */
#include "fft/kernels/parts.h"

struct pair {
    cvec low, high;
};

INLINE struct pair combine(struct pair x, struct twiddle twiddle) {
    const cvec mirror = c_conjugate(x.high);
    const cvec even = c_add(x.low, mirror), odd = c_mul(c_sub(x.low, mirror), twiddle);
    return (struct pair){c_add(even, odd), c_conjugate_of_difference(even, odd)};
}

/* The vector of elements from k up, with those from n - k down. */
INLINE struct pair load_pair(const char *in, int64_t n, int64_t k, const char *twiddles) {
    const cvec high = c_reverse(c_load(in + (n - k - CLANES + 1) * COMPLEX_BYTES));
    return combine((struct pair){c_load(in + k * COMPLEX_BYTES), high}, c_twiddles(twiddles));
}

INLINE void store_pair(char *out, int64_t n, int64_t k, struct pair x) {
    c_store(out + (n - k - CLANES + 1) * COMPLEX_BYTES, c_reverse(x.high));
    c_store(out + k * COMPLEX_BYTES, x.low);
}

/* Needs n / 2 >= CLANES. The last vector overlaps the one before, so it is read first. */
static void combine_line(const struct step *step, const struct step_memory *at,
                         struct range units) {
    const int64_t n = step->n, half = n / 2, vectors = div_up(half, CLANES);
    const struct range share = share_of(step, units, half);
    const char *const in = at->in, *const table = step->table;
    char *const out = at->out;
    const int64_t last = min64(share.end, half) - CLANES + 1;
    const struct pair tail = load_pair(
        in, n, last, table + (share.end == half ? vectors - 1 : last / CLANES) * CVEC_BYTES);
    const char *twiddles = table + share.begin * COMPLEX_BYTES;
    for (int64_t k = share.begin + 1; k < last; k += CLANES, twiddles += CVEC_BYTES)
        store_pair(out, n, k, load_pair(in, n, k, twiddles));
    store_pair(out, n, last, tail);
}

void PER_VARIANT(fft_unfold_line)(const struct step *step, const struct step_memory *at,
                                  struct range units) {
    combine_line(step, at, units);
    if (units.begin)
        return;
    const real re = load_real(at->in), im = load_real(at->in + REAL_BYTES);
    char *const top = at->out + step->n * COMPLEX_BYTES;
    store_real(at->out, 2 * (re + im));
    store_real(at->out + REAL_BYTES, 0);
    store_real(top, 2 * (re - im));
    store_real(top + REAL_BYTES, 0);
}

void PER_VARIANT(fft_fold_line)(const struct step *step, const struct step_memory *at,
                                struct range units) {
    if (!units.begin) {
        const real bottom = load_real(at->in), top = load_real(at->in + step->n * COMPLEX_BYTES);
        store_real(at->out, bottom + top);
        store_real(at->out + REAL_BYTES, bottom - top);
    }
    combine_line(step, at, units);
}

#ifndef PAIRED
static void combine_lanes(const struct step *step, const struct step_memory *at) {
    const char *twiddle = step->table, *const in = at->in;
    char *const out = at->out;
    for (ptrdiff_t low = CVEC_BYTES, high = (step->n - 1) * CVEC_BYTES; low <= high;
         low += CVEC_BYTES, high -= CVEC_BYTES, twiddle += COMPLEX_BYTES) {
        const struct pair x =
            combine((struct pair){c_load_own(in + low), c_load_own(in + high)}, c_twiddle(twiddle));
        c_store_own(out + high, x.high);
        c_store_own(out + low, x.low);
    }
}

void PER_VARIANT(fft_unfold_lanes)(const struct step *step, const struct step_memory *at,
                                   struct range units) {
    (void)units;
    const cvec x = c_load_own(at->in);
    c_store_own(at->out, (cvec){2 * (x.re + x.im), {0}});
    c_store_own(at->out + step->n * CVEC_BYTES, (cvec){2 * (x.re - x.im), {0}});
    combine_lanes(step, at);
}

void PER_VARIANT(fft_fold_lanes)(const struct step *step, const struct step_memory *at,
                                 struct range units) {
    (void)units;
    const vec bottom = v_load(at->in), top = v_load(at->in + step->n * CVEC_BYTES);
    c_store_own(at->out, (cvec){bottom + top, bottom - top});
    combine_lanes(step, at);
}
#endif
