/* The BLAS library's context, threads and scratch. BLAS has no way to fail, so nothing here does.
 */
#include "compat/blas/runtime.h"

#include <pthread.h>
#include <stdio.h>

#include "mulacc/blas/cblas.h"
#include "mulacc/runtime.h"

static mulacc_context serial_context;

static void make_serial_context(void) {
    fprintf(stderr, "mulacc: %s; ignoring the environment, and using one thread\n",
            mulacc_error_message());
    serial_context = (mulacc_context){.cpu = mla_detect_cpu(), .threads = 1};
}

const mulacc_context *mla_blas_first_context(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const mulacc_context *context = NULL;
    if (mla_resolve_context(&context) == MULACC_OK)
        return context;
    pthread_once(&once, make_serial_context);
    return &serial_context;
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
    mla_acquire_scratch(scratch,
                        &(mulacc_options){.workspace = reserve, .workspace_bytes = sizeof reserve});
}

bool mla_blas_acquire(struct scratch *scratch) {
    if (mla_acquire_scratch(scratch, &(mulacc_options){0}) == MULACC_OK)
        return false;
    take_reserve(scratch);
    return true;
}

void mla_blas_give_back(bool took_reserve) {
    mla_trim_scratch();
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
    mla_blas_give_back(took_reserve);
}
