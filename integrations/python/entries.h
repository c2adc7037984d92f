/* Finds the program for a key. The package's dict has them all, and a cache here has the recent
 * ones, which spares a call the making and hashing of a `bytes`. */
#ifndef MLA_PYTHON_ENTRIES_H
#define MLA_PYTHON_ENTRIES_H

#include "program.h"

enum { MOST_OWNERS = 8 };

/* The package's entry is a tuple: the program, the objects that it keeps alive, and then weak
 * references to its owners, which it needs but must not keep alive. */
enum { FIRST_OWNER = 2 };
struct entry {
    struct object *tuple;
    const struct counts *program;
    intptr_t owners;
};

/* Returns an entry that is valid until Python runs, whose tuple is NULL if the key has none. */
struct entry mla_find_entry(const struct host *host, const struct key *key);

/* The package calls this after it has replaced or removed an entry. */
EXPORTED void mla_python_empty_cache(void);

#endif
