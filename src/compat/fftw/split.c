/* Transforms whose real and imaginary parts lie in separate arrays. The parts are interleaved in a
 * dense buffer, and an ordinary plan runs on that. All input is read before any output is written,
 * so the arrays may overlap in any way. */
#include <stdlib.h>

#include "compat/fftw/shim.h"

struct split {
    struct split_arrays arrays;

    /* The buffer's axes, outermost first, with the caller's strides. */
    int rank;
    struct dim dim[MAX_DIMS + 1];

    size_t bytes;
    real *buffer;
    pthread_mutex_t buffer_lock;
};

/* The buffer's axes are ordered as the caller's are in memory, so that copies go along both. */
static void order_axes(const struct request *r, int order[MAX_DIMS]) {
    uint64_t pitch[MAX_DIMS];
    for (int i = 0; i < r->rank + r->batch_rank; i++) {
        const ptrdiff_t stride = r->family == COMPLEX_TO_REAL ? r->dim[i].in : r->dim[i].out;
        pitch[i] = r->dim[i].n == 1 ? UINT64_MAX
                   : stride < 0     ? -(uint64_t)stride
                                    : (uint64_t)stride;
        int at = i;
        for (; at > 0 && pitch[order[at - 1]] < pitch[i]; at--)
            order[at] = order[at - 1];
        order[at] = i;
    }
}

/* Lays out the buffer, and points the complex sides of `r` at it. */
static bool make_buffer(struct split *s, struct request *r) {
    int order[MAX_DIMS];
    order_axes(r, order);
    s->rank = 1 + r->rank + r->batch_rank;
    s->dim[0] = (struct dim){1, 0, 0}; /* so that a single element has an axis too */
    ptrdiff_t elements = 1;
    for (int i = s->rank - 1; i > 0; i--) {
        struct dim *dim = &r->dim[order[i - 1]];
        if (dim->n < 0)
            return false;
        s->dim[i] = *dim;
        if (r->family != COMPLEX && order[i - 1] == r->rank - 1)
            s->dim[i].n = dim->n / 2 + 1;
        dim->in = r->family == REAL_TO_COMPLEX ? dim->in : elements;
        dim->out = r->family == COMPLEX_TO_REAL ? dim->out : elements;
        if (__builtin_mul_overflow(elements, max64(1, s->dim[i].n), &elements) ||
            elements > PTRDIFF_MAX / 64)
            return false;
    }
    s->bytes = elements * 2 * sizeof(real);
    s->buffer = mla_allocate_aligned(s->bytes);
    r->in = r->family == REAL_TO_COMPLEX ? s->arrays.in : s->buffer;
    r->out = r->family == COMPLEX_TO_REAL ? s->arrays.out : s->buffer;
    return s->buffer;
}

shim_plan *FFTW(mulacc_plan_split)(const struct request *request, struct split_arrays arrays) {
    struct split *s = malloc(sizeof *s);
    if (!s)
        return NULL;
    *s = (struct split){arrays, .buffer_lock = PTHREAD_MUTEX_INITIALIZER};
    struct request r = *request;
    r.sign = r.family == COMPLEX_TO_REAL ? 1 : -1; /* a caller inverts by swapping the parts */
    shim_plan *p = make_buffer(s, &r) ? FFTW(mulacc_plan)(&r) : NULL;
    if (p)
        p->split = s;
    else
        FFTW(mulacc_free_split)(s);
    return p;
}

void FFTW(mulacc_free_split)(struct split *s) {
    if (s)
        free(s->buffer);
    free(s);
}

INLINE void copy_row(const bool inward, ptrdiff_t n, ptrdiff_t stride, real *re, real *im,
                     real *restrict pairs) {
    for (ptrdiff_t i = 0; i < n; i++) {
        if (inward) {
            pairs[2 * i] = re[i * stride];
            pairs[2 * i + 1] = im[i * stride];
        } else {
            re[i * stride] = pairs[2 * i];
            im[i * stride] = pairs[2 * i + 1];
        }
    }
}

/* Copies `rank` axes into the buffer or out of it, and returns where they end there. */
/* NOLINTNEXTLINE(misc-no-recursion): each level takes an axis */
static real *copy(bool inward, const struct dim *dim, int rank, real *re, real *im, real *pairs) {
    const ptrdiff_t stride = inward ? dim->in : dim->out;
    if (rank > 1) {
        for (ptrdiff_t i = 0; i < dim->n; i++)
            pairs = copy(inward, dim + 1, rank - 1, re + i * stride, im + i * stride, pairs);
        return pairs;
    }
    /* With the stride as a constant, the compiler vectorises the loop. */
    if (stride == 1)
        copy_row(inward, dim->n, 1, re, im, pairs);
    else
        copy_row(inward, dim->n, stride, re, im, pairs);
    return pairs + 2 * dim->n;
}

/* Several threads may execute one plan. All but the first bring their own buffer, or if there is no
 * memory wait for the plan's. */
void FFTW(mulacc_run_split)(shim_plan *p, const struct split_arrays *arrays) {
    struct split *s = p->split;
    const struct split_arrays a = arrays ? *arrays : s->arrays;
    real *own = NULL;
    if (pthread_mutex_trylock(&s->buffer_lock) != 0 && !(own = mla_allocate_aligned(s->bytes)))
        pthread_mutex_lock(&s->buffer_lock);
    real *const buffer = own ? own : s->buffer;
    if (a.in_imaginary)
        copy(true, s->dim, s->rank, a.in, a.in_imaginary, buffer);
    FFTW(mulacc_run)(p, a.in_imaginary ? buffer : a.in, a.out_imaginary ? buffer : a.out);
    if (a.out_imaginary)
        copy(false, s->dim, s->rank, a.out, a.out_imaginary, buffer);
    if (own)
        free(own);
    else
        pthread_mutex_unlock(&s->buffer_lock);
}

MULACC_API void FFTW(execute_split_dft)(shim_plan *p, real *ri, real *ii, real *ro, real *io) {
    FFTW(mulacc_run_split)(p, &(struct split_arrays){ri, ii, ro, io});
}

MULACC_API void FFTW(execute_split_dft_r2c)(shim_plan *p, real *in, real *ro, real *io) {
    FFTW(mulacc_run_split)(p, &(struct split_arrays){in, NULL, ro, io});
}

MULACC_API void FFTW(execute_split_dft_c2r)(shim_plan *p, real *ri, real *ii, real *out) {
    FFTW(mulacc_run_split)(p, &(struct split_arrays){ri, ii, out, NULL});
}
