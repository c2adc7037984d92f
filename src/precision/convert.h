/* The two operations of this family, on tensors that have been checked. */
#ifndef MLA_PRECISION_CONVERT_H
#define MLA_PRECISION_CONVERT_H

#include "precision/coded.h"
#include "runtime/context.h"

/* Returns the number of threads that it asked for. */
int mla_convert(const mulacc_context *context, const struct coded *in, const struct coded *out);

/* Fails, with nothing written, if `in` is not finite or there is no memory. */
mulacc_status mla_choose_scales(const mulacc_context *context, const struct coded *in,
                                const struct coded *quantized);

mulacc_status mla_refuse_not_finite(const struct coded *in);

#endif
