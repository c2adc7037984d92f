/* Contexts, the process's default thread count, and per-call options. */
#include "runtime/context.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/error.h"
#include "mulacc/device.h"
#include "runtime/openmp.h"
#include "runtime/parallel.h"
#include "runtime/process.h"
#include "runtime/scratch.h"
#include "runtime/settings.h"

const mulacc_context *_Atomic mla_default_context;

static const struct settings *settings;
static atomic_int chosen_threads; /* by mulacc_set_num_threads */
static int threads_without_openmp, most_by_default, most_threads;

static void *default_allocate(void *user, size_t size, size_t alignment) {
    (void)user;
    (void)alignment;
    return mla_allocate_aligned(size);
}

static void default_release(void *user, void *memory) {
    (void)user;
    free(memory);
}

static void set_thread_limits(void) {
    const struct team_settings *team = &mla_team_settings;
    const int quota = mla_os_cpu_quota("");
    threads_without_openmp =
        team->openmp_threads ? team->openmp_threads : mla_process()->initial_cpus;
    most_by_default = (int)min64(quota, MULACC_MAX_THREADS);
    most_threads =
        team->oversubscribes ? MULACC_MAX_THREADS : (int)min64(quota, settings->cpu.cpus);
}

static void make_default_context(void) {
    static mulacc_context context;
    if (mla_settings(&settings) != MULACC_OK)
        return;
    context = (mulacc_context){.cpu = settings->cpu,
                               .verbose = settings->verbose,
                               .takes_shortcuts = !settings->verbose,
                               .allocator = {default_allocate, default_release, NULL}};
    set_thread_limits();
    mla_default_context = &context;
}

mulacc_status mla_resolve_context(const mulacc_context **context) {
    if (*context || (*context = mla_default_context))
        return MULACC_OK;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const struct settings *unused;
    TRY(mla_settings(&unused));
    pthread_once(&once, make_default_context);
    *context = mla_default_context;
    return MULACC_OK;
}

mulacc_status mla_require_cpu(const mulacc_context *context, const char *what) {
    if (context && context->backend)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "the %s back end has no %s, which runs only on the CPU", context->backend_name,
                    what);
    return MULACC_OK;
}

static int requested_threads(const mulacc_context *context) {
    if (!context->run_team && mla_inside_openmp_region())
        return 1;
    if (context->threads)
        return context->threads;
    const int chosen = chosen_threads;
    if (chosen)
        return chosen;
    if (settings->threads)
        return settings->threads;
    const int hosts = mla_openmp_threads();
    return (int)min64(hosts ? hosts : threads_without_openmp, most_by_default);
}

int mla_context_threads(const mulacc_context *context) {
    return (int)min64(requested_threads(context), most_threads);
}

/* A plan for two runs about as fast on one, and its call finds out when the thread is unpinned. */
int mla_call_threads(const mulacc_context *context, const mulacc_options *options) {
    const int threads = mla_context_threads(context);
    if (threads <= 2 || !options || options->workspace || context->run_team)
        return threads;
    return (int)min64(threads, max64(2, mla_callers_cpus()));
}

static mulacc_status check_threads(const char *name, int32_t threads) {
    if (threads < 0 || threads > MULACC_MAX_THREADS)
        return FAIL(MULACC_ERROR_ARGUMENT, "%s is %d; it must be 1 to %d, or 0 for the default",
                    name, threads, MULACC_MAX_THREADS);
    return MULACC_OK;
}

mulacc_status mulacc_set_num_threads(int32_t threads) {
    TRY(check_threads("threads", threads));
    chosen_threads = threads;
    return MULACC_OK;
}

mulacc_status mla_allocate(const mulacc_context *context, const char *what, size_t size,
                           void **memory) {
    /* An allocator could overflow as it rounds up a larger size. */
    *memory =
        size >> 62 ? NULL : context->allocator.allocate(context->allocator.user, size, CACHE_LINE);
    if (!*memory)
        return FAIL(MULACC_ERROR_MEMORY, "no memory for the %zu bytes of %s", size, what);
    return MULACC_OK;
}

