/* Products so small that choosing a plan would take as long as running one. */
#ifndef MLA_GEMM_RUN_SMALL_H
#define MLA_GEMM_RUN_SMALL_H

#include "gemm/kernel.h"

/* Three f64 matrices of this size fit in L2, and a micro-panel of B in L1. */
enum { SMALL_SIZE = 128 };

/* Rounding errors grow with the length of a chain of FMAs, so longer ones are cut. */
enum { LONGEST_KC = 2048 };

/* Whether it takes longer than a cube of 64, above which threads may pay. Moving an element takes
 * as long as four products. The sizes are under 2^20. */
INLINE bool is_worth_sharing(int64_t m, int64_t n, int64_t k) {
    return m * n * (k + 4) + 4 * k * (m + n) > INT64_C(64) * 64 * (64 + 12);
}

INLINE bool is_small(int64_t m, int64_t n, int64_t k) {
    const uint64_t sizes = ((uint64_t)m - 1) | ((uint64_t)n - 1) | ((uint64_t)k - 1);
    return LIKELY(sizes < SMALL_SIZE) || (sizes < 1 << 16 && !is_worth_sharing(m, n, k));
}

static inline bool tile_can_finish(const struct gemm_problem *p, int bytes) {
    return p->type != MULACC_S32 && !p->mixed_epilogue && is_fusable(&p->epilogue, p->view, bytes);
}

/* Sets the part of a tile that applies the epilogue to the output from (i, j) on. */
INLINE void set_tile_epilogue(struct microkernel_args *args, const struct epilogue *e,
                              const struct view *view, int64_t i, int64_t j) {
    fuse_epilogue(&args->epilogue, e, view, i, j);
    args->epilogue.plain &= !args->partial;
    args->out = view_at(view[OUT], i, j).data;
    args->out_row = view[OUT].row;
}

/* Sets all of a tile but its epilogue. */
INLINE void set_operands(struct microkernel_args *args, const struct gemm_kernel *kernel, int64_t m,
                         int64_t n, int64_t k, struct view a, struct view b) {
    args->m = m;
    args->n = n;
    args->steps = k;
    args->a = a.data;
    args->a_row = a.row;
    args->a_step = a.column;
    args->b = b.data;
    args->b_step = b.row;
    args->b_micropanel = (ptrdiff_t)kernel->nr * kernel->bytes;
    args->b_prefetch = 0;
    args->partial = NULL;
    args->streams = args->streams_end = NULL;
}

/* Runs a small tile whose B has this stride between columns, in the way that suits its shape, or
 * returns false if that needs a plan. Each sum is one chain of FMAs if `ordered` says so, or if the
 * product is worth sharing: a plan for threads then gives the same bits. */
bool mla_gemm_run_small(const struct gemm_kernel *kernel, struct microkernel_args *args,
                        ptrdiff_t b_column, bool ordered);

/* What that would return. */
bool mla_gemm_small_fits(const struct gemm_kernel *kernel, struct microkernel_args *args,
                         ptrdiff_t b_column, bool ordered);

/* Whether no other way can win by as much as it takes to compare them. */
INLINE bool suits_microkernel(const struct gemm_kernel *kernel, const struct microkernel_args *t,
                              ptrdiff_t b_column) {
    return (LIKELY(b_column == kernel->bytes) || t->n == 1) &&
           (LIKELY(t->m * t->steps <= 64) ||
            (t->steps <= LONGEST_KC &&
             t->n >= (t->m * t->steps <= 1024 ? kernel->lanes : 2 * kernel->lanes)));
}

INLINE bool run_small(const struct gemm_kernel *kernel, struct microkernel_args *args,
                      ptrdiff_t b_column, bool ordered) {
    if (!suits_microkernel(kernel, args, b_column))
        return mla_gemm_run_small(kernel, args, b_column, ordered);
    kernel->multiply(args);
    return true;
}

#endif
