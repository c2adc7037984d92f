// A GPU's memory, and the fences that say when it may be used again.
//
// Memory comes from a CUDA pool, in its stream's order. Two cases cannot: a GPU may have no pools,
// and on a stream that is being captured a pool gives addresses that hold memory only while the
// graph runs. In both, a freed block is retired with a fence, and reused once that is reached.
#include "backends/cuda/runtime/runtime.cuh"

#include <atomic>
#include <cstring>
#include <list>
#include <mutex>
#include <unordered_map>
#include <unordered_set>
#include <vector>

// Without an event it stands for a graph, which has the second reference.
struct mulacc_fence {
    cudaEvent_t event = nullptr;
    std::atomic<int> references{1};
};

namespace {

// If a thread that has allocated from a pool ends with work on its per-thread stream, the driver
// spins for ever, and so does the next thread that uses CUDA. So such a thread first waits for that
// work. C++ destroys this before the driver's own data for the thread.
struct per_thread_streams {
    uint64_t in_use = 0; // It has a bit for each GPU.

    ~per_thread_streams() {
        for (; in_use; in_use &= in_use - 1) {
            device_call call = {};
            call.device = __builtin_ctzll(in_use);
            session s(&call);
            if (s.begin() != MULACC_OK)
                continue;
            const relaxed_capture relaxed;
            (void)cudaStreamSynchronize(cudaStreamPerThread);
        }
    }
};
thread_local per_thread_streams own_streams;

// The driver puts a copy of up to this size from pageable memory into the stream's commands.
constexpr uint64_t INLINE_COPY_BYTES = 64 << 10;

// A call with more scratch than this takes far longer than the gap between two kernels.
constexpr uint64_t MOST_LASTING_SCRATCH = 4 << 20;

struct block {
    void *memory;
    cudaStream_t stream;
    mulacc_fence *fence; // none while a capture forbids the use of `stream`
};

struct heap {
    std::mutex guard;
    std::list<block> retired;
    std::unordered_map<void *, uint64_t> sizes; // of every block, on a GPU without pools
    std::unordered_set<void *> lasting;         // scratch that will be retired, not freed
};

// They are never destroyed, since another thread may free memory while the process ends.
heap &heap_of(const session &s) {
    static heap *const heaps = new heap[MOST_GPUS];
    return heaps[s.on->index];
}

void drop_reference(void *given) {
    const auto fence = static_cast<mulacc_fence *>(given);
    if (--fence->references == 0)
        delete fence;
}

void drop(mulacc_fence *fence) {
    if (fence->event)
        (void)cudaEventDestroy(fence->event);
    drop_reference(fence);
}

// After a fault that ends the device's work, nothing is in use any more.
bool is_reached(const mulacc_fence *fence) {
    return fence->event ? cudaEventQuery(fence->event) != cudaErrorNotReady
                        : fence->references == 1;
}

// CUDA passes a user object on to every executable graph, and releases it after the last launch.
mulacc_status give_to_graph(cudaStream_t stream, mulacc_fence *fence) {
    cudaStreamCaptureStatus status;
    cudaGraph_t graph;
    cudaUserObject_t object;
    TRY(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph));
    if (status != cudaStreamCaptureStatusActive)
        return MULACC_OK;
    TRY(cudaUserObjectCreate(&object, fence, drop_reference, 1, cudaUserObjectNoDestructorSync));
    fence->references++;
    const cudaError_t error = cudaGraphRetainUserObject(graph, object);
    (void)cudaUserObjectRelease(object);
    return status_of(error);
}

mulacc_status place_fence(const session &s, cudaStream_t stream, mulacc_fence *fence) {
    if (state_of(s, stream) == CAPTURED)
        return give_to_graph(stream, fence);
    TRY(check_runs(s, stream));
    TRY(cudaEventCreateWithFlags(&fence->event, cudaEventDisableTiming));
    return stream == MULACC_ALL_STREAMS ? record_all_streams(s, fence->event)
                                        : status_of(cudaEventRecord(fence->event, stream));
}

mulacc_status fence_on(const session &s, cudaStream_t stream, mulacc_fence **result) {
    const auto fence = new mulacc_fence;
    const mulacc_status status = place_fence(s, stream, fence);
    if (status)
        drop(fence);
    else
        *result = fence;
    return status;
}

