/* Attention's gradient. For each tile it computes the weights P again, and then
 *
 *     dP = dy V^T      dS = scale P (dP - mean slope)
 *     dV^T += dy^T P   dK^T += Q^T dS   dQ += dS K
 *
 * A cell is a band of a key head's queries and a chunk of its keys. A query's sums take the tiles
 * from the first key on, and a key's take them from the last query back, wherever the cells are
 * cut. So the cuts may follow the caches and the thread count. Threads that share a head take its
 * cells a diagonal at a time, and with that order the first diagonals hold all that a causal mask
 * shows.
 *
 * The last three products would spread a NaN or an infinity through the zeros of what is hidden. So
 * they get zeros for such a row or key, and the NaN enters through the weights, which know what
 * is hidden. */
#include "nn/attention/blockwise/blockwise.h"
#include "nn/attention/log_sum_exp.h"
#include "runtime/sharing.h"

/* The rounding of a greater log-sum-exp would show in every weight of its query, whose maximum and
 * denominator are therefore found again. Masks that hide with a large finite number give those. */
enum { GREATEST_TRUSTED = 256 };

struct cell {
    const struct blockwise *plan;
    struct blockwise_buffers buffer;
    struct sequence sequence;
    int64_t key_head;
    char *sums;
    struct head_sums layout;
    struct range keys;
    bool starts_queries, ends_queries; /* whether the chunk is the first, and the last */
};

/* A tile of the cell's keys as it is packed, and its transposed sums. */
struct packed_keys {
    char *k_transposed, *v_transposed, *k_panels, *dk, *dv;
};

static struct packed_keys packed_keys_at(const struct cell *c, int64_t first_key) {
    const struct blockwise *s = c->plan;
    const int64_t k_bytes = s->p->k.width * tile_pitch(s), v_bytes = s->p->v.width * tile_pitch(s);
    const int64_t tile = (first_key - c->keys.begin) / s->tile_keys;
    char *packed = c->buffer.chunk + tile * packed_tile_bytes(s);
    char *sums = c->sums + c->layout.dk_and_dv +
                 (s->chunks ? first_key / s->tile_keys : tile) * (k_bytes + v_bytes);
    return (struct packed_keys){packed, packed + k_bytes, packed + k_bytes + v_bytes, sums,
                                sums + k_bytes};
}

static struct tile rows_of_keys(const struct cell *c, const struct heads *h, int64_t key) {
    return rows_of(h, c->sequence.item, c->key_head, c->sequence.first_key + key);
}

/* Puts zeros in the rows that are not finite, and returns a bit for each of those. */
static uint64_t clear_spoiled(const struct blockwise *s, const struct dense_rows *x, int64_t rows) {
    const uint64_t spoiled = s->kernel->find_spoiled(x, rows);
    for (uint64_t rest = spoiled; rest; rest &= rest - 1)
        memset(x->data + __builtin_ctzll(rest) * x->pitch, 0, x->pitch);
    return spoiled;
}

static struct panels panels_of_keys(const struct blockwise *s, const char *data) {
    const ptrdiff_t step = (ptrdiff_t)s->base->nr * s->base->bytes;
    return (struct panels){data, step, s->tile_keys * step};
}

static void pack_keys(const struct cell *c, int64_t first) {
    const struct blockwise *s = c->plan;
    const struct attention_problem *p = s->p;
    const struct packed_keys to = packed_keys_at(c, first);
    const struct tile k = rows_of_keys(c, &p->k.elements, first);
    const struct dense_rows staged = {c->buffer.staging, p->k.width, row_pitch(s, p->k.width)};
    const struct tile rows = buffer_tile(s, staged.data, staged.pitch);
    const struct panels panels = panels_of_keys(s, to.k_panels);
    const int64_t keys = min64(s->tile_keys, c->keys.end - first), nr = s->base->nr;
    mla_blockwise_transpose(s, rows_of_keys(c, &p->v.elements, first), keys, p->v.width,
                            staged.data, to.v_transposed);
    mla_blockwise_transpose(s, k, keys, p->k.width, staged.data, to.k_transposed);
    if (s->bf16_scores)
        s->nn->cast(&k, keys, p->k.width, &rows);
    clear_spoiled(s, &staged, keys);
    s->base->pack_b(&(struct view){rows.data, rows.row, rows.column}, keys, p->k.width, to.k_panels,
                    panels.step, panels.apart);
    for (int64_t j = 0; s->bf16_sums && j < p->k.width; j += nr)
        s->nn->round_weights((float *)(to.k_panels + j / nr * panels.apart), keys,
                             min64(nr, p->k.width - j), nr);
}

