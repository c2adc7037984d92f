/* A complex transform of any length: directly, or as a convolution of a length that factors. */
#include <math.h>

#include "fft/lanes.h"
#include "fft/line.h"
#include "fft/table.h"

/* These costs are for each vector of reals that a step writes. A line is permuted one element at a
 * time, and lanes a vector at a time. */
static const double multiply_cost = 7, permute_element_cost = 2.5, permute_vector_cost = 4;

/* Rader's and Bluestein's algorithms call three steps beside their two transforms. */
enum { EXTRA_STEPS_COST = 100 };

/* Butterflies of the fast radices cost less than this for each real and level, and always win. */
enum { FAST_LEVEL_COST = 8 };

static double permute_cost(const struct builder *b) {
    return b->program->form == LINE ? permute_element_cost * b->kernel->lanes : permute_vector_cost;
}

double mla_direct_cost(const struct builder *b, int64_t n) {
    if (b->program->form == LINE)
        return mla_line_fft_cost(b, n);
    return weight_of(b->kernel) * (double)n * mla_lane_fft_cost(b, b->kernel, n);
}

void mla_add_direct(struct builder *b, int64_t n, int sign, double scale) {
    b->program->method = "mixed radix";
    (b->program->form == LINE ? mla_add_line_fft : mla_add_lane_fft)(b, n, sign, scale);
}

/* The sequence that the input is convolved with. It is kept in doubles, and only while planning. */
struct filter {
    struct fft_storage storage;
    struct builder builder;
    struct program program;
    struct table table;
};

static bool open_filter(struct builder *b, struct filter *f, int64_t m, int64_t order) {
    f->storage = (struct fft_storage){b->context->allocator, NULL, 0};
    f->builder = (struct builder){.context = b->context,
                                  .storage = b->storage ? &f->storage : NULL,
                                  .status = b->status,
                                  .kernel = mla_next_fft_kernel(b->context, MULACC_F64, NULL),
                                  .program = &f->program};
    f->program = (struct program){.form = LINE};
    return mla_table_open(&f->builder, &f->table, m, order);
}

/* Returns its spectrum, or NULL. That lasts until close_filter. */
static struct number *transform_filter(struct filter *f) {
    struct program *p = &f->program;
    mla_table_close(&f->table, NULL);
    if (!f->table.data)
        return NULL;
    mla_add_direct(&f->builder, f->table.count, -1, 1);
    mla_assign_buffers(p, 2 * f->table.count, 2 * f->table.count);
    char *scratch = mla_fft_allocate(&f->builder, p->buffer_bytes[0] + p->local_bytes);
    if (!scratch)
        return NULL;
    run_program(p, (char *[]){scratch, NULL, f->table.data, f->table.data}, NULL,
                scratch + p->buffer_bytes[0]);
    return (struct number *)f->table.data;
}

static void close_filter(struct builder *b, struct filter *f) {
    b->status = b->status ? b->status : f->builder.status;
    mla_fft_release(f->storage);
}

/* Appends two transforms with `multiply` between. Unless the second is the inverse, the convolution
 * comes out backwards. */
static void add_convolution(struct builder *b, int64_t m, step_function *multiply,
                            const char *spectrum, double scale, bool inverse) {
    mla_add_direct(b, m, -1, 1);
    struct step *step = mla_add_step(b, multiply, 2 * m, true, multiply_cost);
    step->n = step->m = m;
    step->table = spectrum;
    step->scale = scale;
    mla_add_direct(b, m, inverse ? 1 : -1, scale);
}

static double convolution_cost(const struct builder *b, int64_t m) {
    const int lanes = b->program->form == LINE ? b->kernel->lanes : 1;
    return 2 * mla_direct_cost(b, m) + multiply_cost * weight_of(b->kernel) * 2 * (double)m / lanes;
}

/* ---- Bluestein: j k = (j^2 + k^2 - (k - j)^2) / 2, so the sum is a convolution with a chirp ----
 */

/* Tries a power of two times each of a few smooth odd numbers, up to three times n. */
static int64_t bluestein_length(const struct builder *b, int64_t n, double *cost) {
    static const int odd_parts[] = {1, 3, 5, 7, 9, 15, 25, 27, 45, 75, 135};
    int64_t best = 0;
    *cost = INFINITY;
    for (int i = 0; i < COUNT(odd_parts); i++) {
        int64_t m = 4 * (int64_t)odd_parts[i];
        while (m < 2 * n - 2) /* the chirp is the same at n - 1 and 1 - n */
            m *= 2;
        const double own = i && m > 3 * n ? INFINITY : convolution_cost(b, m);
        if (own < *cost) {
            *cost = own;
            best = m;
        }
    }
    return best;
}

static int64_t square_modulo(int64_t j, int64_t modulus) {
    return j >> 31 ? (int64_t)((unsigned __int128)j * j % modulus) : j * j % modulus;
}

/* The filter is even, so its spectrum is too, and averaging the halves lessens the error. */
static const char *chirp_spectrum(struct builder *b, int64_t n, int64_t m, int sign) {
    struct filter f;
    if (open_filter(b, &f, m, 2 * n))
        for (int64_t j = 0; j < m; j++) {
            const int64_t distance = min64(j, m - j);
            mla_table_add(&f.table, distance < n
                                        ? mla_root(&f.table, sign * square_modulo(distance, 2 * n))
                                        : (struct number){0, 0});
        }
    const struct number *s = transform_filter(&f);
    struct table t = {0};
    if (s && mla_table_open(b, &t, m, 0))
        for (int64_t k = 0; k < m; k++) {
            const struct number mirror = s[k ? m - k : 0];
            mla_table_add(&t, (struct number){(s[k].re + mirror.re) / (2 * (double)m),
                                              (s[k].im + mirror.im) / (2 * (double)m)});
        }
    close_filter(b, &f);
    return mla_table_close(&t, if_line(b));
}

