/* What an executor runs. */
#ifndef MLA_TEAM_H
#define MLA_TEAM_H

#include <stdbool.h>

/* The caller runs this as thread 0, and any of the team's other threads may run it too. It never
 * waits, and leaves no work undone if only the caller comes. Returns whether it found any. */
typedef bool team_function(void *job, int thread);

#endif
