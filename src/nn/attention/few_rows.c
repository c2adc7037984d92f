/* Attention for a few rows, as in decoding. A task takes all the rows of some key heads through
 * some of a sequence's keys, and the caller then merges the tasks' partial results in order.
 *
 * So few rows would leave a micro-panel's lanes idle. The scores are instead inner products with
 * the keys where those lie, and the lanes of the softmax hold keys.
 *
 * A cache comes from memory, so what counts is that memory is never idle. Each block is read as
 * tiles of keys and then tiles of values, and the arithmetic on one tile prefetches the next. */
#include <float.h>

#include "nn/attention/task.h"

struct job {
    const struct attention_problem *p;
    const struct attention_plan *plan;
    int64_t heads, splits; /* the most in a task, and of a sequence */
};

/* A task's way through its keys. */
struct walk {
    const struct task *t;
    int64_t heads, rows; /* the rows of each */
    int64_t end;
    struct key_tile *current, *next;
};

/* Sets the next tile, and lists its rows key by key, as they lie if a task has several heads. */
static const char *const *find_next(const struct walk *w, const struct cache *cache, int64_t key) {
    const struct task *t = w->t;
    const struct heads *scales = &cache->scales;
    mla_attention_find_tile(t->p, &t->sequence, cache, t->key_head, (struct range){key, w->end},
                            w->next);
    /* Scales that lie among their codes come with those. */
    if (scales->row && scales->row != cache->elements.row)
        for (int i = 0; i < KEY_TILE; i++)
            for (int64_t head = 0; head < w->heads; head++)
                __builtin_prefetch(w->next->scales[i] + head * scales->head, 0, 2);
    if (w->heads == 1)
        return w->next->elements;
    const char **later = t->buffer.later;
    const ptrdiff_t stride = cache->elements.head;
    for (int64_t i = 0, heads = w->heads; i < KEY_TILE; i++) {
        const char *first = w->next->elements[i];
        for (int64_t head = 0; head < heads; head++)
            *later++ = first + head * stride;
    }
    return t->buffer.later;
}

/* Prefetches at once the rows that no arithmetic will: those from `first` on in each head's share.
 */
static void prefetch_rest(const struct walk *w, const char *const *later, int64_t first) {
    const struct cache *cache = w->next->cache;
    if (!is_read_in_place(cache))
        return;
    const ptrdiff_t bytes = element_offset(cache, cache->width - 1) + 1;
    for (int64_t head = 0; head < w->heads; head++)
        for (int64_t i = first; i < KEY_TILE; i++)
            for (ptrdiff_t at = 0; at < bytes; at += CACHE_LINE)
                __builtin_prefetch(later[head * KEY_TILE + i] + at, 0, 2);
}

/* Runs a product on a cache that it cannot read in place, through a copy in f32. */
static void run_on_copy(const struct task *t, void (*product)(const struct tile_step *),
                        struct tile_step step, float *buffer) {
    const int64_t width = step.tile->cache->width, count = length_of(step.tile->keys);
    const struct cache copied = {.elements.line = {NULL, F32_BYTES, MULACC_F32, false},
                                 .width = width,
                                 .group_shift = WHOLE_ROW};
    struct key_tile tile;
    tile.cache = &copied;
    tile.keys = step.tile->keys;
    for (int64_t i = 0; i < KEY_TILE; i++)
        tile.elements[i] = (const char *)(buffer + min64(i, count - 1) * pitch_of(width));
    t->kernel->read_tile(step.tile, step.head, step.later, buffer, pitch_of(width));
    step.tile = &tile;
    step.later = tile.elements;
    product(&step);
}

/* Moves on to the next tile, and runs its product for each head. The tile after it starts at
 * `following_key` of `following`, unless that is the end. */
static void run_tile(struct walk *w, float *scores, float *partials, const struct cache *following,
                     int64_t following_key) {
    const struct task *t = w->t;
    struct key_tile *tile = w->next;
    w->next = w->current;
    w->current = tile;
    const bool is_last = following_key >= w->end, of_keys = tile->cache == &t->p->k;
    const char *const *later = is_last ? tile->elements : find_next(w, following, following_key);
    if (!is_last && length_of(tile->keys) < KEY_TILE)
        prefetch_rest(w, later, length_of(tile->keys));

    void (*const product)(const struct tile_step *) =
        of_keys ? t->kernel->score_tile : t->kernel->weigh_tile;
    const int64_t width = tile->cache->width;
    struct tile_step step = {tile,
                             0,
                             w->rows,
                             scores,
                             of_keys ? t->buffer.queries : partials,
                             of_keys ? pitch_of(width) : partial_pitch(width),
                             later};
    for (; step.head < w->heads; step.head++) {
        if (is_read_in_place(tile->cache))
            product(&step);
        else
            run_on_copy(t, product, step, of_keys ? t->buffer.keys : t->buffer.values);
        step.scores += w->rows * KEY_BLOCK;
        step.vectors += w->rows * step.pitch;
        step.later += is_last ? 0 : KEY_TILE;
    }
}