static void write_transposed(const struct cell *c, char *sums, int64_t keys, int64_t width,
                             struct tile to) {
    const struct blockwise *s = c->plan;
    const struct tile rows = buffer_tile(s, c->buffer.staging, row_pitch(s, width));
    s->base->pack_a(&(struct view){sums, rows.column, tile_pitch(s)}, keys, width, rows.data,
                    rows.row);
    s->nn->cast(&rows, keys, width, &to);
}

/* Reads the block's rows of q or dy in each form that a product takes. Returns a bit for each row
 * that is not finite. */
static uint64_t read_rows(const struct query_block *b, const struct heads *h,
                          const struct dense_rows *to, const struct dense_rows *to_bf16,
                          char *columns) {
    const struct blockwise *s = b->plan;
    const int64_t rows = length_of(b->queries);
    const struct tile from = rows_of_block(b, h), copy = buffer_tile(s, to->data, to->pitch);
    s->nn->cast(&from, rows, to->width, &copy);
    const uint64_t spoiled = clear_spoiled(s, to, rows);
    if (s->bf16_scores)
        mla_blockwise_read_bf16(s, spoiled ? copy : from, rows, to_bf16);
    if (s->bf16_sums)
        s->base->convert_a(&(struct operand_block){.codes = {to_bf16->data, 2, to_bf16->pitch},
                                                   .type = MULACC_BF16},
                           to->width, rows, &(struct row_form){.type = ROW_BF16, .k_unit = 2},
                           columns, QUERY_COLUMN_BYTES);
    return spoiled;
}

static uint64_t read_block(const struct query_block *b) {
    const struct blockwise_buffers *to = b->buffer;
    return read_rows(b, &b->plan->p->q, &to->q, &to->q_bf16, to->q_columns) |
           read_rows(b, &b->plan->g->dy, &to->dy, &to->dy_bf16, to->dy_columns);
}

/* Reads a block, and finds the states of its queries. */
static void start_block(struct query_block *b, struct query_state *state) {
    const struct blockwise *s = b->plan;
    const struct attention_problem *p = s->p;
    const int64_t rows = length_of(b->queries);
    const uint64_t spoiled = read_block(b);
    struct query_state found[TILE_QUERIES];
    bool has_found = false;
    /* Attention sums the scores of few rows in another order, so its log-sum-exp would be off by a
     * rounding of the largest. */
    const bool is_usable = p->log_sum_exp.line.data && p->group * b->sequence->queries > FEW_ROWS;
    const struct tile sums = is_usable ? rows_of_block(b, &p->log_sum_exp) : (struct tile){0};
    for (int64_t row = 0; row < rows; row++) {
        const double given = sums.data ? load_log_sum_exp(p, sums.data + row * sums.row) : INFINITY;
        state[row] = (struct query_state){given, 1, 0};
        if (UNLIKELY(isgreater(fabs(given), GREATEST_TRUSTED) && given != -INFINITY)) {
            if (!has_found)
                mla_blockwise_softmax(b, found);
            has_found = true;
            state[row] = found[row];
        }
        if (state[row].maximum == -INFINITY || state[row].denominator == 0)
            state[row] = (struct query_state){0, INFINITY, 0}; /* It has no weights. */
        if (spoiled >> row & 1)
            state[row].maximum = NAN;
    }
    const struct dense_rows results = {b->buffer->staging, p->v.width, b->buffer->dy.pitch};
    const struct tile out = rows_of_block(b, &p->out),
                      copy = buffer_tile(s, results.data, results.pitch);
    s->nn->cast(&out, rows, p->v.width, &copy);
    s->kernel->find_mean_slopes(&results, &b->buffer->dy, rows, state);
}

/* Adds to a tile's transposed sums the product of x^T, for some rows of q or dy, and `tile`. */
static void add_to_keys(const struct blockwise *s, const struct dense_rows *x, char *columns,
                        struct range rows, char *tile, int64_t keys, char *sums) {
    struct view a = {x->data + rows.begin * x->pitch, s->base->bytes, x->pitch};
    if (s->bf16_sums) {
        a = (struct view){columns + 2 * rows.begin, QUERY_COLUMN_BYTES, 2};
        s->nn->round_weights((float *)tile, length_of(rows), keys, s->tile_keys);
    }
    multiply_panels(s->base, s->bf16_sums, x->width, keys, length_of(rows), a,
                    side_by_side(s, tile, tile_pitch(s)), sums, tile_pitch(s), true);
}

