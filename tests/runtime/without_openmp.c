/* Prints the digest from inside a program that uses OpenMP, and whether the library took its team.
 * It is linked once as the library is built by default, and once as with -Dopenmp=false. */
#include "check/check.h"
#include "runtime/parallel.h"

#include <inttypes.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

static void note_region(const void *job, int64_t task, void *memory) {
    (void)memory;
    if (task == 0)
        **(bool *const *)job = omp_in_parallel();
}

int main(void) {
    enum { TEAM = 3 };
    setenv("MULACC_OVERSUBSCRIBE", "1", true);
    omp_set_num_threads(TEAM);
    if (mulacc_set_num_threads(TEAM) || mulacc_get_info(NULL, &(mulacc_info)MULACC_INFO_INIT))
        return EXIT_FAILURE;
    bool in_openmp = false, *job = &in_openmp;
    const struct scratch team = team_of(NULL, TEAM);
    mla_parallel(&team, TEAM, note_region, &job);
    printf("%s %016" PRIx64 "\n", in_openmp ? "openmp" : "pool", digest());
    return EXIT_SUCCESS;
}