static void softmax(const struct walk *w, struct range keys, bool masks, float *partials) {
    const struct task *t = w->t;
    const struct attention_buffers *b = &t->buffer;
    const int64_t width = t->p->v.width, pitch = partial_pitch(width);
    if (t->p->soft_cap != 0)
        t->kernel->scale_scores(b->scores, t->rows, length_of(keys), KEY_BLOCK, 1 / t->p->soft_cap,
                                t->p->soft_cap);
    struct softmax_step step = {.scores = b->scores,
                                .keys = length_of(keys),
                                .width = width,
                                .first_key = (int32_t)keys.begin};
    for (int64_t head = 0; head < w->heads; head++)
        for (int64_t row = 0; row < w->rows; row++, partials += pitch, step.scores += KEY_BLOCK) {
            step.accumulators = partials;
            step.maximum = partials + maximum_at(width);
            step.denominator = partials + denominator_at(width);
            step.mask = masks ? b->mask + row * KEY_BLOCK : NULL;
            step.begin = b->begin + row;
            step.end = b->end + row;
            t->kernel->softmax_one(&step);
        }
}

static void attend_block(struct walk *w, struct range keys, float *partials) {
    const struct task *t = w->t;
    const struct cache *k = &t->p->k, *v = &t->p->v;
    const unsigned effect = t->p->mask.line.data
                                ? mla_attention_read_mask(t, 0, w->rows, keys, t->buffer.mask)
                                : MASK_SHOWS;
    if (!(effect & MASK_SHOWS))
        return;
    if (w->next->cache != k || w->next->keys.begin != keys.begin)
        prefetch_rest(w, find_next(w, k, keys.begin), 0);
    for (int64_t key = keys.begin; key < keys.end; key += KEY_TILE) {
        const bool more = key + KEY_TILE < keys.end;
        run_tile(w, t->buffer.scores + (key - keys.begin), partials, more ? k : v,
                 more ? key + KEY_TILE : keys.begin);
    }
    softmax(w, keys, effect & MASK_ADDS, partials);
    for (int64_t key = keys.begin; key < keys.end; key += KEY_TILE)
        run_tile(w, t->buffer.scores + (key - keys.begin), partials,
                 key + KEY_TILE < keys.end ? v : k, key + KEY_TILE);
}

/* Leaves the partial result of each of the task's rows for some keys in `partials`. */
static void attend(const struct task *t, struct range keys, float *partials) {
    const struct attention_problem *p = t->p;
    const int64_t width = p->v.width, pitch = partial_pitch(width);
    const int64_t rows = t->sequence.queries * p->group;
    struct key_tile tiles[2];
    tiles[1].cache = NULL;
    struct walk w = {t, t->rows / rows, rows, keys.end, &tiles[0], &tiles[1]};
    mla_attention_read_queries(t, 0, t->rows, t->buffer.queries);
    for (int64_t row = 0; row < rows; row++) {
        const struct range seen = keys_of_query(p, &t->sequence, row / p->group);
        t->buffer.begin[row] = (int32_t)seen.begin;
        t->buffer.end[row] = (int32_t)seen.end;
    }
    /* There is one segment even if there is no key, since it sets the partial results. */
    for (int64_t first = keys.begin; first == keys.begin || first < keys.end;
         first += KEY_SEGMENT) {
        const int64_t end = min64(keys.end, first + KEY_SEGMENT);
        memset(partials, 0, t->rows * pitch * F32_BYTES);
        for (int64_t row = 0; row < t->rows; row++)
            partials[row * pitch + maximum_at(width)] = -FLT_MAX;
        for (int64_t key = first; key < end; key += KEY_BLOCK)
            attend_block(&w, (struct range){key, min64(end, key + KEY_BLOCK)}, partials);
        for (int64_t row = 0; row < t->rows; row++)
            merge_segment(t, row, partials + row * pitch, first == keys.begin, end == keys.end);
    }
}

/* A task for some key heads of an item. It has no rows if the item is not this method's. */
static struct task task_of(const struct job *job, int64_t item, int64_t key_head, int64_t heads) {
    const struct sequence s = mla_attention_sequence(job->p, item);
    const int64_t rows = s.queries * job->p->group;
    return (struct task){.p = job->p,
                         .plan = job->plan,
                         .kernel = job->plan->kernel,
                         .sequence = s,
                         .key_head = key_head,
                         .rows = rows <= job->plan->few_rows ? heads * rows : 0};
}

