/* Random numbers and dropout: a copy and a product whose last input comes from Philox. */
#include <float.h>
#include <math.h>

#include "device/device.h"
#include "nn/call.h"
#include "nn/elementwise/problem.h"

/* The significant bits of bf16 and f16, and what FLT_MIN_EXP is for f16. */
enum { BF16_MANT_DIG = 8, F16_MANT_DIG = 11, F16_MIN_EXP = -13 };

/* Computes out = x random, or with no `x` out = random. `operand` has the output and x. */
static mulacc_status run(struct nn_call *call, const struct operand operand[X + 1],
                         const struct random_input *random, double a, double b) {
    const mulacc_tensor *out = operand[OUTPUT].tensor, *x = operand[X].tensor;
    if (is_empty(&operand[OUTPUT]))
        return mla_nn_end(call, out);
    /* In a tensor of bytes in row-major order, an element's offset is its number. */
    mulacc_tensor numbers = *out;
    numbers.type = MULACC_U8;
    for (int64_t axis = numbers.rank - 1, stride = 1; axis >= 0; stride *= numbers.size[axis--])
        numbers.stride[axis] = stride;
    const slots tensor = {out, x, [INDEX] = &numbers};
    if (call->context->backend) {
        struct device_random r = {.random = *random, .a = a, .b = b};
        TRY(mla_nn_check_places(call, operand, X + 1));
        TRY(mla_nn_device_loops(tensor, OUTPUT, ALL_AXES, BY_STRIDE, &r.loops));
        const type_set types = mla_nn_device_operands(tensor, COUNT(r.data), r.data, r.type);
        TRY(mla_device_run(call->context, BACKEND_RANDOM, types, &r, &call->options, NULL));
    } else {
        mla_nn_elementwise(
            call, tensor,
            &(struct elementwise_problem){.op = x ? OP_MULTIPLY : OP_IDENTITY, .random = random});
    }
    return mla_nn_end(call, out);
}

/* The greatest value of the type that is below `x`, within the type's range. */
static float greatest_below(mulacc_type type, float x) {
    const int digits = type == MULACC_BF16  ? BF16_MANT_DIG
                       : type == MULACC_F16 ? F16_MANT_DIG
                                            : FLT_MANT_DIG;
    const double below = nextafterf(x, -INFINITY);
    int exponent;
    (void)frexp(below, &exponent);
    const int lowest = type == MULACC_F16 ? F16_MIN_EXP : FLT_MIN_EXP;
    const double unit = ldexp(1, (exponent > lowest ? exponent : lowest) - digits);
    return (float)(floor(below / unit) * unit);
}

/* Returns whether the two are finite in f32, and the scale is not negative. */
static bool set_offset_and_scale(struct random_input *random, double offset, double scale) {
    random->offset = (float)offset;
    random->scale = (float)scale;
    return isfinite(random->offset) && isfinite(random->scale) && random->scale >= 0;
}

static mulacc_status read_distribution(mulacc_distribution distribution, double a, double b,
                                       mulacc_type type, struct random_input *random) {
    switch (distribution) {
    case MULACC_RANDOM_BITS:
        random->distribution = RANDOM_BITS;
        if (type != MULACC_S32)
            return FAIL(MULACC_ERROR_TYPE, "out is %s; for random bits it must be s32",
                        type_name(type));
        return MULACC_OK;
    case MULACC_RANDOM_UNIFORM:
        random->distribution = RANDOM_UNIFORM;
        if (!set_offset_and_scale(random, a, b - a))
            return FAIL(MULACC_ERROR_ARGUMENT,
                        "the bounds are %g and %g; they must be in order, and finite in f32 as "
                        "their difference must be",
                        a, b);
        /* Without this, rounding to the output's type could reach b. */
        random->ceiling = fmaxf(random->offset, greatest_below(type, (float)b));
        return MULACC_OK;
    case MULACC_RANDOM_NORMAL:
        random->distribution = RANDOM_NORMAL;
        if (!set_offset_and_scale(random, a, b))
            return FAIL(MULACC_ERROR_ARGUMENT,
                        "the mean is %g and the deviation %g; they must be finite in f32, and the "
                        "deviation not negative",
                        a, b);
        return MULACC_OK;
    default:
        return FAIL(MULACC_ERROR_ARGUMENT, "distribution is %d, which is no known distribution",
                    distribution);
    }
}

mulacc_status mulacc_random(const mulacc_context *context, const mulacc_philox *philox,
                            mulacc_distribution distribution, double a, double b,
                            const mulacc_tensor *out, const mulacc_options *options) {
    struct nn_call call;
    struct operand operand[X + 1] = {0};
    TRY(mla_nn_begin_on_any_device("random", context, options, &call));
    if (!philox)
        return FAIL(MULACC_ERROR_ARGUMENT, "philox is NULL");
    struct random_input random = {.philox = *philox};
    TRY(mla_check_tensor("out", out, operand));
    TRY(read_distribution(distribution, a, b, out->type, &random));
    TRY((distribution == MULACC_RANDOM_BITS ? mla_check_indices : mla_nn_check_float)("out", out,
                                                                                      operand));
    TRY(mla_check_self_overlap(operand));
    return run(&call, operand, &random, a, b);
}

mulacc_status mulacc_dropout(const mulacc_context *context, const mulacc_philox *philox, double p,
                             const mulacc_tensor *x, const mulacc_tensor *out,
                             const mulacc_options *options) {
    struct nn_call call;
    struct operand operand[2];
    TRY(mla_nn_begin_on_any_device("dropout", context, options, &call));
    if (!philox)
        return FAIL(MULACC_ERROR_ARGUMENT, "philox is NULL");
    if (!isgreaterequal(p, 0) || p > 1)
        return FAIL(MULACC_ERROR_ARGUMENT, "p is %g; it must be from 0 to 1", p);
    TRY(mla_nn_check_float("out", out, &operand[OUTPUT]));
    TRY(mla_nn_check_float("x", x, &operand[X]));
    TRY(mla_check_broadcast(&operand[X], &operand[OUTPUT], 0));
    TRY(mla_nn_check_overlap(operand, 2, 1, 1));
    const struct random_input mask = {.distribution = RANDOM_DROPOUT,
                                      .scale = p < 1 ? (float)(1 / (1 - p)) : 0,
                                      .threshold = p < 1 ? (uint32_t)(p * 0x1p32) : 0,
                                      .philox = *philox};
    return run(&call, operand, &mask, p, 0);
}
