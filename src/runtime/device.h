/* The library's side of a plug-in for another device. */
#ifndef MLA_DEVICE_H
#define MLA_DEVICE_H

#include "runtime/backend.h"
#include "runtime/context.h"

/* Checks which device the options name, and makes it the context's. */
mulacc_status mla_open_device(const mulacc_context_options *options, mulacc_context *context);

static inline struct device_call device_call_of(const mulacc_context *context, void *stream) {
    return (struct device_call){context->device, context->avoids_wgmma, stream, NULL, 0};
}

/* Checks that elements of this type are on the context's GPU, and aligned. */
mulacc_status mla_check_on_device(const mulacc_context *context, const char *name, const void *data,
                                  int32_t type);

#endif