// Gives back the retired blocks that nothing uses: all of them to a pool, and otherwise those
// beyond the most recent `kept` bytes, because cudaFree waits for the whole device.
void collect(const session &s, heap &h, uint64_t kept) {
    uint64_t seen = 0;
    h.retired.remove_if([&](block &b) {
        // A fence on all streams would spoil any capture, so it is left to `reclaim`.
        if (!b.fence && b.stream != MULACC_ALL_STREAMS && state_of(s, b.stream) == RUNS)
            (void)fence_on(s, b.stream, &b.fence);
        if (!s.on->pool && (seen += h.sizes[b.memory]) <= kept)
            return false;
        if (!b.fence || !is_reached(b.fence))
            return false;
        (void)(s.on->pool ? cudaFreeAsync(b.memory, s.on->idle) : cudaFree(b.memory));
        h.sizes.erase(b.memory);
        drop(b.fence);
        return true;
    });
}

// Takes a retired block that is less than twice too large, and makes `stream` wait for it.
bool reuse(heap &h, uint64_t bytes, cudaStream_t stream, void **memory) {
    const auto found = std::find_if(h.retired.begin(), h.retired.end(), [&](const block &b) {
        const uint64_t size = h.sizes[b.memory];
        return b.fence && size >= bytes && size / 2 < bytes &&
               ((b.fence->event && b.stream == stream) || is_reached(b.fence));
    });
    // The same handle may by now be another stream, as the per-thread one is in another thread.
    if (found == h.retired.end() ||
        (found->fence->event && cudaStreamWaitEvent(stream, found->fence->event)))
        return false;
    *memory = found->memory;
    drop(found->fence);
    h.retired.erase(found);
    return true;
}

cudaError_t take(const session &s, uint64_t bytes, cudaStream_t stream, void **memory) {
    heap &h = heap_of(s);
    std::unique_lock<std::mutex> lock(h.guard);
    if (!s.on->pool && reuse(h, bytes, stream, memory))
        return cudaSuccess;
    collect(s, h, stream == s.on->idle ? UINT64_MAX : KEPT_BYTES);
    if (s.on->pool) {
        lock.unlock();
        if (s.stream() == cudaStreamPerThread)
            own_streams.in_use |= uint64_t{1} << s.on->index;
        return cudaMallocFromPoolAsync(memory, bytes, s.on->pool, stream);
    }
    cudaError_t error = cudaMalloc(memory, bytes);
    if (error == cudaErrorMemoryAllocation && stream != s.on->idle) {
        for (const block &b : h.retired)
            if (b.fence && b.fence->event)
                (void)cudaEventSynchronize(b.fence->event);
        collect(s, h, 0);
        error = cudaMalloc(memory, bytes);
    }
    if (!error)
        h.sizes[*memory] = bytes;
    return error;
}

mulacc_status allocate_on(const session &s, uint64_t bytes, cudaStream_t stream, void **memory) {
    void *found;
    const cudaError_t error =
        bytes >> 48 ? cudaErrorMemoryAllocation : take(s, bytes, stream, &found);
    if (error == cudaErrorMemoryAllocation)
        return FAIL(MULACC_ERROR_DEVICE_MEMORY, "GPU %d has no memory for %llu bytes", s.on->index,
                    static_cast<unsigned long long>(bytes));
    TRY(error);
    *memory = found;
    return MULACC_OK;
}

mulacc_status free_on(const session &s, void *memory, cudaStream_t stream) {
    const stream_state state = state_of(s, stream);
    if (state == RUNS && s.on->pool)
        return status_of(cudaFreeAsync(memory, stream));
    block b = {memory, stream, nullptr};
    if (state != BARRED)
        TRY(fence_on(s, stream, &b.fence));
    heap &h = heap_of(s);
    const std::lock_guard<std::mutex> lock(h.guard);
    h.retired.push_front(b);
    return MULACC_OK;
}

mulacc_status copy_and_wait(void *to, const void *from, uint64_t bytes, cudaStream_t stream) {
    TRY(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
    return status_of(cudaStreamSynchronize(stream));
}

} // namespace

