/* Loads real or complex numbers that lie any distance apart. As in direct.h, that `step` is half of
 * the distance between complex numbers. */
#ifndef MLA_GEMM_KERNELS_STRIDED_H
#define MLA_GEMM_KERNELS_STRIDED_H

#include "gemm/kernels/complex_sums.h"
#include "simd/lane_sets.h"

INLINE vec load_strided(mulacc_type type, const char *from, ptrdiff_t step) {
    return parts_of(type) == 1 ? v_load_strided(from, step)
                               : v_load_pairs_apart(from, 2 * step, LANES / 2);
}

/* The first `count` reals, and then zeros. */
static __attribute__((noinline, unused)) vec load_some_strided(const char *from, ptrdiff_t step,
                                                               int64_t count, int parts) {
    if (parts == 2)
        return v_load_pairs_apart(from, 2 * step, (int)count / 2);
    piece pieces[PIECES];
    UNROLL
    for (int p = 0; p < PIECES; p++) {
        pieces[p] = (piece){0};
        UNROLL
        for (int i = 0; i < PIECE_LANES; i++, from += step)
            if (p * PIECE_LANES + i < count)
                pieces[p][i] = load_real(from);
    }
    return v_join(pieces);
}

#endif
