/* What the files of one variant, an ISA and a type, share. */
#ifndef MLA_GEMM_KERNELS_PARTS_H
#define MLA_GEMM_KERNELS_PARTS_H

#include "gemm/kernels/walk.h"
#include "simd/simd.h"

/* A tile's sums, one row of B and one element of A fill the registers: 24 + 4 + 1, or 12 + 2 + 1.
 */
enum {
    MR = 6,
    TILE_VECTORS = VECTOR_REGISTERS / 8,
    NR = TILE_VECTORS * LANES,
    STRIP_BYTES = TILE_VECTORS * VECTOR_BYTES,
    DOT_ROWS = VECTOR_REGISTERS * 3 / 4 / DOT_COLUMNS
};

tile_function PER_VARIANT(dots);
pack_a_function PER_VARIANT(pack_a);
pack_b_function PER_VARIANT(pack_b);
finish_function PER_VARIANT(finish);
add_function PER_VARIANT(add);

#endif
