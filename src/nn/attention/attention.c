/* Attention on the GEMM's tiles, a block of keys at a time.
 *
 * With many rows, both products are transposed: K Q^T, and V^T times the weights. Each lane is then
 * one row, so the softmax between them never crosses lanes, and K and V need no transposing. Few
 * rows would leave the lanes idle, so they take dot products with the keys where those lie. */
#include "nn/attention/attention.h"

#include <float.h>

#include "gemm/run/small.h"
#include "nn/f64_fallback.h"

enum {
    /* The scores of a strip fit in L1, and it is a multiple of every tile's height. It decides the
     * bits of the result, so it is the same on every CPU. */
    KEY_BLOCK = 96,
    SEGMENT = CHAIN * KEY_BLOCK, /* of keys, which are summed apart and then joined */
    MOST_ROWS = 256,             /* of a task: copying the keys and values for them costs 1% */
    FEW_ROWS = 8,
    LEAST_SPLIT = 10 * KEY_BLOCK,
    ENOUGH_TASKS = 64,
    FLOAT = sizeof(float)
};

/* A thread's memory. Strips, of `nr` rows side by side, follow each other. */
struct room {
    float *queries, *sums, *greatest, *total; /* for each strip */
    float *keys, *values, *scores, *mask;
    float *rows;   /* on their way into or out of a strip */
    float *joined; /* each row's part for the earlier segments */
    int32_t *visible;
};

static int64_t pitch_of(int64_t width) { return odd_lines(width * FLOAT) / FLOAT; }
static int64_t part_pitch(int64_t width) { return pitch_of(notes_after(width) + 16); }

static float *take(char *memory, int64_t *used, int64_t floats) {
    float *start = memory ? (float *)(memory + *used) : NULL;
    *used += round_up(floats * FLOAT, CACHE_LINE);
    return start;
}

/* Returns the bytes that it needs. `memory` may be NULL. */
static int64_t lay_out(const struct attention_problem *p, const struct attention_plan *plan,
                       char *memory, struct room *r) {
    const int64_t rows = plan->task_rows, strip = plan->few_rows ? rows : plan->gemm->nr;
    int64_t used = 0;
    r->queries = take(memory, &used, rows * pitch_of(p->width));
    r->sums = take(memory, &used, rows * part_pitch(p->value_width));
    r->greatest = take(memory, &used, rows);
    r->total = take(memory, &used, rows);
    r->visible = (int32_t *)take(memory, &used, rows);
    r->scores = take(memory, &used, strip * KEY_BLOCK);
    r->keys = take(memory, &used, KEY_BLOCK * pitch_of(p->width));
    r->values = take(memory, &used, KEY_BLOCK * pitch_of(p->value_width));
    r->mask = take(memory, &used, p->mask.line.data ? strip * KEY_BLOCK : 0);
    r->rows =
        take(memory, &used, strip * part_pitch(max64(KEY_BLOCK, max64(p->width, p->value_width))));
    r->joined = take(memory, &used, rows * part_pitch(p->value_width));
    return used;
}

