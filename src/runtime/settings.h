/* What the process's environment decides. It is read once, at first use. */
#ifndef MLA_SETTINGS_H
#define MLA_SETTINGS_H

#include "runtime/base.h"
#include "runtime/cpu.h"

struct settings {
    struct cpu cpu;     /* after MULACC_ISA and MULACC_DISABLE */
    char features[128]; /* before them */
    int threads;        /* MULACC_NUM_THREADS, or 0 */
    bool verbose;       /* MULACC_VERBOSE */
};

/* Fails on every call if a variable has a bad value. */
mulacc_status mla_settings(const struct settings **result);

#endif
