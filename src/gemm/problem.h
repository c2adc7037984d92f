/* A validated product, reduced to pointers and byte strides.
 *
 * The output has m rows and n columns, and each of its elements is a sum of k products. */
#ifndef MLA_GEMM_PROBLEM_H
#define MLA_GEMM_PROBLEM_H

#include "mulacc/epilogue.h"
#include "runtime/base.h"

/* A matrix. A stride is 0 where it broadcasts, and one element along an axis of size 1. */
struct view {
    char *data; /* NULL for an operand that is absent */
    ptrdiff_t row, column;
};

static inline struct view view_at(struct view v, int64_t i, int64_t j) {
    return (struct view){v.data + i * v.row + j * v.column, v.row, v.column};
}

static inline struct view view_transposed(struct view v) {
    return (struct view){v.data, v.column, v.row};
}

/* Those from OUT on have the output's shape. */
enum gemm_operand { A, B, OUT, C, BIAS, ADDEND, OPERANDS };

/* The numbers in an epilogue. ReLU has become a clamp. */
struct epilogue {
    double alpha, beta, low, high;
    mulacc_activation activation;
};

enum { MAX_BATCH_RANK = MULACC_MAX_RANK - 2 };

struct gemm_problem {
    int64_t m, n, k;
    mulacc_type type;
    bool reproducible;
    const struct gemm_kernel *packed_for; /* if B is in this kernel's strips, B.column apart */
    struct view view[OPERANDS];
    struct epilogue epilogue;

    int64_t batch; /* the product of batch_size */
    int batch_rank;
    int64_t batch_size[MAX_BATCH_RANK]; /* innermost first */
    ptrdiff_t batch_stride[MAX_BATCH_RANK][OPERANDS];
};

/* Whether the output is just the sums. */
static inline bool is_plain(const struct epilogue *e, const struct view *view) {
    return e->alpha == 1 && e->activation == MULACC_IDENTITY && !view[C].data && !view[BIAS].data &&
           !view[ADDEND].data;
}

#endif
