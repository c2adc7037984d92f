/* Temporary memory for one call: the caller's workspace, or an arena for each thread. */
#include "runtime/scratch.h"

#include "base/error.h"
#include "runtime/arena.h"

int64_t mla_workspace_bytes(const struct scratch *scratch) {
    const int64_t bytes = scratch->shared_bytes + scratch->threads * scratch->thread_bytes;
    return bytes ? bytes + CACHE_LINE - 1 : 0;
}

mulacc_status mla_acquire_scratch(struct scratch *scratch, const mulacc_options *options) {
    const int64_t own_bytes = scratch->shared_bytes + scratch->thread_bytes;
    scratch->shared = NULL;
    scratch->arenas = NULL;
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
        return MULACC_OK;
    }
    scratch->arenas = mla_take_arenas(scratch->threads, own_bytes);
    if (scratch->arenas && (scratch->shared = mla_arena(scratch->arenas, 0, own_bytes)))
        return MULACC_OK;
    mla_return_arenas();
    return FAIL(MULACC_ERROR_MEMORY, "no memory for %lld bytes of scratch", (long long)own_bytes);
}

void mla_trim_scratch(void) { mla_return_arenas(); }

bool mla_thread_scratch(const struct scratch *scratch, int thread, char **memory) {
    *memory = NULL;
    if (!scratch->thread_bytes)
        return true;
    if (thread == 0 || !scratch->arenas)
        *memory = scratch->shared + scratch->shared_bytes + thread * scratch->thread_bytes;
    else
        *memory = mla_arena(scratch->arenas, thread, scratch->thread_bytes);
    return *memory;
}
