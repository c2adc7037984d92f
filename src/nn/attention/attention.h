/* How attention runs on the CPU. */
#ifndef MLA_NN_ATTENTION_ATTENTION_H
#define MLA_NN_ATTENTION_ATTENTION_H

#include "nn/call.h"

struct gemm_kernel;

struct attention_plan {
    const struct nn_kernel *kernel;
    const struct gemm_kernel *gemm;
    bool few_rows; /* the lanes hold keys, and not rows */
    int64_t task_rows, task_keys;
    int64_t parts; /* the tasks of one key head */
    struct scratch scratch;
};

/* For an output that is not empty. */
void mla_attention_plan(const struct attention_problem *p, const struct nn_call *call,
                        struct attention_plan *plan);

void mla_attention_run(const struct attention_problem *p, const struct attention_plan *plan);

#endif
