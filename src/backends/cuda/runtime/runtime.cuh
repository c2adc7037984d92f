// What the plug-in's host code shares: devices, errors, scratch and launching.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <atomic>
#include <cstdint>

// No family's header belongs here: every file of the plug-in would be rebuilt when it changed.
#include "device/backend.h"

extern "C" message_function mla_set_message; // in device/plug_in.c

#define FAIL(status, ...) (mla_set_message(__VA_ARGS__), mulacc_status{status})
#define TRY(call)                                                                                  \
    do {                                                                                           \
        if (const mulacc_status try_status = status_of(call))                                      \
            return try_status;                                                                     \
    } while (0)

inline mulacc_status status_of(mulacc_status status) { return status; }
mulacc_status status_of(cudaError_t error);
mulacc_status status_of(CUresult error);

// What a kernel may find wrong with its data. It sets that word of `gpu::faults`.
enum fault { NO_FAULT, BAD_INDEX, BAD_SCALE, BAD_ZERO_POINT, NOT_FINITE, NEGATIVE, FAULTS };

struct gpu {
    int index, major, minor, sm_count;
    int sm_shared_bytes;
    CUcontext context;
    cudaMemPool_t pool; // null if the GPU has none
    cudaStream_t idle;  // never waits for another stream, so the host can wait for it
    int *faults;        // pinned on the host
    mutable std::atomic<int> recordings; // that mulacc_graph_begin has started
};

// The bits of the table's `features`.
enum { FEATURE_WGMMA = 1 };

constexpr int MOST_GPUS = 64;
constexpr uint64_t KEPT_BYTES = uint64_t{1} << 30;     // of freed memory, across a synchronisation
constexpr int SCRATCH_ALIGNMENT = 256;                 // as cudaMalloc aligns
constexpr int64_t TMA_STRIDE_LIMIT = int64_t{1} << 40; // A tensor map's strides are under this.

// Makes a call's device current until the end of the scope, and holds its scratch.
class session {
  public:
    explicit session(const device_call *given) : call(*given) {}
    session(const session &) = delete;
    ~session();
    mulacc_status begin();
    // Gives the workspace if there is one, and else new memory. It can be called once.
    mulacc_status borrow(uint64_t bytes, char **memory, int alignment = SCRATCH_ALIGNMENT);
    // Gives new memory, for an operator that takes no workspace. It counts as that one call.
    mulacc_status borrow_new(uint64_t bytes, char **memory);
    cudaStream_t stream() const { return static_cast<cudaStream_t>(call.stream); }

    bool has_wgmma() const { return on->major == 9 && !(call.missing_features & FEATURE_WGMMA); }
    // For kernels whose blocks of 256 threads loop over the work. An SM holds at most 8 of them, so
    // this is two waves.
    int most_useful_blocks() const { return 16 * on->sm_count; }
    // The data-centre GPUs have fast f64 Tensor Cores, and over 128 KiB of shared memory too.
    bool has_fast_f64() const { return on->minor == 0 && on->major <= 10; }

    const device_call &call;
    const gpu *on = nullptr;

  private:
    void *borrowed = nullptr;
    bool has_pushed = false;
};

// While any thread captures in CUDA's global mode, as PyTorch does, allocating or waiting even on
// another stream spoils the capture. This permits such calls until the end of the scope.
class relaxed_capture {
  public:
    relaxed_capture() { (void)cudaThreadExchangeStreamCaptureMode(&mode); }
    relaxed_capture(const relaxed_capture &) = delete;
    ~relaxed_capture() { (void)cudaThreadExchangeStreamCaptureMode(&mode); }

  private:
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
};

// Using a barred stream would spoil another's capture. That is the default stream while one that
// synchronises with it is captured, and MULACC_ALL_STREAMS while any is.
enum stream_state { RUNS, CAPTURED, BARRED };
stream_state state_of(const session &s, cudaStream_t stream);
mulacc_status check_runs(const session &s, cudaStream_t stream);
mulacc_status record_all_streams(const session &s, cudaEvent_t event);

mulacc_status count_gpus(int32_t *count);
mulacc_status describe_gpu(int32_t index, mulacc_device_info *info);
mulacc_status locate(const void *data, int32_t *index);
mulacc_status check_pointer(const device_call *call, const char *name, const void *data);

mulacc_status allocate(const session &s, uint64_t bytes, void **memory);
mulacc_status release(const session &s, void *memory);
// Gives back the freed memory that nothing uses. `has_waited` is for all streams.
void reclaim(const session &s, bool has_waited);
mulacc_status take_scratch(const session &s, uint64_t bytes, void **memory);
void give_back_scratch(const session &s, void *memory);
mulacc_status upload(const session &s, void *to, const void *from, uint64_t bytes);
mulacc_status create_fence(const session &s, mulacc_fence **fence);
mulacc_status query_fence(const session &s, const mulacc_fence *fence, int32_t *reached);
mulacc_status destroy_fence(const session &s, mulacc_fence *fence);

// Makes a TMA map of boxes whose rows are 128 bytes, swizzled. It has four axes, the dense one
// first.
mulacc_status encode_map(CUtensorMap *map, CUtensorMapDataType type, void *data,
                         const cuuint64_t size[4], const cuuint64_t stride[3], unsigned box_columns,
                         unsigned box_rows);

mulacc_status allow_shared_memory(const session &s, const void *kernel, int bytes);

struct shape {
    int64_t blocks; // kernels loop over any that a grid cannot hold
    int threads;
    int shared_bytes = 0, cluster = 1, teams = 1; // of `threads` each, along y
};

// From Hopper on, a kernel may start while the one before it ends. It calls `await_inputs` before
// it touches global memory.
template <class... Parameters, class... Arguments>
mulacc_status launch(const session &s, void (*kernel)(Parameters...), shape grid,
                     const Arguments &...arguments) {
    // A kernel must opt in to more than 48 KiB, of which its static arrays may take a part.
    if (grid.shared_bytes > 32 * 1024)
        TRY(allow_shared_memory(s, reinterpret_cast<const void *>(kernel), grid.shared_bytes));
    cudaLaunchAttribute attributes[2] = {};
    attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[0].val.programmaticStreamSerializationAllowed = 1;
    attributes[1].id = cudaLaunchAttributeClusterDimension;
    attributes[1].val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
    // Later GPUs run the sm_80 code, which does not wait.
    const unsigned count = s.on->major != 9 ? 0 : grid.cluster > 1 ? 2 : 1;
    const cudaLaunchConfig_t config = {
        dim3(static_cast<unsigned>(std::min<int64_t>(grid.blocks, 1 << 30))),
        dim3(grid.threads, grid.teams),
        static_cast<size_t>(grid.shared_bytes),
        s.stream(),
        attributes,
        count};
    return status_of(cudaLaunchKernelEx(&config, kernel, arguments...));
}

__device__ inline void await_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

template <class A, class B> __host__ __device__ constexpr A div_up(A a, B b) {
    return (a + b - 1) / b;
}
template <class A, class B> __host__ __device__ constexpr A round_up(A a, B b) {
    return div_up(a, b) * b;
}
