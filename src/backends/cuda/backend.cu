// The plug-in's table, and those of its entries that serve memory, streams and graphs.
#include "backends/cuda/runtime/runtime.cuh"

#include <cstring>

message_function *set_message;

namespace {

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
    const bool is_all = s.call.stream == MULACC_ALL_STREAMS;
    TRY(check_runs(s, s.stream()));
    TRY(is_all ? cudaDeviceSynchronize() : cudaStreamSynchronize(s.stream()));
    reclaim(s, is_all);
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

mulacc_status capture_id(const session &s, uint64_t *id) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    unsigned long long found = 0;
    const cudaError_t error = cudaStreamGetCaptureInfo(s.stream(), &status, &found);
    if (error != cudaErrorStreamCaptureImplicit)
        TRY(error);
    // CUDA may number a capture 0, and gives no number for one that has been spoiled.
    *id = error || status == cudaStreamCaptureStatusNone ? 0
          : status == cudaStreamCaptureStatusActive      ? found + 1
                                                         : UINT64_MAX;
    return MULACC_OK;
}

mulacc_status wait(const session &s, void *other) {
    const auto earlier = static_cast<cudaStream_t>(other);
    const stream_state first = state_of(s, earlier), second = state_of(s, s.stream());
    if ((first == CAPTURED) != (second == CAPTURED))
        return MULACC_OK;
    if (first == BARRED || second == BARRED)
        return check_runs(s, first == BARRED ? earlier : s.stream());
    cudaEvent_t event;
    TRY(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    cudaError_t error = cudaEventRecord(event, earlier);
    error = error ? error : cudaStreamWaitEvent(s.stream(), event);
    (void)cudaEventDestroy(event);
    return status_of(error);
}

mulacc_status begin_graph(const session &s) {
    TRY(cudaStreamBeginCapture(s.stream(), cudaStreamCaptureModeRelaxed));
    s.on->recordings++;
    return MULACC_OK;
}

mulacc_status end_graph(const session &s, mulacc_graph **result) {
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    if (state_of(s, s.stream()) == CAPTURED && s.on->recordings)
        s.on->recordings--;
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

template <auto function, class... Arguments>
mulacc_status beside_captures(const device_call *call, Arguments... arguments) {
    session s(call);
    TRY(s.begin());
    const relaxed_capture relaxed;
    return function(s, arguments...);
}

} // namespace

extern "C" MULACC_API const backend *mulacc_cuda_backend(const char *version,
                                                         message_function *report) {
    static const backend table = {count_gpus,
                                  describe_gpu,
                                  locate,
                                  in_session<nothing>,
                                  beside_captures<allocate>,
                                  beside_captures<release>,
                                  beside_captures<copy>,
                                  beside_captures<upload>,
                                  beside_captures<synchronize>,
                                  beside_captures<create_stream>,
                                  beside_captures<destroy_stream>,
                                  in_session<capture_id>,
                                  beside_captures<create_fence>,
                                  beside_captures<query_fence>,
                                  beside_captures<destroy_fence>,
                                  in_session<wait>,
                                  check_pointer,
                                  run_gemm,
                                  run_conv,
                                  run_unpack,
                                  run_convert,
                                  run_choose_scales,
                                  run_elementwise,
                                  run_groups,
                                  run_pool,
                                  run_attention,
                                  in_session<begin_graph>,
                                  beside_captures<end_graph>,
                                  in_session<launch_graph>,
                                  beside_captures<destroy_graph>,
                                  run_fft,
                                  run_signal};
    if (strcmp(version, MULACC_VERSION_STRING) != 0)
        return nullptr;
    set_message = report;
    return &table;
}
