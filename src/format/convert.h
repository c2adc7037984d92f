/* Conversion and the choice of scales, for callers that have already checked the tensors. */
#ifndef MLA_FORMAT_CONVERT_H
#define MLA_FORMAT_CONVERT_H

#include "format/quantised.h"
#include "runtime/context.h"

/* Gives `out` the values of `in`, and returns the number of threads that it asked for. */
int mla_convert(const mulacc_context *context, const struct quantised *in,
                const struct quantised *out);

/* Writes the scales and zero points of `quantized`. It fails, with nothing written, if they cannot
 * cover the values of `in` or there is no memory. */
mulacc_status mla_choose_scales(const mulacc_context *context, const struct quantised *in,
                                const struct quantised *quantized);

/* Sets the message for an `in` that cannot be quantised, and returns the status. */
mulacc_status mla_refuse_not_finite(const struct quantised *in);

/* The same two on a device, whose back end checks the values itself. */
mulacc_status mla_device_convert(const mulacc_context *context, void *stream,
                                 const struct quantised *in, const struct quantised *out);
mulacc_status mla_device_choose_scales(const mulacc_context *context, void *stream,
                                       const struct quantised *in,
                                       const struct quantised *quantized);

/* Checks that the parts from `first` on lie in the memory of the context's device. */
mulacc_status mla_check_parts_on_device(const mulacc_context *context,
                                        const struct quantised *quantised, enum part first);

#endif
