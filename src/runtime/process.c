/* What the process was like when the library was loaded into it. */
#include "runtime/process.h"

#include "runtime/os/os.h"

static struct process process;

static void initialise(void) {
    struct cpu_mask cpus;
    const int online = mla_os_online_cpus();
    process.initial_cpus = mla_os_affinity(&cpus) ? count_cpus(&cpus) : online;
    process.machine_cpus = (int)max64(online, process.initial_cpus);
}

const struct process *mla_process(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialise);
    return &process;
}

/* Workers, and the destructors of threads that have called, run the library's code after the host
 * has unloaded it. So it stays, also when it is part of a plug-in that links it statically. */
__attribute__((constructor)) static void on_load(void) {
    (void)mla_process();
    mla_os_stay_loaded();
}
