/* The host program's OpenMP runtime, if it has one. The library links none. */
#ifndef MLA_OPENMP_H
#define MLA_OPENMP_H

#include <sched.h>

#include "base/base.h"
#include "runtime/team.h"

/* Notices a runtime that has been loaded since the last look. */
void mla_look_for_openmp(void);

bool mla_inside_openmp_region(void);

/* The size of team that the host's regions get on this thread, or 0 without a runtime. */
int mla_openmp_threads(void);

/* A runtime that binds threads leaves each one CPU. This adds the CPUs of the whole team. */
void mla_add_openmp_places(cpu_set_t *cpus);

/* Runs `work` on the host's team, if that has `threads` threads and is both safe and fast to use.
 * Otherwise does nothing, and returns false. `now` is from mla_now. */
bool mla_run_on_openmp(int threads, int64_t now, team_function *work, void *job);

#endif
