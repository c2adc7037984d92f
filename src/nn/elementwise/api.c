/* The operators that go element by element: arithmetic, activations and random numbers. */
#include <float.h>
#include <math.h>

#include "nn/axes.h"
#include "nn/call.h"

struct job {
    const struct nn_kernel *kernel;
    const struct map_problem *p;
};

static void map_range(const void *argument, struct range positions, void *memory) {
    (void)memory;
    const struct job *job = argument;
    job->kernel->map(job->p, positions);
}

void mla_nn_map(struct nn_call *call, const slots tensor, struct map_problem *p) {
    struct axes *axes = &p->axes;
    mla_nn_axes(tensor, OUTPUT, ALL_AXES, BY_STRIDE, axes);
    /* Starting a run costs as much as gathering some twenty elements one by one. */
    for (int i = 1; i < axes->rank && axes->axis[0].size < 16; i++)
        if (axes->axis[i].size > 4 * axes->axis[0].size) {
            const struct loop first = axes->axis[0];
            axes->axis[0] = axes->axis[i];
            axes->axis[i] = first;
        }
    mla_nn_lines(tensor, &axes->axis[0], p->line);
    (void)mla_nn_share(call, axes->count, 1, 0, map_range, &(struct job){call->kernel, p});
}

/* Checks the operands that have names, and maps them. */
static mulacc_status map(struct nn_call *call, const char *name, const char *const names[Y + 1],
                         slots tensor, struct map_problem *p) {
    struct operand operand[Y + 1];
    int count = 0;
    for (; count <= Y && names[count]; count++) {
        const bool bits = p->function == MULACC_RANDOM_BITS;
        TRY((bits ? mla_check_indices : mla_nn_check_float)(names[count], tensor[count],
                                                            &operand[count]));
        TRY(mla_check_broadcast(&operand[count], &operand[OUTPUT], 0));
    }
    TRY(mla_nn_check_apart(operand, count, 1, 2));
    if (is_empty(&operand[OUTPUT]))
        return mla_nn_end(call, name, tensor[OUTPUT]);
    if (call->context->backend) {
        TRY(mla_nn_check_places(call, operand, count));
        TRY(mla_nn_device_map(
            call, tensor, OUTPUT,
            &(struct device_groups){.function = p->function, .low = p->a, .high = p->b}));
        return mla_nn_end(call, name, tensor[OUTPUT]);
    }

    /* As a tensor of bytes in row-major order, its offsets are the elements' numbers. */
    mulacc_tensor numbers;
    if (p->function == MAP_DROPOUT || p->function >= MULACC_RANDOM_BITS) {
        numbers = *tensor[OUTPUT];
        numbers.type = MULACC_U8;
        for (int64_t axis = numbers.rank - 1, stride = 1; axis >= 0; stride *= numbers.size[axis--])
            numbers.stride[axis] = stride;
        tensor[INDEX] = &numbers;
    }
    if (p->gradient && p->function == MULACC_IDENTITY)
        tensor[X] = tensor[Y];
    mla_nn_map(call, tensor, p);
    tensor[INDEX] = NULL;
    return mla_nn_end(call, name, tensor[OUTPUT]);
}

mulacc_status mulacc_unary(const mulacc_context *context, mulacc_unary_function function,
                           const mulacc_tensor *x, const mulacc_tensor *out,
                           const mulacc_options *options) {
    struct nn_call call;
    TRY(mla_nn_begin_anywhere(context, options, &call));
    if (function < MULACC_EXP || function > MULACC_SQRT)
        return FAIL(MULACC_ERROR_ARGUMENT, "function is %d, which is no known unary function",
                    function);
    return map(&call, "unary", (const char *[]){"out", "x", NULL}, (slots){out, x},
               &(struct map_problem){.function = function});
}

mulacc_status mulacc_binary(const mulacc_context *context, mulacc_binary_function function,
                            const mulacc_tensor *a, const mulacc_tensor *b,
                            const mulacc_tensor *out, const mulacc_options *options) {
    struct nn_call call;
    TRY(mla_nn_begin_anywhere(context, options, &call));
    if (function < MULACC_ADD || function > MULACC_MINIMUM)
        return FAIL(MULACC_ERROR_ARGUMENT, "function is %d, which is no known binary function",
                    function);
    return map(&call, "binary", (const char *[]){"out", "a", "b"}, (slots){out, a, b},
               &(struct map_problem){.function = function});
}

static mulacc_status read_activation(mulacc_activation activation, const double *clamp,
                                     struct map_problem *p) {
    if (activation < MULACC_IDENTITY || activation > MULACC_TANH)
        return FAIL(MULACC_ERROR_ARGUMENT, "activation is %d, which is no known activation",
                    activation);
    if (!clamp != (activation != MULACC_CLAMP))
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "activation is %d and clamp is %s; MULACC_CLAMP and clamp go together",
                    activation, clamp ? "set" : "NULL");
    if (clamp && !islessequal(clamp[0], clamp[1]))
        return FAIL(MULACC_ERROR_ARGUMENT, "clamp is {%g, %g}; min must be at most max", clamp[0],
                    clamp[1]);
    p->function = activation == MULACC_RELU ? MULACC_CLAMP : activation;
    p->a = clamp ? (float)clamp[0] : 0;
    p->b = clamp ? (float)clamp[1] : INFINITY;
    return MULACC_OK;
}