/* Adds to the sums of some queries the product of the tile's slopes and its keys. */
static void add_to_queries(const struct query_block *b, const struct score_tile *tile,
                           const char *k_panels, struct tile dq) {
    const struct blockwise *s = b->plan;
    struct view a = {b->buffer->slopes, tile->pitch, s->base->bytes};
    if (s->bf16_sums) {
        const struct tile slopes = buffer_tile(s, a.data, a.row);
        a = (struct view){b->buffer->slopes_bf16, tile->pitch / 2, 2};
        s->nn->cast(&slopes, tile->rows, round_up(tile->keys, 2),
                    &(struct tile){a.data, a.row, a.column, MULACC_BF16});
    }
    multiply_panels(s->base, s->bf16_sums, tile->rows, s->p->k.width, tile->keys, a,
                    panels_of_keys(s, k_panels), dq.data, dq.row, true);
}

static void differentiate_tile(const struct cell *c, const struct query_block *b, int64_t first_key,
                               const struct query_state *state, struct tile dq) {
    const struct blockwise *s = c->plan;
    const struct blockwise_buffers *buffer = &c->buffer;
    struct score_tile tile;
    const struct range rows = mla_blockwise_find_tile(b, first_key, &tile);
    if (!length_of(rows))
        return;
    const struct packed_keys packed = packed_keys_at(c, first_key);
    char *dmask = s->g->dmask.line.data ? buffer->mask : NULL;
    mla_blockwise_multiply_rows(s, s->bf16_scores ? &buffer->q_bf16 : &buffer->q, rows,
                                packed.k_transposed, tile.keys, tile.products);
    mla_blockwise_multiply_rows(s, s->bf16_scores ? &buffer->dy_bf16 : &buffer->dy, rows,
                                packed.v_transposed, tile.keys, buffer->slopes);
    s->kernel->differentiate(&tile, state + rows.begin, buffer->slopes, dmask);
    if (dmask) {
        const struct tile from = buffer_tile(s, dmask, tile.pitch);
        const struct tile to = tile_from(rows_of_block(b, &s->g->dmask), rows.begin,
                                         c->sequence.first_key + first_key);
        s->nn->cast(&from, tile.rows, tile.keys, &to);
    }
    add_to_keys(s, &buffer->dy, buffer->dy_columns, rows, tile.products, tile.keys, packed.dv);
    add_to_queries(b, &tile, packed.k_panels, tile_from(dq, rows.begin, 0));
    add_to_keys(s, &buffer->q, buffer->q_columns, rows, buffer->slopes, tile.keys, packed.dk);
}

/* Takes a block through the cell's keys, which are packed when a block first sees one. */
static void differentiate_block(const struct cell *c, struct query_block *b, bool *has_packed) {
    const struct blockwise *s = c->plan;
    const struct attention_problem *p = s->p;
    const int64_t rows = length_of(b->queries);
    const int64_t row =
        c->layout.keeps_queries ? b->head % p->group * c->sequence.queries + b->queries.begin : 0;
    const ptrdiff_t pitch = round_up(p->k.width * s->base->bytes, CACHE_LINE);
    const struct tile dq = buffer_tile(s, c->sums + c->layout.dq + row * pitch, pitch);
    struct query_state *state = (struct query_state *)c->sums + row;
    if (c->starts_queries) {
        start_block(b, state);
        memset(dq.data, 0, rows * pitch);
    }
    mla_blockwise_find_sights(b, c->keys);
    if (length_of(b->any)) {
        for (int64_t first = c->keys.begin; !*has_packed && first < c->keys.end;
             first += s->tile_keys)
            pack_keys(c, first);
        *has_packed = true;
        if (!c->starts_queries)
            read_block(b);
    }
    for (int64_t first = b->any.begin / s->tile_keys * s->tile_keys; first < b->any.end;
         first += s->tile_keys)
        differentiate_tile(c, b, first, state, dq);
    if (c->ends_queries) {
        const struct tile to = rows_of_block(b, &s->g->dq);
        s->nn->cast(&dq, rows, p->k.width, &to);
    }
}

