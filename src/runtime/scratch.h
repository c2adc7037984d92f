/* Temporary memory for one call: the caller's workspace, or an arena for each thread. */
#ifndef MLA_SCRATCH_H
#define MLA_SCRATCH_H

#include "base/base.h"
#include "mulacc/runtime.h"

struct scratch {
    /* What the call needs. Both sizes are multiples of CACHE_LINE. */
    int threads;
    int64_t shared_bytes, thread_bytes;
    /* Set by mla_acquire_scratch: the shared part, then the calling thread's, and in a workspace
     * those of the other threads. */
    char *shared;
    struct arenas *arenas; /* NULL in a workspace */
};

int64_t mla_workspace_bytes(const struct scratch *scratch);

/* Secures the shared part and the calling thread's. After this the call cannot fail. */
mulacc_status mla_acquire_scratch(struct scratch *scratch, const mulacc_options *options);

/* Ends the use of all the scratch that this thread has acquired, so that others may have it. */
void mla_trim_scratch(void);

/* The part of the team's thread number `thread`, which must be the one that asks. Returns false if
 * there is no memory for it; never for thread 0. */
bool mla_thread_scratch(const struct scratch *scratch, int thread, char **memory);

/* Memory for free(), on a cache line, and on huge pages if it is large. NULL on failure. */
void *mla_allocate_aligned(size_t size);

#endif
