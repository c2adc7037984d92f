/* Checks attention's keys and values, and describes where their elements and scales lie. */
#include "nn/attention/cache.h"

#include "nn/call.h"

/* The four axes that end `skip` before a tensor's last. */
static struct heads heads_before(const mulacc_tensor *t, int skip) {
    return (struct heads){broadcast_stride(t, skip + 3),
                          broadcast_stride(t, skip + 2),
                          broadcast_stride(t, skip + 1),
                          {t->data, broadcast_stride(t, skip), t->type, false}};
}

struct heads mla_attention_heads(const mulacc_tensor *t) {
    return t ? heads_before(t, 0) : (struct heads){0};
}

static mulacc_status read_quantization(const char *const names[NAMES], const mulacc_tensor *t,
                                       mulacc_quantization *q) {
    TRY(mla_read_struct(names[PARTS], t->quantization, q, sizeof *q));
    TRY(mla_check_group_and_table(names[PARTS], q->group_size, q->table, t->type));
    if (q->zero)
        return FAIL(MULACC_ERROR_UNSUPPORTED, "%s is set; attention takes no zero points",
                    names[ZERO]);
    if (q->group_size && (t->rank != 4 || (q->group_axis != -1 && q->group_axis != 3)))
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "%s.group_axis is %d, of %d axes; groups must go along the last of four",
                    names[PARTS], q->group_axis, t->rank);
    return MULACC_OK;
}

/* Its rules differ from mla_check_quantization's in the split width and the f16 scales. */
static mulacc_status check_scales(const char *const names[NAMES], const mulacc_tensor *t,
                                  struct operand *scales, struct cache *cache) {
    static const float one = 1;
    const bool is_split = t->rank == 5;
    mulacc_quantization q = MULACC_QUANTIZATION_INIT;
    TRY(read_quantization(names, t, &q));
    cache->scales.line = (struct line){(char *)&one, 0, MULACC_F32, false};
    if (!q.scale)
        return MULACC_OK;
    TRY(mla_check_tensor(names[SCALE], q.scale, scales));
    if ((q.scale->type != MULACC_F32 && q.scale->type != MULACC_F16) || q.scale->quantization)
        return FAIL(MULACC_ERROR_TYPE, "%s is %s; it must be f32 or f16, with no quantization",
                    names[SCALE], type_name(q.scale->type));
    mulacc_tensor grid = *t;
    if (is_split)
        grid.size[4] = 1;
    else if (q.group_size && t->size[3])
        grid.size[3] = (t->size[3] - 1) / q.group_size + 1;
    const char *whose = is_split || q.group_size ? "the group grid" : names[CODES];
    TRY(mla_check_broadcast(scales, &(struct operand){whose, &grid, 0, 0}, 0));
    cache->scales = heads_before(q.scale, is_split);
    cache->has_scales = true;
    if (!is_split && cache->scales.line.stride)
        cache->group_shift = q.group_size ? __builtin_ctzll(q.group_size) : 0;
    return MULACC_OK;
}

mulacc_status mla_attention_check_cache(const char *const names[NAMES], const mulacc_tensor *t,
                                        bool is_f64, struct operand *elements,
                                        struct operand *scales, struct cache *cache) {
    TRY(mla_check_tensor(names[CODES], t, elements));
    const bool has_codes = t->type == MULACC_S8 && t->quantization;
    if (is_f64)
        TRY(mla_nn_check_like(names[CODES], t, "q", true, elements));
    else if (!has_codes && (!is_short_float(t->type) || t->quantization))
        return FAIL(MULACC_ERROR_TYPE,
                    "%s is %s; it must be f32, bf16 or f16 with no quantization, or s8 with one",
                    names[CODES], type_name(t->type));
    const bool is_split =
        has_codes && t->rank == 5 && (t->size[4] == 32 || t->size[4] == 64 || t->size[4] == 128);
    if (t->rank != 4 && !is_split)
        return FAIL(
            MULACC_ERROR_ARGUMENT, "%s has the shape %s; it must be [batch, heads, length, %s]",
            names[CODES], mla_shape_text(t).text,
            has_codes ? "width], or [batch, heads, length, groups, 32, 64 or 128" : "width");
    *cache = (struct cache){
        .elements = heads_before(t, is_split), .width = t->size[3], .group_shift = WHOLE_ROW};
    if (is_split) {
        const ptrdiff_t stride = broadcast_stride(t, 0);
        cache->gap = cache->elements.line.stride - t->size[4] * stride;
        cache->elements.line.stride = stride;
        cache->width = min64(t->size[3], INT32_MAX) * t->size[4]; /* A long one is refused later. */
        cache->group_shift = __builtin_ctzll(t->size[4]);
    }
    scales->tensor = NULL;
    return has_codes ? check_scales(names, t, scales, cache) : MULACC_OK;
}
