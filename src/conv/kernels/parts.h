/* What the convolution kernels of one variant share. */
#ifndef MLA_CONV_KERNELS_PARTS_H
#define MLA_CONV_KERNELS_PARTS_H

#include "conv/kernel.h"
#include "epilogue/kernels/bias_clamp.h"
#include "simd/register_tile.h"

void PER_VARIANT(conv_reorder)(const struct reorder_args *args);
void PER_VARIANT(conv_depthwise)(const struct depthwise_args *row);
void PER_VARIANT(conv_planar)(const struct planar_args *row);
void PER_VARIANT(depthwise_gradient)(const char *x, const char *y, int64_t steps, int64_t n,
                                     char *acc);
void PER_VARIANT(winograd_weights)(const struct winograd_tile *s);
void PER_VARIANT(winograd_input)(const struct winograd_tile *s, const char *x,
                                 const ptrdiff_t *step);
void PER_VARIANT(winograd_output)(const struct winograd_tile *s, const struct output_view *out);

#endif
