/* What the files of one variant, an ISA and a type, share. */
#ifndef MLA_GEMM_KERNELS_PARTS_H
#define MLA_GEMM_KERNELS_PARTS_H

#include "gemm/kernels/k_loop.h"
#include "simd/simd.h"

/* A tile's sums, one row of B and one element of A fill the registers: 24 + 4 + 1, or 12 + 2 + 1.
 */
enum {
    MR = 6,
    TILE_VECTORS = VECTOR_REGISTERS / 8,
    NR = TILE_VECTORS * LANES,
    NR_BYTES = TILE_VECTORS * VECTOR_BYTES,
    DOT_ROWS = VECTOR_REGISTERS * 3 / 4 / DOT_COLUMNS
};

microkernel_function PER_VARIANT(multiply), PER_VARIANT(inner_products);
pack_a_function PER_VARIANT(pack_a);
pack_b_function PER_VARIANT(pack_b);
pack_sum_function PER_VARIANT(pack_sum);
pack_complex_function PER_VARIANT(pack_complex);
extern const struct epilogue_kernel PER_VARIANT(epilogue);
add_function PER_VARIANT(add);

/* Only in f32 variants. gather_words is the part of store_b that moves the codes, of any width. */
store_b_function PER_VARIANT(gather_words);
store_b_function PER_VARIANT(store_b);
convert_a_function PER_VARIANT(convert_a);
void PER_VARIANT(round_to_tf32)(char *panel, int64_t bytes);
expand_function PER_VARIANT(expand);
microkernel_function PER_VARIANT(multiply_stored);
extern const struct mixed_parts PER_VARIANT(mixed);

/* Only in integer word kernels. */
microkernel_function PER_VARIANT(multiply_groups);

INLINE vec add_sums(bool integers, vec x, vec y) {
    typedef uint32_t wrapping __attribute__((vector_size(VECTOR_BYTES)));
    return integers ? (vec)((wrapping)x + (wrapping)y) : x + y;
}

/* An add_function, for either kind of sums. */
INLINE void add_parts(bool integers, char *sums, int64_t bytes, const char *part, ptrdiff_t stride,
                      int64_t parts) {
    for (; parts > 0; parts--, part += stride)
        for (int64_t at = 0; at < bytes; at += VECTOR_BYTES) {
            const vmask mask = v_first((int)min64(LANES, (bytes - at) / REAL_BYTES));
            v_store_part(
                sums + at, mask,
                add_sums(integers, v_load_part(sums + at, mask), v_load_part(part + at, mask)));
        }
}

#endif