void mla_attention_plan(const struct attention_problem *p, const struct nn_call *call,
                        struct attention_plan *plan) {
    const int64_t rows = p->queries * p->group, pairs = p->batch * p->key_heads;
    const int64_t widths = p->width + p->value_width;
    const double work =
        (double)pairs * (double)(rows + FEW_ROWS) * (double)p->keys * (double)widths;
    const int threads = work > MIB / 2.0 ? mla_context_threads(call->context) : 1;
    *plan = (struct attention_plan){
        .kernel = call->kernel,
        .gemm = find_kernel(call->context->cpu.features, MULACC_F32, call->reproducible),
        .few_rows = rows <= FEW_ROWS && !call->reproducible};
    if (plan->few_rows) {
        plan->task_rows = rows;
        plan->task_keys =
            max64(LEAST_SPLIT, round_up(div_up(p->keys, div_up(ENOUGH_TASKS, pairs)), KEY_BLOCK));
        plan->parts = max64(1, div_up(p->keys, plan->task_keys));
        if (plan->parts > 1)
            plan->scratch.shared_bytes =
                pairs * plan->parts * rows * part_pitch(p->value_width) * FLOAT;
    } else {
        const int64_t nr = plan->gemm->nr, strips = div_up(rows, nr);
        const int64_t in_cache = call->context->cpu.l2_bytes / 4 / FLOAT / widths;
        const int64_t to_share = threads > 1 ? pairs * strips / (4 * (int64_t)threads) : strips;
        const int64_t most = max64(1, min64(min64(MOST_ROWS, in_cache) / nr, to_share));
        plan->parts = div_up(strips, most);
        plan->task_rows = div_up(strips, plan->parts) * nr;
    }
    struct room unused;
    plan->scratch.thread_bytes = lay_out(p, plan, NULL, &unused);
    plan->scratch.threads = pairs * plan->parts > 1 ? threads : 1;
}

struct job {
    const struct attention_problem *p;
    const struct attention_plan *plan;
};

/* Some rows of one key head. */
struct task {
    const struct attention_problem *p;
    const struct nn_kernel *kernel;
    const struct gemm_kernel *gemm;
    int64_t item, key_head, first_row, rows;
    struct room r;
};

static int64_t keys_in_use(const struct task *t) {
    const struct line *count = &t->p->key_count;
    return count->data
               ? min64(t->p->keys, load_index(count->data + t->item * count->stride, count->type))
               : t->p->keys;
}

static int32_t keys_visible(const struct task *t, int64_t in_use, int64_t row) {
    const struct attention_problem *p = t->p;
    return (int32_t)max64(
        0, in_use - (p->causal ? p->queries - 1 - (t->first_row + row) / p->group : 0));
}

static struct task task_at(const struct job *job, int64_t pair, int64_t first_row, void *memory) {
    const struct attention_problem *p = job->p;
    struct task t = {p,
                     job->plan->kernel,
                     job->plan->gemm,
                     pair / p->key_heads,
                     pair % p->key_heads,
                     first_row,
                     min64(job->plan->task_rows, p->queries * p->group - first_row),
                     {0}};
    ASSUME(memory);
    lay_out(p, job->plan, memory, &t.r);
    for (int64_t row = 0, in_use = keys_in_use(&t); row < t.rows; row++)
        t.r.visible[row] = keys_visible(&t, in_use, row);
    return t;
}

static char *row_of(const struct task *t, const struct heads *h, int64_t row) {
    const int64_t group = t->p->group, query = (t->first_row + row) / group;
    const int64_t head = t->key_head * group + t->first_row + row - query * group;
    return h->line.data + t->item * h->item + head * h->head + query * h->row;
}

static char *head_of(const struct task *t, const struct heads *h) {
    return h->line.data + t->item * h->item + t->key_head * h->head;
}

static struct view dense(const float *data, int64_t pitch) {
    return (struct view){(char *)data, pitch * FLOAT, FLOAT};
}

/* A block of keys or values as rows of f32: where they lie if that may be, and else in `buffer`. */
static struct view block_of(const struct task *t, const struct heads *h, struct range keys,
                            int64_t width, bool in_place, float *buffer) {
    char *from = head_of(t, h) + keys.begin * h->row;
    if (in_place && h->line.type == MULACC_F32 && h->line.stride == FLOAT)
        return (struct view){from, h->row, FLOAT};
    if (in_place && h->row == width * h->line.stride) {
        t->kernel->read(&h->line, from, (keys.end - keys.begin) * width, buffer);
        return dense(buffer, width);
    }
    const int64_t pitch = pitch_of(width);
    for (int64_t key = 0; key < keys.end - keys.begin; key++) {
        for (int64_t at = 0; at < min64(width * h->line.stride, KIB); at += CACHE_LINE)
            __builtin_prefetch(from + (key + 8) * h->row + at);
        t->kernel->read(&h->line, from + key * h->row, width, buffer + key * pitch);
    }
    return dense(buffer, pitch);
}

