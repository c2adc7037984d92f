/* What attention's two methods share: a task's rows, reading its operands and writing results. */
#ifndef MLA_NN_ATTENTION_TASK_H
#define MLA_NN_ATTENTION_TASK_H

#include <string.h>

#include "gemm/gemm.h"
#include "nn/attention/plan.h"

enum { F32_BYTES = sizeof(float) };

struct job {
    const struct attention_problem *p;
    const struct attention_plan *plan;
};

/* Some rows of one key head. The functions below count rows from `first_row`. */
struct task {
    const struct attention_problem *p;
    const struct nn_kernel *kernel;
    const struct gemm_kernel *gemm;
    int64_t item, key_head, first_row, rows;
    struct attention_buffers buffer;
};

/* `key_head` counts through the whole batch. Without `memory`, the task has no buffers, and can
 * only write results. */
struct task mla_attention_task(const struct job *job, int64_t key_head, int64_t first_row,
                               void *memory);

/* A block of keys or values as rows of f32. They are converted into `buffer`, unless they are dense
 * f32 and `in_place` says that they are read too few times to repay a copy. */
struct view mla_attention_block(const struct task *t, const struct heads *h, struct range keys,
                                int64_t width, bool in_place, float *buffer);

/* Divides a row's complete partial result by its denominator, and writes it to the output. */
void mla_attention_write_row(const struct task *t, int64_t row, float *partial);

/* Computes and writes a row in f64, from the first `keys` of its head. It reads no hidden key. */
void mla_attention_row_in_f64(const struct task *t, int64_t row, int64_t keys);

/* For q, the mask and the output. */
static inline char *row_of(const struct task *t, const struct heads *h, int64_t row) {
    const int64_t group = t->p->group, query = (t->first_row + row) / group;
    const int64_t head = t->key_head * group + t->first_row + row - query * group;
    return h->line.data + t->item * h->item + head * h->head + query * h->row;
}

/* For k and v. */
static inline char *head_of(const struct task *t, const struct heads *h) {
    return h->line.data + t->item * h->item + t->key_head * h->head;
}

static inline struct view dense(const float *data, int64_t pitch) {
    return (struct view){(char *)data, pitch * F32_BYTES, F32_BYTES};
}

/* The microkernel's arguments for out = a b, or with `adds` for out += a b. */
static inline struct microkernel_args product(const struct task *t, int64_t m, int64_t n, int64_t k,
                                              struct view a, struct view b, struct view out,
                                              bool adds) {
    struct microkernel_args args;
    set_operands(&args, t->gemm, m, n, k, a, b);
    args.out = out.data;
    args.partial = adds ? out.data : NULL;
    args.out_row = args.partial_row = out.row;
    args.epilogue.plain = !adds;
    args.epilogue.alpha = 1;
    args.epilogue.terms = 0;
    args.epilogue.clamp = false;
    return args;
}

/* Reads some queries, times the scale, into rows that are pitch_of(width) apart. */
static inline void read_queries(const struct task *t, int64_t first_row, int64_t rows, float *to) {
    const struct attention_problem *p = t->p;
    for (int64_t row = 0; row < rows; row++)
        t->kernel->read_scaled(&p->q.line, row_of(t, &p->q, first_row + row), p->width, p->scale,
                               to + row * pitch_of(p->width));
}

/* Reads the mask, if there is one, into rows that are KEY_BLOCK apart. Returns whether it lets any
 * of the rows see any of the keys. */
static inline bool read_mask(const struct task *t, int64_t first_row, int64_t rows,
                             struct range keys, float *to) {
    const struct heads *mask = &t->p->mask;
    bool any = !mask->line.data;
    for (int64_t row = 0; mask->line.data && row < rows; row++)
        any |= t->kernel->read_mask(
            &mask->line, row_of(t, mask, first_row + row) + keys.begin * mask->line.stride,
            keys.end - keys.begin, to + row * KEY_BLOCK);
    return any;
}

/* Merges the earlier segments into a row's partial result, and saves that if more will follow.
 * Merging a segment in which the row sees no key changes no bit. */
static inline void merge_segment(const struct task *t, int64_t row, float *partial, bool first,
                                 bool last) {
    const int64_t width = t->p->value_width;
    float *merged = t->buffer.merged + row * partial_pitch(width);
    if (!first)
        t->kernel->merge_partials(partial, merged, width);
    if (!last)
        memcpy(merged, partial, (denominator_at(width) + 1) * F32_BYTES);
}

#endif
