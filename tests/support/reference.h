/* What a product should give, in long double, and how far from that an output may be. */
#ifndef TESTS_REFERENCE_H
#define TESTS_REFERENCE_H

#include "product.h"

typedef struct {
    long double value, error;
} expectation;

/* A NaN is close only to a NaN, and an infinity only to itself. */
bool is_close(double actual, expectation expected);

/* The activation of `p` at an exact x. The error allows a few units in the last place. */
expectation expect_activation(const product *p, long double x);

/* One expectation an output, in row-major order, from the operands as they are now. They last as
 * operands do. */
expectation *expect_product(const product *p);

/* A sum of k products is within k times this of the sum of their magnitudes. */
double roundoff_of_sums(const product *p, int64_t k);

/* Turns the expected sums into the expected outputs, in place. */
expectation *expect_epilogue(const product *p, expectation *sums);

/* Runs `p` with `run`, and says what is wrong with an output or the memory around it, or is NULL.
 */
const char *fault_against(const product *p, const expectation *expected,
                          mulacc_status (*run)(const product *p));

#endif
