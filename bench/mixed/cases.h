/* Low-precision products on packed weights, beside our own f32 and the peers that have them. */
#ifndef BENCH_MIXED_CASES_H
#define BENCH_MIXED_CASES_H

#include "harness/plan.h"

extern const bench_family MIXED_FAMILY;

#endif
