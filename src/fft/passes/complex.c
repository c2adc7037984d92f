/* Complex transforms of any length along one axis. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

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

/* Says whether the length's large primes are quicker to sum directly than by Bluestein's algorithm,
 * which costs about twice as much if it needs several passes. */
static bool is_direct(const struct planner *p, int n) {
    int rough = mla_rough_part(n), left = p->engine->largest_prime_sum;
    left *= 2 * n > p->engine->longest_pass / 2 ? 2 : 1;
    for (int prime = 17; prime <= left && rough > 1; prime += 2)
        for (; prime <= left && rough % prime == 0; rough /= prime)
            left -= prime;
    return rough == 1;
}

bool mla_fits_one_pass(const struct planner *p, int n) {
    return mla_rough_part(n) == 1 ? n <= p->engine->longest_pass
                                  : n <= p->engine->longest_rough_pass && is_direct(p, n);
}

/* A radix costs about the same for each element whatever its size, and reading and writing cost as
 * much as one more. A convolution in one pass is twice as slow if it has a small or an odd radix,
 * for which a back end has only its general kernel. */
int mla_fast_pass_length(const struct planner *p, int64_t least) {
    static const int odd_parts[] = {1, 3, 5, 9, 15, 25, 45, 75, 125, 225};
    int64_t best = 0;
    double lowest = INFINITY;
    for (int i = 0; i < COUNT(odd_parts); i++) {
        int64_t n = odd_parts[i];
        while (n < least)
            n *= 2;
        int radix[MOST_FACTORS];
        const int radices = mla_even_factors(n, p->engine->largest_radix, radix);
        bool is_slow = false;
        for (int j = 0; j < radices; j++)
            is_slow |= n <= p->engine->longest_pass && (radix[j] < 8 || radix[j] % 2);
        const double cost = (double)(n * (radices + 1)) * (!i        ? p->engine->power_of_two_cost
                                                           : is_slow ? 2
                                                                     : 1);
        if (cost < lowest) {
            best = n;
            lowest = cost;
        }
    }
    return (int)best;
}

/* The forward transform of lines of a length n that `is_direct`, in `passes` of these lengths. */
struct smooth {
    struct pass_operand in, out;
    const struct pass_batch *lines;
    int n;
    double scale;
    int passes, length[MOST_FACTORS];

    /* A convolution's forward transform leaves its last pass to its inverse one. That multiplies by
     * the spectrum in its first pass, and may then write over its input, which is in scratch. */
    bool omits_last_pass;
    const char *spectrum;
};

static bool output_holds_lines(const struct smooth *t) {
    return !t->out.is_real && t->out.count >= t->n && !t->out.first;
}

static int64_t count_of(const struct pass_batch *lines) {
    int64_t count = 1;
    for (int i = 0; i < lines->rank; i++)
        count *= lines->axis[i].size;
    return count;
}

static bool is_in_columns(const struct smooth *t) {
    bool any = false;
    for (const struct pass_axis *a = t->lines->axis; a < t->lines->axis + t->lines->rank; a++)
        any |= a->size > 1 && a->in && llabs(a->in) < llabs(t->in.stride);
    return any;
}

/* A block has room for few long lines, so in columns it would read only parts of sectors. And a few
 * lines would keep few blocks busy. */
static bool prefers_two_passes(const struct planner *p, const struct smooth *t) {
    const int64_t lines = count_of(t->lines);
    int length[MOST_FACTORS];
    return ((t->n > p->engine->longest_in_columns && is_in_columns(t)) ||
            (t->n > p->engine->shortest_block && lines < p->engine->lines_to_fill)) &&
           mla_even_factors(t->n, p->engine->longest_split_pass, length) == 2;
}

static void split_passes(const struct planner *p, struct smooth *t) {
    t->passes = mla_even_factors(t->n, p->engine->longest_split_pass, t->length);
    ASSUME(t->passes);
}

/* A length that fits in one pass is split only where that needs no scratch. */
static struct smooth smooth_of(const struct planner *p, struct pass_operand in,
                               struct pass_operand out, const struct pass_batch *lines, int n,
                               double scale) {
    struct smooth t = {.in = in, .out = out, .lines = lines, .n = n, .scale = scale};
    t.passes = 1;
    t.length[0] = n;
    if (!mla_fits_one_pass(p, n) ||
        (output_holds_lines(&t) && out.data != in.data && prefers_two_passes(p, &t)))
        split_passes(p, &t);
    return t;
}

