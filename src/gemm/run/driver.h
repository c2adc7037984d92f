/* The steps of the driver, and how a method replaces them. */
#ifndef MLA_GEMM_RUN_DRIVER_H
#define MLA_GEMM_RUN_DRIVER_H

#include "gemm/plan/plan.h"
#include "gemm/prefetch.h"

/* One task's share of one item of the batch. */
struct block {
    const struct gemm_plan *plan;
    const struct gemm_problem *problem;
    struct view view[VIEWS];
    struct range rows, columns, steps;
    char *memory;       /* the thread's scratch */
    int64_t kept_a_end; /* The rows before this are in scratch, packed for earlier columns. */
    int64_t place;      /* of the current panel in its sweep */

    /* These are the problem's and the plan's, except in a task that computes one chunk of k. */
    const struct epilogue *epilogue;
    enum write_out write_out;
    const struct writer *writer;
};

/* A panel of B is `steps` by `n`, from step l and column j. */
struct panel {
    int64_t l, j, steps, n;
};

/* The part of an operand that is `rows` by `columns`, from (i, j). */
struct region {
    int64_t i, j, rows, columns;
};

/* ---- What a method supplies. A plan with any of this runs on a base kernel, in reals. ---- */

enum { MAX_PACKER_SOURCES = 2 };

/* Packs an operand that is not a plain matrix. */
struct packer {
    /* Packs A as rows, each with a cache line to spare, or B as micro-panels. For B, `to.row` leads
     * to the next step and `to.column` to the next micro-panel. */
    void (*pack)(const struct block *b, enum gemm_operand which, struct region r, struct view to);

    /* Writes `sources` streams, of equal lengths, for the memory that `pack` would read. */
    void (*list_sources)(const struct block *b, enum gemm_operand which, struct region r,
                         struct prefetch_stream *list);
    int sources;

    bool transposes; /* It does so whatever the strides, so it wants whole vectors of rows. */
};

/* Writes something other than the whole output, once. Only `run_group` is required. */
struct writer {
    /* Replaces mla_gemm_run_group. */
    void (*run_group)(const struct block *b, struct panel p, struct microkernel_args *args,
                      int64_t i, char *accumulators);

    /* The rows that meet a panel. They start where a group would, and in later columns start and
     * end no earlier. */
    struct range (*rows_of_panel)(const struct block *b, struct panel p);

    /* The columns of each of the plan's `column_tasks`, if the rows are not cut. */
    struct range (*columns_of_task)(const struct block *b, int64_t task);

    /* Writes out any block of finished accumulators. Without it, k is not split among tasks. */
    void (*write_sums)(const struct block *b, struct accumulators sums);

    /* A stream for what it writes besides this region of the output. */
    struct prefetch_stream (*other_output)(const struct block *b, struct region r);

    double share;            /* of the output that it computes */
    bool needs_accumulators; /* in scratch, even where the microkernel could write the output */
};

static inline double computed_share(const struct gemm_plan *plan) {
    return plan->overrides.writer ? plan->overrides.writer->share : 1;
}

/* Tasks start at multiples of this many columns. A base kernel has tiles of any whole vectors, so
 * where it makes its own panels of a plain B, a cache line of the output is enough. */
static inline int64_t task_unit(const struct gemm_plan *plan) {
    const struct driver_overrides *o = &plan->overrides;
    const bool is_free = plan->method == TILED && plan->multiply == plan->base->multiply &&
                         plan->b.source == B_PACKED && plan->b.conversion == B_UNCONVERTED &&
                         !o->writer && !o->runs_blocks;
    return is_free ? min64(plan->base->nr, CACHE_LINE / plan->base->bytes) : column_unit(plan);
}

/* ---- Pack B: pack/pack_b.c ---- */

/* Points `args` at the panel, after packing it if the plan says so. It may point at `stored` too.
 */
void mla_gemm_pack_b(const struct block *b, struct panel p, struct micropanels *stored,
                     struct microkernel_args *args);

/* With `packs_ahead`, these stand in for that. The first says what of the panel after p the
 * microkernel may pack, while `args` has p. The second packs the rest, and points `args` at it. */
