/* Runs test code on threads of the caller's own, whose stacks have 128 KiB. */
#ifndef TESTS_CALLERS_H
#define TESTS_CALLERS_H

#include "assertions.h"

typedef mulacc_status caller_function(void *item);

/* Calls `run` on each of an array's items, each on a new thread and all at once, and asserts that
 * all succeed. */
void run_on_threads(caller_function *run, void *items, size_t item_bytes, int count);

void run_products_on_threads(product *products, int count);

#endif
