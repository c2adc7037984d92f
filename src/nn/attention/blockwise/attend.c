/* The pass with an online softmax. It is attention in f64, and gives the gradient the maxima and
 * the denominators if it has no log-sum-exp to take them from. */
#include <float.h>

#include "nn/attention/blockwise/blockwise.h"
#include "nn/attention/log_sum_exp.h"

/* Adds a tile's weighted values to the accumulators of its rows. */
static void weigh_values(const struct query_block *b, const struct score_tile *tile,
                         struct tile from, const struct dense_rows *sums) {
    const struct blockwise *s = b->plan;
    const struct dense_rows values = {b->buffer->staging, sums->width, sums->pitch};
    const struct tile to = buffer_tile(s, values.data, values.pitch);
    const struct view weights = {tile->products, tile->pitch, sizeof(double)};
    ASSUME(s->kernel->type == MULACC_F64);
    s->nn->cast(&from, tile->keys, values.width, &to);
    const uint64_t spoiled = s->kernel->find_spoiled(&values, tile->keys);
    if (LIKELY(!spoiled)) {
        multiply_panels(s->base, NULL, tile->rows, values.width, tile->keys, weights,
                        side_by_side(s, values.data, values.pitch), sums->data, sums->pitch, true);
        return;
    }
    /* A weight of 0 must not spread a hidden NaN. So each row takes those keys' values as zeros,
     * but for the ones that it weighs. */
    for (int64_t row = 0; row < tile->rows; row++) {
        for (uint64_t rest = spoiled; rest; rest &= rest - 1) {
            const int key = __builtin_ctzll(rest);
            const struct tile value = tile_from(from, key, 0), copy = tile_from(to, key, 0);
            if (*(const double *)view_at(weights, row, key).data == 0)
                memset(copy.data, 0, values.width * sizeof(double));
            else
                s->nn->cast(&value, 1, values.width, &copy);
        }
        multiply_panels(s->base, NULL, 1, values.width, tile->keys, view_at(weights, row, 0),
                        side_by_side(s, values.data, values.pitch), sums->data + row * sums->pitch,
                        sums->pitch, true);
    }
}

void mla_blockwise_softmax(struct query_block *b, struct query_state *state) {
    const struct blockwise *s = b->plan;
    const struct attention_problem *p = s->p;
    const struct blockwise_buffers *buffer = b->buffer;
    const int64_t item = b->sequence->item, key_head = b->head / p->group;
    for (int64_t row = 0; row < length_of(b->queries); row++)
        state[row] =
            (struct query_state){s->kernel->type == MULACC_F64 ? -DBL_MAX : -FLT_MAX, 0, 0};
    mla_blockwise_find_sights(b, (struct range){0, b->sequence->keys});
    for (int64_t first = b->any.begin / s->tile_keys * s->tile_keys; first < b->any.end;
         first += s->tile_keys) {
        struct score_tile tile;
        const struct range rows = mla_blockwise_find_tile(b, first, &tile);
        if (!length_of(rows))
            continue;
        const int64_t key = b->sequence->first_key + first;
        const struct dense_rows sums = {buffer->dy.data + rows.begin * buffer->dy.pitch,
                                        s->g ? 0 : p->v.width, buffer->dy.pitch};
        mla_blockwise_transpose(s, rows_of(&p->k.elements, item, key_head, key), tile.keys,
                                p->k.width, buffer->staging, buffer->lone_keys);
        mla_blockwise_multiply_rows(s, s->bf16_scores ? &buffer->q_bf16 : &buffer->q, rows,
                                    buffer->lone_keys, tile.keys, tile.products);
        s->kernel->softmax(&tile, state + rows.begin, &sums);
        if (sums.width)
            weigh_values(b, &tile, rows_of(&p->v.elements, item, key_head, key), &sums);
    }
}

static void attend_block(struct query_block *b) {
    const struct blockwise *s = b->plan;
    const struct attention_problem *p = s->p;
    const struct dense_rows *sums = &b->buffer->dy;
    const int64_t rows = length_of(b->queries);
    const struct tile q = rows_of_block(b, &p->q), out = rows_of_block(b, &p->out);
    const struct tile queries = buffer_tile(s, b->buffer->q.data, b->buffer->q.pitch);
    const struct tile results = buffer_tile(s, sums->data, sums->pitch);
    struct query_state state[TILE_QUERIES];
    s->nn->cast(&q, rows, p->k.width, &queries);
    memset(sums->data, 0, rows * sums->pitch);
    mla_blockwise_softmax(b, state);
    for (int64_t row = 0; row < rows; row++) {
        double *sum = (double *)(sums->data + row * sums->pitch);
        const double inverse = state[row].denominator == 0 ? 0 : 1 / state[row].denominator;
        for (int64_t i = 0; i < sums->width; i++)
            sum[i] = sum[i] * inverse + 0.0;
        if (p->log_sum_exp.line.data)
            store_log_sum_exp(p, tile_from(rows_of_block(b, &p->log_sum_exp), row, 0).data,
                              log_sum_exp(state[row].maximum, state[row].denominator));
    }
    s->nn->cast(&results, rows, sums->width, &out);
}

/* A head's blocks are dealt out to this many tasks in turn. */
static int64_t tasks_of_a_head(const struct blockwise *s) {
    return min64(div_up(s->p->queries, TILE_QUERIES), s->scratch.threads);
}

static void run_task(const void *argument, int64_t number, void *memory) {
    const struct blockwise *s = argument;
    const int64_t heads = s->p->key_heads * s->p->group, tasks = tasks_of_a_head(s);
    const struct sequence sequence = mla_attention_sequence(s->p, number / tasks / heads);
    struct blockwise_buffers buffer;
    mla_blockwise_buffers(s, memory, &buffer);
    struct query_block b = {
        .plan = s, .buffer = &buffer, .sequence = &sequence, .head = number / tasks % heads};
    for (int64_t first = number % tasks * TILE_QUERIES; first < sequence.queries;
         first += tasks * TILE_QUERIES) {
        b.queries = (struct range){first, min64(sequence.queries, first + TILE_QUERIES)};
        attend_block(&b);
    }
}

void mla_blockwise_attention(const struct blockwise *s) {
    const struct attention_problem *p = s->p;
    mla_parallel(&s->scratch, p->batch * p->key_heads * p->group * tasks_of_a_head(s), run_task, s);
}
