/* Convolutions in one to three dimensions, plain and transposed, and their gradients.
 *
 * PyTorch has checked nothing yet, so whatever it would refuse must be left to it. */
#include "mulacc/conv.h"
#include "operand.h"
#include "speed.h"

struct arguments {
    const struct tensor *x, *w;
    struct integers stride, padding, dilation, output_padding;
    bool is_transposed;
    int64_t groups;
};

struct convolution {
    const mulacc_context *context;
    mulacc_tensor x, w, y; /* `y` has only its type and sizes */
    mulacc_conv_params params;
    const int *order; /* of the axes of every result, in memory */
};

static const int planar[] = {0, 1, 2, 3, 4};

/* Whether PyTorch takes a tensor for channels-last: its strides do not fall from the channels to
 * the last axis and from there back to the batch. If its channels' stride is all that it has to go
 * by, the tensor is planar. */
static bool is_channels_last(const mulacc_tensor *t) {
    int64_t least = t->stride[1] * t->size[1];
    for (int axis = t->rank - 1; axis > 1; axis--) {
        if (t->stride[axis] < least)
            return false;
        least = t->stride[axis] * t->size[axis];
    }
    return t->stride[1] != 0 && least != t->stride[1] && t->stride[0] >= least;
}

/* Programs depend on the layout of a result: `view` fails on another, and compiled graphs assert
 * it. In two dimensions it is channels-last if either operand is. In one, PyTorch first makes `x`
 * planar, unless it is both. The remaining cases depend on the kernel that PyTorch would choose,
 * and are left to it. */
static enum verdict choose_order(struct convolution *c) {
    static const int channels_last[] = {0, 2, 3, 1};
    const int rank = c->x.rank;
    const bool x_counts = rank > 3 || c->x.size[1] == 1 || c->x.size[2] == 1;
    const bool is_last = is_channels_last(&c->w) || (x_counts && is_channels_last(&c->x));
    c->order = is_last ? channels_last : planar;
    return is_last && rank != 4 ? LEFT_FOR_OPERANDS : SERVED;
}

/* A list of one number stands for that number along each axis. */
static enum verdict read_list(struct integers list, int axes, int64_t least, int64_t *to) {
    if (list.count != axes && list.count != 1)
        return LEFT_FOR_OPERANDS;
    for (int axis = 0; axis < axes; axis++) {
        to[axis] = list.at[list.count == 1 ? 0 : axis];
        if (to[axis] < least || to[axis] > MULACC_MAX_CONV_STEP)
            return LEFT_FOR_OPERANDS;
    }
    return SERVED;
}

static enum verdict read_arguments(const struct arguments *given, struct convolution *c) {
    TRY(as_input(given->x, &c->x));
    TRY(judge_type(CONVOLUTIONS, c->x.type));
    TRY(as_input(given->w, &c->w));
    const int axes = c->x.rank - 2;
    if (c->w.type != c->x.type || c->w.rank != c->x.rank || axes < 1 || axes > 3 ||
        given->groups < 1 || given->groups > INT32_MAX)
        return LEFT_FOR_OPERANDS;
    mulacc_conv_params *params = &c->params;
    *params = (mulacc_conv_params)MULACC_CONV_PARAMS_INIT;
    params->transposed = given->is_transposed;
    params->groups = (int32_t)given->groups;
    int64_t extra[3];
    TRY(read_list(given->stride, axes, 1, params->stride));
    TRY(read_list(given->dilation, axes, 1, params->dilation));
    TRY(read_list(given->padding, axes, 0, params->pad_before));
    TRY(read_list(given->padding, axes, 0, params->pad_after));
    TRY(read_list(given->output_padding, axes, 0, extra));
    c->y = (mulacc_tensor){.type = c->x.type, .rank = c->x.rank};
    TRY(verdict_of(mulacc_conv_output_size(&c->x, &c->w, params, c->y.size)));
    for (int axis = 0; axis < axes; axis++) {
        if (c->y.size[2 + axis] < 1 ||
            extra[axis] >= (given->is_transposed ? params->stride[axis] : 1))
            return LEFT_FOR_OPERANDS;
        c->y.size[2 + axis] += extra[axis];
    }
    TRY(choose_order(c));
    return find_context(&c->context);
}

static enum verdict convolve(const struct arguments *given, const struct tensor *given_bias,
                             struct tensor **y) {
    struct convolution c;
    mulacc_tensor bias;
    mulacc_epilogue epilogue = MULACC_EPILOGUE_INIT;
    TRY(read_arguments(given, &c));
    TRY(judge_convolution(&c.x, &c.w, &c.y, &c.params, false));
    if (given_bias) {
        TRY(as_input(given_bias, &bias));
        if (bias.type != c.x.type || bias.rank != 1 || bias.size[0] != c.y.size[1])
            return LEFT_FOR_OPERANDS;
        epilogue.bias = &bias;
    }
    TRY(new_result(&c.y, c.order, y));
    return verdict_of(mulacc_conv(c.context, &c.x, &c.w, &c.y, &c.params, &epilogue, NULL));
}