static void add_bluestein(struct builder *b, int64_t n, int64_t m, int sign, double scale) {
    struct table t;
    if (mla_table_open(b, &t, n, 2 * n))
        for (int64_t j = 0; j < n; j++)
            add_root(&t, -sign * square_modulo(j, 2 * n));
    const char *chirp = mla_table_close(&t, if_line(b));
    for (int end = 0; end < 2; end++) {
        const int64_t length = end ? n : m;
        struct step *step = mla_add_step(b, steps_of(b)->multiply, 2 * length, true, multiply_cost);
        step->n = n;
        step->m = length;
        step->table = chirp;
        if (!end)
            add_convolution(b, m, steps_of(b)->multiply, chirp_spectrum(b, n, m, sign), scale,
                            true);
    }
    b->program->method = "Bluestein";
}

/* ---- Rader: modulo a prime, the indices from 1 on are the powers of one of them ---- */

static int64_t power_modulo(int64_t base, int64_t exponent, int64_t modulus) {
    int64_t result = 1;
    for (; exponent; exponent /= 2, base = base * base % modulus)
        result = exponent % 2 ? result * base % modulus : result;
    return result;
}

static bool is_prime(int64_t n) {
    for (int64_t d = 2; d * d <= n; d++)
        if (n % d == 0)
            return false;
    return n > 1;
}

/* Returns a primitive root of the prime n. No factor of n - 1 may exceed LARGEST_RADIX. */
static int64_t generator_of(int64_t n) {
    for (int64_t g = 2;; g++) {
        bool generates = true;
        for (int factor = 2; generates && factor <= LARGEST_RADIX; factor++)
            generates = (n - 1) % factor || power_modulo(g, (n - 1) / factor, n) != 1;
        if (generates)
            return g;
    }
}

/* The spectrum's elements are Gauss sums, whose known magnitude takes out half of the error. */
static const char *rader_spectrum(struct builder *b, int64_t n, const int32_t *power, int sign) {
    const int64_t m = n - 1;
    struct filter f;
    if (open_filter(b, &f, m, n))
        for (int64_t q = 0; q < m; q++)
            add_root(&f.table, -sign * (int64_t)power[q ? m - q : 0]);
    const struct number *s = transform_filter(&f);
    struct table t = {0};
    if (s && mla_table_open(b, &t, m, 0)) {
        mla_table_add(&t, (struct number){-1 / (double)m, 0});
        for (int64_t k = 1; k < m; k++) {
            const double excess =
                (fma(s[k].re, s[k].re, fma(s[k].im, s[k].im, -(double)n))) / (2 * (double)n);
            mla_table_add(&t, (struct number){(s[k].re - s[k].re * excess) / (double)m,
                                              (s[k].im - s[k].im * excess) / (double)m});
        }
    }
    close_filter(b, &f);
    return mla_table_close(&t, if_line(b));
}

static void add_rader(struct builder *b, int64_t n, int sign, double scale) {
    const int64_t m = n - 1;
    int32_t *power = mla_fft_allocate(b, 2 * m * (int64_t)sizeof *power);
    int32_t *logarithm = power ? power + m : NULL;
    const int64_t g = power ? generator_of(n) : 0;
    for (int64_t q = 0, value = 1; power && q < m; q++, value = value * g % n) {
        power[q] = (int32_t)value;
        logarithm[value - 1] = (int32_t)q;
    }
    struct step *step = mla_add_step(b, steps_of(b)->rader_in, 2 * m, false, permute_cost(b));
    step->n = m;
    step->table = power;
    add_convolution(b, m, steps_of(b)->rader_multiply,
                    power ? rader_spectrum(b, n, power, sign) : NULL, scale, false);
    step = mla_add_step(b, steps_of(b)->rader_out, 2 * n, false, permute_cost(b));
    step->n = m;
    step->table = logarithm;
    b->program->method = "Rader";
    b->program->carries = true;
}

void mla_add_complex(struct builder *b, int64_t n, int sign, double scale) {
    const double reals =
        2 * weight_of(b->kernel) * (double)n / (b->program->form == LINE ? b->kernel->lanes : 1);
    const double direct = mla_direct_cost(b, n);
    double rader = INFINITY, bluestein = INFINITY;
    int64_t m = 0;
    if (n > LARGEST_FAST_RADIX && direct > reals * FAST_LEVEL_COST * log2((double)n)) {
        m = bluestein_length(b, n, &bluestein);
        bluestein += EXTRA_STEPS_COST + 2 * multiply_cost * reals;
        if (n <= INT32_MAX && is_prime(n))
            rader = EXTRA_STEPS_COST + convolution_cost(b, n - 1) + 2 * permute_cost(b) * reals;
    }
    if (direct <= rader && direct <= bluestein)
        mla_add_direct(b, n, sign, scale);
    else if (rader <= bluestein)
        add_rader(b, n, sign, scale);
    else
        add_bluestein(b, n, m, sign, scale);
}
