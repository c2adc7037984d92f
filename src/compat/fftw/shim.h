/* FFTW 3's interface on mulacc, written from its manual. Each file is compiled for both precisions.
 */
#ifndef MLA_FFTW_SHIM_H
#define MLA_FFTW_SHIM_H

#include <pthread.h>

#include "fft/fft.h"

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

    struct split *split; /* NULL unless real and imaginary parts lie in separate arrays */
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

/* plan.c. A plan is NULL if it is invalid or unsupported. */
shim_plan *FFTW(mulacc_plan)(const struct request *request);
void FFTW(mulacc_run)(shim_plan *plan, void *in, void *out);

/* The arrays of a split transform. A side that is real has no imaginary array. */
struct split_arrays {
    real *in, *in_imaginary, *out, *out_imaginary;
};

/* split.c. The request's strides are in reals, and its pointers are not used. */
shim_plan *FFTW(mulacc_plan_split)(const struct request *request, struct split_arrays arrays);
void FFTW(mulacc_run_split)(shim_plan *plan, const struct split_arrays *arrays); /* NULL: its own */
void FFTW(mulacc_free_split)(struct split *split);

/* One side of the advanced interface. */
struct array {
    void *data;
    const int *embed;
    int stride, distance;
};

/* planners.c */
shim_plan *FFTW(mulacc_many)(enum family family, int sign, const int *kinds, int rank, const int *n,
                             int count, struct array in, struct array out);

/* The exported functions that other files call. */
MULACC_API void FFTW(destroy_plan)(shim_plan *plan);
MULACC_API void FFTW(execute)(shim_plan *plan);
MULACC_API double FFTW(cost)(const shim_plan *plan);
MULACC_API double FFTW(estimate_cost)(const shim_plan *plan);
MULACC_API void FFTW(flops)(const shim_plan *plan, double *additions, double *products,
                            double *fused);
MULACC_API void FFTW(print_plan)(const shim_plan *plan);
MULACC_API int FFTW(planner_nthreads)(void);
MULACC_API void FFTW(plan_with_nthreads)(int count);
MULACC_API void FFTW(cleanup_threads)(void);
MULACC_API void FFTW(forget_wisdom)(void);
MULACC_API void FFTW(export_wisdom)(void (*write)(char letter, void *data), void *data);
MULACC_API int FFTW(import_wisdom)(int (*read)(void *data), void *data);
MULACC_API int FFTW(import_system_wisdom)(void);

#endif
