/* Finds the centers and the scales of a block's slices. */
#ifndef MLA_NN_NORM_KERNELS_SCALES_H
#define MLA_NN_NORM_KERNELS_SCALES_H

#include "nn/kernels/slice_block.h"

/* Makes the centers what a pass finds, times a factor. */
static inline void find_centers(enum pass pass, float factor, struct slice_block *b,
                                struct buffer *x, struct findings *f, statistic *center) {
    PER_VARIANT(nn_scan_block)(pass, b, NULL, x, f);
    for (int64_t i = 0; i < b->width; i += LANES)
        v_store(center->of + i, v_load(f->found[0].of + i) * factor);
}

/* Sets the scales of a norm, and its shifts as the first of the findings. A first mean takes out
 * nearly all of a large offset. What its rounding leaves is measured along with the variance, and
 * is the shift. A slice that needs f64 gets the scale 0, and the result says whether there is one.
 */
static inline bool find_scales(bool centers, float eps, struct slice_block *b, struct buffer *x,
                               struct findings *f, statistic *center, statistic *scale) {
    const float inverse_count = 1 / (float)b->slices->reduced.count;
    float *shift = f->found[0].of;
    const float *squares = f->found[centers].of;
    if (centers)
        find_centers(SUM_OF_X, inverse_count, b, x, f, center);
    PER_VARIANT(nn_scan_block)(centers ? MOMENTS : SUM_OF_SQUARES, b, center, x, f);
    ivec any = {0};
    for (int64_t i = 0; i < b->width; i += LANES) {
        const vec low = centers ? v_load(shift + i) * inverse_count : v_splat(0),
                  excess = low * low;
        const vec variance = v_max(v_splat(0), v_load(squares + i) * inverse_count - excess) + eps;
        /* Squares have overflowed or underflowed, or most of their mean has cancelled. */
        const ivec unsafe = v_is_not_finite(variance) | (variance < excess + 0x1p-100F);
        any |= unsafe;
        v_store(shift + i, low);
        v_store(scale->of + i, (vec)((ivec)(1 / v_sqrt(variance)) & ~unsafe));
    }
    return v_bits(v_exceeds((ivec){0}, any));
}

#endif
