/* Complex transforms of any length along one axis. */
#include <math.h>

#include "fft/passes/planner.h"

/* NOLINTNEXTLINE(misc-no-recursion): at most MOST_FACTORS deep */
static bool split_into(int64_t n, int count, int most, int *factor) {
    if (count == 1) {
        *factor = (int)min64(n, most);
        return n <= most;
    }
    /* The margin keeps an exact root from being rounded up. */
    const int64_t even = (int64_t)ceil(pow((double)n, 1.0 / count) - 1e-9);
    for (*factor = (int)even; *factor <= min64(most, n); ++*factor)
        if (n % *factor == 0 && split_into(n / *factor, count - 1, *factor, factor + 1))
            return true;
    return false;
}

int mla_even_factors(int64_t n, int most, int factor[MOST_FACTORS]) {
    ASSUME(n >= 1 && n <= INT32_MAX);
    for (int count = 1; count <= MOST_FACTORS; count++)
        if (split_into(n, count, most, factor))
            return count;
    return 0;
}

int mla_rough_part(int n) {
    static const int primes[] = {2, 3, 5, 7, 11, 13};
    for (int i = 0; i < COUNT(primes); i++)
        while (n % primes[i] == 0)
            n /= primes[i];
    return n;
}

bool mla_fits_one_pass(const struct planner *p, int n) {
    const int rough = mla_rough_part(n), longest = p->engine->longest_pass;
    return rough == 1 ? n <= longest
                      : rough <= p->engine->largest_prime && n <= (longest - rough) / 2;
}

/* A radix costs about the same
 * for each element whatever its size, and reading and writing cost as much as one more. */
int mla_fast_pass_length(const struct planner *p, int64_t least) {
    static const int odd_parts[] = {1, 3, 5, 9, 15, 25, 45, 75, 125, 225};
    const double power_of_two_discount = 0.9; /* an estimate */
    int64_t best = 0;
    double lowest = INFINITY;
    for (int i = 0; i < COUNT(odd_parts); i++) {
        int64_t n = odd_parts[i];
        while (n < least)
            n *= 2;
        int radix[MOST_FACTORS];
        const int radices = mla_even_factors(n, p->engine->largest_radix, radix);
        const double cost = (double)(n * (radices + 1)) * (i ? 1 : power_of_two_discount);
        if (cost < lowest) {
            best = n;
            lowest = cost;
        }
    }
    return (int)best;
}

/* Transforms lines of a smooth length, by Stockham's algorithm if they need several passes. An
 * inverse transform is a forward one between two conjugations.
 *
 * A pass takes its input as [length][rest][done] and leaves it as [rest][length][done]. So only the
 * last can be in place. The others alternate between two places, of which the output is one if it
 * can hold the lines. */
static void transform_smooth(struct planner *p, struct pass_operand in, struct pass_operand out,
                             const struct pass_batch *lines, int n, bool inverse, double scale) {
    in.conjugates ^= inverse;
    out.conjugates ^= inverse;
    int lengths[MOST_FACTORS] = {n};
    const int passes = n <= p->engine->longest_pass
                           ? 1
                           : mla_even_factors(n, p->engine->longest_split_pass, lengths);
    ASSUME(passes);
    const bool output_holds_it = !out.is_real && out.count >= n && !out.first;
    /* The first pass must not write where it reads. */
    const int shift = output_holds_it && out.data == in.data && passes % 2 == 0;
    struct pass_operand between[2] = {0};
    if (output_holds_it) {
        between[0] = complex_line(out.data, out.stride, n);
        between[0].is_paired = out.is_paired;
    }
    p->splits |= passes > 1;
    const int64_t mark = p->used;
    struct pass_batch batch = *lines, dense = *lines;
    for (int i = 0, done = 1; i < passes; done *= lengths[i++]) {
        const int length = lengths[i], rest = n / length / done;
        const bool is_last = i + 1 == passes;
        const int side = (passes - i + shift) % 2;
        const bool is_in_scratch = !is_last && (side || !output_holds_it);
        if (is_in_scratch && !between[side].count)
            between[side] = mla_new_lines(p, n, &dense);
        for (int a = 0; a < batch.rank; a++)
            batch.axis[a].out = (is_in_scratch ? &dense : lines)->axis[a].out;
        const struct pass_operand to = is_last ? out : between[side];
        struct global_pass pass = {.in = in,
                                   .out = to,
                                   .batch = batch,
                                   .n = length,
                                   .scale = is_last ? scale : 1,
                                   .twiddle_period = rest > 1 ? length * rest : 0};
        pass.in.step = rest * done;
        pass.out.step = done;
        append(&pass.batch, (struct pass_axis){.size = done, .in_index = 1, .out_index = 1});
        append(&pass.batch,
               (struct pass_axis){
                   .size = rest, .in_index = done, .out_index = done * length, .twiddle = 1});
        mla_enqueue_pass(p, &pass);
        in = to;
        read_what_was_written(&batch, &batch);
    }
    p->used = mark;
}

/* Transforms lines of any length as convolutions with a chirp, which is Bluestein's algorithm. */
static void transform_by_chirp(struct planner *p, struct pass_operand in, struct pass_operand out,
                               const struct pass_batch *lines, int n, bool inverse, double scale) {
    const int length = mla_fast_pass_length(p, 2 * (int64_t)n - 1);
    const int64_t mark = p->used;
    char *chirp = mla_take_scratch(p, n), *spectrum = mla_take_scratch(p, length);
    if (p->runs && !p->status)
        p->status = p->engine->fill_chirp(
            p->engine->user, &(struct chirp){chirp, spectrum, n, length, inverse, p->is_double});
    const struct pass_operand wrapped = complex_line(spectrum, p->bytes, length);
    transform_smooth(p, wrapped, wrapped, &(struct pass_batch){0}, length, false, 1);
    in.multiplier = out.multiplier = chirp;
    in.multiplier_stride = out.multiplier_stride = p->bytes;
    if (length <= p->engine->longest_pass) {
        p->fuses = out.conjugates = true;
        mla_enqueue_pass(p, &(struct global_pass){.in = in,
                                                  .out = out,
                                                  .batch = *lines,
                                                  .n = length,
                                                  .scale = scale / length,
                                                  .spectrum = spectrum});
    } else {
        struct pass_batch forward = *lines, backward = *lines;
        struct pass_operand middle = mla_new_lines(p, length, &forward);
        transform_smooth(p, in, middle, &forward, length, false, 1);
        middle.multiplier = spectrum;
        middle.multiplier_stride = p->bytes;
        read_what_was_written(&backward, &forward);
        transform_smooth(p, middle, out, &backward, length, true, scale / length);
    }
    p->used = mark;
}

void mla_transform_lines(struct planner *p, struct pass_operand in, struct pass_operand out,
                         const struct pass_batch *lines, int n, bool inverse, double scale) {
    const bool is_direct = mla_rough_part(n) == 1 || mla_fits_one_pass(p, n);
    (is_direct ? transform_smooth : transform_by_chirp)(p, in, out, lines, n, inverse, scale);
}
