/* What the kernels that exist only in mulacc-check share. */
#ifndef TESTS_TEST_ONLY_H
#define TESTS_TEST_ONLY_H

#include <stdio.h>
#include <stdlib.h>

/* No CPU has this feature, so these kernels are chosen only where a check asks for them. */
enum { CPU_TEST_ONLY = 1 << 30 };

/* For what the driver promises to a kernel. */
static inline void require(int holds, const char *promise) {
    if (holds)
        return;
    fprintf(stderr, "\nthe driver broke its promise that %s\n", promise);
    abort();
}

#endif
