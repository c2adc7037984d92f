/* Attention for a few rows, as in decoding. A task takes all the rows of a key head through some of
 * its keys, and the caller then merges the tasks' partial results in order.
 *
 * So few rows would leave a micro-panel's lanes idle. The scores are instead inner products with
 * the keys where those lie, and the lanes of the softmax hold keys. */
#include <float.h>

#include "nn/attention/task.h"

/* A key-value cache comes from memory, and its keys go by faster than the hardware learns to
 * prefetch them. So they are scored a few at a time, with prefetches in between. Both figures are
 * estimates. */
enum { KEYS_AT_ONCE = 8, PREFETCH_KEYS = 16 };

static void score_block(const struct task *t, struct range keys) {
    const struct attention_buffers *b = &t->buffer;
    const int64_t width = t->p->width, count = keys.end - keys.begin;
    const struct view k = mla_attention_block(t, &t->p->k, keys, width, true, b->keys);
    for (int64_t key = 0; key < count; key += KEYS_AT_ONCE) {
        for (int64_t i = 0; i < KEYS_AT_ONCE && k.data != (char *)b->keys; i++)
            for (int64_t at = 0; at < width * F32_BYTES; at += CACHE_LINE)
                __builtin_prefetch(k.data + (key + PREFETCH_KEYS + i) * k.row + at, 0, 2);
        struct microkernel_args args = product(
            t, t->rows, min64(KEYS_AT_ONCE, count - key), width, dense(b->queries, pitch_of(width)),
            view_at(k, key, 0), dense(b->scores + key, KEY_BLOCK), false);
        args.b_micropanel = k.row;
        t->gemm->inner_products(&args);
    }
}

/* Leaves each row's partial result for one segment of the keys in `partials`. */
static void attend_segment(const struct task *t, struct range segment, float *partials) {
    const struct attention_problem *p = t->p;
    const struct attention_buffers *b = &t->buffer;
    const int64_t width = p->value_width, pitch = partial_pitch(width);
    memset(partials, 0, t->rows * pitch * F32_BYTES);
    for (int64_t row = 0; row < t->rows; row++)
        partials[row * pitch + maximum_at(width)] = -FLT_MAX;

    for (int64_t first = segment.begin; first < segment.end; first += KEY_BLOCK) {
        const struct range keys = {first, min64(segment.end, first + KEY_BLOCK)};
        const int64_t count = keys.end - first;
        if (!read_mask(t, 0, t->rows, keys, b->mask))
            continue;
        score_block(t, keys);
        for (int64_t row = 0; row < t->rows; row++) {
            float *partial = partials + row * pitch;
            t->kernel->softmax_one(
                &(struct softmax_step){.scores = b->scores + row * KEY_BLOCK,
                                       .accumulators = partial,
                                       .maximum = partial + maximum_at(width),
                                       .denominator = partial + denominator_at(width),
                                       .mask = p->mask.line.data ? b->mask + row * KEY_BLOCK : NULL,
                                       .keys = count,
                                       .width = width,
                                       .visible = b->visible + row,
                                       .first_key = (int32_t)first});
        }
        const struct view v = mla_attention_block(t, &p->v, keys, width, true, b->values);
        struct microkernel_args args = product(
            t, t->rows, width, count, dense(b->scores, KEY_BLOCK), v, dense(partials, pitch), true);
        t->gemm->multiply(&args);
    }
}

/* Where a task leaves its rows' partial results if the keys are split. */
static float *shared_partials(const struct job *job, int64_t task) {
    return (float *)job->plan->scratch.shared +
           task * job->plan->task_rows * partial_pitch(job->p->value_width);
}

static void run_task(const void *argument, int64_t number, void *memory) {
    const struct job *job = argument;
    const int64_t splits = job->plan->splits, begin = number % splits * job->plan->task_keys;
    const struct task t = mla_attention_task(job, number / splits, 0, memory);
    const int64_t pitch = partial_pitch(job->p->value_width);
    const int64_t end = min64(t.buffer.visible[t.rows - 1], begin + job->plan->task_keys);
    float *partials = splits > 1 ? shared_partials(job, number) : t.buffer.accumulators;
    read_queries(&t, 0, t.rows, t.buffer.queries);
    /* There is one segment even if no key is visible, since it sets the partial results. */
    for (int64_t first = begin; first == begin || first < end; first += KEY_SEGMENT) {
        attend_segment(&t, (struct range){first, min64(end, first + KEY_SEGMENT)}, partials);
        for (int64_t row = 0; row < t.rows; row++)
            merge_segment(&t, row, partials + row * pitch, first == begin,
                          first + KEY_SEGMENT >= end);
    }
    for (int64_t row = 0; splits == 1 && row < t.rows; row++)
        mla_attention_write_row(&t, row, partials + row * pitch);
}

void mla_attention_few_rows(const struct attention_problem *p, const struct attention_plan *plan) {
    ASSUME(plan->few_rows && plan->task_rows == p->queries * p->group);
    const struct job job = {p, plan};
    const int64_t key_heads = p->batch * p->key_heads, pitch = partial_pitch(p->value_width);
    mla_parallel(&plan->scratch, key_heads * plan->splits, run_task, &job);
    for (int64_t head = 0; plan->splits > 1 && head < key_heads; head++) {
        const struct task t = mla_attention_task(&job, head, 0, NULL);
        for (int64_t row = 0; row < t.rows; row++) {
            float *partial = shared_partials(&job, head * plan->splits) + row * pitch;
            for (int64_t split = 1; split < plan->splits; split++)
                t.kernel->merge_partials(partial, partial + split * t.rows * pitch, p->value_width);
            mla_attention_write_row(&t, row, partial);
        }
    }
}
