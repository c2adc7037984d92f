/* What every plug-in needs to talk to the library. It is linked into each, and not into the
 * library. */
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "device/backend.h"

/* The static library and the shared one may both connect, from different threads. */
static message_function *_Atomic set_library_message;

bool mla_connect(const char *version, message_function *set_message) {
    if (strcmp(version, MULACC_VERSION_STRING) != 0)
        return false;
    set_library_message = set_message;
    return true;
}

void mla_set_message(const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    set_library_message("%s", text);
}
