/* A sum in the lanes of one cache line, so that it has the same order on every ISA. */
#ifndef MLA_SIMD_LINE_SUM_H
#define MLA_SIMD_LINE_SUM_H

#include "simd/simd.h"

enum { LINE_VECTORS = CACHE_LINE / VECTOR_BYTES, LINE_LANES = LINE_VECTORS * LANES };

struct line_sum {
    vec part[LINE_VECTORS];
};

/* Adds the upper half of the lanes to the lower half, until a piece is left. */
INLINE piece line_piece(struct line_sum sum) {
    UNROLL
    for (int half = LINE_VECTORS / 2; half; half /= 2) {
        UNROLL
        for (int i = 0; i < half; i++)
            sum.part[i] += sum.part[i + half];
    }
    return v_fold(sum.part[0]);
}

/* The same, until one is left. */
INLINE real line_total(struct line_sum sum) {
    const piece last = line_piece(sum);
#if REAL_BITS == 64
    return last[0] + last[1];
#else
    return (last[0] + last[2]) + (last[1] + last[3]);
#endif
}

#if REAL_BITS == 32
/* The totals of four sums, given their pieces. They share the last additions. */
INLINE piece four_totals(const piece p[4]) {
    const piece low = __builtin_shufflevector(p[0], p[1], 0, 4, 1, 5) +
                      __builtin_shufflevector(p[0], p[1], 2, 6, 3, 7);
    const piece high = __builtin_shufflevector(p[2], p[3], 0, 4, 1, 5) +
                       __builtin_shufflevector(p[2], p[3], 2, 6, 3, 7);
    return __builtin_shufflevector(low, high, 0, 1, 4, 5) +
           __builtin_shufflevector(low, high, 2, 3, 6, 7);
}
#endif

#endif
