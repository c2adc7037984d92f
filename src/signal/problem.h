/* A validated convolution, as out[o] = sum over t of taps[t] * x[o + first + t] along each axis.
 * Inputs outside x are zeros, unless there is a history. */
#ifndef MLA_SIGNAL_PROBLEM_H
#define MLA_SIGNAL_PROBLEM_H

#include <math.h>

#include "signal/support.h"

struct signal_axis {
    int64_t in, out, taps, first;
    ptrdiff_t in_step, out_step;
};

/* The sides of the batch. The steps of TAPS count filters, not bytes. */
enum { X_SIDE, OUT_SIDE, HISTORY_SIDE, TAPS_SIDE };

struct signal_problem {
    const struct signal_kernel *kernel;
    mulacc_type type;
    int64_t bytes; /* of an element */
    int rank;      /* at least 1; the last axis is the one to vectorise */
    struct signal_axis axis[MULACC_MAX_RANK];
    struct batch batch;
    char *x, *out;

    char *history; /* the taps - 1 inputs before x, along the only axis; or NULL */
    ptrdiff_t history_step;

    const char *taps; /* dense: [filters][taps...] */
    int64_t filters;
    bool taps_are_finite; /* so that they may meet the zeros outside x */
};

/* One item of the batch. */
struct signal_item {
    const char *x, *history;
    char *out;
    int64_t filter;
};

static inline struct signal_item item_of(const struct signal_problem *p, int64_t item) {
    ptrdiff_t offset[BATCH_SIDES];
    mla_batch_offsets(&p->batch, item, offset);
    return (struct signal_item){p->x + offset[X_SIDE],
                                p->history ? p->history + offset[HISTORY_SIDE] : NULL,
                                p->out + offset[OUT_SIDE], offset[TAPS_SIDE]};
}

static inline int64_t taps_in(const struct signal_problem *p) {
    int64_t taps = 1;
    for (int a = 0; a < p->rank; a++)
        taps *= p->axis[a].taps;
    return taps;
}

/* Returns the number of reals in `count` elements. */
static inline int64_t reals_in(const struct signal_problem *p, int64_t count) {
    return count << is_complex(p->type);
}

/* Takes the filters, once they have been copied. */
static inline void set_taps(struct signal_problem *p, const char *taps) {
    p->taps = taps;
    p->taps_are_finite =
        isfinite(p->kernel->levels(taps, reals_in(p, p->filters * taps_in(p))).peak);
}

/* direct.c */

/* Copies `count` inputs from `first` on, of the row along the last axis that starts at `row`. */
void mla_gather_row(const struct signal_problem *p, const char *row, const char *history,
                    int64_t first, int64_t count, char *to);

double mla_direct_cycles(const struct signal_problem *p);
struct scratch mla_direct_scratch(const struct signal_problem *p, int threads);
void mla_run_direct(const struct signal_problem *p, const struct scratch *scratch);

/* blocks.c: overlap-save, on blocks of one size. */
struct blocks {
    int64_t length[MULACC_MAX_RANK];
    mulacc_fft_plan *forward, *inverse;
    int64_t spectrum_bytes;
    char *spectra; /* of each filter; from the context's allocator */
    struct allocator allocator;

    /* With a guard, a block whose FFT would harm outputs is left unwritten, and marked. */
    double *gain; /* for each filter, a bound on what it multiplies a sample by; NULL if no guard */
    bool *left;   /* for each block */
};

int64_t mla_count_blocks(const struct signal_problem *p, const struct blocks *blocks);

/* Returns the problem of one block's outputs, which has no batch. */
struct signal_problem mla_block_problem(const struct signal_problem *p, const struct blocks *blocks,
                                        int64_t block);

/* Copies the box of inputs from `first` on densely. */
void mla_gather_box(const struct signal_problem *p, struct signal_item item, const int64_t *first,
                    const int64_t *length, char *to);

/* The first estimates each run, and is infinite if a block is too short. The second estimates the
 * making of the plans and spectra, which happens once. */
double mla_blocks_cycles(const struct signal_problem *p, const int64_t *length);
double mla_blocks_setup_cycles(const struct signal_problem *p, const int64_t *length);

/* Chooses the cheapest block lengths, with their setup included. */
void mla_choose_blocks(const struct signal_problem *p, int64_t length[MULACC_MAX_RANK]);

/* On entry `blocks` has its lengths, and zeros otherwise. After a failure, `blocks` still needs
 * releasing. */
mulacc_status mla_plan_blocks(const mulacc_context *context, const struct signal_problem *p,
                              struct blocks *blocks);
mulacc_status mla_guard_blocks(const mulacc_context *context, const struct signal_problem *p,
                               struct blocks *blocks);
void mla_release_blocks(const struct blocks *blocks);

/* The first fills in the spectra. Both work in the same scratch. */
struct scratch mla_blocks_scratch(const struct signal_problem *p, const struct blocks *blocks,
                                  int threads);
void mla_transform_taps(const struct signal_problem *p, const struct blocks *blocks,
                        const struct scratch *scratch);
void mla_run_blocks(const struct signal_problem *p, const struct blocks *blocks,
                    const struct scratch *scratch);

/* outliers.c: an FFT spreads the rounding error of the largest samples over all of its outputs. */

/* Dense elements, of which only a box holds samples. The rest are padding. */
struct samples {
    const char *data;
    int rank;
    const int64_t *length;
    const struct range *box;
};

/* Tells whether some samples are not finite, or are so large that their error would drown the
 * others. `peak` receives a bound on the magnitudes. */
bool mla_has_outliers(const struct signal_problem *p, struct samples samples, double *peak);

/* A quick test that clears most blocks of `count` elements, given a bound on their magnitudes. */
bool mla_is_plainly_even(const struct signal_problem *p, const char *data, int64_t count,
                         double bound);

/* As mla_has_outliers, for `count` elements with no padding. */
static inline bool has_outliers_in(const struct signal_problem *p, const char *data, int64_t count,
                                   double *peak) {
    return mla_has_outliers(p, (struct samples){data, 1, &count, &(struct range){0, count}}, peak);
}

/* From this magnitude on, samples of this many bytes are outliers however gradually they rise. */
double mla_huge_magnitude(int bytes);

/* layers.c: computes a problem with no batch by several FFTs, none of which meets an outlier.
 * Returns false, with nothing written, if direct sums cost less or if there is no memory. */
bool mla_run_layers(const mulacc_context *context, const struct signal_problem *p);

static inline mulacc_choice signal_choice(const struct signal_problem *p,
                                          const struct scratch *scratch, bool by_fft) {
    return (mulacc_choice){.threads = scratch->threads,
                           .workspace_bytes = mla_workspace_bytes(scratch),
                           .kernel = p->kernel->fft->name,
                           .method = by_fft ? "fft" : "direct"};
}

static inline mulacc_status check_algorithm(mulacc_signal_algorithm algorithm) {
    if (algorithm < MULACC_SIGNAL_AUTO || algorithm > MULACC_SIGNAL_FFT)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "params.algorithm is %d, which is no MULACC_SIGNAL_ algorithm", algorithm);
    return MULACC_OK;
}

#endif
