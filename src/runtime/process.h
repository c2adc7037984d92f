/* What the process was like when the library was loaded into it. */
#ifndef MLA_RUNTIME_PROCESS_H
#define MLA_RUNTIME_PROCESS_H

struct process {
    int machine_cpus; /* that are online */
    int initial_cpus; /* that the loading thread could run on */
};

const struct process *mla_process(void);

#endif
