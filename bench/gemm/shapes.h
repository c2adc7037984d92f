/* The products to time: the rows of shapes/gemm.csv and of --shape. */
#ifndef BENCH_GEMM_SHAPES_H
#define BENCH_GEMM_SHAPES_H

#include "harness/plan.h"

#include <mulacc/mulacc.h>

/* Row-major C[m, n]. With trans_a, A is stored as [k, m]; with trans_b, B is stored as [n, k]. */
typedef struct gemm_shape {
    mulacc_type type;
    int m, n, k;
    bool trans_a, trans_b;
    int precision;  /* an entry of PRECISION_NAMES, or -1 */
    int leading[3]; /* of A, B and C, or 0 for dense */
    int offset;     /* of each buffer past a 64-byte boundary */
    double beta;
} gemm_shape;

static inline int element_bytes(mulacc_type type) {
    if (type == MULACC_S8 || type == MULACC_U8)
        return 1;
    return type == MULACC_F64 ? 8 : type == MULACC_BF16 || type == MULACC_F16 ? 2 : 4;
}

/* Adds rows whose `shape` is a gemm_shape. With a precision, they are the f32 ones, in sets that
 * are named for it too. */
void offer_gemm_shapes(bench_plan *plan, int precision);

#endif
