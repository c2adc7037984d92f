/* Takes the place of openmp.c in a build with -Dopenmp=false, which never finds a runtime. */
#include "runtime/executor.h"
#include "runtime/openmp.h"

void mla_look_for_openmp(void) {}

bool mla_inside_openmp_region(void) { return false; }

int mla_openmp_threads(void) { return 0; }

void mla_add_openmp_places(struct cpu_mask *cpus) { (void)cpus; }

bool mla_run_on_openmp(int threads, int64_t now, team_function *work, void *job) {
    (void)threads, (void)now, (void)work, (void)job;
    return false;
}
