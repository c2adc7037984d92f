/* A call's team and its temporary memory, from the caller's workspace or from the arenas.
 *
 * Scratch nests: an operator that holds some may call another operator, which acquires its own. */
#ifndef MLA_RUNTIME_SCRATCH_H
#define MLA_RUNTIME_SCRATCH_H

#include "base/base.h"
#include "mulacc/runtime.h"

struct scratch {
    /* What the call needs: one shared part, and a part for each thread. Both sizes are multiples of
     * CACHE_LINE. */
    int threads;
    int64_t shared_bytes, thread_bytes;

    /* Set by mla_acquire_scratch. The shared part is followed by that of thread 0, and in a
     * workspace by those of the other threads. */
    char *shared;
    struct arenas *arenas;         /* NULL in a workspace */
    const mulacc_context *context; /* which says where the threads come from */
};

/* A team that needs no memory, and so is neither acquired nor released. */
static inline struct scratch team_of(const mulacc_context *context, int threads) {
    return (struct scratch){.threads = threads, .context = context};
}

/* The size of a workspace that holds the scratch, wherever it starts. */
int64_t mla_workspace_bytes(const struct scratch *scratch);

/* Secures the shared part and that of thread 0, after which the call cannot fail: a worker that
 * finds no memory leaves its tasks to the others. NULL `options` mean no workspace. The same
 * thread must release the scratch; after a failure it need not, but may. */
mulacc_status mla_acquire_scratch(const mulacc_context *context, struct scratch *scratch,
                                  const mulacc_options *options);

/* The same, for an operator that will call others. `inner_bytes` is the largest workspace that they
 * need, which its query must add to its own. `inner` receives the options to call them with, whose
 * workspace is the rest of the caller's, if there is one. */
mulacc_status mla_acquire_outer_scratch(const mulacc_context *context, struct scratch *scratch,
                                        const mulacc_options *options, int64_t inner_bytes,
                                        mulacc_options *inner);

void mla_release_scratch(const struct scratch *scratch);

/* The part of the team's thread number `thread`, which must be the one that asks. Returns false if
 * there is no memory for it; never for thread 0. */
bool mla_thread_scratch(const struct scratch *scratch, int thread, char **memory);

/* Memory for free(), on a cache line, and on huge pages if it is large. NULL on failure. */
void *mla_allocate_aligned(size_t size);

#endif
