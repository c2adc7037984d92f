/* Makes, runs and describes one plan. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/type.h"
#include "compat/fftw/shim.h"
#include "runtime/settings.h"

struct shapes {
    mulacc_tensor in, out;
    mulacc_fft_params params;
};

static bool add_axis(struct shapes *s, struct dim dim, mulacc_fft_kind kind) {
    const int axis = s->in.rank;
    if (axis == MULACC_MAX_RANK)
        return false;
    s->in.rank = s->out.rank = axis + 1;
    s->in.size[axis] = s->out.size[axis] = dim.n;
    s->in.stride[axis] = dim.in;
    s->out.stride[axis] = dim.out;
    s->params.kind[axis] = kind;
    return true;
}

static mulacc_fft_kind kind_of(const struct request *r, int axis) {
    static const mulacc_fft_kind real_kinds[] = {
        MULACC_FFT_FORWARD, MULACC_FFT_INVERSE, MULACC_FFT_HARTLEY, MULACC_FFT_DCT1,
        MULACC_FFT_DCT3,    MULACC_FFT_DCT2,    MULACC_FFT_DCT4,    MULACC_FFT_DST1,
        MULACC_FFT_DST3,    MULACC_FFT_DST2,    MULACC_FFT_DST4};
    if (r->family != REAL_TO_REAL)
        return r->sign == -1 ? MULACC_FFT_FORWARD : MULACC_FFT_INVERSE;
    return r->kinds[axis] >= 0 && r->kinds[axis] < COUNT(real_kinds) ? real_kinds[r->kinds[axis]]
                                                                     : -1;
}

/* Transforms of length 1 make up the number of transformed axes to `least`. */
static bool describe(const struct request *r, int least, struct fft_problem *problem) {
    const mulacc_type complex = complex_type(REAL_TYPE);
    struct shapes s = {
        {.type = r->family == COMPLEX || r->family == COMPLEX_TO_REAL ? complex : REAL_TYPE},
        {.type = r->family == COMPLEX || r->family == REAL_TO_COMPLEX ? complex : REAL_TYPE},
        MULACC_FFT_PARAMS_INIT};
    bool fits = true;
    for (int i = r->rank; i < r->rank + r->batch_rank; i++)
        fits &= r->dim[i].n == 1 || add_axis(&s, r->dim[i], MULACC_FFT_NONE);
    bool kept[MAX_DIMS];
    for (int i = 0; i < r->rank; i++) {
        kept[i] = r->dim[i].n != 1 || r->family == REAL_TO_REAL || i == r->rank - 1;
        least -= kept[i];
    }
    for (; least > 0; least--)
        fits &= add_axis(&s, (struct dim){1, 1, 1}, MULACC_FFT_FORWARD);
    for (int i = 0; i < r->rank; i++)
        fits &= !kept[i] || add_axis(&s, r->dim[i], kind_of(r, i));
    if (fits && s.in.type != s.out.type) {
        int64_t *halved = &(is_complex(s.in.type) ? &s.in : &s.out)->size[s.in.rank - 1];
        *halved = *halved / 2 + 1;
    }
    return fits && mla_fft_validate(&s.in, &s.out, &s.params, problem) == MULACC_OK;
}

shim_plan *FFTW(mulacc_plan)(const struct request *r) {
    mla_ignore_bad_variables();
    struct fft_problem problem;
    if (!describe(r, 1, &problem))
        return NULL;
    /* FFTW lets a transform in place change the layout. */
    void *const anywhere = (void *)(UINTPTR_MAX / 2); /* NOLINT(performance-no-int-to-ptr) */
    const bool unnamed = !r->in && !r->out;           /* and so equal */
    if ((unnamed || (r->in && r->out)) &&
        mla_fft_check_data(&problem, unnamed ? anywhere : r->in, unnamed ? anywhere : r->out) !=
            MULACC_OK) {
        if (!describe(r, 2, &problem))
            return NULL;
        problem.staged = true;
    }
    shim_plan *p = malloc(sizeof *p);
    if (!p)
        return NULL;
    *p = (shim_plan){.in = r->in,
                     .out = r->out,
                     .reserve = MULACC_OPTIONS_INIT,
                     .reserve_lock = PTHREAD_MUTEX_INITIALIZER};
    mulacc_context_options limits = MULACC_CONTEXT_OPTIONS_INIT;
    limits.threads = FFTW(planner_nthreads)();
    if (!mulacc_context_create(&limits, &p->context) &&
        !mla_fft_plan(p->context, &problem, &p->plan)) {
        const struct scratch most = mla_fft_scratch(p->plan, limits.threads);
        p->reserve.workspace_bytes =
            max64(mla_workspace_bytes(&most), p->plan->serial_bytes + CACHE_LINE);
        if ((p->reserve.workspace = malloc(p->reserve.workspace_bytes)))
            return p;
    }
    FFTW(destroy_plan)(p);
    return NULL;
}

