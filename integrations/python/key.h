/* The key of a call: all that the package's Python could learn from its arguments, short of where
 * the arrays are and what they hold. Calls with equal keys make the same C calls but for addresses.
 */
#ifndef MLA_PYTHON_KEY_H
#define MLA_PYTHON_KEY_H

#include "host.h"

/* How an argument other than an ndarray enters a key. _repeat/host.py has the same list. */
enum kind {
    NO_KEY,
    BY_IDENTITY,
    INTEGER,
    REAL,
    TEXT,
    A_TUPLE,
    A_LIST,
    DTYPE,
    RECORD,
    LIKENESS,
    TENSOR
};

enum { MOST_KEY_WORDS = 256, MOST_OPERANDS = 16, MOST_RANK = 8 };

/* An ndarray or a tensor among the arguments. */
struct operand {
    struct object *object;
    char *data;
    uintptr_t lowest, highest; /* the addresses of those elements */
};

struct key {
    unsigned size;    /* in words, which may be more than were kept */
    unsigned tensors; /* a bit for each operand that is one */
    int operand_count;
    struct operand operands[MOST_OPERANDS];
    uint64_t words[MOST_KEY_WORDS];
};

/* A call's arguments as a vectorcall has them: `count` by position, and then one for each name. */
struct arguments {
    struct object *const *values;
    intptr_t count, named;
    struct object *names;
};

/* Returns false for a call that has no key. It runs no Python, and leaves no exception set. */
bool mla_make_key(const struct host *host, struct object *function,
                  const struct arguments *arguments, struct key *key);

/* Returns false if there is no room for another type. */
EXPORTED bool mla_python_add_kind(struct object *type, enum kind kind);

#endif
