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
