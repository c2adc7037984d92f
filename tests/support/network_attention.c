/* Random calls of attention, with every option and every kind of cache. */
#include "network.h"

#include <math.h>
#include <string.h>

#include "quantized.h"

enum { MOST_BATCH = 3 };

/* A call, and the values of its operands in row-major order. */
typedef struct {
    mulacc_attention_params params;
    mulacc_tensor q, k, v, mask, key_count, query_start, key_start, page_table;
    int64_t batch, heads, group, queries, keys, width, value_width;
    const double *qs, *ks, *vs, *masks, *counts, *query_starts, *key_starts, *pages;
} attention_call;

static bool one_in(int n) { return !random_between(0, n - 1); }

static mulacc_tensor swapped(mulacc_tensor t, int axis) {
    const int64_t size = t.size[axis], stride = t.stride[axis];
    t.size[axis] = t.size[axis + 1];
    t.stride[axis] = t.stride[axis + 1];
    t.size[axis + 1] = size;
    t.stride[axis + 1] = stride;
    return t;
}

/* Blocks of an f16 scale and 32 codes, with a key's heads side by side. */
static mulacc_tensor q8_0_cache(const trial *t, shape s) {
    const shape blocks = SHAPE(s.size[0], s.size[2], s.size[1], s.size[3] / 32, 34);
    mulacc_tensor codes = swapped(operand(MULACC_S8, blocks, t->guard, REALS), 1);
    for (int64_t at = 0; at < shape_count(blocks); at += 34)
        memcpy((char *)codes.data + at, &(uint16_t){random_between(0x1c00, 0x2000)}, 2);
    mulacc_tensor *scales = operand_memory(sizeof *scales);
    *scales = codes;
    scales->type = MULACC_F16;
    scales->size[4] = 1;
    for (int axis = 0; axis < 5; axis++)
        scales->stride[axis] /= 2;
    mulacc_quantization *q = operand_memory(sizeof *q);
    *q = (mulacc_quantization){.struct_size = sizeof *q, .scale = scales};
    codes.data = (char *)codes.data + 2;
    codes.size[4] = 32;
    codes.quantization = q;
    return codes;
}

static mulacc_tensor random_cache(const trial *t, shape s) {
    const mulacc_type type = t->only_bf16 ? MULACC_BF16 : one_in(3) ? MULACC_S8 : trial_type();
    if (type == MULACC_S8 && s.size[3] % 32 == 0 && one_in(2))
        return q8_0_cache(t, s);
    const shape by_keys = SHAPE(s.size[0], s.size[2], s.size[1], s.size[3]);
    mulacc_tensor cache =
        one_in(2) ? swapped(operand(type, by_keys, t->guard, REALS), 1)
                  : operand(type, s, t->guard | (one_in(2) ? 0 : random_input_layout()), REALS);
    if (type != MULACC_S8)
        return cache;
    mulacc_quantization *q = operand_memory(sizeof *q);
    *q = (mulacc_quantization){sizeof *q, -1, .group_size = ONE_OF(0, 0, 32, 64)};
    s.size[3] = q->group_size ? div_up(s.size[3], q->group_size) : one_in(4) ? s.size[3] : 1;
    for (int axis = 0; axis < 3; axis++)
        s.size[axis] = one_in(3) ? 1 : s.size[axis];
    q->scale = random_entries(one_in(3) ? MULACC_F16 : MULACC_F32, s, 0x1p-8, 0x1p-7);
    cache.quantization = q;
    return cache;
}

