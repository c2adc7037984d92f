/* Planning and running through FFTW 3's interface, in a library that is loaded at run time. */
#ifndef BENCH_FFT_FFTW_H
#define BENCH_FFT_FFTW_H

#include "transforms.h"

typedef struct fftw_call {
    void *plan;
    void (*execute)(void *plan), (*destroy)(void *plan);
} fftw_call;

/* The system's FFTW for reals of 4 or 8 bytes, with its threads, or for long doubles. */
const peer *system_fftw(int bytes);

/* With `measure`, this overwrites both arrays. */
fftw_call fftw_prepare(const peer *library, const transform *t, int bytes, int threads,
                       bool measure, void *in, void *out);

#endif
