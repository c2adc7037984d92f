/* The contract between the driver and a kernel. Kernels allocate nothing and decide nothing.
 *
 * A tile is the block of sums that fits in registers: mr rows by nr columns. A micro-panel is nr
 * columns of B, and a step is one value of k. All strides are in bytes. */
#ifndef MLA_GEMM_KERNEL_H
#define MLA_GEMM_KERNEL_H

#include "gemm/pack/micropanels.h"
#include "runtime/cpu.h"

enum { MAX_TILE_ROWS = 8, SHORT_TILE_ROWS = 4, DOT_COLUMNS = 4, MAX_NR_BYTES = 256 };

/* A prefetch holds one of L1's dozen miss buffers until its line arrives. At a line a step, those
 * from memory would leave none for B. */
enum { STEPS_PER_PREFETCH = 4 };

/* Memory that later calls will need, which a tile prefetches while it computes: runs of `run`
 * lines, `stride` apart. A burst of prefetches between tiles would stall as long as the misses that
 * it is meant to hide. */
struct prefetch_stream {
    const char *next, *run_start;
    ptrdiff_t stride;
    int64_t run, run_left;
    int64_t budget; /* lines still to fetch in this call; the driver keeps it within the region */
};

/* The cache lines of an m by n block. There are none unless it is contiguous one way. */
static inline struct prefetch_stream prefetch_stream_of(struct view v, int64_t m, int64_t n,
                                                        int64_t bytes) {
    if (v.column != bytes && v.row != bytes)
        return (struct prefetch_stream){.run = 1, .run_left = 1};
    const bool by_rows = v.column == bytes;
    const ptrdiff_t stride = by_rows ? v.row : v.column;
    const bool on_lines = ((uintptr_t)v.data | (uintptr_t)stride) % CACHE_LINE == 0;
    const int64_t length = (by_rows ? n : m) * bytes, count = by_rows ? m : n;
    const int64_t runs = stride == length ? 1 : count;
    const int64_t run = div_up(stride == length ? count * length : length, CACHE_LINE) + !on_lines;
    return (struct prefetch_stream){v.data, v.data, stride, run, run, run * runs};
}

/* In place of a count of terms: each chain starts from the first term, and nothing is added after.
 * Only a real kernel's `tiles` offers this. */
enum { STARTS_FROM_TERM = -1 };

/* How `convert_a` lays out a row of A. */
struct row_form {
    enum row_type {
        ROW_F32,
        ROW_TF32,
        ROW_BF16,
        ROW_U8,    /* the codes, moved by 128 if they are s8 */
        ROW_S8,    /* likewise if they are u8 */
        ROW_S16,   /* the codes less the zero point; each four in the order 0 2 1 3 */
        ROW_OCTETS /* s8; each eight in the order 0 2 4 6 1 3 5 7, to meet 4-bit codes */
    } type;
    int group_shift;     /* if not 0, A is float, and is quantised in groups of this size */
    bool sums;           /* whether the summaries need them */
    ptrdiff_t summaries; /* where an integer row's summaries start: one, or one for each group */
};

static inline int row_step_bytes(enum row_type type) {
    return type <= ROW_TF32 ? 4 : type == ROW_BF16 || type == ROW_S16 ? 2 : 1;
}

struct row_summary {
    int32_t sum; /* of the elements, as they are in the row */
    union {
        int32_t zero; /* still to be subtracted from them */
        float scale;  /* of a group */
    };
};

/* A block of m rows and n columns, which a kernel covers one row of tiles at a time:
 *
 *     out = clamp(alpha (partial + a b) + term + term + ...)
 *
 * where a b is one chain of FMAs from zero, in the order of k. Nothing outside the rows, steps and
 * columns is touched, and `out` may be exactly `partial` or a term. */
struct microkernel_args {
    int64_t m, n, steps;
    const char *a;
    ptrdiff_t a_row, a_step;
    const char *b; /* the columns of a micro-panel are adjacent */
    ptrdiff_t b_step, b_micropanel;
    ptrdiff_t b_prefetch; /* how far beyond the current step to prefetch B */
    const char *partial;  /* NULL for none */
    ptrdiff_t partial_row;
    char *out;
    ptrdiff_t out_row;

    struct fused_epilogue epilogue; /* if it is plain, `partial` is not read */
    struct prefetch_stream *streams, *streams_end;
    int64_t
        backlog; /* lines to fetch at one a step, so that the others can take STEPS_PER_PREFETCH */

    /* Only for tiles whose A comes from `convert_a`. They know no alpha, terms or clamp, and their
     * micro-panels are whole: b_step is nr lanes, and spare lanes and steps hold zeros. */
    const struct micropanels
        *micropanels; /* B as it is stored, for its scales, zero points and sums */
    const struct row_form *form;
    bool by_micropanels; /* go down each micro-panel in turn, since B is in no cache */
};

typedef void microkernel_function(struct microkernel_args *args);

/* Copies k by n elements into micro-panels. Lanes past n may be written, and are never read. */
typedef void pack_b_function(const struct view *b, int64_t k, int64_t n, char *to, ptrdiff_t step,
                             ptrdiff_t micropanel);

/* Copies m by k elements into rows, each with room for a whole number of vectors. */
typedef void pack_a_function(const struct view *a, int64_t m, int64_t k, char *to, ptrdiff_t row);

