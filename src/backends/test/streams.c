/* The test back end's streams, fences and graphs, and its memory's place in their order.
 *
 * A stream is a list of jobs. They run only when the host waits for them or for a job that depends
 * on them, on the thread that waits. Memory is freed at the first moment that the contract allows.
 * One lock guards everything. */
#include "backends/test/runtime.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The moment at which a stream has done so many jobs. */
struct point {
    struct stream *stream;
    uint64_t jobs;
};

/* It does one of three things. */
struct job {
    struct job *next;
    job_function *run;
    struct point awaited;
    struct stream *launched;
    _Alignas(max_align_t) char arguments[];
};

/* A graph is a stream whose jobs stay in its list. Its one point is its end, when its last
 * reference has gone. Neither kind is ever freed, so points stay valid and a stale handle is seen.
 */
struct stream {
    struct stream *next;
    int32_t device;
    bool is_destroyed;
    struct job *first, *last;
    uint64_t enqueued, done;
    struct stream *recording; /* the graph that gets its jobs, during a capture */
    int references;           /* to a graph, by the user and by launches */
    uint64_t capture_id;      /* of a graph */
};

static const uint64_t end_of_graph = UINT64_MAX;

struct mulacc_fence {
    struct mulacc_fence *next; /* among those that guard freed memory */
    void *memory;
    int count;
    struct point point[];
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct stream defaults[DEVICES] = {{.next = &defaults[1]}, {.device = 1}};
static struct stream *streams = defaults, *graphs;
static struct mulacc_fence *retired;
static int32_t running_on;
static struct fault {
    mulacc_status status;
    char message[512];
} faults[DEVICES];

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }
static void unlock_at_exit(const int *unused) {
    (void)unused;
    unlock();
}

/* Holds the lock until the end of the scope. */
#define LOCK() __attribute__((cleanup(unlock_at_exit), unused)) const int held = (lock(), 0)

static mulacc_status no_memory(void) {
    return FAIL(MULACC_ERROR_MEMORY, "the host has no memory for the test back end");
}

/* ---- Running jobs ---- */

static void note_fault(mulacc_status status, const char *message) {
    struct fault *f = &faults[running_on];
    if (f->status)
        return;
    f->status = status;
    (void)snprintf(f->message, sizeof f->message, "%s", message);
}

void *mla_on_host(const void *address) {
    void *storage = mla_storage_of(address);
    if (address && !storage)
        note_fault(MULACC_ERROR_DEVICE, "it used memory that had been freed");
    return storage;
}

static bool is_reached(const struct mulacc_fence *fence) {
    for (const struct point *p = fence->point; p < fence->point + fence->count; p++)
        if (p->stream->done < p->jobs)
            return false;
    return true;
}

static void free_unused_memory(void) {
    for (struct mulacc_fence **link = &retired; *link;) {
        struct mulacc_fence *fence = *link;
        if (is_reached(fence)) {
            *link = fence->next;
            mla_free_block(fence->memory);
            free(fence);
        } else {
            link = &fence->next;
        }
    }
}

/* NOLINTBEGIN(misc-no-recursion): a job may launch a graph, or wait for another stream */
static void drop_graph(struct stream *graph);

static void drop_first_job(struct stream *stream) {
    struct job *job = stream->first;
    stream->first = job->next;
    if (job->launched)
        drop_graph(job->launched);
    free(job);
}

static void drop_graph(struct stream *graph) {
    if (--graph->references)
        return;
    while (graph->first)
        drop_first_job(graph);
    graph->done = end_of_graph;
}

static void reach(struct point point);

static void run_job(const struct job *job, int32_t device) {
    if (job->awaited.stream)
        reach(job->awaited);
    for (const struct job *j = job->launched ? job->launched->first : NULL; j; j = j->next)
        run_job(j, device);
    running_on = device;
    const mulacc_status status = job->run ? job->run(job->arguments) : MULACC_OK;
    if (status)
        note_fault(status, mulacc_error_message());
}

