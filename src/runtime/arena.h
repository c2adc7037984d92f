/* The memory that outlives a call so that the next need not allocate. */
#ifndef MLA_RUNTIME_ARENA_H
#define MLA_RUNTIME_ARENA_H

#include "base/base.h"

/* A set of arenas: one block of memory for each thread of a team. */
struct arenas;

/* Lends a set in which no thread will need more than `bytes`. No other call gets that set until it
 * is returned, not even one from the same thread. NULL if there is no memory. */
struct arenas *mla_take_arenas(int threads, int64_t bytes);

/* At least `bytes` for the team's thread number `thread`, or NULL. Growing an arena loses its
 * contents. Different threads may ask at the same time. */
char *mla_arena(struct arenas *arenas, int thread, int64_t bytes);

/* Ends a loan, on the thread that took it. */
void mla_return_arenas(struct arenas *arenas);

#endif
