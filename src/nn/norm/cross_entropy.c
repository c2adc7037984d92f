/* The exported cross-entropy, and its checks. */
#include <math.h>

#include "nn/call.h"
#include "nn/norm/problem.h"

enum { GRADIENT, LOSS, SCORES, LABELS, CLASS_WEIGHTS, DLOSS, OPERANDS };

/* Returns a view of an operand that broadcasts to the losses, with an axis of size 1 for the
 * classes, which `after` axes follow. */
static mulacc_tensor with_class_axis(const mulacc_tensor *t, int after) {
    mulacc_tensor view = *t;
    if (t->rank <= after)
        return view;
    const int axis = view.rank++ - after;
    for (int i = t->rank; i > axis; i--) {
        view.size[i] = t->size[i - 1];
        view.stride[i] = t->stride[i - 1];
    }
    view.size[axis] = 1;
    return view;
}

static mulacc_status check_params(const struct nn_call *call,
                                  const mulacc_cross_entropy_params *p) {
    if (!isgreaterequal(p->label_smoothing, 0) || p->label_smoothing > 1)
        return FAIL(MULACC_ERROR_ARGUMENT, "label_smoothing is %g; it must be from 0 to 1",
                    p->label_smoothing);
    if (p->ignores != 0 && p->ignores != 1)
        return FAIL(MULACC_ERROR_ARGUMENT, "ignores is %d; it must be 0 or 1", p->ignores);
    if (p->averages != 0 && p->averages != 1)
        return FAIL(MULACC_ERROR_ARGUMENT, "averages is %d; it must be 0 or 1", p->averages);
    const struct {
        bool is_set;
        const char *name;
    } options[] = {{p->class_weights, "cross_entropy with class_weights"},
                   {p->label_smoothing != 0, "cross_entropy with label_smoothing"},
                   {p->ignores, "cross_entropy with ignore_index"},
                   {p->averages, "cross_entropy that averages"},
                   {p->dloss, "cross_entropy with dloss"}};
    for (int i = 0; i < COUNT(options); i++)
        if (options[i].is_set)
            TRY(mla_require_cpu(call->context, options[i].name));
    return MULACC_OK;
}

static double weight_of(const struct nn_call *call, const struct line *weights, int64_t label) {
    float value[MOST_LANES];
    if (!weights->data)
        return 1;
    const char *at = weights->data + label * weights->stride;
    if (weights->type == MULACC_F32)
        memcpy(value, at, sizeof *value);
    else
        call->kernel->read(weights, at, 1, value);
    return value[0];
}

/* Checks the labels that are not ignored, and sums their weights in row-major order. */
static mulacc_status weigh_labels(const struct nn_call *call, const mulacc_tensor *labels,
                                  int64_t classes, const struct target *t, double *total) {
    struct axes loops;
    mla_find_axes((slots){labels}, 0, ALL_AXES, LOGICAL, 0, &loops);
    const struct loop *inner = &loops.axis[0];
    double sum = 0;
    for (int64_t first = 0; first < loops.count; first += inner->size) {
        ptrdiff_t offset[SLOTS] = {0};
        axes_move(&loops, 0, first, offset);
        const char *at = (const char *)labels->data + offset[0];
        for (int64_t i = 0; i < inner->size; i++) {
            const int64_t label = load_index(at + i * inner->stride[0], labels->type);
            if (t->ignores && label == t->ignore_index)
                continue;
            if (label < 0 || label >= classes)
                return FAIL(MULACC_ERROR_INDEX,
                            "labels has %lld at the row-major position %lld, which is out of range "
                            "for %lld classes and is not ignored",
                            (long long)label, (long long)(first + i), (long long)classes);
            sum += weight_of(call, &t->weights, label);
        }
    }
    *total = sum;
    return MULACC_OK;
}

