/* How a product will run. Selection makes a plan, and the driver follows it. */
#ifndef MLA_GEMM_PLAN_PLAN_H
#define MLA_GEMM_PLAN_PLAN_H

#include "gemm/kernel.h"
#include "runtime/scratch.h"
#include "runtime/sharing.h"

/* Queries and traces give these by name. */
enum gemm_method {
    SMALL,    /* run/small.h, with no blocks, and only the stack for scratch */
    TILED,    /* tiles over a panel of B that stays in L2 */
    STREAMED, /* for few rows of A: tiles over a few long rows of B at a time */
    DOT,      /* for few rows of A: inner products with a B that is contiguous along k */
    AXPY,     /* for one or a few rows of A: sums of the rows of a B that is contiguous along n */
    ACROSS,   /* methods/across.c, for many tiny products: one in each lane */
    NARROW,   /* for few rows of A: tiles that read a low-precision B once, as it is stored */
    STRASSEN  /* methods/strassen.c */
};

/* The steps of the driver that a method replaces. run/driver.h says what each must do. */
struct driver_overrides {
    const struct packer *packer[2]; /* for A and B; NULL for a plain matrix */
    const struct writer *writer;    /* NULL to write the whole output once */
    const void *state;              /* the method's own */
    bool runs_blocks; /* It runs the grid's blocks itself, so no plan is SMALL or splits k. */
};

/* How the microkernel gets its rows of A. */
struct a_plan {
    enum a_packing {
        A_IN_PLACE,  /* It reads the caller's matrix. */
        A_PACKED,    /* by the kernel's pack_a */
        A_CONVERTED, /* by convert_a, to `form` */
        A_BY_METHOD  /* by the method's packer */
    } packing;
    enum a_reuse {
        FOR_ONE_PANEL, /* Scratch holds a group of rows, which is packed again for each panel. */
        FOR_ONE_CHUNK, /* Scratch holds all mc rows over one chunk, for the panels of a sweep. */
        FOR_ALL_PANELS /* Scratch holds all mc rows, over all of k. */
    } reuse;
    struct row_form form;
    int step_bytes;        /* of an element as the microkernel reads it */
    ptrdiff_t offset, row; /* in scratch */
};

/* How it gets a panel of B: micro-panels from a source, which a second stage may convert. */
struct b_plan {
    enum b_source {
        B_IN_PLACE,  /* It reads the caller's matrix. */
        B_PREPACKED, /* It reads packed weights where they lie. */
        B_PACKED,    /* by the kernel's pack_b or store_b; for DOT, as columns */
        B_REPACKED,  /* from packed weights, which have another layout or must be converted */
        B_BY_METHOD  /* by the method's packer */
    } source;
    enum b_conversion {
        B_UNCONVERTED,
        B_EXPANDED,       /* by the kernel's `expand` or `expand_blocks` */
        B_ROUNDED_TO_TF32 /* in place */
    } conversion;
    int scale_rows;               /* for each group, in a panel that `expand_blocks` makes */
    struct micropanels_form form; /* of a low-precision B */
    ptrdiff_t step;               /* in a real or an expanded panel, which starts the scratch */
    ptrdiff_t stored_offset;      /* of a low-precision panel in scratch */
};

/* How the finished accumulators reach the output. */
enum write_out {
    FROM_REGISTERS, /* The microkernel writes the output, and applies any epilogue itself. */
    THROUGH_SCRATCH /* The microkernel writes scratch, and the epilogue is a pass over that. */
};

/* What the microkernel is asked to prefetch. */
struct prefetch_plan {
    enum { NO_STREAMS, NEXT_PANEL_AND_ROWS } streams;
    ptrdiff_t b_bytes, b_steps; /* The distance within B is so many bytes plus so many steps. */
    bool in_windows;            /* as in microkernel_args */
    bool packs_ahead;           /* It packs the next panel too, in a second place in scratch. */
};

struct gemm_plan {
    const struct gemm_kernel *kernel;
    const struct gemm_kernel *base; /* the same, or the base kernel that serves it */
    microkernel_function *multiply; /* one of the kernel's */
    int mr;                         /* of that microkernel */
    struct driver_overrides overrides;
    enum gemm_method method;
    enum { AS_GIVEN, TRANSPOSED_PROBLEM } orientation; /* which selection has already applied */

    /* Sums are cut along k into chunks of kc steps, which are added in order. kc and the members
     * above decide the result's bits, and never depend on the thread count, except that SMALL may
     * stand in for TILED. Nothing below changes a bit. */
    int64_t kc;