/* Like pack_b, for a block that is contiguous one way, plus its twin. */
typedef void pack_sum_function(const struct view *from, const struct twin *twin, int64_t k,
                               int64_t n, char *to, ptrdiff_t step, ptrdiff_t micropanel);

/* Where a block is packed: as rows, or with `expand` as micro-panels, in which a step is `row`
 * bytes. Each row of complex micro-panels is followed by `expand` times i times itself. Nothing
 * past the columns is written. */
struct destination {
    char *to;
    ptrdiff_t row, micropanel;
    int expand; /* 0, 1 or -1 */
    bool conjugate;
    const double *factor; /* NULL, or a complex number that then multiplies each element */
};

typedef void pack_complex_function(const struct view *from, int64_t rows, int64_t columns,
                                   const struct destination *to);

/* Adds `parts` arrays, `stride` apart, to `sums` in order. Each is `bytes` long. */
typedef void add_function(char *sums, int64_t bytes, const char *part, ptrdiff_t stride,
                          int64_t parts);

/* Puts k by n elements of a narrow B into `to`, with those of its scales, zero points and sums that
 * `to` has room for. */
typedef void store_b_function(const struct operand_block *b, int64_t k, int64_t n,
                              const struct micropanels *to);

/* Widens k by n stored elements into the micro-panels that `tiles` reads, in whole words. */
typedef void expand_function(const struct micropanels *b, int64_t k, int64_t n, char *to,
                             ptrdiff_t micropanel);

/* Writes m by k elements as rows, each followed by zeros up to a multiple of 16 steps. */
typedef void convert_a_function(const struct operand_block *a, int64_t m, int64_t k,
                                const struct row_form *form, char *to, ptrdiff_t row);

/* What an f32 kernel offers every product of mixed types on its ISA. */
struct mixed_parts {
    store_b_function *store_b;
    convert_a_function *convert_a;
    void (*round_to_tf32)(char *panel, int64_t bytes);
};

/* A kernel for bf16 or s8 is a word kernel: each of its lanes multiplies a word of several steps at
 * once. It has the nr of its ISA's f32 kernel, and of the functions only tiles, `expand` and `add`.
 */
struct gemm_kernel {
    const char *name;
    uint32_t features;
    uint32_t slow_with; /* features that mark the CPUs where another kernel is faster */
    bool reproducible;
    mulacc_type type; /* of the factors; s8 stands for u8 too */
    int bytes, lanes, mr, nr;

    microkernel_function *multiply;

    /* Computes partial + a b, `dot_rows` rows at a time, where A and B are both contiguous along k
     * and `b_micropanel` leads from one column to the next. Each lane sums its own share of the
     * steps.
     */
    int dot_rows;
    microkernel_function *inner_products;

    pack_a_function *pack_a;
    pack_b_function *pack_b;
    pack_sum_function *pack_sum;
    const struct epilogue_kernel *epilogue;
    add_function *add;
    pack_complex_function *pack_complex;

    enum row_type row_type;                /* that the tiles read */
    expand_function *expand;               /* NULL if `tiles` reads B as it is stored */
    microkernel_function *multiply_stored; /* widens B in registers, for few rows */
    microkernel_function
        *multiply_groups; /* for quantised groups of A and stored B, with f32 sums */
    const struct mixed_parts *mixed;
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

/* A word kernel whose micro-panels are those of `real`, or NULL. There is always one for s8. */
static inline const struct gemm_kernel *find_word_kernel(uint32_t features, mulacc_type type,
                                                         const struct gemm_kernel *real) {
    for (const struct gemm_kernel *const *k = mla_gemm_kernels; *k; k++)
        if ((*k)->type == type && (*k)->nr == real->nr && !((*k)->features & ~features) &&
            !((*k)->slow_with & features))
            return *k;
    return NULL;
}

static inline epilogue_pass *finish_for(const struct gemm_kernel *real,
                                        const struct gemm_problem *p) {
    return epilogue_pass_for(real->epilogue, p->structure.is_complex, p->mixed_epilogue,
                             p->type_of[OUT]);
}

/* Applies the epilogue of `args` to its `partial` accumulators, which are contiguous one way. */
INLINE void write_partial(const struct gemm_kernel *kernel, const struct microkernel_args *args,
                          ptrdiff_t partial_column) {
    const struct view partial = {(char *)args->partial, args->partial_row, partial_column};
    kernel->epilogue->fused(&args->epilogue, args->m, args->n, &partial, args->out, args->out_row);
}

/* The rows in a tile, for a block of n columns. */
static inline int tile_height(const struct gemm_kernel *kernel, int64_t n) {
    return n <= kernel->nr - kernel->lanes ? MAX_TILE_ROWS : kernel->mr;
}

/* Sets `backlog` so that the tile's list is done by the end of a block of these sizes. */
static inline void pace_prefetches(struct microkernel_args *t, const struct gemm_kernel *kernel,
                                   int64_t m, int64_t n, int64_t steps) {
    int64_t lines = 0;
    for (const struct prefetch_stream *ahead = t->streams; ahead < t->streams_end; ahead++)
        lines += ahead->budget;
    const int height = tile_height(kernel, n);
    const int64_t down = m <= height ? 1 : m / height,
                  across = ((n - 1) >> __builtin_ctz(kernel->nr)) + 1;
    t->backlog = (STEPS_PER_PREFETCH * lines - down * across * steps) / (STEPS_PER_PREFETCH - 1);
}

#endif
