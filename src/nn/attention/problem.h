/* A validated attention call, and the contract of its online softmax. */
#ifndef MLA_NN_ATTENTION_PROBLEM_H
#define MLA_NN_ATTENTION_PROBLEM_H

#include "nn/problem.h"

/* Each tensor is [batch, heads, rows, columns]. The `group` query heads that share a key head are
 * computed together: a row of work is one query of one of them, and the rows go query by query. */
struct attention_problem {
    struct heads {
        ptrdiff_t item, head, row;
        struct line line; /* along the columns */
    } q, k, v, mask, out;
    struct line key_count; /* along the batch; its data may be NULL, as may the mask's */
    int64_t batch, key_heads, group;
    int64_t queries, keys, width, value_width;
    float scale;
    bool causal;
};

/* The online softmax keeps, for each row, the maximum of the scores so far, the denominator, which
 * is the sum of exp(score - maximum), and `width` accumulators of weighted values. A step takes in
 * one more block of scores. It replaces each by its weight exp(score - maximum), and rescales the
 * denominator and the accumulators to the new maximum. */
struct softmax_step {
    float *scores, *accumulators, *maximum, *denominator;
    const float *mask; /* NULL, or laid out as the scores are */
    int64_t keys, width;
    const int32_t *visible; /* how many keys each row sees, counting from key 0 */
    int32_t first_key;

    /* These are only for softmax_many, whose rows lie side by side. There, `visible` may be NULL if
     * every row sees the whole block. */
    int64_t rows, pitch; /* in elements, from one key or accumulator to the next */
};

/* A partial result is one row's state for some of the keys. It is an array of the accumulators,
 * padded to whole vectors, followed by the maximum and the denominator. */
static inline int64_t maximum_at(int64_t width) { return round_up(width, MOST_LANES); }
static inline int64_t denominator_at(int64_t width) { return maximum_at(width) + 1; }

#endif