void FFTW(destroy_plan)(shim_plan *p) {
    if (!p)
        return;
    mulacc_fft_plan_destroy(p->plan);
    mulacc_context_destroy(p->context);
    FFTW(mulacc_free_split)(p->split);
    free(p->reserve.workspace);
    free(p);
}

void FFTW(mulacc_run)(shim_plan *p, void *in, void *out) {
    if (LIKELY(mulacc_fft_plan_run(p->context, p->plan, in, out, NULL) != MULACC_ERROR_MEMORY))
        return;
    pthread_mutex_lock(&p->reserve_lock);
    mulacc_fft_plan_run(p->context, p->plan, in, out, &p->reserve);
    pthread_mutex_unlock(&p->reserve_lock);
}

void FFTW(execute)(shim_plan *p) {
    if (UNLIKELY(p->split))
        FFTW(mulacc_run_split)(p, NULL);
    else
        FFTW(mulacc_run)(p, p->in, p->out);
}

MULACC_API void FFTW(execute_dft)(shim_plan *p, void *in, void *out) {
    FFTW(mulacc_run)(p, in, out);
}
MULACC_API void FFTW(execute_dft_r2c)(shim_plan *p, void *in, void *out) {
    FFTW(mulacc_run)(p, in, out);
}
MULACC_API void FFTW(execute_dft_c2r)(shim_plan *p, void *in, void *out) {
    FFTW(mulacc_run)(p, in, out);
}
MULACC_API void FFTW(execute_r2r)(shim_plan *p, void *in, void *out) {
    FFTW(mulacc_run)(p, in, out);
}

double FFTW(estimate_cost)(const shim_plan *p) { return p->plan->cost; }

/* Nothing was measured. */
double FFTW(cost)(const shim_plan *p) {
    (void)p;
    return 0;
}

/* The textbook's counts for radix 2, not those of the kernels. */
void FFTW(flops)(const shim_plan *p, double *additions, double *products, double *fused) {
    const struct fft_problem *problem = &p->plan->problem;
    const mulacc_tensor *whole = is_complex(problem->out.type) ? &problem->in : &problem->out;
    double elements = is_complex(whole->type) ? 1 : 0.5, levels = 0;
    for (int axis = 0; axis < whole->rank; axis++) {
        elements *= (double)whole->size[axis];
        levels += problem->params.kind[axis] ? log2((double)whole->size[axis]) : 0;
    }
    *additions = 3 * elements * levels;
    *products = 2 * elements * levels;
    *fused = 0;
}

MULACC_API char *FFTW(sprint_plan)(const shim_plan *p) {
    mulacc_choice choice = MULACC_CHOICE_INIT;
    char *text;
    mulacc_fft_plan_query(p->context, p->plan, NULL, NULL, NULL, &choice);
    return asprintf(&text, "(mulacc %s %s)", choice.kernel, choice.method) < 0 ? NULL : text;
}

MULACC_API void FFTW(fprint_plan)(const shim_plan *p, FILE *file) {
    char *text = FFTW(sprint_plan)(p);
    if (text)
        fputs(text, file);
    free(text);
}

void FFTW(print_plan)(const shim_plan *p) { FFTW(fprint_plan)(p, stdout); }
