/* Operations on vectors: the choice of a kernel, strides, and threads.
 *
 * Sums are cut into parts that depend only on the length, and the parts are added in order. */
#include <float.h>
#include <tgmath.h>

#include "compat/blas/routines.h"

#define KERNEL(isa) JOIN(mla_blas_, isa, _, LETTER)
extern const struct blas_kernel KERNEL(avx512), KERNEL(avx2), KERNEL(neon), KERNEL(scalar_unfused),
    KERNEL(scalar);

const struct blas_kernel *_Atomic PER_TYPE(chosen);

const struct blas_kernel *PER_TYPE(choose)(void) {
    static const struct blas_kernel *const kernels[] = {
#if defined(__x86_64__)
        &KERNEL(avx512),
        &KERNEL(avx2),
        &KERNEL(scalar_unfused)
#elif defined(__aarch64__)
        &KERNEL(neon),
        &KERNEL(scalar)
#else
        &KERNEL(scalar)
#endif
    };
    int i = 0;
    while (i + 1 < COUNT(kernels) && kernels[i]->features & ~blas_context()->cpu.features)
        i++;
    PER_TYPE(chosen) = kernels[i];
    return kernels[i];
}

enum { SMALLEST_PART = 32 * KIB / SCALAR_BYTES, MOST_PARTS = 256 };

enum operation { COPY, SWAP, SCALE, AXPY, ROTATE, INNER, SIZES, SQUARES, LARGEST };

/* A sum of squares is value * 4^exponent. The largest element is the first of its size from `index`
 * on. */
struct result {
    scalar value;
    int64_t exponent, index;
};

struct job {
    enum operation operation;
    int64_t n;
    struct vector x, y;
    scalar alpha;
    bool conjugate, by_parts;
    const real *h;

    int64_t each, parts, tasks;
    struct result *results;
};

/* Scaling by a power of two that suits the largest part leaves no overflow, and no loss to
 * underflow. */
static struct result squares_of(int64_t n, const scalar *x) {
    const real most = summing_kernel(n)->largest(n, true, x);
    const int lowest = REAL_BITS == 64 ? DBL_MIN_EXP : FLT_MIN_EXP;
    const bool usual = most == 0 || isinf(most) || (most > 0x1p-30F && most < 0x1p30F);
    const int exponent = usual ? 0 : (int)min64(max64(ilogb(most), lowest), -lowest);
    return (struct result){
        summing_kernel(n)->sum_of_squares(n, usual ? 1 : ldexp((real)1, -exponent), x), exponent,
        0};
}

INLINE struct result run_dense(const struct job *job, int64_t n, scalar *x, scalar *y) {
    const struct blas_kernel *k = kernel();
    switch (job->operation) {
    case COPY:
        memmove(y, x, n * sizeof *x);
        break;
    case SWAP:
        k->swap(n, x, y);
        break;
    case SCALE:
        k->scale(n, job->alpha, job->by_parts, x);
        break;
    case AXPY:
        k->axpy(n, job->alpha, job->conjugate, x, y);
        break;
    case ROTATE:
        k->rotate(n, job->h, x, y);
        break;
    case INNER:
        return (struct result){.value = summing_kernel(n)->dot(n, job->conjugate, x, y)};
    case SIZES:
        return (struct result){.value = summing_kernel(n)->sum_of_sizes(n, x)};
    case SQUARES:
        return squares_of(n, x);
    case LARGEST:
        return (struct result){.value = k->largest(n, false, x)};
    }
    return (struct result){0};
}

INLINE void merge(enum operation operation, struct result *total, struct result next) {
    if (operation == LARGEST) {
        if (real_part(next.value) > real_part(total->value))
            *total = next;
    } else if (operation != SQUARES || next.exponent == total->exponent || next.value == 0) {
        total->value += next.value;
    } else if (total->value == 0) {
        *total = next;
    } else {
        const int64_t exponent = max64(total->exponent, next.exponent);
        total->value = ldexp(real_part(total->value), (int)(2 * (total->exponent - exponent))) +
                       ldexp(real_part(next.value), (int)(2 * (next.exponent - exponent)));
        total->exponent = exponent;
    }
}

/* In order, as an increment of 0 needs. */
INLINE void update_strided(const struct job *job, int64_t n, struct vector x, struct vector y) {
    const scalar alpha = job->alpha;
    for (; n; n--, x.data += x.step, y.data += y.step) {
        const scalar a = *x.data;
        if (job->operation == COPY) {
            *y.data = a;
        } else if (job->operation == SCALE) {
            *x.data = job->by_parts ? real_part(alpha) * a : times(alpha, a);
        } else if (job->operation == AXPY) {
            *y.data += times(alpha, conjugate_if(job->conjugate, a));
        } else {
            const scalar b = *y.data;
            *y.data = job->operation == SWAP ? a : job->h[2] * a + job->h[3] * b;
            *x.data = job->operation == SWAP ? b : job->h[0] * a + job->h[1] * b;
        }
    }
}

/* Sums go through copies, for the kernels' many partial sums. Blocks stay in L1 for a second
 * reading. */
