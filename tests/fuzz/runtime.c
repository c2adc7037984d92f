/* Calls of runtime.h and device.h, on the CPU. */
#include "families.h"

static void *any_stream(void) {
    static char stream;
    return one_in(8) ? ONE_OF(void *, &stream, MULACC_ALL_STREAMS) : NULL;
}

static void describe(void) {
    mulacc_info *info = sized(&(mulacc_info)MULACC_INFO_INIT, true);
    mulacc_device_info *device = sized(&(mulacc_device_info)MULACC_DEVICE_INFO_INIT, true);
    int32_t *count = result(sizeof *count);
    const int32_t type = perturbs() ? ONE_OF(int32_t, -1, 2, INT32_MAX) : MULACC_DEVICE_CPU;
    QUERY(mulacc_set_num_threads, code(1));
    QUERY(mulacc_get_info, context, info);
    QUERY(mulacc_get_device_count, type, count);
    QUERY(mulacc_get_device_of, type, info, count);
    QUERY(mulacc_get_device_info, type, code(0), device);
}

static void copy(void) {
    const int64_t size = pick(300);
    const mulacc_tensor *from = input(MULACC_U8, SHAPE(size));
    const mulacc_tensor *to = output_or(from, MULACC_U8, SHAPE(size));
    bool is_dense = true;
    for (int i = 0; i < 2; i++) {
        const mulacc_tensor *t = i ? to : from;
        is_dense &= t && t->rank == 1 && t->type == MULACC_U8 && t->size[0] == size &&
                    (t->stride[0] == 1 || size < 2);
    }
    if (!is_dense)
        return;
    /* Over half of the address space, any two ranges overlap. */
    const uint64_t bytes = perturbs() ? UINT64_MAX - size : (uint64_t)size;
    if (one_in(2))
        CALL(mulacc_memcpy, context, to->data, from->data, bytes, any_stream());
    else
        CALL(mulacc_upload, context, to->data, from->data, bytes, any_stream());
}

void fuzz_runtime(void) {
    start_calls(0);
    describe();
    void **memory = result(sizeof *memory), **stream = result(sizeof *stream);
    if (QUERY(mulacc_allocate, context, integer(extent()), any_stream(), memory) &&
        !QUERY(mulacc_free, context, *memory, any_stream()))
        QUERY(mulacc_free, context, *memory, NULL);
    QUERY(mulacc_stream_create, context, stream);
    QUERY(mulacc_stream_wait, context, any_stream(), any_stream());
    QUERY(mulacc_synchronize, context, any_stream());
    QUERY(mulacc_stream_destroy, context, any_stream());
    void *id = result(sizeof(uint64_t)), *fence = result(sizeof fence),
         *done = result(sizeof(int32_t));
    QUERY(mulacc_stream_capture_id, context, any_stream(), id);
    QUERY(mulacc_fence_create, context, any_stream(), fence);
    QUERY(mulacc_fence_query, context, any_stream(), done);
    QUERY(mulacc_fence_destroy, context, any_stream());
    mulacc_graph **graph = result(sizeof(void *));
    QUERY(mulacc_graph_begin, context, any_stream());
    QUERY(mulacc_graph_end, context, any_stream(), graph);
    QUERY(mulacc_graph_launch, context, any_stream(), any_stream());
    QUERY(mulacc_graph_destroy, context, any_stream());
    copy();
}
