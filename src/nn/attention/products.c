/* The two products of attention for many rows, and the layouts of their operands.
 *
 * A bf16 microkernel multiplies words that hold two steps each. Its operands are copied and never
 * converted, so the scale waits for the scores, and the only new rounding is that of the weights.
 * Unless the caller allows that, a matrix unit multiplies by three parts of them in turn. */
#include "nn/attention/products.h"

enum { BF16_BYTES = 2 };

/* Copies a row, and fills its last word with a zero. */
static void copy_bf16(const char *from, ptrdiff_t stride, int64_t width, float *row) {
    char *to = (char *)row;
    if (stride == BF16_BYTES)
        memcpy(to, from, width * BF16_BYTES);
    else
        for (int64_t i = 0; i < width; i++)
            memcpy(to + i * BF16_BYTES, from + i * stride, BF16_BYTES);
    memset(to + width * BF16_BYTES, 0, BF16_BYTES);
}

static int64_t rows_from(const struct task *t, int64_t row) {
    return min64(t->plan->gemm->nr, t->rows - row);
}

void mla_attention_pack_queries(const struct task *t) {
    const struct attention_problem *p = t->p;
    const struct attention_buffers *b = &t->buffer;
    const int64_t nr = t->plan->gemm->nr, width = p->k.width, pitch = pitch_of(width);
    const struct view transposed = view_transposed(dense(b->staging, pitch));
    for (int64_t row = 0; row < t->rows; row += nr) {
        const int64_t rows = rows_from(t, row);
        if (t->plan->bf16)
            for (int64_t i = 0; i < rows; i++)
                copy_bf16(row_at(t, &p->q, place_of(t, row + i)), p->q.line.stride, width,
                          b->staging + i * pitch);
        else
            mla_attention_read_queries(t, row, rows, b->staging);
        t->plan->gemm->pack_b(&transposed, t->plan->bf16 ? div_up(width, 2) : width, rows,
                              (char *)(b->queries + row * width), nr * F32_BYTES, 0);
    }
}

/* Gives keys or values as rows of bf16 or f32. They are copied into `buffer`, unless they are dense
 * f32 that one micro-panel reads once, which would not repay a copy. */
static struct view read_rows(const struct task *t, const struct cache *cache, struct range keys,
                             bool as_bf16, float *buffer) {
    const struct heads *h = &cache->elements;
    const int64_t pitch = pitch_of(cache->width);
    const bool in_place = t->rows <= t->plan->gemm->nr && !t->p->page_table.line.data &&
                          h->line.type == MULACC_F32 && h->line.stride == F32_BYTES;
    for (int64_t first = keys.begin; first < keys.end; first += KEY_TILE) {
        struct key_tile tile;
        mla_attention_find_tile(t->p, &t->sequence, cache, t->key_head,
                                (struct range){first, keys.end}, &tile);
        if (in_place)
            return (struct view){(char *)tile.elements[0], h->row, F32_BYTES};
        float *to = buffer + (first - keys.begin) * pitch;
        if (as_bf16)
            for (int64_t i = 0; i < length_of(tile.keys); i++)
                copy_bf16(tile.elements[i], h->line.stride, cache->width, to + i * pitch);
        else
            t->kernel->read_tile(&tile, 0, NULL, to, pitch);
    }
    return (struct view){(char *)buffer, pitch * F32_BYTES, as_bf16 ? BF16_BYTES : F32_BYTES};
}

/* Adds the cache lines of a row to the queue, if it has room. */
static void enqueue(const struct task *t, const char *row, ptrdiff_t bytes,
                    struct line_queue *queue) {
    if (queue->end - t->buffer.later + bytes / CACHE_LINE < MOST_PREFETCHES)
        for (ptrdiff_t at = 0; at < bytes; at += CACHE_LINE)
            *queue->end++ = row + at;
}

