/* What the convolution kernels of one variant share. */
#ifndef MLA_CONV_KERNELS_PARTS_H
#define MLA_CONV_KERNELS_PARTS_H

#include <math.h>

#include "conv/kernel.h"
#include "gemm/kernels/parts.h"

void PER_VARIANT(move)(const struct move *move);
void PER_VARIANT(lanes)(const struct lane_row *row);
void PER_VARIANT(planar)(const struct plane_row *row);
void PER_VARIANT(column_products)(const char *x, const char *y, int64_t steps, int64_t n,
                                  char *sums);
void PER_VARIANT(winograd_weights)(const struct square *s);
void PER_VARIANT(winograd_input)(const struct square *s, const char *x, const ptrdiff_t *step);
void PER_VARIANT(winograd_output)(const struct square *s, const struct sink *out);

/* An ending for one vector of channels. Adding -0 changes nothing. */
struct vector_ending {
    vec bias, low, high;
};

INLINE struct vector_ending ending_at(const struct ending *e, ptrdiff_t offset, vmask mask) {
    return (struct vector_ending){e->bias ? v_load_part(e->bias + offset, mask)
                                          : v_splat((real)-0.0),
                                  v_splat((real)e->low), v_splat((real)e->high)};
}

INLINE vec end_vector(const struct vector_ending *e, vec sum) {
    return v_clamp(sum + e->bias, e->low, e->high);
}

#endif
