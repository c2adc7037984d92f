/* FFTW 3's interface on mulacc, written from its manual. Each file is compiled for both precisions.
 */
#ifndef MLA_FFTW_SHIM_H
#define MLA_FFTW_SHIM_H

#include <pthread.h>

#include "fft/plan.h"

#if REAL_BITS == 64
typedef double real;
#define REAL_TYPE MULACC_F64
#define FFTW(name) fftw_##name
#else
typedef float real;
#define REAL_TYPE MULACC_F32
#define FFTW(name) fftwf_##name
#endif

typedef struct shim_plan {
    mulacc_context *context;
    mulacc_fft_plan *plan;
    void *in, *out;

    /* Execution cannot fail, so this is kept, untouched, for when scratch cannot be allocated. */
    mulacc_options reserve;
    pthread_mutex_t reserve_lock;
} shim_plan;

/* A length, and its strides in the input's and the output's elements. */
struct dim {
    ptrdiff_t n, in, out;
};

enum family { COMPLEX, REAL_TO_COMPLEX, COMPLEX_TO_REAL, REAL_TO_REAL };

/* Any more axes than this are refused, even if they have the length 1. */
enum { MAX_DIMS = 64 };

struct request {
    enum family family;
    int sign;
    const int *kinds; /* from reals to reals: FFTW's kind for each transformed axis */
    void *in, *out;
    int rank, batch_rank;
    struct dim dim[MAX_DIMS]; /* the transformed axes, and then those of the batch */
};

/* NULL if it is invalid or unsupported. */
shim_plan *FFTW(mulacc_plan)(const struct request *request);

MULACC_API void FFTW(destroy_plan)(shim_plan *plan);
MULACC_API int FFTW(planner_nthreads)(void);

#endif
