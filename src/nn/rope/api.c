/* The exported rotary position embedding and its gradient, and their checks. */
#include "mulacc/training.h"
#include "nn/call.h"
#include "nn/rope/problem.h"

enum { RESULT, INPUT, FIRST_TABLE, SECOND_TABLE, POSITIONS, OPERANDS };

static mulacc_status check_shapes(const struct operand *operand) {
    const mulacc_tensor *x = operand[INPUT].tensor, *table = operand[FIRST_TABLE].tensor;
    if (x->rank != 4)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "%s has the shape %s; it must be [batch, heads, tokens, width]",
                    operand[INPUT].name, mla_shape_text(x).text);
    if (table->rank != 2 || table->size[1] > x->size[3] / 2)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "cosines has the shape %s; it must be [positions, pairs], with at most %lld "
                    "pairs for a width of %lld",
                    mla_shape_text(table).text, (long long)(x->size[3] / 2), (long long)x->size[3]);
    TRY(mla_nn_check_shape(&operand[SECOND_TABLE], table));
    return mla_nn_check_shape(&operand[RESULT], x);
}

/* A device checks the values of the positions itself. */
static mulacc_status check_positions(const struct nn_call *call, const struct operand *operand) {
    const mulacc_tensor *x = operand[INPUT].tensor;
    const int64_t known = operand[FIRST_TABLE].tensor->size[0];
    if (!operand[POSITIONS].tensor) {
        if (x->size[2] > known)
            return FAIL(MULACC_ERROR_INDEX,
                        "%s has %lld tokens, but the tables have only %lld positions",
                        operand[INPUT].name, (long long)x->size[2], (long long)known);
        return MULACC_OK;
    }
    const mulacc_tensor tokens = {.rank = 2, .size = {x->size[0], x->size[2]}};
    TRY(mla_check_broadcast(&operand[POSITIONS],
                            &(struct operand){"[batch, tokens]", &tokens, 0, 0}, 0));
    if (call->context->backend)
        return MULACC_OK;
    return mla_check_index_range(&operand[POSITIONS], 0, known - 1, known, "positions");
}

static mulacc_status turn(const mulacc_context *context, const mulacc_tensor *x,
                          const mulacc_tensor *cosines, const mulacc_tensor *sines,
                          const mulacc_tensor *out, const mulacc_rope_params *given,
                          const mulacc_options *options, bool is_gradient) {
    struct nn_call call;
    struct operand operand[OPERANDS] = {0};
    mulacc_rope_params params = MULACC_ROPE_PARAMS_INIT;
    const char *name = is_gradient ? "dy" : "x";
    TRY(is_gradient ? mla_nn_begin("rope_gradient", context, options, &call)
                    : mla_nn_begin_on_any_device("rope", context, options, &call));
    TRY(mla_read_struct("params", given, &params, sizeof params));
    if (params.pairing != MULACC_ROPE_HALVES && params.pairing != MULACC_ROPE_ADJACENT)
        return FAIL(MULACC_ERROR_ARGUMENT, "pairing is %d, which is no known pairing",
                    params.pairing);
    const bool is_f64 = x && x->type == MULACC_F64;
    TRY(mla_nn_check_like(name, x, name, is_f64, &operand[INPUT]));
    TRY(mla_nn_check_like("cosines", cosines, name, is_f64, &operand[FIRST_TABLE]));
    TRY(mla_nn_check_like("sines", sines, name, is_f64, &operand[SECOND_TABLE]));
    TRY(mla_nn_check_like(is_gradient ? "dx" : "out", out, name, is_f64, &operand[RESULT]));
    if (params.positions)
        TRY(mla_check_indices("positions", params.positions, &operand[POSITIONS]));
    TRY(check_shapes(operand));
    TRY(mla_nn_check_overlap(operand, OPERANDS, 1, 1));
    TRY(check_positions(&call, operand));
    TRY(mla_nn_check_places(&call, operand, OPERANDS));
    if (!is_empty(&operand[INPUT]))
        TRY(mla_nn_rope(
            &call,
            (slots){out, x, [COSINES] = cosines, [SINES] = sines, [INDEX] = params.positions},
            params.pairing == MULACC_ROPE_ADJACENT, is_gradient));
    return mla_nn_end(&call, operand[INPUT].tensor);
}

mulacc_status mulacc_rope(const mulacc_context *context, const mulacc_tensor *x,
                          const mulacc_tensor *cosines, const mulacc_tensor *sines,
                          const mulacc_tensor *out, const mulacc_rope_params *params,
                          const mulacc_options *options) {
    return turn(context, x, cosines, sines, out, params, options, false);
}

mulacc_status mulacc_rope_gradient(const mulacc_context *context, const mulacc_tensor *dy,
                                   const mulacc_tensor *cosines, const mulacc_tensor *sines,
                                   const mulacc_tensor *dx, const mulacc_rope_params *params,
                                   const mulacc_options *options) {
    return turn(context, dy, cosines, sines, dx, params, options, true);
}
