#include "team.h"

#include <sched.h>

/* It returns at once: mulacc then works on this thread, and waits for those that have joined. */
static void post(void *pool, int32_t threads, mulacc_team_work *work, void *job) {
    (void)threads; /* mulacc turns away those that it did not ask for. */
    struct team *team = pool;
    const unsigned sequence = atomic_load_explicit(&team->sequence, memory_order_relaxed);
    atomic_store_explicit(&team->sequence, sequence + 1, memory_order_relaxed);
    atomic_store_explicit(&team->work, work, memory_order_release);
    atomic_store_explicit(&team->job, job, memory_order_release);
    atomic_store_explicit(&team->sequence, sequence + 2, memory_order_release);
}

mulacc_status lead_team(struct team *team, int threads) {
    if (team->context && team->threads == threads)
        return MULACC_OK;
    mulacc_context_destroy(team->context);
    team->context = NULL;
    team->threads = threads;
    mulacc_context_options options = MULACC_CONTEXT_OPTIONS_INIT;
    options.threads = threads < MULACC_MAX_THREADS ? threads : MULACC_MAX_THREADS;
    options.run_team = post;
    options.pool = team;
    return mulacc_context_create(&options, &team->context);
}

/* Some tens of microseconds, which is longer than the serial work between two products. After that
 * a thread yields, in case the first one is waiting for its core. */
enum { SPINS = 1024 };

static void wait_a_moment(unsigned spins) {
    if (spins >= SPINS)
        sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

void serve_team(struct team *team, int thread, const void *node) {
    /* The first job may be an old one, which mulacc ignores. */
    unsigned served = 0, spins = 0;
    while (team->finished != node) {
        const unsigned sequence = team->sequence;
        mulacc_team_work *work = team->work;
        void *job = team->job;
        if (sequence == served || sequence % 2 || sequence != team->sequence) {
            wait_a_moment(spins++);
            continue;
        }
        work(job, thread);
        served = sequence;
        spins = 0;
    }
}
