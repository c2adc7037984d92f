/* The executors, which lend threads to parallel.c: the host's pool, the library's own, and the
 * host's OpenMP team, whose other services are in openmp.h. */
#ifndef MLA_RUNTIME_EXECUTOR_H
#define MLA_RUNTIME_EXECUTOR_H

#include <stdatomic.h>

#include "mulacc/runtime.h"
#include "runtime/os/os.h"

/* An executor runs this once as thread 0, and at most once as each other thread of the team. It
 * never waits, and thread 0 leaves no work undone even if no other comes. It returns whether it
 * found any work. */
typedef bool team_function(void *job, int thread);

/* A bit for each thread of a team. */
struct thread_flags {
    _Atomic uint64_t word[MULACC_MAX_THREADS / 64];
};

/* Sets a flag, and says whether this call was the first to. */
static inline bool claim_flag(struct thread_flags *flags, int thread) {
    const uint64_t bit = (uint64_t)1 << thread % 64;
    return !(atomic_fetch_or(&flags->word[thread / 64], bit) & bit);
}

/* Runs `work` on the pool that the context was given. Thread 0 need not be the caller. */
void mla_run_on_host_pool(const mulacc_context *context, int threads, team_function *work,
                          void *job);

/* Runs `work` on the caller and on up to threads - 1 workers, fewer if some cannot start or come
 * too late. The workers may run on `cpus`, or anywhere that the caller can if that is empty. */
void mla_run_on_own_pool(int threads, const struct cpu_mask *cpus, team_function *work, void *job);

/* Runs `work` on the host's team, if that has `threads` threads and is both safe and fast to use.
 * Otherwise does nothing, and returns false. `now` is from mla_now. */
bool mla_run_on_openmp(int threads, int64_t now, team_function *work, void *job);

#endif
