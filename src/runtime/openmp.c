/* The host program's OpenMP runtime, if it has one. This is the only file that uses OpenMP.
 *
 * Its workers spin between regions without yielding, so threads of our own would fight them for
 * the cores. Sharing the team avoids that, but libgomp has three hazards, and where one applies the
 * caller uses its own pool instead: it waits for ever for threads that a fork left behind, it ends
 * the process if a thread cannot start, and its barriers stall whenever a thread lacks a core. */
#include "runtime/openmp.h"

#include <string.h>

#include "runtime/executor.h"
#include "runtime/settings.h"

/* LLVM's and Intel's runtimes also have GCC's entry point. */
static struct runtime {
    void (*parallel)(void (*body)(void *), void *data, unsigned threads, unsigned flags);
    int (*thread_number)(void), (*in_parallel)(void), (*max_threads)(void), (*binding)(void);
    int (*places)(void), (*place_size)(int place);
    void (*place_cpus)(int place, int *cpus);
    int (*pause)(int kind);
    bool is_the_programs; /* The executable links it, rather than a module that it has loaded. */
} runtime;

static atomic_bool found;
static bool may_await_lost_threads; /* in this process, which is a forked child */

/* Each calling thread has a team of its own. */
static _Thread_local struct {
    int size;        /* that has been seen to start, or 0 */
    bool ends_early; /* before a fork */
    int64_t stalled_ns, last_stall, avoid_until, avoid_ns;
} team;

/* ---- Finding it ---- */

/* A child could never load a library if the fork came during a walk of the loaded ones. */
static pthread_mutex_t walk_lock = PTHREAD_MUTEX_INITIALIZER;

struct walk {
    uint64_t loads;
    int runtimes, early_runtimes; /* An early one came with the executable. */
};

static void count_runtime(const char *path, bool at_start, void *argument) {
    struct walk *walk = argument;
    if (strstr(path, "libgomp") || strstr(path, "libomp") || strstr(path, "libiomp")) {
        walk->runtimes++;
        walk->early_runtimes += at_start;
    }
}

/* Counts no runtime if nothing was loaded since the walk that gave `known_loads`. */
static struct walk walk_libraries(uint64_t known_loads) {
    struct walk walk = {0};
    walk.loads = mla_os_visit_libraries(known_loads, count_runtime, &walk);
    return walk;
}

/* PyTorch's is global. A module may have the system's to itself. The renamed copies in some wheels
 * serve only those wheels, so they are not the host's. */
static void *open_runtime(void) {
    static const char *const names[] = {"libgomp.so.1", "libomp.so.5", "libomp.so", "libiomp5.so"};
    void *library = mla_os_open_definer("GOMP_parallel");
    for (int i = 0; !library && i < COUNT(names); i++)
        library = mla_os_open_loaded(names[i]);
    return library;
}

static bool look_up(void *library, const char *name, void *function) {
    void *address = mla_os_symbol(library, name);
    memcpy(function, &address, sizeof address);
    return address;
}

/* Only a runtime older than OpenMP 5 lacks the pause. */
static bool read_runtime(void *library, struct runtime *r) {
    (void)look_up(library, "omp_pause_resource_all", &r->pause);
    return look_up(library, "GOMP_parallel", &r->parallel) &&
           look_up(library, "omp_get_thread_num", &r->thread_number) &&
           look_up(library, "omp_in_parallel", &r->in_parallel) &&
           look_up(library, "omp_get_max_threads", &r->max_threads) &&
           look_up(library, "omp_get_proc_bind", &r->binding) &&
           look_up(library, "omp_get_num_places", &r->places) &&
           look_up(library, "omp_get_place_num_procs", &r->place_size) &&
           look_up(library, "omp_get_place_proc_ids", &r->place_cpus);
}

/* The walk comes first because the loader waits for any library that is being loaded, whose
 * constructor might be waiting for this thread. */
void mla_look_for_openmp(void) {
    static _Atomic uint64_t known_loads;
    if (found)
        return;
    pthread_mutex_lock(&walk_lock);
    const struct walk walk = walk_libraries(known_loads);
    pthread_mutex_unlock(&walk_lock);
    struct runtime candidate = {.is_the_programs = walk.early_runtimes};
    void *library = walk.runtimes ? open_runtime() : NULL;
    if (library && read_runtime(library, &candidate)) {
        pthread_mutex_lock(&walk_lock);
        if (!found)
            runtime = candidate;
        found = true;
        pthread_mutex_unlock(&walk_lock);
    }
    known_loads = walk.loads;
}

bool mla_inside_openmp_region(void) { return found && runtime.in_parallel(); }

int mla_openmp_threads(void) { return found ? runtime.max_threads() : 0; }

void mla_add_openmp_places(struct cpu_mask *cpus) {
    const int places = found && runtime.binding() ? runtime.places() : 0;
    for (int place = 0; place < places; place++) {
        int cpu[MASK_CPUS];
        const int size = runtime.place_size(place);
        if (size > MASK_CPUS)
            continue;
        runtime.place_cpus(place, cpu);
        for (int i = 0; i < size; i++)
            if (cpu[i] >= 0 && cpu[i] < MASK_CPUS)
                cpus->word[cpu[i] / 64] |= (uint64_t)1 << cpu[i] % 64;
    }
}

/* ---- Forks ---- */

static bool child_may_await_lost_threads; /* under the lock, from one handler to the next */

/* Ending the team lets both sides start a new one, so the host also works in the child. */
static void before_fork(void) {
    enum { SOFT_PAUSE = 1 };
    const bool ended = team.ends_early && runtime.pause && runtime.pause(SOFT_PAUSE) == 0;
    if (ended) {
        team.size = 0;
        team.ends_early = !runtime.is_the_programs;
    }
    pthread_mutex_lock(&walk_lock);
    child_may_await_lost_threads = !ended && (found || walk_libraries(0).runtimes);
}

