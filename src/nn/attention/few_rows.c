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
    float *partials;
    struct key_tile *current, *next;
    struct range block;
    bool masks; /* whether the buffer holds a mask for the block */
};

/* Into how many runs of keys to cut a whole tile, for prefetching them side by side. Heads that lie
 * apart are streams already. Otherwise each page of memory is one, which on Ice Lake gets a quarter
 * more bandwidth than a single stream. */
static int streams_of(const struct heads *h) {
    enum { PAGE_BYTES = 4 * KIB, MOST_STREAMS = KEY_TILE / 4 };
    int streams = 1;
    while (abs64(h->head) < abs64(h->row) && streams < MOST_STREAMS &&
           abs64(h->row) >= 3 * streams * PAGE_BYTES / 2 / KEY_TILE)
        streams *= 2; /* to the nearest power of two */
    return streams;
}

/* Sets the next tile, and lists its rows in the order in which to prefetch them. */
static const char *const *find_next(const struct walk *w, const struct cache *cache, int64_t key) {
    const struct task *t = w->t;
    const struct heads *scales = &cache->scales;
    struct key_tile *next = w->next;
    mla_attention_find_tile(t->p, &t->sequence, cache, t->key_head, (struct range){key, w->end},
                            next);
    const int64_t heads = w->heads, keys = length_of(next->keys);
    /* Scales that lie among their codes come with those. */
    if (scales->row && scales->row != cache->elements.row) {
        const int64_t heads_in_a_line =
            CACHE_LINE / min64(CACHE_LINE, max64(1, abs64(scales->head)));
        for (int64_t head = 0; head < heads; head += heads_in_a_line)
            for (int64_t i = 0; i < keys; i++)
                __builtin_prefetch(next->scales[i] + head * scales->head, 0, 2);
    }
    /* The current tile takes a row for each of its own. */
    const int64_t count = max64(round_up(keys, 4), round_up(length_of(w->current->keys), 4));
    for (int64_t i = keys; i < count; i++)
        next->elements[i] = next->elements[keys - 1];
    const int64_t streams = keys == KEY_TILE ? streams_of(&cache->elements) : 1;
    if (heads * streams == 1)
        return next->elements;
    const int64_t run = count / streams, step = heads * streams, stride = cache->elements.head;
    for (int64_t stream = 0, first = 0; stream < streams; stream++)
        for (int64_t i = 0; i < run; i += 4, first += 4) {
            const char *const rows[] = {next->elements[first], next->elements[first + 1],
                                        next->elements[first + 2], next->elements[first + 3]};
            const char **later = t->buffer.later + i * step + stream;
            for (int64_t head = 0; head < heads; head++, later += streams) {
                UNROLL
                for (int j = 0; j < 4; j++)
                    later[j * step] = rows[j] + head * stride;
            }
        }
    return t->buffer.later;
}

/* Prefetches at once the rows of the next tile that no arithmetic will: those from `first` on. */
static void prefetch_rest(const struct walk *w, const char *const *later, int64_t first) {
    const struct cache *cache = w->next->cache;
    if (!is_read_in_place(cache))
        return;
    const ptrdiff_t bytes = element_offset(cache, cache->width - 1) + 1;
    for (int64_t i = first * w->heads; i < length_of(w->next->keys) * w->heads; i++)
        for (ptrdiff_t at = 0; at < bytes; at += CACHE_LINE)
            __builtin_prefetch(later[i] + at, 0, 2);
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
    for (int64_t i = 0; i < round_up(count, 4); i++)
        tile.elements[i] = (const char *)(buffer + min64(i, count - 1) * pitch_of(width));
    t->kernel->read_tile(step.tile, step.head, step.later, buffer, pitch_of(width));
    step.tile = &tile;
    step.later = tile.elements;
    product(&step);
}

