/* The two operations of this family, on tensors that have been checked. */
#ifndef MLA_FORMAT_CONVERT_H
#define MLA_FORMAT_CONVERT_H

#include "format/quantised.h"
#include "runtime/context.h"

/* Returns the number of threads that it asked for. */
int mla_convert(const mulacc_context *context, const struct quantised *in,
                const struct quantised *out);

/* Fails, with nothing written, if `in` is not finite or there is no memory. */
mulacc_status mla_choose_scales(const mulacc_context *context, const struct quantised *in,
                                const struct quantised *quantized);

mulacc_status mla_refuse_not_finite(const struct quantised *in);

/* On a GPU, which finds the faults in the values itself. */
mulacc_status mla_device_convert(const mulacc_context *context, void *stream,
                                 const struct quantised *in, const struct quantised *out);
mulacc_status mla_device_choose_scales(const mulacc_context *context, void *stream,
                                       const struct quantised *in,
                                       const struct quantised *quantized);

/* Checks where the parts from `first` on lie. */
mulacc_status mla_check_parts_on_device(const mulacc_context *context,
                                        const struct quantised *quantised, enum part first);

#endif
