/* The back ends that the library knows. Each is the plug-in libmulacc_NAME.so, which is opened on
 * first request and only from the library's own folder. */
#include "device/registry.h"

#include <pthread.h>
#include <stdio.h>

#include "base/base.h"
#include "base/error.h"
#include "runtime/os/os.h"

static const struct registered {
    mulacc_device_type type;
    const char *name;
    const char *when_built;
} registry[] = {
    {MULACC_DEVICE_CUDA, "cuda", "where nvcc is found"},
#ifdef WITH_TEST_BACKEND
    {TEST_DEVICE, "test", "with the tests"},
#endif
};

/* The outcome of the one attempt to open a plug-in. */
struct plug_in {
    const struct backend *table;
    char file[64], why_not[384];
};

static void open_plug_in(const char *name, struct plug_in *p) {
    (void)snprintf(p->file, sizeof p->file, "libmulacc_%s.so", name);
    void *library = mla_os_open_beside(p->file);
    backend_entry *entry =
        library ? (backend_entry *)mla_os_symbol(library, "mulacc_backend") : NULL;
    p->table = entry ? entry(MULACC_VERSION_STRING, mla_set_message) : NULL;
    if (!p->table)
        (void)snprintf(p->why_not, sizeof p->why_not, "%s",
                       entry ? "it is from another version" : mla_os_loader_error());
}

static const struct plug_in *plug_in_of(int row) {
    static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
    static struct plug_in plug_ins[COUNT(registry)];
    static _Atomic bool is_tried[COUNT(registry)];
    if (!is_tried[row]) {
        pthread_mutex_lock(&opening);
        if (!is_tried[row])
            open_plug_in(registry[row].name, &plug_ins[row]);
        is_tried[row] = true;
        pthread_mutex_unlock(&opening);
    }
    return &plug_ins[row];
}

mulacc_status mla_find_backend(const char *argument, mulacc_device_type type,
                               struct found_backend *found) {
    *found = (struct found_backend){0};
    if (type == MULACC_DEVICE_CPU)
        return MULACC_OK;
    for (int row = 0; row < COUNT(registry); row++) {
        const struct registered *r = &registry[row];
        if (r->type != type)
            continue;
        const struct plug_in *p = plug_in_of(row);
        if (!p->table)
            return FAIL(MULACC_ERROR_NO_BACKEND,
                        "the %s back end needs %s beside libmulacc.so, and that is built only %s: "
                        "%s",
                        r->name, p->file, r->when_built, p->why_not);
        *found = (struct found_backend){p->table, r->name};
        return MULACC_OK;
    }
    return FAIL(MULACC_ERROR_ARGUMENT, "%s is %d, which is no MULACC_DEVICE_ value", argument,
                type);
}
