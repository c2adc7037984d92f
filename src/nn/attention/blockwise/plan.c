/* Chooses the blockwise method's kernels, shares it among threads, and lays out its scratch. */
#include "nn/attention/blockwise/blockwise.h"
#include "runtime/sharing.h"

/* These are estimates. None of them decides a bit. */
enum {
    /* The multiply-adds of a core in a nanosecond, for sizing the team. */
    PRODUCTS_A_NS = 64,
    /* A chunk and its sums may take one part in this many of L2. */
    L2_SHARE = 2,
    /* Threads share heads if whole ones would leave them idle for more than one part in this many.
     */
    IDLE_SHARE = 6,
    /* They then have this many tasks each on the longest diagonal. */
    TASKS_ON_A_DIAGONAL = 6,
    /* Each band packs a chunk again, which costs about as much as 8 rows. */
    LEAST_BAND_ROWS = 2 * TILE_QUERIES
};

static char *take(char *memory, int64_t *used, int64_t bytes) {
    char *start = memory ? memory + *used : NULL;
    *used += round_up(bytes, CACHE_LINE);
    return start;
}

static struct dense_rows take_rows(char *memory, int64_t *used, int64_t width, int64_t bytes) {
    const ptrdiff_t pitch = odd_lines(width * bytes);
    return (struct dense_rows){take(memory, used, TILE_QUERIES * pitch), width, pitch};
}

int64_t mla_blockwise_buffers(const struct blockwise *s, char *memory,
                              struct blockwise_buffers *b) {
    const int64_t width = s->p->k.width, value_width = s->p->v.width;
    const int64_t tile = TILE_QUERIES * tile_pitch(s);
    int64_t used = 0;
    *b = (struct blockwise_buffers){0};
    b->q = take_rows(memory, &used, width, s->base->bytes);
    b->dy = take_rows(memory, &used, value_width, s->base->bytes);
    b->products = take(memory, &used, tile);
    b->mask = take(memory, &used, tile);
    b->staging = take(memory, &used, TILE_KEYS * row_pitch(s, max64(width, value_width)));
    b->lone_keys = take(memory, &used, width * tile_pitch(s));
    if (!s->g)
        return used;
    b->slopes = take(memory, &used, tile);
    b->chunk = take(memory, &used, s->chunk_tiles * packed_tile_bytes(s));
    if (s->bf16_scores) {
        b->q_bf16 = take_rows(memory, &used, width, 2);
        b->dy_bf16 = take_rows(memory, &used, value_width, 2);
    }
    if (s->bf16_sums) {
        b->q_columns = take(memory, &used, width * QUERY_COLUMN_BYTES);
        b->dy_columns = take(memory, &used, value_width * QUERY_COLUMN_BYTES);
        b->slopes_bf16 = take(memory, &used, tile / 2);
    }
    b->sums = take(memory, &used, s->chunks ? 0 : mla_blockwise_head_sums(s).bytes);
    return used;
}

struct head_sums mla_blockwise_head_sums(const struct blockwise *s) {
    const struct attention_problem *p = s->p;
    const int64_t tiles = div_up(p->keys, s->tile_keys);
    struct head_sums sums = {.keeps_queries = s->chunks || tiles > s->chunk_tiles};
    const int64_t rows = sums.keeps_queries ? p->group * p->queries : TILE_QUERIES;
    sums.dq = round_up(rows * (int64_t)sizeof(struct query_state), CACHE_LINE);
    sums.dk_and_dv = sums.dq + rows * round_up(p->k.width * s->base->bytes, CACHE_LINE);
    sums.bytes = sums.dk_and_dv +
                 (s->chunks ? tiles : s->chunk_tiles) * (p->k.width + p->v.width) * tile_pitch(s);
    return sums;
}

