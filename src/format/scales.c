/* mulacc_choose_scales: finds the ranges of a tensor's values, and scales and zero points to fit.
 */
#include <float.h>
#include <math.h>
#include <string.h>

#include "base/axes.h"
#include "base/error.h"
#include "format/convert.h"
#include "format/ranges.h"
#include "mulacc/convert.h"
#include "runtime/trace.h"

/* Returns the span that a scale of 1 covers: from the lowest code to the highest with zero points,
 * and else from 0 to the highest code, or to the largest magnitude in the table. */
static double reach_of(const struct quantised *quantized) {
    const mulacc_type type = quantized->part[CODES].tensor->type;
    if (is_fp8(type))
        return highest_fp8(type);
    if (!quantized->table)
        return highest_code(type) - (quantized->part[ZERO].tensor ? lowest_code(type) : 0);
    float reach = 0;
    for (int i = 0; i < TABLE_ENTRIES; i++) /* a loop of fmax crashes GCC 12 for AArch64 */
        reach = fabsf(quantized->table[i]) > reach ? fabsf(quantized->table[i]) : reach;
    return reach;
}

static float scale_for(double size, double reach, bool has_zeros) {
    if (size <= 0 || reach <= 0)
        return 1;
    const double exact = size / reach;
    const float scale = (float)(exact < FLT_MAX ? exact : FLT_MAX);
    /* A subnormal scale is too coarse to span the range, and a rounded one may overflow it. */
    if (UNLIKELY(scale < FLT_MIN))
        return FLT_MIN;
    return UNLIKELY(scale * reach > FLT_MAX) && !has_zeros ? nextafterf(scale, 0) : scale;
}

/* Writes dense scales that have no zero points, a few at a time, up to the first few that need the
 * care of scale_for. Returns how many it wrote. A quotient of two f32 rounds alike in f64. */
static int64_t write_plain_scales(const float *low, const float *high, int64_t n, double reach,
                                  char *to) {
    typedef float floats __attribute__((vector_size(16), aligned(1), may_alias));
    typedef int32_t words __attribute__((vector_size(16)));
    typedef int64_t pairs __attribute__((vector_size(16)));
    enum { AT_ONCE = sizeof(floats) / sizeof(float) };
    int64_t i = 0;
    for (; reach > 0x1p-20 && reach < 0x1p20 && i + AT_ONCE <= n; i += AT_ONCE) {
        const floats up = *(const floats *)(high + i), down = -*(const floats *)(low + i);
        const words is_up = up > down;
        const floats size = (floats)((is_up & (words)up) | (~is_up & (words)down));
        const pairs is_plain = (pairs)((size > 0x1p-100F) & (size < 0x1p100F));
        if (~(is_plain[0] & is_plain[1]))
            break;
        *(floats *)(to + i * sizeof(float)) = size / (float)reach;
    }
    return i;
}

static void write_scales(const struct quantised *quantized, struct ranges ranges) {
    const mulacc_tensor *scales = quantized->part[SCALE].tensor;
    const mulacc_tensor *zeros = quantized->part[ZERO].tensor;
    const int32_t lowest = lowest_code(quantized->part[CODES].tensor->type);
    const double reach = reach_of(quantized);
    struct axes axes;
    mla_find_axes((const mulacc_tensor *[AXES_OPERANDS]){scales, zeros}, 0, ALL_AXES, LOGICAL, 0,
                  &axes);
    const struct loop inner = axes.axis[0];
    for (int64_t row = 0, i = 0; i < ranges.count; row++) {
        ptrdiff_t offset[AXES_OPERANDS] = {0};
        axes_move(&axes, 1, row, offset);
        for (int64_t j = 0; j < inner.size; j++, i++) {
            if (!zeros &&
                inner.stride[0] == sizeof(float)) { /* It leaves the last for this loop. */
                char *to = (char *)scales->data + offset[0] + j * inner.stride[0];
                const int64_t done = write_plain_scales(ranges.low + i, ranges.high + i,
                                                        inner.size - 1 - j, reach, to);
                i += done;
                j += done;
            }
            const double low = ranges.low[i], high = ranges.high[i];
            const float scale = scale_for(zeros         ? high - low
                                          : high > -low ? high
                                                        : -low,
                                          reach, zeros);
            memcpy((char *)scales->data + offset[0] + j * inner.stride[0], &scale, sizeof scale);
            if (!zeros)
                continue;
            const double steps = roundeven(-low / scale);
            const int32_t zero = lowest + (int32_t)(steps < reach ? steps : reach);
            char *at = (char *)zeros->data + offset[1] + j * inner.stride[1];
            if (is_byte(zeros->type))
                *at = (char)zero;
            else
                memcpy(at, &zero, sizeof zero);
        }
    }
}