/* Any numbers, or a range of keys for each query, perhaps with a hole in it. */
static mulacc_tensor random_mask(const trial *t, const attention_call *c) {
    const shape s = SHAPE(one_in(3) ? c->batch : 1, one_in(4) ? c->heads : 1,
                          one_in(4) ? 1 : c->queries, c->keys);
    if (one_in(3))
        return trial_input(t, s);
    const mulacc_type type = one_in(4) ? MULACC_U8 : trial_type();
    const int64_t hole = one_in(2) ? random_between(0, c->keys) : c->keys, wide = trial_size(300);
    double *values = operand_memory(shape_count(s) * sizeof *values);
    for (int64_t row = 0; row < shape_count(s) / c->keys; row++) {
        const int64_t begin = trial_size(c->keys) - 1, end = c->keys + 1 - trial_size(c->keys + 1);
        for (int64_t key = 0; key < c->keys; key++) {
            const bool shown = key >= begin && key < end && (key < hole || key >= hole + wide);
            values[row * c->keys + key] = type == MULACC_U8 ? shown : shown ? 0 : -INFINITY;
        }
    }
    const mulacc_tensor dense = operand_from(type, s, values);
    return operand_copy(&dense, t->guard | (one_in(2) ? 0 : random_output_layout()));
}

static mulacc_tensor indices_of(const trial *t, int64_t count, const double *values) {
    const mulacc_tensor dense = operand_from(MULACC_S32, SHAPE(count), values);
    return operand_copy(&dense, t->guard | random_output_layout());
}

/* Sequences of any lengths, often short or empty, which need not fill the tensor. */
static mulacc_tensor random_starts(const trial *t, int64_t batch, int64_t total) {
    double starts[MOST_BATCH + 1] = {one_in(4) ? (double)random_between(0, total / 2) : 0};
    for (int64_t i = 0; i < batch; i++) {
        const int64_t left = total - (int64_t)starts[i];
        starts[i + 1] = starts[i] + (double)random_between(0, one_in(3) ? min64(left, 2) : left);
    }
    starts[batch] = one_in(2) ? (double)total : starts[batch];
    return indices_of(t, batch + 1, starts);
}

static void choose_batch(const trial *t, attention_call *c) {
    mulacc_attention_params *p = &c->params;
    shape cache = SHAPE(one_in(4) ? 1 : c->batch, c->heads / c->group, c->keys, c->width);
    if (one_in(3)) {
        c->query_start = random_starts(t, c->batch, c->queries);
        c->query_starts = values_of(p->query_start = &c->query_start);
    }
    if (one_in(3)) {
        cache.size[0] = trial_size(9);
        cache.size[2] = ONE_OF(1, 5, 16, 100);
        const shape table = SHAPE(c->batch, div_up(c->keys, cache.size[2]));
        c->keys = table.size[1] * cache.size[2];
        c->page_table = trial_indices(t, table, 0, cache.size[0] - 1);
        c->pages = values_of(p->page_table = &c->page_table);
    } else if (one_in(3)) {
        cache.size[0] = 1;
        c->key_start = random_starts(t, c->batch, c->keys);
        c->key_starts = values_of(p->key_start = &c->key_start);
    }
    if (one_in(2)) {
        double counts[MOST_BATCH];
        for (int64_t i = 0; i < c->batch; i++)
            counts[i] = (double)random_between(
                0, c->key_starts ? (int64_t)(c->key_starts[i + 1] - c->key_starts[i]) : c->keys);
        c->key_count = indices_of(t, c->batch, counts);
        c->counts = values_of(p->key_count = &c->key_count);
    }
    c->k = random_cache(t, cache);
    cache.size[3] = c->value_width;
    c->v = random_cache(t, cache);
    c->ks = decode(&c->k, shape_of(&c->k));
    c->vs = decode(&c->v, shape_of(&c->v));
}

static void choose_call(const trial *t, attention_call *c) {
    const bool few = !t->only_bf16 && one_in(2);
    *c = (attention_call){.params = MULACC_ATTENTION_PARAMS_INIT};
    c->batch = trial_size(MOST_BATCH);
    c->group = random_between(1, 4);
    c->heads = c->group * random_between(1, few ? 3 : 2);
    c->queries = trial_size(few ? 2 : 110);
    c->keys = trial_size(few ? 2500 : 300);
    c->width = one_in(2) ? trial_size(70) : 16 * random_between(1, 6);
    c->value_width = one_in(2) ? trial_size(90) : 16 * random_between(1, 7);
    choose_batch(t, c);
    const shape q = SHAPE(c->query_starts ? 1 : c->batch, c->heads, c->queries, c->width);
    c->q = t->only_bf16 ? operand(MULACC_BF16, q, t->guard | random_input_layout(), REALS)
                        : trial_input(t, q);
    c->qs = values_of(&c->q);
    c->params.causal = one_in(2);
    c->params.window = one_in(3) ? (int32_t)trial_size(c->keys) : 0;
    c->params.soft_cap = one_in(3) ? 0.25 * (double)trial_size(20) : 0;
    c->params.round_weights = t->only_bf16 && one_in(2);
    if (one_in(2)) {
        c->mask = random_mask(t, c);
        c->masks =
            gather(c->params.mask = &c->mask, SHAPE(c->batch, c->heads, c->queries, c->keys));
    }
}

