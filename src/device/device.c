/* Opens the CUDA plug-in, and serves memory and streams on either kind of device. */
#include "device/device.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/type.h"

static const struct backend *cuda;
static char why_not[384];

static void load_cuda(void) {
    /* $ORIGIN would name the wrong folder under a profiler or sanitizer that wraps dlopen. */
    Dl_info self = {.dli_fname = ""};
    (void)dladdr(&cuda, &self);
    const char *slash = strrchr(self.dli_fname, '/');
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%.*slibmulacc_cuda.so",
                   slash ? (int)(slash + 1 - self.dli_fname) : 0, self.dli_fname);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    backend_entry *entry = library ? (backend_entry *)dlsym(library, "mulacc_cuda_backend") : NULL;
    cuda = entry ? entry(MULACC_VERSION_STRING, mla_set_message) : NULL;
    (void)snprintf(why_not, sizeof why_not, "%s",
                   entry ? "it is from another version" : dlerror()); /* NOLINT(concurrency-*) */
}

/* The CPU has no back end. */
static mulacc_status find_backend(const char *name, int32_t device, const struct backend **found) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    *found = NULL;
    if (device == MULACC_DEVICE_CPU)
        return MULACC_OK;
    if (device != MULACC_DEVICE_CUDA)
        return FAIL(MULACC_ERROR_ARGUMENT, "%s is %d, which is no MULACC_DEVICE_ value", name,
                    device);
    pthread_once(&once, load_cuda);
    if (!cuda)
        return FAIL(MULACC_ERROR_NO_BACKEND,
                    "a GPU needs libmulacc_cuda.so beside libmulacc.so, and that is built only "
                    "where nvcc is found: %s",
                    why_not);
    *found = cuda;
    return MULACC_OK;
}

static mulacc_status check_cpu_index(const char *name, int32_t index) {
    return index ? FAIL(MULACC_ERROR_ARGUMENT, "%s is %d; for the CPU it must be 0", name, index)
                 : MULACC_OK;
}

static mulacc_status open_device(const mulacc_context_options *options, mulacc_context *context) {
    TRY(find_backend("options.device_type", options->device_type, &context->backend));
    if (!context->backend)
        return check_cpu_index("options.device_index", options->device_index);
    context->backend_name = "cuda";
    context->device = options->device_index;
    context->takes_shortcuts = false;
    context->disabled_features = options->disable && *options->disable;
    if (context->disabled_features && strcmp(options->disable, "wgmma") != 0)
        return FAIL(MULACC_ERROR_ARGUMENT, "options.disable is \"%.40s\"; a GPU has only \"wgmma\"",
                    options->disable);
    const struct device_call call = device_call_of(context, NULL);
    return context->backend->open(&call);
}

mulacc_status mulacc_context_create(const mulacc_context_options *given, mulacc_context **context) {
    TRY(check_result("context", context));
    mulacc_context_options options;
    TRY(mla_read_context_options(given, &options));
    mulacc_context made;
    TRY(mla_host_context(&options, &made));
    TRY(open_device(&options, &made));

    void *memory;
    TRY(mla_allocate(&made, "a context", sizeof made, &memory));
    *context = memory;
    **context = made;
    return MULACC_OK;
}

mulacc_status mla_check_on_device(const mulacc_context *context, const char *name, const void *data,
                                  int32_t type) {
    const struct device_call call = device_call_of(context, NULL);
    TRY(context->backend->check_pointer(&call, name, data));
    if ((uintptr_t)data & (type_bytes(type) - 1))
        return FAIL(MULACC_ERROR_ARGUMENT, "%s is at %p; on a GPU, %s must be aligned to %d bytes",
                    name, data, type_name(type), (int)type_bytes(type));
    return MULACC_OK;
}

mulacc_status mla_check_same_device(const mulacc_context *context, const char *what,
                                    const mulacc_context *maker) {
    if (!maker->backend && context->backend)
        return FAIL(MULACC_ERROR_POINTER, "%s on the CPU, but the context is on GPU %d", what,
                    context->device);
    if (maker->backend && (!context->backend || context->device != maker->device))
        return FAIL(MULACC_ERROR_POINTER, "%s on GPU %d, but the context is not on it", what,
                    maker->device);
    return MULACC_OK;
}

