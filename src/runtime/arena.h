/* The memory that outlives a call so that the next need not allocate. */
#ifndef MLA_ARENA_H
#define MLA_ARENA_H

#include "base/base.h"

/* One block of memory for each thread of a team. The caller is thread 0. */
struct arenas;

/* The arenas for the calling thread's current call, in which no thread needs more than `bytes`.
 * Large ones are on loan until mla_return_arenas. NULL if there is no memory. */
struct arenas *mla_take_arenas(int threads, int64_t bytes);

/* At least `bytes` for the team's thread number `thread`, or NULL. Growing an arena loses its
 * contents. Different threads may ask at the same time. */
char *mla_arena(struct arenas *arenas, int thread, int64_t bytes);

/* Ends the calling thread's loan, if it has one. */
void mla_return_arenas(void);

#endif