static void in_parent(void) { pthread_mutex_unlock(&walk_lock); }

static void in_child(void) {
    may_await_lost_threads |= child_may_await_lost_threads;
    team.ends_early = false;
    pthread_mutex_unlock(&walk_lock);
}

/* No handler saw the forks that came before the library was loaded. */
__attribute__((constructor)) static void on_load(void) {
    mla_look_for_openmp();
    may_await_lost_threads = walk_libraries(0).runtimes && mla_os_may_be_forked_copy();
    (void)mla_os_at_fork(before_fork, in_parent, in_child);
}

/* ---- Starting a team ---- */

static void *pass_through(void *lock) {
    pthread_mutex_lock(lock);
    pthread_mutex_unlock(lock);
    return NULL;
}

/* Has as many threads as the runtime may start, with stacks as large, alive at the same time. */
static bool threads_can_start(int count) {
    pthread_t threads[MULACC_MAX_THREADS];
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0)
        return false;
    if (mla_team_settings.openmp_stack_bytes)
        (void)pthread_attr_setstacksize(&attributes, mla_team_settings.openmp_stack_bytes);
    pthread_mutex_lock(&gate);
    int started = 0;
    while (started < count && !pthread_create(&threads[started], &attributes, pass_through, &gate))
        started++;
    pthread_mutex_unlock(&gate);
    for (int i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    pthread_attr_destroy(&attributes);
    return started == count;
}

static void do_nothing(void *unused) { (void)unused; }

/* Ending a team loses its threadprivate variables, so one that a program started for itself is left
 * alone at a fork. Its child could not have used OpenMP without this library either. */
static bool start_team(int threads) {
    const int before = mla_os_count_threads();
    if (!threads_can_start(threads - 1))
        return false;
    runtime.parallel(do_nothing, NULL, threads, 0);
    if (!team.size)
        team.ends_early = !runtime.is_the_programs || !before || mla_os_count_threads() > before;
    team.size = threads;
    return true;
}

/* ---- Running ---- */

/* These are estimates from the scheduler's time scales, not fitted to a CPU. */
enum {
    /* Waking a thread takes much less, and a wait for the scheduler's next tick takes more. */
    SHORTEST_STALL_NS = 1000000,
    LONGEST_STALL_NS = 4000000, /* that counts, so that one hiccup of the machine is not enough */
    TOLERATED_NS = 10000000,
    TOLERATED_SHARE = 10, /* Stalls are forgiven at one part in this many of the time. */
    FIRST_AVOIDANCE_NS = 500000000,
    LONGEST_AVOIDANCE = 16, /* times the first */
};

/* Each return to a team that still stalls costs a few ticks, so the returns become rarer. */
static void avoid_team(int64_t now) {
    const bool again = team.avoid_ns && now - team.avoid_until < FIRST_AVOIDANCE_NS;
    team.avoid_ns = min64(again ? 2 * team.avoid_ns : FIRST_AVOIDANCE_NS,
                          (int64_t)LONGEST_AVOIDANCE * FIRST_AVOIDANCE_NS);
    team.avoid_until = now + team.avoid_ns;
    team.stalled_ns = 0;
}

static void note_stall(int64_t stall, int64_t now) {
    const int64_t forgiven = (now - team.last_stall) / TOLERATED_SHARE;
    team.stalled_ns = max64(0, team.stalled_ns - forgiven) + min64(stall, LONGEST_STALL_NS);
    team.last_stall = now;
    if (team.stalled_ns > TOLERATED_NS)
        avoid_team(now);
}

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): it prevents false sharing */
struct region {
    team_function *work;
    void *job;
    int64_t start;
    int callers_cpu;
    _Alignas(CACHE_LINE) int64_t began; /* These two bound the caller's work. */
    int64_t ended;
    _Atomic int64_t last_worker_ended;
};

static void run_region(void *argument) {
    struct region *region = argument;
    const int thread = runtime.thread_number();
    if (thread == 0) {
        region->began = mla_now();
        region->work(region->job, 0);
        region->ended = mla_now();
        return;
    }
    /* A worker that wakes while the other cores are busy, if only with another library's idle
     * workers, is put on the caller's. There each would spin in the other's time at every barrier,
     * and since one is always about to sleep, the scheduler would not part them. */
    if (mla_os_current_cpu() == region->callers_cpu)
        mla_os_leave_cpu(region->callers_cpu);
    if (region->work(region->job, thread)) {
        /* In a short region the store's cache miss would matter, and its value would not. */
        const int64_t now = mla_now();
        if (now - region->start > SHORTEST_STALL_NS / 4)
            atomic_store_explicit(&region->last_worker_ended, now, memory_order_relaxed);
    }
}

/* Only the size that the host asks for will do: libgomp ends the threads that a team leaves out,
 * and starts them again for the next. */
bool mla_run_on_openmp(int threads, int64_t now, team_function *work, void *job) {
    if (may_await_lost_threads || now < team.avoid_until || threads != mla_openmp_threads())
        return false;
    if (threads != team.size) {
        if (!start_team(threads)) {
            avoid_team(now);
            return false;
        }
        now = mla_now();
    }
    struct region region = {
        .work = work, .job = job, .start = now, .callers_cpu = mla_os_current_cpu()};
    runtime.parallel(run_region, &region, threads, 0);
    const int64_t end = mla_now();
    const int64_t stall = region.began - now + end - max64(region.ended, region.last_worker_ended);
    if (stall > SHORTEST_STALL_NS)
        note_stall(stall, end);
    return true;
}
