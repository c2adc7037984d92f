/* Transforms from reals to reals, each as a Fourier transform between two rearrangements.
 *
 * A sine transform of type 2, 3 or 4 is the cosine transform with one side reversed and every other
 * sign changed on the other. */
#include <math.h>

#include "fft/table.h"

typedef struct sequence sequence;

/* Makes a table of the roots first, first + step, ... of this order. */
static const char *roots(struct builder *b, int64_t count, int64_t first, int64_t step,
                         int64_t order) {
    struct table t;
    if (mla_table_open(b, &t, count, order))
        for (int64_t i = 0, index = first; i < count; i++, index = (index + step) % order)
            add_root(&t, index);
    return mla_table_close(&t, NULL);
}

static sequence reversed_if(bool reversed, int64_t n, sequence s) {
    return reversed ? (sequence){n - 1 - s.at, -s.step, s.factor} : s;
}

/* Copies one way or the other. */
static struct twiddle_pass between(bool forward, int64_t count, sequence a, sequence b) {
    return forward ? copy_of(count, a, b) : copy_of(count, b, a);
}

/* The signal, extended evenly or oddly, has a real or an imaginary spectrum. */
static void add_type_1(struct builder *b, bool sine, int64_t n, bool orthogonal, double scale) {
    const int64_t length = sine ? 2 * n + 2 : 2 * n - 2;
    const double end = orthogonal ? M_SQRT2 : 1;
    const struct twiddle_pass even[] = {
        copy_of(2, (sequence){0, n - 1, end}, (sequence){0, n - 1, 1}),
        copy_of(n - 2, (sequence){1, 1, 1}, (sequence){1, 1, 1}),
        copy_of(n - 2, (sequence){1, 1, 1}, (sequence){length - 1, -1, 1})};
    const struct twiddle_pass odd[] = {
        zeros_at(2, 0, n + 1), copy_of(n, (sequence){0, 1, 1}, (sequence){1, 1, 1}),
        copy_of(n, (sequence){0, 1, -1}, (sequence){length - 1, -1, 1})};
    const struct twiddle_pass real[] = {
        copy_of(2, (sequence){0, length, 1 / end}, (sequence){0, n - 1, 1}),
        copy_of(n - 2, (sequence){2, 2, 1}, (sequence){1, 1, 1})};
    const struct twiddle_pass imaginary = copy_of(n, (sequence){3, 2, -1}, (sequence){0, 1, 1});
    mla_add_twiddle_passes(b, sine ? odd : even, 3, length);
    mla_add_real_to_complex(b, length, -1, scale);
    mla_add_twiddle_passes(b, sine ? &imaginary : real, sine ? 1 : 2, n);
}

/* In Makhoul's algorithm, the even elements and then the odd ones backwards are transformed, and
 * multiplied by the roots of order 4n. Type 3 is the same in reverse. */
static void add_type_2_or_3(struct builder *b, bool two, bool sine, int64_t n, bool orthogonal,
                            double scale) {
    const int64_t pairs = (n - 1) / 2;
    const double twice = two ? 2 : 1;
    const double first = !orthogonal ? twice : M_SQRT2;
    const struct twiddle_pass shuffle[] = {
        between(two, n - n / 2, (sequence){0, 2, 1}, (sequence){0, 1, 1}),
        between(two, n / 2, (sequence){1, 2, sine ? -1 : 1}, (sequence){n - 1, -1, 1})};
    const sequence low = reversed_if(sine, n, (sequence){1, 1, twice});
    const sequence high = reversed_if(sine, n, (sequence){n - 1, -1, -twice});
    const sequence re = {2, 2, 1}, im = {3, 2, 1};
    const char *twiddles = roots(b, pairs, two ? 1 : -1, two ? 1 : -1, 4 * n);
    const struct twiddle_pass rotation[] = {
        between(two, 1, (sequence){0, 1, 1}, reversed_if(sine, n, (sequence){0, 1, first})),
        between(two, n % 2 == 0, (sequence){n, 1, M_SQRT2},
                reversed_if(sine, n, (sequence){n / 2, 1, 1})),
        two ? (struct twiddle_pass){pairs, {re, im}, {low, high}, twiddles}
            : (struct twiddle_pass){pairs, {low, high}, {re, im}, twiddles}};
    if (two) {
        mla_add_twiddle_passes(b, shuffle, COUNT(shuffle), n);
        mla_add_real_to_complex(b, n, -1, scale);
        mla_add_twiddle_passes(b, rotation, COUNT(rotation), n);
    } else {
        mla_add_twiddle_passes(b, rotation, COUNT(rotation), n + 2);
        mla_add_complex_to_real(b, n, 1, scale);
        mla_add_twiddle_passes(b, shuffle, COUNT(shuffle), n);
    }
}

