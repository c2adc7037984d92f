/* Random calls of the signal operators, checked against plain loops. */
#ifndef TESTS_SIGNALS_H
#define TESTS_SIGNALS_H

#include "mulacc/signal.h"
#include "transform.h"

/* Each draws a call, and says what is wrong with its output or the memory around it, or is NULL.
 * `guard` is a layout's bit, or 0. */
typedef const char *signal_trial(const mulacc_context *context, mulacc_type type, layout guard);
signal_trial convolve_fault, fir_fault, stft_fault, polyval_fault;

#endif
