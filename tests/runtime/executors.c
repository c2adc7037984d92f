/* The threading primitive on both executors, and the choice between them. */
#include "runtime/context.h"
#include "runtime/parallel.h"
#include "runtime/settings.h"
#include "runtime/trace.h"
#include "support/assertions.h"

#include <omp.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static const int64_t patience_ns = 60000000000;

static void set_up(void) {
    const mulacc_context *context = NULL;
    assert_ok(mla_resolve_context(&context));
    omp_set_dynamic(false);
    if (omp_get_thread_limit() < 8)
        cr_skip_test("OpenMP's teams are limited");
}

TestSuite(executors, .init = set_up);

enum { MOST_TASKS = 300 };

typedef struct {
    atomic_int runs[MOST_TASKS], clashes;
} tally;

static void count_run(const void *job, int64_t task, void *memory) {
    tally *t = *(tally *const *)job;
    volatile int64_t *mark = memory;
    *mark = task;
    if (task % 50 == 7)
        usleep(100);
    t->clashes += *mark != task;
    t->runs[task]++;
}

/* The pauses are long enough for the pool's workers to go to sleep. */
Test(executors, run_each_task_once_with_scratch_of_its_own) {
    const int teams[] = {1, 2, 3, 4, 7, 64, 70};
    omp_set_num_threads(4);
    for (int round = 0; round < 600; round++) {
        struct scratch scratch = {.threads = teams[random_between(0, COUNT(teams) - 1)],
                                  .thread_bytes = round % 9 ? CACHE_LINE : MIB};
        const int count = (int)random_between(0, round % 2 ? 8 : MOST_TASKS);
        tally t = {0}, *job = &t;
        assert_ok(mla_acquire_scratch(NULL, &scratch, NULL));
        mla_parallel(&scratch, count, count_run, &job);
        mla_release_scratch(&scratch);
        bool right = !t.clashes;
        for (int task = 0; task < MOST_TASKS; task++)
            right &= t.runs[task] == (task < count);
        cr_assert(right, "%d tasks on %d threads", count, scratch.threads);
        if (round % 40 == 0)
            usleep(3000);
    }
}

typedef struct {
    int expected;
    atomic_int arrived, in_openmp, gave_up;
} meeting;

/* Real tasks never wait. These do, so that each needs a thread of its own. */
static void attend(const void *job, int64_t task, void *memory) {
    (void)task;
    (void)memory;
    meeting *m = *(meeting *const *)job;
    m->in_openmp += omp_in_parallel();
    m->arrived++;
    const int64_t deadline = mla_now() + patience_ns;
    while (m->arrived < m->expected && mla_now() < deadline)
        usleep(100);
    m->gave_up += m->arrived < m->expected;
}

enum executor { TOO_FEW_THREADS, POOL, OPENMP };

static enum executor executor_of(int threads) {
    meeting m = {.expected = threads}, *job = &m;
    mla_parallel(&(struct scratch){.threads = threads}, threads, attend, &job);
    return m.gave_up ? TOO_FEW_THREADS : m.in_openmp == threads ? OPENMP : POOL;
}

Test(executors, share_the_hosts_team_but_never_resize_it) {
    omp_set_num_threads(3);
    cr_assert(executor_of(3) == OPENMP);
    cr_assert(executor_of(2) == POOL && executor_of(7) == POOL);
}

typedef struct {
    atomic_int team_size, last_thread;
} roll;

static void answer_roll(const void *job, int64_t task, void *memory) {
    (void)task;
    (void)memory;
    roll *r = *(roll *const *)job;
    r->team_size = omp_get_num_threads();
    if (omp_get_thread_num() > r->last_thread)
        r->last_thread = omp_get_thread_num();
    usleep(200);
}

/* Fewer threads still would not repay waking the whole team, and come from the library's pool. */
Test(executors, give_tasks_to_part_of_the_hosts_team) {
    static const struct {
        int hosts, threads, team_size;
    } table[] = {{8, 3, 8}, {8, 2, 8}, {9, 2, 1}};
    for (int i = 0; i < COUNT(table); i++) {
        omp_set_num_threads(table[i].hosts);
        const struct scratch team = team_of(context_with(table[i].hosts, NULL), table[i].threads);
        roll r, *job = &r;
        /* On a busy machine the team is avoided for a while. */
        for (const int64_t deadline = mla_now() + patience_ns;;) {
            r = (roll){0};
            mla_parallel(&team, 30, answer_roll, &job);
            cr_assert(r.last_thread < table[i].threads);
            if (r.team_size == table[i].team_size)
                break;
            cr_assert(r.team_size == 1 && mla_now() < deadline, "row %d", i);
        }
    }
}

static int size_of_a_region(void) {
    int threads = 0;
#pragma omp parallel reduction(+ : threads)
    threads++;
    return threads;
}

static bool child_passes(bool (*check)(void)) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(100); /* so that a child that hangs does not outlive the test */
        _exit(!check());
    }
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static bool everything_works(void) {
    omp_set_num_threads(3); /* LLVM's runtime forgets it at a fork. */
    return executor_of(3) && executor_of(5) == POOL && size_of_a_region() == 3;
}

