/* The table of element-wise operators. The argument checks, the epilogue, the CPU's kernels and the
 * back ends all expand it, and the tests hold the public headers and Python to it. It is C and C++.
 * docs/dev/adding-an-operator.md says how to add a row.
 *
 * A list applies the macro ROW to each of its rows, whose columns are:
 *
 *   NAME      MULACC_NAME is the public constant, and mulacc.nn.name the Python function.
 *   vector    The result on the CPU, from vectors x and y, in the words of src/simd. It must have
 *             the same bits on every ISA, so it calls no libm function.
 *   scalar    The result on a device, from numbers x and y, in the words of <tgmath.h>. Each back
 *             end defines the other functions that this column calls.
 *   gradient  For an activation, the vector dy times the derivative at x. The derivatives are in
 *             nn/elementwise/kernels/derivatives.h.
 *
 * An activation also serves the epilogue, so its first two expressions must suit f64 too. */
#ifndef MLA_BASE_ELEMENTWISE_H
#define MLA_BASE_ELEMENTWISE_H

#include <stdbool.h>

#include "mulacc/epilogue.h"

/* clang-format off */

/* Microkernels and integer epilogues apply these three themselves, so this list does not grow.
 * `low` and `high` are the bounds, which for ReLU are 0 and infinity. */
#define EACH_CLAMP_ACTIVATION(ROW)                                                                 \
    ROW(IDENTITY, x,                     x,                     dy)                                \
    ROW(RELU,     v_clamp(x, low, high), clamped(x, low, high), v_if_between(x, low, high, dy))    \
    ROW(CLAMP,    v_clamp(x, low, high), clamped(x, low, high), v_if_between(x, low, high, dy))

#define EACH_GENERAL_ACTIVATION(ROW)                                                               \
    ROW(GELU,      v_gelu(x),      gelu(x),      dy * v_gelu_derivative(x))                        \
    ROW(GELU_TANH, v_gelu_tanh(x), gelu_tanh(x), dy * v_gelu_tanh_derivative(x))                   \
    ROW(SILU,      v_silu(x),      silu(x),      dy * v_silu_derivative(x))                        \
    ROW(SIGMOID,   v_sigmoid(x),   sigmoid(x),   dy * v_sigmoid_derivative(x))                     \
    ROW(TANH,      v_tanh(x),      tanh(x),      dy * v_tanh_derivative(x))

#define EACH_UNARY(ROW)                                                                            \
    ROW(EXP,  v_exp(x),  exp(x))                                                                   \
    ROW(LOG,  v_log(x),  log(x))                                                                   \
    ROW(SQRT, v_sqrt(x), sqrt(x))

#define EACH_BINARY(ROW)                                                                           \
    ROW(ADD,      x + y,           x + y)                                                          \
    ROW(SUBTRACT, x - y,           x - y)                                                          \
    ROW(MULTIPLY, x * y,           x * y)                                                          \
    ROW(DIVIDE,   x / y,           x / y)                                                          \
    ROW(MAXIMUM,  v_maximum(x, y), isnan(x) || x > y ? x : y)                                      \
    ROW(MINIMUM,  v_minimum(x, y), isnan(x) || x < y ? x : y)

/* clang-format on */

#define EACH_ACTIVATION(ROW) EACH_CLAMP_ACTIVATION(ROW) EACH_GENERAL_ACTIVATION(ROW)
#define EACH_ELEMENTWISE(ROW) EACH_ACTIVATION(ROW) EACH_UNARY(ROW) EACH_BINARY(ROW)

/* A ROW that gives the label of a switch over public constants. */
#define CASE_OF_ROW(NAME, ...) case MULACC_##NAME:

static inline bool is_activation(mulacc_activation code) {
    switch (code) {
        EACH_ACTIVATION(CASE_OF_ROW)
        return true;
    default:
        return false;
    }
}

#endif
