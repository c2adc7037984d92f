/* The library's side of a plug-in for another device. */
#ifndef MLA_DEVICE_DEVICE_H
#define MLA_DEVICE_DEVICE_H

#include "device/backend.h"
#include "runtime/context.h"

static inline struct device_call device_call_of(const mulacc_context *context, void *stream) {
    return (struct device_call){context->device, context->disabled_features, stream, NULL, 0};
}

/* `options` may be NULL. */
static inline struct device_call device_call_with(const mulacc_context *context,
                                                  const mulacc_options *options) {
    return options
               ? (struct device_call){context->device, context->disabled_features, options->stream,
                                      options->workspace, options->workspace_bytes}
               : device_call_of(context, NULL);
}

/* Checks that an object that was made with the context `maker` is on this one's device. */
mulacc_status mla_check_same_device(const mulacc_context *context, const char *what,
                                    const mulacc_context *maker);

/* Checks that elements of this type are on the context's GPU, and aligned. */
mulacc_status mla_check_on_device(const mulacc_context *context, const char *name, const void *data,
                                  int32_t type);

#endif
