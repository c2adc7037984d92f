/* The contract between the driver and a kernel. Kernels allocate nothing and decide nothing.
 *
 * A tile is the block of sums that fits in registers: mr rows by nr columns. A strip is nr columns
 * of B, and a step is one value of k. All strides are in bytes. */
#ifndef MLA_GEMM_KERNEL_H
#define MLA_GEMM_KERNEL_H

#include "gemm/problem.h"
#include "runtime/cpu.h"

enum { MAX_TILE_ROWS = 8, DOT_COLUMNS = 4, MAX_STRIP_BYTES = 256 };

/* Memory that later calls will need, which a tile prefetches one cache line a step while it
 * computes: runs of `run` lines, `stride` apart. A burst of prefetches between tiles would stall as
 * long as the misses that it is meant to hide. */
struct ahead {
    const char *next, *run_start;
    ptrdiff_t stride;
    int64_t run, run_left;
    int64_t budget; /* lines still to fetch in this call; the driver keeps it within the region */
};

/* Something that a tile adds to its sums, times a factor. `column` is one element or 0. */
struct term {
    struct view view;
    double factor;
};

/* A block of m rows and n columns, which a kernel covers one row of tiles at a time:
 *
 *     out = clamp(alpha (partial + a b) + term + term + ...)
 *
 * where a b is one chain of FMAs from zero, in the order of k. Nothing outside the rows, steps and
 * columns is touched, and `out` may be exactly `partial` or a term. */
struct tile {
    int64_t m, n, steps;
    const char *a;
    ptrdiff_t a_row, a_step;
    const char *b; /* the columns of a strip are adjacent */
    ptrdiff_t b_step, b_strip;
    ptrdiff_t b_ahead;   /* how far beyond the current step to prefetch B */
    const char *partial; /* NULL for none */
    ptrdiff_t partial_row;
    char *out;
    ptrdiff_t out_row;

    bool plain; /* out = a b; says at once what `partial` and the members below do */
    double alpha;
    int terms;
    bool clamp;
    struct ahead *ahead, *ahead_end;
    double low, high;
    struct term term[3];
};

typedef void tile_function(struct tile *tile);

/* Copies k by n elements into strips. Lanes past n may be written, and are never read. */
typedef void pack_b_function(const struct view *b, int64_t k, int64_t n, char *to, ptrdiff_t step,
                             ptrdiff_t strip);

/* Copies m by k elements into rows, each with room for a whole number of vectors. */
typedef void pack_a_function(const struct view *a, int64_t m, int64_t k, char *to, ptrdiff_t row);

/* The whole epilogue, for any strides: from the m by n `sums` to the block at (i, j) of the output.
 * It gives the same bits as a tile would. */
typedef void finish_function(const struct epilogue *epilogue, const struct view *view, int64_t i,
                             int64_t j, int64_t m, int64_t n, const char *sums, ptrdiff_t sums_row);

/* Adds `parts` arrays, `stride` apart, to `sums` in order. Each is `bytes` long. */
typedef void add_function(char *sums, int64_t bytes, const char *part, ptrdiff_t stride,
                          int64_t parts);

struct gemm_kernel {
    const char *name;
    uint32_t features;
    bool reproducible;
    mulacc_type type;
    int bytes, lanes, mr, nr;

    tile_function *tiles;

    /* Computes partial + a b, `dot_rows` rows at a time, where A and B are both contiguous along k
     * and `b_strip` leads from one column to the next. Each lane sums its own share of the steps.
     */
    int dot_rows;
    tile_function *dots;

    pack_a_function *pack_a;
    pack_b_function *pack_b;
    finish_function *finish;
    add_function *add;
};

/* Every kernel in this build, the fastest first, and then NULL. */
extern const struct gemm_kernel *const mla_gemm_kernels[];

static inline const struct gemm_kernel *find_kernel(uint32_t features, mulacc_type type,
                                                    bool reproducible) {
    for (const struct gemm_kernel *const *k = mla_gemm_kernels; *k; k++)
        if ((*k)->type == type && !((*k)->features & ~features) &&
            ((*k)->reproducible || !reproducible))
            return *k;
    return NULL;
}

/* The rows in a tile, for a block of n columns. */
static inline int tile_height(const struct gemm_kernel *kernel, int64_t n) {
    return n <= kernel->nr - kernel->lanes ? MAX_TILE_ROWS : kernel->mr;
}

#endif
