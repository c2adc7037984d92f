/* Calls of nn.h, and of the gradients that take the same parameters. */
#include <math.h>
#include <string.h>

#include "floats.h"

static struct shape resized(struct shape shape, int axis, int64_t size) {
    shape.size[axis] = size;
    return shape;
}

static void elementwise(void) {
    const struct shape shape = any_shape(0, MULACC_MAX_RANK);
    const mulacc_tensor *a = floats(part_of(shape, 0)), *b = floats(part_of(shape, 0));
    const mulacc_tensor *out = output_or(a, any_type(), shape);
    const mulacc_activation activation = code(ANY_ROW(EACH_ACTIVATION));
    const double *clamp = any_clamp(activation);
    const int which = pick(4);
    if (which == 0)
        (void)RUN(0, mulacc_unary, code(ANY_ROW(EACH_UNARY)), a, out);
    else if (which == 1)
        (void)RUN(0, mulacc_binary, code(ANY_ROW(EACH_BINARY)), a, b, out);
    else if (which == 2)
        (void)RUN(0, mulacc_activate, activation, clamp, a, out);
    else
        (void)RUN(0, mulacc_activate_gradient, activation, clamp, a, b, out);
}

static void reduce(void) {
    struct shape shape = any_shape(0, MULACC_MAX_RANK);
    const mulacc_reduction reduction = MULACC_REDUCE_SUM + pick(6);
    const mulacc_tensor *x = floats(shape);
    for (int axis = 0; axis < shape.rank; axis++)
        shape.size[axis] = one_in(2) ? 1 : shape.size[axis];
    const mulacc_tensor *out =
        output(reduction >= MULACC_REDUCE_ARGMAX ? index_type() : any_type(), shape);
    (void)RUN(0, mulacc_reduce, code(reduction), x, out);
}

static void top_k(void) {
    const struct shape shape = any_shape(1, MULACC_MAX_RANK);
    const int axis = pick(shape.rank);
    const int64_t n = shape.size[axis];
    const struct shape top = resized(shape, axis, integer(ONE_OF(int64_t, 1, n / 2, n / 16, n)));
    const mulacc_tensor *x = floats(shape), *values = output(any_type(), top);
    const mulacc_tensor *indices = output(index_type(), top);
    (void)RUN(0, mulacc_top_k, x, axis_code(axis, shape.rank), code(pick(2)), values, indices);
}

static void index_into(void) {
    const bool gathers = one_in(2);
    const struct shape table = any_shape(1, MULACC_MAX_RANK);
    const struct shape list = gathers ? any_shape(0, 4) : any_shape(1, 1);
    const int axis = pick(table.rank);
    const struct shape chosen = spliced(table, axis, list);
    const mulacc_tensor *indices =
        operand(CHECKED, index_type(), list, -table.size[axis] * pick(2), table.size[axis] - 1);
    const mulacc_tensor *x = floats(gathers ? table : chosen);
    const mulacc_tensor *out = output(any_type(), gathers ? chosen : table);
    if (gathers)
        (void)RUN(0, mulacc_gather, x, axis_code(axis, table.rank), indices, out);
    else
        (void)RUN(0, mulacc_scatter, x, axis_code(axis, table.rank), indices, out);
}

static void softmax(void) {
    const struct shape shape = any_shape(1, MULACC_MAX_RANK);
    const int axis = pick(shape.rank), which = pick(3);
    const int32_t given = axis_code(axis, shape.rank);
    const mulacc_tensor *x = floats(shape);
    const mulacc_tensor *out = which == 2 && one_in(3) ? NULL : output_or(x, any_type(), shape);
    if (which == 0) {
        (void)RUN(0, mulacc_softmax, x, given, out);
    } else if (which == 1) {
        (void)RUN(0, mulacc_log_softmax, x, given, out);
    } else {
        const struct shape rows = spliced(shape, axis, (struct shape){0});
        const mulacc_tensor *labels = operand(CHECKED, index_type(), rows, 0, shape.size[axis] - 1);
        const mulacc_tensor *loss = output(any_type(), rows);
        mulacc_cross_entropy_params p = {
            .struct_size = sizeof p, .axis = given, .dx_scale = real(1)};
        if (one_in(2)) {
            p.class_weights =
                one_in(2) ? NULL : operand(CHECKED, any_type(), SHAPE(shape.size[axis]), 0, 9);
            p.label_smoothing = real(pick(2) * 0.125);
            p.ignore_index = integer(pick(2));
            p.ignores = code(pick(2));
            p.averages = code(pick(2));
            p.dloss = optional(part_of(rows, 0));
        }
        const mulacc_cross_entropy_params *params = sized(&p, false);
        (void)RUN(0, mulacc_cross_entropy, x, labels, loss, out, params);
    }
}

