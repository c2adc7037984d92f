/* A sum in the lanes of one cache line, so that it has the same order on every ISA. */
#ifndef MLA_SIMD_LINE_SUM_H
#define MLA_SIMD_LINE_SUM_H

#include "simd/simd.h"

enum { LINE_VECTORS = CACHE_LINE / VECTOR_BYTES, LINE_LANES = LINE_VECTORS * LANES };

struct line_sum {
    vec part[LINE_VECTORS];
};

/* Adds the upper half of the lanes to the lower half, until a vector is left. */
INLINE vec line_vector(struct line_sum sum) {
    UNROLL
    for (int half = LINE_VECTORS / 2; half; half /= 2) {
        UNROLL
        for (int i = 0; i < half; i++)
            sum.part[i] += sum.part[i + half];
    }
    return sum.part[0];
}

/* The same, until one is left. */
INLINE real line_total(struct line_sum sum) {
    const piece last = v_fold(line_vector(sum));
#if REAL_BITS == 64
    return last[0] + last[1];
#else
    return (last[0] + last[2]) + (last[1] + last[3]);
#endif
}

#endif
