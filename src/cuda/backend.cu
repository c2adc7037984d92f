// The plug-in's table, and those of its entries that serve memory, streams and graphs.
#include "cuda/runtime.cuh"

#include <cstring>

message_function *set_message;

namespace {

mulacc_status release(const session &s, void *memory) {
    TRY(check_pointer(s, "memory", memory));
    if (s.call.stream != MULACC_ALL_STREAMS)
        return status_of(cudaFreeAsync(memory, s.stream()));
    TRY(cudaDeviceSynchronize());
    return status_of(cudaFreeAsync(memory, nullptr));
}

mulacc_status copy(const session &s, void *to, const void *from, uint64_t bytes) {
    return status_of(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, s.stream()));
}

mulacc_status synchronize(const session &s) {
    static const char *const causes[FAULTS] = {
        "",
        "an index that is out of range",
        "a scale that is not positive and finite",
        "a zero point outside the range of its codes",
        "NaN, infinity or a value too large for f32; only finite values can be quantised",
        "a negative value, which an unsigned type without zero points cannot hold"};
    TRY(s.call.stream == MULACC_ALL_STREAMS ? cudaDeviceSynchronize()
                                            : cudaStreamSynchronize(s.stream()));
    int found = NO_FAULT;
    for (int i = FAULTS - 1; i > NO_FAULT; i--)
        found = __atomic_load_n(&s.on->faults[i], __ATOMIC_RELAXED) &&
                        __atomic_exchange_n(&s.on->faults[i], 0, __ATOMIC_RELAXED)
                    ? i
                    : found;
    if (found)
        return FAIL(found == BAD_INDEX ? MULACC_ERROR_INDEX : MULACC_ERROR_ARGUMENT,
                    "an earlier call on GPU %d met %s", s.on->index, causes[found]);
    return MULACC_OK;
}

mulacc_status create_stream(const session &, void **stream) {
    cudaStream_t made;
    TRY(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking));
    *stream = made;
    return MULACC_OK;
}

mulacc_status destroy_stream(const session &s) { return status_of(cudaStreamDestroy(s.stream())); }

bool is_captured(cudaStream_t stream) {
    cudaStreamCaptureStatus status;
    return stream && !cudaStreamIsCapturing(stream, &status) &&
           status != cudaStreamCaptureStatusNone;
}

mulacc_status wait(const session &s, void *other) {
    const auto earlier = static_cast<cudaStream_t>(other);
    if (is_captured(earlier) != is_captured(s.stream()))
        return MULACC_OK;
    cudaEvent_t event;
    TRY(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    cudaError_t error = cudaEventRecord(event, earlier);
    error = error ? error : cudaStreamWaitEvent(s.stream(), event);
    (void)cudaEventDestroy(event);
    return status_of(error);
}

mulacc_status begin_graph(const session &s) {
    return status_of(cudaStreamBeginCapture(s.stream(), cudaStreamCaptureModeRelaxed));
}

mulacc_status end_graph(const session &s, mulacc_graph **result) {
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    TRY(cudaStreamEndCapture(s.stream(), &graph));
    const cudaError_t error = cudaGraphInstantiate(&ready, graph);
    (void)cudaGraphDestroy(graph);
    TRY(error);
    *result = reinterpret_cast<mulacc_graph *>(ready);
    return MULACC_OK;
}

mulacc_status launch_graph(const session &s, mulacc_graph *graph) {
    return status_of(cudaGraphLaunch(reinterpret_cast<cudaGraphExec_t>(graph), s.stream()));
}

mulacc_status destroy_graph(const session &, mulacc_graph *graph) {
    return status_of(cudaGraphExecDestroy(reinterpret_cast<cudaGraphExec_t>(graph)));
}

mulacc_status nothing(const session &) { return MULACC_OK; }

template <auto function, class... Arguments>
mulacc_status in_session(const device_call *call, Arguments... arguments) {
    session s(call);
    TRY(s.begin());
    return function(s, arguments...);
}

} // namespace

extern "C" MULACC_API const backend *mulacc_cuda_backend(const char *version,
                                                         message_function *report) {
    static const backend table = {count_gpus,
                                  describe_gpu,
                                  in_session<nothing>,
                                  in_session<from_pool>,
                                  in_session<release>,
                                  in_session<copy>,
                                  in_session<synchronize>,
                                  in_session<create_stream>,
                                  in_session<destroy_stream>,
                                  in_session<wait>,
                                  in_session<check_pointer>,
                                  run_gemm,
                                  run_conv,
                                  run_unpack,
                                  run_convert,
                                  run_choose_scales,
                                  run_groups,
                                  run_pool,
                                  run_attention,
                                  in_session<begin_graph>,
                                  in_session<end_graph>,
                                  in_session<launch_graph>,
                                  in_session<destroy_graph>,
                                  run_fft,
                                  run_signal};
    if (strcmp(version, MULACC_VERSION_STRING) != 0)
        return nullptr;
    set_message = report;
    return &table;
}
