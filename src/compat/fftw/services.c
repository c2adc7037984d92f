/* The calls that concern no one plan: memory and threads. */
#include <stdlib.h>

#include "compat/fftw/shim.h"

/* NOLINTBEGIN(misc-unused-parameters) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

/* A program that was linked to FFTW has room only for a string as long as FFTW's own, such as
 * "fftw-3.3.10-sse2-avx". */
MULACC_API const char FFTW(version)[] = "fftw-3.3.10-mulacc";
MULACC_API const char FFTW(cc)[] = "";
MULACC_API const char FFTW(codelet_optim)[] = "";

static void *allocate(size_t count, size_t each) {
    return count > PTRDIFF_MAX / 2 / each ? NULL : mla_allocate_aligned(count ? count * each : 1);
}

MULACC_API void *FFTW(malloc)(size_t bytes) { return allocate(bytes, 1); }
MULACC_API void *FFTW(alloc_real)(size_t count) { return allocate(count, sizeof(real)); }
MULACC_API void *FFTW(alloc_complex)(size_t count) { return allocate(count, 2 * sizeof(real)); }
MULACC_API void FFTW(free)(void *memory) { free(memory); }
MULACC_API int FFTW(alignment_of)(const real *address) { return (int)((uintptr_t)address % 16); }

static atomic_int threads = 1;

MULACC_API int FFTW(init_threads)(void) { return 1; }
void FFTW(plan_with_nthreads)(int count) {
    threads = (int)min64(max64(1, count), MULACC_MAX_THREADS);
}
int FFTW(planner_nthreads)(void) { return threads; }

MULACC_API void FFTW(cleanup)(void) { FFTW(forget_wisdom)(); }
void FFTW(cleanup_threads)(void) {
    threads = 1;
    FFTW(forget_wisdom)();
}

/* The planner is always safe, takes no time to speak of, and runs on mulacc's threads. */
MULACC_API void FFTW(make_planner_thread_safe)(void) {}
MULACC_API void FFTW(set_timelimit)(double seconds) {}
MULACC_API void FFTW(threads_set_callback)(void (*loop)(void), void *data) {}
/* NOLINTEND(misc-unused-parameters) */
