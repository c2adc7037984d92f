/* The two products of many_rows.c, on the matrix product's microkernels, in f32 or with bf16
 * instructions. `row` is the first of a micro-panel, whose scores are in the task's buffer. */
#ifndef MLA_NN_ATTENTION_PRODUCTS_H
#define MLA_NN_ATTENTION_PRODUCTS_H

#include "nn/attention/multiply.h"
#include "nn/attention/task.h"

/* Some keys and their values as the microkernels read them. In both views a row is a key. */
struct key_block {
    struct range keys;
    struct view k, v;
    struct line_queue later; /* what will be needed after it */
};

static inline struct view dense(const float *data, int64_t pitch) {
    return (struct view){(char *)data, pitch * F32_BYTES, F32_BYTES};
}

/* Puts all the task's queries into micro-panels. */
void mla_attention_pack_queries(const struct task *t);

/* These list what the softmax is to prefetch: some keys and their values, or the task's output. */
struct line_queue mla_attention_lines_of_keys(const struct task *t, struct range keys);
struct line_queue mla_attention_lines_of_output(const struct task *t);

/* Sets the views of a block of up to KEY_BLOCK keys. */
void mla_attention_read_block(const struct task *t, struct key_block *block);

/* Computes the scores of some of the block's keys, with the scale and the soft cap. */
void mla_attention_score(const struct task *t, const struct key_block *block, struct range keys,
                         int64_t row);

/* The keys that one bf16 instruction sums together. */
static inline int64_t keys_together(const struct task *t) {
    return max64(t->plan->bf16->k_unit, t->plan->bf16->matrix_steps);
}

/* Adds their weighted values to the accumulators. If that is in bf16, `keys` starts a multiple of
 * keys_together into the block, and ends likewise or with the block. */
void mla_attention_weigh(const struct task *t, const struct key_block *block, struct range keys,
                         int64_t row);

#endif
