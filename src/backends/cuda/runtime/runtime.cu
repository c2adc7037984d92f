// The driver and its devices: opening them, and what a call needs of them.
#include "backends/cuda/runtime/box_map.cuh"
#include "backends/cuda/runtime/patch_map.cuh"
#include "backends/cuda/runtime/pixel_map.cuh"
#include "backends/cuda/runtime/runtime.cuh"

#include <dlfcn.h>
#include <pthread.h>

#include <cstring>
#include <map>
#include <mutex>

namespace {

// The runtime cannot restore a thread that had no device, nor tell a missing driver from an old
// one.
struct {
    decltype(&cuInit) init;
    decltype(&cuDevicePrimaryCtxRetain) retain;
    decltype(&cuCtxGetCurrent) current;
    decltype(&cuCtxPushCurrent) push;
    decltype(&cuCtxPopCurrent) pop;
    decltype(&cuGetErrorString) error_string;
    decltype(&cuTensorMapEncodeTiled) encode;
    decltype(&cuTensorMapEncodeIm2col) encode_pixels;
    decltype(&cuPointerGetAttributes) pointer_attributes;
    CUresult (*record_context)(CUcontext, CUevent); // null before CUDA 12.5
    int version, count;
    CUresult started;
} driver;

bool forked;
std::mutex opening;
gpu gpus[MOST_GPUS];
std::atomic<bool> is_open[MOST_GPUS];

template <class Function> void find(void *library, const char *name, Function &function) {
    function = reinterpret_cast<Function>(dlsym(library, name));
}

void load_driver() {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        return;
    decltype(&cuDriverGetVersion) get_version;
    decltype(&cuDeviceGetCount) get_count;
    find(library, "cuDriverGetVersion", get_version);
    find(library, "cuDeviceGetCount", get_count);
    find(library, "cuInit", driver.init);
    find(library, "cuDevicePrimaryCtxRetain", driver.retain);
    find(library, "cuPointerGetAttributes", driver.pointer_attributes);
    find(library, "cuCtxRecordEvent", driver.record_context);
    find(library, "cuCtxGetCurrent", driver.current);
    find(library, "cuCtxPushCurrent_v2", driver.push);
    find(library, "cuCtxPopCurrent_v2", driver.pop);
    find(library, "cuGetErrorString", driver.error_string);
    find(library, "cuTensorMapEncodeTiled", driver.encode);
    find(library, "cuTensorMapEncodeIm2col", driver.encode_pixels);
    if (!get_version || get_version(&driver.version) || driver.version / 1000 < CUDA_VERSION / 1000)
        return;
    driver.started = driver.init(0);
    if (!driver.started)
        driver.started = get_count(&driver.count);
    if (!driver.started)
        pthread_atfork(nullptr, nullptr, [] { forked = true; });
}

mulacc_status start() {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_driver);
    if (!driver.version)
        return FAIL(MULACC_ERROR_NO_DRIVER,
                    "there is no NVIDIA driver: libcuda.so.1 cannot be loaded");
    if (driver.version / 1000 < CUDA_VERSION / 1000)
        return FAIL(MULACC_ERROR_NO_DRIVER,
                    "the NVIDIA driver serves CUDA %d, but mulacc was built for CUDA %d",
                    driver.version / 1000, CUDA_VERSION / 1000);
    // That is how the driver answers if another library had started it in the parent.
    if (forked || driver.started == CUDA_ERROR_NOT_INITIALIZED)
        return FAIL(MULACC_ERROR_FORKED,
                    "this process was forked after CUDA had started, so it cannot use a GPU; "
                    "start it with exec or spawn");
    if (driver.started == CUDA_ERROR_NO_DEVICE || (!driver.started && !driver.count))
        return FAIL(MULACC_ERROR_NO_DEVICE,
                    "the NVIDIA driver finds no GPU; see CUDA_VISIBLE_DEVICES");
    return status_of(driver.started);
}

mulacc_status check_index(int index) {
    TRY(start());
    if (index < 0 || index >= std::min(driver.count, MOST_GPUS))
        return FAIL(MULACC_ERROR_NO_DEVICE, "the device index is %d, but the number of GPUs is %d",
                    index, driver.count);
    return MULACC_OK;
}

mulacc_status make_pool(gpu &g) {
    int has_pools;
    TRY(cudaDeviceGetAttribute(&has_pools, cudaDevAttrMemoryPoolsSupported, g.index));
    if (!has_pools)
        return MULACC_OK;
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, g.index};
    uint64_t kept = KEPT_BYTES;
    TRY(cudaMemPoolCreate(&g.pool, &properties));
    return status_of(cudaMemPoolSetAttribute(g.pool, cudaMemPoolAttrReleaseThreshold, &kept));
}

__global__ void empty_kernel() {}