static bool works_for_generations(void) { return executor_of(3) && child_passes(everything_works); }

Test(executors, leave_both_sides_of_a_fork_all_their_threads) {
    omp_set_num_threads(3);
    cr_assert(executor_of(3) == OPENMP && executor_of(5) == POOL);
    cr_assert(child_passes(everything_works) && child_passes(works_for_generations));
    cr_assert(everything_works() && child_passes(everything_works));
}

static bool uses_the_pool(void) { return executor_of(3) == POOL; }

static int kept;
#pragma omp threadprivate(kept)

Test(executors, keep_a_team_that_the_program_started_across_a_fork) {
    omp_set_num_threads(3);
#pragma omp parallel
    kept = 1;
    cr_assert(executor_of(3) == OPENMP && child_passes(uses_the_pool));
    int total = 0;
#pragma omp parallel reduction(+ : total)
    total += kept;
    cr_assert(total == 3);
}

static void note_thread(const void *job, int64_t task, void *memory) {
    (void)memory;
    (*(pthread_t *const *)job)[task] = pthread_self();
    usleep(1000);
}

Test(executors, follow_the_callers_cpus) {
    cpu_set_t all, one;
    cr_assert(sched_getaffinity(0, sizeof all, &all) == 0);
    if (CPU_COUNT(&all) < 2)
        cr_skip_test("this needs two CPUs");
    mla_team_settings.oversubscribes = false;
    cr_assert(executor_of(2));
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    cr_assert(sched_setaffinity(0, sizeof one, &one) == 0);
    usleep(5000);
    pthread_t ran[16], *job = ran;
    mla_parallel(&(struct scratch){.threads = 2}, COUNT(ran), note_thread, &job);
    for (int task = 0; task < COUNT(ran); task++)
        cr_assert(pthread_equal(ran[task], pthread_self()));
    cr_assert(sched_setaffinity(0, sizeof all, &all) == 0);
    usleep(5000);
    cr_assert(executor_of(2));
}

static atomic_bool dozing;

static void doze(int signal) {
    (void)signal;
    dozing = true;
    nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
}

static void note_region(const void *job, int64_t task, void *memory) {
    (void)task;
    (void)memory;
    **(atomic_int *const *)job = omp_in_parallel();
}

/* The signal keeps a worker from the region, as another library's spinning thread would. */
Test(executors, leave_a_team_that_stalls_and_come_back_later) {
    omp_set_num_threads(2);
    pthread_t team[2];
#pragma omp parallel
    team[omp_get_thread_num()] = pthread_self();
    cr_assert(sigaction(SIGUSR2, &(struct sigaction){.sa_handler = doze}, NULL) == 0);
    atomic_int in_openmp = true, *job = &in_openmp;
    const int64_t deadline = mla_now() + patience_ns;
    while (in_openmp && mla_now() < deadline) {
        dozing = false;
        pthread_kill(team[1], SIGUSR2);
        while (!dozing)
            sched_yield();
        mla_parallel(&(struct scratch){.threads = 2}, 2, note_region, &job);
    }
    cr_assert(!in_openmp);
    while (executor_of(2) != OPENMP)
        cr_assert(mla_now() < deadline);
}

static void meet_and_note_cpu(const void *job, int64_t task, void *memory) {
    (void)task;
    (void)memory;
    atomic_int *cpus = *(atomic_int *const *)job;
    cpus[omp_get_thread_num()] = sched_getcpu();
    while (omp_in_parallel() && (cpus[0] < 0 || cpus[1] < 0))
        sched_yield();
}

/* The scheduler may move either thread at any time, so one region that finds them apart will do. */
Test(executors, move_a_worker_off_the_callers_cpu_and_keep_its_affinity) {
    enum { REGIONS = 6 };
    cpu_set_t all, one, after;
    cr_assert(sched_getaffinity(0, sizeof all, &all) == 0);
    if (CPU_COUNT(&all) < 2)
        cr_skip_test("there is only one CPU");
    omp_set_num_threads(2);
    pthread_t team[2];
    int apart = 0, regions = 0;
    for (int i = 0; i < REGIONS; i++) {
        CPU_ZERO(&one);
        CPU_SET(sched_getcpu(), &one);
#pragma omp parallel
        {
            team[omp_get_thread_num()] = pthread_self();
            (void)sched_setaffinity(0, sizeof one, &one);
            (void)sched_setaffinity(0, sizeof all, &all);
        }
        atomic_int cpus[2] = {-1, -1}, *job = cpus;
        mla_parallel(&(struct scratch){.threads = 2}, 2, meet_and_note_cpu, &job);
        regions += cpus[1] >= 0;
        apart += cpus[1] >= 0 && cpus[0] != cpus[1];
        cr_assert(pthread_getaffinity_np(team[1], sizeof after, &after) == 0);
        cr_assert(CPU_EQUAL(&all, &after));
    }
    cr_assert(apart > 0 || !regions, "the threads shared a CPU in all %d regions", regions);
}
