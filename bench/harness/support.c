/* The clock, and calls that succeed or exit. */
#include "support.h"

#include <err.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    verrx(EXIT_CANNOT_RUN, format, arguments);
}

void require_ok(mulacc_status status) {
    if (status != MULACC_OK)
        fail("%s", mulacc.error_message());
}

void *resize(void *array, size_t count, size_t element_bytes) {
    void *resized = reallocarray(array, count, element_bytes);
    if (!resized)
        fail("no memory for %zu elements of %zu bytes", count, element_bytes);
    return resized;
}

void *buffer_create(size_t bytes, int offset) {
    void *base = NULL;
    if (posix_memalign(&base, 64, bytes + offset) != 0)
        fail("no memory for a buffer of %zu bytes", bytes);
    return (char *)base + offset;
}

void buffer_destroy(void *buffer, int offset) { free((char *)buffer - offset); }

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

mulacc_context *context_with_threads(int threads) {
    mulacc_context_options limits = MULACC_CONTEXT_OPTIONS_INIT;
    limits.threads = threads;
    mulacc_context *context = NULL;
    require_ok(mulacc.context_create(&limits, &context));
    return context;
}

int random_size(uint64_t *state, int least, int most) {
    return (int)(least * pow((most + 1.0) / least, (random_real(state) + 1) / 2));
}
