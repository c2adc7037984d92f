/* Attention for many rows, as in prefill. A task takes some rows of a key head through its keys.
 *
 * Both products are transposed: K Q^T, and then V^T times the weights. The rows are thus the
 * columns of micro-panels, and each lane is one row. So the softmax between the products never
 * crosses lanes, and K and V need no transposing. */
#include <float.h>

#include "nn/attention/task.h"

/* Takes the micro-panel that starts at `row` through one block of keys. */
static void attend_block(const struct task *t, int64_t row, struct range keys, struct view k,
                         struct view v) {
    const struct attention_problem *p = t->p;
    const struct attention_buffers *b = &t->buffer;
    const int64_t nr = t->gemm->nr, rows = min64(nr, t->rows - row);
    keys.end = min64(keys.end, b->visible[row + rows - 1]);
    const int64_t count = keys.end - keys.begin;
    if (count <= 0 || !read_mask(t, row, rows, keys, b->staging))
        return;
    if (p->mask.line.data) {
        const struct view transposed = view_transposed(dense(b->staging, KEY_BLOCK));
        t->gemm->pack_b(&transposed, count, rows, (char *)b->mask, nr * F32_BYTES, 0);
    }
    float *accumulators = b->accumulators + row * p->value_width;
    struct microkernel_args args =
        product(t, count, rows, p->width, k, dense(b->queries + row * p->width, nr),
                dense(b->scores, nr), false);
    t->gemm->multiply(&args);
    t->kernel->softmax_many(
        &(struct softmax_step){.scores = b->scores,
                               .accumulators = accumulators,
                               .maximum = b->maximum + row,
                               .denominator = b->denominator + row,
                               .mask = p->mask.line.data ? b->mask : NULL,
                               .keys = count,
                               .width = p->value_width,
                               .visible = b->visible[row] < keys.end ? b->visible + row : NULL,
                               .first_key = (int32_t)keys.begin,
                               .rows = rows,
                               .pitch = nr});
    args = product(t, p->value_width, rows, count, view_transposed(v), dense(b->scores, nr),
                   dense(accumulators, nr), true);
    t->gemm->multiply(&args);
}

/* Takes the task's rows through one segment of the keys, and writes them after the last.
 * `padded_rows` fill whole micro-panels. */
static void attend_segment(const struct task *t, int64_t padded_rows, struct range segment,
                           bool last) {
    const struct attention_problem *p = t->p;
    const struct attention_buffers *b = &t->buffer;
    const int64_t nr = t->gemm->nr, width = p->value_width;
    memset(b->accumulators, 0, padded_rows * width * F32_BYTES);
    for (int64_t row = 0; row < padded_rows; row++) {
        b->maximum[row] = -FLT_MAX;
        b->denominator[row] = 0;
    }

    const bool read_once = t->rows <= nr;
    for (int64_t first = segment.begin; first < segment.end; first += KEY_BLOCK) {
        const struct range keys = {first, min64(segment.end, first + KEY_BLOCK)};
        const struct view k = mla_attention_block(t, &p->k, keys, p->width, read_once, b->keys);
        const struct view v = mla_attention_block(t, &p->v, keys, width, read_once, b->values);
        for (int64_t row = 0; row < t->rows; row += nr)
            attend_block(t, row, keys, k, v);
    }

    /* The packer of A transposes each micro-panel of accumulators back into rows. */
    const int64_t pitch = partial_pitch(width);
    for (int64_t row = 0; row < t->rows; row++) {
        if (row % nr == 0) {
            const struct view rows = view_transposed(dense(b->accumulators + row * width, nr));
            t->gemm->pack_a(&rows, min64(nr, t->rows - row), width, (char *)b->staging,
                            pitch * F32_BYTES);
        }
        float *partial = b->staging + row % nr * pitch;
        partial[maximum_at(width)] = b->maximum[row];
        partial[denominator_at(width)] = b->denominator[row];
        merge_segment(t, row, partial, !segment.begin, last);
        if (last)
            mla_attention_write_row(t, row, partial);
    }
}

static void run_task(const void *argument, int64_t number, void *memory) {
    const struct job *job = argument;
    const struct attention_problem *p = job->p;
    const int64_t splits = job->plan->splits, task_rows = job->plan->task_rows;
    const int64_t nr = job->plan->gemm->nr;
    /* Under a causal mask the last rows take longest, so they go first. */
    const struct task t = mla_attention_task(job, number / splits,
                                             (splits - 1 - number % splits) * task_rows, memory);
    const struct attention_buffers *b = &t.buffer;
    for (int64_t row = 0; row < t.rows; row += nr) {
        const int64_t rows = min64(nr, t.rows - row);
        const struct view transposed = view_transposed(dense(b->staging, pitch_of(p->width)));
        read_queries(&t, row, rows, b->staging);
        t.gemm->pack_b(&transposed, p->width, rows, (char *)(b->queries + row * p->width),
                       nr * F32_BYTES, 0);
    }
    /* There is one segment even if no key is visible, since it writes the rows. */
    const int64_t end = b->visible[t.rows - 1];
    for (int64_t first = 0; !first || first < end; first += KEY_SEGMENT)
        attend_segment(&t, task_rows, (struct range){first, min64(end, first + KEY_SEGMENT)},
                       first + KEY_SEGMENT >= end);
}

void mla_attention_many_rows(const struct attention_problem *p, const struct attention_plan *plan) {
    ASSUME(!plan->few_rows && plan->task_rows % plan->gemm->nr == 0);
    mla_parallel(&plan->scratch, p->batch * p->key_heads * plan->splits, run_task,
                 &(struct job){p, plan});
}
