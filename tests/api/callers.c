/* Starts threads that each run one product. */
#include "callers.h"

#include <pthread.h>

typedef struct {
    pthread_t thread;
    pthread_barrier_t *start;
    const product *work;
    mulacc_status status;
} job;

static void *run_job(void *argument) {
    job *self = argument;
    pthread_barrier_wait(self->start);
    self->status = product_run(self->work);
    return NULL;
}

void run_on_threads(const product *products, int count, size_t stack_bytes) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (stack_bytes)
        cr_assert(pthread_attr_setstacksize(&attributes, stack_bytes) == 0);
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, count);
    job *jobs = operand_memory(count * sizeof *jobs);
    for (int i = 0; i < count; i++) {
        jobs[i] = (job){.start = &start, .work = &products[i]};
        cr_assert(pthread_create(&jobs[i].thread, &attributes, run_job, &jobs[i]) == 0);
    }
    for (int i = 0; i < count; i++) {
        pthread_join(jobs[i].thread, NULL);
        cr_expect(jobs[i].status == MULACC_OK, "thread %d got status %d", i, jobs[i].status);
    }
    pthread_barrier_destroy(&start);
    pthread_attr_destroy(&attributes);
}