/* The last four arguments concern only GPUs. */
static struct tensor *convolution(struct tensor *result, const struct tensor *x,
                                  const struct tensor *w, const struct optional_tensor *bias,
                                  struct integers stride, struct integers padding,
                                  struct integers dilation, bool is_transposed,
                                  struct integers output_padding, int64_t groups, bool benchmark,
                                  bool deterministic, bool cudnn, bool tf32) {
    const int64_t began = begin_call();
    const struct arguments given = {
        x, w, stride, padding, dilation, output_padding, is_transposed, groups};
    struct tensor *y = NULL;
    const enum verdict verdict = convolve(&given, tensor_in(bias), &y);
    return_result(verdict, y, result);
    if (verdict != SERVED)
        ORIGINAL(convolution)
    (result, x, w, bias, stride, padding, dilation, is_transposed, output_padding, groups,
     benchmark, deterministic, cudnn, tf32);
    end_call(&convolution_operator, verdict, began);
    return result;
}

enum { DX, DW, DBIAS, GRADIENTS };

struct wanted {
    bool gradient[GRADIENTS];
};

static enum verdict differentiate(const struct arguments *given, const struct tensor *given_dy,
                                  struct wanted wanted, struct tensor **gradients) {
    struct convolution c;
    mulacc_tensor dy;
    TRY(read_arguments(given, &c));
    TRY(judge_convolution(&c.x, &c.w, &c.y, &c.params, true));
    TRY(as_input(given_dy, &dy));
    if (dy.type != c.y.type || dy.rank != c.y.rank)
        return LEFT_FOR_OPERANDS;
    for (int axis = 0; axis < dy.rank; axis++)
        if (dy.size[axis] != c.y.size[axis])
            return LEFT_FOR_OPERANDS;
    if (wanted.gradient[DX]) {
        mulacc_tensor dx = c.x;
        mulacc_conv_params reversed = c.params;
        reversed.transposed = !reversed.transposed;
        TRY(new_result(&dx, c.order, &gradients[DX]));
        TRY(verdict_of(mulacc_conv(c.context, &dy, &c.w, &dx, &reversed, NULL, NULL)));
    }
    if (wanted.gradient[DW]) {
        mulacc_tensor dw = c.w;
        TRY(new_result(&dw, c.order, &gradients[DW]));
        TRY(verdict_of(
            mulacc_conv_filter_gradient(c.context, &c.x, &dy, &dw, &c.params, NULL, NULL)));
    }
    if (wanted.gradient[DBIAS]) {
        mulacc_tensor dbias = mulacc_vector(NULL, dy.type, dy.size[1]);
        TRY(new_result(&dbias, planar, &gradients[DBIAS]));
        TRY(verdict_of(mulacc_conv_bias_gradient(c.context, &dy, &dbias, NULL, NULL)));
    }
    return SERVED;
}

/* The results are a std::tuple, whose members lie last first. */
static struct tensor *convolution_backward(struct tensor *results, const struct tensor *dy,
                                           const struct tensor *x, const struct tensor *w,
                                           struct optional_integers bias_sizes,
                                           struct integers stride, struct integers padding,
                                           struct integers dilation, bool is_transposed,
                                           struct integers output_padding, int64_t groups,
                                           struct wanted wanted) {
    const int64_t began = begin_call();
    const struct arguments given = {
        x, w, stride, padding, dilation, output_padding, is_transposed, groups};
    struct tensor *gradients[GRADIENTS] = {NULL};
    const enum verdict verdict = differentiate(&given, dy, wanted, gradients);
    for (int i = 0; i < GRADIENTS; i++)
        return_result(verdict, gradients[i], &results[GRADIENTS - 1 - i]);
    if (verdict != SERVED)
        ORIGINAL(convolution_backward)
    (results, dy, x, w, bias_sizes, stride, padding, dilation, is_transposed, output_padding,
     groups, wanted);
    end_call(&convolution_backward_operator, verdict, began);
    return results;
}

struct aten_operator convolution_operator = {
    .name = "convolution",
    .ours = (any_function *)convolution,
    .symbol = "_ZN2at6native12_convolutionERKNS_6TensorES3_RKSt8optionalIS1_EN3c108ArrayRefIlEESA_"
              "SA_bSA_lbbbb"};
struct aten_operator convolution_backward_operator = {
    .name = "convolution_backward",
    .ours = (any_function *)convolution_backward,
    .symbol = "_ZN2at6native20convolution_backwardERKNS_6TensorES3_S3_N3c1016OptionalArrayRefIlEENS"
              "4_8ArrayRefIlEES8_S8_bS8_lSt5arrayIbLm3EE"};
