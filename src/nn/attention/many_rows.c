/* Attention for many rows, as in prefill. A task takes some rows of a key head through its keys.
 *
 * Both products are transposed: K Q^T, and then V^T times the weights. The rows are thus the
 * columns of micro-panels, and each lane is one row. So the softmax between the products never
 * crosses lanes, and K and V need no transposing.
 *
 * Blocks and segments are counted from a sequence's key 0, whatever is hidden, and leaving out keys
 * that a row does not see changes none of its bits. So a row does not depend on its neighbours. */
#include <float.h>

#include "nn/attention/products.h"

struct job {
    const struct attention_problem *p;
    const struct attention_plan *plan;
    int64_t slots; /* the task numbers of one key head: of each item, or of a whole ragged batch */
};

/* The keys that the rows of one micro-panel see. */
struct sight {
    struct range any, all; /* those of any row, and those of every row */
    bool masks;            /* whether the mask does more than limit each row to a range */
};

enum { LEAST_NR = 8, MOST_MICROPANELS = MOST_ROWS / LEAST_NR };

/* Sets the range of each row of the micro-panel that starts at `first`. */
static struct sight find_sight(const struct task *t, int64_t first) {
    const struct attention_problem *p = t->p;
    struct sight sight = {.all = {0, t->sequence.keys}};
    struct range allowed = {0, 0}, seen = allowed;
    const char *mask = NULL;
    for (int64_t row = first; row < min64(t->rows, first + t->plan->gemm->nr); row++) {
        const struct place at = place_of(t, row);
        const struct range keys = keys_of_query(p, &t->sequence, at.query);
        if (!p->mask.line.data) {
            seen = keys;
        } else if (mask != mask_at(t, at) || memcmp(&keys, &allowed, sizeof keys) != 0) {
            bool adds;
            mask = mask_at(t, at);
            allowed = keys;
            seen = mla_attention_trim_to_mask(&p->mask.line, mask, keys, &adds);
            sight.masks |= adds;
        }
        t->buffer.begin[row] = (int32_t)seen.begin;
        t->buffer.end[row] = (int32_t)seen.end;
        sight.any = hull(sight.any, seen);
        sight.all = intersection(sight.all, seen);
    }
    return sight;
}

/* Takes the micro-panel that starts at `row` through a block, which is read when first needed. */
static void attend_block(const struct task *t, int64_t row, const struct sight *sight,
                         struct key_block *block) {
    const struct attention_buffers *b = &t->buffer;
    const int64_t nr = t->plan->gemm->nr, rows = min64(nr, t->rows - row);
    struct range keys = intersection(block->keys, sight->any);
    if (!length_of(keys))
        return;
    if (t->plan->rounds_weights) { /* The keys go in the block's pairs. */
        keys.begin -= (keys.begin - block->keys.begin) % 2;
        keys.end = min64(block->keys.end, keys.end + length_of(keys) % 2);
    }
    const unsigned effect =
        sight->masks ? mla_attention_read_mask(t, row, rows, keys, b->staging) : MASK_SHOWS;
    if (!(effect & MASK_SHOWS))
        return;
    if (effect & MASK_ADDS) {
        const struct view transposed = view_transposed(dense(b->staging, KEY_BLOCK));
        t->plan->gemm->pack_b(&transposed, length_of(keys), rows, (char *)b->mask, nr * F32_BYTES,
                              0);
    }
    if (!block->k.data)
        mla_attention_read_block(t, block);
    const bool whole = covers(sight->all, keys);
    mla_attention_score(t, block, keys, row);
    t->kernel->softmax_many(
        &(struct softmax_step){.scores = b->scores,
                               .accumulators = b->accumulators + row * t->p->v.width,
                               .maximum = b->maximum + row,
                               .denominator = b->denominator + row,
                               .mask = effect & MASK_ADDS ? b->mask : NULL,
                               .keys = length_of(keys),
                               .width = t->p->v.width,
                               .begin = whole ? NULL : b->begin + row,
                               .end = whole ? NULL : b->end + row,
                               .first_key = (int32_t)keys.begin,
                               .rows = rows,
                               .pitch = nr});
    mla_attention_weigh(t, block, keys, row);
}

/* Takes the task's rows through those of `keys` that are in the segment that starts at `start`. */
static void attend_segment(const struct task *t, const struct sight *sights, struct range keys,
                           int64_t start) {
    const struct attention_buffers *b = &t->buffer;
    const int64_t nr = t->plan->gemm->nr, padded_rows = round_up(t->rows, nr);
    memset(b->accumulators, 0, padded_rows * t->p->v.width * F32_BYTES);
    for (int64_t row = 0; row < padded_rows; row++) {
        b->maximum[row] = -FLT_MAX;
        b->denominator[row] = 0;
    }
    /* How rounded weights pair up decides bits, so then a block does not depend on the task. */
    const struct range to_read =
        t->plan->rounds_weights ? keys_of_sequence(t->p, &t->sequence) : keys;
    const int64_t end = min64(keys.end, start + KEY_SEGMENT);
    for (int64_t first = max64(start, keys.begin / KEY_BLOCK * KEY_BLOCK); first < end;
         first += KEY_BLOCK) {
        struct key_block block = {
            .keys = intersection(to_read, (struct range){first, first + KEY_BLOCK})};
        for (int64_t row = 0, i = 0; row < t->rows; row += nr, i++)
            attend_block(t, row, &sights[i], &block);
    }
}

