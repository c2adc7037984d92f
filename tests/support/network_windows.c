/* Random calls of pooling and its gradient. */
#include "network.h"

#include "base/type.h"

static mulacc_tensor channels_last(const trial *t, mulacc_type type, shape s) {
    const mulacc_tensor stored =
        operand(type, SHAPE(s.size[0], s.size[2], s.size[3], s.size[1]), t->guard, REALS);
    const int64_t *step = stored.stride;
    return (mulacc_tensor){stored.data,
                           type,
                           4,
                           NULL,
                           {s.size[0], s.size[1], s.size[2], s.size[3]},
                           {step[0], step[3], step[1], step[2]}};
}

/* The places in `x` that output i covers, and how many there are. */
static int window_of(const mulacc_pool_params *p, shape in, shape out, int64_t i, int64_t *places) {
    int count = 0;
    for (int64_t tap = 0; tap < p->window[0] * p->window[1]; tap++) {
        const int64_t row =
            i / out.size[3] % out.size[2] * p->stride[0] - p->pad_before[0] + tap / p->window[1];
        const int64_t column =
            i % out.size[3] * p->stride[1] - p->pad_before[1] + tap % p->window[1];
        if (row >= 0 && row < in.size[2] && column >= 0 && column < in.size[3])
            places[count++] =
                (i / out.size[3] / out.size[2] * in.size[2] + row) * in.size[3] + column;
    }
    return count;
}

static int first_greatest(const double *values, const int64_t *places, int count) {
    int best = 0;
    for (int j = 0; j < count; j++)
        best = values[places[j]] > values[places[best]] ? j : best;
    return best;
}

const char *pool_fault(trial *t) {
    mulacc_pool_params p = MULACC_POOL_PARAMS_INIT;
    const bool maximum = random_between(0, 1), gradient = !random_between(0, 2),
               wide = random_between(0, 1);
    p.kind = maximum ? MULACC_POOL_MAX : MULACC_POOL_AVERAGE;
    shape in = {4, {0}}, out = in;
    in.size[0] = trial_size(2);
    in.size[1] = trial_size(wide ? 4 : 300);
    for (int i = 0; i < 2; i++) {
        p.window[i] = random_between(1, 4);
        p.stride[i] = random_between(1, 3);
        p.pad_before[i] = random_between(0, p.window[i] - 1);
        p.pad_after[i] = random_between(0, p.window[i] - 1);
        in.size[i + 2] = p.window[i] - 1 + trial_size(i && wide ? 600 : 6);
    }
    const mulacc_type type = gradient || random_between(0, 3) ? trial_type() : MULACC_S8;
    const mulacc_tensor x = random_between(0, 1) ? trial_input(t, in) : channels_last(t, type, in);
    if (mulacc_pool_output_size(&x, &p, (int32_t)random_between(0, 1), out.size))
        return mulacc_error_message();
    const mulacc_tensor dy = wide ? trial_input(t, out) : channels_last(t, trial_type(), out);
    const mulacc_tensor indices =
        operand(MULACC_S32, out, t->guard | random_output_layout(), UNSET);
    const mulacc_tensor *chosen = maximum && gradient ? &indices : NULL;
    const double *values = values_of(&x);
    if (chosen) {
        const mulacc_tensor y = operand(MULACC_F32, out, t->guard, UNSET);
        if (mulacc_pool(t->context, &x, &y, chosen, &p, &t->options))
            return mulacc_error_message();
    }
    const double *slopes = values_of(&dy);
    double *expected =
        trial_output(t, is_byte(x.type) && maximum ? x.type : trial_type(), gradient ? in : out);
    for (int64_t i = 0, places[16] = {0}; i < shape_count(out); i++) {
        const int count = window_of(&p, in, out, i, places);
        const int best = first_greatest(values, places, count);
        for (int j = 0; j < count; j++)
            expected[gradient ? places[j] : i] +=
                (maximum ? j == best : 1.0 / count) * (gradient ? slopes[i] : values[places[j]]);
    }
    return trial_verdict(
        t,
        gradient ? mulacc_pool_gradient(t->context, &dy, chosen, &t->out, &p, &t->options)
                 : mulacc_pool(t->context, &x, &t->out, NULL, &p, &t->options),
        expected, is_byte(x.type) ? 2e-5 : 4e-6);
}
