/* A validated attention call, and the contracts of its kernels. */
#ifndef MLA_NN_ATTENTION_PROBLEM_H
#define MLA_NN_ATTENTION_PROBLEM_H

#include "nn/problem.h"

enum {
    /* The scores of one micro-panel of rows for this many keys fit in L1, and it is a multiple of
     * every microkernel's mr. It decides the bits of the result, so it is the same on every CPU. */
    KEY_BLOCK = 96,
    /* Keys and values are found and prefetched this many at a time. */
    KEY_TILE = KEY_BLOCK / 3,
    /* This many bf16 hold the 24 bits of an f32 weight. */
    WEIGHT_PARTS = 3,
    /* Up to this many rows would leave most of a micro-panel's lanes idle. */
    FEW_ROWS = 8,
    /* Every group of codes that shares a scale is a multiple of this long, but for a row's last. */
    SMALLEST_GROUP = 32,
    /* The group_shift of a cache whose rows are one group. */
    WHOLE_ROW = 11
};
_Static_assert(1 << WHOLE_ROW >= MULACC_MAX_ATTENTION_WIDTH, "no row has a second such group");

/* A tensor [batch, heads, rows, columns]. */
struct heads {
    ptrdiff_t item, head, row;
    struct line line; /* along the columns */
};

/* The keys or the values. If they are paged, an item is a page. */
struct cache {
    struct heads elements;
    struct heads scales; /* only of s8 elements; a column is a group */
    int64_t width;
    int group_shift; /* 0 if each column has a scale */
    ptrdiff_t gap;   /* the bytes between one group's elements and the next's */
    bool has_scales; /* If not, those of s8 elements are a 1 in the host's memory. */
};

static inline ptrdiff_t element_offset(const struct cache *c, int64_t column) {
    return column * c->elements.line.stride + (column >> c->group_shift) * c->gap;
}

static inline ptrdiff_t scale_offset(const struct cache *c, int64_t column) {
    return (column >> c->group_shift) * c->scales.line.stride;
}

/* The `group` query heads that share a key head are computed together: a row of work is one query
 * of one of them, and the rows go query by query. The mask, the log-sum-exp and the indices may
 * have no data. */
struct attention_problem {
    struct heads q, mask, out;
    struct heads log_sum_exp; /* a row is one element */
    struct cache k, v;
    struct line key_count, query_start, key_start; /* along the batch */
    struct heads page_table;                       /* a row is an item */
    int64_t batch, key_heads, group;
    int64_t queries, keys; /* the most that an item can have */
    int64_t pages, page_size;
    int64_t window;        /* or 0 */
    float scale, soft_cap; /* the cap may be 0 */
    bool causal, may_round_weights;
};

/* ---- The online softmax ---- */

/* Cache lines that will soon be needed. */
struct line_queue {
    const char **next, **end;
};

/* It keeps, for each row, the maximum of the scores so far, the denominator, which is the sum of
 * exp(score - maximum), and `width` accumulators of weighted values. A step takes in one more block
 * of scores. It replaces each by its weight exp(score - maximum), and rescales the denominator and
 * the accumulators to the new maximum. */
struct softmax_step {
    float *scores, *accumulators, *maximum, *denominator;
    const float *mask; /* NULL, or laid out as the scores are */
    int64_t keys, width;
    const int32_t *begin, *end; /* of the keys that each row sees */
    int32_t first_key;

    /* In softmax_many the rows lie side by side, and `pitch` elements lead from one key or
     * accumulator to the next. `begin` and `end` may be NULL if every row sees the whole block.
     * In softmax_few, rows of scores are KEY_BLOCK apart, and the rest of their state `pitch`. */
    int64_t rows, pitch;

    struct line_queue *later; /* A hint for softmax_many, which takes a line for each vector. */
};

/* What a block of the mask does to the scores. With neither bit it has no element. */
enum { MASK_SHOWS = 1, MASK_ADDS = 2 }; /* Some element is not -infinity; some is not 0. */

/* A partial result is one row's state for some of the keys. It is an array of the accumulators,
 * padded to whole vectors, followed by the maximum and the denominator. */
static inline int64_t maximum_at(int64_t width) { return round_up(width, MOST_LANES); }
static inline int64_t denominator_at(int64_t width) { return maximum_at(width) + 1; }

/* ---- Tiles of a cache ---- */

/* Where some consecutive keys, or their values, lie in one key head. Each has its own address, so
 * that kernels know nothing of pages. The last is repeated up to a multiple of four. */
struct key_tile {
    const struct cache *cache;
    struct range keys;
    const char *elements[KEY_TILE], *scales[KEY_TILE];
};

/* One of the two products for a few rows, over a tile. */
struct tile_step {
    const struct key_tile *tile;
    int64_t head; /* counted from the tile's own */
    int64_t rows;
    float *scores;            /* or weights; rows are KEY_BLOCK apart, with room for a whole tile */
    float *vectors;           /* the queries, or the accumulators */
    int64_t pitch;            /* of those, in elements */
    const char *const *later; /* A hint: a row to prefetch for each of the tile's entries. */
};

/* Whether those products can read a cache where it lies. */
static inline bool is_read_in_place(const struct cache *c) {
    const struct line *line = &c->elements.line;
    return line->stride == type_bytes(line->type) && c->group_shift &&
           (line->type == MULACC_F32 || c->width >= MOST_LANES / 2);
}

#endif
