/* Finds out how a caller expects a Fortran function to return its value.
 *
 * Preloaded, this library gets calls that were compiled for another BLAS, such as the MKL inside
 * PyTorch. The arguments cannot tell the conventions apart, but that BLAS can: it is the one that
 * the caller's shared object holds or links. So we call its routine once, and see what it does.
 *
 * Leaving these names out, or hiding them behind a symbol version, would take them from gfortran's
 * programs too. */
#include "compat/blas/callers.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

_Atomic uint64_t mla_blas_sites[1 << SITE_PAIRS_LOG2][2];

/* The arguments suit both ways, and integers of either width. As gfortran reads them, n is -1. */
static bool stores_a_complex_result(void *routine) {
    int64_t first[2] = {-1, -1}, one = 1;
    double zero[2] = {0};
    ((void (*)(void *, void *, void *, void *, void *, void *))routine)(first, &one, zero, &one,
                                                                        zero, &one);
    return first[0] != -1;
}

/* The result is 1 or 2. As a double, that has zeros in the half of the register where a float lies.
 */
static bool widens_a_real_result(void *routine, const char *name) {
    int64_t one = 1;
    float x[2] = {1, 0};
    float (*const call)(void *, void *, void *, void *, void *, void *) = routine;
    if (strcmp(name, "sdsdot_") == 0)
        return call(&one, x, x, &one, x, &one) == 0;
    return call(strcmp(name, "scabs1_") == 0 ? (void *)x : &one, x, &one, x, &one, NULL) == 0;
}

enum finding { NO_BLAS, GFORTRAN_BLAS, F2C_BLAS, OUR_BLAS };

/* Looks in a loaded library, and in those that it links. */
static enum finding examine(const char *path, const char *name, enum result_kind kind) {
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        return NO_BLAS;
    void *routine = dlsym(library, name);
    enum finding found = NO_BLAS;
    if (routine && dlsym(library, "mulacc_blas_get_version"))
        found = OUR_BLAS;
    else if (routine)
        found = (kind == COMPLEX_RESULT ? stores_a_complex_result(routine)
                                        : widens_a_real_result(routine, name))
                    ? F2C_BLAS
                    : GFORTRAN_BLAS;
    dlclose(library);
    return found;
}

/* The program's own handle would find a preloaded library first, so this goes through the list of
 * those that it links. */
static enum finding examine_program(const char *name, enum result_kind kind) {
    void *handle = dlopen(NULL, RTLD_LAZY);
    struct link_map *program = NULL;
    if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, (void *)&program) != 0 || !program->l_ld)
        return NO_BLAS;
    uintptr_t names = 0;
    for (const ElfW(Dyn) *entry = program->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_STRTAB) /* glibc has relocated it, and musl has not */
            names = entry->d_un.d_ptr + (entry->d_un.d_ptr < program->l_addr ? program->l_addr : 0);
    enum finding found = NO_BLAS;
    for (const ElfW(Dyn) *entry = program->l_ld; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag != DT_NEEDED)
            continue;
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): ELF keeps addresses as integers */
        const enum finding next = examine((const char *)names + entry->d_un.d_val, name, kind);
        found = found == NO_BLAS || next == OUR_BLAS ? next : found;
    }
    dlclose(handle);
    return found;
}

struct search {
    uintptr_t address;
    const char *path; /* empty for the program */
};

static int find_object(struct dl_phdr_info *object, size_t size, void *data) {
    (void)size;
    struct search *search = data;
    for (const ElfW(Phdr) *p = object->dlpi_phdr; p < object->dlpi_phdr + object->dlpi_phnum; p++)
        if (p->p_type == PT_LOAD && search->address - object->dlpi_addr - p->p_vaddr < p->p_memsz) {
            search->path = object->dlpi_name;
            return 1;
        }
    return 0;
}

bool mla_blas_follows_f2c(const void *site, const char *routine, enum result_kind kind) {
    const uint64_t key = site_key(site, kind);
    _Atomic uint64_t *slots = site_slots(key);
    for (int i = 0; i < 2; i++) {
        const uint64_t known = slots[i];
        if ((known | 1) == (key | 1))
            return known & 1;
    }
    struct search search = {(uintptr_t)site, ""};
    dl_iterate_phdr(find_object, &search);
    enum finding found = search.path[0] ? examine(search.path, routine, kind) : NO_BLAS;
    if (found == NO_BLAS) /* a library may rely on the program to bring its BLAS */
        found = examine_program(routine, kind);
    (void)dlerror(); /* the failed look-ups are not the caller's */
    slots[1] = atomic_exchange(&slots[0], key | (found == F2C_BLAS));
    return found == F2C_BLAS;
}
