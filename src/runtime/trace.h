/* The line that MULACC_VERBOSE=1 prints for each call. */
#ifndef MLA_TRACE_H
#define MLA_TRACE_H

#include "runtime/os/os.h"

/* Prints the description, the thread count and the time since `start`, from mla_now, to stderr. */
void mla_trace(int64_t start, int threads, const char *format, ...)
    __attribute__((cold, format(printf, 3, 4)));

#endif
