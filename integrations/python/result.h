/* Makes the objects that a program returns. */
#ifndef MLA_PYTHON_RESULT_H
#define MLA_PYTHON_RESULT_H

#include "host.h"

/* A result is one of these, and then the words that its comment gives. _repeat/results.py has the
 * same list. */
enum result {
    NOTHING,
    WHOLE,     /* a base */
    SCALAR,    /* a base and a dtype */
    VIEW,      /* a base, an offset in bytes, the flags and a layout */
    COPY,      /* an array */
    TUPLE,     /* a count, and that many results */
    NEW_RECORD /* a type, a dict of attributes, a count, and that many names, each with a result */
};

struct base {
    struct object *object; /* NULL for the image, and for a buffer on the stack */
    char *data;
};

/* Each of these reads at `*word`, moves that past what it has read, and returns NULL with an
 * exception set if it fails. */

/* Reads a layout, and makes an array of it at `data`, or in new memory if that is NULL. */
struct object *mla_next_array(const struct host *host, const intptr_t **word, void *data,
                              int flags);

/* Likewise, in memory that `owner` holds. */
struct object *mla_next_view(const struct host *host, const intptr_t **word, void *data, int flags,
                             struct object *owner);

struct object *mla_next_result(const struct host *host, const intptr_t **word,
                               const struct base *bases);

#endif
