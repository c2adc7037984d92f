/* Putting together the steps of a transform along one axis. */
#ifndef MLA_FFT_BUILDER_H
#define MLA_FFT_BUILDER_H

#include "fft/kernel.h"
#include "mulacc/fft.h"
#include "runtime/context.h"

/* A strided copy, two mixes and Bluestein's seven steps, and the way back. */
enum { MAX_STEPS = 13 };

enum { STEP_CALL_COST = 30 };

/* What step.from and step.to name. In lanes, the program starts in the first buffer. */
enum { FIRST_BUFFER, SECOND_BUFFER, THE_INPUT, THE_OUTPUT };

struct program {
    enum form form;
    const struct fft_kernel *kernel; /* of the costliest step; in lanes, of them all */
    const char *method;
    double cost;                          /* in vector instructions */
    int64_t buffer_bytes[2], local_bytes; /* the first two for one line, or one vector of them */
    bool carries;
    int count;
    struct step step[MAX_STEPS];
};

/* Allocations that are released together. */
struct pool {
    struct allocator allocator;
    void *newest;
    int64_t bytes;
};

/* Without a pool, or once an allocation has failed, it only adds up the cost. */
struct builder {
    const mulacc_context *context;
    struct pool *pool;
    mulacc_status status;
    const struct fft_kernel *kernel; /* in a line, the widest that may be used */
    struct program *program;
};

/* builder.c */
void *mla_pool_allocate(struct builder *b, int64_t bytes);
void mla_pool_release(struct pool pool);

/* `cost` is for each element of `out_reals`, in a vector. The step may be changed further. */
struct step *mla_add_step(struct builder *b, step_function *run, int64_t out_reals, bool in_place,
                          double cost);

/* Gives each step its buffers, and sizes them. The output of a line has room for `out_reals`. */
void mla_assign_buffers(struct program *program, int64_t in_reals, int64_t out_reals);

/* Runs all the steps on one line, or one vector of them. `buffer` has an entry for each name. */
static inline void run_program(const struct program *program, char *const buffer[4], char *carry,
                               char *local) {
    struct places at = {.carry = carry, .local = local, .lines = 1};
    for (const struct step *step = program->step, *end = step + program->count; step < end;
         step++) {
        at.in = buffer[step->from];
        at.out = buffer[step->to];
        step->run(step, &at, (struct range){0, step->units});
    }
}

/* The next kernel after `after`, which may be NULL, that the context allows for this type. */
const struct fft_kernel *mla_next_fft_kernel(const mulacc_context *context, mulacc_type type,
                                             const struct fft_kernel *after);

/* The time of one of the kernel's instructions. Most CPUs issue fewer of the widest a cycle. */
static inline double weight_of(const struct fft_kernel *kernel) {
    const int bytes = kernel->lanes * kernel->bytes << kernel->paired;
    return bytes == 64 ? 1.5 : bytes == 32 || kernel->features ? 1 : 1.15;
}

static inline ptrdiff_t cvec_bytes(const struct fft_kernel *kernel) {
    return 2 * (ptrdiff_t)kernel->lanes * kernel->bytes;
}

static inline const struct form_steps *steps_of(const struct builder *b) {
    return &b->kernel->steps[b->program->form];
}

/* complex.c: appends the transform of n complex numbers, whose exponent has the sign `sign`. */
void mla_add_complex(struct builder *b, int64_t n, int sign, double scale);

/* The same, and its cost, by butterflies alone. The cost is infinite if n has a large factor. */
void mla_add_direct(struct builder *b, int64_t n, int sign, double scale);
double mla_direct_cost(const struct builder *b, int64_t n);

/* real.c: appends the transform between n reals and n / 2 + 1 complex numbers. */
void mla_add_real_to_complex(struct builder *b, int64_t n, int sign, double scale);
void mla_add_complex_to_real(struct builder *b, int64_t n, int sign, double scale);

/* Appends a step of `count` braids. */
void mla_add_mix(struct builder *b, const struct braid *braids, int count, int64_t out_reals);

static inline struct braid copy_of(int64_t count, struct strand from, struct strand to) {
    return (struct braid){count, {from}, {to}, NULL};
}

static inline struct braid zeros_at(int64_t count, int64_t at, int64_t step) {
    return copy_of(count, (struct strand){0}, (struct strand){at, step, 1});
}

/* cosine.c: appends a transform from n reals to n reals. */
void mla_add_real_to_real(struct builder *b, mulacc_fft_kind kind, int64_t n, bool orthogonal,
                          double scale);

#endif
