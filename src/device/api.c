/* The functions of mulacc/device.h, and the making of a context, on the CPU or a back end. */
#include <string.h>

#include "base/error.h"
#include "device/device.h"
#include "device/registry.h"
#include "runtime/os/os.h"

/* ---- Devices and contexts ---- */

static mulacc_status check_cpu_index(const char *name, int32_t index) {
    return index ? FAIL(MULACC_ERROR_ARGUMENT, "%s is %d; for the CPU it must be 0", name, index)
                 : MULACC_OK;
}

/* Skips to the next word of a list, and returns its length, which is 0 at the end. */
static size_t find_word(const char **list) {
    *list += strspn(*list, " ,");
    return strcspn(*list, " ,");
}

/* Returns the bit of a feature, or 0 if the back end has none of that name. */
static uint32_t feature_bit(const struct backend *backend, const char *name, size_t length) {
    const char *known = backend->features;
    uint32_t bit = 1;
    for (size_t n = find_word(&known); n; known += n, n = find_word(&known), bit *= 2)
        if (n == length && strncmp(known, name, n) == 0)
            return bit;
    return 0;
}

static mulacc_status disable_features(const char *list, mulacc_context *context) {
    for (size_t n = find_word(&list); n; list += n, n = find_word(&list)) {
        const uint32_t bit = feature_bit(context->backend, list, n);
        if (!bit)
            return FAIL(MULACC_ERROR_ARGUMENT,
                        "options.disable has \"%.*s\"; the %s back end has only \"%s\"",
                        (int)min64((int64_t)n, 40), list, context->backend_name,
                        context->backend->features);
        context->disabled_features |= bit;
    }
    return MULACC_OK;
}

static mulacc_status open_device(const mulacc_context_options *options, mulacc_context *context) {
    struct found_backend found;
    TRY(mla_find_backend("options.device_type", options->device_type, &found));
    if (!found.table)
        return check_cpu_index("options.device_index", options->device_index);
    context->backend = found.table;
    context->backend_name = found.name;
    context->device = options->device_index;
    context->takes_shortcuts = false;
    if (options->disable)
        TRY(disable_features(options->disable, context));
    const struct device_call call = device_call_of(context, NULL);
    return context->backend->open(&call, &context->disabled_features);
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

mulacc_status mulacc_get_device_count(mulacc_device_type type, int32_t *count) {
    struct found_backend found;
    TRY(check_result("count", count));
    TRY(mla_find_backend("type", type, &found));
    if (found.table)
        return found.table->count(count);
    *count = 1;
    return MULACC_OK;
}

mulacc_status mulacc_get_device_info(mulacc_device_type type, int32_t index,
                                     mulacc_device_info *info) {
    struct found_backend found;
    TRY(mla_find_backend("type", type, &found));
    mulacc_device_info ours = {
        .processors = mla_os_online_cpus(), .memory_bytes = mla_os_memory_bytes(), .name = "CPU"};
    TRY(found.table ? found.table->describe(index, &ours) : check_cpu_index("index", index));
    return mla_write_struct("info", info, &ours, sizeof ours);
}

mulacc_status mulacc_get_device_of(mulacc_device_type type, const void *pointer, int32_t *index) {
    struct found_backend found;
    TRY(check_result("index", index));
    TRY(mla_find_backend("type", type, &found));
    if (found.table)
        return found.table->locate(pointer, index);
    *index = 0;
    return MULACC_OK;
}

/* ---- Memory ---- */

static mulacc_status begin(const mulacc_context **context, void *stream, bool may_be_all,
                           struct device_call *call) {
    TRY(mla_resolve_context(context));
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

/* ---- Streams and fences ---- */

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

/* ---- Graphs ---- */

static bool has_graphs(const mulacc_context *context) {
    const struct backend *backend = context->backend;
    return backend && backend->begin_graph &&
           !(backend->graph_features & context->disabled_features);
}

mulacc_status mulacc_stream_capture_id(const mulacc_context *context, void *stream, uint64_t *id) {
    struct device_call call;
    TRY(begin(&context, stream, false, &call));
    TRY(check_result("id", id));
    if (has_graphs(context))
        return context->backend->capture_id(&call, id);
    *id = 0;
    return MULACC_OK;
}

static mulacc_status begin_with_graphs(const mulacc_context **context, void *stream,
                                       struct device_call *call) {
    TRY(begin(context, stream, false, call));
    if (!(*context)->backend)
        return FAIL(MULACC_ERROR_UNSUPPORTED, "the context is on the CPU, which has no graphs");
    if (!has_graphs(*context))
        return FAIL(MULACC_ERROR_UNSUPPORTED, "the %s back end has no graphs on %s:%d",
                    call->backend_name, call->backend_name, call->device);
    return MULACC_OK;
}

mulacc_status mulacc_graph_begin(const mulacc_context *context, void *stream) {
    struct device_call call;
    TRY(begin_with_graphs(&context, stream, &call));
    if (!stream)
        return FAIL(MULACC_ERROR_ARGUMENT, "stream is NULL; the default one cannot be recorded");
    return context->backend->begin_graph(&call);
}

mulacc_status mulacc_graph_end(const mulacc_context *context, void *stream, mulacc_graph **graph) {
    struct device_call call;
    TRY(begin_with_graphs(&context, stream, &call));
    TRY(check_result("graph", graph));
    return context->backend->end_graph(&call, graph);
}

mulacc_status mulacc_graph_launch(const mulacc_context *context, mulacc_graph *graph,
                                  void *stream) {
    struct device_call call;
    TRY(begin_with_graphs(&context, stream, &call));
    return graph ? context->backend->launch_graph(&call, graph)
                 : FAIL(MULACC_ERROR_ARGUMENT, "graph is NULL");
}

mulacc_status mulacc_graph_destroy(const mulacc_context *context, mulacc_graph *graph) {
    struct device_call call;
    if (!graph)
        return MULACC_OK;
    TRY(begin_with_graphs(&context, NULL, &call));
    return context->backend->destroy_graph(&call, graph);
}