static void reverse_passes(struct smooth *t) {
    for (int i = 0, j = t->passes - 1; i < j; i++, j--) {
        const int length = t->length[i];
        t->length[i] = t->length[j];
        t->length[j] = length;
    }
}

/* Adds the axes of a pass that follows those whose product is `done`. */
static void enqueue_step(struct planner *p, struct global_pass *pass, int done, int rest) {
    struct pass_axis before = {.size = done, .in_index = 1, .out_index = 1};
    struct pass_axis after = {.size = rest,
                              .in_index = done,
                              .out_index = done * pass->n,
                              .multiplier = pass->spectrum ? p->bytes : 0,
                              .twiddle = 1};
    pass->twiddle_period = rest > 1 ? pass->n * rest : 0;
    pass->in.step = rest * done;
    pass->out.step = done;
    if (pass->in.form == AS_BINS || pass->out.form == AS_BINS) {
        struct pass_axis *strands = rest > 1 ? &after : &before;
        pass->strands = rest * done;
        pass->signal = mla_plain_signal(2 * pass->n * pass->strands);
        strands->size /= 2;
        strands->twiddle = 1;
    }
    append(&pass->batch, before);
    append(&pass->batch, after);
    mla_enqueue_pass(p, pass);
}

/* Several passes follow Stockham's algorithm. A pass takes its input as [length][rest][done] and
 * leaves it as [rest][length][done]. So only the last can be in place. The others alternate between
 * two places, of which the output is one if it can hold the lines. */
static void transform_smooth(struct planner *p, const struct smooth *t) {
    const bool output_holds_it = output_holds_lines(t);
    /* The first pass must not write where it reads. */
    const int shift = output_holds_it && t->out.data == t->in.data && t->passes % 2 == 0;
    const int64_t mark = p->used;
    struct pass_batch batch = *t->lines, dense = *t->lines;
    struct pass_operand in = t->in, between[2] = {0};
    if (output_holds_it) {
        between[0] = complex_line(t->out.data, t->out.stride, t->n);
        between[0].is_paired = t->out.is_paired;
    } else if (t->spectrum) {
        between[(t->passes - 1) % 2] = t->in;
        for (int a = 0; a < dense.rank; a++)
            dense.axis[a].out = dense.axis[a].in;
    }
    p->splits |= t->passes > 1;
    for (int i = 0, done = 1; i < t->passes - t->omits_last_pass; done *= t->length[i++]) {
        const bool is_last = i + 1 == t->passes;
        const int side = (t->passes - i + shift) % 2;
        const bool is_in_scratch = !is_last && (side || !output_holds_it);
        if (is_in_scratch && !between[side].count)
            between[side] = mla_new_lines(p, t->n, &dense);
        for (int a = 0; a < batch.rank; a++)
            batch.axis[a].out = (is_in_scratch ? &dense : t->lines)->axis[a].out;
        const struct pass_operand to = is_last ? t->out : between[side];
        struct global_pass pass = {.in = in,
                                   .out = to,
                                   .batch = batch,
                                   .n = t->length[i],
                                   .scale = is_last ? t->scale : 1,
                                   .spectrum = i ? NULL : t->spectrum};
        enqueue_step(p, &pass, done, t->n / pass.n / done);
        in = to;
        read_what_was_written(&batch, &batch);
    }
    p->used = mark;
}

/* The pass that meets the bins has the longest power of two that leaves the passes even. */
bool mla_transform_by_strands(struct planner *p, const struct global_pass *whole) {
    if (!is_direct(p, whole->n))
        return false;
    struct smooth t = smooth_of(p, whole->in, whole->out, &whole->batch, whole->n, whole->scale);
    const int longest = p->engine->longest_split_pass;
    bool is_found = false;
    for (int own = p->engine->shortest_strand; own <= longest && t.n % (2 * own) == 0; own *= 2) {
        int others[MOST_FACTORS];
        if (mla_even_factors(t.n / own, longest, others) != t.passes - 1 ||
            (is_found && own > others[0]))
            continue;
        is_found = true;
        memcpy(t.length, others, sizeof *others * (t.passes - 1));
        t.length[t.passes - 1] = own;
    }
    if (whole->in.form == AS_BINS)
        reverse_passes(&t);
    if (is_found)
        transform_smooth(p, &t);
    return is_found;
}

/* Returns whether the convolution takes several passes. A gap saves transforming the chirp, and is
 * given up only where a large batch would then take longer passes or lose a power of two. One pass
 * over a small batch is quickest at a power of two. */
