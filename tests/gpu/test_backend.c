/* The library's device logic from C, on the test back end. There no work runs until it is waited
 * for, and memory that is used after it has been freed is a fault. */
#include <math.h>
#include <string.h>

#include "device/registry.h"
#include "mulacc/mulacc.h"
#include "support/assertions.h"

enum { N = 4, BYTES = N * N * sizeof(float) };

static mulacc_context *context;

static mulacc_context *context_on(int32_t index, const char *disable) {
    mulacc_context_options options = MULACC_CONTEXT_OPTIONS_INIT;
    options.device_type = TEST_DEVICE;
    options.device_index = index;
    options.disable = disable;
    mulacc_context *made;
    assert_ok(mulacc_context_create(&options, &made));
    return made;
}

static void set_up(void) { context = context_on(0, NULL); }
static void tear_down(void) { mulacc_context_destroy(context); }

TestSuite(backend, .init = set_up, .fini = tear_down);

static mulacc_options on(void *stream) {
    mulacc_options options = MULACC_OPTIONS_INIT;
    options.stream = stream;
    return options;
}

static void *new_stream(void) {
    void *stream;
    assert_ok(mulacc_stream_create(context, &stream));
    return stream;
}

static void enqueue_fill(const mulacc_tensor *t, float value, void *stream) {
    float values[N * N];
    for (int i = 0; i < N * N; i++)
        values[i] = value;
    assert_ok(mulacc_upload(context, t->data, values, BYTES, stream));
}

/* An f32 matrix on the device, which is ready for any stream. */
static mulacc_tensor filled(float value) {
    mulacc_tensor t = mulacc_matrix(NULL, MULACC_F32, N, N);
    assert_ok(mulacc_allocate(context, BYTES, NULL, &t.data));
    enqueue_fill(&t, value, NULL);
    assert_ok(mulacc_synchronize(context, NULL));
    return t;
}

/* The value that all of its elements have once `stream` is done, or NaN if they differ. */
static float value_of(const mulacc_tensor *t, void *stream) {
    float values[N * N];
    assert_ok(mulacc_memcpy(context, values, t->data, BYTES, stream));
    assert_ok(mulacc_synchronize(context, stream));
    for (int i = 1; i < N * N; i++)
        if (values[i] != values[0])
            return NAN;
    return values[0];
}

static mulacc_status multiply(const mulacc_tensor *a, const mulacc_tensor *b,
                              const mulacc_tensor *out, void *stream) {
    const mulacc_options options = on(stream);
    return mulacc_gemm(context, a, b, out, NULL, &options);
}

static bool is_reached(const mulacc_fence *fence) {
    int32_t reached;
    assert_ok(mulacc_fence_query(context, fence, &reached));
    return reached;
}

static bool is_live(const void *memory) {
    int32_t index;
    assert_ok(mulacc_get_device_of(TEST_DEVICE, memory, &index));
    return index >= 0;
}

Test(backend, it_lists_and_names_its_devices) {
    int32_t count;
    mulacc_device_info device = MULACC_DEVICE_INFO_INIT;
    mulacc_info info = MULACC_INFO_INIT;
    assert_ok(mulacc_get_device_count(TEST_DEVICE, &count));
    assert_ok(mulacc_get_device_info(TEST_DEVICE, 1, &device));
    assert_ok(mulacc_get_info(context, &info));
    cr_assert(count == 2 && strcmp(device.name, "Test device 1") == 0);
    cr_assert(strcmp(info.isa, "test") == 0 && !is_live(&count));
    assert_refused(mulacc_get_device_info(TEST_DEVICE, 2, &device), MULACC_ERROR_NO_DEVICE, "2");
    void *memory;
    assert_refused(mulacc_allocate(context, UINT64_MAX, NULL, &memory), MULACC_ERROR_DEVICE_MEMORY,
                   "bytes");
}

Test(backend, only_a_wait_orders_two_streams) {
    const mulacc_tensor x = filled(1), y = filled(0);
    void *writer = new_stream(), *reader = new_stream();
    assert_ok(multiply(&x, &x, &y, writer));
    cr_assert_eq(value_of(&y, reader), 0);
    assert_ok(mulacc_stream_wait(context, reader, writer));
    enqueue_fill(&y, 9, writer);
    assert_ok(mulacc_stream_destroy(context, writer));
    cr_assert_eq(value_of(&y, reader), N);
    assert_ok(mulacc_synchronize(context, MULACC_ALL_STREAMS));
    cr_assert_eq(value_of(&y, reader), 9);
}

Test(backend, a_fence_is_reached_with_the_work_before_it) {
    const mulacc_tensor x = filled(1);
    void *first = new_stream(), *second = new_stream();
    mulacc_fence *one, *all;
    enqueue_fill(&x, 2, first);
    enqueue_fill(&x, 2, second);
    assert_ok(mulacc_fence_create(context, first, &one));
    assert_ok(mulacc_fence_create(context, MULACC_ALL_STREAMS, &all));
    cr_assert(!is_reached(one));
    assert_ok(mulacc_synchronize(context, first));
    cr_assert(is_reached(one) && !is_reached(all));
    assert_ok(mulacc_synchronize(context, second));
    cr_assert(is_reached(all));
    assert_ok(mulacc_fence_destroy(context, one));
    assert_ok(mulacc_fence_destroy(context, all));
}

