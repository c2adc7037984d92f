/* What the files of one variant, an ISA and a type, share. */
#ifndef MLA_GEMM_KERNELS_PARTS_H
#define MLA_GEMM_KERNELS_PARTS_H

#include "gemm/direct.h"
#include "gemm/kernels/k_loop.h"

enum {
    /* A tile that also holds decoded vectors of B, or a group's accumulators, has fewer rows. */
    SHORT_TILE_ROWS = 4,
    /* The unrolled loops prefetch B this many rows ahead, which covers a miss to L2. */
    PREFETCH_STEPS = 8,
    /* The accumulators of inner products take three quarters of the registers. */
    DOT_COLUMNS = 4,
    DOT_ROWS = VECTOR_REGISTERS * 3 / 4 / DOT_COLUMNS,
    /* Widening B takes registers too, and with more rows it is better done once, into a panel. */
    WIDENING_DOT_ROWS = VECTOR_REGISTERS / 8,
    WIDENING_AXPY_ROWS = 3
};

microkernel_function PER_VARIANT(multiply), PER_VARIANT(complex_tiles), PER_VARIANT(short_rows);
void PER_VARIANT(across)(const struct across_args *args);
extern const struct direct_kernel PER_VARIANT(direct);
pack_a_function PER_VARIANT(pack_a);
pack_b_function PER_VARIANT(pack_b);
pack_sum_function PER_VARIANT(pack_sum);
pack_complex_function PER_VARIANT(pack_complex);
add_function PER_VARIANT(add);
extern const struct epilogue_kernel PER_VARIANT(epilogue);

/* Only f32 variants have these. gather_words is the part of store_b that moves the codes. */
store_b_function PER_VARIANT(gather_words), PER_VARIANT(store_b);
convert_a_function PER_VARIANT(convert_a);
void PER_VARIANT(round_to_tf32)(char *panel, int64_t bytes);
expand_function PER_VARIANT(expand);
expand_blocks_function PER_VARIANT(expand_blocks);
microkernel_function PER_VARIANT(multiply_stored), PER_VARIANT(multiply_stored_blocks);
microkernel_function PER_VARIANT(widening_dots), PER_VARIANT(lone_widening_dots),
    PER_VARIANT(widening_axpys);
add_function PER_VARIANT(add_s32);

/* Only the variants for integer dot-product instructions have this. */
microkernel_function PER_VARIANT(multiply_groups);

/* Only those for bf16 have this. */
microkernel_function PER_VARIANT(multiply_to_bf16);

#endif
