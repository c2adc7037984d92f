/* The host program's OpenMP runtime, if it has one. The library links none. */
#ifndef MLA_RUNTIME_OPENMP_H
#define MLA_RUNTIME_OPENMP_H

#include "runtime/os/os.h"

/* Notices a runtime that has been loaded since the last look. */
void mla_look_for_openmp(void);

bool mla_inside_openmp_region(void);

/* The size of team that the host's regions get on this thread, or 0 without a runtime. */
int mla_openmp_threads(void);

/* A runtime that binds threads leaves each one CPU. This adds the CPUs of the whole team. */
void mla_add_openmp_places(struct cpu_mask *cpus);

#endif