mulacc_status mulacc_activate(const mulacc_context *context, mulacc_activation activation,
                              const double *clamp, const mulacc_tensor *x, const mulacc_tensor *out,
                              const mulacc_options *options) {
    struct nn_call call;
    struct map_problem p = {0};
    TRY(mla_nn_begin_anywhere(context, options, &call));
    TRY(read_activation(activation, clamp, &p));
    return map(&call, "activate", (const char *[]){"out", "x", NULL}, (slots){out, x}, &p);
}

mulacc_status mulacc_activate_gradient(const mulacc_context *context, mulacc_activation activation,
                                       const double *clamp, const mulacc_tensor *x,
                                       const mulacc_tensor *dy, const mulacc_tensor *dx,
                                       const mulacc_options *options) {
    struct nn_call call;
    struct map_problem p = {.gradient = true};
    TRY(mla_nn_begin(context, options, &call));
    TRY(read_activation(activation, clamp, &p));
    return map(&call, "activate_gradient", (const char *[]){"dx", "x", "dy"}, (slots){dx, x, dy},
               &p);
}

/* The greatest value of the type that is below `x`, within the type's range. */
static float greatest_below(mulacc_type type, float x) {
    const int digits = type == MULACC_BF16 ? 8 : type == MULACC_F16 ? 11 : FLT_MANT_DIG;
    const double below = nextafterf(x, -INFINITY);
    int exponent;
    (void)frexp(below, &exponent);
    const int lowest = type == MULACC_F16 ? -13 : FLT_MIN_EXP;
    const double unit = ldexp(1, (exponent > lowest ? exponent : lowest) - digits);
    return (float)(floor(below / unit) * unit);
}

static mulacc_status read_distribution(double a, double b, mulacc_type type,
                                       struct map_problem *p) {
    const bool uniform = p->function == MULACC_RANDOM_UNIFORM;
    if (p->function == MULACC_RANDOM_BITS)
        return type == MULACC_S32
                   ? MULACC_OK
                   : FAIL(MULACC_ERROR_TYPE, "out is %s; for random bits it must be s32",
                          type_name(type));
    if (!uniform && p->function != MULACC_RANDOM_NORMAL)
        return FAIL(MULACC_ERROR_ARGUMENT, "distribution is %d, which is no known distribution",
                    p->function);
    p->a = (float)a;
    p->b = (float)(uniform ? b - a : b);
    if (!isfinite(p->a) || !isfinite(p->b) || p->b < 0)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    uniform ? "the bounds are %g and %g; they must be in order, and finite in f32 "
                              "as their difference must be"
                            : "the mean is %g and the deviation %g; they must be finite in f32, "
                              "and the deviation not negative",
                    a, b);
    p->ceiling = fmaxf(p->a, greatest_below(type, (float)b));
    return MULACC_OK;
}

mulacc_status mulacc_random(const mulacc_context *context, const mulacc_philox *philox,
                            mulacc_distribution distribution, double a, double b,
                            const mulacc_tensor *out, const mulacc_options *options) {
    struct nn_call call;
    struct operand unused;
    TRY(mla_nn_begin(context, options, &call));
    if (!philox)
        return FAIL(MULACC_ERROR_ARGUMENT, "philox is NULL");
    struct map_problem p = {.function = distribution, .philox = *philox};
    TRY(mla_check_tensor("out", out, &unused));
    TRY(read_distribution(a, b, out->type, &p));
    return map(&call, "random", (const char *[]){"out", NULL, NULL}, (slots){out}, &p);
}

mulacc_status mulacc_dropout(const mulacc_context *context, const mulacc_philox *philox, double p,
                             const mulacc_tensor *x, const mulacc_tensor *out,
                             const mulacc_options *options) {
    struct nn_call call;
    TRY(mla_nn_begin(context, options, &call));
    if (!philox)
        return FAIL(MULACC_ERROR_ARGUMENT, "philox is NULL");
    if (!isgreaterequal(p, 0) || p > 1)
        return FAIL(MULACC_ERROR_ARGUMENT, "p is %g; it must be from 0 to 1", p);
    return map(&call, "dropout", (const char *[]){"out", "x", NULL}, (slots){out, x},
               &(struct map_problem){.function = MAP_DROPOUT,
                                     .b = p < 1 ? (float)(1 / (1 - p)) : 0,
                                     .keep = p < 1 ? (uint32_t)(p * 0x1p32) : 0,
                                     .philox = *philox});
}
