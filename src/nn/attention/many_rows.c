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

enum {
    LEAST_NR = 8,
    MOST_MICROPANELS = MOST_ROWS / LEAST_NR,
    /* A shared mask of more elements than this is read by the team, in this many parts an item.
     * Both are estimates. */
    LARGE_MASK = 64 * KIB,
    MASK_PARTS = 16
};

static struct query_sight find_query_sight(const struct task *t, struct place at) {
    bool masks = false;
    struct range keys = keys_of_query(t->p, &t->sequence, at.query);
    if (t->p->mask.line.data)
        keys = mla_attention_trim_to_mask(&t->p->mask.line, mask_at(t, at), keys, &masks);
    return (struct query_sight){(int32_t)keys.begin, (int32_t)keys.end, masks};
}

/* Those of the task's sequence, if the mask is shared. */
static struct query_sight *shared_sights(const struct task *t) {
    const struct sequence *s = &t->sequence;
    return (struct query_sight *)t->plan->scratch.shared +
           (t->p->query_start.data ? s->first_query : s->item * s->queries);
}

static void read_shared_mask(const void *argument, int64_t number, void *memory) {
    (void)memory;
    const struct job *job = argument;
    const struct attention_problem *p = job->p;
    struct task t;
    start_task(&t, p, job->plan, number / job->slots);
    const int64_t part = number % job->slots, queries = t.sequence.queries;
    const int64_t first = queries * part / job->slots, end = queries * (part + 1) / job->slots;
    const bool all_alike = !p->mask.row && !p->causal && !p->window;
    struct query_sight *sights = shared_sights(&t);
    for (int64_t query = first; query < end && t.rows > job->plan->few_rows; query++)
        sights[query] = all_alike && query > first
                            ? sights[first]
                            : find_query_sight(&t, (struct place){.query = query});
}

/* Sets the range of each row of the micro-panel that starts at `first`. */
static struct sight find_sight(const struct task *t, int64_t first) {
    const struct attention_problem *p = t->p;
    const struct query_sight *shared = has_shared_mask(p) ? shared_sights(t) : NULL;
    struct sight sight = {.all = {0, t->sequence.keys}};
    if (!p->mask.line.data && !p->causal && !p->window)
        return (struct sight){sight.all, sight.all, false}; /* No row's own range is then read. */
    struct place at = place_of(t, first);
    for (int64_t row = first, end = min64(t->rows, first + t->plan->gemm->nr); row < end; row++) {
        const struct query_sight own = shared ? shared[at.query] : find_query_sight(t, at);
        t->buffer.begin[row] = own.begin;
        t->buffer.end[row] = own.end;
        sight.any = hull(sight.any, (struct range){own.begin, own.end});
        sight.all = intersection(sight.all, (struct range){own.begin, own.end});
        sight.masks |= own.masks;
        at = place_after(t, at);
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
    if (weighs_in_bf16(t)) { /* Which keys go together decides bits, so the block fixes that. */
        const int64_t unit = keys_together(t);
        keys.begin -= (keys.begin - block->keys.begin) % unit;
        keys.end = min64(block->keys.end, keys.begin + round_up(length_of(keys), unit));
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
                               .pitch = nr,
                               .later = &block->later});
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
    /* For the same reason, a block that is weighed in bf16 does not depend on the task. */
    const struct range to_read = weighs_in_bf16(t) ? keys_of_sequence(t->p, &t->sequence) : keys;
    const int64_t end = min64(keys.end, start + KEY_SEGMENT);
    const struct gemm_kernel *bf16 = t->plan->bf16;
    if (bf16 && bf16->enter)
        bf16->enter();
    for (int64_t first = max64(start, keys.begin / KEY_BLOCK * KEY_BLOCK); first < end;
         first += KEY_BLOCK) {
        struct key_block block = {
            .keys = intersection(to_read, (struct range){first, first + KEY_BLOCK})};
        /* Rows that lie far apart defeat the hardware's prefetchers, and crowd each other out of
         * L2. A single micro-panel's softmax is too short to help. */
        const struct range next = {first + KEY_BLOCK, min64(keys.end, first + 2 * KEY_BLOCK)};
        block.later = (struct line_queue){b->later, b->later};
        if (t->rows > nr)
            block.later = length_of(next) > 0 ? mla_attention_lines_of_keys(t, next)
                                              : mla_attention_lines_of_output(t);
        for (int64_t row = 0, i = 0; row < t->rows; row += nr, i++)
            attend_block(t, row, &sights[i], &block);
    }
    if (bf16 && bf16->leave)
        bf16->leave();
}