static void reach(struct point point) {
    for (struct stream *stream = point.stream; stream->done < point.jobs;) {
        run_job(stream->first, stream->device);
        drop_first_job(stream);
        stream->done++;
        free_unused_memory();
    }
}
/* NOLINTEND(misc-no-recursion) */

/* ---- Enqueuing ---- */

static mulacc_status find_stream(const struct device_call *call, void *handle,
                                 struct stream **stream) {
    *stream = handle ? handle : &defaults[call->device];
    if ((*stream)->is_destroyed)
        return FAIL(MULACC_ERROR_DEVICE, "the stream has been destroyed");
    if ((*stream)->device != call->device)
        return FAIL(MULACC_ERROR_DEVICE, "the stream is on test:%d, but the context is on test:%d",
                    (*stream)->device, call->device);
    return MULACC_OK;
}

static struct point end_of(struct stream *stream) {
    return stream->recording ? (struct point){stream->recording, end_of_graph}
                             : (struct point){stream, stream->enqueued};
}

/* Adds a job that does nothing yet, with room for its arguments. */
static mulacc_status add_job(const struct device_call *call, size_t bytes, struct job **job) {
    struct stream *stream;
    TRY(find_stream(call, call->stream, &stream));
    *job = calloc(1, sizeof **job + bytes);
    if (!*job)
        return no_memory();
    stream = stream->recording ? stream->recording : stream;
    *(stream->first ? &stream->last->next : &stream->first) = *job;
    stream->last = *job;
    stream->enqueued++;
    return MULACC_OK;
}

mulacc_status mla_enqueue(const struct device_call *call, job_function *run, const void *arguments,
                          size_t bytes) {
    if (!call->runs)
        return MULACC_OK;
    LOCK();
    struct job *job;
    TRY(add_job(call, bytes, &job));
    job->run = run;
    memcpy(job->arguments, arguments, bytes);
    return MULACC_OK;
}

/* ---- Streams and fences ---- */

static bool is_captured(const struct device_call *call) {
    for (const struct stream *s = streams; s; s = s->next)
        if (s->recording && s->device == call->device &&
            (call->stream == s || call->stream == MULACC_ALL_STREAMS))
            return true;
    return false;
}

static mulacc_status refuse_in_capture(const struct device_call *call) {
    if (is_captured(call))
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "a graph is being captured on test:%d; make the call before or after the "
                    "capture",
                    call->device);
    return MULACC_OK;
}

/* Makes a fence behind the work that is now on the call's stream, or on all of the device's. */
static mulacc_status new_fence(const struct device_call *call, struct mulacc_fence **result) {
    struct stream *one = NULL;
    if (call->stream != MULACC_ALL_STREAMS)
        TRY(find_stream(call, call->stream, &one));
    int most = 1;
    for (const struct stream *s = streams; s && !one; s = s->next)
        most += s->first != NULL;
    struct mulacc_fence *fence = calloc(1, sizeof *fence + most * sizeof *fence->point);
    if (!fence)
        return no_memory();
    if (one)
        fence->point[fence->count++] = end_of(one);
    for (struct stream *s = streams; s && !one; s = s->next)
        if (s->first && s->device == call->device)
            fence->point[fence->count++] = (struct point){s, s->enqueued};
    *result = fence;
    return MULACC_OK;
}

static void await_fence(const struct mulacc_fence *fence) {
    for (int i = 0; i < fence->count; i++)
        reach(fence->point[i]);
}

static mulacc_status create_fence(const struct device_call *call, mulacc_fence **fence) {
    LOCK();
    if (call->stream == MULACC_ALL_STREAMS)
        TRY(refuse_in_capture(call));
    return new_fence(call, fence);
}

static mulacc_status query_fence(const struct device_call *call, const mulacc_fence *fence,
                                 int32_t *reached) {
    LOCK();
    (void)call;
    *reached = is_reached(fence);
    return MULACC_OK;
}

static mulacc_status destroy_fence(const struct device_call *call, mulacc_fence *fence) {
    (void)call;
    free(fence);
    return MULACC_OK;
}

