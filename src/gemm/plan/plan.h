/* How a product will run. select.c makes a plan and driver.c follows it. */
#ifndef MLA_GEMM_PLAN_PLAN_H
#define MLA_GEMM_PLAN_PLAN_H

#include "gemm/kernel.h"
#include "runtime/scratch.h"

enum gemm_method {
    SMALL,    /* tiles or dot products with no plan, threads or arena */
    TILED,    /* tiles over a panel of B that stays in L2 */
    STREAMED, /* tiles over a few long rows of B at a time, for few rows of A */
    DOT,      /* the dot-product kernel */
    NARROW,   /* tiles that read a narrow B once, as it is stored, for few rows of A */
    STRASSEN  /* see strassen.h */
};

struct gemm_plan {
    const struct gemm_kernel *kernel;
    const struct gemm_kernel *real; /* the same, or the f32 kernel that serves a word kernel */
    microkernel_function *multiply;
    epilogue_pass *finish;
    add_function *add;
    enum gemm_method method;
    bool swapped; /* the problem was replaced by its transpose, to which all of this applies */

    /* Sums are cut along k into chunks of kc steps, which are added in order. The method and kc
     * decide the result's bits, and never depend on the thread count. Nothing below changes a bit.
     */
    int64_t kc;

    int height;          /* of a tile */
    int64_t nc;          /* a panel of B is kc by nc */
    int64_t mc;          /* rows that use a panel before it is replaced */
    int64_t group;       /* rows that are packed, or finished, together */
    bool pack_a, pack_b; /* packing a narrow B means expanding it */
    bool convert_a;      /* the tiles read A in `form`, and packing brings it to that */
    bool store_b;        /* a narrow B is first put in micro-panels */
    struct row_form form;
    struct micropanels_form micropanels;
    bool keep_a; /* all mc packed rows stay, for the later columns */
    bool staged; /* the sums go through scratch and `finish`, since a tile cannot end them */
    bool prefetch;
    bool in_cache; /* B is near, or so short that prefetching it would cost more than it saves */

    /* Each item of the batch is a grid of tasks. With `split_chunks` there is a task for each chunk
     * instead, that many at a time. */
    int64_t row_tasks, column_tasks, split_chunks;

    /* A thread's scratch holds a panel, then stored micro-panels, packed rows of A, and sums. */
    ptrdiff_t panel_step, stored_offset, a_offset, a_row, sums_offset, sums_row;
    struct scratch scratch;
};

/* Tasks and panels start at multiples of this many columns. */
static inline int64_t column_unit(const struct gemm_plan *plan) {
    return plan->method == DOT ? CACHE_LINE / plan->kernel->bytes : plan->kernel->nr;
}

/* The bytes that a step takes in a packed row of A, and in a column of a packed panel. */
static inline int64_t step_bytes(const struct gemm_plan *plan) {
    return plan->convert_a ? row_step_bytes(plan->form.type) : plan->kernel->bytes;
}

/* Of a micro-panel in a packed panel. An expanded one is in whole words. */
static inline ptrdiff_t panel_micropanel_bytes(const struct gemm_plan *plan, int64_t steps) {
    if (!plan->convert_a)
        return steps * plan->panel_step;
    return round_up(steps, 8) * step_bytes(plan) / 4 * plan->panel_step;
}

/* The bytes from one chunk's sums to the next's in a split. */
static inline ptrdiff_t split_stride(const struct gemm_problem *p, const struct gemm_plan *plan) {
    return round_up(p->m * p->n * plan->kernel->bytes, CACHE_LINE);
}

/* A pure function of its arguments, which may transpose `problem`. */
void mla_gemm_select(struct gemm_problem *problem, const struct cpu *cpu, int threads,
                     struct gemm_plan *plan);

/* Sets the plan's scratch sizes and layout from its other members. */
void mla_gemm_lay_out(const struct gemm_problem *problem, struct gemm_plan *plan);

const char *mla_gemm_method_name(const struct gemm_plan *plan);

/* The plan's scratch has been acquired. */
void mla_gemm_run(const struct gemm_problem *problem, const struct gemm_plan *plan);

#endif
