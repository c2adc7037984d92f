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
} gemm_shape;

static inline int element_bytes(mulacc_type type) { return type == MULACC_F64 ? 8 : 4; }

/* Adds rows whose `shape` is a gemm_shape. */
void offer_gemm_shapes(bench_plan *plan);

#endif
