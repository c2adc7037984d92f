/* Random calls of the network operators, checked against plain loops in f64. */
#ifndef TESTS_NETWORK_H
#define TESTS_NETWORK_H

#include "operand.h"

typedef struct {
    const mulacc_context *context;
    mulacc_options options;
    layout guard;
    mulacc_tensor out; /* the main output of the call that was made */
    snapshot before;

    /* Only for attention. */
    bool only_bf16;
    const char *kernel; /* that the call chose */
} trial;

enum { NETWORK_TRIALS = 15 };

/* Makes a call of this kind. Returns what was wrong with it, or NULL. */
const char *network_fault(int kind, trial *t);

/* For the trials themselves. An output is followed by its verdict, which allows one rounding and
 * an error of `slack`. */
mulacc_tensor trial_input(const trial *t, shape extent);
mulacc_tensor trial_indices(const trial *t, shape extent, int64_t low, int64_t high);
double *trial_output(trial *t, mulacc_type type, shape extent); /* returns zeros to expect */
const char *trial_verdict(const trial *t, mulacc_status status, const double *expected,
                          double slack);
mulacc_type trial_type(void);
int64_t trial_size(int64_t most);

const char *pool_fault(trial *t);
const char *attention_fault(trial *t);
const char *attention_gradient_fault(trial *t);
const char *training_fault(trial *t);

#endif
