/* The transforms to time: the rows of fft.csv, and --fft. */
#ifndef BENCH_FFT_TRANSFORMS_H
#define BENCH_FFT_TRANSFORMS_H

#include "harness/plan.h"

/* Dense and row-major, out of place, with the batch outermost. */
typedef struct transform {
    enum { C2C, R2C, C2R } kind;
    int bytes; /* of a real */
    int rank, size[3], batch;
    int64_t points, in_elements, out_elements; /* of one transform */
} transform;

void offer_transforms(bench_plan *plan);

#endif