static void softmax(const struct walk *w, int64_t head) {
    const struct task *t = w->t;
    const struct attention_buffers *b = &t->buffer;
    const int64_t width = t->p->v.width, pitch = partial_pitch(width), keys = length_of(w->block);
    float *scores = b->scores + head * w->rows * KEY_BLOCK;
    float *partials = w->partials + head * w->rows * pitch;
    if (t->p->soft_cap != 0)
        t->kernel->scale_scores(scores, w->rows, keys, KEY_BLOCK, 1 / t->p->soft_cap,
                                t->p->soft_cap);
    t->kernel->softmax_few(&(struct softmax_step){.scores = scores,
                                                  .accumulators = partials,
                                                  .maximum = partials + maximum_at(width),
                                                  .denominator = partials + denominator_at(width),
                                                  .mask = w->masks ? b->mask : NULL,
                                                  .keys = keys,
                                                  .width = width,
                                                  .begin = b->begin,
                                                  .end = b->end,
                                                  .first_key = (int32_t)w->block.begin,
                                                  .rows = w->rows,
                                                  .pitch = pitch});
}

/* Moves on to the next tile, and runs its product for each head. The tile after it starts at
 * `following_key` of `following`, unless that is the end. A head's softmax comes just before its
 * first values, so that the prefetches never pause for long. */
static void run_tile(struct walk *w, const struct cache *following, int64_t following_key) {
    const struct task *t = w->t;
    struct key_tile *tile = w->next;
    w->next = w->current;
    w->current = tile;
    const bool is_last = following_key >= w->end, of_keys = tile->cache == &t->p->k;
    const char *const *later = is_last ? tile->elements : find_next(w, following, following_key);
    const int64_t keys = length_of(tile->keys), place = tile->keys.begin - w->block.begin;
    if (!is_last && keys < length_of(w->next->keys))
        prefetch_rest(w, later, keys);

    void (*const product)(const struct tile_step *) =
        of_keys ? t->kernel->score_tile : t->kernel->weigh_tile;
    const int64_t width = tile->cache->width;
    const bool in_place = is_read_in_place(tile->cache);
    struct tile_step step = {tile,
                             0,
                             w->rows,
                             t->buffer.scores + place,
                             of_keys ? t->buffer.queries : w->partials,
                             of_keys ? pitch_of(width) : partial_pitch(width),
                             later};
    for (; step.head < w->heads; step.head++) {
        if (!of_keys && !place)
            softmax(w, step.head);
        if (in_place)
            product(&step);
        else
            run_on_copy(t, product, step, of_keys ? t->buffer.keys : t->buffer.values);
        step.scores += w->rows * KEY_BLOCK;
        step.vectors += w->rows * step.pitch;
        step.later += is_last ? 0 : keys;
    }
}

static void attend_block(struct walk *w, struct range keys) {
    const struct task *t = w->t;
    const struct cache *k = &t->p->k, *v = &t->p->v;
    const unsigned effect = t->p->mask.line.data
                                ? mla_attention_read_mask(t, 0, w->rows, keys, t->buffer.mask)
                                : MASK_SHOWS;
    if (!(effect & MASK_SHOWS))
        return;
    w->block = keys;
    w->masks = effect & MASK_ADDS;
    if (w->next->cache != k || w->next->keys.begin != keys.begin)
        prefetch_rest(w, find_next(w, k, keys.begin), 0);
    for (int64_t key = keys.begin + KEY_TILE; key < keys.end; key += KEY_TILE)
        run_tile(w, k, key);
    for (int64_t key = keys.begin; key < keys.end; key += KEY_TILE)
        run_tile(w, v, key);
    run_tile(w, k, keys.end);
}

/* Leaves the partial result of each of the task's rows for some keys in `partials`. */
static void attend(const struct task *t, struct range keys, float *partials) {
    const struct attention_problem *p = t->p;
    const int64_t width = p->v.width, pitch = partial_pitch(width);
    const int64_t rows = t->sequence.queries * p->group;
    struct key_tile tiles[2];
    tiles[0].keys = (struct range){0, 0};
    tiles[1].cache = NULL;
    struct walk w = {t,         t->rows / rows, rows,   keys.end, partials,
                     &tiles[0], &tiles[1],      {0, 0}, false};
    mla_attention_read_queries(t, 0, t->rows, t->buffer.queries);
    struct place at = place_of(t, 0);
    for (int64_t row = 0; row < rows; row++, at = place_after(t, at)) {
        const struct range seen = keys_of_query(p, &t->sequence, at.query);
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
            attend_block(&w, (struct range){key, min64(end, key + KEY_BLOCK)});
        for (int64_t row = 0; length_of(keys) > KEY_SEGMENT && row < t->rows; row++)
            merge_segment(t, row, partials + row * pitch, first == keys.begin, end == keys.end);
    }
}