static void choose_kernels(const struct nn_call *call, struct blockwise *s) {
    const struct attention_problem *p = s->p;
    const uint32_t features = call->context->cpu.features;
    const mulacc_type type = p->q.line.type == MULACC_F64 ? MULACC_F64 : MULACC_F32;
    const struct blockwise_kernel *const *k = mla_blockwise_kernels;
    while ((*k)->type != type || (*k)->features & ~features ||
           (call->reproducible && !(*k)->reproducible))
        k++;
    s->nn = call->kernel;
    s->kernel = *k;
    s->base = find_kernel(features, type, call->reproducible);
    s->tile_keys = TILE_KEYS;
    if (!s->g || call->reproducible || p->q.line.type != MULACC_BF16 ||
        p->k.elements.line.type != MULACC_BF16 || p->v.elements.line.type != MULACC_BF16 ||
        s->g->dy.line.type != MULACC_BF16)
        return;
    /* A matrix unit would need whole instructions of queries and of keys. */
    const struct gemm_kernel *bf16 = mla_attention_bf16_kernel(features, s->base);
    if (!bf16 || bf16->matrix_steps)
        return;
    s->bf16_scores = bf16;
    s->bf16_sums = p->may_round_weights ? bf16 : NULL;
    s->tile_keys = bf16->nr; /* It reads only whole micro-panels. */
}

/* Sets the chunks and the bands, and returns the most tasks that can run at once. */
static int64_t share_gradient(struct blockwise *s, int64_t l2_bytes, int threads) {
    const struct attention_problem *p = s->p;
    const int64_t heads = p->batch * p->key_heads, tiles = max64(1, div_up(p->keys, s->tile_keys));
    const int64_t tile_bytes = packed_tile_bytes(s) + (p->k.width + p->v.width) * tile_pitch(s);
    s->chunk_tiles = min64(tiles, max64(1, l2_bytes / L2_SHARE / tile_bytes));
    const int64_t turns = round_up(heads, threads);
    const int64_t wanted = div_up((int64_t)TASKS_ON_A_DIAGONAL * threads, heads);
    const int64_t bands = min64(
        wanted, min64(div_up(p->queries, TILE_QUERIES), p->group * p->queries / LEAST_BAND_ROWS));
    if ((turns - heads) * IDLE_SHARE <= turns || min64(bands, tiles) < 2)
        return heads;
    s->bands = bands;
    s->chunks = max64(min64(wanted, tiles), div_up(tiles, s->chunk_tiles));
    s->chunk_tiles = div_up(tiles, s->chunks);
    s->scratch.shared_bytes = heads * mla_blockwise_head_sums(s).bytes;
    return heads * min64(s->bands, s->chunks);
}

void mla_blockwise_plan(const struct nn_call *call, struct blockwise *s) {
    const struct attention_problem *p = s->p;
    choose_kernels(call, s);
    s->scratch = (struct scratch){.threads = 1};
    if (!p->batch)
        return;
    const double heads = (double)p->key_heads * (double)p->group;
    const double rows = heads * (double)p->queries * (double)(p->query_start.data ? 1 : p->batch);
    const double keys = (double)p->keys / (double)(p->key_start.data ? p->batch : 1);
    const double widths = (double)(p->k.width + p->v.width) * (s->g ? 2.5 : 1);
    /* Moving a row or a key costs about as much as a tile's products with it. */
    const double pairs = rows * (keys + TILE_KEYS) + (double)p->batch * heads * keys * TILE_QUERIES;
    const int threads =
        threads_for(pairs * widths / PRODUCTS_A_NS, mla_context_threads(call->context));
    const double tasks = s->g ? (double)share_gradient(s, call->context->cpu.l2_bytes, threads)
                              : (double)p->batch * heads * (double)div_up(p->queries, TILE_QUERIES);
    struct blockwise_buffers unused;
    s->scratch.threads = tasks < threads ? (int)tasks : threads;
    s->scratch.thread_bytes = mla_blockwise_buffers(s, NULL, &unused);
}
