/* Criterion assertions about products. */
#ifndef TESTS_ASSERTIONS_H
#define TESTS_ASSERTIONS_H

#include "support/product.h"

#include <criterion/criterion.h>

#define assert_ok(call) cr_assert((call) == MULACC_OK, "%s: %s", #call, mulacc_error_message())

/* What `p` writes to a new output like its own. */
mulacc_tensor product_result(product p);

/* Runs `p`, and asserts that every output is right and nothing around them was written. */
void product_check(const product *p);

/* Asserts that a call failed with `expected`, and that its message has `word` as a whole word. */
void assert_refused(mulacc_status status, mulacc_status expected, const char *word);

/* Asserts the same of running `p` and of its query, and that the output is untouched. */
void product_refused(const product *p, mulacc_status expected, const char *word);

/* A context that lasts until the test ends. `isa` may be NULL. */
const mulacc_context *context_with(int threads, const char *isa);

/* A dense tensor that points to no memory, so that any access faults. `place` is 0 to 7. */
mulacc_tensor unmapped(mulacc_type type, shape extent, uintptr_t place);

/* The same tensor, with this stride on every axis. */
mulacc_tensor with_strides(mulacc_tensor t, int64_t stride);

#endif
