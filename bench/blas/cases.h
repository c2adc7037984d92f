/* Routines of libmulacc_blas against those of other BLAS libraries. */
#ifndef BENCH_BLAS_CASES_H
#define BENCH_BLAS_CASES_H

#include "harness/plan.h"

extern const bench_family BLAS_FAMILY;

#endif