/* `tensor` has all the operands but the class weights. */
static mulacc_status run_on_cpu(struct nn_call *call, const struct operand *operand,
                                const mulacc_cross_entropy_params *p, const slots tensor) {
    const mulacc_tensor *x = tensor[X], *weights = p->class_weights;
    const int64_t classes = x->size[p->axis];
    struct target t = {.ignores = p->ignores, .ignore_index = p->ignore_index};
    if (weights)
        t.weights = (struct line){weights->data, stride_of(weights, 0), weights->type, false};
    double total = 1;
    if (p->ignores || p->averages)
        TRY(weigh_labels(call, operand[LABELS].tensor, classes, &t, &total));
    else
        TRY(mla_check_index_range(&operand[LABELS], 0, classes - 1, classes, "classes"));
    const double share = !p->averages ? 1 : total == 0 ? 0 : 1 / total;
    t.own_share = (float)((1 - p->label_smoothing) * share);
    t.even_share = (float)(p->label_smoothing / (double)classes * share);
    t.dx_scale = (float)p->dx_scale;
    t.smooths = p->label_smoothing != 0;

    static const float one = 1;
    mulacc_tensor along_classes = scalar_of(&one);
    double all_weights = weights ? 0 : (double)classes;
    if (t.smooths && weights) {
        along_classes = (mulacc_tensor){weights->data,
                                        weights->type,
                                        x->rank - p->axis,
                                        NULL,
                                        {classes, 1, 1, 1, 1, 1, 1, 1},
                                        {weights->stride[0]}};
        for (int64_t label = 0; label < classes; label++)
            all_weights += weight_of(call, &t.weights, label);
    }
    t.all_weights = (float)all_weights;
    slots all;
    memcpy(all, tensor, sizeof all);
    all[Y] = t.smooths ? &along_classes : NULL;
    return mla_nn_cross_entropy(call, all, 1U << (x->rank - 1 - p->axis), &t);
}

mulacc_status mulacc_cross_entropy(const mulacc_context *context, const mulacc_tensor *x,
                                   const mulacc_tensor *labels, const mulacc_tensor *loss,
                                   const mulacc_tensor *dx,
                                   const mulacc_cross_entropy_params *given,
                                   const mulacc_options *options) {
    struct nn_call call;
    struct operand operand[OPERANDS];
    mulacc_cross_entropy_params params = MULACC_CROSS_ENTROPY_PARAMS_INIT;
    TRY(mla_nn_begin_on_any_device("cross_entropy", context, options, &call));
    TRY(mla_read_grown_struct("params", given, &params,
                              offsetof(mulacc_cross_entropy_params, class_weights), sizeof params));
    TRY(check_params(&call, &params));
    TRY(mla_nn_check_float("x", x, &operand[SCORES]));
    TRY(mla_check_indices("labels", labels, &operand[LABELS]));
    TRY(mla_nn_check_float("loss", loss, &operand[LOSS]));
    TRY(mla_nn_check_optional("dx", dx, &operand[GRADIENT]));
    TRY(mla_nn_check_optional("class_weights", params.class_weights, &operand[CLASS_WEIGHTS]));
    TRY(mla_nn_check_optional("dloss", params.dloss, &operand[DLOSS]));
    TRY(mla_nn_check_axis(&operand[SCORES], &params.axis));
    const int axis = params.axis, after = x->rank - 1 - axis;
    const int64_t classes = x->size[axis];
    mulacc_tensor shape = {.rank = x->rank - 1};
    for (int i = 0; i < shape.rank; i++)
        shape.size[i] = x->size[i + (i >= axis)];
    TRY(mla_nn_check_shape(&operand[LABELS], &shape));
    TRY(mla_nn_check_shape(&operand[LOSS], &shape));
    TRY(mla_nn_check_shape(&operand[GRADIENT], x));
    TRY(mla_nn_check_shape(&operand[CLASS_WEIGHTS],
                           &(mulacc_tensor){.rank = 1, .size = {classes}}));
    if (params.dloss)
        TRY(mla_check_broadcast(&operand[DLOSS], &operand[LOSS], 0));
    TRY(mla_nn_check_overlap(operand, OPERANDS, 2, 1));
    if (classes > INT32_MAX)
        return FAIL(MULACC_ERROR_ARGUMENT, "x has %lld classes; they must be fewer than 2^31",
                    (long long)classes);
    if (is_empty(&operand[LABELS]))
        return mla_nn_end(&call, x);
    if (!classes)
        return FAIL(MULACC_ERROR_INDEX, "x has 0 classes, so every label is out of range");
    const mulacc_tensor chosen = with_class_axis(labels, after),
                        losses = with_class_axis(loss, after);
    if (call.context->backend) {
        TRY(mla_nn_check_places(&call, operand, OPERANDS));
        TRY(mla_nn_device_cross_entropy(&call, (slots){dx, x, &losses, [INDEX] = &chosen}, axis,
                                        params.dx_scale));
    } else {
        const mulacc_tensor dlosses = params.dloss ? with_class_axis(params.dloss, after) : losses;
        TRY(run_on_cpu(&call, operand, &params,
                       (slots){dx, x, [CENTER] = params.dloss ? &dlosses : NULL, [EXTRA] = &losses,
                               [INDEX] = &chosen}));
    }
    return mla_nn_end(&call, x);
}
