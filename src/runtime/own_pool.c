/* The library's own threads, for where the host lends no pool and its OpenMP team is absent or
 * unfit. Each calling thread has a pool, which ends with it.
 *
 * Unlike an OpenMP region, a round has no barrier (see door.h). So an idle worker can afford to
 * give its core to any thread that wants it. */
#include <string.h>

#include "runtime/door.h"
#include "runtime/executor.h"

/* These are estimates from the scheduler's time scales, not fitted to a CPU. */
enum {
    LONG_YIELD_NS = 500000,  /* more than the kernel's own threads take, and less than a tick */
    CROWDED_NS = 100000000,  /* Finding out again costs a tick, which is at most a tenth of this. */
    CROWDED_SPIN_NS = 10000, /* enough for the gap between two rounds of one call */
    RETRY_START_NS = 1000000000, /* after a thread could not start */
};

/* `round` holds a serial number above the team's size, and a size of 0 ends the workers. */
enum { NEXT_ROUND = 1 << 16, COUNT_MASK = NEXT_ROUND - 1 };

struct worker {
    _Alignas(CACHE_LINE) _Atomic uint32_t sleeps;
    uint32_t first_round;
    struct pool *pool;
    pthread_t handle;
};

struct pool {
    _Alignas(CACHE_LINE) _Atomic uint32_t round;
    atomic_int callers_cpu;

    _Alignas(CACHE_LINE) struct door door;
    int threads; /* These three change only while the door is closed. */
    team_function *work;
    void *job;

    _Alignas(CACHE_LINE) int started; /* counting the caller */
    int64_t next_start;               /* after a failure */
    struct cpu_mask cpus;
    struct worker worker[MULACC_MAX_THREADS]; /* by thread number */
};

static _Thread_local struct pool *own_pool;
static pthread_key_t exit_key;
static bool have_key;

/* Threads wake each other along a binary tree, so none makes more than two system calls. */
static void wake_children(struct pool *pool, int thread, int threads) {
    for (int child = 2 * thread + 1; child <= 2 * thread + 2 && child < threads; child++) {
        _Atomic uint32_t *sleeps = &pool->worker[child].sleeps;
        if (*sleeps && atomic_exchange(sleeps, 0))
            mla_os_wake(sleeps);
    }
}

/* ---- A worker ---- */

struct patience {
    int64_t idle_since, crowded_until;
};

/* Says whether to go on spinning. A thread that never yields, such as an idle worker of OpenBLAS,
 * keeps a core that it is given until the next tick. Only a thread that wakes can take it back
 * sooner, so a worker that meets such a neighbour sleeps between rounds for a while. */
static bool spin_on(struct patience *patience) {
    const int64_t now = mla_now();
    if (!patience->idle_since)
        patience->idle_since = now;
    if (now < patience->crowded_until)
        return now - patience->idle_since < CROWDED_SPIN_NS;
    if (now - patience->idle_since > LONGEST_SPIN_NS)
        return false;
    mla_os_yield();
    if (mla_now() - now > LONG_YIELD_NS)
        patience->crowded_until = now + CROWDED_NS;
    return true;
}

static uint32_t await_round(struct worker *self, uint32_t last, struct patience *patience) {
    struct pool *pool = self->pool;
    for (;;) {
        for (int poll = 0; poll < POLLS_PER_CLOCK; poll++, spin_pause())
            if (pool->round != last)
                return pool->round;
        if (spin_on(patience))
            continue;
        self->sleeps = 1;
        while (pool->round == last && self->sleeps)
            mla_os_sleep_while(&self->sleeps, 1);
        self->sleeps = 0;
    }
}

static void *serve(void *argument) {
    struct worker *self = argument;
    struct pool *pool = self->pool;
    const int thread = (int)(self - pool->worker);
    struct patience patience = {0};
    for (uint32_t round = self->first_round;;) {
        round = await_round(self, round, &patience);
        const int threads = (int)(round & COUNT_MASK);
        if (!threads)
            return NULL;
        if (thread >= threads)
            continue;
        patience.idle_since = 0;
        wake_children(pool, thread, threads);
        /* The scheduler sees no reason to part two threads while every other core has one, though
         * that may be only another library's idle worker. */
        if (mla_os_current_cpu() == pool->callers_cpu)
            mla_os_leave_cpu(pool->callers_cpu);
        /* By now the open round may be a later one, with a smaller team. */
        if (enter_door(&pool->door) && thread < pool->threads)
            pool->work(pool->job, thread);
        leave_door(&pool->door);
    }
}

/* ---- The pool's life ---- */

static void announce(struct pool *pool, int threads) {
    pool->round = (pool->round & ~(uint32_t)COUNT_MASK) + NEXT_ROUND + (uint32_t)threads;
}

static void stop_workers(struct pool *pool) {
    announce(pool, 0);
    for (int thread = 0; thread < pool->started; thread++)
        wake_children(pool, thread, pool->started);
    for (; pool->started > 1; pool->started--)
        pthread_join(pool->worker[pool->started - 1].handle, NULL);
}

static void end_pool(void *pool) {
    stop_workers(pool);
    mla_os_unmap(pool, sizeof(struct pool));
    own_pool = NULL;
}

/* A child has none of its parent's workers, so it starts its own. */
static void forget_workers(void) {
    if (own_pool) {
        own_pool->started = 1;
        own_pool->door.state = 0;
        own_pool->next_start = 0;
    }
}

static void initialise(void) {
    have_key =
        pthread_key_create(&exit_key, end_pool) == 0 && mla_os_at_fork(NULL, NULL, forget_workers);
}

static struct pool *make_pool(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialise);
    /* Like the workers' stacks, this is mostly never touched. */
    struct pool *pool = mla_os_map(sizeof *pool);
    if (!pool)
        return NULL;
    if (!have_key || pthread_setspecific(exit_key, pool) != 0) {
        mla_os_unmap(pool, sizeof *pool);
        return NULL;
    }
    pool->started = 1;
    return pool;
}

static void start_workers(struct pool *pool, int threads) {
    for (; pool->started < threads; pool->started++) {
        struct worker *worker = &pool->worker[pool->started];
        *worker = (struct worker){.first_round = pool->round, .pool = pool};
        if (!mla_os_start_worker(&worker->handle, serve, worker, &pool->cpus)) {
            pool->next_start = mla_now() + RETRY_START_NS;
            break;
        }
    }
}

/* ---- The caller ---- */

void mla_run_on_own_pool(int threads, const struct cpu_mask *cpus, team_function *work, void *job) {
    struct pool *pool = own_pool;
    if (!pool && !(pool = own_pool = make_pool())) {
        work(job, 0);
        return;
    }
    if (memcmp(cpus, &pool->cpus, sizeof *cpus) != 0) {
        stop_workers(pool);
        pool->cpus = *cpus;
    }
    const int64_t start = mla_now();
    if (threads > pool->started && start >= pool->next_start)
        start_workers(pool, threads);
    threads = (int)min64(threads, pool->started);

    pool->threads = threads;
    pool->work = work;
    pool->job = job;
    open_door(&pool->door);
    atomic_store_explicit(&pool->callers_cpu, mla_os_current_cpu(), memory_order_relaxed);
    announce(pool, threads);
    wake_children(pool, 0, threads);
    work(job, 0);
    mla_close_door(&pool->door, start);
}