/* The number of the row of k and v that holds a key. */
static int64_t row_of_key(const attention_call *c, int64_t item, int64_t head, int64_t key) {
    const int64_t length = c->k.size[2];
    if (c->pages)
        item = (int64_t)c->pages[(item * c->keys + key) / length];
    return ((c->k.size[0] > 1 ? item : 0) * c->k.size[1] + head / c->group) * length + key % length;
}

/* One query, which has the place `own` among an item's `keys`. */
static void attend(const attention_call *c, int64_t item, int64_t head, int64_t query, int64_t own,
                   struct range keys, double *expected) {
    const mulacc_attention_params *p = &c->params;
    const int64_t row = ((c->query_starts ? 0 : item) * c->heads + head) * c->queries + query;
    const int64_t mask_row = (item * c->heads + head) * c->queries + query;
    double total = 0, *out = expected + row * c->value_width;
    for (int64_t key = keys.begin; key < keys.end; key++) {
        if ((p->causal && key > own) || (p->window && abs64(key - own) >= p->window))
            continue;
        const int64_t at = row_of_key(c, item, head, key);
        double score = 0;
        for (int64_t i = 0; i < c->width; i++)
            score += c->qs[row * c->width + i] * c->ks[at * c->width + i];
        score /= sqrt((double)c->width);
        score = p->soft_cap != 0 ? p->soft_cap * tanh(score / p->soft_cap) : score;
        const double mask = c->masks ? c->masks[mask_row * c->keys + key] : 0;
        const double weight = c->mask.type == MULACC_U8 ? mask * exp(score) : exp(score + mask);
        total += weight;
        for (int64_t i = 0; i < c->value_width; i++)
            out[i] += weight * c->vs[at * c->value_width + i];
    }
    for (int64_t i = 0; total > 0 && i < c->value_width; i++)
        out[i] /= total;
}

static struct range range_of(const double *starts, int64_t item, int64_t length) {
    return starts ? (struct range){(int64_t)starts[item], (int64_t)starts[item + 1]}
                  : (struct range){0, length};
}

const char *attention_fault(trial *t) {
    attention_call c;
    choose_call(t, &c);
    double *expected =
        trial_output(t, trial_type(), SHAPE(c.q.size[0], c.heads, c.queries, c.value_width));
    for (int64_t item = 0; item < c.batch; item++) {
        const struct range queries = range_of(c.query_starts, item, c.queries);
        struct range keys = range_of(c.key_starts, item, c.keys);
        keys.end = c.counts ? keys.begin + (int64_t)c.counts[item] : keys.end;
        for (int64_t head = 0; head < c.heads; head++)
            for (int64_t query = queries.begin; query < queries.end; query++)
                attend(&c, item, head, query, keys.end - (queries.end - query), keys, expected);
    }
    mulacc_choice plan = MULACC_CHOICE_INIT;
    mulacc_options options = t->options;
    if (mulacc_attention_query(t->context, &c.q, &c.k, &c.v, &t->out, &c.params, &options, &plan))
        return mulacc_error_message();
    t->kernel = plan.kernel;
    options.workspace_bytes = plan.workspace_bytes;
    options.workspace = guarded_memory(plan.workspace_bytes, true);
    return trial_verdict(
        t, mulacc_attention(t->context, &c.q, &c.k, &c.v, &t->out, &c.params, &options), expected,
        1e-5 + c.params.round_weights * 0x1p-8);
}
