/* The one threading primitive: run independent tasks, on the executor that suits the call. */
#include "runtime/parallel.h"

#include <fenv.h>

#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/openmp.h"
#include "runtime/settings.h"

/* A program may pin a thread or load OpenMP at any time. Looking takes under a microsecond. */
enum { LOOK_AGAIN_NS = 2000000 };

static _Thread_local struct {
    int64_t next_look;
    int cpu_count; /* 0 if unknown */
    bool leads_a_team;
    struct cpu_mask cpus;
} caller;

int mla_callers_cpus(void) { return caller.cpu_count ? caller.cpu_count : MULACC_MAX_THREADS; }

static void look_around(void) {
    mla_look_for_openmp();
    if (mla_os_affinity(&caller.cpus))
        mla_add_openmp_places(&caller.cpus);
    caller.cpu_count = mla_team_settings.oversubscribes ? 0 : count_cpus(&caller.cpus);
}

/* Each thread starts with the task of its own number, so that a repeated call finds its data in
 * that core's cache. The others come from a counter. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): it prevents false sharing */
struct tasks {
    const struct scratch *scratch;
    task_function *run;
    const void *job;
    int64_t count;
    int reserved; /* how many tasks are kept for the thread of their number */
    bool on_host_pool;
    femode_t mode; /* the caller's rounding, flushing of subnormals and traps, but not its flags */
    _Alignas(CACHE_LINE) _Atomic int64_t next;
    struct thread_flags taken; /* of the reserved tasks */
};

/* Returns -1 if none is left. The last are those of threads that are late, or found no memory. */
static int64_t take_another(struct tasks *tasks) {
    if (tasks->count > tasks->reserved) {
        const int64_t task = atomic_fetch_add(&tasks->next, 1);
        if (task < tasks->count)
            return task;
    }
    for (int first = 0; first < tasks->reserved; first += 64)
        for (uint64_t left; (left = ~tasks->taken.word[first / 64]);) {
            const int task = first + __builtin_ctzll(left);
            if (task >= tasks->reserved)
                break;
            if (claim_flag(&tasks->taken, task))
                return task;
        }
    return -1;
}

static bool work(void *argument, int thread) {
    struct tasks *tasks = argument;
    char *memory;
    if (thread >= tasks->reserved || !mla_thread_scratch(tasks->scratch, thread, &memory))
        return false;
    int64_t task = thread == 0 || claim_flag(&tasks->taken, thread) ? thread : take_another(tasks);
    if (task < 0)
        return false;
    const bool sets_mode = thread || tasks->on_host_pool;
    femode_t own_mode;
    if (sets_mode) {
        fegetmode(&own_mode);
        fesetmode(&tasks->mode);
    }
    for (; task >= 0; task = take_another(tasks))
        tasks->run(tasks->job, task, memory);
    if (sets_mode)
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

/* How many threads the call may have, if it is to choose the executor itself. */
static int threads_available(int64_t now) {
    if (now >= caller.next_look) {
        caller.next_look = now + LOOK_AGAIN_NS;
        look_around();
    }
    return mla_inside_openmp_region() ? 1 : mla_callers_cpus();
}

static __attribute__((noinline)) void run_together(const struct scratch *scratch, int64_t count,
                                                   task_function *run, const void *job) {
    /* The host's threads have their own CPUs, and may be those of an OpenMP region. */
    const bool on_host_pool = scratch->context && scratch->context->run_team;
    const int64_t now = mla_now();
    const int threads =
        on_host_pool ? scratch->threads : (int)min64(scratch->threads, threads_available(now));
    /* A pool that steals work may give a waiting caller a task that calls the library again. */
    if (threads == 1 || caller.leads_a_team) {
        run_alone(scratch, count, run, job);
        return;
    }
    const int reserved = (int)min64(threads, count);
    struct tasks tasks = {scratch,          run,           job, count, reserved, on_host_pool,
                          .next = reserved, .taken = {{1}}};
    fegetmode(&tasks.mode);
    caller.leads_a_team = true;
    if (on_host_pool)
        mla_run_on_host_pool(scratch->context, reserved, work, &tasks);
    else if (!mla_run_on_openmp(threads, now, work, &tasks))
        mla_run_on_own_pool(reserved, &caller.cpus, work, &tasks);
    caller.leads_a_team = false;
}

void mla_parallel(const struct scratch *scratch, int64_t count, task_function *run,
                  const void *job) {
    if (scratch->threads == 1 || count <= 1)
        run_alone(scratch, count, run, job);
    else
        run_together(scratch, count, run, job);
}