/* out = a b, or with `adds` out + a b. */
static struct microkernel_args product(const struct task *t, int64_t m, int64_t n, int64_t k,
                                       struct view a, struct view b, struct view out, bool adds) {
    struct microkernel_args tile;
    set_operands(&tile, t->gemm, m, n, k, a, b);
    tile.out = out.data;
    tile.partial = adds ? out.data : NULL;
    tile.out_row = tile.partial_row = out.row;
    tile.plain = !adds;
    tile.alpha = 1;
    tile.terms = 0;
    tile.clamp = false;
    return tile;
}

/* Reads the mask of some rows, KEY_BLOCK apart. Returns whether they see any of the keys. */
static bool read_mask(const struct task *t, int64_t first_row, int64_t rows, struct range keys,
                      float *to) {
    const struct heads *mask = &t->p->mask;
    bool any = !mask->line.data;
    for (int64_t row = 0; mask->line.data && row < rows; row++)
        any |= t->kernel->read_mask(
            &mask->line, row_of(t, mask, first_row + row) + keys.begin * mask->line.stride,
            keys.end - keys.begin, to + row * KEY_BLOCK);
    return any;
}

static void write_row(const struct task *t, int64_t row, float *part) {
    const struct attention_problem *p = t->p;
    char *out = row_of(t, &p->out, row);
    if (LIKELY(t->kernel->settle(part, p->value_width))) {
        t->kernel->write(part, p->value_width, &p->out.line, out);
        return;
    }
    const int64_t keys = keys_visible(t, keys_in_use(t), row);
    const struct query query = {row_of(t, &p->q, row),
                                keys ? head_of(t, &p->k) : NULL,
                                keys ? head_of(t, &p->v) : NULL,
                                p->mask.line.data ? row_of(t, &p->mask, row) : NULL,
                                out,
                                keys};
    mla_nn_careful_attention(t->kernel, p, &query);
}

/* Adds the earlier segments to a row's part, and keeps the result if more will follow. Joining a
 * segment in which the row sees no key changes no bit. */
static void join_segment(const struct task *t, int64_t row, float *part, bool first, bool last) {
    const int64_t width = t->p->value_width;
    float *joined = t->r.joined + row * part_pitch(width);
    if (!first)
        t->kernel->join_parts(part, joined, width);
    if (!last)
        memcpy(joined, part, (notes_after(width) + 2) * FLOAT);
}

static void read_queries(const struct task *t, int64_t first_row, int64_t rows, float *to) {
    const struct attention_problem *p = t->p;
    for (int64_t row = 0; row < rows; row++)
        t->kernel->read_scaled(&p->q.line, row_of(t, &p->q, first_row + row), p->width, p->scale,
                               to + row * pitch_of(p->width));
}

/* ---- Many rows ---- */

static void attend_strip(const struct task *t, int64_t row, struct range keys, struct view k,
                         struct view v) {
    const struct attention_problem *p = t->p;
    const struct room *r = &t->r;
    const int64_t nr = t->gemm->nr, rows = min64(nr, t->rows - row);
    keys.end = min64(keys.end, r->visible[row + rows - 1]);
    const int64_t count = keys.end - keys.begin;
    if (count <= 0 || !read_mask(t, row, rows, keys, r->rows))
        return;
    if (p->mask.line.data)
        t->gemm->pack_b(&(struct view){(char *)r->rows, FLOAT, KEY_BLOCK * FLOAT}, count, rows,
                        (char *)r->mask, nr * FLOAT, 0);
    float *sums = r->sums + row * p->value_width;
    struct microkernel_args tile =
        product(t, count, rows, p->width, k, dense(r->queries + row * p->width, nr),
                dense(r->scores, nr), false);
    t->gemm->multiply(&tile);
    t->kernel->weigh_queries(&(struct weighing){
        r->scores, sums, r->greatest + row, r->total + row, p->mask.line.data ? r->mask : NULL,
        count, p->value_width, r->visible[row] < keys.end ? r->visible + row : NULL,
        (int32_t)keys.begin, rows, nr});
    tile = product(t, p->value_width, rows, count, view_transposed(v), dense(r->scores, nr),
                   dense(sums, nr), true);
    t->gemm->multiply(&tile);
}

