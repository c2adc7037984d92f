/* Finds the samples that an FFT must not meet.
 *
 * Its error at every output follows the largest inputs, so a sample that towers over the others
 * ruins outputs that do not depend on it. A wide range alone proves nothing, as windows, pulses and
 * decays all taper to tiny values that nobody needs exactly. So an outlier either rises abruptly,
 * or is also large in absolute terms. */
#include <math.h>

#include "signal/problem.h"

/* The ratio of magnitudes that costs the smaller about half of its digits. */
static double harmful_ratio(int bytes) { return bytes == 4 ? 0x1p12 : 0x1p20; }

/* 16-bit samples stay below this in f32, and 24-bit ones in f64. */
double mla_huge_magnitude(int bytes) { return 16 * harmful_ratio(bytes); }

/* The quick tests look at groups of reals, and miss a stretch of small samples that is shorter than
 * a few groups. From this magnitude on, that could ruin too much. */
static double magnitude_for_care(int bytes) { return 16 * mla_huge_magnitude(bytes); }

/* Zeros have no scale to compare with. Beside them, samples are outliers beyond any 32-bit one. So
 * are they beside a single sample that is this much smaller, which is no longer chance. */
static const double huge_beside_zeros = 0x1p32;

/* A level is the largest of RUN successive reals that are not 0. One small value is chance, but
 * four together are not. Up to FEW reals are judged singly, as their direct sums cost little. */
enum { RUN = 4, FEW = 32 };

struct scan {
    double ratio, peak;
    double level, previous, least;
    int run, count;
    int64_t zeros, most_zeros; /* in a row */
    bool jumps;
};

/* The far tail of a Gaussian jumps too, so a jump counts only within this factor of the peak. */
enum { NEAR_PEAK = 16 };

static void end_run(struct scan *s) {
    const double high = s->level > s->previous ? s->level : s->previous;
    const double low = s->level > s->previous ? s->previous : s->level;
    s->jumps |= low > 0 && high / s->ratio >= low && high >= s->peak / NEAR_PEAK;
    s->least = s->level < s->least ? s->level : s->least;
    s->previous = s->level;
    s->level = s->count = 0;
}

INLINE void scan_reals(struct scan *scan, const char *x, int64_t n, const int bytes) {
    struct scan s = *scan; /* which can then stay in registers */
    for (int64_t i = 0; i < n; i++) {
        const double magnitude = fabs(get_real(x + i * bytes, bytes));
        if (magnitude == 0) {
            s.most_zeros = max64(s.most_zeros, ++s.zeros);
            continue;
        }
        s.zeros = 0;
        s.level = magnitude > s.level ? magnitude : s.level;
        if (++s.count == s.run)
            end_run(&s);
    }
    *scan = s;
}

static void scan_span(struct scan *scan, const char *x, int64_t n, int bytes) {
    if (bytes == 4)
        scan_reals(scan, x, n, 4);
    else
        scan_reals(scan, x, n, 8);
}

/* Below the huge magnitudes only jumps count, and none lies inside a strip that is far below the
 * peak. Most of a long taper is such strips, of which the ends are enough. */
static void scan_row(const struct signal_kernel *kernel, struct scan *scan, const char *x,
                     int64_t n) {
    enum { STRIP = 512, END = 4 * RUN };
    const int bytes = kernel->fft->bytes;
    for (; n >= STRIP && scan->peak < mla_huge_magnitude(bytes); n -= STRIP) {
        const struct levels strip = kernel->levels(x, STRIP);
        const bool is_quiet = !strip.has_zeros && strip.peak < scan->peak / NEAR_PEAK;
        if (strip.peak > 0)
            scan_span(scan, x, is_quiet ? END : STRIP, bytes);
        x += (ptrdiff_t)STRIP * bytes;
        if (is_quiet) {
            scan->previous = scan->level = scan->count = 0;
            scan_span(scan, x - (ptrdiff_t)END * bytes, END, bytes);
        }
    }
    scan_span(scan, x, n, bytes);
}

static void scan_box(const struct signal_problem *p, struct samples samples, struct scan *scan) {
    const int outer = samples.rank - 1;
    const int64_t n = reals_in(p, samples.box[outer].end - samples.box[outer].begin);
    int64_t index[MULACC_MAX_RANK];
    int64_t count = 1;
    for (int a = 0; a <= outer; a++) {
        index[a] = samples.box[a].begin;
        count *= samples.box[a].end - index[a];
    }
    scan->run = reals_in(p, count) > FEW ? RUN : 1;
    do {
        int64_t at = 0;
        for (int a = 0; a <= outer; a++)
            at = at * samples.length[a] + index[a];
        scan_row(p->kernel, scan, samples.data + at * p->bytes, n);
    } while (next_position(index, samples.box, outer));

    /* The last few reals join the run before them. */
    scan->level = fmax(scan->level, scan->previous);
    if (scan->level > 0)
        end_run(scan);
}

bool mla_is_plainly_even(const struct signal_problem *p, const char *data, int64_t count,
                         double bound) {
    const int bytes = p->kernel->fft->bytes;
    return isless(bound, magnitude_for_care(bytes)) &&
           bound / harmful_ratio(bytes) < p->kernel->sampled_level(data, reals_in(p, count));
}

/* A lower bound on the levels that a scan would find, but for chance. The ends get a closer look,
 * since a block may hold only the last few small samples before a step. */
static double rough_least(const struct signal_kernel *kernel, const char *x, int64_t n,
                          struct levels levels) {
    enum { END = 32 };
    const int bytes = kernel->fft->bytes;
    if (n < END || levels.peak >= magnitude_for_care(bytes))
        return kernel->least_level(x, n, 2);
    return fmin(levels.least, fmin(kernel->least_level(x, END, 2),
                                   kernel->least_level(x + (n - END) * bytes, END, 2)));
}

bool mla_has_outliers(const struct signal_problem *p, struct samples samples, double *peak) {
    const int bytes = p->kernel->fft->bytes;
    const int64_t reals = reals_in(p, product_of(samples.length, samples.rank));
    const struct levels levels = p->kernel->levels(samples.data, reals);
    const bool dwarfs_zeros = levels.peak >= huge_beside_zeros;
    *peak = 2 * levels.peak;
    if (isinf(levels.peak) ||
        (dwarfs_zeros && reals > FEW &&
         levels.peak / huge_beside_zeros >= p->kernel->least_level(samples.data, reals, 1)))
        return true;

    /* The kernel's coarse levels clear nearly every block, at a small part of the scan's cost. */
    struct scan scan = {harmful_ratio(bytes), levels.peak, .least = INFINITY};
    if (levels.peak / scan.ratio < rough_least(p->kernel, samples.data, reals, levels) &&
        !(dwarfs_zeros && levels.has_zeros))
        return false;
    scan_box(p, samples, &scan);
    return scan.jumps || (dwarfs_zeros && scan.most_zeros >= RUN) ||
           (levels.peak >= mla_huge_magnitude(bytes) && levels.peak / scan.ratio >= scan.least);
}
