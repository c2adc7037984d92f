/* The one threading primitive: run independent tasks, on the host's OpenMP team or on our pool. */
#include "runtime/parallel.h"

#include <fenv.h>
#include <stdatomic.h>

#include "runtime/openmp.h"
#include "runtime/pool.h"
#include "runtime/settings.h"
#include "runtime/trace.h"

/* A program may pin a thread or load OpenMP at any time. Looking takes under a microsecond. */
enum { LOOK_AGAIN_NS = 2000000 };

static _Thread_local struct {
    int64_t next_look;
    int cpu_count; /* 0 if unknown */
    bool leads_a_team;
    cpu_set_t cpus;
} caller;

int mla_callers_cpus(void) { return caller.cpu_count ? caller.cpu_count : MULACC_MAX_THREADS; }

static void look_around(void) {
    mla_look_for_openmp();
    if (sched_getaffinity(0, sizeof caller.cpus, &caller.cpus) == 0)
        mla_add_openmp_places(&caller.cpus);
    caller.cpu_count = mla_team_settings.oversubscribes ? 0 : CPU_COUNT(&caller.cpus);
}

enum { WORD_BITS = 64 };

/* Each thread starts with the task of its own number, so that a repeated call finds its data in
 * that core's cache. The others come from a counter. */
struct tasks {
    const struct scratch *scratch;
    task_function *run;
    const void *job;
    int64_t count;
    int reserved;
    femode_t mode; /* the caller's rounding, flushing of subnormals and traps, but not its flags */
    _Alignas(CACHE_LINE) _Atomic int64_t next;
    _Atomic uint64_t taken[MULACC_MAX_THREADS / WORD_BITS]; /* a bit for each reserved task */
};

static bool take_reserved(struct tasks *tasks, int task) {
    const uint64_t bit = (uint64_t)1 << task % WORD_BITS;
    return !(atomic_fetch_or(&tasks->taken[task / WORD_BITS], bit) & bit);
}

/* Returns -1 if none is left. The last are those of threads that are late, or found no memory. */
static int64_t take_another(struct tasks *tasks) {
    if (tasks->count > tasks->reserved) {
        const int64_t task = atomic_fetch_add(&tasks->next, 1);
        if (task < tasks->count)
            return task;
    }
    for (int first = 0; first < tasks->reserved; first += WORD_BITS)
        for (uint64_t left; (left = ~tasks->taken[first / WORD_BITS]);) {
            const int task = first + __builtin_ctzll(left);
            if (task >= tasks->reserved)
                break;
            if (take_reserved(tasks, task))
                return task;
        }
    return -1;
}

static bool work(void *argument, int thread) {
    struct tasks *tasks = argument;
    char *memory;
    if (thread >= tasks->reserved || !mla_thread_scratch(tasks->scratch, thread, &memory))
        return false;
    int64_t task = thread == 0 || take_reserved(tasks, thread) ? thread : take_another(tasks);
    if (task < 0)
        return false;
    femode_t own_mode;
    if (thread) {
        fegetmode(&own_mode);
        fesetmode(&tasks->mode);
    }
    for (; task >= 0; task = take_another(tasks))
        tasks->run(tasks->job, task, memory);
    if (thread)
        fesetmode(&own_mode);
    return true;
}

static void run_alone(const struct scratch *scratch, int64_t count, task_function *run,
                      const void *job) {
    char *memory;
    mla_thread_scratch(scratch, 0, &memory);
    for (int64_t task = 0; task < count; task++)
        run(job, task, memory);
}

static __attribute__((noinline)) void run_together(const struct scratch *scratch, int64_t count,
                                                   task_function *run, const void *job) {
    ASSUME(!caller.leads_a_team);
    const int64_t now = mla_now();
    if (now >= caller.next_look) {
        caller.next_look = now + LOOK_AGAIN_NS;
        look_around();
    }
    const int threads = (int)min64(scratch->threads, mla_callers_cpus());
    if (threads == 1 || mla_inside_openmp_region()) {
        run_alone(scratch, count, run, job);
        return;
    }
    const int reserved = (int)min64(threads, count);
    struct tasks tasks = {scratch, run, job, count, reserved, .next = reserved, .taken = {1}};
    fegetmode(&tasks.mode);
    caller.leads_a_team = true;
    if (!mla_run_on_openmp(threads, now, work, &tasks))
        mla_run_on_pool(reserved, &caller.cpus, work, &tasks);
    caller.leads_a_team = false;
}

void mla_parallel(const struct scratch *scratch, int64_t count, task_function *run,
                  const void *job) {
    if (scratch->threads == 1 || count <= 1)
        run_alone(scratch, count, run, job);
    else
        run_together(scratch, count, run, job);
}
