/* Devices, their memory and their streams.
 *
 * With a context on a GPU, every tensor's data is in that GPU's memory, whoever allocated it, and
 * is aligned to its element's size. A call checks its arguments, enqueues its work on
 * mulacc_options.stream, and returns. It leaves the thread's current CUDA device as it was.
 *
 * A stream is a cudaStream_t, and NULL is the legacy default stream. These functions also take a
 * CPU context, on which the only stream is NULL, so that one program can serve both. */
#ifndef MULACC_DEVICE_H
#define MULACC_DEVICE_H

#include "runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* How many there are of one type. Where there is none, the status says why. */
MULACC_API mulacc_status mulacc_get_device_count(mulacc_device_type type, int32_t *count);

typedef struct mulacc_device_info {
    uint32_t struct_size;
    int32_t major, minor; /* the compute capability; 0 for the CPU */
    int32_t processors;
    uint64_t memory_bytes;
    char name[256];
} mulacc_device_info;

#define MULACC_DEVICE_INFO_INIT                                                                    \
    { sizeof(mulacc_device_info), 0, 0, 0, 0, "" }

MULACC_API mulacc_status mulacc_get_device_info(mulacc_device_type type, int32_t index,
                                                mulacc_device_info *info);

/* Which device of this type has the memory at `pointer`, or -1 if none has. The CPU cannot tell,
 * and answers 0. */
MULACC_API mulacc_status mulacc_get_device_of(mulacc_device_type type, const void *pointer,
                                              int32_t *index);

/* Memory on a 64-byte boundary, for the work that is enqueued on `stream` from now on. 0 bytes give
 * NULL. If `stream` is being captured in a graph, the memory is allocated now, and not by the
 * graph. */
MULACC_API mulacc_status mulacc_allocate(const mulacc_context *context, uint64_t bytes,
                                         void *stream, void **memory);

/* For freeing, mulacc_synchronize and mulacc_fence_create: every stream of the device. CUDA spoils
 * a capture that is under way on any of them, unless mulacc_graph_begin started it. */
#define MULACC_ALL_STREAMS ((void *)-1) /* NOLINT(performance-no-int-to-ptr) */

/* Frees what mulacc_allocate gave, once the work on `stream` is done; if that is being captured,
 * once the graph is gone. Only MULACC_ALL_STREAMS makes the host wait. NULL does nothing. */
MULACC_API mulacc_status mulacc_free(const mulacc_context *context, void *memory, void *stream);

/* As mulacc_packed_destroy and mulacc_conv_plan_destroy, which on a GPU wait for all streams. These
 * do not wait: they free the object's memory as mulacc_free does. After a failure the object is
 * intact. */
struct mulacc_packed;
struct mulacc_conv_plan;
MULACC_API mulacc_status mulacc_packed_destroy_on(struct mulacc_packed *packed, void *stream);
MULACC_API mulacc_status mulacc_conv_plan_destroy_on(struct mulacc_conv_plan *plan, void *stream);

/* Each side is in the device's memory or in the host's, and the two do not overlap. A source on the
 * host that is not pinned may be changed as soon as this returns. */
MULACC_API mulacc_status mulacc_memcpy(const mulacc_context *context, void *to, const void *from,
                                       uint64_t bytes, void *stream);

/* As mulacc_memcpy from the host to the device, but `from` is read before this returns, even if it
 * is pinned or `stream` is being captured. */
MULACC_API mulacc_status mulacc_upload(const mulacc_context *context, void *to, const void *from,
                                       uint64_t bytes, void *stream);

/* Waits for the work on `stream`. Then it reports, once, a fault that any of the device's calls has
 * found in its data, such as an index out of range or a scale that is not finite. Such a call has
 * stayed within its operands, but what it wrote means nothing. */
MULACC_API mulacc_status mulacc_synchronize(const mulacc_context *context, void *stream);

/* A stream that does not wait for the default one. Destroying it lets its work finish. */
MULACC_API mulacc_status mulacc_stream_create(const mulacc_context *context, void **stream);
MULACC_API mulacc_status mulacc_stream_destroy(const mulacc_context *context, void *stream);

/* Makes later work on `stream` wait for the work that is now on `other`. It does nothing if only
 * one of them is being captured in a graph. */
MULACC_API mulacc_status mulacc_stream_wait(const mulacc_context *context, void *stream,
                                            void *other);

/* 0, or if `stream` is being captured in a graph, a number that no other capture has. */
MULACC_API mulacc_status mulacc_stream_capture_id(const mulacc_context *context, void *stream,
                                                  uint64_t *id);

/* A fence says when the operands of earlier calls may be freed. It is reached once the work that is
 * now on `stream` is done. If that is being captured, it is reached once the graph and every
 * executable made of it have been destroyed, and their launches are done. NULL is a fence that has
 * been reached, as every one on the CPU has. Destroying a fence does not wait for it. */
typedef struct mulacc_fence mulacc_fence;

MULACC_API mulacc_status mulacc_fence_create(const mulacc_context *context, void *stream,
                                             mulacc_fence **fence);
MULACC_API mulacc_status mulacc_fence_query(const mulacc_context *context,
                                            const mulacc_fence *fence, int32_t *reached);
MULACC_API mulacc_status mulacc_fence_destroy(const mulacc_context *context, mulacc_fence *fence);

/* A recording of calls, with the pointers that they were given: a cudaGraphExec_t. Only a GPU has
 * them. Between the first two functions, work on `stream`, which is not NULL, is recorded and not
 * run. Meanwhile a wait for that stream, or for all streams, is refused. */
typedef struct mulacc_graph mulacc_graph;

MULACC_API mulacc_status mulacc_graph_begin(const mulacc_context *context, void *stream);
MULACC_API mulacc_status mulacc_graph_end(const mulacc_context *context, void *stream,
                                          mulacc_graph **graph);
MULACC_API mulacc_status mulacc_graph_launch(const mulacc_context *context, mulacc_graph *graph,
                                             void *stream);

/* Launches that have been enqueued still run. NULL does nothing. */
MULACC_API mulacc_status mulacc_graph_destroy(const mulacc_context *context, mulacc_graph *graph);

#ifdef __cplusplus
}
#endif
#endif
