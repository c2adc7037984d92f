/* The line that MULACC_VERBOSE=1 prints for each call. */
#ifndef MLA_TRACE_H
#define MLA_TRACE_H

#include <stdint.h>

/* Nanoseconds on a steady clock. */
int64_t mla_now(void);

/* Prints the description, the thread count and the time since `start` to stderr. */
void mla_trace(int64_t start, int threads, const char *format, ...)
    __attribute__((cold, format(printf, 3, 4)));

#endif
