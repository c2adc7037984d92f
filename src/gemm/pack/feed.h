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
void mla_gemm_load_panel(const struct block *b, struct panel p, struct strips *stored,
                         struct tile *tile);

/* Likewise for m rows of A, from row i. */
void mla_gemm_load_rows(const struct block *b, struct panel p, int64_t i, int64_t m,
                        struct tile *tile);

/* triangle.c: the rest of run_group, for rows that the diagonal of the output may cross. The tile
 * holds the panel and the rows. */
void mla_gemm_run_triangle(const struct block *b, struct panel p, struct tile *tile, int64_t i,
                           char *sums);

/* Applies the epilogue to those of the sums that lie in the problem's triangle. */
void mla_gemm_finish_triangle(const struct block *b, struct range rows, struct range columns,
                              const char *sums, ptrdiff_t sums_row);

/* The rows of the block that meet the panel's columns within the triangle, and that share of the
 * columns which has an equal area. */
struct range mla_gemm_rows_of_triangle(const struct block *b, struct panel p);
struct range mla_gemm_share_of_triangle(const struct block *b, int64_t part);

/* Sets where the tile adds its sums for the rows from i and the columns from j, or ends them. */
static inline void aim_tile(const struct block *b, struct panel p, struct tile *tile, bool ends,
                            int64_t i, int64_t j, char *sums) {
    const bool first = p.l == b->steps.begin;
    tile->partial = first ? NULL : sums;
    tile->partial_row = b->plan->sums_row;
    if (ends) {
        set_tile_epilogue(tile, b->epilogue, b->view, i, j);
        return;
    }
    tile->out = sums;
    tile->out_row = b->plan->sums_row;
    tile->plain = first;
    tile->alpha = 1;
    tile->terms = 0;
    tile->clamp = false;
}

static inline struct ahead lines_of_twin(const struct block *b, enum gemm_operand which,
                                         struct ahead lines) {
    lines.next = lines.run_start += b->problem->structure.twin[which].offset;
    return lines;
}

/* The cache lines that loading a panel will read. */
struct ahead mla_gemm_lines_of_panel(const struct block *b, struct panel p);

enum { MAX_GROUP_REGIONS = 5 };

/* Lists what the m rows from row i will need from beyond L2, and returns the list's end. */
struct ahead *mla_gemm_list_group(const struct block *b, struct panel p, int64_t i, int64_t m,
                                  struct ahead *list);

#endif
