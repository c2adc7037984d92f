/* The exported reductions, and their checks. */
#include "nn/call.h"
#include "nn/elementwise/problem.h"
#include "nn/reduce/problem.h"

/* Checks the reduction, and says whether its results are indices. */
static mulacc_status read_reduction(mulacc_reduction reduction, bool *gives_indices) {
    switch ((enum reduction)reduction) {
    case REDUCE_SUM:
    case REDUCE_MEAN:
    case REDUCE_MAX:
    case REDUCE_MIN:
        *gives_indices = false;
        return MULACC_OK;
    case REDUCE_ARGMAX:
    case REDUCE_ARGMIN:
        *gives_indices = true;
        return MULACC_OK;
    case REDUCE_MOMENTS:
        break;
    }
    return FAIL(MULACC_ERROR_ARGUMENT, "reduction is %d, which is no known reduction", reduction);
}

mulacc_status mulacc_reduce(const mulacc_context *context, mulacc_reduction reduction,
                            const mulacc_tensor *x, const mulacc_tensor *out,
                            const mulacc_options *options) {
    struct nn_call call;
    struct operand operand[2];
    bool gives_indices = false;
    TRY(mla_nn_begin_on_any_device("reduce", context, options, &call));
    TRY(read_reduction(reduction, &gives_indices));
    TRY(mla_nn_check_float("x", x, &operand[X]));
    TRY((gives_indices ? mla_check_indices : mla_nn_check_float)("out", out, &operand[OUTPUT]));
    bool fits = out->rank == x->rank;
    double count = 1;
    for (int axis = 0; fits && axis < x->rank; axis++) {
        fits = out->size[axis] == 1 || out->size[axis] == x->size[axis];
        count *= out->size[axis] == 1 ? (double)x->size[axis] : 1;
    }
    if (!fits)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "out has the shape %s; it must be that of x, %s, with 1 on each axis to reduce",
                    mla_shape_text(out).text, mla_shape_text(x).text);
    if ((count == 0 && reduction != MULACC_REDUCE_SUM) || (count > INT32_MAX && gives_indices))
        return FAIL(
            MULACC_ERROR_ARGUMENT, "reducing the shape %s to %s takes %.0f elements at a time; %s",
            mla_shape_text(x).text, mla_shape_text(out).text, count,
            count == 0 ? "only a sum may take none" : "for indices they must be fewer than 2^31");
    TRY(mla_nn_check_overlap(operand, 2, 1, 0));
    TRY(mla_nn_check_places(&call, operand, 2));
    if (!is_empty(&operand[X])) {
        TRY(mla_nn_reduce(&call, (slots){out, x}, reduction, NULL));
    } else if (!is_empty(&operand[OUTPUT]) && call.context->backend) {
        TRY(mla_nn_device_elementwise(&call, (slots){out}, MULACC_IDENTITY, 0, 0));
    } else if (!is_empty(&operand[OUTPUT])) {
        const mulacc_tensor zero = scalar_of(&(float){0});
        mla_nn_elementwise(&call, (slots){out, &zero},
                           &(struct elementwise_problem){.op = OP_IDENTITY});
    }
    return mla_nn_end(&call, x);
}
