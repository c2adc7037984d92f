/* The device functions on the CPU. tests/gpu has them on a GPU. */
#include <string.h>

#include "mulacc/device.h"
#include "support/assertions.h"

Test(device, the_cpu_is_the_one_device_of_its_kind) {
    int32_t count = 0;
    mulacc_device_info info = MULACC_DEVICE_INFO_INIT;
    assert_ok(mulacc_get_device_count(MULACC_DEVICE_CPU, &count));
    assert_ok(mulacc_get_device_info(MULACC_DEVICE_CPU, 0, &info));
    cr_assert(count == 1 && info.processors > 0 && info.memory_bytes > 0);
    assert_refused(mulacc_get_device_info(MULACC_DEVICE_CPU, 1, &info), MULACC_ERROR_ARGUMENT,
                   "index");
    assert_refused(mulacc_get_device_count(77, &count), MULACC_ERROR_ARGUMENT, "77");
    assert_refused(mulacc_get_device_count(MULACC_DEVICE_CPU, NULL), MULACC_ERROR_ARGUMENT,
                   "count");
}

Test(device, the_cpu_captures_nothing_and_has_reached_every_fence) {
    char back[6] = "";
    mulacc_fence *fence = (void *)back;
    uint64_t id = 1;
    int32_t reached = 0, index = -1;
    assert_refused(mulacc_fence_query(NULL, fence, &reached), MULACC_ERROR_ARGUMENT, "fence");
    assert_refused(mulacc_fence_destroy(NULL, fence), MULACC_ERROR_ARGUMENT, "fence");
    assert_refused(mulacc_upload(NULL, back, NULL, 6, NULL), MULACC_ERROR_ARGUMENT, "from");
    assert_ok(mulacc_upload(NULL, back, "hello", 6, NULL));
    assert_ok(mulacc_get_device_of(MULACC_DEVICE_CPU, back, &index));
    assert_ok(mulacc_stream_capture_id(NULL, NULL, &id));
    assert_ok(mulacc_fence_create(NULL, MULACC_ALL_STREAMS, &fence));
    assert_ok(mulacc_fence_query(NULL, fence, &reached));
    cr_assert(strcmp(back, "hello") == 0 && index == 0 && id == 0 && !fence && reached == 1);
    assert_ok(mulacc_fence_destroy(NULL, fence));
    assert_ok(mulacc_packed_destroy_on(NULL, NULL));
    assert_ok(mulacc_conv_plan_destroy_on(NULL, NULL));
}

Test(device, memory_and_streams) {
    char *memory, back[6] = "";
    void *stream = back, *none = back;
    assert_ok(mulacc_stream_create(NULL, &stream));
    assert_ok(mulacc_allocate(NULL, 0, stream, &none));
    assert_ok(mulacc_allocate(NULL, 6, stream, (void **)&memory));
    cr_assert(!stream && !none && (uintptr_t)memory % 64 == 0);
    assert_ok(mulacc_memcpy(NULL, memory, "hello", 6, stream));
    assert_refused(mulacc_memcpy(NULL, memory + 1, memory, 2, stream), MULACC_ERROR_ARGUMENT,
                   "overlap");
    assert_refused(mulacc_memcpy(NULL, back, memory, 6, back), MULACC_ERROR_ARGUMENT, "stream");
    assert_refused(mulacc_stream_wait(NULL, NULL, back), MULACC_ERROR_ARGUMENT, "other");
    assert_refused(mulacc_allocate(NULL, UINT64_MAX, NULL, &none), MULACC_ERROR_MEMORY, "bytes");
    assert_refused(mulacc_graph_begin(NULL, stream), MULACC_ERROR_UNSUPPORTED, "CPU");
    assert_ok(mulacc_memcpy(NULL, back, memory, 6, stream));
    assert_ok(mulacc_synchronize(NULL, MULACC_ALL_STREAMS));
    cr_assert(strcmp(back, "hello") == 0);
    assert_ok(mulacc_free(NULL, memory, stream));
    assert_ok(mulacc_stream_destroy(NULL, stream));
}
