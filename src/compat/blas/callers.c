/* Finds out how a caller expects a Fortran function to return its value.
 *
 * Preloaded, this library gets calls that were compiled for another BLAS, such as the MKL inside
 * PyTorch. The arguments cannot tell the conventions apart, but that BLAS can: it is the one that
 * the caller's shared object holds or links. So we call its routine once, and see what it does.
 *
 * Leaving these names out, or hiding them behind a symbol version, would take them from gfortran's
 * programs too. */
#include "compat/blas/callers.h"

#include <string.h>

#include "runtime/os/os.h"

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
    void *library = mla_os_open_loaded(path);
    if (!library)
        return NO_BLAS;
    void *routine = mla_os_symbol(library, name);
    enum finding found = NO_BLAS;
    if (routine && mla_os_symbol(library, "mulacc_blas_get_version"))
        found = OUR_BLAS;
    else if (routine)
        found = (kind == COMPLEX_RESULT ? stores_a_complex_result(routine)
                                        : widens_a_real_result(routine, name))
                    ? F2C_BLAS
                    : GFORTRAN_BLAS;
    mla_os_close(library);
    return found;
}

struct search {
    const char *routine;
    enum result_kind kind;
    enum finding found;
};

/* The first BLAS that the program links decides, unless it also links ours. Asking the program
 * itself for the routine would find a preloaded library first. */
static void examine_dependency(const char *name, void *data) {
    struct search *search = data;
    const enum finding next = examine(name, search->routine, search->kind);
    if (search->found == NO_BLAS || next == OUR_BLAS)
        search->found = next;
}

bool mla_blas_follows_f2c(const void *site, const char *routine, enum result_kind kind) {
    const uint64_t key = site_key(site, kind);
    _Atomic uint64_t *slots = site_slots(key);
    for (int i = 0; i < 2; i++) {
        const uint64_t known = slots[i];
        if ((known | 1) == (key | 1))
            return known & 1;
    }
    const char *library = mla_os_library_at(site);
    struct search search = {routine, kind, library ? examine(library, routine, kind) : NO_BLAS};
    if (search.found == NO_BLAS) /* A library may rely on the program to bring its BLAS. */
        mla_os_visit_dependencies(examine_dependency, &search);
    (void)mla_os_loader_error(); /* The failed look-ups are not the caller's. */
    slots[1] = atomic_exchange(&slots[0], key | (search.found == F2C_BLAS));
    return search.found == F2C_BLAS;
}
