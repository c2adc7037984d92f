/* Products whose epilogue the driver cannot apply, because it is gated or its rows are scattered.
 */
#ifndef MLA_GEMM_METHODS_STRIPS_H
#define MLA_GEMM_METHODS_STRIPS_H

#include "base/indices.h"
#include "gemm/run/driver.h"

/* A vector of checked indices of rows. Without `data`, row i is i. */
struct row_list {
    const char *data;
    ptrdiff_t stride;
    mulacc_type type;
};

static inline int64_t listed_row(struct row_list list, int64_t i) {
    return list.data ? load_index(list.data + i * list.stride, list.type) : i;
}

struct strips {
    const struct gemm_problem *whole;
    struct gemm_problem sums; /* The same product without its epilogue, which the driver runs. */

    /* In the orientation of `whole`. */
    int64_t height, width; /* of a strip */
    int64_t unit;          /* The driver's columns start at multiples of this. */
    int64_t lead;          /* The up projection starts this far past such a column. */

    ptrdiff_t offset, row; /* of the strips in a thread's scratch */
};

/* Plans `sums`, and adds room for the strips to the plan's scratch. `whole` is real, and must
 * outlast `strips`. */
void mla_strips_select(const struct gemm_problem *whole, const struct cpu *cpu, int threads,
                       struct strips *strips, struct gemm_plan *plan);

/* Runs the share of `whole` that goes with a block of `sums` from mla_gemm_start_task. `view` has
 * the views of `whole` for the block's item. `rows` says where its rows are in the output and the
 * epilogue's terms. */
void mla_strips_run_block(const struct strips *strips, struct block *b, const struct view *view,
                          struct row_list rows);

/* Runs all the tasks. The plan's scratch has been acquired. */
void mla_strips_run(const struct strips *strips, const struct gemm_plan *plan);

/* The rows of the caller's product that a block covers. */
static inline struct range given_rows(const struct block *b) {
    return b->plan->orientation == AS_GIVEN ? b->rows : b->columns;
}

#endif
