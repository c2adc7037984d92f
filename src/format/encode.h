/* Quantising weights with a search for their scales, for callers that have checked the tensors. */
#ifndef MLA_FORMAT_ENCODE_H
#define MLA_FORMAT_ENCODE_H

#include "format/block_format.h"
#include "format/quantised.h"
#include "runtime/context.h"

/* Writes the blocks of a [k, n] matrix of floats as a file holds them: a column after another. It
 * fails, with nothing written, if the format cannot hold a weight. `threads` receives how many it
 * asked for. */
mulacc_status mla_encode_blocks(const mulacc_context *context, const struct operand *weights,
                                const struct block_format *format, void *to, int *threads);

/* Improves the scales and the zero points that mla_choose_scales has given `quantized`, a [k, n]
 * matrix of 4 bits. It has a scale for each column, or for each group along k, and its zero points
 * are u8. This fails only for want of memory. */
mulacc_status mla_search_scales(const mulacc_context *context, const mulacc_tensor *weights,
                                const struct quantised *quantized);

#endif