mulacc_status mla_read_context_options(const mulacc_context_options *theirs,
                                       mulacc_context_options *ours) {
    *ours = (mulacc_context_options)MULACC_CONTEXT_OPTIONS_INIT;
    return mla_read_grown_struct("options", theirs, ours,
                                 offsetof(mulacc_context_options, run_team), sizeof *ours);
}

mulacc_status mla_host_context(const mulacc_context_options *options, mulacc_context *context) {
    TRY(check_threads("options.threads", options->threads));
    if (!options->allocate != !options->release)
        return FAIL(MULACC_ERROR_ARGUMENT, "options.allocate and options.release go together");
    if (options->pool && !options->run_team)
        return FAIL(MULACC_ERROR_ARGUMENT, "options.pool is %p, but options.run_team is NULL",
                    options->pool);

    const mulacc_context *base = NULL;
    TRY(mla_resolve_context(&base));
    *context = *base;
    context->threads = options->threads;
    context->run_team = options->run_team;
    context->pool = options->pool;
    if (options->isa)
        TRY(mla_cap_features("options.isa", options->isa, &context->cpu.features));
    if (options->disable && options->device_type == MULACC_DEVICE_CPU)
        TRY(mla_disable_features("options.disable", options->disable, &context->cpu.features));
    if (options->allocate)
        context->allocator = (struct allocator){options->allocate, options->release, options->user};
    return MULACC_OK;
}

void mulacc_context_destroy(mulacc_context *context) {
    if (context)
        context->allocator.release(context->allocator.user, context);
}

int32_t mulacc_version(void) { return MULACC_VERSION; }

mulacc_status mulacc_get_info(const mulacc_context *context, mulacc_info *info) {
    TRY(mla_resolve_context(&context));
    mla_look_for_openmp();
    const mulacc_info ours = {.threads = requested_threads(context),
                              .version = MULACC_VERSION_STRING,
                              .isa = context->backend ? context->backend_name
                                                      : mla_isa_name(context->cpu.features),
                              .features = settings->features,
                              .l2_bytes = context->cpu.l2_bytes};
    return mla_write_struct("info", info, &ours, sizeof ours);
}

mulacc_status mla_check_stream(const mulacc_context *context, const char *name,
                               const void *stream) {
    if (stream && !context->backend)
        return FAIL(MULACC_ERROR_ARGUMENT, "%s is %p; on the CPU it must be NULL", name, stream);
    if (stream == MULACC_ALL_STREAMS)
        return FAIL(MULACC_ERROR_ARGUMENT, "%s is MULACC_ALL_STREAMS; this call needs one", name);
    return MULACC_OK;
}

mulacc_status mla_read_options(const mulacc_context *context, const mulacc_options *theirs,
                               mulacc_options *ours) {
    *ours = (mulacc_options)MULACC_OPTIONS_INIT;
    if (!theirs)
        return MULACC_OK;
    TRY(mla_read_struct("options", theirs, ours, sizeof *ours));
    if (ours->flags &
        ~(uint32_t)(MULACC_REPRODUCIBLE | MULACC_ROUND_TO_TF32 | MULACC_QUANTIZE_A |
                    MULACC_STRASSEN | MULACC_CONJUGATE_A | MULACC_CONJUGATE_B | MULACC_SPLIT_TF32))
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "options.flags is 0x%x, which has bits that this version does not know",
                    ours->flags);
    if (!ours->workspace && ours->workspace_bytes)
        return FAIL(MULACC_ERROR_ARGUMENT, "options.workspace is NULL, but workspace_bytes is %llu",
                    (unsigned long long)ours->workspace_bytes);
    return mla_check_stream(context, "options.stream", ours->stream);
}
