/* The line that MULACC_VERBOSE=1 prints for each call. */
#include "runtime/trace.h"

#include <stdarg.h>
#include <stdio.h>

void mla_trace(int64_t start, int threads, const char *format, ...) {
    const double microseconds = (double)(mla_now() - start) / 1000;
    char description[256];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(description, sizeof description, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "mulacc: %s threads=%d time=%.1fus\n", description, threads,
                  microseconds);
}
