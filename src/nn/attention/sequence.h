/* Which queries and keys an item of the batch has, which keys its queries see, and where those lie.
 * All of that is read from the caller's indices at each run. */
#ifndef MLA_NN_ATTENTION_SEQUENCE_H
#define MLA_NN_ATTENTION_SEQUENCE_H

#include "base/indices.h"
#include "nn/attention/problem.h"

/* The functions below count queries and keys from the sequence's first. */
struct sequence {
    int64_t item;
    int64_t first_query, queries;
    int64_t first_key, keys; /* those in use */
};

static inline int64_t index_at(const struct line *line, int64_t i) {
    return load_index(line->data + i * line->stride, line->type);
}

static inline int64_t length_of(struct range r) { return r.end - r.begin; }

/* An empty result is {0, 0}. */
static inline struct range intersection(struct range a, struct range b) {
    const struct range both = {max64(a.begin, b.begin), min64(a.end, b.end)};
    return length_of(both) > 0 ? both : (struct range){0, 0};
}

/* The shortest range that holds both. */
static inline struct range hull(struct range a, struct range b) {
    if (!length_of(a) || !length_of(b))
        return length_of(a) ? a : b;
    return (struct range){min64(a.begin, b.begin), max64(a.end, b.end)};
}

static inline bool covers(struct range whole, struct range part) {
    return whole.begin <= part.begin && part.end <= whole.end;
}

/* What `causal` and the window let a query see. The last query has the place of the last key. */
static inline struct range keys_of_query(const struct attention_problem *p,
                                         const struct sequence *s, int64_t query) {
    const int64_t place = s->keys - s->queries + query;
    const struct range near = {p->window ? place - p->window + 1 : 0, p->causal ? place + 1
                                                                      : p->window
                                                                          ? place + p->window
                                                                          : s->keys};
    return intersection(near, (struct range){0, s->keys});
}

/* The same for all its queries together. No other key, and no other page's entry, may be read. */
static inline struct range keys_of_sequence(const struct attention_problem *p,
                                            const struct sequence *s) {
    if (!s->queries)
        return (struct range){0, 0};
    return (struct range){p->window ? max64(0, s->keys - s->queries - p->window + 1) : 0, s->keys};
}

struct sequence mla_attention_sequence(const struct attention_problem *p, int64_t item);

/* Checks that the starts and counts agree, and that each page that may be read exists. Each start
 * and count is known to be within its tensor. */
mulacc_status mla_attention_check_sequences(const struct attention_problem *p);

/* Finds the first KEY_TILE of some keys, or all of them if they are fewer. */
void mla_attention_find_tile(const struct attention_problem *p, const struct sequence *s,
                             const struct cache *cache, int64_t key_head, struct range keys,
                             struct key_tile *tile);

/* Drops from both ends of `keys` those that a row of the mask hides; `row` is its element for key
 * 0. Unless `adds` is NULL, it is cleared if the mask is sure to leave the other scores as they
 * are, and else set. */
struct range mla_attention_trim_to_mask(const struct line *mask, const char *row, struct range keys,
                                        bool *adds);

#endif