struct line_queue mla_attention_lines_of_keys(const struct task *t, struct range keys) {
    struct line_queue queue = {t->buffer.later, t->buffer.later};
    const struct cache *const caches[] = {&t->p->k, &t->p->v};
    for (int i = 0; i < COUNT(caches); i++) {
        const ptrdiff_t bytes = element_offset(caches[i], caches[i]->width - 1) + 1;
        for (int64_t first = keys.begin; first < keys.end && is_read_in_place(caches[i]);
             first += KEY_TILE) {
            struct key_tile tile;
            mla_attention_find_tile(t->p, &t->sequence, caches[i], t->key_head,
                                    (struct range){first, keys.end}, &tile);
            for (int64_t key = 0; key < length_of(tile.keys); key++)
                enqueue(t, tile.elements[key], bytes, &queue);
        }
    }
    return queue;
}

struct line_queue mla_attention_lines_of_output(const struct task *t) {
    const struct heads *out = &t->p->out;
    struct line_queue queue = {t->buffer.later, t->buffer.later};
    struct place at = place_of(t, 0);
    for (int64_t row = 0; row < t->rows && out->line.stride == type_bytes(out->line.type);
         row++, at = place_after(t, at))
        enqueue(t, row_at(t, out, at), t->p->v.width * out->line.stride, &queue);
    return queue;
}

void mla_attention_read_block(const struct task *t, struct key_block *block) {
    const struct attention_buffers *b = &t->buffer;
    ASSUME(length_of(block->keys) > 0 && length_of(block->keys) <= KEY_BLOCK);
    block->k = read_rows(t, &t->p->k, block->keys, t->plan->bf16, b->keys);
    block->v = read_rows(t, &t->p->v, block->keys, weighs_in_bf16(t), b->values);
    if (!weighs_in_bf16(t))
        return;
    /* The steps of the second product are keys, and those of a word must be adjacent. */
    const struct operand_block values = {.codes = view_transposed(block->v), .type = MULACC_BF16};
    t->plan->gemm->convert_a(&values, t->p->v.width, length_of(block->keys),
                             &(struct row_form){.type = ROW_BF16, .k_unit = 2}, b->columns,
                             COLUMN_BYTES);
    block->v = (struct view){b->columns, BF16_BYTES, COLUMN_BYTES};
}

/* Computes out = a b, or with `adds` out += a b, where b and `out` are micro-panels. */
static void multiply(const struct task *t, bool in_bf16, int64_t m, int64_t n, int64_t k,
                     struct view a, const float *b, float *out, bool adds) {
    const ptrdiff_t step = (ptrdiff_t)t->plan->gemm->nr * F32_BYTES;
    multiply_panels(t->plan->gemm, in_bf16 ? t->plan->bf16 : NULL, m, n, k, a,
                    (struct panels){b, step, step}, out, step, adds);
}

void mla_attention_score(const struct task *t, const struct key_block *block, struct range keys,
                         int64_t row) {
    const struct attention_problem *p = t->p;
    const struct attention_buffers *b = &t->buffer;
    const int64_t rows = rows_from(t, row);
    multiply(t, t->plan->bf16, length_of(keys), rows, p->k.width,
             view_at(block->k, keys.begin - block->keys.begin, 0), b->queries + row * p->k.width,
             b->scores, false);
    if (t->plan->bf16 || p->soft_cap != 0)
        t->kernel->scale_scores(
            b->scores, length_of(keys), rows, t->plan->gemm->nr,
            (t->plan->bf16 ? p->scale : 1) / (p->soft_cap != 0 ? p->soft_cap : 1), p->soft_cap);
}

void mla_attention_weigh(const struct task *t, const struct key_block *block, struct range keys,
                         int64_t row) {
    const struct attention_buffers *b = &t->buffer;
    const int64_t rows = rows_from(t, row), width = t->p->v.width;
    const int64_t nr = t->plan->gemm->nr;
    const int parts = weighs_in_bf16(t) ? t->plan->weight_parts : 0;
    const struct view values =
        view_transposed(view_at(block->v, keys.begin - block->keys.begin, 0));
    if (parts == 1)
        t->kernel->round_weights(b->scores, length_of(keys), rows, nr);
    else if (parts)
        t->kernel->split_weights(b->scores, length_of(keys), rows, nr, b->lesser_parts);
    for (int part = 0; part < max64(1, parts); part++)
        multiply(t, parts, width, rows, length_of(keys), values,
                 part ? b->lesser_parts + (part - 1) * nr * KEY_BLOCK / 2 : b->scores,
                 b->accumulators + row * width, true);
}