static mulacc_status synchronize(const struct device_call *call) {
    LOCK();
    struct mulacc_fence *fence;
    TRY(refuse_in_capture(call));
    TRY(new_fence(call, &fence));
    await_fence(fence);
    free(fence);
    const struct fault fault = faults[call->device];
    faults[call->device].status = MULACC_OK;
    if (fault.status)
        return FAIL(fault.status, "an earlier call on test:%d failed: %s", call->device,
                    fault.message);
    return MULACC_OK;
}

static mulacc_status new_stream(int32_t device, struct stream **list) {
    struct stream *made = calloc(1, sizeof *made);
    if (!made)
        return no_memory();
    *made = (struct stream){.next = *list, .device = device};
    *list = made;
    return MULACC_OK;
}

static mulacc_status create_stream(const struct device_call *call, void **stream) {
    LOCK();
    TRY(new_stream(call->device, &streams));
    *stream = streams;
    return MULACC_OK;
}

static mulacc_status destroy_stream(const struct device_call *call) {
    LOCK();
    struct stream *stream;
    TRY(find_stream(call, call->stream, &stream));
    stream->is_destroyed = true;
    return MULACC_OK;
}

static mulacc_status wait_for(const struct device_call *call, void *other) {
    LOCK();
    struct stream *earlier, *later;
    TRY(find_stream(call, other, &earlier));
    TRY(find_stream(call, call->stream, &later));
    if (earlier->recording && later->recording)
        return FAIL(MULACC_ERROR_DEVICE, "the two streams are in different captures");
    if (earlier->recording || later->recording)
        return MULACC_OK;
    struct job *job;
    const struct point awaited = end_of(earlier);
    TRY(add_job(call, 0, &job));
    job->awaited = awaited;
    return MULACC_OK;
}

/* ---- Graphs ---- */

static mulacc_status begin_graph(const struct device_call *call) {
    LOCK();
    struct stream *stream;
    TRY(find_stream(call, call->stream, &stream));
    TRY(refuse_in_capture(call));
    TRY(new_stream(call->device, &graphs));
    graphs->references = 1;
    graphs->capture_id = graphs->next ? graphs->next->capture_id + 1 : 1;
    stream->recording = graphs;
    return MULACC_OK;
}

static mulacc_status end_graph(const struct device_call *call, mulacc_graph **graph) {
    LOCK();
    struct stream *stream;
    TRY(find_stream(call, call->stream, &stream));
    if (!stream->recording)
        return FAIL(MULACC_ERROR_DEVICE, "the stream is not being captured");
    *graph = (mulacc_graph *)stream->recording;
    stream->recording = NULL;
    return MULACC_OK;
}

static mulacc_status launch_graph(const struct device_call *call, mulacc_graph *handle) {
    LOCK();
    struct stream *graph;
    struct job *job;
    TRY(find_stream(call, handle, &graph));
    TRY(add_job(call, 0, &job));
    job->launched = graph;
    graph->references++;
    return MULACC_OK;
}

static mulacc_status destroy_graph(const struct device_call *call, mulacc_graph *handle) {
    LOCK();
    struct stream *graph;
    TRY(find_stream(call, handle, &graph));
    graph->is_destroyed = true;
    drop_graph(graph);
    free_unused_memory();
    return MULACC_OK;
}

static mulacc_status capture_id(const struct device_call *call, uint64_t *id) {
    LOCK();
    struct stream *stream;
    TRY(find_stream(call, call->stream, &stream));
    *id = stream->recording ? stream->recording->capture_id : 0;
    return MULACC_OK;
}

/* ---- Memory ---- */

static mulacc_status locate(const void *data, int32_t *device) {
    LOCK();
    *device = mla_owner_of(data);
    return MULACC_OK;
}

static mulacc_status check_pointer(const struct device_call *call, const char *name,
                                   const void *data) {
    LOCK();
    const int32_t owner = mla_owner_of(data);
    if (owner < 0)
        return FAIL(MULACC_ERROR_POINTER,
                    "%s is in the host's memory or freed, at %p, but the context is on test:%d",
                    name, data, call->device);
    if (owner != call->device)
        return FAIL(MULACC_ERROR_POINTER, "%s is on test:%d, but the context is on test:%d", name,
                    owner, call->device);
    return MULACC_OK;
}

