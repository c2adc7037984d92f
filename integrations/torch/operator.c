#include "operator.h"

#include <time.h>

#include "host.h"

EXPORTED atomic_bool mla_torch_counts;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

int64_t begin_call(void) { return mla_torch_counts ? now() : 0; }

void end_call(struct aten_operator *called, enum verdict verdict, int64_t began) {
    if (!began || verdict == NOT_ON_CPU)
        return;
    called->tally[verdict].calls++;
    called->tally[verdict].nanoseconds += now() - began;
}

/* The default context would obey mulacc's own settings before PyTorch's. */
enum verdict find_context(const mulacc_context **context) {
    static mulacc_context *_Atomic by_threads[MULACC_MAX_THREADS + 1];
    const int wanted = host.threads();
    const int threads = wanted < MULACC_MAX_THREADS ? wanted : MULACC_MAX_THREADS;
    if (!by_threads[threads]) {
        mulacc_context_options options = MULACC_CONTEXT_OPTIONS_INIT;
        options.threads = threads;
        mulacc_context *made, *none = NULL;
        TRY(verdict_of(mulacc_context_create(&options, &made)));
        if (!atomic_compare_exchange_strong(&by_threads[threads], &none, made))
            mulacc_context_destroy(made);
    }
    *context = by_threads[threads];
    return SERVED;
}
