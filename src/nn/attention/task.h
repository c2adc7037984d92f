/* What attention's two methods share: a task's rows, reading its operands and writing results. */
#ifndef MLA_NN_ATTENTION_TASK_H
#define MLA_NN_ATTENTION_TASK_H

#include <string.h>

#include "nn/attention/plan.h"
#include "nn/attention/sequence.h"

enum { F32_BYTES = sizeof(float) };

/* Some rows of one sequence. After the last row of a key head comes the first of the next. The
 * functions below count rows from `first_row`. */
struct task {
    const struct attention_problem *p;
    const struct attention_plan *plan;
    const struct nn_kernel *kernel;
    struct sequence sequence;
    int64_t key_head, first_row, rows;
    struct attention_buffers buffer; /* Without them, a task can still write results. */
};

/* Sets all but the buffers. An initialiser would take longer to clear those than a small task does
 * to find its keys. */
static inline void start_task(struct task *t, const struct attention_problem *p,
                              const struct attention_plan *plan, int64_t item) {
    t->p = p;
    t->plan = plan;
    t->kernel = plan->kernel;
    t->sequence = mla_attention_sequence(p, item);
    t->key_head = t->first_row = 0;
    t->rows = t->sequence.queries * p->group;
}

/* Whether the second product is in bf16. That has to transpose the values, which on Zen 5 only
 * pays with more than this many rows. */
static inline bool weighs_in_bf16(const struct task *t) {
    enum { ROWS_TO_REPAY_A_TRANSPOSE = 48 };
    return t->plan->weight_parts && t->sequence.queries * t->p->group > ROWS_TO_REPAY_A_TRANSPOSE;
}

struct place {
    int64_t key_head, head, query;
};

static inline struct place place_of(const struct task *t, int64_t row) {
    const int64_t group = t->p->group, rows_of_a_head = t->sequence.queries * group;
    int64_t key_head = t->key_head;
    row += t->first_row;
    if (!row)
        return (struct place){key_head, key_head * group, 0};
    if (row >= rows_of_a_head) {
        key_head += row / rows_of_a_head;
        row %= rows_of_a_head;
    }
    return (struct place){key_head, key_head * group + row % group, row / group};
}

/* The place of the next row, which needs no division. */
static inline struct place place_after(const struct task *t, struct place at) {
    const int64_t group = t->p->group;
    if (at.head + 1 < (at.key_head + 1) * group)
        return (struct place){at.key_head, at.head + 1, at.query};
    if (at.query + 1 < t->sequence.queries)
        return (struct place){at.key_head, at.key_head * group, at.query + 1};
    return (struct place){at.key_head + 1, at.head + 1, 0};
}

/* For q, the mask and the output. */
static inline char *row_at(const struct task *t, const struct heads *h, struct place at) {
    return h->line.data + t->sequence.item * h->item + at.head * h->head +
           (t->sequence.first_query + at.query) * h->row;
}

/* The mask's element for the sequence's key 0. */
static inline const char *mask_at(const struct task *t, struct place at) {
    return row_at(t, &t->p->mask, at) + t->sequence.first_key * t->p->mask.line.stride;
}

/* Reads some queries, times the scale, into rows that are pitch_of(width) apart. */
void mla_attention_read_queries(const struct task *t, int64_t first_row, int64_t rows, float *to);

/* Returns what the mask does to some keys of some rows, as MASK_SHOWS and MASK_ADDS. With both, it
 * has been read into rows that are KEY_BLOCK apart. */
unsigned mla_attention_read_mask(const struct task *t, int64_t first_row, int64_t rows,
                                 struct range keys, float *to);

/* Divides some rows' complete partial results by their denominators, and writes them out. */
void mla_attention_write_rows(const struct task *t, int64_t first_row, int64_t rows,
                              float *partials);

/* Writes a row's log-sum-exp, which the call has asked for. */
void mla_attention_write_log_sum_exp(const struct task *t, struct place at, double maximum,
                                     double denominator);

/* Computes and writes a row in f64. It reads no hidden key. */
void mla_attention_row_in_f64(const struct task *t, int64_t row);

/* Merges the earlier segments into a row's partial result, and saves that if more will follow.
 * Merging a segment in which the row sees no key changes no bit. */
static inline void merge_segment(const struct task *t, int64_t row, float *partial, bool first,
                                 bool last) {
    const int64_t width = t->p->v.width;
    float *merged = t->buffer.merged + row * partial_pitch(width);
    if (!first)
        t->kernel->merge_partials(partial, merged, width);
    if (!last)
        memcpy(merged, partial, (denominator_at(width) + 1) * F32_BYTES);
}

#endif