// A Hopper GPU that the plug-in was not built for runs the PTX for sm_80, which has no clusters and
// does not wait for the kernel ahead. So it is treated as an A100.
mulacc_status match_code(gpu &g) {
    if (g.major != 9)
        return MULACC_OK;
    cudaFuncAttributes code;
    TRY(cudaFuncGetAttributes(&code, empty_kernel));
    g.major = code.ptxVersion / 10;
    return MULACC_OK;
}

mulacc_status make_resources(gpu &g) {
    const relaxed_capture relaxed; // The first call may come while a graph is captured.
    TRY(match_code(g));
    if (!g.pool)
        TRY(make_pool(g));
    if (!g.idle)
        TRY(cudaStreamCreateWithFlags(&g.idle, cudaStreamNonBlocking));
    TRY(cudaHostAlloc(&g.faults, FAULTS * sizeof(int), cudaHostAllocMapped));
    std::fill_n(g.faults, FAULTS, 0);
    return MULACC_OK;
}

mulacc_status open_gpu(int index) {
    const std::lock_guard<std::mutex> lock(opening);
    gpu &g = gpus[index];
    if (is_open[index])
        return MULACC_OK;
    g.index = index;
    TRY(cudaDeviceGetAttribute(&g.major, cudaDevAttrComputeCapabilityMajor, index));
    TRY(cudaDeviceGetAttribute(&g.minor, cudaDevAttrComputeCapabilityMinor, index));
    TRY(cudaDeviceGetAttribute(&g.sm_count, cudaDevAttrMultiProcessorCount, index));
    TRY(cudaDeviceGetAttribute(&g.sm_shared_bytes, cudaDevAttrMaxSharedMemoryPerMultiprocessor,
                               index));
    if (g.major < 8)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "GPU %d has the compute capability %d.%d; mulacc needs 8.0", index, g.major,
                    g.minor);
    TRY(driver.retain(&g.context, index));
    TRY(driver.push(g.context));
    const mulacc_status status = make_resources(g);
    CUcontext unused;
    (void)driver.pop(&unused);
    is_open[index] = !status;
    return status;
}

// The index is -1 for the host's memory. Unlike the runtime's call, this needs no current context.
mulacc_status find_device(const void *data, int32_t *index, bool *is_managed) {
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED};
    int type = 0, device = 0, managed = 0;
    void *answers[] = {&type, &device, &managed};
    TRY(driver.pointer_attributes(3, asked, answers, reinterpret_cast<CUdeviceptr>(data)));
    *index = managed || type == CU_MEMORYTYPE_DEVICE ? device : -1;
    *is_managed = managed;
    return MULACC_OK;
}

} // namespace

mulacc_status count_gpus(int32_t *count) {
    TRY(start());
    *count = std::min(driver.count, MOST_GPUS);
    return MULACC_OK;
}

mulacc_status describe_gpu(int32_t index, mulacc_device_info *info) {
    cudaDeviceProp p;
    TRY(check_index(index));
    TRY(cudaGetDeviceProperties(&p, index));
    *info = {sizeof *info, p.major, p.minor, p.multiProcessorCount, p.totalGlobalMem, ""};
    memcpy(info->name, p.name, sizeof info->name);
    return MULACC_OK;
}

mulacc_status locate(const void *data, int32_t *index) {
    bool is_managed;
    TRY(start());
    return find_device(data, index, &is_managed);
}

// CUDA cannot say whether any stream at all is being captured.
stream_state state_of(const session &s, cudaStream_t stream) {
    if (stream == MULACC_ALL_STREAMS)
        return s.on->recordings ? BARRED : state_of(s, nullptr);
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    if (cudaStreamIsCapturing(stream, &status) == cudaErrorStreamCaptureImplicit)
        return BARRED;
    return status == cudaStreamCaptureStatusNone ? RUNS : CAPTURED;
}

mulacc_status check_runs(const session &s, cudaStream_t stream) {
    if (state_of(s, stream) != RUNS)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "a graph is being captured on GPU %d, and this call would spoil it; make the "
                    "call before or after the capture",
                    s.on->index);
    return MULACC_OK;
}

mulacc_status record_all_streams(const session &s, cudaEvent_t event) {
    if (driver.record_context)
        return status_of(driver.record_context(s.on->context, event));
    return status_of(cudaDeviceSynchronize()); // An event that was never recorded counts as done.
}

mulacc_status check_pointer(const device_call *call, const char *name, const void *data) {
    int32_t index;
    bool is_managed;
    TRY(start());
    TRY(find_device(data, &index, &is_managed));
    if (index == call->device || is_managed)
        return MULACC_OK;
    if (index >= 0)
        return FAIL(MULACC_ERROR_POINTER, "%s is on GPU %d, but the context is on GPU %d", name,
                    index, call->device);
    return FAIL(MULACC_ERROR_POINTER,
                "%s is in the host's memory, at %p, but the context is on GPU %d", name, data,
                call->device);
}

