/* How attention runs on the CPU: on the matrix product's microkernels, a block of keys at a time,
 * with an online softmax between the two products, as in FlashAttention. */
#ifndef MLA_NN_ATTENTION_PLAN_H
#define MLA_NN_ATTENTION_PLAN_H

#include "nn/attention/problem.h"
#include "nn/call.h"

enum {
    /* The scores of one micro-panel of rows for this many keys fit in L1, and it is a multiple of
     * every microkernel's mr. It decides the bits of the result, so it is the same on every CPU. */
    KEY_BLOCK = 96,
    /* The keys of a segment are summed apart and then merged, so that the sums do not drift. */
    KEY_SEGMENT = CHAIN * KEY_BLOCK
};

struct gemm_kernel;

struct attention_plan {
    const struct nn_kernel *kernel;
    const struct gemm_kernel *gemm;
    bool few_rows; /* which of few_rows.c and many_rows.c runs it */
    int64_t task_rows, task_keys;
    int64_t splits; /* the tasks of one key head, which share its keys or else its rows */
    struct scratch scratch;
};

/* A thread's scratch. In many_rows.c, the first four hold one micro-panel of rows after another. */
struct attention_buffers {
    float *queries, *accumulators, *maximum, *denominator;
    float *keys, *values, *scores, *mask;
    float *staging;   /* rows on their way into or out of a micro-panel */
    float *merged;    /* each row's partial result for the earlier segments */
    int32_t *visible; /* how many keys each row sees */
};

/* In elements, between rows of `width` values, and between partial results. */
static inline int64_t pitch_of(int64_t width) {
    return odd_lines(width * (int64_t)sizeof(float)) / (int64_t)sizeof(float);
}
static inline int64_t partial_pitch(int64_t width) {
    return pitch_of(maximum_at(width) + MOST_LANES);
}

/* The output must not be empty. */
void mla_attention_plan(const struct attention_problem *p, const struct nn_call *call,
                        struct attention_plan *plan);

/* Places the buffers in `memory`, which may be NULL, and returns the bytes that they take. */
int64_t mla_attention_buffers(const struct attention_problem *p, const struct attention_plan *plan,
                              char *memory, struct attention_buffers *buffers);

/* These run a plan whose scratch has been acquired. */
void mla_attention_few_rows(const struct attention_problem *p, const struct attention_plan *plan);
void mla_attention_many_rows(const struct attention_problem *p, const struct attention_plan *plan);

#endif
