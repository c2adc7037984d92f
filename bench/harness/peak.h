/* The most arithmetic that this machine can do with the instruction set that mulacc is using. */
#ifndef BENCH_PEAK_H
#define BENCH_PEAK_H

#include <mulacc/mulacc.h>

/* For MULACC_F32 or MULACC_F64. It is measured when first asked for. */
double peak_gflops(mulacc_type type, int threads);

/* Does `steps` rounds of multiply-adds in registers, and returns the operations done. The build
 * makes each of these from peak_loop.c. */
typedef double peak_loop(int64_t steps);
peak_loop peak_baseline_float, peak_baseline_double;
peak_loop peak_avx2_float, peak_avx2_double;
peak_loop peak_avx512_float, peak_avx512_double;

#endif