mulacc_status status_of(cudaError_t error) {
    if (!error)
        return MULACC_OK;
    (void)cudaGetLastError();
    return FAIL(error == cudaErrorMemoryAllocation ? MULACC_ERROR_DEVICE_MEMORY
                                                   : MULACC_ERROR_DEVICE,
                "CUDA reports: %s", cudaGetErrorString(error));
}

mulacc_status status_of(CUresult error) {
    if (!error)
        return MULACC_OK;
    const char *text = nullptr;
    (void)driver.error_string(error, &text);
    return FAIL(error == CUDA_ERROR_OUT_OF_MEMORY ? MULACC_ERROR_DEVICE_MEMORY
                                                  : MULACC_ERROR_DEVICE,
                "the NVIDIA driver reports error %d: %s", error, text ? text : "unknown");
}

mulacc_status session::begin() {
    TRY(check_index(call.device));
    if (!is_open[call.device])
        TRY(open_gpu(call.device));
    CUcontext current;
    TRY(driver.current(&current));
    if (current != gpus[call.device].context) {
        TRY(driver.push(gpus[call.device].context));
        has_pushed = true;
    }
    on = &gpus[call.device];
    return MULACC_OK;
}

session::~session() {
    CUcontext unused;
    if (borrowed)
        give_back_scratch(*this, borrowed);
    if (has_pushed)
        (void)driver.pop(&unused);
}

mulacc_status session::borrow_new(uint64_t bytes, char **memory) {
    TRY(take_scratch(*this, bytes, &borrowed));
    *memory = static_cast<char *>(borrowed);
    return MULACC_OK;
}

mulacc_status session::borrow(uint64_t bytes, char **memory, int alignment) {
    if (!call.workspace)
        return borrow_new(bytes, memory);
    if (call.workspace_bytes < bytes + alignment - 1)
        return FAIL(MULACC_ERROR_ARGUMENT, "options.workspace_bytes is %llu; this call needs %llu",
                    static_cast<unsigned long long>(call.workspace_bytes),
                    static_cast<unsigned long long>(bytes + alignment - 1));
    TRY(check_pointer(&call, "options.workspace", call.workspace));
    *memory = static_cast<char *>(call.workspace) +
              -reinterpret_cast<uintptr_t>(call.workspace) % alignment;
    return MULACC_OK;
}

mulacc_status encode_map(CUtensorMap *map, CUtensorMapDataType type, void *data,
                         const cuuint64_t size[4], const cuuint64_t stride[3], unsigned box_columns,
                         unsigned box_rows) {
    const cuuint32_t box[] = {box_columns, box_rows, 1, 1}, ones[] = {1, 1, 1, 1};
    return status_of(driver.encode(map, type, 4, data, size, stride, box, ones,
                                   CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                   CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                   CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
}

static CUtensorMapSwizzle swizzle_of(int line_bytes) {
    return line_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
           : line_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                              : CU_TENSOR_MAP_SWIZZLE_32B;
}

mulacc_status encode_box_map(CUtensorMap *map, void *data, const box_axes &axes, bool swizzles) {
    const cuuint32_t bytes = axes.box[0] * (axes.in_words ? 4 : 1), ones[] = {1, 1, 1, 1};
    const CUtensorMapSwizzle swizzle = swizzles ? swizzle_of(bytes) : CU_TENSOR_MAP_SWIZZLE_NONE;
    return status_of(driver.encode(
        map, axes.in_words ? CU_TENSOR_MAP_DATA_TYPE_UINT32 : CU_TENSOR_MAP_DATA_TYPE_UINT8, 4,
        data, axes.size, axes.stride, axes.box, ones, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
}

mulacc_status encode_patch_map(CUtensorMap *map, CUtensorMapDataType type, void *data,
                               const patch_axes &axes) {
    const cuuint32_t ones[] = {1, 1, 1, 1, 1};
    return status_of(driver.encode(map, type, 5, data, axes.size, axes.stride, axes.box, ones,
                                   CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(axes.line_bytes),
                                   CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                   CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
}

mulacc_status encode_pixel_map(CUtensorMap *map, CUtensorMapDataType type, void *data,
                               const pixel_axes &axes, unsigned box_channels) {
    return status_of(driver.encode_pixels(
        map, type, axes.rank, data, axes.size, axes.stride, axes.lower, axes.upper, box_channels,
        64, axes.step, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
}

// The limit only ever rises, since other threads may be launching the same kernel.
mulacc_status allow_shared_memory(const session &s, const void *kernel, int bytes) {
    static std::mutex guard;
    static std::map<std::pair<const gpu *, const void *>, int> allowed;
    const std::lock_guard<std::mutex> lock(guard);
    int &limit = allowed[{s.on, kernel}];
    if (bytes > limit)
        TRY(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
    limit = std::max(limit, bytes);
    return MULACC_OK;
}