static bool choose_chirp_length(const struct planner *p, struct smooth *t, struct chirp *c) {
    const struct fft_engine *e = p->engine;
    const int least = c->inputs + c->outputs - 1,
              gapped = least + 1 + (int)ceil(e->chirp_gap * sqrt(c->n));
    const int64_t lines = count_of(t->lines);
    const bool is_small = lines * least <= (int64_t)e->lines_to_fill * e->longest_pass / 2;
    const int tight = mla_fast_pass_length(p, least);
    const bool is_quicker = tight > e->longest_pass || !(tight & (tight - 1));
    t->n = is_quicker && !is_small && lines >= e->lines_to_fill ? tight
                                                                : mla_fast_pass_length(p, gapped);
    /* The documented bound on the workspace allows under four times the line. */
    t->n = t->n < 4 * (int64_t)c->n ? t->n : tight;
    const bool splits =
        t->n > e->longest_pass || (t->n > e->shortest_block && prefers_two_passes(p, t));
    int power = 1;
    while (power < least)
        power *= 2;
    c->length = is_small && !splits && power <= e->longest_pass ? power : t->n;
    c->is_transformed = c->length >= gapped;
    return splits;
}

/* Fills the two sequences in scratch. */
static void prepare_chirp(struct planner *p, struct chirp *c) {
    c->chirp = mla_take_scratch(p, c->n);
    c->wrapped = mla_take_scratch(p, c->length);
    if (p->runs && !p->status)
        p->status = p->engine->fill_chirp(p->engine->user, c);
    if (c->is_transformed)
        return;
    const struct pass_operand wrapped = complex_line(c->wrapped, p->bytes, c->length);
    const struct pass_batch one = {0};
    const struct smooth table = smooth_of(p, wrapped, wrapped, &one, c->length, 1);
    transform_smooth(p, &table);
}

/* Transforms lines of any length as convolutions with a chirp, which is Bluestein's algorithm. The
 * convolution is shorter if half a spectrum is read or written. */
static void transform_by_chirp(struct planner *p, struct pass_operand in, struct pass_operand out,
                               const struct pass_batch *lines, int n, bool inverse, double scale) {
    if (in.mirror) {
        in.count = n / 2 + 1;
        scale *= 2;
    }
    struct chirp c = {.n = n, .inverse = inverse, .is_double = p->is_double};
    c.inputs = (int)min64(in.count, n);
    c.outputs = (int)min64(out.count, n);
    const bool splits = choose_chirp_length(p, &(struct smooth){.in = in, .lines = lines}, &c);
    const int length = c.length;
    const int64_t mark = p->used;
    prepare_chirp(p, &c);
    out.conjugates = true;
    in.multiplier = out.multiplier = c.chirp;
    in.multiplier_stride = out.multiplier_stride = p->bytes;
    if (!splits) {
        p->fuses = true;
        mla_enqueue_pass(p, &(struct global_pass){.in = in,
                                                  .out = out,
                                                  .batch = *lines,
                                                  .n = length,
                                                  .scale = scale / length,
                                                  .spectrum = c.wrapped});
    } else {
        struct pass_batch there = *lines, back = *lines;
        const struct pass_operand middle = mla_new_lines(p, length, &there);
        read_what_was_written(&back, &there);
        struct smooth forward = smooth_of(p, in, middle, &there, length, 1),
                      backward = smooth_of(p, middle, out, &back, length, scale / length);
        split_passes(p, &forward);
        split_passes(p, &backward);
        forward.omits_last_pass = true;
        backward.spectrum = c.wrapped;
        reverse_passes(&backward);
        transform_smooth(p, &forward);
        transform_smooth(p, &backward);
    }
    p->used = mark;
}

void mla_transform_lines(struct planner *p, struct pass_operand in, struct pass_operand out,
                         const struct pass_batch *lines, int n, bool inverse, double scale) {
    /* Only Bluestein's algorithm gains from half a spectrum. */
    if (!is_direct(p, n) || (mla_rough_part(n) > 1 && (in.mirror || out.count < n))) {
        transform_by_chirp(p, in, out, lines, n, inverse, scale);
        return;
    }
    /* An inverse transform is a forward one between two conjugations. */
    in.conjugates ^= inverse;
    out.conjugates ^= inverse;
    const struct smooth t = smooth_of(p, in, out, lines, n, scale);
    transform_smooth(p, &t);
}
