/* The blockwise method goes through the scores of a head a tile at a time, with the queries as a
 * tile's rows and the keys as its lanes. It computes attention's gradient, and attention itself in
 * f64. Its products are the matrix product's microkernels, and all the rest is untyped. */
#ifndef MLA_NN_ATTENTION_BLOCKWISE_BLOCKWISE_H
#define MLA_NN_ATTENTION_BLOCKWISE_BLOCKWISE_H

#include "nn/attention/blockwise/kernel.h"
#include "nn/attention/multiply.h"
#include "nn/attention/sequence.h"
#include "nn/call.h"

enum {
    /* The most queries and keys of a tile. They cut the sums, and so are the same on every CPU. A
     * tile's two buffers and an operand fit in L1 together, and little of one that a causal mask
     * crosses is wasted. */
    TILE_QUERIES = 48,
    TILE_KEYS = 64,
    /* The bytes of a block's bf16 elements in one column. */
    QUERY_COLUMN_BYTES = 2 * CACHE_LINE
};

/* The operands that only the gradient has. `dmask` may have no data. */
struct gradients {
    struct heads dy, dq, dk, dv, dmask;
};

struct blockwise {
    const struct attention_problem *p;
    const struct gradients *g; /* NULL for attention itself */
    double scale, soft_cap;

    const struct nn_kernel *nn;
    const struct blockwise_kernel *kernel;
    const struct gemm_kernel *base;
    /* NULL, or the kernel of the products that sum over the width; and of the other three. */
    const struct gemm_kernel *bf16_scores, *bf16_sums;
    int64_t tile_keys;
    struct scratch scratch;

    /* The gradient packs a chunk of this many tiles of keys, and takes the queries through it. */
    int64_t chunk_tiles;
    /* With 0 a task is a whole key head of an item. Otherwise the threads share each, and it has
     * this many chunks, and this many bands of queries. */
    int64_t chunks, bands;
};

/* A thread's scratch. */
struct blockwise_buffers {
    /* Of a block of queries. Attention itself keeps its accumulators in `dy`. */
    struct dense_rows q, dy;
    struct dense_rows q_bf16, dy_bf16;
    char *q_columns, *dy_columns; /* those, transposed */

    char *products, *slopes, *mask, *slopes_bf16; /* of a tile */
    char *staging;                                /* rows on their way into or out of panels */
    char *lone_keys;                              /* a tile of them, transposed */
    char *chunk;                                  /* the packed keys and values */
    char *sums;                                   /* a head's, unless the threads share it */
};

/* Up to TILE_QUERIES queries of one head, and which of some keys they see. */
struct query_block {
    const struct blockwise *plan;
    const struct blockwise_buffers *buffer;
    const struct sequence *sequence;
    int64_t head;
    struct range queries;

    int32_t begin[TILE_QUERIES], end[TILE_QUERIES];
    struct range any; /* the hull of those */
    bool masks;       /* whether the mask does more than limit each query to its range */
};

/* The sums of one key head of an item, as offsets; its queries' states come first. Those of a tile
 * of keys are transposed. Unless they have to outlast a chunk, the queries' are for one block, and
 * the keys' for one chunk. */
struct head_sums {
    int64_t dq, dk_and_dv, bytes;
    bool keeps_queries;
};

static inline ptrdiff_t row_pitch(const struct blockwise *s, int64_t width) {
    return odd_lines(width * s->base->bytes);
}

static inline ptrdiff_t tile_pitch(const struct blockwise *s) {
    return s->tile_keys * s->base->bytes;
}

/* Of a tile in a chunk: its transposed keys, its transposed values, and its keys as panels. */
static inline int64_t packed_tile_bytes(const struct blockwise *s) {
    const int64_t width = s->p->k.width;
    return (width + s->p->v.width + round_up(width, s->base->nr)) * tile_pitch(s);
}

/* Panels that lie side by side, as the rows of one matrix. */
static inline struct panels side_by_side(const struct blockwise *s, const void *data,
                                         ptrdiff_t pitch) {
    return (struct panels){data, pitch, (ptrdiff_t)s->base->nr * s->base->bytes};
}

/* The rows of a tensor from number `row` on, in one head of an item. */
static inline struct tile rows_of(const struct heads *h, int64_t item, int64_t head, int64_t row) {
    return (struct tile){h->line.data + item * h->item + head * h->head + row * h->row, h->row,
                         h->line.stride, h->line.type};
}

static inline struct tile rows_of_block(const struct query_block *b, const struct heads *h) {
    return rows_of(h, b->sequence->item, b->head, b->sequence->first_query + b->queries.begin);
}

static inline struct tile buffer_tile(const struct blockwise *s, void *data, ptrdiff_t pitch) {
    return (struct tile){data, pitch, s->base->bytes, s->kernel->type};
}

/* ---- plan.c ---- */

/* Completes a plan that has its problem, gradients, scale and cap. `out` is not empty. */
void mla_blockwise_plan(const struct nn_call *call, struct blockwise *s);

/* Places the buffers in `memory`, which may be NULL, and returns the bytes that they take. */
int64_t mla_blockwise_buffers(const struct blockwise *s, char *memory, struct blockwise_buffers *b);

struct head_sums mla_blockwise_head_sums(const struct blockwise *s);

/* ---- tiles.c ---- */

/* Writes zeros to a tile, which may be empty. */
void mla_blockwise_clear(const struct nn_kernel *nn, struct tile to, int64_t rows, int64_t columns);

/* Finds which of `keys` each of the block's queries sees. */
void mla_blockwise_find_sights(struct query_block *b, struct range keys);

/* Copies rows into a buffer of bf16, whose last word each may end with a zero. */
void mla_blockwise_read_bf16(const struct blockwise *s, struct tile from, int64_t rows,
                             const struct dense_rows *to);

/* Transposes up to a tile of keys or values into the panels of a product over the width. Unless
 * that is in bf16, they are left in `staging` too. */
void mla_blockwise_transpose(const struct blockwise *s, struct tile from, int64_t keys,
                             int64_t width, char *staging, char *to);

/* Multiplies `rows` of a block's q or dy by some keys or values that have been transposed. */
void mla_blockwise_multiply_rows(const struct blockwise *s, const struct dense_rows *x,
                                 struct range rows, const char *transposed, int64_t keys,
                                 char *out);

/* Describes the tile that starts at `first_key`, without the rows at either end and the keys at its
 * end that are hidden, and reads its mask. Returns the block's rows that are left, if any. */
struct range mla_blockwise_find_tile(const struct query_block *b, int64_t first_key,
                                     struct score_tile *tile);

/* ---- attend.c ---- */

/* Takes a block, whose q has been read, through all its keys with an online softmax. It sets the
 * maxima and the denominators, and for attention itself the accumulators. */
void mla_blockwise_softmax(struct query_block *b, struct query_state *state);

/* These run a plan whose scratch has been acquired. They write nothing for the queries and the
 * keys of no item. The second is in gradient.c, and leaves alone what is hidden of `dmask`. */
void mla_blockwise_attention(const struct blockwise *s);
void mla_blockwise_gradient(const struct blockwise *s);

#endif