Test(backend, memory_lasts_for_the_stream_that_frees_it_and_no_other) {
    const mulacc_tensor x = filled(1), y = filled(0), early = filled(1);
    void *stream = new_stream();
    assert_ok(multiply(&x, &x, &y, stream));
    assert_ok(mulacc_free(context, x.data, stream));
    cr_assert(is_live(x.data) && value_of(&y, stream) == N && !is_live(x.data));

    assert_ok(multiply(&early, &early, &y, stream));
    assert_ok(mulacc_free(context, early.data, NULL));
    assert_refused(mulacc_synchronize(context, stream), MULACC_ERROR_DEVICE, "freed");
}

Test(backend, a_fault_in_the_data_is_reported_once_and_later) {
    const mulacc_tensor table = filled(1), out = filled(0), bits = filled(1e9F);
    const mulacc_tensor indices = mulacc_vector(bits.data, MULACC_S32, N);
    assert_ok(mulacc_gather(context, &table, 0, &indices, &out, NULL));
    assert_refused(mulacc_synchronize(context, NULL), MULACC_ERROR_INDEX, "index");
    assert_ok(mulacc_synchronize(context, NULL));
}

Test(backend, a_graph_replays_its_calls_and_keeps_their_memory) {
    const mulacc_tensor x = filled(1), y = filled(0), between = filled(0);
    void *stream = new_stream();
    mulacc_graph *graph;
    mulacc_fence *fence;
    uint64_t id;
    assert_ok(mulacc_graph_begin(context, stream));
    assert_ok(multiply(&x, &x, &between, stream));
    assert_ok(multiply(&between, &x, &y, stream));
    assert_ok(mulacc_free(context, between.data, stream));
    assert_ok(mulacc_fence_create(context, stream, &fence));
    assert_ok(mulacc_stream_capture_id(context, stream, &id));
    assert_refused(mulacc_synchronize(context, stream), MULACC_ERROR_UNSUPPORTED, "capture");
    assert_refused(mulacc_synchronize(context, MULACC_ALL_STREAMS), MULACC_ERROR_UNSUPPORTED,
                   "capture");
    assert_ok(mulacc_graph_end(context, stream, &graph));
    cr_assert(id && value_of(&y, stream) == 0);

    assert_ok(mulacc_graph_launch(context, graph, NULL));
    cr_assert_eq(value_of(&y, NULL), N * N);
    enqueue_fill(&x, 2, stream);
    assert_ok(mulacc_graph_launch(context, graph, stream));
    assert_ok(mulacc_graph_destroy(context, graph));
    cr_assert(!is_reached(fence));
    cr_assert_eq(value_of(&y, stream), 8 * N * N);
    cr_assert(is_reached(fence) && !is_live(between.data));
    assert_ok(mulacc_fence_destroy(context, fence));
}

Test(backend, packed_weights_have_its_layout_and_stay_on_their_device) {
    const mulacc_tensor x = filled(1), w = filled(2), y = filled(0);
    void *stream = new_stream();
    const mulacc_options options = on(stream);
    mulacc_packed *packed;
    assert_ok(mulacc_pack(context, &w, NULL, &options, &packed));
    assert_ok(mulacc_free(context, w.data, stream));
    cr_assert_eq(mulacc_packed_bytes(packed), N * (N + 2) * sizeof(float));

    mulacc_context *other = context_on(1, NULL);
    const mulacc_tensor *b = mulacc_packed_tensor(packed);
    assert_refused(mulacc_gemm(other, &x, b, &y, NULL, NULL), MULACC_ERROR_POINTER, "packed");
    assert_refused(mulacc_gemm(NULL, &x, b, &y, NULL, NULL), MULACC_ERROR_POINTER, "packed");
    assert_refused(mulacc_gemm(other, &x, &x, &y, NULL, NULL), MULACC_ERROR_POINTER, "test:0");
    mulacc_context_destroy(other);

    assert_ok(multiply(&x, b, &y, stream));
    assert_ok(mulacc_packed_destroy_on(packed, stream));
    cr_assert_eq(value_of(&y, stream), 2 * N);
}

