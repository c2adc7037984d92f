/* An operator is a function of PyTorch's whose slot can lead to one of ours with the same
 * signature. Ours either serves a call, or passes its arguments on untouched. So PyTorch alone
 * reports bad operands, and its exceptions pass through our frame, which then holds nothing. */
#ifndef MLA_TORCH_OPERATOR_H
#define MLA_TORCH_OPERATOR_H

#include <stdatomic.h>
#include <stdint.h>

#include "mulacc/runtime.h"
#include "slot.h"

#define EXPORTED __attribute__((visibility("default")))

/* What becomes of a call. The package's report has a text for each, in this order. */
enum verdict {
    SERVED,
    LEFT_FOR_TYPE,
    LEFT_FOR_AMX,
    LEFT_FOR_SPEED,
    LEFT_FOR_OPERANDS, /* Their layout, an option or a fault of theirs. */
    VERDICTS,
    NOT_ON_CPU = VERDICTS /* This is not counted. */
};

/* Returns from the caller unless a step says to go on serving. */
#define TRY(step)                                                                                  \
    do {                                                                                           \
        const enum verdict verdict_ = (step);                                                      \
        if (verdict_ != SERVED)                                                                    \
            return verdict_;                                                                       \
    } while (0)

/* A call that mulacc refuses has written nothing, so PyTorch can still make it. */
static inline enum verdict verdict_of(mulacc_status status) {
    return status == MULACC_OK ? SERVED : LEFT_FOR_OPERANDS;
}

/* The package reads the first two members. */
struct aten_operator {
    const char *name; /* in aten */
    struct {
        _Atomic int64_t calls, nanoseconds;
    } tally[VERDICTS];
    any_function *ours;

    /* The mangled names spell out the parameters, so a function that has changed is not found. */
    const char *symbol;
    const char *kernels; /* NULL, unless `symbol` is a dispatch stub: see find_stub_slot */
    struct slot slot;
};

/* PyTorch's own function, for one of ours. */
#define ORIGINAL(function) ((__typeof__(&(function)))function##_operator.slot.original)

extern struct aten_operator mm_operator, addmm_operator, addmm_activation_operator, bmm_operator,
    baddbmm_operator, addmv_operator, convolution_operator, convolution_backward_operator,
    attention_operator, attention_backward_operator, fft_c2c_operator, fft_r2c_operator,
    fft_c2r_operator;

/* The two ends of a call. They do nothing unless the package has asked for counts. */
int64_t begin_call(void);
void end_call(struct aten_operator *called, enum verdict verdict, int64_t began);

/* Gives a context with as many threads as PyTorch would use on this one. */
enum verdict find_context(const mulacc_context **context);

#endif
