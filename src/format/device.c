/* Hands conversions and the choice of scales to a back end. */
#include "format/device.h"

#include <string.h>

#include "base/error.h"
#include "device/device.h"
#include "format/convert.h"
#include "format/walk.h"

mulacc_status mla_check_parts_on_device(const mulacc_context *context,
                                        const struct quantised *quantised, enum part first) {
    for (const struct operand *p = &quantised->part[first]; p < quantised->part + PARTS; p++)
        if (p->tensor && p->begin != p->end)
            TRY(mla_check_on_device(context, p->name, p->tensor->data, p->tensor->type));
    return MULACC_OK;
}

static void take_side(const struct walk *walk, int s, struct device_side *side) {
    const struct run *origin = &walk->origin[s];
    const struct line *from[] = {&origin->codes, &origin->scale, &origin->zero};
    struct device_part *to[] = {&side->codes, &side->scale, &side->zero};
    for (int part = 0; part < PARTS; part++) {
        *to[part] = (struct device_part){.data = from[part]->data, .type = from[part]->type};
        for (int i = 0; i < walk->axes.rank; i++) {
            to[part]->stride[i] = walk_stride(walk, i, s, part);
            side->group_shift[i] = walk_group_shift(walk, i, s);
        }
    }
    side->has_table = origin->table;
    if (origin->table)
        memcpy(side->table, origin->table, sizeof side->table);
}

/* Side `to` of the walk is the one that is written. */
static struct device_walk walk_of(const struct quantised *leader, const struct quantised *other,
                                  int to) {
    struct walk walk;
    mla_walk_start(&walk, leader, other);
    struct device_walk result = {.rank = walk.axes.rank};
    for (int i = 0; i < walk.axes.rank; i++)
        result.size[i] = walk.axes.axis[i].size;
    take_side(&walk, to, &result.to);
    take_side(&walk, !to, &result.from);
    return result;
}

static mulacc_status hand_over(const mulacc_context *context, enum backend_operator which,
                               void *stream, const struct device_walk *walk) {
    const type_set types = TYPE_BIT(walk->to.codes.type) | TYPE_BIT(walk->from.codes.type);
    return mla_device_run(context, which, types, walk, &(mulacc_options){.stream = stream}, NULL);
}

static bool is_empty(const struct operand *operand) { return operand->begin == operand->end; }

mulacc_status mla_device_convert(const mulacc_context *context, void *stream,
                                 const struct quantised *in, const struct quantised *out) {
    if (is_empty(out->part))
        return MULACC_OK;
    const struct device_walk walk = walk_of(out, in, 0);
    return hand_over(context, BACKEND_CONVERT, stream, &walk);
}

mulacc_status mla_device_choose_scales(const mulacc_context *context, void *stream,
                                       const struct quantised *in,
                                       const struct quantised *quantized) {
    if (is_empty(&quantized->part[SCALE]))
        return MULACC_OK;
    struct device_walk walk;
    if (is_empty(in->part)) { /* There are scales but no values, so it walks the scales. */
        struct quantised cells = *quantized;
        cells.group_shift = 0;
        walk = walk_of(&(struct quantised){.part = {quantized->part[SCALE]}}, &cells, 1);
        walk.from.codes.data = NULL;
    } else {
        walk = walk_of(in, quantized, 1);
    }
    walk.to.codes.data = NULL;
    return hand_over(context, BACKEND_CHOOSE_SCALES, stream, &walk);
}