/* The keys that the splits of a task's sequence share. Leaving out those that the mask hides at
 * either end, such as a cache's padding, gives each split the same work. */
static struct range keys_to_split(const struct task *t) {
    const struct attention_problem *p = t->p;
    if (!p->mask.line.data || p->mask.head)
        return keys_of_sequence(p, &t->sequence);
    struct range keys = {0, 0};
    for (int64_t query = 0; query < t->sequence.queries; query++)
        keys = hull(keys, mla_attention_trim_to_mask(&p->mask.line,
                                                     mask_at(t, (struct place){.query = query}),
                                                     keys_of_query(p, &t->sequence, query), NULL));
    return keys;
}

/* Where a task leaves its rows' partial results if the keys are split. */
static float *shared_partials(const struct task *t, int64_t split) {
    const struct attention_problem *p = t->p;
    const int64_t part = t->sequence.item * t->plan->most_splits + split;
    const int64_t row =
        part * p->key_heads * t->plan->few_rows + t->key_head * t->sequence.queries * p->group;
    return (float *)t->plan->scratch.shared + row * partial_pitch(p->v.width);
}

static void run_task(const void *argument, int64_t number, void *memory) {
    const struct job *job = argument;
    const struct attention_problem *p = job->p;
    const int64_t split = number % job->splits, shares = div_up(p->key_heads, job->heads);
    const int64_t key_head = number / job->splits % shares * job->heads;
    struct task t = task_of(job, number / job->splits / shares, key_head,
                            min64(job->heads, p->key_heads - key_head));
    if (!t.rows)
        return;
    const struct range all = keys_to_split(&t);
    const int64_t splits = mla_attention_splits(job->plan, length_of(all));
    if (split >= splits)
        return;
    const int64_t tiles = div_up(length_of(all), KEY_TILE);
    const struct range keys = {all.begin + tiles * split / splits * KEY_TILE,
                               min64(all.end, all.begin + tiles * (split + 1) / splits * KEY_TILE)};
    mla_attention_buffers(p, job->plan, true, memory, &t.buffer);
    float *partials = splits > 1 ? shared_partials(&t, split) : t.buffer.accumulators;
    attend(&t, keys, partials);
    for (int64_t row = 0; splits == 1 && row < t.rows; row++)
        mla_attention_write_row(&t, row, partials + row * partial_pitch(p->v.width));
}

static void merge_splits(const struct task *t) {
    const int64_t splits = mla_attention_splits(t->plan, length_of(keys_to_split(t)));
    const int64_t width = t->p->v.width, pitch = partial_pitch(width);
    for (int64_t split = 1; split < splits; split++) {
        float *total = shared_partials(t, 0);
        const float *other = shared_partials(t, split);
        for (int64_t row = 0; row < t->rows; row++)
            t->kernel->merge_partials(total + row * pitch, other + row * pitch, width);
    }
    for (int64_t row = 0; splits > 1 && row < t->rows; row++)
        mla_attention_write_row(t, row, shared_partials(t, 0) + row * pitch);
}

int mla_attention_few_rows(const struct attention_problem *p, const struct attention_plan *plan) {
    struct job job = {p, plan, plan->task_heads, 1};
    int64_t parts = 0;
    double keys = 0;
    for (int64_t item = 0; item < p->batch; item++) {
        const struct task t = task_of(&job, item, 0, 1);
        if (!t.rows)
            continue;
        const int64_t count = length_of(keys_to_split(&t));
        const int64_t splits = mla_attention_splits(plan, count);
        job.splits = max64(job.splits, splits);
        parts += splits;
        keys += (double)count;
    }
    if (!parts)
        return 1;

    /* A cache that has just begun to fill needs no team. Where there are more threads than splits,
     * they share the heads, which changes no bit. */
    struct scratch team = plan->scratch;
    if (!mla_attention_needs_team(p, (double)p->key_heads, (double)plan->few_rows, keys))
        team.threads = 1;
    job.heads = min64(job.heads, div_up(p->key_heads, div_up(team.threads, parts)));
    mla_parallel(&team, p->batch * div_up(p->key_heads, job.heads) * job.splits, run_task, &job);
    for (int64_t item = 0; job.splits > 1 && item < p->batch; item++) {
        const struct task t = task_of(&job, item, 0, p->key_heads);
        if (t.rows)
            merge_splits(&t);
    }
    return team.threads;
}
