/* What both passes do with a tile: find what it hides, read its operands, and multiply them. */
#include "nn/attention/blockwise/blockwise.h"

void mla_blockwise_clear(const struct nn_kernel *nn, struct tile to, int64_t rows,
                         int64_t columns) {
    static const double zero = 0;
    if (rows > 0 && columns > 0)
        nn->cast(&(struct tile){(char *)&zero, 0, 0, to.type}, rows, columns, &to);
}

void mla_blockwise_find_sights(struct query_block *b, struct range keys) {
    const struct attention_problem *p = b->plan->p;
    const struct sequence sequence = *b->sequence;
    const struct range queries = b->queries;
    const struct tile mask = p->mask.line.data
                                 ? tile_from(rows_of_block(b, &p->mask), 0, sequence.first_key)
                                 : (struct tile){0};
    int64_t first = INT32_MAX, end = 0;
    b->masks = false;
    for (int64_t row = 0; row < length_of(queries); row++) {
        struct range seen = intersection(keys, keys_of_query(p, &sequence, queries.begin + row));
        if (mask.data) {
            bool masks;
            seen =
                mla_attention_trim_to_mask(&p->mask.line, mask.data + row * mask.row, seen, &masks);
            b->masks |= masks;
        }
        b->begin[row] = (int32_t)seen.begin;
        b->end[row] = (int32_t)seen.end;
        first = min64(first, seen.end ? seen.begin : INT32_MAX);
        end = max64(end, seen.end);
    }
    b->any = (struct range){min64(first, end), end};
}

void mla_blockwise_read_bf16(const struct blockwise *s, struct tile from, int64_t rows,
                             const struct dense_rows *to) {
    s->nn->cast(&from, rows, to->width, &(struct tile){to->data, to->pitch, 2, MULACC_BF16});
    for (int64_t row = 0; to->width % 2 && row < rows; row++)
        memset(to->data + row * to->pitch + 2 * to->width, 0, 2);
}

void mla_blockwise_transpose(const struct blockwise *s, struct tile from, int64_t keys,
                             int64_t width, char *staging, char *to) {
    const struct tile rows = buffer_tile(s, staging, row_pitch(s, width));
    if (s->bf16_scores)
        mla_blockwise_read_bf16(s, from, keys, &(struct dense_rows){staging, width, rows.row});
    else
        s->nn->cast(&from, keys, width, &rows);
    s->base->pack_a(&(struct view){staging, rows.column, rows.row},
                    s->bf16_scores ? div_up(width, 2) : width, keys, to, tile_pitch(s));
}

void mla_blockwise_multiply_rows(const struct blockwise *s, const struct dense_rows *x,
                                 struct range rows, const char *transposed, int64_t keys,
                                 char *out) {
    const struct view a = {x->data + rows.begin * x->pitch, x->pitch,
                           s->bf16_scores ? 2 : s->base->bytes};
    multiply_panels(s->base, s->bf16_scores, length_of(rows), keys, x->width, a,
                    side_by_side(s, transposed, tile_pitch(s)), out, tile_pitch(s), false);
}

/* What is left out would only add zeros to the sums, so it changes no bit. */
struct range mla_blockwise_find_tile(const struct query_block *b, int64_t first_key,
                                     struct score_tile *tile) {
    const struct blockwise *s = b->plan;
    const struct attention_problem *p = s->p;
    const int64_t last_key = first_key + s->tile_keys - 1;
    struct range rows = {0, length_of(b->queries)};
    while (length_of(rows) &&
           (b->begin[rows.end - 1] > last_key || b->end[rows.end - 1] <= first_key))
        rows.end--;
    if (!length_of(rows))
        return rows;
    while (b->begin[rows.begin] > last_key || b->end[rows.begin] <= first_key)
        rows.begin++;
    if (s->bf16_sums) /* Two rows share a word. */
        rows.begin &= -2;
    struct range all = {0, INT32_MAX}, keys = {first_key, first_key};
    for (int64_t row = rows.begin; row < rows.end; row++) {
        all = (struct range){max64(all.begin, b->begin[row]), min64(all.end, b->end[row])};
        keys.end = max64(keys.end, b->end[row]);
    }
    keys.end = min64(keys.end, last_key + 1);
    *tile = (struct score_tile){.products = b->buffer->products,
                                .rows = length_of(rows),
                                .keys = length_of(keys),
                                .pitch = tile_pitch(s),
                                .scale = s->scale,
                                .soft_cap = s->soft_cap,
                                .mask = b->masks ? b->buffer->mask : NULL,
                                .mask_only_hides = p->mask.line.type == MULACC_U8,
                                .begin = b->begin + rows.begin,
                                .end = b->end + rows.begin,
                                .first_key = (int32_t)first_key,
                                .sees_all = covers(all, keys)};
    if (b->masks) {
        const struct tile from =
            tile_from(rows_of_block(b, &p->mask), rows.begin, b->sequence->first_key + first_key);
        const struct tile to = buffer_tile(s, b->buffer->mask, tile->pitch);
        s->nn->cast(&from, tile->rows, tile->keys, &to);
    }
    return rows;
}
