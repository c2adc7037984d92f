/* Measures the peak by running the loop for mulacc's instruction set on each thread. */
#include "peak.h"

#include "support.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

/* A trial takes a few milliseconds. The best of many is the one that nothing disturbed. */
enum { STEPS = 500000, TRIALS = 25 };

static peak_loop *choose_loop(bool f64) {
#ifdef __x86_64__
    mulacc_info info = MULACC_INFO_INIT;
    require_ok(mulacc_get_info(NULL, &info));
    if (strcmp(info.isa, "avx512") == 0)
        return f64 ? peak_avx512_double : peak_avx512_float;
    if (strcmp(info.isa, "avx2") == 0)
        return f64 ? peak_avx2_double : peak_avx2_float;
#endif
    /* What every CPU of the architecture has: SSE2 without FMA, or NEON. */
    return f64 ? peak_baseline_double : peak_baseline_float;
}

static double measure(peak_loop *loop, int threads) {
    double best = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        double flops = 0;
        const double start = seconds_now();
#pragma omp parallel num_threads(threads) reduction(+ : flops)
        flops += loop(STEPS);
        best = fmax(best, 1e-9 * flops / (seconds_now() - start));
    }
    return best;
}

double peak_gflops(mulacc_type type, int threads) {
    static double measured[2][MULACC_MAX_THREADS + 1];
    const bool f64 = type == MULACC_F64;
    double *peak = &measured[f64][threads];
    if (*peak == 0)
        *peak = measure(choose_loop(f64), threads);
    return *peak;
}
