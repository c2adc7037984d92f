/* Refusing a call: the thread's message, and the rules for structs that start with their size. */
#ifndef MLA_BASE_ERROR_H
#define MLA_BASE_ERROR_H

#include "mulacc/runtime.h"

void mla_set_message(const char *format, ...) __attribute__((cold, format(printf, 1, 2)));

/* Sets the thread's message and has the value `status`. */
#define FAIL(status, ...) (mla_set_message(__VA_ARGS__), (mulacc_status)(status))

/* Passes a failure on to the caller. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        const mulacc_status try_status = (call);                                                   \
        if (try_status != MULACC_OK)                                                               \
            return try_status;                                                                     \
    } while (0)

/* Checks a pointer to where a result goes. */
static inline mulacc_status check_result(const char *name, const void *result) {
    return result ? MULACC_OK
                  : FAIL(MULACC_ERROR_ARGUMENT, "%s is NULL; it must point to the result", name);
}

/* Copies the caller's struct over `ours`, which holds the defaults. `theirs` may be NULL. */
mulacc_status mla_read_struct(const char *name, const void *theirs, void *ours, size_t size);

/* The same, for a struct that had only `first_size` bytes in an earlier release. */
mulacc_status mla_read_grown_struct(const char *name, const void *theirs, void *ours,
                                    size_t first_size, size_t size);

/* Fills in the caller's struct from `ours`, and keeps its struct_size. */
mulacc_status mla_write_struct(const char *name, void *theirs, const void *ours, size_t size);

#endif