INLINE struct result run_range(const struct job *job, int64_t begin, int64_t end) {
    enum { COPIED = 2 * KIB / SCALAR_BYTES, REREAD = 8 * KIB / SCALAR_BYTES };
    const bool dense = job->x.step == 1 && job->y.step == 1;
    struct result total = {.index = begin};
    if (dense && job->operation < SQUARES)
        return run_dense(job, end - begin, at(job->x, begin), at(job->y, begin));
    if (job->operation < INNER) {
        update_strided(job, end - begin, from(job->x, begin), from(job->y, begin));
        return total;
    }
    for (int64_t n; begin < end; begin += n) {
        scalar x[COPIED], y[COPIED];
        n = min64(dense ? REREAD : COPIED, end - begin);
        for (int64_t i = 0; !dense && i < n; i++) {
            x[i] = *at(job->x, begin + i);
            if (job->operation == INNER)
                y[i] = *at(job->y, begin + i);
        }
        struct result next = run_dense(job, n, dense ? at(job->x, begin) : x, y);
        next.index = begin;
        merge(job->operation, &total, next);
    }
    return total;
}

static void run_task(const void *data, int64_t task, void *memory) {
    (void)memory;
    const struct job *job = data;
    for (int64_t part = task * job->parts / job->tasks; part < (task + 1) * job->parts / job->tasks;
         part++)
        job->results[part] =
            run_range(job, part * job->each, min64(job->n, (part + 1) * job->each));
}

static struct result run_in_parts(struct job job) {
    struct result results[MOST_PARTS];
    const int vectors = job.x.data == job.y.data ? 1 : 2;
    struct scratch team = team_for_bytes(job.n * SCALAR_BYTES * vectors);
    team.threads = job.x.step && job.y.step ? team.threads : 1;
    job.each = job.operation < INNER
                   ? round_up(div_up(job.n, min64(team.threads, MOST_PARTS)), 64)
                   : max64(SMALLEST_PART, round_up(div_up(job.n, MOST_PARTS), 256));
    job.parts = div_up(job.n, job.each);
    job.tasks = min64(job.parts, team.threads);
    job.results = results;
    mla_parallel(&team, job.tasks, run_task, &job);
    for (int64_t part = 1; part < job.parts; part++)
        merge(job.operation, results, results[part]);
    return results[0];
}

INLINE struct result run(struct job job) {
    if (job.n <= 0)
        return (struct result){0};
    return job.n <= 2 * SMALLEST_PART ? run_range(&job, 0, job.n) : run_in_parts(job);
}

void PER_TYPE(copy)(int64_t n, struct vector x, struct vector y) {
    run((struct job){COPY, n, x, .y = y});
}
void PER_TYPE(swap)(int64_t n, struct vector x, struct vector y) {
    run((struct job){SWAP, n, x, .y = y});
}

void PER_TYPE(scale)(int64_t n, scalar alpha, bool by_parts, struct vector x) {
    run((struct job){SCALE, n, x, x, alpha, .by_parts = by_parts});
}

void PER_TYPE(rescale)(int64_t n, scalar beta, struct vector y) {
    if (beta == 0 && y.step == 1)
        memset(y.data, 0, n * sizeof *y.data);
    else if (beta == 0)
        for (int64_t i = 0; i < n; i++)
            *at(y, i) = 0;
    else if (beta != 1)
        PER_TYPE(scale)(n, beta, imaginary_part(beta) == 0, y);
}

void PER_TYPE(axpy)(int64_t n, scalar alpha, bool conjugate, struct vector x, struct vector y) {
    if (alpha != 0)
        run((struct job){AXPY, n, x, y, alpha, .conjugate = conjugate});
}

void PER_TYPE(rotate)(int64_t n, const real h[4], struct vector x, struct vector y) {
    run((struct job){ROTATE, n, x, y, .h = h});
}

scalar PER_TYPE(dot)(int64_t n, bool conjugate, struct vector x, struct vector y) {
    return run((struct job){INNER, n, x, y, .conjugate = conjugate}).value;
}

real PER_TYPE(sum_of_sizes)(int64_t n, struct vector x) {
    return real_part(run((struct job){SIZES, n, x, .y = x}).value);
}

real PER_TYPE(norm)(int64_t n, struct vector x) {
    const struct result squares = run((struct job){SQUARES, n, x, .y = x});
    const real root = sqrt(real_part(squares.value));
    return squares.exponent ? ldexp(root, (int)squares.exponent) : root;
}

/* As in the reference, a NaN wins only if it comes first. */
int64_t PER_TYPE(largest_at)(int64_t n, struct vector x) {
    enum { STRETCH = 256 / SCALAR_BYTES };
    if (isnan(size_of(*x.data)))
        return 0;
    const struct result most = run((struct job){LARGEST, n, x, .y = x});
    const real size = real_part(most.value);
    int64_t i = most.index;
    for (int64_t width = 8 * (int64_t)STRETCH; x.step == 1 && width >= STRETCH; width /= 8)
        while (i + width < n && kernel()->largest(width, false, at(x, i)) < size)
            i += width;
    while (i + 1 < n && size_of(*at(x, i)) != size)
        i++;
    return i;
}
