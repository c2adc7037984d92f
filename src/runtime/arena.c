/* The memory that outlives a call so that the next need not allocate.
 *
 * Each acquisition of scratch borrows a whole set of arenas, which is why acquisitions nest. Sets
 * of small arenas belong to the calling thread, which has one for each level of nesting that it has
 * reached. Large ones are shared by the process, and wait in an idle list that has a budget. So
 * memory follows the number of calls that run at once, not the number of threads that have ever
 * made one. */
#include "runtime/arena.h"

#include <stdlib.h>

#include "runtime/os/os.h"
#include "runtime/process.h"
#include "runtime/scratch.h"

/* A panel that fills half of L2 needs contiguous physical memory, or it collides with itself in the
 * cache; it would also outrun the first-level TLB, which covers about 256 KiB of small pages. */
enum { HUGE_PAGE = 2 * MIB, SMALL_ARENA = 128 * KIB };

/* The idle list keeps the largest arena, and a product's panels for every CPU several times over.
 */
enum { LARGEST_KEPT = 64 * MIB, KEPT_PER_CPU = 8 * MIB };

struct arena {
    char *memory;
    int64_t bytes;
};

struct arenas {
    struct arenas *older; /* in the idle list, or in its thread's list */
    bool is_large;
    const void *last_user;
    int64_t idle_bytes;
    int threads;
    struct arena arena[MULACC_MAX_THREADS];
};

static _Thread_local struct {
    struct arenas *small; /* the sets that are not in use, the most recently returned first */
    bool watched;         /* whether end_thread will run when the thread exits */
} own;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct arenas *idle; /* the most recently returned first */
static int64_t idle_bytes;

static pthread_key_t exit_key;
static bool have_key;

void *mla_allocate_aligned(size_t size) {
    const int64_t alignment = size >= HUGE_PAGE ? HUGE_PAGE : CACHE_LINE;
    void *memory = aligned_alloc(alignment, round_up((int64_t)size, alignment));
    if (memory && size >= HUGE_PAGE) /* only whole pages, so that no unused tail becomes resident */
        mla_os_prefer_huge_pages(memory, size / HUGE_PAGE * HUGE_PAGE);
    return memory;
}

/* Left to itself, malloc would keep the pages in the heap of the thread that asked for them. */
static void free_arena(struct arena *arena) {
    if (arena->bytes >= HUGE_PAGE)
        mla_os_discard_pages(arena->memory, arena->bytes);
    free(arena->memory);
    *arena = (struct arena){0};
}

static void free_arenas(struct arenas *arenas) {
    for (int thread = 0; thread < arenas->threads; thread++)
        free_arena(&arenas->arena[thread]);
    free(arenas);
}

/* The lock must be held. */
static struct arenas *unlink_idle(struct arenas **link) {
    struct arenas *arenas = *link;
    if (arenas) {
        *link = arenas->older;
        idle_bytes -= arenas->idle_bytes;
    }
    return arenas;
}

/* Removes the set that this thread used last, since its caches hold it, or else any if `or_any`. */
static struct arenas *take_idle(bool or_any) {
    pthread_mutex_lock(&lock);
    struct arenas **link = &idle;
    while (*link && (*link)->last_user != &own)
        link = &(*link)->older;
    struct arenas *arenas = unlink_idle(*link || !or_any ? link : &idle);
    pthread_mutex_unlock(&lock);
    return arenas;
}

/* Removes the oldest set, if the idle ones exceed `budget`. */
static struct arenas *take_excess(int64_t budget) {
    pthread_mutex_lock(&lock);
    struct arenas **link = &idle;
    while (*link && (*link)->older)
        link = &(*link)->older;
    struct arenas *arenas = idle_bytes > budget ? unlink_idle(link) : NULL;
    pthread_mutex_unlock(&lock);
    return arenas;
}

static void end_thread(void *unused) {
    (void)unused;
    for (struct arenas *arenas; (arenas = own.small);) {
        own.small = arenas->older;
        free_arenas(arenas);
    }
    for (struct arenas *arenas; (arenas = take_idle(false));)
        free_arenas(arenas);
    own.watched = false;
}

static void before_fork(void) { pthread_mutex_lock(&lock); }
static void after_fork(void) { pthread_mutex_unlock(&lock); }

static void initialise(void) {
    have_key = pthread_key_create(&exit_key, end_thread) == 0 &&
               mla_os_at_fork(before_fork, after_fork, after_fork);
}

static bool watch_for_exit(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialise);
    own.watched = have_key && pthread_setspecific(exit_key, &own) == 0;
    return own.watched;
}

struct arenas *mla_take_arenas(int threads, int64_t bytes) {
    if (!own.watched && !watch_for_exit())
        return NULL;
    const bool is_large = bytes > SMALL_ARENA;
    struct arenas *arenas = is_large ? take_idle(true) : own.small;
    if (arenas && !is_large)
        own.small = arenas->older;
    if (!arenas && !(arenas = calloc(1, sizeof *arenas)))
        return NULL;
    arenas->is_large = is_large;
    if (threads > arenas->threads)
        arenas->threads = threads;
    return arenas;
}

static __attribute__((noinline)) char *grow(struct arena *arena, int64_t bytes) {
    free_arena(arena);
    bytes = bytes <= SMALL_ARENA ? SMALL_ARENA : round_up(bytes, HUGE_PAGE);
    char *memory = mla_allocate_aligned(bytes);
    for (struct arenas *spare; !memory && (spare = take_excess(0));) {
        free_arenas(spare);
        memory = mla_allocate_aligned(bytes);
    }
    if (memory)
        *arena = (struct arena){memory, bytes};
    return memory;
}

char *mla_arena(struct arenas *arenas, int thread, int64_t bytes) {
    ASSUME(thread < arenas->threads);
    struct arena *arena = &arenas->arena[thread];
    return bytes <= arena->bytes ? arena->memory : grow(arena, bytes);
}

static __attribute__((noinline)) void return_to_idle(struct arenas *arenas) {
    const int64_t budget = LARGEST_KEPT + (int64_t)KEPT_PER_CPU * mla_process()->machine_cpus;
    arenas->last_user = &own;
    arenas->idle_bytes = 0;
    for (int thread = 0; thread < arenas->threads; thread++) {
        struct arena *arena = &arenas->arena[thread];
        if (arena->bytes > min64(LARGEST_KEPT, budget - arenas->idle_bytes))
            free_arena(arena);
        arenas->idle_bytes += arena->bytes;
    }

    pthread_mutex_lock(&lock);
    arenas->older = idle;
    idle = arenas;
    idle_bytes += arenas->idle_bytes;
    const bool over_budget = idle_bytes > budget;
    pthread_mutex_unlock(&lock);
    for (struct arenas *excess; over_budget && (excess = take_excess(budget));)
        free_arenas(excess);
}

void mla_return_arenas(struct arenas *arenas) {
    if (arenas->is_large) {
        return_to_idle(arenas);
    } else {
        arenas->older = own.small;
        own.small = arenas;
    }
}
