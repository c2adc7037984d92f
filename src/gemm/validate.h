/* Checks a product's arguments and reduces them to a problem. */
#ifndef MLA_GEMM_VALIDATE_H
#define MLA_GEMM_VALIDATE_H

#include "gemm/problem.h"
#include "precision/coded.h"
#include "runtime/context.h"

/* `flags` are the call's. With `read_values` the scales and zero points are checked too. An empty
 * output gives a batch of 0. */
mulacc_status mla_gemm_validate(const mulacc_context *context, const mulacc_tensor *a,
                                const mulacc_tensor *b, const mulacc_tensor *out,
                                const mulacc_epilogue *given, uint32_t flags, bool read_values,
                                struct gemm_problem *problem);

/* The part of that which concerns types. It checks each operand's quantization, and sets the
 * members of `p` that say what the arithmetic is. `p->packed` and `p->epilogue` have been set. */
mulacc_status mla_gemm_check_types(struct coded operand[OPERANDS], uint32_t flags,
                                   struct gemm_problem *p);

/* Checks that a factor's scales and zero points vary along k only as the kernels allow. */
mulacc_status mla_gemm_check_along_k(const struct coded *factor, int k_from_end, bool groups);

/* A matrix of the given size, which `t` broadcasts to. `t` may be NULL. */
static inline struct view view_of(const mulacc_tensor *t, int64_t rows, int64_t columns) {
    if (!t)
        return (struct view){0};
    const int64_t unit = type_bits(t->type) / 8;
    return (struct view){t->data, rows == 1 ? unit : broadcast_stride(t, 1),
                         columns == 1 ? unit : broadcast_stride(t, 0)};
}

#endif
