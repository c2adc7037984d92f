/* The BLAS library's context, threads and scratch. BLAS has no way to fail, so nothing here does.
 */
#include "compat/blas/runtime.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "mulacc/blas/cblas.h"
#include "mulacc/runtime.h"
#include "runtime/settings.h"
#include "runtime/trace.h"

atomic_bool mla_blas_is_quiet;

const mulacc_context *mla_blas_first_context(void) {
    const mulacc_context *context = NULL;
    mla_ignore_bad_variables();
    mla_resolve_context(&context);
    return context;
}

/* What the running call has used, for its line of MULACC_VERBOSE. */
static _Thread_local struct {
    int threads;
    const char *kernel;
} used;

int mla_blas_threads(void) {
    const int threads = mla_context_threads(blas_context());
    if (!is_quiet())
        used.threads = threads;
    return threads;
}

int64_t mla_blas_start_trace(void) {
    mla_blas_is_quiet = !blas_context()->verbose;
    used.threads = 1;
    used.kernel = mulacc_blas_get_isa();
    return mla_now();
}

void mla_blas_trace(int64_t start, struct caller caller, const char *format, ...) {
    if (!blas_context()->verbose)
        return;
    char arguments[128];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(arguments, sizeof arguments, format, values);
    va_end(values);
    const int length = (int)strlen(caller.name) - (caller.name[strlen(caller.name) - 1] == '_');
    mla_trace(start, used.threads, "%.*s %s%s kernel=%s", length, caller.name, arguments,
              caller.through == ROW_MAJOR ? " (transposed)" : "", used.kernel);
}

void mulacc_blas_set_num_threads(int threads) {
    mulacc_set_num_threads((int)min64(max64(0, threads), MULACC_MAX_THREADS));
}
int mulacc_blas_get_num_threads(void) { return mla_context_threads(blas_context()); }
const char *mulacc_blas_get_version(void) { return MULACC_VERSION_STRING; }
const char *mulacc_blas_get_isa(void) { return mla_isa_name(blas_context()->cpu.features); }

/* Its pages take no memory until they are used. */
static char reserve[RESERVE_BYTES];
static pthread_mutex_t reserve_lock = PTHREAD_MUTEX_INITIALIZER;

static void take_reserve(struct scratch *scratch) {
    pthread_mutex_lock(&reserve_lock);
    scratch->threads = 1;
    mla_acquire_scratch(NULL, scratch,
                        &(mulacc_options){.workspace = reserve, .workspace_bytes = sizeof reserve});
}

bool mla_blas_acquire(struct scratch *scratch) {
    if (mla_acquire_scratch(NULL, scratch, NULL) == MULACC_OK)
        return false;
    take_reserve(scratch);
    return true;
}

void mla_blas_give_back(const struct scratch *scratch, bool took_reserve) {
    mla_release_scratch(scratch);
    if (took_reserve)
        pthread_mutex_unlock(&reserve_lock);
}

void mla_blas_multiply(struct gemm_problem *problem) {
    const mulacc_context *context = blas_context();
    struct gemm_plan plan;
    const double work =
        (double)problem->m * (double)problem->n * (double)problem->k * (double)problem->batch;
    const int threads = work < 1e4 ? 1 : mla_call_threads(context, &(mulacc_options){0});
    mla_gemm_select(problem, &context->cpu, threads, &plan);
    const bool took_reserve = mla_blas_acquire(&plan.scratch);
    mla_gemm_run(problem, &plan);
    mla_blas_give_back(&plan.scratch, took_reserve);
    if (!is_quiet()) {
        used.threads = (int)max64(used.threads, plan.scratch.threads);
        used.kernel = plan.kernel->name;
    }
}