static mulacc_status fill_scales(const struct quantised *in, const struct quantised *quantized,
                                 struct ranges ranges) {
    if (!ranges.finite)
        return mla_refuse_not_finite(in);
    const mulacc_type type = quantized->part[CODES].tensor->type;
    if (is_unsigned(type) && !quantized->part[ZERO].tensor && !quantized->table)
        for (int64_t i = 0; i < ranges.count; i++)
            if (ranges.low[i] < 0)
                return FAIL(MULACC_ERROR_ARGUMENT,
                            "%s holds %g, but %s without zero points has no negative values",
                            in->part[CODES].name, ranges.low[i], type_name(type));
    write_scales(quantized, ranges);
    return MULACC_OK;
}

mulacc_status mla_choose_scales(const mulacc_context *context, const struct quantised *in,
                                const struct quantised *quantized) {
    const struct operand *scale = &quantized->part[SCALE];
    if (scale->begin == scale->end)
        return MULACC_OK;
    struct ranges ranges;
    TRY(mla_find_ranges(context, in, quantized, &ranges));
    const mulacc_status status = fill_scales(in, quantized, ranges);
    context->allocator.release(context->allocator.user, ranges.low);
    return status;
}

static bool same_shape(const mulacc_tensor *x, const mulacc_tensor *y) {
    bool same = true;
    for (int from_end = 0; from_end < MULACC_MAX_RANK; from_end++)
        same &= size_from_end(x, from_end) == size_from_end(y, from_end);
    return same;
}

/* Checks that the scales and zero points can be written. */
static mulacc_status check_written(const struct quantised *in, const struct quantised *quantized) {
    const struct operand *scale = &quantized->part[SCALE], *zero = &quantized->part[ZERO];
    const mulacc_type type = quantized->part[CODES].tensor->type;
    if (!scale->tensor)
        return FAIL(MULACC_ERROR_ARGUMENT, "quantized has no quantization.scale to write");
    TRY(mla_check_self_overlap(scale));
    TRY(mla_check_disjoint(scale, &in->part[CODES]));
    if (!zero->tensor)
        return MULACC_OK;
    if (!same_shape(zero->tensor, scale->tensor))
        return FAIL(MULACC_ERROR_ARGUMENT, "%s has the shape %s, but the scale has the shape %s",
                    zero->name, mla_shape_text(zero->tensor).text,
                    mla_shape_text(scale->tensor).text);
    if (lowest_code(zero->tensor->type) > lowest_code(type) ||
        highest_code(zero->tensor->type) < highest_code(type))
        return FAIL(MULACC_ERROR_TYPE, "%s.type is %s, which cannot hold a zero point of %s",
                    zero->name, type_name(zero->tensor->type), type_name(type));
    TRY(mla_check_self_overlap(zero));
    TRY(mla_check_disjoint(zero, scale));
    return mla_check_disjoint(zero, &in->part[CODES]);
}

mulacc_status mulacc_choose_scales(const mulacc_context *context, const mulacc_tensor *in,
                                   const mulacc_tensor *quantized, const mulacc_options *options) {
    static const char *const names[][NAMES] = {PART_NAMES("x"), PART_NAMES("quantized")};
    TRY(mla_resolve_context(&context));
    const int64_t start = context->verbose ? mla_now() : 0;
    mulacc_options ours;
    TRY(mla_read_options(context, options, &ours));
    struct quantised from, to;
    TRY(mla_check_quantised(names[0], in, &from));
    if (is_integer(in->type))
        return FAIL(MULACC_ERROR_TYPE, "x.type is %s; it must be a float type",
                    type_name(in->type));
    if (!quantized)
        return FAIL(MULACC_ERROR_ARGUMENT, "quantized is NULL");

    /* The codes need not exist, so the checks get a stand-in with one element at every index. */
    mulacc_tensor shape = *quantized;
    shape.data = &shape;
    memset(shape.stride, 0, sizeof shape.stride);
    TRY(mla_check_tensor_or_fp8(names[1][CODES], &shape, &to.part[CODES]));
    TRY(mla_check_quantization(names[1], &to));
    if (!takes_scales(shape.type) || type_bits(shape.type) > 8)
        return FAIL(MULACC_ERROR_TYPE,
                    "quantized.type is %s; it must be s8, u8, s4, u4, e4m3 or e5m2",
                    type_name(shape.type));
    if (shape.rank != in->rank || !same_shape(in, &shape))
        return FAIL(MULACC_ERROR_ARGUMENT, "x has the shape %s, but quantized has the shape %s",
                    mla_shape_text(in).text, mla_shape_text(&shape).text);
    TRY(check_written(&from, &to));
    if (context->backend) {
        TRY(mla_check_parts_on_device(context, &from, CODES));
        TRY(mla_check_parts_on_device(context, &to, SCALE));
        TRY(mla_device_choose_scales(context, ours.stream, &from, &to));
    } else {
        TRY(mla_choose_scales(context, &from, &to));
    }
    if (context->verbose)
        mla_trace(start, 1, "choose_scales %s %s", mla_shape_text(in).text, type_name(shape.type));
    return MULACC_OK;
}
