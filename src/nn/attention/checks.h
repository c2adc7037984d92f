/* The checks that attention and its gradient share. */
#ifndef MLA_NN_ATTENTION_CHECKS_H
#define MLA_NN_ATTENTION_CHECKS_H

#include "nn/attention/problem.h"
#include "nn/call.h"

/* The gradient's outputs come first, and then those of attention. */
enum attention_operand {
    DQ,
    DK,
    DV,
    DMASK,
    RESULT,
    LOG_SUM_EXP,
    DY,
    Q,
    K,
    V,
    K_SCALES,
    V_SCALES,
    MASK,
    KEY_COUNT,
    QUERY_START,
    KEY_START,
    PAGE_TABLE,
    ALL_OPERANDS
};

struct attention {
    struct nn_call call;
    struct operand operand[ALL_OPERANDS];
    struct attention_problem p; /* whole only if `out` is not empty */
    bool is_f64;
    double scale, soft_cap; /* before they are rounded to f32 */
};

/* Checks the operands and the parameters of a call that has begun, but not their overlaps. It reads
 * no element, and leaves the gradient's own operands absent. */
mulacc_status mla_attention_check(const mulacc_tensor *q, const mulacc_tensor *k,
                                  const mulacc_tensor *v, const mulacc_tensor *out,
                                  const mulacc_attention_params *given, struct attention *a);

/* Checks the counts, the starts and the page table, which it reads. */
mulacc_status mla_attention_check_indices(const struct attention *a);

#endif
