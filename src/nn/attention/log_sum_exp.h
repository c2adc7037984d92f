/* Turns the state of an online softmax into the one number that attention's gradient needs. */
#ifndef MLA_NN_ATTENTION_LOG_SUM_EXP_H
#define MLA_NN_ATTENTION_LOG_SUM_EXP_H

#include <math.h>
#include <string.h>

#include "nn/attention/problem.h"

/* Returns maximum + log(denominator). Unlike libm's logarithm, it has the same bits everywhere.
 * With the denominator as 2^n x, and x within a factor of sqrt 2 of 1, log x is 2 atanh(s) for
 * s = (x - 1) / (x + 1), whose series has reached 2^-55 after this many terms. */
static inline double log_sum_exp(double maximum, double denominator) {
    enum { TERMS = 11 };
    const uint64_t root_of_half = 0x3fe6a09e667f3bcd;
    if (!(denominator > 0))
        return denominator == 0 ? -INFINITY : NAN;
    uint64_t bits;
    double x, series = 0;
    memcpy(&bits, &denominator, sizeof bits);
    const int64_t n = (int64_t)(bits - root_of_half) >> 52;
    bits -= (uint64_t)n << 52;
    memcpy(&x, &bits, sizeof x);
    const double s = (x - 1) / (x + 1);
    UNROLL
    for (int i = TERMS - 1; i >= 0; i--)
        series = series * (s * s) + 2.0 / (2 * i + 1);
    return maximum + ((double)n * 0.6931471805599453 + s * series);
}

/* `at` is a query's element of the problem's `log_sum_exp`. */
static inline void store_log_sum_exp(const struct attention_problem *p, char *at, double value) {
    if (p->log_sum_exp.line.type == MULACC_F64)
        memcpy(at, &value, sizeof value);
    else
        memcpy(at, &(float){(float)value}, sizeof(float));
}

static inline double load_log_sum_exp(const struct attention_problem *p, const char *at) {
    double wide;
    float narrow;
    if (p->log_sum_exp.line.type == MULACC_F64)
        return *(double *)memcpy(&wide, at, sizeof wide);
    return *(float *)memcpy(&narrow, at, sizeof narrow);
}

#endif
