/* Sets up an attention task, reads its keys and values, and writes its results. */
#include "nn/attention/task.h"

/* The hardware does not prefetch across rows that lie far apart, so a copy asks for the start of a
 * later row. Both figures are estimates. */
enum { PREFETCH_ROWS = 8, PREFETCH_BYTES = KIB };

static int64_t keys_in_use(const struct task *t) {
    const struct line *count = &t->p->key_count;
    return count->data
               ? min64(t->p->keys, load_index(count->data + t->item * count->stride, count->type))
               : t->p->keys;
}

/* The causal mask is aligned so that the last query sees every key in use. */
static int32_t keys_visible(const struct task *t, int64_t in_use, int64_t row) {
    const struct attention_problem *p = t->p;
    return (int32_t)max64(
        0, in_use - (p->causal ? p->queries - 1 - (t->first_row + row) / p->group : 0));
}

struct task mla_attention_task(const struct job *job, int64_t key_head, int64_t first_row,
                               void *memory) {
    const struct attention_problem *p = job->p;
    struct task t = {.p = p,
                     .kernel = job->plan->kernel,
                     .gemm = job->plan->gemm,
                     .item = key_head / p->key_heads,
                     .key_head = key_head % p->key_heads,
                     .first_row = first_row,
                     .rows = min64(job->plan->task_rows, p->queries * p->group - first_row)};
    ASSUME(t.item < p->batch && t.rows > 0);
    if (!memory)
        return t;
    mla_attention_buffers(p, job->plan, memory, &t.buffer);
    for (int64_t row = 0, in_use = keys_in_use(&t); row < t.rows; row++)
        t.buffer.visible[row] = keys_visible(&t, in_use, row);
    return t;
}

struct view mla_attention_block(const struct task *t, const struct heads *h, struct range keys,
                                int64_t width, bool in_place, float *buffer) {
    const int64_t count = keys.end - keys.begin;
    ASSUME(count > 0 && count <= KEY_BLOCK);
    char *from = head_of(t, h) + keys.begin * h->row;
    if (in_place && h->line.type == MULACC_F32 && h->line.stride == F32_BYTES)
        return (struct view){from, h->row, F32_BYTES};
    if (in_place && h->row == width * h->line.stride) {
        t->kernel->read(&h->line, from, count * width, buffer);
        return dense(buffer, width);
    }
    const int64_t pitch = pitch_of(width);
    for (int64_t key = 0; key < count; key++) {
        for (int64_t at = 0; at < min64(width * h->line.stride, PREFETCH_BYTES); at += CACHE_LINE)
            __builtin_prefetch(from + (key + PREFETCH_ROWS) * h->row + at);
        t->kernel->read(&h->line, from + key * h->row, width, buffer + key * pitch);
    }
    return dense(buffer, pitch);
}

void mla_attention_write_row(const struct task *t, int64_t row, float *partial) {
    const struct attention_problem *p = t->p;
    if (LIKELY(t->kernel->divide_partial(partial, p->value_width)))
        t->kernel->write(partial, p->value_width, &p->out.line, row_of(t, &p->out, row));
    else
        mla_attention_row_in_f64(t, row, keys_visible(t, keys_in_use(t), row));
}
