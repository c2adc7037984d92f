/* What the operators for training share beside nn/call.h. */
#ifndef MLA_NN_TRAINING_CALL_H
#define MLA_NN_TRAINING_CALL_H

#include "mulacc/training.h"
#include "nn/call.h"
#include "nn/elementwise/problem.h"
#include "nn/training/kernel.h"

/* Answers the query of a call that would use this scratch and so many threads. */
static inline mulacc_status answer_query(const struct nn_call *call, const struct scratch *scratch,
                                         int threads, const char *method, mulacc_choice *choice) {
    const mulacc_choice ours = {.threads = threads,
                                .workspace_bytes = mla_workspace_bytes(scratch),
                                .kernel = call->kernel->name,
                                .method = method};
    return mla_write_struct("choice", choice, &ours, sizeof ours);
}

/* Converts `from`, which broadcasts to `to`. That is not empty. */
static inline void copy_tensor(struct nn_call *call, const mulacc_tensor *from,
                               const mulacc_tensor *to) {
    mla_nn_elementwise(call, (slots){to, from}, &(struct elementwise_problem){.op = OP_IDENTITY});
}

/* Writes the sums of nothing to an output, which may be absent or empty. */
static inline void clear_operand(struct nn_call *call, const struct operand *operand) {
    const float nothing = 0;
    const mulacc_tensor zero = scalar_of(&nothing);
    if (operand->tensor && !is_empty(operand))
        copy_tensor(call, &zero, operand->tensor);
}

/* Scratch of a size that was found in floating point must be less than this to be asked for. */
static inline mulacc_status check_scratch_bytes(double bytes) {
    return bytes < 0x1p48 ? MULACC_OK
                          : FAIL(MULACC_ERROR_MEMORY, "no memory for %.0f bytes of scratch", bytes);
}

#endif
