/* What the BLAS routines of every type share: the kernels, reports of errors, and MULACC_VERBOSE.
 */
#ifndef MLA_BLAS_STATE_H
#define MLA_BLAS_STATE_H

#include "linalg/team.h"

/* Which interface called a routine. A row-major call has been turned into its column-major equal.
 */
struct caller {
    const char *name;
    enum { FROM_FORTRAN, COLUMN_MAJOR, ROW_MAJOR } through;
};

/* Reports an argument, numbered as in Fortran; CBLAS's layout is number 0. */
void mla_blas_refuse(struct caller caller, int argument) __attribute__((cold));

/* `argument` is 0 if all are valid. */
static inline bool refuses(struct caller caller, int argument) {
    if (UNLIKELY(argument))
        mla_blas_refuse(caller, argument);
    return argument;
}

/* The letters are in lower case, so that LETTER can be pasted on. */
enum element_type { TYPE_s, TYPE_d, TYPE_c, TYPE_z, ELEMENT_TYPES };

/* The first call fills these in, and then sets the flag, unless MULACC_VERBOSE is set. */
extern __attribute__((visibility("hidden"))) struct linalg mla_blas_linalg[ELEMENT_TYPES];
extern __attribute__((visibility("hidden"))) atomic_bool mla_blas_is_quiet;

/* Fills them in. Only the check program calls this again, while no routine is running. */
void mla_blas_use_context(const mulacc_context *context);

static inline bool is_quiet(void) {
    return atomic_load_explicit(&mla_blas_is_quiet, memory_order_acquire);
}

/* These two surround the first call, and every call under MULACC_VERBOSE. */
const struct linalg *mla_blas_start_trace(enum element_type type) __attribute__((cold));
void mla_blas_trace(struct caller caller, const char *format, ...)
    __attribute__((cold, format(printf, 2, 3)));

#define ELEMENT_TYPE JOIN(TYPE_, LETTER, , )

/* What a routine of this file's type runs on, provided that is_quiet. */
#define QUIET_LINALG (&mla_blas_linalg[ELEMENT_TYPE])

/* Runs a statement, in which `la` is the first argument for the routines of linalg.h. Under
 * MULACC_VERBOSE it then describes the call as printf would. The statement is written twice so that
 * a quiet call, which may take only nanoseconds, keeps nothing for afterwards. */
#define TRACED(caller, statement, ...)                                                             \
    do {                                                                                           \
        const struct linalg *la __attribute__((unused)) = QUIET_LINALG;                            \
        if (LIKELY(is_quiet())) {                                                                  \
            statement;                                                                             \
        } else {                                                                                   \
            la = mla_blas_start_trace(ELEMENT_TYPE);                                               \
            statement;                                                                             \
            mla_blas_trace(caller, __VA_ARGS__);                                                   \
        }                                                                                          \
    } while (0)

#endif
