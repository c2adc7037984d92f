/* Hands attention to a back end. */
#include "nn/attention/device.h"

#include "device/device.h"
#include "nn/attention/problem.h"
#include "nn/call.h"

static struct device_matrix matrix_of(struct heads h) {
    return (struct device_matrix){h.line.data, h.row, h.line.stride, {h.head, h.item}, h.line.type};
}

static struct device_matrix vector_of(struct line line) {
    return (struct device_matrix){.data = line.data, .row = line.stride, .type = line.type};
}

static struct device_cache cache_of(const struct cache *c) {
    return (struct device_cache){matrix_of(c->elements),
                                 c->has_scales ? matrix_of(c->scales) : (struct device_matrix){0},
                                 c->gap, c->group_shift};
}

mulacc_status mla_nn_device_attention(const struct nn_call *call, const struct attention_problem *p,
                                      mulacc_choice *choice) {
    const struct device_attention a = {.q = matrix_of(p->q),
                                       .mask = matrix_of(p->mask),
                                       .out = matrix_of(p->out),
                                       .k = cache_of(&p->k),
                                       .v = cache_of(&p->v),
                                       .key_count = vector_of(p->key_count),
                                       .query_start = vector_of(p->query_start),
                                       .key_start = vector_of(p->key_start),
                                       .page_table = matrix_of(p->page_table),
                                       .batch = p->batch,
                                       .heads = p->key_heads * p->group,
                                       .group = p->group,
                                       .width = p->k.width,
                                       .value_width = p->v.width,
                                       .queries = p->queries,
                                       .keys = p->keys,
                                       .pages = p->pages,
                                       .page_size = p->page_size,
                                       .window = p->window,
                                       .scale = p->scale,
                                       .soft_cap = p->soft_cap,
                                       .causal = p->causal,
                                       .reproducible = call->reproducible};
    const type_set types = TYPE_BIT(a.q.type) | TYPE_BIT(a.k.elements.type) |
                           TYPE_BIT(a.v.elements.type) | TYPE_BIT(a.out.type);
    return mla_device_run(call->context, BACKEND_ATTENTION, types, &a,
                          choice ? NULL : &call->options, choice);
}
