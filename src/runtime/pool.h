/* The library's own threads. Each calling thread has a pool, which ends with it. */
#ifndef MLA_POOL_H
#define MLA_POOL_H

#include <sched.h>

#include "runtime/team.h"

/* Runs `work` on the caller and on up to threads - 1 workers, fewer if some cannot start or come
 * too late. The workers may run on `cpus`, or anywhere that the caller can if that is empty. */
void mla_run_on_pool(int threads, const cpu_set_t *cpus, team_function *work, void *job);

#endif