static void norm(void) {
    const struct shape shape = any_shape(1, MULACC_MAX_RANK);
    mulacc_norm_params p = MULACC_NORM_PARAMS_INIT;
    p.axis = axis_code(pick(shape.rank), shape.rank);
    p.eps = real(p.eps);
    p.weight = optional(part_of(shape, 0));
    p.bias = optional(part_of(shape, 0));
    const mulacc_norm_params *params = sized(&p, false);
    const mulacc_tensor *x = floats(shape), *out = output_or(x, any_type(), shape);
    const bool adds = one_in(2), centers = one_in(2);
    const mulacc_tensor *residual = adds ? floats(one_in(2) ? shape : part_of(shape, 0)) : NULL;
    const mulacc_tensor *sum = adds ? output_or(residual, any_type(), shape) : NULL;
    if (adds && centers)
        (void)RUN(0, mulacc_add_layer_norm, x, residual, out, sum, params);
    else if (adds)
        (void)RUN(0, mulacc_add_rms_norm, x, residual, out, sum, params);
    else if (centers)
        (void)RUN(0, mulacc_layer_norm, x, out, params);
    else
        (void)RUN(0, mulacc_rms_norm, x, out, params);
}

static mulacc_type f64_or_any(bool is_f64) { return is_f64 ? MULACC_F64 : any_type(); }

static void rope(void) {
    const struct shape shape = any_shape(4, 4);
    const bool is_f64 = one_in(6);
    const int64_t tokens = shape.size[2], known = tokens + pick(3);
    const struct shape table = SHAPE(known, shape.size[3] / ONE_OF(int, 2, 2, 4));
    mulacc_rope_params p = MULACC_ROPE_PARAMS_INIT;
    p.pairing = code(pick(2));
    if (one_in(2))
        p.positions =
            operand(CHECKED, index_type(), part_of(SHAPE(shape.size[0], tokens), 0), 0, known - 1);
    const mulacc_rope_params *params = sized(&p, false);
    const mulacc_type type = f64_or_any(is_f64);
    const mulacc_tensor *cosines = input(f64_or_any(is_f64), table);
    const mulacc_tensor *sines = input(f64_or_any(is_f64), table);
    const mulacc_tensor *x = input(type, shape);
    const mulacc_tensor *out = output_or(x, one_in(2) ? type : f64_or_any(is_f64), shape);
    if (one_in(2))
        (void)RUN(0, mulacc_rope, x, cosines, sines, out, params);
    else
        (void)RUN(0, mulacc_rope_gradient, x, cosines, sines, out, params);
}

static void batch_norm(void) {
    enum { FORWARD, BACKWARD, FOLD } const which = pick(3);
    const struct shape shape = any_shape(which == FOLD ? 1 : 2, MULACC_MAX_RANK);
    const struct shape vector = SHAPE(shape.size[which != FOLD]);
    mulacc_batch_norm_params p = MULACC_BATCH_NORM_PARAMS_INIT;
    p.training = code(which != FOLD && one_in(2));
    p.eps = real(p.eps);
    p.momentum = real(p.momentum);
    p.weight = optional(vector);
    p.bias = optional(vector);
    const enum role role = p.training && which == FORWARD ? OUTPUT : INPUT;
    p.mean = p.training && one_in(3) ? NULL : operand(role, any_type(), vector, -9, 9);
    p.variance = p.training && one_in(3) ? NULL : operand(role, any_type(), vector, 0, 9);
    const mulacc_batch_norm_params *params = sized(&p, false);
    const mulacc_tensor *x = floats(shape), *out = output_or(x, any_type(), shape);
    if (which == FORWARD) {
        (void)RUN(0, mulacc_batch_norm, x, out, params);
    } else if (which == BACKWARD) {
        const mulacc_tensor *dy = floats(shape);
        const mulacc_tensor *dweight = one_in(3) ? NULL : output(any_type(), vector);
        const mulacc_tensor *dbias = one_in(3) ? NULL : output(any_type(), vector);
        (void)RUN(0, mulacc_batch_norm_gradient, x, dy, out, dweight, dbias, params);
    } else {
        const mulacc_tensor *bias = optional(vector);
        const mulacc_tensor *bias_out = output_or(bias, any_type(), vector);
        (void)RUN(0, mulacc_fold_batch_norm, x, bias, out, bias_out, params);
    }
}

