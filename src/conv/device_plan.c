/* Reduces convolutions to simpler problems: transposed ones to forward ones, and those of one tap
 * to products. It is linked into each back end's plug-in. */
#include "conv/device.h"

#include "base/base.h"

enum { OUTPUT_MATRICES = 3 * (DEVICE_OPERANDS - DEVICE_OUT) };

/* Lists the matrices that have the output's shape. */
static void list_outputs(struct device_product *p, struct device_matrix *list[OUTPUT_MATRICES]) {
    for (int i = DEVICE_OUT; i < DEVICE_OPERANDS; i++) {
        struct device_operand *operand = device_operand_at(p, i);
        *list++ = &operand->codes;
        *list++ = &operand->scale;
        *list++ = &operand->zero;
    }
}

static void set_image_stride(struct device_matrix *image, int axis, int64_t stride) {
    *(axis ? &image->batch[axis] : &image->row) = stride;
}

static void advance(struct device_matrix *m, int64_t bytes) {
    if (m->data)
        m->data += bytes;
}

static int64_t common_divisor(int64_t a, int64_t b) {
    while (b) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* Narrows a phase to the outputs along one axis that leave this remainder by the stride. Output o
 * meets tap t only if the stride divides o + pad - t * dilation, which holds for every `period`th
 * tap. The phase takes those from the last to the first, so that its inputs ascend. */
static void take_remainder(struct device_phase *phase, int axis, int64_t remainder) {
    struct device_product *p = &phase->conv.product;
    const struct device_axis a = phase->conv.axis[axis];
    const int64_t shared = common_divisor(a.stride, a.dilation), period = a.stride / shared;
    const int64_t earliest = max64(0, a.taps - period);
    int64_t last = a.taps - 1;
    while (last >= earliest && (remainder + a.pad - last * a.dilation) % a.stride)
        last--;
    const bool has_taps = last >= earliest;
    phase->conv.axis[axis] = (struct device_axis){
        .in = a.in,
        .out = div_up(a.out - remainder, a.stride),
        .taps = has_taps ? last / period + 1 : 1,
        .stride = 1,
        .dilation = a.dilation / shared,
        .pad = has_taps ? (last * a.dilation - remainder - a.pad) / a.stride : 0};
    p->k = has_taps ? p->k : 0;
    phase->first_tap[axis] = has_taps ? last : 0;
    phase->tap_step[axis] = -period;
    advance(&p->b.codes, phase->first_tap[axis] * p->b.codes.batch[axis + 1]);
    p->b.codes.batch[axis + 1] *= -period;

    struct device_matrix *outputs[OUTPUT_MATRICES];
    list_outputs(p, outputs);
    for (int i = 0; i < OUTPUT_MATRICES; i++) {
        const int64_t stride = image_stride(outputs[i], axis);
        advance(outputs[i], remainder * stride);
        set_image_stride(outputs[i], axis, stride * a.stride);
    }
}

bool mla_conv_phase(const struct device_conv *whole, int64_t index, struct device_phase *phase) {
    *phase = (struct device_phase){.conv = *whole, .tap_step = {1, 1, 1}};
    phase->conv.transposed = false;
    for (int axis = 0; axis < DEVICE_TAP_AXES && whole->transposed; axis++) {
        const int64_t phases = min64(whole->axis[axis].stride, whole->axis[axis].out);
        take_remainder(phase, axis, index % phases);
        index /= phases;
    }
    return index == 0;
}

int mla_merge_conv_axes(struct device_conv *conv, bool also_input, int64_t size[DEVICE_CONV_AXES]) {
    ASSUME(!conv->is_gradient);
    struct device_matrix *m[OUTPUT_MATRICES + 1];
    list_outputs(&conv->product, m);
    m[OUTPUT_MATRICES] = &conv->product.a.codes;
    const int count = OUTPUT_MATRICES + also_input;
    int used = 0;
    for (int axis = 0; axis < DEVICE_CONV_AXES; axis++)
        size[axis] = 1;
    for (int axis = 0; axis < DEVICE_CONV_AXES; axis++) {
        if (conv->axis[axis].out == 1)
            continue;
        bool runs_on = used;
        for (int i = 0; i < count && runs_on; i++)
            runs_on = image_stride(m[i], axis) == image_stride(m[i], used - 1) * size[used - 1];
        for (int i = 0; i < count && !runs_on; i++)
            set_image_stride(m[i], used, image_stride(m[i], axis));
        used += !runs_on;
        size[used - 1] *= conv->axis[axis].out;
    }
    for (int axis = used ? used : 1; axis < DEVICE_CONV_AXES; axis++)
        for (int i = 0; i < count; i++)
            set_image_stride(m[i], axis, 0);
    return used;
}

bool mla_conv_as_product(const struct device_conv *conv, struct device_product *product) {
    for (const struct device_axis *a = conv->axis; a < conv->axis + DEVICE_CONV_AXES; a++)
        if (a->taps != 1 || a->stride != 1 || a->pad || a->in != a->out)
            return false;
    struct device_conv merged = *conv;
    int64_t size[DEVICE_CONV_AXES];
    if (conv->is_gradient || !conv->product.k || mla_merge_conv_axes(&merged, true, size) > 2)
        return false;
    *product = merged.product;
    product->m = size[0];
    product->n = conv->kg;
    product->k = conv->cg;
    for (int axis = 0; axis < DEVICE_BATCH_AXES; axis++)
        product->batch[axis] = axis ? size[axis] : conv->groups;
    struct device_matrix *const b[] = {&product->b.codes, &product->b.scale, &product->b.zero};
    for (int i = 0; i < COUNT(b); i++)
        for (int axis = conv->groups > 1; axis < DEVICE_BATCH_AXES; axis++)
            b[i]->batch[axis] = 0;
    product->quantization.group_shift = DEVICE_ONE_GROUP;
    return true;
}
