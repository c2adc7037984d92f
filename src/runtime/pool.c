/* The library's own threads, for where the host's OpenMP team is absent or unfit.
 *
 * Unlike an OpenMP region, a round has no barrier. The caller opens it, works, closes it, and waits
 * only for the workers that came in meanwhile. So a worker that has lost its core delays nobody,
 * and an idle one can afford to give its core to any thread that wants it. */
#include "runtime/pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/base.h"
#include "mulacc/runtime.h"
#include "runtime/trace.h"

enum {
    /* Waking a thread takes 5 to 50 microseconds, so after this long it adds at most a few percent
     * to the gap between two calls. */
    IDLE_SPIN_NS = 1000000,
    LEAST_WAIT_SPIN_NS = 50000,
    LONG_YIELD_NS = 500000,  /* more than the kernel's own threads take, and less than a tick */
    CROWDED_NS = 100000000,  /* Finding out again costs a tick, which is at most a tenth of this. */
    CROWDED_SPIN_NS = 10000, /* enough for the gap between two rounds of one call */
    POLLS_PER_YIELD = 64,    /* a few microseconds */
    RETRY_START_NS = 1000000000,
};

/* `round` holds a serial number above the team's size, and a size of 0 ends the workers. `door`
 * holds two flags above the number of workers that are inside. */
enum { NEXT_ROUND = 1 << 16, OPEN = 1 << 16, CALLER_SLEEPS = 1 << 17, COUNT_MASK = 0xffff };

struct worker {
    _Alignas(CACHE_LINE) _Atomic uint32_t sleeps;
    uint32_t first_round;
    struct pool *pool;
    pthread_t handle;
};

struct pool {
    _Alignas(CACHE_LINE) _Atomic uint32_t round;
    atomic_int callers_cpu;

    _Alignas(CACHE_LINE) _Atomic uint32_t door;
    int threads; /* These three change only while the door is closed. */
    team_function *work;
    void *job;

    _Alignas(CACHE_LINE) int started; /* counting the caller */
    int64_t next_start;               /* after a failure */
    cpu_set_t cpus;
    struct worker worker[MULACC_MAX_THREADS]; /* by thread number */
};

static _Thread_local struct pool *own_pool;
static pthread_key_t exit_key;
static bool have_key;

static void sleep_while(_Atomic uint32_t *word, uint32_t value) {
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, NULL, NULL, 0);
}

static void wake(_Atomic uint32_t *word) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

static void relax(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    __asm__ volatile("isb");
#endif
}

