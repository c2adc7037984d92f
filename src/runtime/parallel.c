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
    _Alignas(CACHE_LINE) _Atomic int64_t claimed = 0;
    _Alignas(CACHE_LINE) _Atomic int orphans = 0;
    int16_t orphan[MULACC_MAX_THREADS];

    /* Always the full team, even for few tasks: libgomp ends the threads that a team leaves out.
     * Each starts with the task of its own number, so that a repeated call finds its data in that
     * core's cache. */
#pragma omp parallel num_threads(scratch->threads)
    {
        const int thread = omp_get_thread_num(), team = omp_get_num_threads();
        femode_t own_mode;
        fegetmode(&own_mode);
        fesetmode(&callers_mode);
        char *memory = NULL;
        if (thread < count && !mla_thread_scratch(scratch, thread, &memory))
            orphan[atomic_fetch_add(&orphans, 1)] = (int16_t)thread;
        else
            for (int64_t task = thread; task < count;
                 task = count <= team ? count : team + atomic_fetch_add(&claimed, 1))
                run(job, task, memory);
        fesetmode(&own_mode);
    }

    char *memory; /* the caller's was acquired, so it does the tasks of threads that found none */
    mla_thread_scratch(scratch, 0, &memory);
    for (int i = 0; i < orphans; i++)
        run(job, orphan[i], memory);
}
