/* A microkernel that scales whole sums of codes can overflow on the way to a finite result, when an
 * element of A or a scale is over about 2^105. An overflow never turns finite again, so a look at
 * the finished tile finds it. Only the accumulators that are not finite are replaced, and so no
 * output depends on which others share its tile. */
#ifndef MLA_GEMM_KERNELS_OVERFLOW_H
#define MLA_GEMM_KERNELS_OVERFLOW_H

#include "gemm/kernels/tile_loops.h"

/* Adds one row of a tile to total[0], in an order that overflows only where the f32 values of the
 * operands would. */
typedef void careful_row(struct microkernel_args *args, int64_t row, int64_t micropanel,
                         accumulators total);

/* Has the sign bit in the lanes that are infinite or NaN, whose exponents carry into it. */
INLINE ivec signs_unless_finite(vec x) { return (ivec)((uvec)v_abs(x) + 0x00800000); }

INLINE bool are_finite(int rows, accumulators total) {
    ivec signs = {0};
    UNROLL
    for (int i = 0; i < rows; i++) {
        UNROLL
        for (int j = 0; j < TILE_VECTORS; j++)
            signs |= signs_unless_finite(total[i][j]);
    }
    return !v_total(signs >> 31);
}

INLINE void redo_overflows(careful_row *redo, int rows, accumulators total,
                           struct microkernel_args *args, int64_t row, int64_t micropanel) {
    if (LIKELY(are_finite(rows, total)))
        return;
    for (int i = 0; i < rows; i++) {
        accumulators again;
        clear_accumulators(1, again);
        redo(args, row + i, micropanel, again);
        for (int j = 0; j < TILE_VECTORS; j++)
            total[i][j] = v_select(signs_unless_finite(total[i][j]) < 0, again[0][j], total[i][j]);
    }
}

#endif