mulacc_status mulacc_get_device_count(mulacc_device_type type, int32_t *count) {
    const struct backend *backend;
    TRY(check_result("count", count));
    TRY(find_backend("type", type, &backend));
    if (backend)
        return backend->count(count);
    *count = 1;
    return MULACC_OK;
}

mulacc_status mulacc_get_device_info(mulacc_device_type type, int32_t index,
                                     mulacc_device_info *info) {
    const struct backend *backend;
    TRY(find_backend("type", type, &backend));
    mulacc_device_info ours = {.processors = (int32_t)sysconf(_SC_NPROCESSORS_ONLN),
                               .memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                               .name = "CPU"};
    TRY(backend ? backend->describe(index, &ours) : check_cpu_index("index", index));
    return mla_write_struct("info", info, &ours, sizeof ours);
}

mulacc_status mulacc_get_device_of(mulacc_device_type type, const void *pointer, int32_t *index) {
    const struct backend *backend;
    TRY(check_result("index", index));
    TRY(find_backend("type", type, &backend));
    if (backend)
        return backend->locate(pointer, index);
    *index = 0;
    return MULACC_OK;
}

static mulacc_status begin(const mulacc_context **context, void *stream, bool may_be_all,
                           struct device_call *call) {
    TRY(mla_resolve_any_context(context));
    *call = device_call_of(*context, stream);
    return may_be_all && stream == MULACC_ALL_STREAMS
               ? MULACC_OK
               : mla_check_stream(*context, "stream", stream);
}

mulacc_status mulacc_allocate(const mulacc_context *context, uint64_t bytes, void *stream,
                              void **memory) {
    struct device_call call;
    TRY(begin(&context, stream, false, &call));
    TRY(check_result("memory", memory));
    void *found = NULL;
    if (bytes && context->backend)
        TRY(context->backend->allocate(&call, bytes, &found));
    else if (bytes)
        TRY(mla_allocate(context, "a buffer", bytes, &found));
    *memory = found;
    return MULACC_OK;
}

mulacc_status mulacc_free(const mulacc_context *context, void *memory, void *stream) {
    struct device_call call;
    TRY(begin(&context, stream, true, &call));
    if (memory && context->backend)
        return context->backend->release(&call, memory);
    if (memory)
        context->allocator.release(context->allocator.user, memory);
    return MULACC_OK;
}

static mulacc_status copy(const mulacc_context *context, void *to, const void *from, uint64_t bytes,
                          void *stream, bool reads_now) {
    struct device_call call;
    TRY(begin(&context, stream, false, &call));
    if (!bytes)
        return MULACC_OK;
    if (!to || !from)
        return FAIL(MULACC_ERROR_ARGUMENT, "%s is NULL", to ? "from" : "to");
    if ((uintptr_t)to - (uintptr_t)from < bytes || (uintptr_t)from - (uintptr_t)to < bytes)
        return FAIL(MULACC_ERROR_ARGUMENT, "the %llu bytes at to and at from overlap",
                    (unsigned long long)bytes);
    if (context->backend)
        return (reads_now ? context->backend->upload : context->backend->copy)(&call, to, from,
                                                                               bytes);
    memcpy(to, from, bytes);
    return MULACC_OK;
}

mulacc_status mulacc_memcpy(const mulacc_context *context, void *to, const void *from,
                            uint64_t bytes, void *stream) {
    return copy(context, to, from, bytes, stream, false);
}

mulacc_status mulacc_upload(const mulacc_context *context, void *to, const void *from,
                            uint64_t bytes, void *stream) {
    return copy(context, to, from, bytes, stream, true);
}

mulacc_status mulacc_synchronize(const mulacc_context *context, void *stream) {
    struct device_call call;
    TRY(begin(&context, stream, true, &call));
    return context->backend ? context->backend->synchronize(&call) : MULACC_OK;
}