/* Takes the task's rows through one segment of the keys, and writes them after the last. */
static void attend_many(const struct task *t, int64_t room, struct range segment, bool last) {
    const struct attention_problem *p = t->p;
    const struct room *r = &t->r;
    const int64_t nr = t->gemm->nr;
    memset(r->sums, 0, room * p->value_width * FLOAT);
    for (int64_t row = 0; row < room; row++) {
        r->greatest[row] = -FLT_MAX;
        r->total[row] = 0;
    }

    for (int64_t first = segment.begin; first < segment.end; first += KEY_BLOCK) {
        const struct range keys = {first, min64(segment.end, first + KEY_BLOCK)};
        const struct view k = block_of(t, &p->k, keys, p->width, t->rows <= nr, r->keys);
        const struct view v = block_of(t, &p->v, keys, p->value_width, t->rows <= nr, r->values);
        for (int64_t row = 0; row < t->rows; row += nr)
            attend_strip(t, row, keys, k, v);
    }

    const int64_t pitch = part_pitch(p->value_width);
    for (int64_t row = 0; row < t->rows; row++) {
        if (row % nr == 0)
            t->gemm->pack_a(
                &(struct view){(char *)(r->sums + row * p->value_width), FLOAT, nr * FLOAT},
                min64(nr, t->rows - row), p->value_width, (char *)r->rows, pitch * FLOAT);
        float *part = r->rows + row % nr * pitch;
        part[notes_after(p->value_width)] = r->greatest[row];
        part[notes_after(p->value_width) + 1] = r->total[row];
        join_segment(t, row, part, !segment.begin, last);
        if (last)
            write_row(t, row, part);
    }
}

static void many_rows(const void *argument, int64_t number, void *memory) {
    const struct job *job = argument;
    const struct attention_problem *p = job->p;
    /* Under a causal mask the last rows take longest, so they go first. */
    const int64_t parts = job->plan->parts, room = job->plan->task_rows, nr = job->plan->gemm->nr;
    const struct task t = task_at(job, number / parts, (parts - 1 - number % parts) * room, memory);
    const struct room *r = &t.r;
    for (int64_t row = 0; row < t.rows; row += nr) {
        const int64_t rows = min64(nr, t.rows - row);
        const struct view turned = view_transposed(dense(r->rows, pitch_of(p->width)));
        read_queries(&t, row, rows, r->rows);
        t.gemm->pack_b(&turned, p->width, rows, (char *)(r->queries + row * p->width), nr * FLOAT,
                       0);
    }
    for (int64_t first = 0, end = r->visible[t.rows - 1]; !first || first < end; first += SEGMENT)
        attend_many(&t, room, (struct range){first, min64(end, first + SEGMENT)},
                    first + SEGMENT >= end);
}

/* ---- Few rows ---- */

static float *parts_of(const struct job *job, int64_t number) {
    return (float *)job->plan->scratch.shared +
           number * job->plan->task_rows * part_pitch(job->p->value_width);
}

/* A cache comes from memory. The keys go by faster than the hardware learns to prefetch them. */
static void score_few(const struct task *t, struct range keys) {
    enum { AT_ONCE = 8, AHEAD = 16 };
    const int64_t width = t->p->width;
    const struct view k = block_of(t, &t->p->k, keys, width, true, t->r.keys);
    for (int64_t key = 0, count = keys.end - keys.begin; key < count; key += AT_ONCE) {
        for (int64_t i = 0; i < AT_ONCE && k.data != (char *)t->r.keys; i++)
            for (int64_t at = 0; at < width * FLOAT; at += CACHE_LINE)
                __builtin_prefetch(k.data + (key + AHEAD + i) * k.row + at, 0, 2);
        struct microkernel_args tile = product(
            t, t->rows, min64(AT_ONCE, count - key), width, dense(t->r.queries, pitch_of(width)),
            view_at(k, key, 0), dense(t->r.scores + key, KEY_BLOCK), false);
        tile.b_micropanel = k.row;
        t->gemm->inner_products(&tile);
    }
}

