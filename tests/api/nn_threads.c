/* The network operators on a small stack: their bits with any number of threads, and their flags.
 */
#include "assertions.h"
#include "support/network.h"

#include <fenv.h>
#include <pthread.h>

enum { CALLS = 20 * NETWORK_TRIALS };

static void *try_all(void *context) {
    double *sums = calloc(CALLS, sizeof *sums);
    random_restart();
    for (int i = 0; i < CALLS; i++) {
        trial t = {.context = context, .options = MULACC_OPTIONS_INIT};
        feclearexcept(FE_ALL_EXCEPT);
        const char *fault = network_fault(i % NETWORK_TRIALS, &t);
        cr_expect(!fault, "call %d: %s", i, fault);
        cr_expect(!fetestexcept(FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO), "call %d raised a flag",
                  i);
        const double *values = values_of(&t.out);
        for (int64_t j = 0; j < shape_count(shape_of(&t.out)); j++)
            sums[i] += values[j];
        operands_release();
    }
    return sums;
}

Test(nn_threads, give_the_same_results_from_128_kib_stacks_and_raise_no_flag) {
    pthread_attr_t small_stack;
    pthread_attr_init(&small_stack);
    pthread_attr_setstacksize(&small_stack, 128 << 10);
    void *sums[2];
    for (int i = 0; i < 2; i++) {
        pthread_t thread;
        cr_assert(pthread_create(&thread, &small_stack, try_all,
                                 (void *)context_with(i ? 5 : 1, NULL)) == 0);
        cr_assert(pthread_join(thread, &sums[i]) == 0);
    }
    cr_assert_arr_eq(sums[0], sums[1], CALLS * sizeof(double));
    free(sums[0]);
    free(sums[1]);
    pthread_attr_destroy(&small_stack);
}
