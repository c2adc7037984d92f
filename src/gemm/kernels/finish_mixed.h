/* What the two files of the mixed epilogue share. */
#ifndef MLA_GEMM_KERNELS_FINISH_MIXED_H
#define MLA_GEMM_KERNELS_FINISH_MIXED_H

#include "format/kernels/values.h"
#include "gemm/kernels/parts.h"

static inline struct line line_at(const struct gemm_problem *p, const struct view *view, int which,
                                  int64_t i, int64_t j) {
    if (!view[which].data)
        return (struct line){0};
    return (struct line){view_at(view[which], i, j).data, view[which].column, p->type_of[which],
                         false};
}

static inline struct run run_at(const struct gemm_problem *p, const struct view *view, int which,
                                int64_t i, int64_t j) {
    return (struct run){line_at(p, view, which, i, j), line_at(p, view, SCALES + which, i, j),
                        line_at(p, view, ZEROS + which, i, j), 0, NULL};
}

bool PER_VARIANT(is_usual)(const struct gemm_problem *p, const struct view *view, int64_t m);

/* For a usual epilogue, where n is a whole number of vectors and at most RUN_BLOCK. */
finish_function PER_VARIANT(usual_rows);

#endif