/* The packer of A transposes a micro-panel of accumulators back into rows. */
static void stage_rows(const struct task *t, int64_t start, int64_t rows) {
    const int64_t width = t->p->v.width;
    const struct view panel =
        view_transposed(dense(t->buffer.accumulators + start * width, t->plan->gemm->nr));
    t->plan->gemm->pack_a(&panel, rows, width, (char *)t->buffer.staging,
                          partial_pitch(width) * F32_BYTES);
}

/* Writes a micro-panel whose keys were all in one segment. */
static void write_micropanel(const struct task *t, int64_t start, int64_t rows) {
    const struct attention_buffers *b = &t->buffer;
    const struct heads *out = &t->p->out;
    const int64_t width = t->p->v.width, pitch = partial_pitch(width);
    const uint64_t failures = t->kernel->divide_many(
        b->accumulators + start * width, b->denominator + start, width, rows, t->plan->gemm->nr);
    stage_rows(t, start, rows);
    struct place at = place_of(t, start);
    for (int64_t row = 0; row < rows; row++, at = place_after(t, at)) {
        if (t->p->log_sum_exp.line.data)
            mla_attention_write_log_sum_exp(t, at, b->maximum[start + row],
                                            b->denominator[start + row]);
        if (UNLIKELY(failures >> row & 1))
            mla_attention_row_in_f64(t, start + row);
        else
            t->kernel->write(b->staging + row * pitch, width, &out->line, row_at(t, out, at));
    }
}

/* Merges a micro-panel's segment with the earlier ones, and writes the rows after the last. */
static void merge_micropanel(const struct task *t, int64_t start, int64_t rows, bool first,
                             bool last) {
    const struct attention_buffers *b = &t->buffer;
    const int64_t width = t->p->v.width;
    stage_rows(t, start, rows);
    for (int64_t row = start; row < start + rows; row++) {
        float *partial = b->staging + (row - start) * partial_pitch(width);
        partial[maximum_at(width)] = b->maximum[row];
        partial[denominator_at(width)] = b->denominator[row];
        merge_segment(t, row, partial, first, last);
    }
    if (last)
        mla_attention_write_rows(t, start, rows, b->staging);
}

/* In a ragged batch, the slot of an item's first task. Each item has a slot to spare for its short
 * last task, so this needs no sum over the items before it. */
static int64_t first_slot(const struct job *job, int64_t item) {
    return index_at(&job->p->query_start, item) * job->p->group / job->plan->task_rows + item;
}

/* Returns false if the task has no rows. */
static bool find_task(const struct job *job, int64_t number, struct task *t) {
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
    start_task(t, p, plan, item);
    const bool is_ours = slot >= 0 && t->rows > plan->few_rows;
    t->key_head = number / job->slots % p->key_heads;
    t->first_row = slot * plan->task_rows;
    t->rows = min64(plan->task_rows, t->rows - t->first_row);
    return is_ours && t->rows > 0;
}

static void run_task(const void *argument, int64_t number, void *memory) {
    struct task t;
    if (!find_task(argument, number, &t))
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
        const bool last = start + KEY_SEGMENT >= keys.end;
        for (int64_t row = 0; row < t.rows; row += nr) {
            if (start == first && last)
                write_micropanel(&t, row, min64(nr, t.rows - row));
            else
                merge_micropanel(&t, row, min64(nr, t.rows - row), start == first, last);
        }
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
    if (has_shared_mask(p)) {
        const bool is_large = (double)p->batch * (double)p->queries * (double)p->keys > LARGE_MASK;
        const struct job parts = {p, plan, is_large && p->batch < MASK_PARTS ? MASK_PARTS : 1};
        const struct scratch team =
            team_of(plan->scratch.context, is_large ? plan->scratch.threads : 1);
        mla_parallel(&team, p->batch * parts.slots, read_shared_mask, &parts);
    }
    mla_parallel(&plan->scratch, key_heads * job.slots, run_task, &job);
    return plan->scratch.threads;
}
