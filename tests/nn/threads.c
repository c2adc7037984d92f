/* The network operators on a small stack: their bits with any number of threads, and their flags.
 */
#include "support/callers.h"
#include "support/network.h"

#include <fenv.h>

enum { CALLS = 20 * NETWORK_TRIALS };

typedef struct {
    const mulacc_context *context;
    double sums[CALLS];
} series;

static mulacc_status try_all(void *item) {
    series *s = item;
    random_restart();
    for (int i = 0; i < CALLS; i++) {
        trial t = {.context = s->context, .options = MULACC_OPTIONS_INIT};
        feclearexcept(FE_ALL_EXCEPT);
        const char *fault = network_fault(i % NETWORK_TRIALS, &t);
        cr_expect(!fault, "call %d: %s", i, fault);
        cr_expect(!fetestexcept(FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO), "call %d raised a flag",
                  i);
        const double *values = values_of(&t.out);
        for (int64_t j = 0; j < shape_count(shape_of(&t.out)); j++)
            s->sums[i] += values[j];
        operands_release();
    }
    return MULACC_OK;
}

Test(nn_threads, give_the_same_results_from_128_kib_stacks_and_raise_no_flag) {
    series both[] = {{.context = context_with(1, NULL)}, {.context = context_with(5, NULL)}};
    for (int i = 0; i < COUNT(both); i++)
        run_on_threads(try_all, &both[i], sizeof *both, 1);
    cr_assert_arr_eq(both[0].sums, both[1].sums, sizeof both[0].sums);
}
