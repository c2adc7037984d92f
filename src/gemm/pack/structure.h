/* Products of complex, symmetric or triangular matrices. All of that is absorbed as they are
 * packed. */
#ifndef MLA_GEMM_PACK_STRUCTURE_H
#define MLA_GEMM_PACK_STRUCTURE_H

#include "gemm/kernel.h"

/* Packs a block of `whole`, whose strides and ranges count whole elements. A real row of the result
 * needs room for one more vector. */
void mla_pack_block(const struct gemm_kernel *kernel, bool is_complex, struct view whole,
                    struct operand_form form, struct range rows, struct range columns,
                    struct destination to);

/* Restates a complex problem in reals, perhaps as its transpose, which it then says. A column
 * stride, and B's row stride, become half of an element's. */
bool mla_gemm_as_real(struct gemm_problem *p, const struct gemm_kernel *kernel);

/* Such a view as it was before, and how many reals an element has. */
static inline struct view in_elements(const struct gemm_problem *p, struct view v,
                                      enum gemm_operand which) {
    const int parts = 1 + p->structure.is_complex;
    return (struct view){v.data, which == B ? v.row * parts : v.row, v.column * parts};
}

#endif
