/* Chooses the radices of a transform in lanes, and writes the tables of its passes. */
#include "fft/lanes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "fft/table.h"

enum { MAX_PASSES = 40, L1_BYTES = 32 * KIB };

double mla_pass_cost(const struct fft_kernel *kernel, int radix) {
    static const uint8_t butterfly[] = {0, 0, 4, 12, 16, 32, 36, 60, 52, 88, 84, 0, 96, 0, 0, 156, 144};
    enum { MEMORY = 4, LOOP = 8, SPILL = 3 };
    const double twiddles = 4.0 * (radix - 1) / radix;
    if (!is_fast_radix(radix))
        return 1.5 * radix + 16;
    const int spilled = (int)max64(0, 2 * radix - kernel->registers);
    return MEMORY + twiddles + (double)(butterfly[radix] + LOOP + SPILL * spilled) / radix;
}

struct radices {
    int count;
    int8_t radix[MAX_PASSES]; /* largest first */
    double cost;
};

/* Each pass costs `extra` more. NOLINTNEXTLINE(misc-no-recursion): one level a pass */
static void search(const struct fft_kernel *kernel, int64_t n, int largest, double extra,
                   struct radices *now, struct radices *best) {
    const double so_far = now->cost, least = 4.2 + extra / 4; /* for each factor of 2 */
    if (so_far + least * (63 - __builtin_clzll(n)) >= best->cost)
        return;
    if (n == 1)
        *best = *now;
    for (int radix = (int)min64(largest, n); radix > 1; radix--) {
        if (!is_fast_radix(radix) || n % radix)
            continue;
        now->radix[now->count++] = (int8_t)radix;
        now->cost = so_far + mla_pass_cost(kernel, radix) + extra;
        search(kernel, n / radix, radix, extra, now, best);
        now->count--;
    }
}

static struct radices choose(const struct builder *b, const struct fft_kernel *kernel, int64_t n) {
    const int64_t bytes = n * cvec_bytes(kernel);
    const double extra = (double)cvec_bytes(kernel) / 64 *
                         (bytes <= L1_BYTES ? 0 : bytes <= b->context->cpu.l2_bytes / 2 ? 4 : 16);
    struct radices now = {0}, best = {.cost = INFINITY};
    int64_t rough = n;
    for (int prime = 2; prime <= 7; prime++)
        while (rough % prime == 0)
            rough /= prime;
    n /= rough;
    for (int prime = 11; rough > 1; prime += 2) {
        if (prime > LARGEST_RADIX)
            return best;
        for (; rough % prime == 0; rough /= prime) {
            now.radix[now.count++] = (int8_t)prime;
            now.cost += mla_pass_cost(kernel, prime) + extra;
        }
    }
    search(kernel, n, LARGEST_FAST_RADIX, extra, &now, &best);
    return best;
}

double mla_lane_fft_cost(const struct builder *b, const struct fft_kernel *kernel, int64_t n) {
    enum { CALL = 25 };
    const struct radices r = choose(b, kernel, n);
    return r.cost + (double)CALL * (r.count + !r.count) / (double)n;
}

/* Where each butterfly of the last pass starts: its number with the digits reversed. */
static const int32_t *last_order(struct builder *b, const struct pass *pass, int count) {
    int32_t *order = mla_pool_allocate(b, pass[count - 1].blocks * (int64_t)sizeof *order);
    if (order)
        order[0] = 0;
    for (const struct pass *p = pass; order && p < pass + count - 1; p++)
        for (int64_t i = p->blocks; i < p->blocks * p->radix; i++)
            order[i] = (int32_t)(order[i - p->blocks] + p->span);
    return order;
}

static void write_tables(struct builder *b, struct pass *p, bool last) {
    struct table t;
    if (!last) {
        if (mla_table_open(b, &t, p->span * (p->radix - 1), p->span * p->radix))
            for (int64_t j = 0; j < p->span; j++)
                for (int k = 1; k < p->radix; k++)
                    add_root(&t, j * k);
        p->twiddles = mla_table_close(&t, NULL);
    }
    if (!is_fast_radix(p->radix)) {
        if (mla_table_open(b, &t, p->radix, p->radix))
            for (int k = 0; k < p->radix; k++)
                add_root(&t, k);
        p->roots = mla_table_close(&t, NULL);
    }
}

/* The smallest radix goes first, where the rows are furthest apart and collide in the cache. */
struct lane_fft mla_plan_lane_fft(struct builder *b, const struct fft_kernel *kernel, int64_t n,
                                  bool in_columns) {
    if (!b->pool)
        return (struct lane_fft){n, 0, NULL};
    struct radices r = choose(b, kernel, n);
    while (r.count < 1 + in_columns)
        r.radix[r.count++] = 1;
    struct pass *pass = mla_pool_allocate(b, r.count * (int64_t)sizeof *pass);
    if (!pass)
        return (struct lane_fft){n, 0, NULL};
    int64_t blocks = 1;
    for (int i = 0; i < r.count; blocks *= pass[i++].radix) {
        const int radix = (int)r.radix[r.count - 1 - i];
        pass[i] = (struct pass){.radix = radix, .span = n / blocks / radix, .blocks = blocks};
        write_tables(b, &pass[i], i == r.count - 1);
    }
    pass[r.count - 1].order = last_order(b, pass, r.count);
    return (struct lane_fft){n, r.count, pass};
}

/* The inverse is the forward transform written backwards, with element n standing for element 0. */
static void run_step(const struct step *step, const struct places *at, struct range units) {
    (void)units;
    const ptrdiff_t bytes = cvec_bytes(step->kernel);
    const bool inverse = step->m > 0;
    const struct rows out = {.data = at->out + (inverse ? step->n * bytes : 0),
                             .pitch = inverse ? -bytes : bytes,
                             .width = 1,
                             .factor = {step->factor[0], step->factor[0]}};
    finish_lane_fft(step->kernel, &step->fft, 0, at->in, LAST_SPLIT_PASS, &out);
    if (inverse)
        memcpy(at->out, out.data, bytes);
}

void mla_add_lane_fft(struct builder *b, int64_t n, int sign, double scale) {
    struct step *step =
        mla_add_step(b, run_step, 2 * n, false, mla_lane_fft_cost(b, b->kernel, n) / 2);
    step->out_reals += 2;
    step->n = n;
    step->m = sign;
    step->factor[0] = scale;
    step->fft = mla_plan_lane_fft(b, b->kernel, n, b->in_columns);
}

static int64_t TEMP(const char *name, int64_t otherwise) {
    return getenv(name) ? atoll(getenv(name)) : otherwise;
}

struct rows mla_column_walk(const struct builder *b, const struct fft_kernel *kernel, int64_t n,
                            ptrdiff_t pitch, int64_t total_bytes) {
    const ptrdiff_t bytes = cvec_bytes(kernel);
    struct rows walk = {.pitch = pitch, .buffer_pitch = odd_lines(n * bytes), .width = 1};
    if (total_bytes > b->context->cpu.l2_bytes / TEMP("FL", 2)) {
        walk.width = max64(1, min64(TEMP("FW", 256), b->context->cpu.l2_bytes / 2 / n) / bytes);
        walk.ahead = TEMP("FA", 1) * pitch;
    }
    return walk;
}
