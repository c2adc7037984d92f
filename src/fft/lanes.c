/* Chooses the radices of a transform in lanes, and writes the tables of its passes. */
#include "fft/lanes.h"

#include <math.h>

#include "fft/table.h"

/* No length exceeds 2^40, and every current core has at least this much L1. */
enum { MAX_PASSES = 40, L1_BYTES = 32 * KIB };

/* A pass costs this much more for each cache line when its buffer lies in L2, or beyond. */
static const double l2_line_cost = 1.5, memory_line_cost = 8;

/* Primes up to this one are fast radices. */
enum { LARGEST_FAST_PRIME = 13, LEAST_GENERIC_PRIME = 17 };

double mla_pass_cost(const struct fft_kernel *kernel, int radix) {
    /* These count the instructions of each butterfly, by radix. Only paired kernels shuffle. */
    static const uint8_t arithmetic[] = {0,  0,  2,  6,  8,  16, 18, 30, 26, 44, 42,
                                         70, 48, 96, 74, 78, 72, 0,  0,  0,  104};
    static const uint8_t shuffles[] = {0, 0, 0, 1, 1,  2,  2, 3, 5, 10, 4,
                                       5, 7, 6, 6, 11, 17, 0, 0, 0, 13};
    /* Each register is loaded and stored once, and a spilled one once more. */
    enum { MEMORY = 2, LOOP = 8, SPILL = 3, TWIDDLE = 4, GENERIC_OVERHEAD = 8, RADIX_5_STALL = 2 };
    const int vectors = kernel->paired ? 1 : 2;
    if (!is_fast_radix(radix))
        return (0.5 + 0.5 * vectors) * radix + GENERIC_OVERHEAD * vectors;
    const int spilled = (int)max64(0, radix - kernel->registers + kernel->paired * 2);
    const int twiddles = TWIDDLE * (radix - 1);
    const double latency = !kernel->paired && radix % 5 == 0 ? RADIX_5_STALL : 0;
    return MEMORY * vectors + latency +
           (double)(vectors * (arithmetic[radix] + SPILL * spilled) + twiddles +
                    kernel->paired * shuffles[radix] + LOOP) /
               radix;
}

struct radices {
    int count;
    int8_t radix[MAX_PASSES]; /* largest first */
    double cost;
};

/* Searches the factorisations of n by branch and bound. Each pass costs `extra` more.
 * NOLINTNEXTLINE(misc-no-recursion): there is one level a pass. */
static void search(const struct fft_kernel *kernel, int64_t n, int largest, double extra,
                   struct radices *now, struct radices *best) {
    /* Each factor of 2 is taken to cost at least this much, which is about a quarter of a pass of
     * radix 16. */
    const double least = (kernel->paired ? 2.6 : 4.2) + extra / 4;
    const double so_far = now->cost;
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
    const int64_t bytes = n * max64(CACHE_LINE, cvec_bytes(kernel));
    const double extra = (double)cvec_bytes(kernel) / CACHE_LINE *
                         (bytes <= L1_BYTES                   ? 0
                          : bytes <= b->context->cpu.l2_bytes ? l2_line_cost
                                                              : memory_line_cost);
    struct radices now = {0}, best = {.cost = INFINITY};
    int64_t rough = n;
    for (int prime = 2; prime <= LARGEST_FAST_PRIME; prime++)
        while (rough % prime == 0)
            rough /= prime;
    n /= rough;
    for (int prime = LEAST_GENERIC_PRIME; rough > 1; prime += 2) {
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
    /* Each pass is a call, and the last pass has no twiddles. */
    enum { CALL = 25 };
    const struct radices r = choose(b, kernel, n);
    const double last_twiddles = r.count ? 3.5 : 0;
    const double longer_chains = kernel->paired && r.count ? r.count - 1 : 0;
    return r.cost - last_twiddles + longer_chains + (double)CALL * (r.count + !r.count) / (double)n;
}

/* Lists where each butterfly of the last pass starts, which is its number with the digits reversed.
 */
static const int32_t *last_order(struct builder *b, const struct pass *pass, int count) {
    int32_t *order = mla_fft_allocate(b, pass[count - 1].blocks * (int64_t)sizeof *order);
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
                    add_scaled_root(&t, j * k, p->scale);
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
                                  bool in_columns, double scale) {
    if (!b->storage)
        return (struct lane_fft){n, 0, NULL};
    struct radices r = choose(b, kernel, n);
    while (r.count < 1 + in_columns)
        r.radix[r.count++] = 1;
    struct pass *pass = mla_fft_allocate(b, r.count * (int64_t)sizeof *pass);
    if (!pass)
        return (struct lane_fft){n, 0, NULL};
    int64_t blocks = 1;
    for (int i = 0; i < r.count; blocks *= pass[i++].radix) {
        const int radix = (int)r.radix[r.count - 1 - i];
        pass[i] = (struct pass){.radix = radix,
                                .span = n / blocks / radix,
                                .blocks = blocks,
                                .scale = i == (in_columns ? 0 : r.count - 1) ? scale : 1};
        write_tables(b, &pass[i], i == r.count - 1);
    }
    pass[r.count - 1].order = last_order(b, pass, r.count);
    return (struct lane_fft){n, r.count, pass};
}

static void run_step(const struct step *step, const struct step_memory *at, struct range units) {
    (void)units;
    finish_lane_fft(step->kernel, &step->fft, 0, at->in, LAST_OWN_PASS, &step->walk, at->out, 1);
}

void mla_add_lane_fft(struct builder *b, int64_t n, int sign, double scale) {
    struct step *step =
        mla_add_step(b, run_step, 2 * n, false, mla_lane_fft_cost(b, b->kernel, n) / 2);
    step->walk = directed((struct walk){.pitch = cvec_bytes(b->kernel)}, n, sign);
    step->fft = mla_plan_lane_fft(b, b->kernel, n, false, scale);
}

/* Rows are as wide as leaves the buffers in half of L1. But an array that is far beyond L2 needs
 * long rows, for the hardware to prefetch; software prefetches gain nothing. */
struct walk mla_column_walk(const struct builder *b, const struct fft_kernel *kernel, int64_t n,
                            ptrdiff_t pitch, int64_t total_bytes) {
    const int64_t bytes = cvec_bytes(kernel), l2 = b->context->cpu.l2_bytes;
    enum { L1_ROW = 4 * CACHE_LINE, L2_ROW = 2 * CACHE_LINE, MEMORY_ROW = 16 * CACHE_LINE };
    int64_t row = min64(L1_ROW, L1_BYTES / 2 / n);
    if (total_bytes > l2 / 2)
        row = max64(row, min64(total_bytes > l2 ? MEMORY_ROW : L2_ROW, l2 / 2 / n));
    return (struct walk){.pitch = pitch,
                         .across = bytes,
                         .buffer_pitch = odd_lines(n * bytes),
                         .width = max64(1, max64(1, row / CACHE_LINE) * CACHE_LINE / bytes)};
}
