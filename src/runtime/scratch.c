/* Temporary memory for one call: the caller's workspace, or each thread's arena. */
#include "runtime/scratch.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "runtime/error.h"

/* A panel that fills half of L2 needs contiguous physical memory, or it collides with itself in the
 * cache; it would also outrun the first-level TLB, which covers about 256 KiB of small pages. */
enum { HUGE_PAGE = 2 * MIB, SMALL_ARENA = 128 * KIB, LARGEST_KEPT = 64 * MIB };

static _Thread_local struct {
    char *memory;
    int64_t bytes;
} arena;

static pthread_key_t arena_key;
static bool have_key;

void *mla_allocate_aligned(size_t size) {
    const int64_t alignment = size >= HUGE_PAGE ? HUGE_PAGE : CACHE_LINE;
    void *memory = aligned_alloc(alignment, round_up((int64_t)size, alignment));
    if (memory && size >= HUGE_PAGE) /* only whole pages, so that no unused tail becomes resident */
        (void)madvise(memory, size / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    return memory;
}

static void free_arena(void *memory) {
    free(memory);
    arena.memory = NULL;
    arena.bytes = 0;
}

static void make_key(void) { have_key = pthread_key_create(&arena_key, free_arena) == 0; }

static char *arena_of(int64_t bytes) {
    if (bytes <= arena.bytes)
        return arena.memory;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_key);
    bytes = bytes <= SMALL_ARENA ? SMALL_ARENA : round_up(bytes, HUGE_PAGE);
    char *memory = mla_allocate_aligned(bytes);
    if (!memory || !have_key || pthread_setspecific(arena_key, memory) != 0) {
        free(memory);
        return NULL;
    }
    free(arena.memory);
    arena.memory = memory;
    arena.bytes = bytes;
    return memory;
}

void mla_trim_scratch(void) {
    if (arena.bytes > LARGEST_KEPT && pthread_setspecific(arena_key, NULL) == 0)
        free_arena(arena.memory);
}

int64_t mla_workspace_bytes(const struct scratch *scratch) {
    const int64_t bytes = scratch->shared_bytes + scratch->threads * scratch->thread_bytes;
    return bytes ? bytes + CACHE_LINE - 1 : 0;
}

mulacc_status mla_acquire_scratch(struct scratch *scratch, const mulacc_options *options) {
    const int64_t own_bytes = scratch->shared_bytes + scratch->thread_bytes;
    scratch->shared = NULL;
    scratch->in_workspace = options->workspace;
    if (!own_bytes)
        return MULACC_OK;
    if (options->workspace) {
        const uint64_t needed = mla_workspace_bytes(scratch);
        if (options->workspace_bytes < needed)
            return FAIL(MULACC_ERROR_ARGUMENT,
                        "options.workspace_bytes is %llu; this call needs %llu with %d threads",
                        (unsigned long long)options->workspace_bytes, (unsigned long long)needed,
                        scratch->threads);
        scratch->shared = (char *)options->workspace + -(uintptr_t)options->workspace % CACHE_LINE;
    } else if (!(scratch->shared = arena_of(own_bytes))) {
        return FAIL(MULACC_ERROR_MEMORY, "no memory for %lld bytes of scratch",
                    (long long)own_bytes);
    }
    return MULACC_OK;
}

bool mla_thread_scratch(const struct scratch *scratch, int thread, char **memory) {
    *memory = NULL;
    if (!scratch->thread_bytes)
        return true;
    if (thread == 0 || scratch->in_workspace)
        *memory = scratch->shared + scratch->shared_bytes + thread * scratch->thread_bytes;
    else
        *memory = arena_of(scratch->thread_bytes);
    return *memory;
}
