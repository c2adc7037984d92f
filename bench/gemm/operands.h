/* The buffers that a product's contenders share, and the reference that judges their output. */
#ifndef BENCH_GEMM_OPERANDS_H
#define BENCH_GEMM_OPERANDS_H

#include "shapes.h"

/* Few enough that checking them after each sample leaves the caches nearly as they were. */
enum { MAX_PROBES = 128 };

/* One output element whose right value is known. */
typedef struct gemm_probe {
    int64_t index;
    long double sum, magnitude; /* of the k products, and of their absolute values */
    double bias;
} gemm_probe;

typedef struct gemm_operands {
    gemm_shape shape;
    double beta;
    mulacc_tensor a, b, c, bias;
    gemm_probe probes[MAX_PROBES];
    int probe_count;
} gemm_operands;

/* Fills the inputs with seeded random numbers. */
void operands_create(gemm_operands *operands, const gemm_shape *shape);
void operands_destroy(gemm_operands *operands);

/* As match.reset and match.check. The error is the largest among the probes, each relative to the
 * sum of its terms' absolute values. */
void operands_reset(const gemm_operands *operands, bool whole);
verdict operands_check(const gemm_operands *operands, bool whole, int64_t calls, bool bias_relu);

#endif
