/* Checks the outputs of an export, and fills them on a device. */
#include "format/export.h"

#include <string.h>

#include "base/error.h"
#include "format/convert.h"

static mulacc_status check_output(const char *name, const mulacc_tensor *given, mulacc_type type,
                                  const mulacc_tensor *shape, struct operand *out) {
    TRY(mla_check_tensor(name, given, out));
    if (given->type != type)
        return FAIL(MULACC_ERROR_TYPE, "%s.type is %s; it must be %s", name, type_name(given->type),
                    type_name(type));
    if (given->rank != shape->rank ||
        memcmp(given->size, shape->size, shape->rank * sizeof shape->size[0]) != 0)
        return FAIL(MULACC_ERROR_ARGUMENT, "%s has the shape %s; it must be %s", name,
                    mla_shape_text(given).text, mla_shape_text(shape).text);
    return mla_check_self_overlap(out);
}

mulacc_status mla_check_export(const struct held_weights *held,
                               const mulacc_tensor *const given[PARTS], struct operand out[PARTS]) {
    TRY(check_output("codes", given[CODES], held->codes.type, &held->codes, &out[CODES]));
    for (int part = SCALE; part <= ZERO; part++) {
        const char *name = part == SCALE ? "scale" : "zero";
        const bool is_held = part == SCALE ? held->has_scales : held->has_zeros;
        out[part] = (struct operand){name, NULL, 0, 0};
        if (is_held != (given[part] != NULL))
            return FAIL(MULACC_ERROR_ARGUMENT, "%s is %s, but the weights have %s%s", name,
                        is_held ? "NULL" : "given", is_held ? "" : "no ",
                        part == SCALE ? "scales" : "zero points");
        if (!is_held)
            continue;
        TRY(check_output(name, given[part], part == SCALE ? MULACC_F32 : MULACC_S32, &held->grid,
                         &out[part]));
        for (int earlier = CODES; earlier < part; earlier++)
            if (given[earlier])
                TRY(mla_check_disjoint(&out[part], &out[earlier]));
    }
    return MULACC_OK;
}

mulacc_status mla_device_export(const mulacc_context *context, void *stream,
                                const mulacc_tensor from[PARTS], const struct operand out[PARTS]) {
    TRY(mla_check_parts_on_device(
        context, &(struct quantised){.part = {out[CODES], out[SCALE], out[ZERO]}}, CODES));
    for (int part = 0; part < PARTS; part++) {
        struct quantised in = {0};
        if (!out[part].tensor)
            continue;
        TRY(mla_check_tensor("the weights", &from[part], in.part));
        TRY(mla_device_convert(context, stream, &in, &(struct quantised){.part = {out[part]}}));
    }
    return MULACC_OK;
}
