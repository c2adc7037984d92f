/* A call's temporary memory, from the caller's workspace or from the arenas. */
#include "runtime/scratch.h"

#include "base/error.h"
#include "runtime/arena.h"

int64_t mla_workspace_bytes(const struct scratch *scratch) {
    const int64_t bytes = scratch->shared_bytes + scratch->threads * scratch->thread_bytes;
    return bytes ? bytes + CACHE_LINE - 1 : 0;
}

static mulacc_status check_workspace(const struct scratch *scratch, const mulacc_options *options,
                                     uint64_t needed) {
    if (options->workspace_bytes < needed)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "options.workspace_bytes is %llu; this call needs %llu with %d threads",
                    (unsigned long long)options->workspace_bytes, (unsigned long long)needed,
                    scratch->threads);
    return MULACC_OK;
}

mulacc_status mla_acquire_scratch(const mulacc_context *context, struct scratch *scratch,
                                  const mulacc_options *options) {
    const int64_t own_bytes = scratch->shared_bytes + scratch->thread_bytes;
    scratch->context = context;
    scratch->shared = NULL;
    scratch->arenas = NULL;
    if (!own_bytes)
        return MULACC_OK;
    if (options && options->workspace) {
        TRY(check_workspace(scratch, options, mla_workspace_bytes(scratch)));
        scratch->shared = (char *)options->workspace + -(uintptr_t)options->workspace % CACHE_LINE;
        return MULACC_OK;
    }
    scratch->arenas = mla_take_arenas(scratch->threads, own_bytes);
    if (scratch->arenas && (scratch->shared = mla_arena(scratch->arenas, 0, own_bytes)))
        return MULACC_OK;
    mla_release_scratch(scratch);
    scratch->arenas = NULL;
    return FAIL(MULACC_ERROR_MEMORY, "no memory for %lld bytes of scratch", (long long)own_bytes);
}

mulacc_status mla_acquire_outer_scratch(const mulacc_context *context, struct scratch *scratch,
                                        const mulacc_options *options, int64_t inner_bytes,
                                        mulacc_options *inner) {
    *inner = *options;
    if (options->workspace) {
        const int64_t outer_bytes = mla_workspace_bytes(scratch);
        TRY(check_workspace(scratch, options, outer_bytes + inner_bytes));
        inner->workspace = (char *)options->workspace + outer_bytes;
        inner->workspace_bytes -= outer_bytes;
    }
    return mla_acquire_scratch(context, scratch, options);
}

void mla_release_scratch(const struct scratch *scratch) {
    if (scratch->arenas)
        mla_return_arenas(scratch->arenas);
}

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
