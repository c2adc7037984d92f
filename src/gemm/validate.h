/* Checks a product's arguments and reduces them to a problem. */
#ifndef MLA_GEMM_VALIDATE_H
#define MLA_GEMM_VALIDATE_H

#include "base/tensor.h"
#include "gemm/problem.h"
#include "runtime/context.h"

/* These stand in for format/quantised.h, whose short names BLAS cannot take in through gemm.h. */
struct quantised;
enum { NAMES_OF_OPERAND = 4 };

/* `flags` are the call's. With `read_values` the scales and zero points are checked too. An empty
 * output gives a batch of 0. */
mulacc_status mla_gemm_validate(const mulacc_context *context, const mulacc_tensor *a,
                                const mulacc_tensor *b, const mulacc_tensor *out,
                                const mulacc_epilogue *given, uint32_t flags, bool read_values,
                                struct gemm_problem *problem);

/* Enqueues a product that is not empty on the context's GPU, or without `runs` only chooses how.
 * `packed` is `b` if that is packed, and else NULL. */
mulacc_status mla_device_gemm(const mulacc_context *context, const struct gemm_problem *p,
                              const struct mulacc_packed *packed, const mulacc_options *options,
                              bool runs, mulacc_choice *choice);

/* Describes a product with the first `axes` of its batch. */
struct device_product;
void mla_describe_product(const struct gemm_problem *p, uint32_t flags, int axes,
                          struct device_product *product);

/* What follows also serves other operators that end in an epilogue. */

/* Sets what a product says of its arithmetic, and clears the rest. */
void mla_describe_epilogue(const struct gemm_problem *p, struct device_product *product);

struct device_matrix *mla_device_view(struct device_product *product, int i);

/* Returns the type_set of the operands that are read or written. */
uint64_t mla_product_types(const struct device_product *product);

/* Checks that the operands are on the context's device. */
mulacc_status mla_check_product_places(const mulacc_context *context,
                                       const char *const names[C][NAMES_OF_OPERAND],
                                       struct device_product *product);

/* What is an operator's own in its rules for types. `check_factors` sets `p->type`. */
struct sum_rules {
    const char *names[C][NAMES_OF_OPERAND];
    mulacc_status (*check_factors)(const struct quantised *operand, uint32_t flags,
                                   struct gemm_problem *p);
};

extern const struct sum_rules mla_gemm_rules;

/* Checks the types and each operand's quantization, and sets the members of `p` that say what the
 * arithmetic is. `p->packed` and `p->epilogue` have been set. */
mulacc_status mla_check_types(const struct sum_rules *rules, struct quantised *operand,
                              uint32_t flags, struct gemm_problem *p);

mulacc_status mla_refuse_pair(const struct quantised *operand, const struct gemm_problem *p,
                              int first, int second, const char *rule);

/* Checks that a sum of k products of integers fits in s32. `name` is what the message calls k. */
mulacc_status mla_check_sum_length(const struct quantised *operand, const struct gemm_problem *p,
                                   const char *name, int64_t k);

/* Checks that an operand's scales and zero points vary along k only as the kernels allow. */
mulacc_status mla_gemm_check_along_k(const struct quantised *operand, int k_from_end, bool groups);

/* A matrix of the given size, which `t` broadcasts to. `t` may be NULL. */
static inline struct view view_of(const mulacc_tensor *t, int64_t rows, int64_t columns) {
    if (!t)
        return (struct view){0};
    const int64_t unit = type_bits(t->type) / 8;
    return (struct view){t->data, rows == 1 ? unit : broadcast_stride(t, 1),
                         columns == 1 ? unit : broadcast_stride(t, 0)};
}

#endif