mulacc_status mulacc_stream_create(const mulacc_context *context, void **stream) {
    struct device_call call;
    TRY(begin(&context, NULL, false, &call));
    TRY(check_result("stream", stream));
    if (context->backend)
        return context->backend->create_stream(&call, stream);
    *stream = NULL;
    return MULACC_OK;
}

mulacc_status mulacc_stream_destroy(const mulacc_context *context, void *stream) {
    struct device_call call;
    TRY(begin(&context, stream, false, &call));
    return stream ? context->backend->destroy_stream(&call) : MULACC_OK;
}

mulacc_status mulacc_stream_wait(const mulacc_context *context, void *stream, void *other) {
    struct device_call call;
    TRY(begin(&context, stream, false, &call));
    TRY(mla_check_stream(context, "other", other));
    return stream == other ? MULACC_OK : context->backend->wait(&call, other);
}

mulacc_status mulacc_stream_capture_id(const mulacc_context *context, void *stream, uint64_t *id) {
    struct device_call call;
    TRY(begin(&context, stream, false, &call));
    TRY(check_result("id", id));
    if (context->backend)
        return context->backend->capture_id(&call, id);
    *id = 0;
    return MULACC_OK;
}

mulacc_status mulacc_fence_create(const mulacc_context *context, void *stream,
                                  mulacc_fence **fence) {
    struct device_call call;
    TRY(begin(&context, stream, true, &call));
    TRY(check_result("fence", fence));
    if (context->backend)
        return context->backend->create_fence(&call, fence);
    *fence = NULL;
    return MULACC_OK;
}

static mulacc_status begin_with_fence(const mulacc_context **context, const mulacc_fence *fence,
                                      struct device_call *call) {
    TRY(begin(context, NULL, false, call));
    return fence && !(*context)->backend
               ? FAIL(MULACC_ERROR_ARGUMENT, "fence is not NULL, but the context is on the CPU")
               : MULACC_OK;
}

mulacc_status mulacc_fence_query(const mulacc_context *context, const mulacc_fence *fence,
                                 int32_t *reached) {
    struct device_call call;
    TRY(begin_with_fence(&context, fence, &call));
    TRY(check_result("reached", reached));
    if (fence)
        return context->backend->query_fence(&call, fence, reached);
    *reached = 1;
    return MULACC_OK;
}

mulacc_status mulacc_fence_destroy(const mulacc_context *context, mulacc_fence *fence) {
    struct device_call call;
    TRY(begin_with_fence(&context, fence, &call));
    return fence ? context->backend->destroy_fence(&call, fence) : MULACC_OK;
}

static mulacc_status begin_on_gpu(const mulacc_context **context, void *stream,
                                  struct device_call *call) {
    TRY(begin(context, stream, false, call));
    return (*context)->backend
               ? MULACC_OK
               : FAIL(MULACC_ERROR_UNSUPPORTED, "the context is on the CPU, which has no graphs");
}

mulacc_status mulacc_graph_begin(const mulacc_context *context, void *stream) {
    struct device_call call;
    TRY(begin_on_gpu(&context, stream, &call));
    if (!stream)
        return FAIL(MULACC_ERROR_ARGUMENT, "stream is NULL; the default one cannot be recorded");
    return context->backend->begin_graph(&call);
}

mulacc_status mulacc_graph_end(const mulacc_context *context, void *stream, mulacc_graph **graph) {
    struct device_call call;
    TRY(begin_on_gpu(&context, stream, &call));
    TRY(check_result("graph", graph));
    return context->backend->end_graph(&call, graph);
}

mulacc_status mulacc_graph_launch(const mulacc_context *context, mulacc_graph *graph,
                                  void *stream) {
    struct device_call call;
    TRY(begin_on_gpu(&context, stream, &call));
    return graph ? context->backend->launch_graph(&call, graph)
                 : FAIL(MULACC_ERROR_ARGUMENT, "graph is NULL");
}

mulacc_status mulacc_graph_destroy(const mulacc_context *context, mulacc_graph *graph) {
    struct device_call call;
    if (!graph)
        return MULACC_OK;
    TRY(begin_on_gpu(&context, NULL, &call));
    return context->backend->destroy_graph(&call, graph);
}
