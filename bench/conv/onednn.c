/* oneDNN 3's forward convolution. */
#include "harness/onednn.h"

#include "layers.h"

enum { FORWARD_INFERENCE = 96, DIRECT = 1, WEIGHTS = 33 };

/* oneDNN has kernels of their own for one dimension. */
static int first_axis(const conv_operands *o) {
    return o->x.size[2] == 1 && o->out.size[2] == 1 && o->w.size[2] == 1 &&
           !o->params.pad_before[0];
}

static mulacc_tensor without_height(mulacc_tensor t, int dropped) {
    t.size[2] = t.size[2 + dropped];
    t.stride[2] = t.stride[2 + dropped];
    t.rank -= dropped;
    return t;
}

static int describe(const peer *rival, const void *data, void *engine, void *const *operand,
                    void **description) {
    const conv_operands *o = data;
    int64_t stride[12] = {0}, gaps[12] = {0}, padding[12] = {0};
    for (int i = first_axis(o), at = 0; i < 2; i++, at++) {
        stride[at] = o->params.stride[i];
        gaps[at] = o->params.dilation[i] - 1;
        padding[at] = o->params.pad_before[i];
    }
    void *attributes = NULL;
    onednn_require(DNNL(rival, "primitive_attr_create", (void **), &attributes));
    if (o->scales.type)
        onednn_require(DNNL(rival, "primitive_attr_set_scales_mask", (void *, int, int), attributes,
                            WEIGHTS, o->params.groups > 1 ? 3 : 1));
    const int status = DNNL(rival, "convolution_forward_primitive_desc_create",
                            (void **, void *, int, int, void *, void *, void *, void *, int64_t *,
                             int64_t *, int64_t *, int64_t *, void *),
                            description, engine, FORWARD_INFERENCE, DIRECT, operand[0], operand[1],
                            NULL, operand[2], stride, gaps, padding, padding, attributes);
    onednn_require(DNNL(rival, "primitive_attr_destroy", (void *), attributes));
    return status;
}

bool enter_onednn_conv(const peer *rival, const conv_operands *o, entrant *result) {
    const int dropped = first_axis(o);
    onednn_task task = {without_height(o->x, dropped),
                        without_height(o->w, dropped),
                        without_height(o->out, dropped),
                        o->scales,
                        1,
                        describe,
                        o};
    mulacc_tensor *w = &task.weights;
    if (o->params.groups > 1) {
        for (int axis = w->rank++; axis > 0; axis--) {
            w->size[axis] = w->size[axis - 1];
            w->stride[axis] = w->stride[axis - 1];
        }
        w->size[0] = o->params.groups;
        w->size[1] /= o->params.groups;
        w->stride[0] *= w->size[1];
    }
    return onednn_enter(rival, &task, result);
}
