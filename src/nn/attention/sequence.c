/* Reads and checks the indices that say where the sequences of a batch lie. */
#include "nn/attention/sequence.h"

#include "base/error.h"

static struct range packed_range(const struct line *start, int64_t item, int64_t length) {
    return start->data ? (struct range){index_at(start, item), index_at(start, item + 1)}
                       : (struct range){0, length};
}

struct sequence mla_attention_sequence(const struct attention_problem *p, int64_t item) {
    const struct range queries = packed_range(&p->query_start, item, p->queries);
    const struct range keys = packed_range(&p->key_start, item, p->keys);
    return (struct sequence){item, queries.begin, length_of(queries), keys.begin,
                             p->key_count.data ? index_at(&p->key_count, item) : length_of(keys)};
}

static int64_t page_of(const struct attention_problem *p, int64_t item, int64_t entry) {
    const struct heads *table = &p->page_table;
    return load_index(table->line.data + item * table->row + entry * table->line.stride,
                      table->line.type);
}

static mulacc_status check_order(const char *name, struct range r, int64_t item) {
    if (length_of(r) < 0)
        return FAIL(MULACC_ERROR_INDEX, "%s[%lld] is %lld, after %lld; it must never decrease",
                    name, (long long)item + 1, (long long)r.end, (long long)r.begin);
    return MULACC_OK;
}

static mulacc_status check_pages(const struct attention_problem *p, const struct sequence *s) {
    const struct range keys = keys_of_sequence(p, s);
    if (!length_of(keys))
        return MULACC_OK;
    const int64_t end = div_up(keys.end, p->page_size);
    for (int64_t entry = keys.begin / p->page_size; entry < end; entry++) {
        const int64_t page = page_of(p, s->item, entry);
        if (page < 0 || page >= p->pages)
            return FAIL(MULACC_ERROR_INDEX,
                        "page_table[%lld, %lld] is %lld, which is out of range for %lld pages",
                        (long long)(p->page_table.row ? s->item : 0), (long long)entry,
                        (long long)page, (long long)p->pages);
    }
    return MULACC_OK;
}

mulacc_status mla_attention_check_sequences(const struct attention_problem *p) {
    if (!p->query_start.data && !p->key_start.data && !p->page_table.line.data)
        return MULACC_OK;
    for (int64_t item = 0; item < p->batch; item++) {
        const struct range keys = packed_range(&p->key_start, item, p->keys);
        TRY(check_order("query_start", packed_range(&p->query_start, item, p->queries), item));
        TRY(check_order("key_start", keys, item));
        const struct sequence s = mla_attention_sequence(p, item);
        if (s.keys > length_of(keys))
            return FAIL(MULACC_ERROR_INDEX,
                        "key_count is %lld for item %lld, to which key_start gives only %lld keys",
                        (long long)s.keys, (long long)item, (long long)length_of(keys));
        if (p->page_table.line.data)
            TRY(check_pages(p, &s));
    }
    return MULACC_OK;
}

static void find_rows(const struct heads *h, int64_t item, int64_t key_head, struct range rows,
                      const char **to) {
    const char *first = h->line.data + item * h->item + key_head * h->head + rows.begin * h->row;
    const ptrdiff_t stride = h->row;
    for (int64_t i = 0; i < length_of(rows); i++)
        to[i] = first + i * stride;
}

void mla_attention_find_tile(const struct attention_problem *p, const struct sequence *s,
                             const struct cache *cache, int64_t key_head, struct range keys,
                             struct key_tile *tile) {
    const int64_t count = min64(KEY_TILE, length_of(keys));
    const bool paged = p->page_table.line.data, scaled = cache->scales.line.data;
    ASSUME(count > 0 && keys.end <= s->keys);
    tile->cache = cache;
    tile->keys = (struct range){keys.begin, keys.begin + count};
    int64_t entry = paged ? keys.begin / p->page_size : 0;
    int64_t row = s->first_key + keys.begin - entry * p->page_size;
    for (int64_t found = 0; found < count; entry++, row = 0) {
        const int64_t item = paged ? page_of(p, s->item, entry) : s->item;
        const struct range rows = {row, min64(row + count - found, p->page_size)};
        find_rows(&cache->elements, item, key_head, rows, tile->elements + found);
        if (scaled)
            find_rows(&cache->scales, item, key_head, rows, tile->scales + found);
        found += length_of(rows);
    }
    for (int64_t i = count; i % 4; i++) {
        tile->elements[i] = tile->elements[count - 1];
        tile->scales[i] = scaled ? tile->scales[count - 1] : NULL;
    }
}
