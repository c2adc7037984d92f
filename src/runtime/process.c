/* What the process was like when the library was loaded into it. */
#include "runtime/process.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct process process;

static void initialise(void) {
    cpu_set_t cpus;
    const int online = (int)max64(1, sysconf(_SC_NPROCESSORS_ONLN));
    process.initial_cpus = sched_getaffinity(0, sizeof cpus, &cpus) ? online : CPU_COUNT(&cpus);
    process.machine_cpus = (int)max64(online, process.initial_cpus);
}

const struct process *mla_process(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialise);
    return &process;
}

/* Workers, and the destructors of threads that have called, run this code after a dlclose. So the
 * object that holds it must stay, also when that is a plug-in which links the static library. */
static void stay_loaded(void) {
    Dl_info unused;
    struct link_map *object;
    if (dladdr1(&process, &unused, (void **)&object, RTLD_DL_LINKMAP) && object->l_name[0])
        (void)dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

__attribute__((constructor)) static void on_load(void) {
    (void)mla_process();
    stay_loaded();
}

/* A field of /proc/self/stat, by its number in proc(5), or 0. */
static int64_t read_status(int field) {
    char line[512];
    FILE *file = fopen("/proc/self/stat", "re");
    if (!file)
        return 0;
    line[fread(line, 1, sizeof line - 1, file)] = '\0';
    (void)fclose(file);
    const char *at = strrchr(line, ')'); /* the second field is a name, which may hold anything */
    for (int passed = 2; at && passed < field; passed++)
        at = strchr(at + 1, ' ');
    return at ? strtoll(at, NULL, 10) : 0;
}

bool mla_may_be_forked_copy(void) {
    enum { FLAGS = 9, PF_FORKNOEXEC = 0x40 };
    const int64_t flags = read_status(FLAGS);
    return !flags || flags & PF_FORKNOEXEC; /* Sandboxes that imitate Linux leave them all zero. */
}

int mla_count_threads(void) {
    enum { THREADS = 20 };
    return (int)read_status(THREADS);
}
