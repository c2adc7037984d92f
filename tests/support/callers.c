/* Starts threads that each make one call. */
#include "callers.h"

#include <pthread.h>
#include <stdlib.h>

/* Under the sanitizer, the lengths inlined into one FFT kernel do not share stack slots. */
#ifdef __SANITIZE_ADDRESS__
enum { SMALL_STACK = 1 << 20 };
#else
enum { SMALL_STACK = 128 << 10 };
#endif

typedef struct {
    pthread_t thread;
    pthread_barrier_t *start;
    caller_function *run;
    void *item;
    mulacc_status status;
} job;

static void *run_job(void *argument) {
    job *self = argument;
    pthread_barrier_wait(self->start);
    self->status = self->run(self->item);
    return NULL;
}

void run_on_threads(caller_function *run, void *items, size_t item_bytes, int count) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    cr_assert(pthread_attr_setstacksize(&attributes, SMALL_STACK) == 0);
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, count);
    job *jobs = calloc(count, sizeof *jobs);
    cr_assert(jobs);
    for (int i = 0; i < count; i++) {
        jobs[i] = (job){.start = &start, .run = run, .item = (char *)items + i * item_bytes};
        cr_assert(pthread_create(&jobs[i].thread, &attributes, run_job, &jobs[i]) == 0);
    }
    for (int i = 0; i < count; i++) {
        pthread_join(jobs[i].thread, NULL);
        cr_expect(jobs[i].status == MULACC_OK, "thread %d got status %d", i, jobs[i].status);
    }
    pthread_barrier_destroy(&start);
    pthread_attr_destroy(&attributes);
    free(jobs);
}

static mulacc_status run_product(void *p) { return product_run(p); }

void run_products_on_threads(product *products, int count) {
    run_on_threads(run_product, products, sizeof *products, count);
}