mulacc_status allocate(const session &s, uint64_t bytes, void **memory) {
    if (state_of(s, s.stream()) == RUNS)
        return allocate_on(s, bytes, s.stream(), memory);
    TRY(allocate_on(s, bytes, s.on->idle, memory));
    return status_of(cudaStreamSynchronize(s.on->idle));
}

mulacc_status release(const session &s, void *memory) {
    TRY(check_pointer(&s.call, "memory", memory));
    if (s.call.stream != MULACC_ALL_STREAMS || state_of(s, s.stream()) != RUNS)
        return free_on(s, memory, s.stream());
    TRY(cudaDeviceSynchronize());
    TRY(free_on(s, memory, s.on->idle));
    reclaim(s, true);
    return MULACC_OK;
}

void reclaim(const session &s, bool has_waited) {
    heap &h = heap_of(s);
    const std::lock_guard<std::mutex> lock(h.guard);
    for (block &b : h.retired)
        if (!b.fence && has_waited)
            b.fence = new mulacc_fence;
    collect(s, h, has_waited ? KEPT_BYTES : UINT64_MAX);
}

// Scratch lasts only for the call, so in a graph it can be the graph's own. But the nodes that
// allocate and free it stop the kernels on either side from overlapping, which costs microseconds.
// So a graph keeps a little scratch for as long as it lives.
mulacc_status take_scratch(const session &s, uint64_t bytes, void **memory) {
    const relaxed_capture relaxed;
    if (s.on->pool && (bytes > MOST_LASTING_SCRATCH || state_of(s, s.stream()) != CAPTURED))
        return allocate_on(s, bytes, s.stream(), memory);
    TRY(allocate(s, bytes, memory));
    heap &h = heap_of(s);
    const std::lock_guard<std::mutex> lock(h.guard);
    h.lasting.insert(*memory);
    return MULACC_OK;
}

void give_back_scratch(const session &s, void *memory) {
    const relaxed_capture relaxed;
    heap &h = heap_of(s);
    std::unique_lock<std::mutex> lock(h.guard);
    const bool lasts = h.lasting.erase(memory);
    lock.unlock();
    if (lasts)
        (void)free_on(s, memory, s.stream());
    else
        (void)cudaFreeAsync(memory, s.stream());
}

// The driver reads pageable memory before it returns, but pinned memory only when the stream gets
// there, and in a graph either kind at every launch. Waiting for the stream would stall the host,
// so those bytes cross the bus now, to a buffer from which the stream copies them in its turn.
mulacc_status upload(const session &s, void *to, const void *from, uint64_t bytes) {
    cudaPointerAttributes source;
    TRY(check_pointer(&s.call, "to", to));
    TRY(cudaPointerGetAttributes(&source, from));
    const bool runs = state_of(s, s.stream()) != CAPTURED;
    if (runs) {
        TRY(check_runs(s, s.stream()));
        std::vector<char> pageable;
        if (source.type == cudaMemoryTypeHost && bytes <= INLINE_COPY_BYTES)
            pageable.assign(static_cast<const char *>(from),
                            static_cast<const char *>(from) + bytes);
        if (source.type == cudaMemoryTypeUnregistered || !pageable.empty())
            return status_of(cudaMemcpyAsync(to, pageable.empty() ? from : pageable.data(), bytes,
                                             cudaMemcpyDefault, s.stream()));
        if (cudaStreamQuery(s.stream()) == cudaSuccess)
            return copy_and_wait(to, from, bytes, s.stream());
    }
    void *buffer;
    mulacc_status status = allocate_on(s, bytes, s.on->idle, &buffer);
    if (status)
        return runs ? copy_and_wait(to, from, bytes, s.stream()) : status;
    status = copy_and_wait(buffer, from, bytes, s.on->idle);
    if (!status)
        status = status_of(cudaMemcpyAsync(to, buffer, bytes, cudaMemcpyDefault, s.stream()));
    TRY(free_on(s, buffer, s.stream()));
    return status;
}

mulacc_status create_fence(const session &s, mulacc_fence **fence) {
    return fence_on(s, s.stream(), fence);
}

mulacc_status query_fence(const session &, const mulacc_fence *fence, int32_t *reached) {
    *reached = is_reached(fence);
    return MULACC_OK;
}

mulacc_status destroy_fence(const session &, mulacc_fence *fence) {
    drop(fence);
    return MULACC_OK;
}
