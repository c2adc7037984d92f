/* Puts together the steps of a transform along one axis, and estimates what they cost.
 *
 * Every cost in the planner is in vector instructions. Where a comment does not derive one, it is
 * an estimate, which `./dev bench sweep_fft` has checked on AMD's Zen 3 and Intel's Skylake-SP. */
#ifndef MLA_FFT_BUILDER_H
#define MLA_FFT_BUILDER_H

#include "fft/fft.h"

/* The longest program is a real-to-real transform by Bluestein's algorithm, which has seven steps,
 * between strided copies and twiddle passes. */
enum { MAX_STEPS = 13 };

/* Calling a step through its pointer and setting up its loops costs this much. */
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

/* Without storage, or once an allocation has failed, it only adds up the cost. */
struct builder {
    const mulacc_context *context;
    struct fft_storage *storage;
    mulacc_status status;
    const struct fft_kernel *kernel; /* in a line, the widest that may be used */
    struct program *program;
};

/* builder.c */
void *mla_fft_allocate(struct builder *b, int64_t bytes);
void mla_fft_release(struct fft_storage storage);

/* `cost` is for each element of `out_reals`, in a vector. The step may be changed further. */
struct step *mla_add_step(struct builder *b, step_function *run, int64_t out_reals, bool in_place,
                          double cost);

/* Gives each step its buffers, and sizes them. The output of a line has room for `out_reals`. */
void mla_assign_buffers(struct program *program, int64_t in_reals, int64_t out_reals);

/* Runs all the steps on one line, or one vector of them. `buffer` has an entry for each name. */
static inline void run_program(const struct program *program, char *const buffer[4], char *carry,
                               char *local) {
    struct step_memory at = {.carry = carry, .local = local, .lines = 1};
    for (const struct step *step = program->step, *end = step + program->count; step < end;
         step++) {
        at.in = buffer[step->from];
        at.out = buffer[step->to];
        step->run(step, &at, (struct range){0, step->units});
    }
}

static inline ptrdiff_t cvec_bytes(const struct fft_kernel *kernel) {
    return 2 * (ptrdiff_t)kernel->lanes * kernel->bytes;
}

static inline const struct form_steps *steps_of(const struct builder *b) {
    return &b->kernel->steps[b->program->form];
}

/* complex.c: appends the transform of n complex numbers, whose exponent has the sign `sign`. */
void mla_add_complex(struct builder *b, int64_t n, int sign, double scale);

/* Appends that transform by butterflies alone. Its cost is infinite if n has a large prime factor.
 */
void mla_add_direct(struct builder *b, int64_t n, int sign, double scale);
double mla_direct_cost(const struct builder *b, int64_t n);

/* real.c: appends the transform between n reals and n / 2 + 1 complex numbers. */
void mla_add_real_to_complex(struct builder *b, int64_t n, int sign, double scale);
void mla_add_complex_to_real(struct builder *b, int64_t n, int sign, double scale);

/* Appends one step that makes `count` twiddle passes. */
void mla_add_twiddle_passes(struct builder *b, const struct twiddle_pass *passes, int count,
                            int64_t out_reals);

static inline struct twiddle_pass copy_of(int64_t count, struct sequence from, struct sequence to) {
    return (struct twiddle_pass){count, {from}, {to}, NULL};
}

static inline struct twiddle_pass zeros_at(int64_t count, int64_t at, int64_t step) {
    return copy_of(count, (struct sequence){0}, (struct sequence){at, step, 1});
}

/* cosine.c: appends a transform from n reals to n reals. */
void mla_add_real_to_real(struct builder *b, mulacc_fft_kind kind, int64_t n, bool orthogonal,
                          double scale);

#endif