struct panel_copy mla_gemm_start_copy(const struct block *b, const struct microkernel_args *args,
                                      struct panel next);
void mla_gemm_finish_copy(const struct block *b, struct panel p, const struct panel_copy *copy,
                          struct microkernel_args *args);

/* Lists the memory that packing will read, in at most MAX_PACKER_SOURCES streams. Returns how many.
 */
int mla_gemm_list_b(const struct block *b, struct panel p, struct prefetch_stream *list);

/* ---- Pack A: pack/pack_a.c, with the same two functions for the m rows from row i ---- */

void mla_gemm_pack_a(const struct block *b, struct panel p, int64_t i, int64_t m,
                     struct microkernel_args *args);
int mla_gemm_list_a(const struct block *b, struct panel p, int64_t i, int64_t m,
                    struct prefetch_stream *list);

/* ---- Microkernel and write out ---- */

static inline bool is_last_chunk(const struct block *b, struct panel p) {
    return p.l + p.steps == b->steps.end;
}

/* Adds the product that `args` describes to the accumulators of the earlier chunks. The result
 * goes back to them, or with `to_output` through the epilogue to the output at (i, j). */
static inline void run_microkernel(const struct block *b, struct panel p,
                                   struct microkernel_args *args, bool to_output, int64_t i,
                                   int64_t j, char *accumulators) {
    const bool first = p.l == b->steps.begin;
    args->partial = first ? NULL : accumulators;
    args->partial_row = b->plan->accumulators_row;
    if (to_output) {
        set_output(args, b->epilogue, b->view, i, j);
    } else {
        args->out = accumulators;
        args->out_row = b->plan->accumulators_row;
        args->epilogue.plain = first;
        args->epilogue.alpha = 1;
        args->epilogue.terms = 0;
        args->epilogue.clamp = false;
    }
    b->plan->multiply(args);
}

/* Applies the epilogue to accumulators in scratch. */
static inline void write_out(const struct block *b, struct accumulators accumulators) {
    const struct epilogue_call call = epilogue_call_of(b->problem, b->view);
    b->plan->epilogue(&call, &accumulators);
}

/* Multiplies the rows from row i by the panel, both of which `args` holds, and after the last chunk
 * writes them out. `accumulators` is their place in scratch. */
void mla_gemm_run_group(const struct block *b, struct panel p, struct microkernel_args *args,
                        int64_t i, char *accumulators);

/* Runs a block on the calling thread. */
void mla_gemm_run_block(struct block *b);

/* For a method that takes columns in an order of its own. It cuts the rows with the first function,
 * sets `kept_a_end` to the start of each such block, and then calls the second for any number of
 * column ranges, which share the packed rows. `next` is the range to prefetch, and may be empty. */
int64_t mla_gemm_end_of_block(const struct block *b, struct range rows);
void mla_gemm_run_columns(struct block *b, struct range next);

/* Makes the block of a task, for a plan that is a grid. Tasks count on through the batch. */
void mla_gemm_start_task(struct block *b, const struct gemm_problem *p,
                         const struct gemm_plan *plan, int64_t task, void *memory);

/* cells.c: the first narrows the block of a whole item to a cell of the plan's grid. The second
 * makes it each piece of a run in turn, and then returns false. `column` starts as 0. */
void mla_gemm_narrow_to_cell(struct block *b, int64_t cell);
bool mla_gemm_next_piece(struct block *b, int64_t task, int64_t *column);

/* items.c: runs whole items of the batch, for a plan whose grid has one cell. */
void mla_gemm_run_items(const struct gemm_problem *p, const struct gemm_plan *plan,
                        struct range items, void *memory);

/* Sets the problem's `views` views to those of one item of the batch. */
void mla_gemm_views_of_item(const struct gemm_problem *p, int64_t item, struct view *view);

/* The first row of a tile, where tasks and blocks may be cut. For the tile after the last, m. */
int64_t mla_gemm_first_row_of(const struct gemm_problem *p, const struct gemm_plan *plan,
                              int64_t tile);

#endif
