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

/* If the blocks are too few to keep a team busy, each is cut into chunks of steps. The shape alone
 * fixes the cuts. MOST_CHUNKS, over all blocks, is an estimate of enough tasks for any team. */
enum { MOST_CHUNKS = 256, PARTIAL_BYTES = MOST_CHUNKS * 2 * PACKET * sizeof(float) };

struct reduce_problem {
    struct slices slices;
    enum reduction reduction;
    int64_t chunks, chunk_steps; /* of one block */
    float *partial;              /* two packets for each chunk, if a block has several */
};

struct nn_call;

/* Reduces X, which is not empty, along the axes on which OUTPUT has the size 1. `partial` is
 * PARTIAL_BYTES of scratch, or NULL to acquire them. On the CPU, only that can fail. */
mulacc_status mla_nn_reduce(struct nn_call *call, const slots tensor, enum reduction reduction,
                            float *partial);

#endif
