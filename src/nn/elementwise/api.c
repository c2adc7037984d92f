/* The exported functions for the rows of base/elementwise.h, and their checks. */
#include <math.h>

#include "nn/call.h"
#include "nn/elementwise/problem.h"

/* Only a back end compiles the scalar column, but a build without one must notice a gap too. */
#define HAS_SCALAR(NAME, vector, scalar)                                                           \
    _Static_assert(sizeof(#scalar) > 1, #NAME " has no scalar expression");
#define ACTIVATION_HAS_SCALAR(NAME, vector, scalar, gradient) HAS_SCALAR(NAME, vector, scalar)
EACH_ACTIVATION(ACTIVATION_HAS_SCALAR)
EACH_UNARY(HAS_SCALAR)
EACH_BINARY(HAS_SCALAR)

/* Checks the output and one or two inputs, and runs the operator. `names` ends early with NULL. `p`
 * has only its bounds, since clearing it would take a tenth of a small call. */
static mulacc_status check_and_run(struct nn_call *call, const char *const names[Y + 1],
                                   const slots tensor, enum elementwise_op op,
                                   struct elementwise_problem *p) {
    p->op = op;
    p->random = NULL;
    struct operand operand[Y + 1];
    int count = 0;
    for (; count <= Y && names[count]; count++) {
        TRY(mla_nn_check_float(names[count], tensor[count], &operand[count]));
        TRY(mla_check_broadcast(&operand[count], &operand[OUTPUT], 0));
    }
    TRY(mla_nn_check_overlap(operand, count, 1, 2));
    if (is_empty(&operand[OUTPUT]))
        return mla_nn_end(call, tensor[OUTPUT]);
    if (call->context->backend) {
        TRY(mla_nn_check_places(call, operand, count));
        TRY(mla_nn_device_elementwise(call, tensor, p->op, p->low, p->high));
    } else {
        mla_nn_elementwise(call, tensor, p);
    }
    return mla_nn_end(call, tensor[OUTPUT]);
}

mulacc_status mulacc_unary(const mulacc_context *context, mulacc_unary_function function,
                           const mulacc_tensor *x, const mulacc_tensor *out,
                           const mulacc_options *options) {
    struct nn_call call;
    TRY(mla_nn_begin_on_any_device("unary", context, options, &call));
    struct elementwise_problem p;
    p.low = p.high = 0;
    switch (function) {
        EACH_UNARY(CASE_OF_ROW)
        return check_and_run(&call, (const char *[]){"out", "x", NULL}, (slots){out, x}, function,
                             &p);
    default:
        return FAIL(MULACC_ERROR_ARGUMENT, "function is %d, which is no known unary function",
                    function);
    }
}

mulacc_status mulacc_binary(const mulacc_context *context, mulacc_binary_function function,
                            const mulacc_tensor *a, const mulacc_tensor *b,
                            const mulacc_tensor *out, const mulacc_options *options) {
    struct nn_call call;
    TRY(mla_nn_begin_on_any_device("binary", context, options, &call));
    struct elementwise_problem p;
    p.low = p.high = 0;
    switch (function) {
        EACH_BINARY(CASE_OF_ROW)
        return check_and_run(&call, (const char *[]){"out", "a", "b"}, (slots){out, a, b}, function,
                             &p);
    default:
        return FAIL(MULACC_ERROR_ARGUMENT, "function is %d, which is no known binary function",
                    function);
    }
}

mulacc_status mla_nn_read_activation(mulacc_activation activation, const double *clamp,
                                     struct elementwise_problem *p) {
    if (!is_activation(activation))
        return FAIL(MULACC_ERROR_ARGUMENT, "activation is %d, which is no known activation",
                    activation);
    if (!clamp != (activation != MULACC_CLAMP))
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "activation is %d and clamp is %s; MULACC_CLAMP and clamp go together",
                    activation, clamp ? "set" : "NULL");
    if (clamp && !islessequal(clamp[0], clamp[1]))
        return FAIL(MULACC_ERROR_ARGUMENT, "clamp is {%g, %g}; min must be at most max", clamp[0],
                    clamp[1]);
    p->low = clamp ? (float)clamp[0] : 0;
    p->high = clamp ? (float)clamp[1] : INFINITY;
    return MULACC_OK;
}

mulacc_status mulacc_activate(const mulacc_context *context, mulacc_activation activation,
                              const double *clamp, const mulacc_tensor *x, const mulacc_tensor *out,
                              const mulacc_options *options) {
    struct nn_call call;
    struct elementwise_problem p;
    TRY(mla_nn_begin_on_any_device("activate", context, options, &call));
    TRY(mla_nn_read_activation(activation, clamp, &p));
    return check_and_run(&call, (const char *[]){"out", "x", NULL}, (slots){out, x}, activation,
                         &p);
}

mulacc_status mulacc_activate_gradient(const mulacc_context *context, mulacc_activation activation,
                                       const double *clamp, const mulacc_tensor *x,
                                       const mulacc_tensor *dy, const mulacc_tensor *dx,
                                       const mulacc_options *options) {
    struct nn_call call;
    struct elementwise_problem p;
    TRY(mla_nn_begin_on_any_device("activate_gradient", context, options, &call));
    TRY(mla_nn_read_activation(activation, clamp, &p));
    return check_and_run(&call, (const char *[]){"dx", "x", "dy"}, (slots){dx, x, dy},
                         GRADIENT_OFFSET + activation, &p);
}
