/* Random calls of attention's gradient, in every type. Each checks one of its outputs. */
#include "network.h"

#include <math.h>

enum { Q, K, V, DY, INPUTS, DMASK = DY, OUTPUTS };

typedef struct {
    mulacc_attention_params params;
    mulacc_tensor in[INPUTS], mask;
    shape extent[OUTPUTS];
    const double *values[INPUTS], *masks;
    double *gradient[OUTPUTS];
} gradient_call;

static bool one_in(int n) { return !random_between(0, n - 1); }

static double dot(const double *a, const double *b, int64_t n) {
    double sum = 0;
    for (int64_t i = 0; i < n; i++)
        sum += a[i] * b[i];
    return sum;
}

static void add_multiple(double *to, double factor, const double *x, int64_t n) {
    for (int64_t i = 0; i < n; i++)
        to[i] += factor * x[i];
}

/* Adds the terms of one row of q, which counts through the items and the heads. */
static void differentiate(const gradient_call *c, int64_t row, double *weights, double *slopes) {
    const mulacc_attention_params *p = &c->params;
    const int64_t *size = c->in[Q].size, keys = c->in[K].size[2], width = size[3];
    const int64_t value_width = c->in[V].size[3], own = row % size[2] + keys - size[2];
    const int64_t first = row / size[2] / (size[1] / c->in[K].size[1]) * keys;
    const double *q = c->values[Q] + row * width, *dy = c->values[DY] + row * value_width;
    const double *k = c->values[K] + first * width, *v = c->values[V] + first * value_width;
    double total = 1e-300, mean = 0;
    for (int64_t j = 0; j < keys; j++) {
        const double score = dot(q, k + j * width, width) / sqrt((double)width);
        const double ratio = p->soft_cap != 0 ? tanh(score / p->soft_cap) : 0;
        const bool is_hidden = (p->causal && j > own) || (p->window && abs64(j - own) >= p->window);
        const double bias = c->masks ? c->masks[row * keys + j] : 0;
        weights[j] = is_hidden ? 0 : exp((p->soft_cap != 0 ? p->soft_cap * ratio : score) + bias);
        slopes[j] = (1 - ratio * ratio) / sqrt((double)width);
        total += weights[j];
        mean += weights[j] * dot(dy, v + j * value_width, value_width);
    }
    for (int64_t j = 0; j < keys; j++) {
        const double weight = weights[j] / total;
        const double dscore = weight * (dot(dy, v + j * value_width, value_width) - mean / total);
        c->gradient[DMASK][row * keys + j] = dscore;
        add_multiple(c->gradient[Q] + row * width, dscore * slopes[j], k + j * width, width);
        add_multiple(c->gradient[K] + (first + j) * width, dscore * slopes[j], q, width);
        add_multiple(c->gradient[V] + (first + j) * value_width, weight, dy, value_width);
    }
}

static void choose_call(const trial *t, bool is_f64, gradient_call *c) {
    const int64_t batch = trial_size(2), key_heads = trial_size(2),
                  heads = key_heads * trial_size(3);
    const int64_t queries = trial_size(200), keys = trial_size(200);
    const int64_t width = trial_size(70), value_width = trial_size(70);
    *c = (gradient_call){
        .params = MULACC_ATTENTION_PARAMS_INIT,
        .extent = {SHAPE(batch, heads, queries, width), SHAPE(batch, key_heads, keys, width),
                   SHAPE(batch, key_heads, keys, value_width), SHAPE(batch, heads, queries, keys)}};
    for (int i = 0; i < INPUTS; i++) {
        const mulacc_type type = is_f64 ? MULACC_F64 : t->only_bf16 ? MULACC_BF16 : trial_type();
        c->in[i] = operand(type, i == DY ? SHAPE(batch, heads, queries, value_width) : c->extent[i],
                           t->guard | (one_in(2) ? ROW_MAJOR : random_input_layout()), REALS);
        c->values[i] = values_of(&c->in[i]);
        c->gradient[i] = operand_memory(shape_count(c->extent[i]) * sizeof(double));
    }
    c->params.causal = one_in(2);
    c->params.window = one_in(4) ? (int32_t)trial_size(keys) : 0;
    c->params.soft_cap = one_in(4) ? 2 : 0;
    if (one_in(3)) {
        c->mask = trial_input(t, SHAPE(one_in(2) ? queries : 1, keys));
        c->masks = gather(c->params.mask = &c->mask, c->extent[DMASK]);
    }
    double *weights = operand_memory(2 * keys * sizeof *weights);
    for (int64_t row = 0; row < batch * heads * queries; row++)
        differentiate(c, row, weights, weights + keys);
}

const char *attention_gradient_fault(trial *t) {
    const bool is_f64 = !t->only_bf16 && one_in(4);
    const mulacc_type exact = is_f64 ? MULACC_F64 : MULACC_F32;
    gradient_call c;
    choose_call(t, is_f64, &c);
    const int64_t *size = c.in[Q].size;
    const mulacc_tensor y =
        operand(exact, shape_of(&c.in[DY]), t->guard | random_output_layout(), UNSET);
    const mulacc_tensor sums =
        operand(exact, SHAPE(size[0], size[1], size[2]), t->guard | random_output_layout(), UNSET);
    c.params.log_sum_exp = one_in(4) ? NULL : &sums;
    if (mulacc_attention(t->context, &c.in[Q], &c.in[K], &c.in[V], &y, &c.params, &t->options))
        return mulacc_error_message();

    c.params.round_weights = t->only_bf16 && one_in(2);
    const int which = (int)random_between(Q, DMASK);
    mulacc_tensor out[OUTPUTS];
    trial_output(t, is_f64 ? exact : trial_type(), c.extent[which]);
    for (int i = 0; i < OUTPUTS; i++)
        out[i] = i == which ? t->out : operand(exact, c.extent[i], t->guard, UNSET);
    const mulacc_tensor *dmask = which == DMASK ? &out[DMASK] : NULL;
    mulacc_choice plan = MULACC_CHOICE_INIT;
    mulacc_options options = t->options;
    if (mulacc_attention_gradient_query(t->context, &c.in[Q], &c.in[K], &c.in[V], &y, &c.in[DY],
                                        &out[Q], &out[K], &out[V], dmask, &c.params, &options,
                                        &plan))
        return mulacc_error_message();
    options.workspace_bytes = plan.workspace_bytes;
    options.workspace = guarded_memory(plan.workspace_bytes, true);
    /* A key's gradients are sums over all the rows that it serves. */
    const double terms = which == K || which == V ? (double)(size[1] * size[2]) : 1;
    return trial_verdict(t,
                         mulacc_attention_gradient(t->context, &c.in[Q], &c.in[K], &c.in[V], &y,
                                                   &c.in[DY], &out[Q], &out[K], &out[V], dmask,
                                                   &c.params, &options),
                         c.gradient[which],
                         (is_f64                   ? 1e-13
                          : c.params.round_weights ? 4e-3
                                                   : 1e-5) *
                             sqrt(terms));
}
