/* Calls of training.h. Those of attention's and RoPE's gradients are beside their forward calls. */
#include "floats.h"

static mulacc_tensor *optional_output(struct shape shape) {
    return one_in(3) ? NULL : output(any_type(), shape);
}

static void gated(void) {
    const struct shape shape = any_shape(0, MULACC_MAX_RANK);
    const mulacc_tensor *gate = floats(shape), *up = floats(shape);
    const mulacc_tensor *out = output_or(gate, any_type(), shape);
    const mulacc_activation activation = code(ANY_ROW(EACH_ACTIVATION));
    const double *clamp = any_clamp(activation);
    if (one_in(2)) {
        (void)RUN(0, mulacc_activate_gated, activation, clamp, gate, up, out);
    } else {
        const mulacc_tensor *dy = floats(shape), *dup = output_or(up, any_type(), shape);
        (void)RUN(0, mulacc_activate_gated_gradient, activation, clamp, gate, up, dy, out, dup);
    }
}

static void softmax_gradient(void) {
    const struct shape shape = any_shape(1, MULACC_MAX_RANK);
    const int32_t axis = axis_code(pick(shape.rank), shape.rank);
    const mulacc_tensor *y = floats(shape), *dy = floats(shape);
    const mulacc_tensor *dx = output_or(dy, any_type(), shape);
    if (one_in(2))
        (void)RUN(0, mulacc_softmax_gradient, y, dy, axis, dx);
    else
        (void)RUN(0, mulacc_log_softmax_gradient, y, dy, axis, dx);
}

static void norm_gradient(void) {
    const struct shape shape = any_shape(1, MULACC_MAX_RANK);
    const int axis = pick(shape.rank);
    struct shape slice = shape;
    for (int i = 0; i < axis; i++)
        slice = spliced(slice, 0, (struct shape){0});
    mulacc_norm_params p = MULACC_NORM_PARAMS_INIT;
    p.axis = axis_code(axis, shape.rank);
    p.eps = real(p.eps);
    p.weight = optional(part_of(shape, 0));
    const mulacc_norm_params *params = sized(&p, false);
    const mulacc_tensor *x = floats(shape), *dy = floats(shape), *addend = optional(shape);
    const mulacc_tensor *dx = output_or(dy, any_type(), shape);
    const mulacc_tensor *dweight = optional_output(slice), *dbias = optional_output(slice);
    if (one_in(2))
        QUERY_AND_RUN(0, mulacc_layer_norm_gradient_query, mulacc_layer_norm_gradient, x, dy,
                      addend, dx, dweight, dbias, params);
    else
        QUERY_AND_RUN(0, mulacc_rms_norm_gradient_query, mulacc_rms_norm_gradient, x, dy, addend,
                      dx, dweight, dbias, params);
}

static void group_norm(void) {
    struct shape shape = any_shape(2, MULACC_MAX_RANK);
    mulacc_group_norm_params p = MULACC_GROUP_NORM_PARAMS_INIT;
    const int groups = 1 + pick(4);
    shape.size[1] -= shape.size[1] % groups;
    const struct shape vector = SHAPE(shape.size[1]);
    p.groups = code(groups);
    p.eps = real(p.eps);
    p.weight = optional(vector);
    p.bias = optional(vector);
    const mulacc_group_norm_params *params = sized(&p, false);
    const mulacc_tensor *x = floats(shape), *out = output_or(x, any_type(), shape);
    if (one_in(2)) {
        QUERY_AND_RUN(0, mulacc_group_norm_query, mulacc_group_norm, x, out, params);
        return;
    }
    const mulacc_tensor *dy = floats(shape);
    const mulacc_tensor *dweight = optional_output(vector), *dbias = optional_output(vector);
    QUERY_AND_RUN(0, mulacc_group_norm_gradient_query, mulacc_group_norm_gradient, x, dy, out,
                  dweight, dbias, params);
}

static void scatter_add(void) {
    const struct shape table = any_shape(1, MULACC_MAX_RANK), list = any_shape(0, 4);
    const int axis = pick(table.rank);
    const int32_t given = axis_code(axis, table.rank);
    const mulacc_tensor *indices =
        operand(CHECKED, index_type(), list, -table.size[axis] * pick(2), table.size[axis] - 1);
    const mulacc_tensor *x = floats(spliced(table, axis, list)), *out = output(any_type(), table);
    QUERY_AND_RUN(0, mulacc_scatter_add_query, mulacc_scatter_add, x, given, indices, out);
}

static void adamw(void) {
    enum { MOST = 2, ARRAYS = 5 };
    const int count = pick(MOST + 1), arrays = ARRAYS - pick(2);
    const mulacc_tensor *member[ARRAYS][MOST] = {0}, *array[ARRAYS] = {0};
    for (int i = 0; i < count; i++) {
        const struct shape shape = any_shape(0, 4);
        for (int a = 0; a < arrays; a++)
            member[a][i] = a == 1 ? floats(shape) : output(any_type(), shape);
    }
    mulacc_adamw_params p = MULACC_ADAMW_PARAMS_INIT;
    p.maximize = code(pick(2));
    p.rate = real(p.rate);
    p.beta1 = real(p.beta1);
    p.beta2 = real(p.beta2);
    p.eps = real(p.eps);
    p.weight_decay = real(p.weight_decay);
    p.rate_scale = optional((struct shape){0});
    p.gradient_scale = optional((struct shape){0});
    const mulacc_adamw_params *params = sized(&p, false);
    const mulacc_tensor *t =
        operand(OUTPUT, one_in(3) ? MULACC_F32 : index_type(), (struct shape){0}, 0, 9);
    /* The arrays hold copies of the descriptors, so an output is spoilt before they are made. */
    if (!may_run(0))
        return;
    for (int a = 0; a < arrays; a++) {
        mulacc_tensor copies[MOST] = {0};
        for (int i = 0; i < count; i++)
            copies[i] = member[a][i] ? *member[a][i] : copies[i];
        array[a] = a < ARRAYS - 1 && perturbs() ? NULL : copy_of(copies, count * sizeof *copies);
    }
    if (CALL(mulacc_adamw, context, count, array[0], array[1], array[2], array[3], array[4], t,
             params, options) ||
        one_in(2))
        (void)QUERY(mulacc_adamw_query, context, perturbs() ? -1 : count, array[0], array[1],
                    array[2], array[3], array[4], t, params, options, choice);
}

void fuzz_training(void) {
    typedef void (*operation)(void);
    start_calls(MULACC_REPRODUCIBLE);
    ONE_OF(operation, gated, softmax_gradient, norm_gradient, group_norm, scatter_add, adamw)();
}