    int64_t nc;    /* A panel of B is kc by nc. */
    int64_t mc;    /* the rows that use a panel before it is replaced */
    int64_t sweep; /* the panels side by side that take each chunk in turn */
    int64_t group; /* the rows that are packed, multiplied and written out together */
    struct a_plan a;
    struct b_plan b;
    enum write_out write_out;
    epilogue_pass *epilogue; /* for accumulators in scratch */
    struct prefetch_plan prefetch;

    /* Each item of the batch is a grid of tasks. They are numbered along the rows of a band of so
     * many columns of tasks, and then through the next band. */
    int64_t row_tasks, column_tasks, band;

    /* If it is not 0, each so many neighbours in the team share an L3. Their tasks of all the
     * rounds then make one block of the grid. */
    int64_t sharers;

    /* If the grid has one cell, the items are shared among so many tasks instead. */
    int64_t item_tasks;

    /* If this is not 0, a lone product is so many runs instead, none taller than the grid's cells.
     * See run/cells.c. */
    int64_t runs;

    /* With `split_chunks` each chunk has such a grid, that many at a time. Then `adding_tasks` each
     * add up a part of the output. */
    int64_t split_chunks, adding_tasks;

    /* A thread's scratch holds panels of B, then rows of A, then accumulators. */
    ptrdiff_t accumulators_offset, accumulators_row;
    struct scratch scratch;
};

/* Tasks and panels start at multiples of this many columns. */
static inline int64_t column_unit(const struct gemm_plan *plan) {
    return plan->method == DOT ? CACHE_LINE / plan->base->bytes : plan->kernel->nr;
}

/* What a row costs in so many columns of tasks, which are n wide in all. Each adds about a vector.
 */
static inline int64_t weight_of_columns(const struct gemm_plan *plan, int64_t n, int64_t columns) {
    return n + columns * plan->base->lanes;
}

/* Whether the microkernel is one of direct.h's, and so reads no micro-panels. */
static inline bool is_direct(const struct gemm_plan *plan) {
    return plan->method == DOT || plan->method == AXPY;
}

/* Whether the plan has no blocks, so that a task can only be whole items of the batch. */
static inline bool has_no_blocks(const struct gemm_plan *plan) {
    return plan->method == SMALL || plan->method == ACROSS;
}

/* Tasks start at multiples of this many items of the batch. */
static inline int64_t item_unit(const struct gemm_plan *plan) {
    return plan->method == ACROSS ? plan->base->nr : 1;
}

/* Whether the source of B's micro-panels is the thread's scratch. */
static inline bool packs_b(const struct gemm_plan *plan) {
    return plan->b.source != B_IN_PLACE && plan->b.source != B_PREPACKED;
}

/* Whether packed weights pass straight from memory to a microkernel for few rows. */
static inline bool reads_weights_once(const struct gemm_plan *plan) {
    return plan->method == NARROW && plan->b.source == B_PREPACKED;
}

/* The size of a micro-panel in a real or an expanded panel. `expand` works on whole stored words,
 * which hold up to eight steps. */
static inline ptrdiff_t micropanel_bytes(const struct gemm_plan *plan, int64_t steps) {
    const int64_t unit = max64(plan->kernel->k_unit, plan->b.conversion == B_EXPANDED ? 8 : 1);
    const int64_t padded = (steps + unit - 1) & -unit;
    if (plan->b.conversion != B_EXPANDED)
        return padded * plan->b.step;
    const int64_t groups = padded >> plan->a.form.group_shift;
    return (padded * plan->a.step_bytes / 4 + groups * plan->b.scale_rows) * plan->b.step;
}

/* The bytes from one chunk's accumulators to the next's, when k is split among tasks. */
static inline ptrdiff_t split_stride(const struct gemm_problem *p, const struct gemm_plan *plan) {
    return round_up(p->m * p->n * plan->base->bytes, CACHE_LINE);
}

/* Plans any product. It is a pure function of its arguments, and may restate `problem`: as its
 * transpose, or a complex one in reals. */
void mla_gemm_select(struct gemm_problem *problem, const struct cpu *cpu, int threads,
                     struct gemm_plan *plan);

/* Runs the problem that selection left. The plan's scratch has been acquired. */
void mla_gemm_run(const struct gemm_problem *problem, const struct gemm_plan *plan);

const char *mla_gemm_method_name(const struct gemm_plan *plan);

#endif
