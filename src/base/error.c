/* Refusing a call: the thread's message, and the rules for structs that start with their size. */
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* No struct will come near this size, so a larger one was never initialised. */
enum { LARGEST_STRUCT = 4096 };

static _Thread_local char message[512];

const char *mulacc_error_message(void) { return message; }

void mla_set_message(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
}

static mulacc_status check_size(const char *name, const unsigned char *theirs, size_t size) {
    uint32_t given;
    memcpy(&given, theirs, sizeof given);
    if (given < size || given > LARGEST_STRUCT)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "%s.struct_size is %u, but the struct has %zu bytes: start from its INIT macro",
                    name, given, size);
    for (size_t at = size; at < given; at++)
        if (theirs[at])
            return FAIL(MULACC_ERROR_UNSUPPORTED,
                        "%s sets byte %zu, but this version knows only a struct_size of %zu", name,
                        at, size);
    return MULACC_OK;
}

mulacc_status mla_read_struct(const char *name, const void *theirs, void *ours, size_t size) {
    if (theirs) {
        TRY(check_size(name, theirs, size));
        memcpy(ours, theirs, size);
    }
    return MULACC_OK;
}

mulacc_status mla_read_grown_struct(const char *name, const void *theirs, void *ours,
                                    size_t first_size, size_t size) {
    uint32_t given = 0;
    if (theirs)
        memcpy(&given, theirs, sizeof given);
    return mla_read_struct(name, theirs, ours, given == first_size ? first_size : size);
}

mulacc_status mla_write_struct(const char *name, void *theirs, const void *ours, size_t size) {
    if (!theirs)
        return FAIL(MULACC_ERROR_ARGUMENT, "%s is NULL", name);
    TRY(check_size(name, theirs, size));
    const size_t header = sizeof(uint32_t);
    memcpy((char *)theirs + header, (const char *)ours + header, size - header);
    return MULACC_OK;
}
