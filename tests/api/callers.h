/* Runs test code on threads of the caller's own. */
#ifndef TESTS_CALLERS_H
#define TESTS_CALLERS_H

#include "assertions.h"

/* Under the sanitizer, the lengths inlined into one FFT kernel do not share stack slots. */
#ifdef __SANITIZE_ADDRESS__
enum { SMALL_STACK = 1 << 20 };
#else
enum { SMALL_STACK = 128 << 10 };
#endif

/* Runs each product on a new thread, all at once, and asserts that all succeed. A `stack_bytes`
 * of 0 means the default. */
void run_on_threads(const product *products, int count, size_t stack_bytes);

#endif