static mulacc_status allocate(const struct device_call *call, uint64_t bytes, void **memory) {
    LOCK();
    *memory = bytes <= DEVICE_BYTES ? mla_new_block(call->device, (int64_t)bytes) : NULL;
    if (!*memory)
        return FAIL(MULACC_ERROR_DEVICE_MEMORY, "test:%d has no memory for %llu bytes",
                    call->device, (unsigned long long)bytes);
    return MULACC_OK;
}

static mulacc_status release(const struct device_call *call, void *memory) {
    TRY(check_pointer(call, "memory", memory));
    LOCK();
    struct mulacc_fence *fence;
    TRY(new_fence(call, &fence));
    if (call->stream == MULACC_ALL_STREAMS && !is_captured(call))
        await_fence(fence);
    fence->memory = memory;
    fence->next = retired;
    retired = fence;
    free_unused_memory();
    return MULACC_OK;
}

/* A source on the host is read at once, and follows this struct. */
struct transfer {
    void *to;
    const void *from; /* NULL for such a source */
    size_t bytes;
    bool to_host;
};

static mulacc_status transfer(const void *arguments) {
    const struct transfer *t = arguments;
    void *to = t->to_host ? t->to : mla_on_host(t->to);
    const void *from = t->from ? mla_on_host(t->from) : t + 1;
    if (to && from)
        memcpy(to, from, t->bytes);
    return MULACC_OK;
}

static mulacc_status copy(const struct device_call *call, void *to, const void *from,
                          uint64_t bytes) {
    LOCK();
    const bool from_host = mla_owner_of(from) < 0;
    struct job *job;
    TRY(add_job(call, sizeof(struct transfer) + (from_host ? bytes : 0), &job));
    struct transfer *t = (void *)job->arguments;
    *t = (struct transfer){to, from_host ? NULL : from, bytes, mla_owner_of(to) < 0};
    if (from_host)
        memcpy(t + 1, from, bytes);
    job->run = transfer;
    return MULACC_OK;
}

static mulacc_status upload(const struct device_call *call, void *to, const void *from,
                            uint64_t bytes) {
    TRY(check_pointer(call, "to", to));
    return copy(call, to, from, bytes);
}

mulacc_status mla_borrow(const struct device_call *call, int64_t bytes, int alignment,
                         char **scratch) {
    if (!call->workspace)
        return allocate(call, bytes, (void **)scratch);
    const uint64_t needed = bytes + alignment - 1;
    if (call->workspace_bytes < needed)
        return FAIL(MULACC_ERROR_ARGUMENT, "options.workspace_bytes is %llu; this call needs %llu",
                    (unsigned long long)call->workspace_bytes, (unsigned long long)needed);
    TRY(check_pointer(call, "options.workspace", call->workspace));
    *scratch = (char *)call->workspace + -(uintptr_t)call->workspace % alignment;
    return MULACC_OK;
}

void mla_give_back(const struct device_call *call, char *scratch) {
    if (scratch && !call->workspace)
        (void)release(call, scratch);
}

void mla_add_runtime(struct backend *table) {
    /* Python's thread that polls fences may hold the lock when another forks. */
    pthread_atfork(lock, unlock, unlock);
    table->locate = locate;
    table->check_pointer = check_pointer;
    table->allocate = allocate;
    table->release = release;
    table->copy = copy;
    table->upload = upload;
    table->create_stream = create_stream;
    table->destroy_stream = destroy_stream;
    table->synchronize = synchronize;
    table->wait = wait_for;
    table->create_fence = create_fence;
    table->query_fence = query_fence;
    table->destroy_fence = destroy_fence;
    table->begin_graph = begin_graph;
    table->end_graph = end_graph;
    table->launch_graph = launch_graph;
    table->destroy_graph = destroy_graph;
    table->capture_id = capture_id;
}
