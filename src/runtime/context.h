/* The inside of a context, and the per-call options that go with one. */
#ifndef MLA_CONTEXT_H
#define MLA_CONTEXT_H

#include <stdatomic.h>

#include "base/base.h"
#include "runtime/cpu.h"

struct allocator {
    void *(*allocate)(void *user, size_t size, size_t alignment);
    void (*release)(void *user, void *memory);
    void *user;
};

struct mulacc_context {
    struct cpu cpu; /* after every cap */
    int threads;    /* 0 follows the process's default */
    bool verbose;
    bool takes_shortcuts; /* small calls may skip the general path */
    struct allocator allocator;
    mulacc_run_team *run_team; /* NULL unless the host lends its thread pool */
    void *pool;

    /* device/ fills these in. They are all zero on the CPU. */
    const struct backend *backend;
    const char *backend_name;
    int32_t device;             /* its index among the back end's devices */
    uint32_t disabled_features; /* a bit for each of the back end's features */
};

/* NULL until a call has read the environment. */
extern const mulacc_context *_Atomic mla_default_context;

/* Copies the caller's options, of any version, or gives the defaults for NULL. */
mulacc_status mla_read_context_options(const mulacc_context_options *theirs,
                                       mulacc_context_options *ours);

/* Checks the options that concern the host, and fills in a context on the CPU from them.
 * mulacc_context_create, in device/, then moves it to the device that the options name. */
mulacc_status mla_host_context(const mulacc_context_options *options, mulacc_context *context);

/* Replaces NULL by the default context. */
mulacc_status mla_resolve_context(const mulacc_context **context);

/* Refuses by name what no back end is offered, unless the context is on the CPU or NULL. */
mulacc_status mla_require_cpu(const mulacc_context *context, const char *what);

/* The size of the team that a parallel call from this thread should plan for: what was asked for,
 * but no more than the CPUs that the process could ever have. */
int mla_context_threads(const mulacc_context *context);

/* The same, or fewer while the team would be pinned to fewer CPUs. A query passes NULL options. It
 * and a call with a workspace ignore pinning, so that the size from one always suits the other. */
int mla_call_threads(const mulacc_context *context, const mulacc_options *options);

/* Memory for an object, on a cache line. `what` names it in the message. */
mulacc_status mla_allocate(const mulacc_context *context, const char *what, size_t size,
                           void **memory);

/* Copies and checks a call's options, or gives the defaults for NULL. */
mulacc_status mla_read_options(const mulacc_context *context, const mulacc_options *theirs,
                               mulacc_options *ours);

mulacc_status mla_check_stream(const mulacc_context *context, const char *name, const void *stream);

#endif
