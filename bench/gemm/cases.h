/* The f32 and f64 GEMM cases. */
#ifndef BENCH_GEMM_CASES_H
#define BENCH_GEMM_CASES_H

#include "harness/plan.h"

extern const bench_family GEMM_FAMILY;

#endif
