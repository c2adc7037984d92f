/* All of the drop-in libfftw3_threads and libfftw3_omp. FFTW's own call its private functions, and
 * so cannot load beside ours. These only lead the dynamic linker to the drop-in libfftw3, which has
 * the functions for threads too. */
#include "compat/fftw/shim.h"

/* The reference keeps that library among this one's dependencies. */
MULACC_API int FFTW(init_threads)(void) { return FFTW(planner_nthreads)() > 0; }
