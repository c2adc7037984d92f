/* Fourier transforms against FFTW, and against any peer that has its interface. */
#ifndef BENCH_FFT_CASES_H
#define BENCH_FFT_CASES_H

#include "harness/plan.h"

extern const bench_family FFT_FAMILY;

#endif
