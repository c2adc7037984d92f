/* Packs blocks of complex, symmetric, Hermitian and triangular matrices as plain real ones, in the
 * layouts of a base kernel. */
#ifndef MLA_GEMM_PACK_STRUCTURE_H
#define MLA_GEMM_PACK_STRUCTURE_H

#include "gemm/kernel.h"

/* Packs a block of `whole`, whose strides and ranges count whole elements. A real row of the result
 * needs room for one more vector. */
void mla_pack_block(const struct gemm_kernel *kernel, bool is_complex, struct view whole,
                    struct operand_form form, struct range rows, struct range columns,
                    struct destination to);

#endif