Test(backend, a_plan_owns_its_filter_and_runs_in_the_workspace_of_its_query) {
    const int64_t image[] = {1, N, N}, filter[] = {N, N, 1};
    const mulacc_tensor values = filled(1), weights = filled(2), result = filled(0);
    mulacc_tensor input = mulacc_dense(values.data, MULACC_F32, 3, image);
    const mulacc_tensor w = mulacc_dense(weights.data, MULACC_F32, 3, filter);
    const mulacc_tensor out = mulacc_dense(result.data, MULACC_F32, 3, image);
    mulacc_conv_params params = MULACC_CONV_PARAMS_INIT;
    params.stride[0] = 2;
    input.size[2] = 2 * N - 1;
    input.stride[2] = 0;
    mulacc_options options = on(new_stream());
    mulacc_conv_plan *plan;
    assert_ok(mulacc_conv_plan_create(context, &input, &w, &params, &options, &plan));
    assert_ok(mulacc_free(context, w.data, options.stream));

    mulacc_choice choice = MULACC_CHOICE_INIT;
    assert_ok(mulacc_conv_plan_query(context, plan, &input, &out, NULL, NULL, &choice));
    assert_ok(mulacc_allocate(context, choice.workspace_bytes, NULL, &options.workspace));
    options.workspace_bytes = choice.workspace_bytes - 1;
    assert_refused(mulacc_conv_plan_run(context, plan, &input, &out, NULL, &options),
                   MULACC_ERROR_ARGUMENT, "options.workspace_bytes");
    assert_refused(mulacc_conv_plan_run(NULL, plan, &input, &out, NULL, NULL), MULACC_ERROR_POINTER,
                   "plan");
    options.workspace_bytes++;
    assert_ok(mulacc_conv_plan_run(context, plan, &input, &out, NULL, &options));
    mulacc_conv_plan_destroy(plan); /* It waits for the run. */
    cr_assert_eq(value_of(&result, NULL), 2 * N);
}

Test(backend, the_library_loops_over_the_batch_axes_that_it_lacks) {
    const mulacc_tensor a = filled(3), b = filled(5), y = filled(0);
    const int64_t size[] = {2, 2, 2, 2, 1, 1};
    mulacc_tensor t[] = {a, b, y};
    for (int i = 0; i < 3; i++)
        t[i] = mulacc_dense(t[i].data, MULACC_F32, 6, size);
    assert_ok(multiply(&t[0], &t[1], &t[2], NULL));
    cr_assert_eq(value_of(&y, NULL), 15);
}

static void assert_lacks(mulacc_status status, const char *what) {
    assert_refused(status, MULACC_ERROR_UNSUPPORTED, "test");
    cr_assert(strstr(mulacc_error_message(), what), "%s", mulacc_error_message());
}

Test(backend, what_it_lacks_is_refused_by_name_and_nothing_is_written) {
    const mulacc_tensor x = filled(1), y = filled(7);
    const mulacc_tensor half = mulacc_matrix(x.data, MULACC_F16, N, N);
    const mulacc_tensor wide = mulacc_matrix(x.data, MULACC_F64, 2, 2);
    const mulacc_tensor wide_out = mulacc_matrix(y.data, MULACC_F64, 2, 2);
    const mulacc_tensor q = mulacc_dense(x.data, MULACC_F32, 4, (int64_t[]){1, 1, N, N});
    const mulacc_tensor heads = mulacc_dense(y.data, MULACC_F32, 4, q.size);
    mulacc_context *lesser = context_on(0, "f64,attention graphs");
    mulacc_choice choice = MULACC_CHOICE_INIT;
    mulacc_packed *packed = NULL;
    assert_lacks(multiply(&x, &half, &y, NULL), "matrix product for f16");
    assert_lacks(mulacc_gemm_query(context, &x, &half, &y, NULL, NULL, &choice), "for f16");
    assert_lacks(mulacc_pack(context, &half, NULL, NULL, &packed), "for f16");
    assert_lacks(mulacc_gemm(lesser, &wide, &wide, &wide_out, NULL, NULL), "for f64");
    assert_lacks(mulacc_attention(lesser, &q, &q, &q, &heads, NULL, NULL), "attention");
    assert_lacks(mulacc_attention_query(lesser, &q, &q, &q, &heads, NULL, NULL, &choice),
                 "attention");
    assert_lacks(mulacc_graph_begin(lesser, new_stream()), "graphs");
    assert_lacks(mulacc_polyval(context, &x, &x, &y, NULL), "polyval");
    cr_assert(!packed && !choice.kernel && value_of(&y, NULL) == 7);
    mulacc_context_destroy(lesser);
}

Test(backend, its_limits_are_its_own) {
    const mulacc_tensor longest = mulacc_vector(NULL, MULACC_CF32, 1 << 22);
    const mulacc_tensor too_long = mulacc_vector(NULL, MULACC_CF32, (1 << 22) + 1);
    mulacc_fft_plan *plan;
    assert_lacks(mulacc_fft_plan_create(context, &too_long, &too_long, NULL, NULL, &plan),
                 "4194304");
    assert_ok(mulacc_fft_plan_create(context, &longest, &longest, NULL, NULL, &plan));
    mulacc_fft_plan_destroy(plan);
}

Test(backend, operands_must_be_its_own_and_aligned) {
    float on_host[N * N] = {0};
    const mulacc_tensor x = filled(1), y = filled(7);
    const mulacc_tensor host = mulacc_matrix(on_host, MULACC_F32, N, N);
    const mulacc_tensor odd = mulacc_strided_matrix((char *)x.data + 1, MULACC_F32, N, N, 0, 0);
    assert_refused(multiply(&x, &host, &y, NULL), MULACC_ERROR_POINTER, "b");
    assert_refused(multiply(&odd, &x, &y, NULL), MULACC_ERROR_ARGUMENT, "aligned");
    cr_assert_eq(value_of(&y, NULL), 7);
}
