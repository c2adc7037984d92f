/* The one threading primitive: run independent tasks. This is the only file that uses OpenMP. */
#include "runtime/parallel.h"

#include <fenv.h>
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>

/* A child has none of its parent's pool threads, and libgomp would wait for them for ever. The
 * parent's regions may be another library's, so every child runs serially. */
static bool forked;

static void note_fork(void) { forked = true; }

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, note_fork);
}

bool mla_must_run_serially(void) { return forked || omp_in_parallel(); }

int mla_openmp_threads(void) { return omp_get_max_threads(); }

void mla_parallel(const struct scratch *scratch, int64_t count, task_function *run,
                  const void *job) {
    if (scratch->threads == 1 || count == 1) {
        char *memory;
        mla_thread_scratch(scratch, 0, &memory);
        for (int64_t task = 0; task < count; task++)
            run(job, task, memory);
        return;
    }

    femode_t callers_mode; /* rounding, flushing of subnormals and traps, but not the flags */
    fegetmode(&callers_mode);
    _Alignas(CACHE_LINE) _Atomic int64_t next = 0;

    /* Always the full team, even for few tasks: libgomp ends the threads that a team leaves out. */
#pragma omp parallel num_threads(scratch->threads)
    {
        femode_t own_mode;
        fegetmode(&own_mode);
        fesetmode(&callers_mode);
        char *memory;
        if (mla_thread_scratch(scratch, omp_get_thread_num(), &memory))
            for (int64_t task; (task = atomic_fetch_add(&next, 1)) < count;)
                run(job, task, memory);
        fesetmode(&own_mode);
    }
}
