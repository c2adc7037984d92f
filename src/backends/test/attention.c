/* The test back end's attention. */
#include "backends/test/runtime.h"

#include "mulacc/nn.h"
#include "nn/attention/device.h"

static mulacc_tensor heads_of(const struct device_matrix *m, int64_t items, int64_t heads,
                              int64_t rows, int64_t columns) {
    mulacc_tensor t = mla_host_scalar(items && rows && columns ? m->data : NULL, m->type);
    mla_add_axis(&t, items, m->batch[1]);
    mla_add_axis(&t, heads, m->batch[0]);
    mla_add_axis(&t, rows, m->row);
    mla_add_axis(&t, columns, m->column);
    return t;
}

static const mulacc_tensor *cache_of(struct host_operand *h, const struct device_attention *a,
                                     const struct device_cache *c, int64_t width) {
    enum { LONGEST_GROUP = 128 };
    const int64_t items = a->page_table.type  ? a->pages
                          : a->key_start.data ? 1
                                              : a->batch,
                  heads = a->heads / a->group, group = INT64_C(1) << c->group_shift;
    h->codes = heads_of(&c->elements, items, heads, a->page_size, width);
    if (c->elements.type != MULACC_S8)
        return &h->codes;
    h->scale = heads_of(&c->scales, items, heads, a->page_size, div_up(width, group));
    h->quantization = (mulacc_quantization)MULACC_QUANTIZATION_INIT;
    h->quantization.scale = h->scale.data ? &h->scale : NULL;
    h->codes.quantization = &h->quantization;
    if (c->gap) {
        h->codes.rank--;
        mla_add_axis(&h->codes, width / group, group * c->elements.column + c->gap);
        mla_add_axis(&h->codes, group, c->elements.column);
        mla_add_axis(&h->scale, 1, 0);
    } else if (group > 1 && group <= LONGEST_GROUP) {
        h->quantization.group_size = group;
        h->quantization.group_axis = 3;
    }
    return &h->codes;
}

/* Returns NULL for indices that are absent. */
static const mulacc_tensor *indices_of(mulacc_tensor *t, const struct device_matrix *m,
                                       int64_t count) {
    *t = mla_host_scalar(m->data, m->type);
    mla_add_axis(t, count, m->row);
    return m->type ? t : NULL;
}

static mulacc_status attention(const void *arguments) {
    const struct device_attention *a = arguments;
    const int64_t items = a->query_start.data ? 1 : a->batch;
    const mulacc_tensor q = heads_of(&a->q, items, a->heads, a->queries, a->width),
                        mask = heads_of(&a->mask, a->batch, a->heads, a->queries, a->keys),
                        out = heads_of(&a->out, items, a->heads, a->queries, a->value_width);
    struct host_operand k, v;
    mulacc_tensor key_count, query_start, key_start, page_table;
    const mulacc_attention_params params = {
        .struct_size = sizeof params,
        .causal = a->causal,
        .scale = a->scale,
        .mask = mask.data ? &mask : NULL,
        .key_count = indices_of(&key_count, &a->key_count, a->batch),
        .window = (int32_t)a->window,
        .soft_cap = a->soft_cap,
        .query_start = indices_of(&query_start, &a->query_start, a->batch + 1),
        .key_start = indices_of(&key_start, &a->key_start, a->batch + 1),
        .page_table = indices_of(&page_table, &a->page_table, a->batch)};
    mla_add_axis(&page_table, a->keys / max64(a->page_size, 1), a->page_table.column);
    return mulacc_attention(NULL, &q, cache_of(&k, a, &a->k, a->width),
                            cache_of(&v, a, &a->v, a->value_width), &out, &params, NULL);
}

mulacc_status mla_test_attention(const struct device_call *call, const void *problem,
                                 mulacc_choice *choice) {
    (void)choice;
    return mla_enqueue(call, attention, problem, sizeof(struct device_attention));
}
