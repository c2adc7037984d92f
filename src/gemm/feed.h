/* Between the driver's loops and the code that brings each panel and group of rows to a tile. */
#ifndef MLA_GEMM_FEED_H
#define MLA_GEMM_FEED_H

#include "gemm/plan.h"

/* One task's share of one item of the batch. */
struct block {
    const struct gemm_plan *plan;
    const struct gemm_problem *problem;
    const struct epilogue *epilogue;
    struct view view[VIEWS];
    struct range rows, columns, steps;
    bool staged;
    char *memory;
};

/* A panel of B is `steps` by `n`, from (l, j). */
struct panel {
    int64_t l, j, steps, n;
};

/* Points the tile at the panel, after packing it if the plan says so. The tile may also point at
 * `stored`. */
void mla_gemm_load_panel(const struct block *b, struct panel p, struct strips *stored,
                         struct tile *tile);

/* Likewise for m rows of A, from row i. */
void mla_gemm_load_rows(const struct block *b, struct panel p, int64_t i, int64_t m,
                        struct tile *tile);

/* The cache lines that loading a panel will read. */
struct ahead mla_gemm_lines_of_panel(const struct block *b, struct panel p);

/* Lists what the m rows from row i will need from beyond L2, and returns the list's end. */
struct ahead *mla_gemm_list_group(const struct block *b, struct panel p, int64_t i, int64_t m,
                                  struct ahead *list);

#endif
