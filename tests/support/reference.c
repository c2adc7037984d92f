/* The reference: plain loops and libm, sharing nothing with the library. */
#include "reference.h"

#include "quantized.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

/* A unit in the last place is up to two roundoffs. */
enum { ACTIVATION_ROUNDOFFS = 8, EPILOGUE_ROUNDOFFS = 4 };

/* No activation is steeper than GELU is at sqrt 2. */
static const long double STEEPEST = 1.13L;

bool is_close(double actual, expectation expected) {
    if (!isfinite(expected.value))
        return isnan(expected.value) ? isnan(actual) : actual == expected.value;
    return fabsl(actual - expected.value) <= expected.error;
}

static long double sigmoid(long double x) { return 1 / (1 + expl(-x)); }

/* x times a gate that closes faster than x grows. */
static long double gated(long double x, long double gate) { return gate == 0 ? 0 : x * gate; }

/* The GELUs are in forms that do not cancel for negative x. */
static long double activate(const product *p, long double x) {
    if (isnan(x))
        return x;
    switch (p->activation) {
    case MULACC_IDENTITY:
        return x;
    case MULACC_RELU:
        return fmaxl(x, 0);
    case MULACC_CLAMP:
        return fminl(fmaxl(x, p->clamp_min), p->clamp_max);
    case MULACC_GELU:
        return gated(x, erfcl(-x / sqrtl(2)) / 2);
    case MULACC_GELU_TANH:
        return gated(x, sigmoid(2 * sqrtl(2 / M_PIl) * (x + 0.044715L * x * x * x)));
    case MULACC_SILU:
        return gated(x, sigmoid(x));
    case MULACC_SIGMOID:
        return sigmoid(x);
    case MULACC_TANH:
        return tanhl(x);
    default:
        fprintf(stderr, "%s has no reference for activation %d\n", __FILE__, p->activation);
        abort();
    }
}

expectation expect_activation(const product *p, long double x) {
    const element_type *sum = element_of(element_of(p->a.type)->sum_type);
    expectation y = {activate(p, x), 0};
    if (p->activation <= MULACC_CLAMP || !isfinite(x))
        return y;
    long double relative = ACTIVATION_ROUNDOFFS * sum->roundoff;
    y.error = relative * fabsl(y.value) + sum->min_subnormal;
    /* A GELU's negative tail is so steep that one rounding of x^2 or x^3 moves it by many units. */
    if (x < 0 && (p->activation == MULACC_GELU || p->activation == MULACC_GELU_TANH))
        y.error += fabsl(activate(p, x * (1 + relative / 2)) - y.value);
    /* A gate too small to be a normal number may be taken as 0. */
    if (x < -1 && fabsl(y.value) < sum->min_normal * -x)
        y.error += fabsl(y.value);
    return y;
}

/* Any order of summing k products is within k roundoffs of the sum of their magnitudes. */
static expectation dot(const double *x, const double *y, int64_t k, long double roundoff) {
    long double sum = 0;
    double magnitude = 0;
    for (int64_t i = 0; i < k; i++) {
        sum += (long double)x[i] * y[i];
        magnitude += fabs(x[i] * y[i]);
    }
    return (expectation){sum, k * roundoff * magnitude};
}

static double roundoff_of(const product *p) {
    return p->out.type == MULACC_S32 ? 0 : element_of(element_of(p->a.type)->sum_type)->roundoff;
}

static expectation finish(const product *p, expectation sum, double c, double bias, double addend) {
    long double roundoff = roundoff_of(p);
    long double scaled = p->alpha * sum.value, kept = (long double)p->beta * c;
    long double error = fabs(p->alpha) * sum.error +
                        EPILOGUE_ROUNDOFFS * roundoff * (fabsl(scaled) + fabsl(kept) + fabs(bias));
    expectation y = expect_activation(p, scaled + kept + bias);
    y.error += STEEPEST * error + roundoff * fabsl(y.value);
    y.value += addend;
    const element_type *out = element_of(p->out.type);
    y.error += (out->roundoff + roundoff) * (fabsl(y.value) + y.error) + out->min_subnormal / 2;
    /* A quantised term is rounded when it is scaled. */
    y.error += p->addend.quantization ? roundoff * fabs(addend) : 0;
    if (out->roundoff && fabsl(y.value) > out->max)
        y.value = rounded_to(p->out.type, y.value);
    return y;
}

