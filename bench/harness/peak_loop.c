/* A loop of nothing but multiply-adds, compiled once for each instruction set and type. */
#include "peak.h"

typedef PEAK_REAL vector __attribute__((vector_size(PEAK_VECTOR_BYTES)));

/* PEAK_CHAINS independent chains hide the latency, and with the factor still fit the registers. */
enum { LANES = PEAK_VECTOR_BYTES / sizeof(PEAK_REAL) };

double PEAK_FUNCTION(int64_t steps) {
    /* Volatile, so that the compiler can neither foresee the results nor drop them. The factor is
     * so small that the values stay normal. */
    volatile vector memory = (vector){0} + (PEAK_REAL)1e-12;
    const vector factor = memory;
    vector chains[PEAK_CHAINS];
    for (int i = 0; i < PEAK_CHAINS; i++)
        chains[i] = memory + 1;

    for (int64_t step = 0; step < steps; step++) {
#pragma GCC unroll 32
        for (int i = 0; i < PEAK_CHAINS; i++)
            chains[i] += chains[i] * factor;
    }

    for (int i = 0; i < PEAK_CHAINS; i++)
        memory = chains[i];
    return 2.0 * LANES * PEAK_CHAINS * (double)steps;
}
