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

#endif
