/* The reference: plain loops and libm, sharing nothing with the library. */
#include "reference.h"

#include <math.h>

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
        return x;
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

static expectation finish(const product *p, expectation sum, double c, double bias, double addend) {
    long double roundoff = element_of(element_of(p->a.type)->sum_type)->roundoff;
    long double scaled = p->alpha * sum.value, kept = (long double)p->beta * c;
    long double error = fabs(p->alpha) * sum.error +
                        EPILOGUE_ROUNDOFFS * roundoff * (fabsl(scaled) + fabsl(kept) + fabs(bias));
    expectation y = expect_activation(p, scaled + kept + bias);
    y.error += STEEPEST * error + roundoff * fabsl(y.value);
    y.value += addend;
    y.error += element_of(p->out.type)->roundoff * (fabsl(y.value) + y.error);
    return y;
}

/* An operand of the epilogue, broadcast to the output; zeros if it is absent. */
static const double *term(const mulacc_tensor *tensor, shape out) {
    return tensor && tensor->type ? gather(tensor, out)
                                  : operand_memory(shape_count(out) * sizeof(double));
}

/* A factor with k as its last axis, broadcast to the output's batch. */
static const double *factor(mulacc_tensor tensor, shape out) {
    out.size[out.rank - 2] = tensor.size[tensor.rank - 2];
    out.size[out.rank - 1] = tensor.size[tensor.rank - 1];
    return gather(&tensor, out);
}

expectation *expect_product(const product *p) {
    shape out = shape_of(&p->out);
    int64_t m = out.size[out.rank - 2], n = out.size[out.rank - 1], k = p->a.size[p->a.rank - 1];
    const mulacc_tensor *c_tensor = p->c.type ? &p->c : &p->out;
    const double *a = factor(p->a, out), *b = factor(transposed(p->b), out);
    const double *c = term(p->beta == 0 ? NULL : c_tensor, out);
    const double *bias = term(&p->bias, out), *addend = term(&p->addend, out);
    double roundoff =
        p->values == REALS ? element_of(element_of(p->a.type)->sum_type)->roundoff : 0;

    int64_t count = shape_count(out);
    expectation *expected = operand_memory(count * sizeof *expected);
    for (int64_t i = 0; i < count; i++) {
        int64_t row = i / n, column = row / m * n + i % n;
        expectation sum = dot(a + row * k, b + column * k, p->alpha == 0 ? 0 : k, roundoff);
        expected[i] = finish(p, sum, c[i], bias[i], addend[i]);
    }
    return expected;
}
