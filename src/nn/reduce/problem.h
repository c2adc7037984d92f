/* A validated reduction. */
#ifndef MLA_NN_REDUCE_PROBLEM_H
#define MLA_NN_REDUCE_PROBLEM_H

#include "nn/slices.h"

enum reduction {
    REDUCE_SUM = MULACC_REDUCE_SUM,
    REDUCE_MEAN = MULACC_REDUCE_MEAN,
    REDUCE_MAX = MULACC_REDUCE_MAX,
    REDUCE_MIN = MULACC_REDUCE_MIN,
    REDUCE_ARGMAX = MULACC_REDUCE_ARGMAX,
    REDUCE_ARGMIN = MULACC_REDUCE_ARGMIN,
    /* This one is batch norm's. With d = X - CENTER, and y = Y if there is one and else d, OUTPUT
     * gets the sum of y, and EXTRA that of y d. */
    REDUCE_MOMENTS = -1
};

/* These find in the slot INDEX, as offsets, the positions of the elements within their slices. */
static inline bool finds_positions(enum reduction reduction) {
    return reduction == REDUCE_ARGMAX || reduction == REDUCE_ARGMIN;
}

/* If the blocks are too few to keep a team busy, each is cut into chunks of tiles. The shape alone
 * fixes the cuts. These are estimates: of enough tasks for any team, of the elements that make
 * merging a chunk negligible, and of scratch that stays in L2. */
enum { MOST_CHUNKS = 256, LEAST_CHUNK = 16 * KIB, PARTIAL_BYTES = 128 * KIB };

/* A search gives each thread so many tasks, which even out their speeds. It is an estimate. */
enum { SEARCHES_A_THREAD = 4 };

struct reduce_problem {
    struct slices slices;
    /* Where a few slices a and b would fill vectors badly, each is spread over several columns of a
     * dense matrix. That is reduced across, and then each slice's parts are folded.
     *
     *     interleaved, if slices.across    side by side, as in a batch of small planes
     *
     *     a0 b0 a1 b1 a2 b2 a3 b3          a0 a1 a2 a3 b0 b1 b2 b3
     *     a4 b4 a5 b5 a6 b6 a7 b7          a4 a5 a6 a7 b4 b5 b6 b7
     *     a8 b8  is the second tile of `slices`
     *
     * `columns` has no kept loops, since its blocks are those of `slices`. */
    int64_t parts; /* 1 if the slices are not spread */
    struct slices columns;
    enum reduction reduction;
    int64_t chunks, chunk_tiles; /* of one block */
    float *partial; /* if those are several, two numbers for each chunk of each slice */
    /* The kernel calls this for a slice whose sum is not finite, once it has written that. */
    void (*redo)(const struct reduce_problem *p, int64_t slice);
};

/* Sets `parts`, given the loops of `slices`. Unless that is 1, it sets the rest of both structs. */
void mla_nn_spread(const slots tensor, struct reduce_problem *p);

/* The slices whose tiles the kernel goes through. */
static inline const struct slices *scanned_slices(const struct reduce_problem *p) {
    return p->parts > 1 ? &p->columns : &p->slices;
}

struct nn_call;

/* Finds positions with no plan, if the set `reduced` of the axes makes rows of f32 that follow each
 * other and suit that. It says whether it has. */
bool mla_nn_search_rows(struct nn_call *call, const slots tensor, unsigned reduced,
                        enum reduction reduction);

/* Reduces X, which is not empty, along the axes on which OUTPUT has the size 1. `partial` is
 * PARTIAL_BYTES of scratch, or NULL to acquire them. On the CPU, only that can fail. */
mulacc_status mla_nn_reduce(struct nn_call *call, const slots tensor, enum reduction reduction,
                            float *partial);

#endif
