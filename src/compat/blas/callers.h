/* How a caller expects a Fortran function to return its value. */
#ifndef MLA_BLAS_CALLERS_H
#define MLA_BLAS_CALLERS_H

#include <stdatomic.h>

#include "base/base.h"

/* gfortran returns REAL and COMPLEX as C does. f2c widens a REAL to a double. It also stores a
 * COMPLEX through an extra first argument, and so does MKL. */
enum result_kind { REAL_RESULT, COMPLEX_RESULT };

/* Each call site's answer is remembered, as its address, the kind and the answer in one word. A
 * site has a pair of slots, so that two which collide do not evict each other. */
enum { SITE_PAIRS_LOG2 = 10 };
extern
    __attribute__((visibility("hidden"))) _Atomic uint64_t mla_blas_sites[1 << SITE_PAIRS_LOG2][2];

INLINE uint64_t site_key(const void *site, enum result_kind kind) {
    return (uint64_t)(uintptr_t)site << 2 | kind << 1;
}

INLINE _Atomic uint64_t *site_slots(uint64_t key) {
    return mla_blas_sites[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - SITE_PAIRS_LOG2)];
}

/* `site` is the return address of a call to the function named `routine`. */
bool mla_blas_follows_f2c(const void *site, const char *routine, enum result_kind kind);

/* True if the code at `site` is known to expect gfortran's way. Otherwise ask the function above.
 */
INLINE bool is_known_as_gfortran(const void *site, enum result_kind kind) {
    const uint64_t key = site_key(site, kind);
    return atomic_load_explicit(site_slots(key), memory_order_relaxed) == key;
}

#endif
