/* What BLAS routines of every type share: the context, scratch that cannot fail, and errors. */
#ifndef MLA_BLAS_RUNTIME_H
#define MLA_BLAS_RUNTIME_H

#include "gemm/gemm.h"
#include "runtime/context.h"
#include "runtime/parallel.h"

const mulacc_context *mla_blas_first_context(void);

static inline const mulacc_context *blas_context(void) {
    const mulacc_context *context = mla_default_context;
    return LIKELY(context) ? context : mla_blas_first_context();
}

/* The size of a team, for a call that will use one. */
int mla_blas_threads(void);

/* The team for work that reads or writes this many bytes. */
static inline struct scratch team_for_bytes(int64_t bytes) {
    return (struct scratch){.threads = bytes < 160 * KIB ? 1 : mla_blas_threads()};
}

/* Acquires scratch. Without memory it lowers the team to one thread, and waits for a static reserve
 * of RESERVE_BYTES. Give back what it returns. */
enum { RESERVE_BYTES = 10 * MIB };
bool mla_blas_acquire(struct scratch *scratch);
void mla_blas_give_back(const struct scratch *scratch, bool took_reserve);

/* Selects and runs a product. */
void mla_blas_multiply(struct gemm_problem *problem);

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

/* Set by the first call, unless MULACC_VERBOSE is. */
extern __attribute__((visibility("hidden"))) atomic_bool mla_blas_is_quiet;

static inline bool is_quiet(void) {
    return atomic_load_explicit(&mla_blas_is_quiet, memory_order_relaxed);
}

int64_t mla_blas_start_trace(void) __attribute__((cold));
void mla_blas_trace(int64_t start, struct caller caller, const char *format, ...)
    __attribute__((cold, format(printf, 3, 4)));

/* Runs a statement, and under MULACC_VERBOSE describes it as printf would. It is written twice so
 * that a quiet call, which may take only nanoseconds, keeps nothing for afterwards. */
#define TRACED(caller, statement, ...)                                                             \
    do {                                                                                           \
        if (LIKELY(is_quiet())) {                                                                  \
            statement;                                                                             \
        } else {                                                                                   \
            const int64_t trace_start = mla_blas_start_trace();                                    \
            statement;                                                                             \
            mla_blas_trace(trace_start, caller, __VA_ARGS__);                                      \
        }                                                                                          \
    } while (0)

#endif
