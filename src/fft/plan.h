/* A plan: one stage for each transformed axis. */
#ifndef MLA_FFT_PLAN_H
#define MLA_FFT_PLAN_H

#include "fft/builder.h"
#include "fft/problem.h"
#include "runtime/scratch.h"

/* The least cost that repays a team. */
enum { PARALLEL_COST = 50000 };

/* The arrays that stages read and write. */
enum { IN_ARRAY, OUT_ARRAY, STAGING_ARRAY, ARRAYS };

/* An axis along which a stage has many lines. Strides are in bytes. */
struct loop {
    int64_t size;
    ptrdiff_t in, out;
};

/* A unit is `together` lines that are neighbours along the first loop. */
struct stage {
    struct program program;
    int from, to;
    struct lines in, out;
    struct loop loop[MULACC_MAX_RANK];
    int loops;
    int64_t together, units;
    double cost;
    bool prefetches; /* each line, while the one before is transformed */

    /* Adjacent complex columns go straight into the first pass and out of the last. The program
     * then has no steps, and the second buffer holds a last vector that is not full. */
    struct lane_fft columns;
    struct walk in_walk, out_walk;

    int64_t buffer_bytes; /* the program's two buffers and its carry */
};

/* When a team shares one line. A task takes a whole walk's width, unless that leaves threads idle.
 */
static inline int64_t tasks_of_step(const struct step *step, int threads) {
    const int64_t wide = div_up(step->units, max64(1, step->walk.width));
    return min64(max64(wide, min64(step->units, threads)), 4 * (int64_t)threads);
}

struct mulacc_fft_plan {
    struct pool pool;
    mulacc_context maker; /* if it is on a GPU */
    uint32_t features;
    struct fft_problem problem;
    int64_t staging_bytes, serial_bytes;
    double cost;
    bool is_one_call; /* of its only step */
    int count;
    struct stage stage[];
};

/* plan.c */
mulacc_status mla_fft_plan(const mulacc_context *context, const struct fft_problem *problem,
                           mulacc_fft_plan **result);

/* What that plan's would be. */
int64_t mla_fft_serial_bytes(const struct cpu *cpu, const struct fft_problem *problem);

/* run.c: what a run on at most `threads` threads needs; and the run, in scratch that has that. */
struct scratch mla_fft_scratch(const mulacc_fft_plan *plan, int threads);
void mla_fft_run(const mulacc_fft_plan *plan, const void *in, void *out,
                 const struct scratch *team);

/* The same on this thread, in `serial_bytes` of aligned memory. */
void mla_fft_run_serially(const mulacc_fft_plan *plan, const void *in, void *out, char *memory);

/* On a GPU. Without `options` a run only says what it would do. */
mulacc_status mla_fft_plan_on_device(const mulacc_context *context,
                                     const struct fft_problem *problem, mulacc_fft_plan **result);
mulacc_status mla_device_fft(const mulacc_context *context, const mulacc_fft_plan *plan,
                             const void *in, void *out, const mulacc_options *options,
                             mulacc_choice *choice);

#endif
