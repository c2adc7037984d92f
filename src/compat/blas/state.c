/* The BLAS library's kernels and settings, which the first call fixes, and its MULACC_VERBOSE. */
#include "compat/blas/state.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "mulacc/blas/cblas.h"
#include "runtime/settings.h"
#include "runtime/trace.h"

struct linalg mla_blas_linalg[ELEMENT_TYPES];
atomic_bool mla_blas_is_quiet;

void mla_blas_use_context(const mulacc_context *context) {
    mla_blas_linalg[TYPE_s] = mla_linalg_sselect(context);
    mla_blas_linalg[TYPE_d] = mla_linalg_dselect(context);
    mla_blas_linalg[TYPE_c] = mla_linalg_cselect(context);
    mla_blas_linalg[TYPE_z] = mla_linalg_zselect(context);
    mla_blas_is_quiet = !context->verbose;
}

/* BLAS has no status to return, so a bad variable is reported and then ignored. */
static void initialise(void) {
    const mulacc_context *context = NULL;
    mla_ignore_bad_variables();
    (void)mla_resolve_context(&context);
    mla_blas_use_context(context);
}

static const mulacc_context *blas_context(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!is_quiet())
        pthread_once(&once, initialise);
    return mla_blas_linalg[TYPE_s].context;
}

/* The running call. Kept here, it costs the stack frame of a quiet call nothing. */
static _Thread_local struct {
    struct linalg la;
    struct linalg_usage usage;
    int64_t start;
} traced;

const struct linalg *mla_blas_start_trace(enum element_type type) {
    traced.usage = (struct linalg_usage){.threads = 1, .kernel = mulacc_blas_get_isa()};
    traced.la = mla_blas_linalg[type];
    traced.la.usage = &traced.usage;
    traced.start = mla_now();
    return &traced.la;
}

void mla_blas_trace(struct caller caller, const char *format, ...) {
    if (!blas_context()->verbose)
        return;
    char arguments[128];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(arguments, sizeof arguments, format, values);
    va_end(values);
    const int length = (int)strlen(caller.name) - (caller.name[strlen(caller.name) - 1] == '_');
    mla_trace(traced.start, traced.usage.threads, "%.*s %s%s kernel=%s", length, caller.name,
              arguments, caller.through == ROW_MAJOR ? " (transposed)" : "", traced.usage.kernel);
}

void mulacc_blas_set_num_threads(int threads) {
    mulacc_set_num_threads((int)min64(max64(0, threads), MULACC_MAX_THREADS));
}
int mulacc_blas_get_num_threads(void) { return mla_context_threads(blas_context()); }
const char *mulacc_blas_get_version(void) { return MULACC_VERSION_STRING; }
const char *mulacc_blas_get_isa(void) { return mla_isa_name(blas_context()->cpu.features); }
