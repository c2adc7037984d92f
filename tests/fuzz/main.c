/* libFuzzer's entry points. Each input becomes a few calls of one family. */
#include <stdlib.h>
#include <string.h>

#include "families.h"
#include "runtime/executor.h"

/* Races would steer the search, so the caller plays the team's last thread and then itself. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl*): the linker's name */
void __wrap_mla_run_on_own_pool(int threads, const struct cpu_mask *cpus, team_function *work,
                                void *job) {
    (void)cpus;
    work(job, threads - 1);
    work(job, 0);
}

/* Puts defaults before the user's options. The entropic schedule would take most of the time. */
int LLVMFuzzerInitialize(int *argc, char ***argv) {
    static char *defaults[] = {"-entropic=0", "-max_len=400", "-timeout=30", "-rss_limit_mb=2048",
                               "-print_funcs=0"};
    static char **all;
    setenv("MULACC_OVERSUBSCRIBE", "1", true);
    all = calloc(*argc + COUNT(defaults) + 1, sizeof *all);
    ASSUME(all);
    all[0] = **argv;
    memcpy(all + 1, defaults, sizeof defaults);
    memcpy(all + 1 + COUNT(defaults), *argv + 1, (*argc - 1) * sizeof *all);
    *argc += COUNT(defaults);
    *argv = all;
    return atexit(print_tally);
}

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

/* The corpus fills with the families that have the most code, so every other input starts afresh.
 */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    if (seed % 2 || most < sizeof seed)
        return LLVMFuzzerMutate(data, size, most);
    memcpy(data, &seed, sizeof seed);
    return sizeof seed;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    typedef void (*family)(void);
    start_input(data, size);
    ONE_OF(family, fuzz_runtime, fuzz_blocks, fuzz_convert, fuzz_convert, fuzz_gemm, fuzz_gemm,
           fuzz_gemm, fuzz_conv, fuzz_conv, fuzz_conv, fuzz_fft, fuzz_fft, fuzz_signal, fuzz_signal,
           fuzz_nn, fuzz_nn, fuzz_nn, fuzz_nn, fuzz_training, fuzz_training)
    ();
    end_calls();
    return 0;
}