/* From values to the codes of an 8-bit output. */
static void requantise(const mulacc_tensor *out, expectation *y) {
    const double *scale = spread(out, ITS_SCALES, shape_of(out));
    const double *zero = spread(out, ITS_ZEROS, shape_of(out));
    for (int64_t i = 0, count = shape_count(shape_of(out)); i < count; i++) {
        const long double code = y[i].value / scale[i];
        y[i].value =
            fminl(fmaxl(code + zero[i], least_code(out->type)), element_of(out->type)->max);
        y[i].error = y[i].error / scale[i] + fabsl(code) * 0x1p-24 + 0.5;
    }
}

/* An operand of the epilogue, broadcast to the output; zeros if it is absent. */
static const double *term(const mulacc_tensor *tensor, shape out) {
    return tensor && tensor->type ? decode(tensor, out)
                                  : operand_memory(shape_count(out) * sizeof(double));
}

/* A factor with k as its last axis, broadcast to the output's batch. */
static double *factor(const mulacc_tensor *tensor, bool turn, shape out) {
    const int64_t rows = out.size[out.rank - 2] = tensor->size[tensor->rank - 2];
    const int64_t columns = out.size[out.rank - 1] = tensor->size[tensor->rank - 1];
    double *values = decode(tensor, out);
    if (!turn)
        return values;
    const int64_t count = shape_count(out);
    double *turned = operand_memory(count * sizeof(double));
    for (int64_t first = 0; first < count; first += rows * columns)
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < columns; j++)
                turned[first + j * rows + i] = values[first + i * columns + j];
    return turned;
}

static void quantise_group(double *x, int64_t count) {
    double size = 0;
    for (int64_t i = 0; i < count; i++)
        size = fmax(size, fabs(x[i]));
    const float scale = fmaxf((float)size / 127, FLT_MIN);
    for (int64_t i = 0; i < count; i++)
        x[i] = (double)scale * roundevenf((float)x[i] / scale);
}

/* What the call's flags do to the factors, which have these many rows of k. */
static void lower(const product *p, double *a, int64_t a_rows, double *b, int64_t b_rows,
                  int64_t k) {
    const element_type *left = element_of(p->a.type), *right = element_of(p->b.type);
    if (p->options.flags & MULACC_ROUND_TO_TF32 && left->bytes == 4 && right->bytes == 4) {
        for (int64_t i = 0; i < a_rows * k; i++)
            a[i] = rounded_to(MULACC_TF32, a[i]);
        for (int64_t i = 0; i < b_rows * k; i++)
            b[i] = rounded_to(MULACC_TF32, b[i]);
    }
    if (p->options.flags & MULACC_QUANTIZE_A && left->roundoff && !right->roundoff) {
        const mulacc_quantization *q = p->b.quantization;
        const int64_t group = q && q->group_size ? q->group_size : 128;
        for (int64_t i = 0; i < a_rows; i++)
            for (int64_t l = 0; l < k; l += group)
                quantise_group(a + i * k + l, min64(group, k - l));
    }
}

double roundoff_of_sums(const product *p, int64_t k) {
    /* Scales cost up to three more roundings of each product, and Arm's bf16 dot rounds to odd. */
    const double roundoff = p->values == REALS ? roundoff_of(p) : 0;
    if (p->a.quantization || p->b.quantization || p->options.flags & MULACC_QUANTIZE_A)
        return roundoff * (1 + 3.0 / max64(k, 1));
    return p->a.type == MULACC_BF16 && p->b.type == MULACC_BF16 ? 2 * roundoff : roundoff;
}

expectation *expect_epilogue(const product *p, expectation *sums) {
    const shape out = shape_of(&p->out);
    const mulacc_tensor *c_tensor = p->c.type ? &p->c : &p->out;
    const double *c = term(p->beta == 0 ? NULL : c_tensor, out);
    const double *bias = term(&p->bias, out), *addend = term(&p->addend, out);
    for (int64_t i = 0, count = shape_count(out); i < count; i++)
        sums[i] = finish(p, sums[i], c[i], bias[i], addend[i]);
    if (element_of(p->out.type)->bytes == 1)
        requantise(&p->out, sums);
    return sums;
}

expectation *expect_product(const product *p) {
    shape out = shape_of(&p->out);
    int64_t m = out.size[out.rank - 2], n = out.size[out.rank - 1], k = p->a.size[p->a.rank - 1];
    double *a = factor(&p->a, false, out), *b = factor(&p->b, true, out);
    const double roundoff = roundoff_of_sums(p, k);
    int64_t count = shape_count(out);
    if (count)
        lower(p, a, count / n, b, count / m, k);
    expectation *sums = operand_memory(count * sizeof *sums);
    for (int64_t i = 0; i < count; i++) {
        int64_t row = i / n, column = row / m * n + i % n;
        sums[i] = dot(a + row * k, b + column * k, p->alpha == 0 ? 0 : k, roundoff);
    }
    return expect_epilogue(p, sums);
}
