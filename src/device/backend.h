/* The contract between the library and a back end, which is a plug-in that serves one kind of
 * device. It is C and C++. docs/dev/adding-a-back-end.md is the guide.
 *
 * The library has checked every argument that it can before it calls a back end. A function that
 * fails sets the thread's message and has enqueued nothing, unless the device itself has failed.
 * Any function may be called from many threads at once. */
#ifndef MLA_DEVICE_BACKEND_H
#define MLA_DEVICE_BACKEND_H

#include <stdbool.h>

#include "mulacc/device.h"
#include "mulacc/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Where and how one call runs. */
struct device_call {
    const char *backend_name;
    int32_t device;
    uint32_t missing_features; /* which the device lacks, or the context has disabled */
    bool runs;                 /* false in a query */
    void *stream, *workspace;
    uint64_t workspace_bytes;
};

/* ---- The table ---- */

enum { DEVICE_BATCH_AXES = 4 };

struct backend {
    /* The names that mulacc_context_options.disable may list, separated by spaces. The first has
     * the bit 1, the second the bit 2, and so on. */
    const char *features;

    const struct backend_row *rows; /* in device/operators.h */
    int row_count;

    /* How many batch axes a product may have, from 1 to DEVICE_BATCH_AXES. The library loops over
     * any more. */
    int batch_axes;

    /* These set the strides in which weights are kept, given the type and the sizes: those of a
     * packed [k, n] matrix, and those of a plan's filter. The axes may be in any order, with gaps,
     * but each stride is positive and spans the smaller ones. Each is needed only with a row for
     * its operator. */
    void (*lay_out_matrix)(mulacc_tensor *b);
    void (*lay_out_filter)(mulacc_tensor *w, bool transposed);
    int weights_alignment; /* of their codes, scales and zero points within one allocation */

    /* The rest serve the functions of mulacc/device.h, and have their contracts. */
    mulacc_status (*count)(int32_t *count);
    mulacc_status (*describe)(int32_t device, mulacc_device_info *info);
    mulacc_status (*locate)(const void *data, int32_t *device);

    /* Prepares a device for a new context, and adds the features that it lacks to `missing`. */
    mulacc_status (*open)(const struct device_call *call, uint32_t *missing);
    /* Fails with MULACC_ERROR_POINTER unless `data` is in the memory of the call's device. */
    mulacc_status (*check_pointer)(const struct device_call *call, const char *name,
                                   const void *data);

    mulacc_status (*allocate)(const struct device_call *call, uint64_t bytes, void **memory);
    mulacc_status (*release)(const struct device_call *call, void *memory);
    mulacc_status (*copy)(const struct device_call *call, void *to, const void *from,
                          uint64_t bytes);
    mulacc_status (*upload)(const struct device_call *call, void *to, const void *from,
                            uint64_t bytes);

    mulacc_status (*create_stream)(const struct device_call *call, void **stream);
    mulacc_status (*destroy_stream)(const struct device_call *call);
    mulacc_status (*synchronize)(const struct device_call *call);
    mulacc_status (*wait)(const struct device_call *call, void *other);

    mulacc_status (*create_fence)(const struct device_call *call, mulacc_fence **fence);
    mulacc_status (*query_fence)(const struct device_call *call, const mulacc_fence *fence,
                                 int32_t *reached);
    mulacc_status (*destroy_fence)(const struct device_call *call, mulacc_fence *fence);

    /* A back end without graphs leaves these five NULL. One that has them only on some devices
     * names the features that they need. */
    mulacc_status (*begin_graph)(const struct device_call *call);
    mulacc_status (*end_graph)(const struct device_call *call, mulacc_graph **graph);
    mulacc_status (*launch_graph)(const struct device_call *call, mulacc_graph *graph);
    mulacc_status (*destroy_graph)(const struct device_call *call, mulacc_graph *graph);
    mulacc_status (*capture_id)(const struct device_call *call, uint64_t *id);
    uint32_t graph_features;
};

/* ---- Connecting ---- */

typedef void message_function(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A plug-in's one export is `mulacc_backend`. It returns the table if mla_connect agrees. */
typedef const struct backend *backend_entry(const char *version, message_function *set_message);

/* Says whether the library has the plug-in's own version. If so, the plug-in's mla_set_message, and
 * so its FAIL, sets the library's message from then on. Both functions are in plug_in.c. */
bool mla_connect(const char *version, message_function *set_message);

#ifdef __cplusplus
}
#endif
#endif
