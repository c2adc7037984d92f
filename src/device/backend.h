/* The table through which the library calls a plug-in for another device. It is C and C++. */
#ifndef MLA_DEVICE_BACKEND_H
#define MLA_DEVICE_BACKEND_H

#include <stdbool.h>

#include "mulacc/device.h"

struct device_call {
    int32_t device;
    bool avoids_wgmma;
    void *stream, *workspace;
    uint64_t workspace_bytes;
};

/* Each family's device.h defines its problems. */
struct device_attention;
struct device_conv;
struct device_elementwise;
struct device_fft;
struct device_groups;
struct device_pool;
struct device_product;
struct device_rows;
struct device_signal;
struct device_walk;

struct backend {
    mulacc_status (*count)(int32_t *count);
    mulacc_status (*describe)(int32_t device, mulacc_device_info *info);
    mulacc_status (*locate)(const void *data, int32_t *device);
    mulacc_status (*open)(const struct device_call *call);
    mulacc_status (*allocate)(const struct device_call *call, uint64_t bytes, void **memory);
    mulacc_status (*release)(const struct device_call *call, void *memory);
    mulacc_status (*copy)(const struct device_call *call, void *to, const void *from,
                          uint64_t bytes);
    mulacc_status (*upload)(const struct device_call *call, void *to, const void *from,
                            uint64_t bytes);
    mulacc_status (*synchronize)(const struct device_call *call);
    mulacc_status (*create_stream)(const struct device_call *call, void **stream);
    mulacc_status (*destroy_stream)(const struct device_call *call);
    mulacc_status (*capture_id)(const struct device_call *call, uint64_t *id);
    mulacc_status (*create_fence)(const struct device_call *call, mulacc_fence **fence);
    mulacc_status (*query_fence)(const struct device_call *call, const mulacc_fence *fence,
                                 int32_t *reached);
    mulacc_status (*destroy_fence)(const struct device_call *call, mulacc_fence *fence);
    mulacc_status (*wait)(const struct device_call *call, void *other);
    mulacc_status (*check_pointer)(const struct device_call *call, const char *name,
                                   const void *data);

    /* Without `runs`, an operator only fills in the choice. */
    mulacc_status (*gemm)(const struct device_call *call, const struct device_product *product,
                          bool runs, mulacc_choice *choice);
    mulacc_status (*conv)(const struct device_call *call, const struct device_conv *conv, bool runs,
                          mulacc_choice *choice);
    mulacc_status (*unpack)(const struct device_call *call, const struct device_rows *rows);
    mulacc_status (*convert)(const struct device_call *call, const struct device_walk *walk);
    mulacc_status (*choose_scales)(const struct device_call *call, const struct device_walk *walk);
    mulacc_status (*elementwise)(const struct device_call *call,
                                 const struct device_elementwise *elementwise);
    mulacc_status (*groups)(const struct device_call *call, const struct device_groups *groups);
    mulacc_status (*pool)(const struct device_call *call, const struct device_pool *pool);
    mulacc_status (*attention)(const struct device_call *call,
                               const struct device_attention *attention);

    mulacc_status (*begin_graph)(const struct device_call *call);
    mulacc_status (*end_graph)(const struct device_call *call, mulacc_graph **graph);
    mulacc_status (*launch_graph)(const struct device_call *call, mulacc_graph *graph);
    mulacc_status (*destroy_graph)(const struct device_call *call, mulacc_graph *graph);

    mulacc_status (*fft)(const struct device_call *call, const struct device_fft *fft, bool runs,
                         mulacc_choice *choice);
    mulacc_status (*signal)(const struct device_call *call, const struct device_signal *signal,
                            bool runs, mulacc_choice *choice);
};

/* The plug-in's one export. It gives NULL unless it has this version. */
typedef void message_function(const char *format, ...) __attribute__((format(printf, 1, 2)));
typedef const struct backend *backend_entry(const char *version, message_function *set_message);

#endif
