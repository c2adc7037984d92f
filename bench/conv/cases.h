/* Convolutions, against oneDNN or else im2col and a peer's GEMM. */
#ifndef BENCH_CONV_CASES_H
#define BENCH_CONV_CASES_H

#include "harness/plan.h"

extern const bench_family CONV_FAMILY;

#endif