static mulacc_pool_params any_pooling(struct shape *image) {
    mulacc_pool_params p = MULACC_POOL_PARAMS_INIT;
    p.kind = code(pick(3));
    for (int i = 0, global = one_in(6); i < image->rank - 2 && !global; i++) {
        const int64_t most = MULACC_MAX_CONV_STEP;
        p.window[i] = integer(one_in(16) ? most : one_in(4) ? extent() : pick(4));
        p.stride[i] = integer(one_in(16) ? most : pick(4));
        p.dilation[i] = integer(p.kind || !p.window[i] ? 1 : one_in(16) ? most : 1 + pick(2));
        const int64_t reach = max64(p.window[i] - 1, 0) * p.dilation[i];
        p.pad_before[i] = integer(ONE_OF(int64_t, 0, reach / 2, reach));
        p.pad_after[i] = integer(ONE_OF(int64_t, 0, reach / 2, reach));
        image->size[i + 2] += max64(reach - p.pad_before[i] - p.pad_after[i], 0);
    }
    return p;
}

static mulacc_tensor *pixels(enum role role, struct shape shape, bool may_be_codes) {
    const mulacc_type type = may_be_codes && one_in(3) ? MULACC_S8 + pick(2) : any_type();
    mulacc_tensor *t = operand(role, type, shape, -128, 127);
    quantize(t, CHECKED, shape, 0, -1);
    return t;
}

static void pool(void) {
    struct shape image = any_shape(3, 5), pooled = image;
    const mulacc_pool_params p = any_pooling(&image), *params = sized(&p, false);
    const bool forward = !one_in(3);
    const mulacc_tensor *x = pixels(forward ? INPUT : OUTPUT, image, forward);
    const int rank = x ? (int)min64(max64(x->rank, 0), MULACC_MAX_RANK) : 0;
    int64_t *size = result(rank * sizeof *size);
    if (QUERY(mulacc_pool_output_size, x, params, code(pick(2)), size))
        memcpy(pooled.size, size, rank * sizeof *size);
    const mulacc_tensor *y = pixels(forward ? OUTPUT : INPUT, pooled, forward), *indices = NULL;
    double work = elements(y);
    int64_t positions = 1;
    for (int axis = 2; axis < image.rank; axis++) {
        const int64_t window = params ? p.window[axis - 2] : 0;
        work *= window ? fmin((double)window, size_of(x, axis)) : size_of(x, axis);
        positions *= image.size[axis];
    }
    if ((p.kind == MULACC_POOL_MAX && (!forward || one_in(2))) != perturbs())
        indices = operand(forward ? OUTPUT : CHECKED, MULACC_S32, pooled, 0, positions - 1);
    if (forward)
        (void)RUN(work, mulacc_pool, x, y, indices, params);
    else
        (void)RUN(work, mulacc_pool_gradient, y, indices, x, params);
}

/* Keys or values: floats, or codes whose width may be split into groups. */
static const mulacc_tensor *cache(struct shape shape, bool is_f64, bool may_be_codes) {
    if (!may_be_codes || !one_in(3))
        return input(f64_or_any(is_f64), shape);
    const bool is_split = shape.size[3] % 32 == 0 && one_in(2);
    if (is_split)
        shape = spliced(shape, 3, SHAPE(shape.size[3] / 32, 32));
    mulacc_tensor *codes = input(MULACC_S8, shape);
    quantize(codes, INPUT, shape, 15, is_split ? -1 : 3);
    return codes;
}

/* Random starts seldom ascend unless there are few. */
static const mulacc_tensor *starts(int64_t batch, int64_t total) {
    return operand(CHECKED, index_type(), SHAPE(batch + 1), 0, total);
}

