/* What the process was like when the library was loaded into it. */
#ifndef MLA_PROCESS_H
#define MLA_PROCESS_H

#include "base/base.h"

struct process {
    int machine_cpus; /* that are online */
    int initial_cpus; /* that the loading thread could run on */
};

const struct process *mla_process(void);

/* False only if the system says that this process has run exec since it was last forked. */
bool mla_may_be_forked_copy(void);

/* The number of threads in the process, or 0 if the system does not say. */
int mla_count_threads(void);

#endif