/* Each complex result holds an output from each end. */
static void add_type_4(struct builder *b, bool sine, int64_t n, double scale) {
    const int64_t half = n / 2, rest = n - half;
    const sequence up = reversed_if(sine, n, (sequence){0, 2, 1});
    const sequence re = {0, 2, 1}, im = {1, 2, 1};
    if (n % 2 == 0) {
        const sequence down = reversed_if(sine, n, (sequence){n - 1, -2, 1});
        const struct twiddle_pass before = {
            half, {up, down}, {re, im}, roots(b, half, 1, 4, 8 * n)};
        const struct twiddle_pass after = {
            half, {re, im}, {{0, 2, 2}, {n - 1, -2, sine ? 2 : -2}}, roots(b, half, 0, 1, 2 * n)};
        mla_add_twiddle_passes(b, &before, 1, n);
        mla_add_complex(b, half, -1, scale);
        mla_add_twiddle_passes(b, &after, 1, n);
        return;
    }
    const sequence down = reversed_if(sine, n, (sequence){n - 2, -2, -1});
    const struct twiddle_pass before[] = {
        {rest, {up, {up.at, up.step, 0}}, {re, im}, roots(b, rest, 0, 1, 2 * n)},
        {half,
         {down, {down.at, down.step, 0}},
         {{2 * rest, 2, 1}, {2 * rest + 1, 2, 1}},
         roots(b, half, rest, 1, 2 * n)}};
    const struct twiddle_pass after = {rest,
                                       {re, im},
                                       {{0, 1, 2}, {n - 1, -1, -2}},
                                       roots(b, rest, 1, sine ? 4 * n + 2 : 2, 8 * n)};
    mla_add_twiddle_passes(b, before, COUNT(before), 2 * n);
    mla_add_complex(b, n, -1, scale);
    mla_add_twiddle_passes(b, &after, 1, n);
}

/* Hartley's outputs are Re - Im and Re + Im: the spectrum times 1 + i. */
static void add_fourier(struct builder *b, mulacc_fft_kind kind, int64_t n, double scale) {
    const bool forward = kind != MULACC_FFT_INVERSE;
    const int64_t pairs = (n - 1) / 2;
    struct twiddle_pass passes[] = {
        between(forward, 2 - n % 2, (sequence){0, n, 1}, (sequence){0, n / 2, 1}),
        between(forward, pairs, (sequence){2, 2, 1}, (sequence){1, 1, 1}),
        between(forward, pairs, (sequence){3, 2, 1}, (sequence){n - 1, -1, 1})};
    if (kind == MULACC_FFT_HARTLEY) {
        struct table t;
        if (mla_table_open(b, &t, pairs, 0))
            while (t.count < pairs)
                mla_table_add(&t, (struct number){1, 1});
        passes[1].from[1] = passes[2].from[0];
        passes[1].to[1] = passes[2].to[0];
        passes[1].roots = mla_table_close(&t, NULL);
        passes[2].count = 0;
    }
    if (forward)
        mla_add_real_to_complex(b, n, -1, scale);
    mla_add_twiddle_passes(b, passes, COUNT(passes), forward ? n : n + 2);
    if (!forward)
        mla_add_complex_to_real(b, n, 1, scale);
}

void mla_add_real_to_real(struct builder *b, mulacc_fft_kind kind, int64_t n, bool orthogonal,
                          double scale) {
    const bool sine = kind >= MULACC_FFT_DST1;
    const int type = kind - (sine ? MULACC_FFT_DST1 : MULACC_FFT_DCT1) + 1;
    if (type < 1 || type > 4)
        add_fourier(b, kind, n, scale);
    else if (type == 1)
        add_type_1(b, sine, n, orthogonal, scale);
    else if (type == 4)
        add_type_4(b, sine, n, scale);
    else
        add_type_2_or_3(b, type == 2, sine, n, orthogonal, scale);
}