/* The keys that the item has but does not use. */
static void clear_unused_keys(const struct cell *c) {
    const struct blockwise *s = c->plan;
    const struct attention_problem *p = s->p;
    const int64_t used = c->sequence.keys;
    const int64_t all = p->key_start.data
                            ? index_at(&p->key_start, c->sequence.item + 1) - c->sequence.first_key
                            : p->keys;
    if (used == all)
        return;
    mla_blockwise_clear(s->nn, rows_of_keys(c, &s->g->dk, used), all - used, p->k.width);
    mla_blockwise_clear(s->nn, rows_of_keys(c, &s->g->dv, used), all - used, p->v.width);
}

/* The bands count from the last query. */
static void run_cell(struct cell *c, int64_t band, int64_t bands, int64_t chunk, int64_t chunks) {
    const struct blockwise *s = c->plan;
    const struct attention_problem *p = s->p;
    const struct range all_keys = {0, c->sequence.keys};
    const struct range blocks =
        even_share(div_up(c->sequence.queries, TILE_QUERIES), 1, bands - 1 - band, bands);
    c->keys = intersection(all_keys, even_share(all_keys.end, s->tile_keys, chunk, chunks));
    c->starts_queries = !chunk;
    c->ends_queries = chunk == chunks - 1;
    for (int64_t first = c->keys.begin; !band && first < c->keys.end; first += s->tile_keys)
        memset(packed_keys_at(c, first).dk, 0, (p->k.width + p->v.width) * tile_pitch(s));

    struct query_block b = {.plan = s, .buffer = &c->buffer, .sequence = &c->sequence};
    bool has_packed = false;
    for (int64_t block = blocks.end - 1; block >= blocks.begin; block--) {
        b.queries = (struct range){block * TILE_QUERIES,
                                   min64(c->sequence.queries, (block + 1) * TILE_QUERIES)};
        for (b.head = c->key_head * p->group; b.head < (c->key_head + 1) * p->group; b.head++)
            differentiate_block(c, &b, &has_packed);
    }

    if (band < bands - 1)
        return;
    for (int64_t first = c->keys.begin; first < c->keys.end; first += s->tile_keys) {
        const struct packed_keys sums = packed_keys_at(c, first);
        const int64_t keys = min64(s->tile_keys, c->keys.end - first);
        write_transposed(c, sums.dk, keys, p->k.width, rows_of_keys(c, &s->g->dk, first));
        write_transposed(c, sums.dv, keys, p->v.width, rows_of_keys(c, &s->g->dv, first));
    }
    if (c->ends_queries)
        clear_unused_keys(c);
}

/* `head` counts the key heads of all the items. */
static void start_cell(const struct blockwise *s, int64_t head, void *memory, struct cell *c) {
    c->plan = s;
    mla_blockwise_buffers(s, memory, &c->buffer);
    c->sequence = mla_attention_sequence(s->p, head / s->p->key_heads);
    c->key_head = head % s->p->key_heads;
    c->layout = mla_blockwise_head_sums(s);
    c->sums = s->chunks ? s->scratch.shared + head * c->layout.bytes : c->buffer.sums;
}

static void run_head(const void *argument, int64_t head, void *memory) {
    const struct blockwise *s = argument;
    struct cell c;
    start_cell(s, head, memory, &c);
    const int64_t chunks = max64(1, div_up(c.sequence.keys, s->chunk_tiles * s->tile_keys));
    for (int64_t chunk = 0; chunk < chunks; chunk++)
        run_cell(&c, 0, 1, chunk, chunks);
}

/* The cells whose band and chunk add up to its number. */
struct diagonal {
    const struct blockwise *plan;
    int64_t number;
    struct range bands;
};

static void run_on_diagonal(const void *argument, int64_t task, void *memory) {
    const struct diagonal *d = argument;
    const int64_t band = d->bands.begin + task % length_of(d->bands);
    struct cell c;
    start_cell(d->plan, task / length_of(d->bands), memory, &c);
    run_cell(&c, band, d->plan->bands, d->number - band, d->plan->chunks);
}

void mla_blockwise_gradient(const struct blockwise *s) {
    const int64_t heads = s->p->batch * s->p->key_heads;
    if (!s->chunks)
        mla_parallel(&s->scratch, heads, run_head, s);
    for (int64_t i = 0; i < s->bands + s->chunks - 1; i++) {
        const struct diagonal d = {s, i, {max64(0, i - s->chunks + 1), min64(s->bands, i + 1)}};
        mla_parallel(&s->scratch, heads * length_of(d.bands), run_on_diagonal, &d);
    }
}