/* Merges a segment with the earlier ones, and writes the rows after the last. */
static void end_segment(const struct task *t, bool first, bool last) {
    const struct attention_buffers *b = &t->buffer;
    const int64_t nr = t->plan->gemm->nr, width = t->p->v.width, pitch = partial_pitch(width);
    for (int64_t start = 0; start < t->rows; start += nr) {
        /* The packer of A transposes a micro-panel of accumulators back into rows. */
        const struct view panel = view_transposed(dense(b->accumulators + start * width, nr));
        const int64_t rows = min64(nr, t->rows - start);
        t->plan->gemm->pack_a(&panel, rows, width, (char *)b->staging, pitch * F32_BYTES);
        for (int64_t row = start; row < start + rows; row++) {
            float *partial = b->staging + (row - start) * pitch;
            partial[maximum_at(width)] = b->maximum[row];
            partial[denominator_at(width)] = b->denominator[row];
            merge_segment(t, row, partial, first, last);
            if (last)
                mla_attention_write_row(t, row, partial);
        }
    }
}

/* In a ragged batch, the slot of an item's first task. Each item has a slot to spare for its short
 * last task, so this needs no sum over the items before it. */
static int64_t first_slot(const struct job *job, int64_t item) {
    return index_at(&job->p->query_start, item) * job->p->group / job->plan->task_rows + item;
}

/* The task may have no rows. */
static struct task task_of(const struct job *job, int64_t number) {
    const struct attention_problem *p = job->p;
    const struct attention_plan *plan = job->plan;
    /* Under a causal mask the last rows take longest, so they go first. */
    int64_t slot = job->slots - 1 - number % job->slots, item = number / job->slots / p->key_heads;
    if (p->query_start.data) {
        for (int64_t after = p->batch; after - item > 1;) {
            const int64_t middle = (item + after) / 2;
            *(first_slot(job, middle) <= slot ? &item : &after) = middle;
        }
        slot -= first_slot(job, item);
    }
    const struct sequence s = mla_attention_sequence(p, item);
    const int64_t rows = s.queries * p->group, first_row = slot * plan->task_rows;
    return (struct task){
        .p = p,
        .plan = plan,
        .kernel = plan->kernel,
        .sequence = s,
        .key_head = number / job->slots % p->key_heads,
        .first_row = first_row,
        .rows = slot >= 0 && rows > plan->few_rows ? min64(plan->task_rows, rows - first_row) : 0};
}

static void run_task(const void *argument, int64_t number, void *memory) {
    struct task t = task_of(argument, number);
    if (t.rows <= 0)
        return;
    const int64_t nr = t.plan->gemm->nr;
    ASSUME(nr >= LEAST_NR && t.rows <= MOST_ROWS);
    mla_attention_buffers(t.p, t.plan, false, memory, &t.buffer);
    mla_attention_pack_queries(&t);
    struct sight sights[MOST_MICROPANELS];
    struct range keys = {0, 0};
    for (int64_t row = 0, i = 0; row < t.rows; row += nr, i++) {
        sights[i] = find_sight(&t, row);
        keys = hull(keys, sights[i].any);
    }
    /* There is one segment even if no key is visible, since it writes the rows. */
    const int64_t first = keys.begin / KEY_SEGMENT * KEY_SEGMENT;
    for (int64_t start = first; start == first || start < keys.end; start += KEY_SEGMENT) {
        attend_segment(&t, sights, keys, start);
        end_segment(&t, start == first, start + KEY_SEGMENT >= keys.end);
    }
}

int mla_attention_many_rows(const struct attention_problem *p, const struct attention_plan *plan) {
    ASSUME(plan->task_rows % plan->gemm->nr == 0);
    struct job job = {p, plan, div_up(p->queries * p->group, plan->task_rows)};
    int64_t key_heads = p->key_heads;
    if (p->query_start.data) {
        int64_t end = p->batch;
        while (end && mla_attention_sequence(p, end - 1).queries * p->group <= plan->few_rows)
            end--;
        if (!end)
            return 1;
        job.slots = first_slot(&job, end);
    } else {
        key_heads *= p->batch;
    }
    mla_parallel(&plan->scratch, key_heads * job.slots, run_task, &job);
    return plan->scratch.threads;
}