/* Threads wake each other along a binary tree, so none makes more than two system calls. */
static void wake_children(struct pool *pool, int thread, int threads) {
    for (int child = 2 * thread + 1; child <= 2 * thread + 2 && child < threads; child++) {
        _Atomic uint32_t *sleeps = &pool->worker[child].sleeps;
        if (*sleeps && atomic_exchange(sleeps, 0))
            wake(sleeps);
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
    if (now - patience->idle_since > IDLE_SPIN_NS)
        return false;
    sched_yield();
    if (mla_now() - now > LONG_YIELD_NS)
        patience->crowded_until = now + CROWDED_NS;
    return true;
}

static uint32_t await_round(struct worker *self, uint32_t last, struct patience *patience) {
    struct pool *pool = self->pool;
    for (;;) {
        for (int poll = 0; poll < POLLS_PER_YIELD; poll++, relax())
            if (pool->round != last)
                return pool->round;
        if (spin_on(patience))
            continue;
        self->sleeps = 1;
        while (pool->round == last && self->sleeps)
            sleep_while(&self->sleeps, 1);
        self->sleeps = 0;
    }
}

/* The scheduler sees no reason to part two threads while every other core has one, though that
 * may be only another library's idle worker. */
static void leave_cpu(int cpu) {
    cpu_set_t allowed, others;
    if (cpu < 0 || cpu >= CPU_SETSIZE || sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    others = allowed;
    CPU_CLR(cpu, &others);
    if (CPU_COUNT(&others) && sched_setaffinity(0, sizeof others, &others) == 0)
        (void)sched_setaffinity(0, sizeof allowed, &allowed);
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
        if (sched_getcpu() == pool->callers_cpu)
            leave_cpu(pool->callers_cpu);
        /* By now the open round may be a later one, with a smaller team. */
        if (atomic_fetch_add(&pool->door, 1) & OPEN && thread < pool->threads)
            pool->work(pool->job, thread);
        if (atomic_fetch_sub(&pool->door, 1) == CALLER_SLEEPS + 1)
            wake(&pool->door);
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
    munmap(pool, sizeof(struct pool));
    own_pool = NULL;
}

/* A child has none of its parent's workers, so it starts its own. */
static void forget_workers(void) {
    if (own_pool) {
        own_pool->started = 1;
        own_pool->door = 0;
        own_pool->next_start = 0;
    }
}

static void initialise(void) {
    have_key = pthread_key_create(&exit_key, end_pool) == 0 &&
               pthread_atfork(NULL, NULL, forget_workers) == 0;
}

static struct pool *make_pool(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialise);
    /* Like the workers' stacks, this is mostly never touched. */
    struct pool *pool =
        mmap(NULL, sizeof *pool, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pool == MAP_FAILED)
        return NULL;
    if (!have_key || pthread_setspecific(exit_key, pool) != 0) {
        munmap(pool, sizeof *pool);
        return NULL;
    }
    pool->started = 1;
    return pool;
}

static void start_workers(struct pool *pool, int threads) {
    /* The host's handlers expect its own threads, but a fault must still reach them. */
    static const int faults[] = {SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP};
    sigset_t blocked, callers;
    sigfillset(&blocked);
    for (int i = 0; i < COUNT(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &callers);
    for (; pool->started < threads; pool->started++) {
        struct worker *worker = &pool->worker[pool->started];
        *worker = (struct worker){.first_round = pool->round, .pool = pool};
        if (pthread_create(&worker->handle, NULL, serve, worker) != 0) {
            pool->next_start = mla_now() + RETRY_START_NS;
            break;
        }
        (void)pthread_setname_np(worker->handle, "mulacc");
        if (CPU_COUNT(&pool->cpus))
            (void)pthread_setaffinity_np(worker->handle, sizeof pool->cpus, &pool->cpus);
    }
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
}

/* ---- The caller ---- */

/* A worker that is running ends its last task within about as long as the caller has worked. After
 * that it has probably lost its core, and sleeping offers it this one. */
static void await_workers(struct pool *pool, int64_t start) {
    for (int64_t spin_until = 0, now = 0; !spin_until || now < spin_until;) {
        for (int poll = 0; poll < POLLS_PER_YIELD; poll++, relax())
            if (!pool->door)
                return;
        now = mla_now();
        if (!spin_until)
            spin_until = now + min64(max64(now - start, LEAST_WAIT_SPIN_NS), IDLE_SPIN_NS);
    }
    atomic_fetch_or(&pool->door, CALLER_SLEEPS);
    for (uint32_t door; (door = pool->door) != CALLER_SLEEPS;)
        sleep_while(&pool->door, door);
    atomic_fetch_and(&pool->door, ~(uint32_t)CALLER_SLEEPS);
}

void mla_run_on_pool(int threads, const cpu_set_t *cpus, team_function *work, void *job) {
    struct pool *pool = own_pool;
    if (!pool && !(pool = own_pool = make_pool())) {
        work(job, 0);
        return;
    }
    if (!CPU_EQUAL(cpus, &pool->cpus)) {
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
    atomic_fetch_or(&pool->door, OPEN);
    atomic_store_explicit(&pool->callers_cpu, sched_getcpu(), memory_order_relaxed);
    announce(pool, threads);
    wake_children(pool, 0, threads);
    work(job, 0);
    if (atomic_fetch_and(&pool->door, ~(uint32_t)OPEN) != OPEN)
        await_workers(pool, start);
}