/* Leaves each row's part for one segment of the keys in `sums`. */
static void attend_few(const struct task *t, struct range segment, float *sums) {
    const struct attention_problem *p = t->p;
    const struct room *r = &t->r;
    const int64_t pitch = part_pitch(p->value_width), notes = notes_after(p->value_width);
    memset(sums, 0, t->rows * pitch * FLOAT);
    for (int64_t row = 0; row < t->rows; row++)
        sums[row * pitch + notes] = -FLT_MAX;

    for (int64_t first = segment.begin; first < segment.end; first += KEY_BLOCK) {
        const struct range keys = {first, min64(segment.end, first + KEY_BLOCK)};
        const int64_t count = keys.end - first;
        if (!read_mask(t, 0, t->rows, keys, r->mask))
            continue;
        score_few(t, keys);
        for (int64_t row = 0; row < t->rows; row++) {
            float *part = sums + row * pitch;
            t->kernel->weigh_one(&(struct weighing){
                r->scores + row * KEY_BLOCK, part, part + notes, part + notes + 1,
                p->mask.line.data ? r->mask + row * KEY_BLOCK : NULL, count, p->value_width,
                r->visible + row, (int32_t)first, 0, 0});
        }
        const struct view v = block_of(t, &p->v, keys, p->value_width, true, r->values);
        struct microkernel_args tile =
            product(t, t->rows, p->value_width, count, dense(r->scores, KEY_BLOCK), v,
                    dense(sums, pitch), true);
        t->gemm->multiply(&tile);
    }
}

static void few_rows(const void *argument, int64_t number, void *memory) {
    const struct job *job = argument;
    const int64_t parts = job->plan->parts, begin = number % parts * job->plan->task_keys;
    const struct task t = task_at(job, number / parts, 0, memory);
    const int64_t pitch = part_pitch(job->p->value_width);
    const int64_t end = min64(t.r.visible[t.rows - 1], begin + job->plan->task_keys);
    float *sums = parts > 1 ? parts_of(job, number) : t.r.sums;
    read_queries(&t, 0, t.rows, t.r.queries);
    for (int64_t first = begin; first == begin || first < end; first += SEGMENT) {
        attend_few(&t, (struct range){first, min64(end, first + SEGMENT)}, sums);
        for (int64_t row = 0; row < t.rows; row++)
            join_segment(&t, row, sums + row * pitch, first == begin, first + SEGMENT >= end);
    }
    for (int64_t row = 0; parts == 1 && row < t.rows; row++)
        write_row(&t, row, sums + row * pitch);
}

void mla_attention_run(const struct attention_problem *p, const struct attention_plan *plan) {
    const struct job job = {p, plan};
    const int64_t pairs = p->batch * p->key_heads, pitch = part_pitch(p->value_width);
    mla_parallel(&plan->scratch, pairs * plan->parts, plan->few_rows ? few_rows : many_rows, &job);
    for (int64_t pair = 0; plan->few_rows && plan->parts > 1 && pair < pairs; pair++) {
        const struct task t = {p, plan->kernel,    NULL, pair / p->key_heads, pair % p->key_heads,
                               0, plan->task_rows, {0}};
        for (int64_t row = 0; row < t.rows; row++) {
            float *part = parts_of(&job, pair * plan->parts) + row * pitch;
            for (int64_t other = 1; other < plan->parts; other++)
                plan->kernel->join_parts(part, part + other * t.rows * pitch, p->value_width);
            write_row(&t, row, part);
        }
    }
}