static void attention(void) {
    const struct shape s = any_shape(6, 6);
    const bool backward = one_in(3), is_f64 = one_in(6), is_plain = backward || is_f64;
    const bool ragged = one_in(4), packed = one_in(6),
               paged = packed || is_plain ? perturbs() : one_in(4);
    const int64_t batch = ragged || packed ? pick(4) : s.size[0];
    const int64_t key_heads = s.size[1], heads = key_heads * (1 + pick(3));
    const int64_t queries = s.size[2], length = s.size[3] + one_in(16) * KIB,
                  most = MULACC_MAX_ATTENTION_WIDTH;
    const int64_t width = integer(one_in(4) ? 32 << pick(2) : min64(s.size[4], most));
    const int64_t value_width = integer(one_in(4) ? 32 << pick(2) : min64(s.size[5], most));
    const int64_t entries = paged ? pick(6) : 1, keys = length * entries;
    const int64_t key_batch = paged ? 1 + pick(4) : packed || one_in(4) ? 1 : batch;
    mulacc_attention_params p = MULACC_ATTENTION_PARAMS_INIT;
    p.causal = code(pick(2));
    p.scale = real(pick(2));
    p.window = code(one_in(3) ? pick(200) : 0);
    p.round_weights = code(pick(2));
    p.soft_cap = real(one_in(3) ? 30 : 0);
    if (one_in(2))
        p.mask = input(one_in(2) ? MULACC_U8 : f64_or_any(is_f64),
                       part_of(SHAPE(batch, heads, queries, keys), 0));
    if (one_in(3))
        p.key_count = operand(CHECKED, index_type(), part_of(SHAPE(batch), 0), 0, keys);
    p.query_start = ragged ? starts(batch, queries) : NULL;
    p.key_start = packed ? starts(batch, keys) : NULL;
    if (paged)
        p.page_table =
            operand(CHECKED, index_type(), SHAPE(one_in(4) ? 1 : batch, entries), 0, key_batch - 1);
    const int64_t query_batch = ragged ? 1 : batch, items = packed ? 1 : batch;
    if (one_in(2))
        p.log_sum_exp = operand(backward ? INPUT : OUTPUT, is_f64 ? MULACC_F64 : MULACC_F32,
                                SHAPE(query_batch, heads, queries), -9, 300);
    const mulacc_attention_params *params = sized(&p, false);
    const struct shape of_q = SHAPE(query_batch, heads, queries, width),
                       of_out = resized(of_q, 3, value_width);
    const struct shape of_k = SHAPE(key_batch, key_heads, length, width),
                       of_v = resized(of_k, 3, value_width);
    const mulacc_tensor *q = input(f64_or_any(is_f64), of_q);
    const mulacc_tensor *k = cache(of_k, is_f64, !is_plain || perturbs());
    const mulacc_tensor *v = cache(of_v, is_f64, !is_plain || perturbs());
    const mulacc_tensor *out = (backward ? input : output)(f64_or_any(is_f64), of_out);
    const double work = (elements(q) + elements(out)) * size_of(k, 2) * size_of(p.page_table, 1);
    if (!backward) {
        QUERY_AND_RUN(work, mulacc_attention_query, mulacc_attention, q, k, v, out, params);
        return;
    }
    const mulacc_tensor *dy = input(f64_or_any(is_f64), of_out),
                        *dq = output(f64_or_any(is_f64), of_q);
    const mulacc_tensor *dk = output(f64_or_any(is_f64), resized(of_k, 0, items));
    const mulacc_tensor *dv = output(f64_or_any(is_f64), resized(of_v, 0, items));
    const mulacc_tensor *dmask =
        one_in(4) ? output(f64_or_any(is_f64), SHAPE(batch, heads, queries, keys)) : NULL;
    QUERY_AND_RUN(3 * work, mulacc_attention_gradient_query, mulacc_attention_gradient, q, k, v,
                  out, dy, dq, dk, dv, dmask, params);
}

static void draw(void) {
    const struct shape shape = any_shape(0, MULACC_MAX_RANK);
    const mulacc_philox place = {noise(), integer(0), integer(0)};
    const mulacc_philox *philox = perturbs() ? NULL : copy_of(&place, sizeof place);
    if (one_in(2)) {
        const mulacc_distribution kind = MULACC_RANDOM_BITS + pick(3);
        const mulacc_tensor *out =
            output(kind == MULACC_RANDOM_BITS ? MULACC_S32 : any_type(), shape);
        (void)RUN(0, mulacc_random, philox, code(kind), real(0), real(1), out);
    } else {
        const mulacc_tensor *x = floats(shape), *out = output_or(x, any_type(), shape);
        (void)RUN(0, mulacc_dropout, philox, real(0.25), x, out);
    }
}

void fuzz_nn(void) {
    typedef void (*operation)(void);
    start_calls(MULACC_REPRODUCIBLE);
    ONE_OF(operation, elementwise, reduce, top_k, index_into, softmax, norm, rope, batch_norm, pool,
           pool, attention, attention, draw)
    ();
}