/* Sets a task for some key heads of an item. Returns false if the item is not this method's. */
static bool find_task(const struct job *job, int64_t item, int64_t key_head, int64_t heads,
                      struct task *t) {
    start_task(t, job->p, job->plan, item);
    const bool is_ours = t->rows && t->rows <= job->plan->few_rows;
    t->key_head = key_head;
    t->rows *= heads;
    return is_ours;
}

/* The keys that the splits of a task's sequence share. Leaving out those that the mask hides at
 * either end, such as a cache's padding, gives each split the same work. */
static struct range keys_to_split(const struct task *t) {
    const struct attention_problem *p = t->p;
    if (!has_shared_mask(p))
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
    struct task t;
    if (!find_task(job, number / job->splits / shares, key_head,
                   min64(job->heads, p->key_heads - key_head), &t))
        return;
    const struct range all = keys_to_split(&t);
    const int64_t splits = mla_attention_splits(job->plan, length_of(all));
    if (split >= splits)
        return;
    const int64_t tiles = div_up(length_of(all), KEY_TILE);
    const struct range keys =
        splits == 1
            ? all
            : (struct range){all.begin + tiles * split / splits * KEY_TILE,
                             min64(all.end, all.begin + tiles * (split + 1) / splits * KEY_TILE)};
    mla_attention_buffers(p, job->plan, true, memory, &t.buffer);
    float *partials = splits > 1 ? shared_partials(&t, split) : t.buffer.accumulators;
    attend(&t, keys, partials);
    if (splits == 1)
        mla_attention_write_rows(&t, 0, t.rows, partials);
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
    if (splits > 1)
        mla_attention_write_rows(t, 0, t->rows, shared_partials(t, 0));
}

/* The splits of all the sequences of one run. */
struct census {
    int64_t splits, longest;
    double keys;
};

/* The heads of a task. Each thread gets the fewest tasks that keep them all busy to the end. */
static int64_t share_heads(const struct job *job, const struct census *c, int threads) {
    const int64_t all = job->p->key_heads, most = job->plan->task_heads;
    if (threads == 1)
        return most;
    const int64_t heads = min64(most, div_up(all, div_up(threads, c->splits)));
    const double longest = (double)c->longest / (c->keys + 1); /* as a share of all the keys */
    const bool are_alike = longest * (double)c->splits < 1.25;
    if (are_alike && c->splits * div_up(all, heads) % threads == 0)
        return heads;
    const int64_t shares = (int64_t)(longest * TASKS_PER_THREAD * threads) + 1;
    return min64(heads, div_up(all, shares));
}

int mla_attention_few_rows(const struct attention_problem *p, const struct attention_plan *plan) {
    struct job job = {p, plan, 1, 1};
    struct census census = {0};
    for (int64_t item = 0; item < p->batch; item++) {
        struct task t;
        if (!find_task(&job, item, 0, 1, &t))
            continue;
        const int64_t keys = length_of(keys_to_split(&t)),
                      splits = mla_attention_splits(plan, keys);
        job.splits = max64(job.splits, splits);
        census.splits += splits;
        census.longest = max64(census.longest, keys / splits);
        census.keys += (double)keys;
    }
    if (!census.splits)
        return 1;

    /* A cache that has just begun to fill needs no team. */
    struct scratch team = plan->scratch;
    if (!mla_attention_needs_team(p, (double)p->key_heads, (double)plan->few_rows, census.keys))
        team.threads = 1;
    job.heads = share_heads(&job, &census, team.threads);
    mla_parallel(&team, p->batch * div_up(p->key_heads, job.heads) * job.splits, run_task, &job);
    for (int64_t item = 0; job.splits > 1 && item < p->batch; item++) {
        struct task t;
        if (find_task(&job, item, 0, p->key_heads, &t))
            merge_splits(&t);
    }
    return team.threads;
}
