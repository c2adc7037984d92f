/* Conversion of large arrays, beside memcpy. */
#ifndef BENCH_CONVERT_CASES_H
#define BENCH_CONVERT_CASES_H

#include "harness/plan.h"

extern const bench_family CONVERT_FAMILY;

#endif
