// The plug-in's table, and those of its entries that serve memory, streams and graphs.
#include "backends/cuda/format/blocks.cuh"
#include "backends/cuda/operators.cuh"
#include "device/operators.h"

#include <iterator>

namespace {

mulacc_status copy(const session &s, void *to, const void *from, uint64_t bytes) {
    return status_of(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, s.stream()));
}

mulacc_status synchronize(const session &s) {
    static const char *const causes[FAULTS] = {
        "",
        "an index that is out of range (of a gather, a scatter, a label, a position, attention's "
        "counts, starts or pages, or an expert's rows), counts that do not add up, or equal "
        "out_rows",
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

// Beginning a session has opened the GPU.
mulacc_status open_device(const session &s, uint32_t *missing) {
    *missing |= s.has_wgmma() ? 0 : FEATURE_WGMMA;
    return MULACC_OK;
}

// Makes an entry of the table from a function that takes a session.
template <auto function, class... Arguments>
mulacc_status in_session(const device_call *call, Arguments... arguments) {
    session s(call);
    TRY(s.begin());
    return function(s, arguments...);
}

// Likewise, for a function that must not spoil a capture that another thread has under way.
template <auto function, class... Arguments>
mulacc_status beside_captures(const device_call *call, Arguments... arguments) {
    session s(call);
    TRY(s.begin());
    const relaxed_capture relaxed;
    return function(s, arguments...);
}

template <class Problem, operator_function<Problem> *function>
mulacc_status serve(const device_call *call, const void *problem, mulacc_choice *choice) {
    session s(call);
    TRY(s.begin());
    return function(s, *static_cast<const Problem *>(problem), choice);
}

constexpr type_set SHORT_FLOATS =
    TYPE_BIT(MULACC_F32) | TYPE_BIT(MULACC_BF16) | TYPE_BIT(MULACC_F16);
constexpr type_set BYTES = TYPE_BIT(MULACC_S8) | TYPE_BIT(MULACC_U8);
constexpr type_set REAL_TYPES = SHORT_FLOATS | BYTES | TYPE_BIT(MULACC_TF32) |
                                TYPE_BIT(MULACC_F64) | TYPE_BIT(MULACC_S32) | TYPE_BIT(MULACC_S4) |
                                TYPE_BIT(MULACC_U4);
constexpr type_set FP8 = TYPE_BIT(MULACC_E4M3) | TYPE_BIT(MULACC_E5M2);
constexpr type_set FLOATS = SHORT_FLOATS | TYPE_BIT(MULACC_TF32) | TYPE_BIT(MULACC_F64);
constexpr type_set FFT_TYPES =
    TYPE_BIT(MULACC_F32) | TYPE_BIT(MULACC_F64) | TYPE_BIT(MULACC_CF32) | TYPE_BIT(MULACC_CF64);

const backend_row rows[] = {
    {BACKEND_GEMM, REAL_TYPES | FFT_TYPES, 0, serve<device_product, run_gemm>},
    {BACKEND_GROUPED_GEMM, REAL_TYPES, 0, serve<device_grouped, run_grouped>},
    {BACKEND_UNPACK, REAL_TYPES, 0, serve<device_rows, run_unpack>},
    {BACKEND_BLOCK_COPY, 0, 0, serve<device_block_copy, run_block_copy>},
    {BACKEND_BLOCK_GEMM, REAL_TYPES, 0, serve<device_block_product, run_block_gemm>},
    {BACKEND_BLOCK_UNPACK, REAL_TYPES, 0, serve<device_block_rows, run_block_unpack>},
    {BACKEND_CONVERT, REAL_TYPES, 0, serve<device_walk, run_convert>},
    {BACKEND_CHOOSE_SCALES, REAL_TYPES, 0, serve<device_walk, run_choose_scales>},
    {BACKEND_GEMM, REAL_TYPES | FP8, 0, serve<device_product, run_gemm_fp8>},
    {BACKEND_CONVERT, FLOATS | FP8, 0, serve<device_walk, run_convert_fp8>},
    {BACKEND_CHOOSE_SCALES, FLOATS | FP8, 0, serve<device_walk, run_choose_fp8_scales>},
    {BACKEND_CONV, REAL_TYPES, 0, serve<device_conv, run_conv>},
    {BACKEND_FILTER_GRADIENT, REAL_TYPES, 0, serve<device_conv, run_conv>},
    {BACKEND_FFT, FFT_TYPES, 0, serve<device_fft, run_fft>},
    {BACKEND_SIGNAL, FFT_TYPES, 0, serve<device_signal, run_signal>},
    {BACKEND_ELEMENTWISE, SHORT_FLOATS, 0, serve<device_elementwise, run_elementwise>},
    {BACKEND_REDUCE, SHORT_FLOATS, 0, serve<device_groups, run_reduce>},
    {BACKEND_TOP_K, SHORT_FLOATS, 0, serve<device_groups, run_top_k>},
    {BACKEND_GATHER, SHORT_FLOATS, 0, serve<device_groups, run_indexed>},
    {BACKEND_SCATTER, SHORT_FLOATS, 0, serve<device_groups, run_indexed>},
    {BACKEND_SOFTMAX, SHORT_FLOATS, 0, serve<device_groups, run_softmax>},
    {BACKEND_NORM, SHORT_FLOATS, 0, serve<device_groups, run_norm>},
    {BACKEND_ADD_NORM, SHORT_FLOATS, 0, serve<device_add_norm, run_add_norm>},
    {BACKEND_ROPE, SHORT_FLOATS | TYPE_BIT(MULACC_F64), 0, serve<device_rope, run_rope>},
    {BACKEND_POOL, SHORT_FLOATS | BYTES, 0, serve<device_pool, run_pool>},
    {BACKEND_POOL_GRADIENT, SHORT_FLOATS, 0, serve<device_pool, run_pool_gradient>},
    {BACKEND_BATCH_NORM, SHORT_FLOATS, 0, serve<device_batch_norm, run_batch_norm>},
    {BACKEND_CROSS_ENTROPY, SHORT_FLOATS, 0, serve<device_cross_entropy, run_cross_entropy>},
    {BACKEND_RANDOM, SHORT_FLOATS, 0, serve<device_random, run_random>},
    {BACKEND_ATTENTION, SHORT_FLOATS | TYPE_BIT(MULACC_S8), 0,
     serve<device_attention, run_attention>},
};

backend make_table() {
    backend b = {};
    b.features = "wgmma";
    b.rows = rows;
    b.row_count = static_cast<int>(std::size(rows));
    b.batch_axes = 2; // A tensor map has four axes, of which the matrix takes two.
    b.lay_out_matrix = lay_out_matrix;
    b.lay_out_filter = lay_out_filter;
    b.weights_alignment = SCRATCH_ALIGNMENT;
    b.count = count_gpus;
    b.describe = describe_gpu;
    b.locate = locate;
    b.open = in_session<open_device>;
    b.check_pointer = check_pointer;
    b.allocate = beside_captures<allocate>;
    b.release = beside_captures<release>;
    b.copy = beside_captures<copy>;
    b.upload = beside_captures<upload>;
    b.create_stream = beside_captures<create_stream>;
    b.destroy_stream = beside_captures<destroy_stream>;
    b.synchronize = beside_captures<synchronize>;
    b.wait = in_session<wait>;
    b.create_fence = beside_captures<create_fence>;
    b.query_fence = beside_captures<query_fence>;
    b.destroy_fence = beside_captures<destroy_fence>;
    b.begin_graph = in_session<begin_graph>;
    b.end_graph = beside_captures<end_graph>;
    b.launch_graph = in_session<launch_graph>;
    b.destroy_graph = beside_captures<destroy_graph>;
    b.capture_id = in_session<capture_id>;
    return b;
}

} // namespace

extern "C" MULACC_API const backend *mulacc_backend(const char *version,
                                                    message_function *set_message) {
    static const backend table = make_table();
    return mla_connect(version, set_message) ? &table : nullptr;
}
