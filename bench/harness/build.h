/* The build of mulacc that the families call. They call it through this table, so that one process
 * can time two builds against each other. */
#ifndef BENCH_BUILD_H
#define BENCH_BUILD_H

#include <mulacc/mulacc.h>

#include "pairing.h"

struct bench_row;

/* clang-format off */
#define BUILD_FUNCTIONS(X)                                                                         \
    X(context_create) X(context_destroy) X(conv_filter_gradient) X(conv_filter_gradient_query)     \
    X(conv_plan_create) X(conv_plan_destroy) X(conv_plan_query) X(conv_plan_run) X(convert)        \
    X(error_message) X(fft_plan_bytes) X(fft_plan_create) X(fft_plan_destroy) X(fft_plan_query)    \
    X(fft_plan_run) X(gemm) X(gemm_query) X(pack) X(packed_destroy) X(packed_tensor) X(unpack)
/* clang-format on */

typedef struct build {
#define DECLARE(name) __typeof__(mulacc_##name) *(name);
    BUILD_FUNCTIONS(DECLARE)
#undef DECLARE
    const char *blas_path; /* of its libmulacc_blas.so */
} build;

/* The build in use. It is the one that the benchmark links, except within a baseline's match. */
extern build mulacc;

/* Loads the libmulacc.so of another build folder, or fails with the reason. */
void baseline_load(const char *path);

/* Has the row's family set it up once in each build, and makes a match of the two subjects. */
void baseline_open(const struct bench_row *row, match *game);
void baseline_close(const struct bench_row *row);

#endif
