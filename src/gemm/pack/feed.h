/* Between the driver's loops and the code that brings each panel and group of rows to a tile. */
#ifndef MLA_GEMM_PACK_FEED_H
#define MLA_GEMM_PACK_FEED_H

#include "gemm/plan/plan.h"
#include "gemm/run/small.h"

/* One task's share of one item of the batch. */
struct block {
    const struct gemm_plan *plan;
    const struct gemm_problem *problem;
    const struct epilogue *epilogue;
    struct view view[VIEWS];
    struct range rows, columns, steps;
    bool staged;
    enum triangle triangle;
    char *memory;
};

/* A panel of B is `steps` by `n`, from (l, j). */
struct panel {
    int64_t l, j, steps, n;
};

/* Points the tile at the panel, after packing it if the plan says so. The tile may also point at
 * `stored`. */
void mla_gemm_load_panel(const struct block *b, struct panel p, struct micropanels *stored,
                         struct microkernel_args *args);

/* Likewise for m rows of A, from row i. */
void mla_gemm_load_rows(const struct block *b, struct panel p, int64_t i, int64_t m,
                        struct microkernel_args *args);

/* triangle.c: the rest of run_group, for rows that the diagonal of the output may cross. The tile
 * holds the panel and the rows. */
void mla_gemm_run_triangle(const struct block *b, struct panel p, struct microkernel_args *args,
                           int64_t i, char *sums);

/* Applies the epilogue to accumulators in scratch. */
static inline void finish_block(const struct block *b, struct accumulators accumulators) {
    const struct epilogue_call call = epilogue_call_of(b->problem, b->view);
    b->plan->finish(&call, &accumulators);
}

/* Applies the epilogue to those of the sums that lie in the problem's triangle. */
void mla_gemm_finish_triangle(const struct block *b, struct range rows, struct range columns,
                              const char *sums, ptrdiff_t sums_row);

/* The rows of the block that meet the panel's columns within the triangle, and that share of the
 * columns which has an equal area. */
struct range mla_gemm_rows_of_triangle(const struct block *b, struct panel p);
struct range mla_gemm_share_of_triangle(const struct block *b, int64_t part);

/* Sets where the tile adds its sums for the rows from i and the columns from j, or ends them. */
static inline void aim_output(const struct block *b, struct panel p, struct microkernel_args *args,
                              bool ends, int64_t i, int64_t j, char *sums) {
    const bool first = p.l == b->steps.begin;
    args->partial = first ? NULL : sums;
    args->partial_row = b->plan->sums_row;
    if (ends) {
        set_tile_epilogue(args, b->epilogue, b->view, i, j);
        return;
    }
    args->out = sums;
    args->out_row = b->plan->sums_row;
    args->epilogue.plain = first;
    args->epilogue.alpha = 1;
    args->epilogue.terms = 0;
    args->epilogue.clamp = false;
}

static inline struct prefetch_stream lines_of_twin(const struct block *b, enum gemm_operand which,
                                                   struct prefetch_stream lines) {
    lines.next = lines.run_start += b->problem->structure.twin[which].offset;
    return lines;
}

/* The cache lines that loading a panel will read. */
struct prefetch_stream mla_gemm_lines_of_panel(const struct block *b, struct panel p);

enum { MAX_GROUP_REGIONS = 5 };

/* Lists what the m rows from row i will need from beyond L2, and returns the list's end. */
struct prefetch_stream *mla_gemm_list_group(const struct block *b, struct panel p, int64_t i,
                                            int64_t m, struct prefetch_stream *list);

#endif
