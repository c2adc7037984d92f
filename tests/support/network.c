/* Random calls of the network operators that go along elements or lines. */
#include "network.h"

#include <math.h>

mulacc_type trial_type(void) {
    static const mulacc_type types[] = {MULACC_F32, MULACC_F32, MULACC_BF16, MULACC_F16};
    return types[random_between(0, 3)];
}

int64_t trial_size(int64_t most) { return random_between(1, random_between(1, most)); }

mulacc_tensor trial_input(const trial *t, shape extent) {
    const mulacc_type type = trial_type();
    return operand(type, extent,
                   t->guard | (random_between(0, 1) ? ROW_MAJOR : random_input_layout()), REALS);
}

mulacc_tensor trial_indices(const trial *t, shape extent, int64_t low, int64_t high) {
    double *values = operand_memory(shape_count(extent) * sizeof *values);
    for (int64_t i = 0; i < shape_count(extent); i++)
        values[i] = (double)random_between(low, high);
    const mulacc_tensor dense = operand_from(MULACC_S32, extent, values);
    return operand_copy(&dense, t->guard | random_output_layout());
}

double *trial_output(trial *t, mulacc_type type, shape extent) {
    t->out = operand(type, extent,
                     t->guard | (random_between(0, 1) ? ROW_MAJOR : random_output_layout()), UNSET);
    t->before = snapshot_take(&t->out);
    return operand_memory(shape_count(extent) * sizeof(double));
}

const char *trial_verdict(const trial *t, mulacc_status status, const double *expected,
                          double slack) {
    if (status)
        return mulacc_error_message();
    if (!snapshot_holds(&t->before, &t->out))
        return "memory around the output was written";
    const element_type *type = element_of(t->out.type);
    const double *got = values_of(&t->out);
    for (int64_t i = 0; i < shape_count(shape_of(&t->out)); i++)
        if (!(fabs(got[i] - expected[i]) <=
              slack + type->roundoff * fabs(expected[i]) + type->min_subnormal))
            return "an output is wrong";
    return NULL;
}

/* A tensor of three axes, as lines along one of them. */
typedef struct {
    shape extent;
    int axis;
    int64_t count, n, step;
    mulacc_tensor x;
    const double *values;
} lines;

static lines random_lines(const trial *t) {
    lines l = {.extent = {3, {0}}, .axis = (int)random_between(0, 2), .step = 1};
    const int64_t longest = random_between(0, 2), second = (longest + random_between(1, 2)) % 3;
    const bool huge = !random_between(0, 15);
    for (int i = 0; i < 3; i++) {
        l.extent.size[i] = trial_size(i == longest           ? (huge ? 80000 : 300)
                                      : i == second && !huge ? 80
                                                             : 2);
        l.step *= i > l.axis ? l.extent.size[i] : 1;
    }
    l.n = l.extent.size[l.axis];
    l.count = shape_count(l.extent) / l.n;
    l.x = trial_input(t, l.extent);
    l.values = values_of(&l.x);
    return l;
}

/* Where element j of a line is, if lines have n elements. */
static int64_t place(const lines *l, int64_t line, int64_t j, int64_t n) {
    return (line / l->step * n + j) * l->step + line % l->step;
}

static double element(const lines *l, int64_t line, int64_t j) {
    return l->values[place(l, line, j, l->n)];
}

static shape with_length(const lines *l, int64_t n) {
    shape extent = l->extent;
    extent.size[l->axis] = n;
    return extent;
}

static const char *map_fault(trial *t) {
    const lines l = random_lines(t);
    const mulacc_tensor b = trial_input(t, random_between(0, 1) ? l.extent : with_length(&l, 1));
    const double *y = gather(&b, l.extent);
    double *expected = trial_output(t, trial_type(), l.extent);
    const int64_t kind = random_between(0, 3);
    for (int64_t i = 0; i < l.count * l.n; i++) {
        const double x = l.values[i];
        expected[i] = kind == 0   ? x - y[i]
                      : kind == 1 ? fmax(x, y[i])
                      : kind == 2 ? exp(x)
                                  : y[i] / cosh(x) / cosh(x);
    }
    return trial_verdict(
        t,
        kind < 2    ? mulacc_binary(t->context, kind ? MULACC_MAXIMUM : MULACC_SUBTRACT, &l.x, &b,
                                    &t->out, &t->options)
        : kind == 2 ? mulacc_unary(t->context, MULACC_EXP, &l.x, &t->out, &t->options)
                    : mulacc_activate_gradient(t->context, MULACC_TANH, NULL, &l.x, &b, &t->out,
                                               &t->options),
        expected, 5e-7);
}

static const char *reduce_fault(trial *t) {
    const lines l = random_lines(t);
    const mulacc_reduction how =
        (mulacc_reduction)random_between(MULACC_REDUCE_MEAN, MULACC_REDUCE_ARGMIN);
    const double sign = how == MULACC_REDUCE_MIN || how == MULACC_REDUCE_ARGMIN ? -1 : 1;
    double *expected = trial_output(t, how >= MULACC_REDUCE_ARGMAX ? MULACC_S32 : trial_type(),
                                    with_length(&l, 1));
    for (int64_t line = 0; line < l.count; line++) {
        double sum = 0;
        int64_t best = 0;
        for (int64_t j = 0; j < l.n; j++) {
            sum += element(&l, line, j);
            best = sign * element(&l, line, j) > sign * element(&l, line, best) ? j : best;
        }
        expected[line] = how == MULACC_REDUCE_MEAN     ? sum / (double)l.n
                         : how >= MULACC_REDUCE_ARGMAX ? (double)best
                                                       : element(&l, line, best);
    }
    return trial_verdict(t, mulacc_reduce(t->context, how, &l.x, &t->out, &t->options), expected,
                         how == MULACC_REDUCE_MEAN ? 2e-6 : 0);
}

static const char *softmax_fault(trial *t) {
    const lines l = random_lines(t);
    const shape others = SHAPE(l.extent.size[l.axis == 0], l.extent.size[l.axis == 2 ? 1 : 2]);
    const mulacc_tensor labels = trial_indices(t, others, 0, l.n - 1);
    const mulacc_tensor loss = operand(MULACC_F32, others, t->guard, UNSET);
    const double *label = values_of(&labels);
    double *expected = trial_output(t, trial_type(), l.extent);
    const int64_t kind = random_between(0, 2);
    for (int64_t line = 0; line < l.count; line++) {
        double sum = 0;
        for (int64_t j = 0; j < l.n; j++)
            sum += exp(element(&l, line, j));
        for (int64_t j = 0; j < l.n; j++) {
            const double p = exp(element(&l, line, j)) / sum;
            expected[place(&l, line, j, l.n)] = kind == 0   ? p
                                                : kind == 1 ? log(p)
                                                            : (p - ((double)j == label[line])) / 2;
        }
    }
    const mulacc_cross_entropy_params params = {
        .struct_size = sizeof params, .axis = l.axis, .dx_scale = 0.5};
    return trial_verdict(t,
                         kind == 2 ? mulacc_cross_entropy(t->context, &l.x, &labels, &loss, &t->out,
                                                          &params, &t->options)
                                   : (kind ? mulacc_log_softmax : mulacc_softmax)(
                                         t->context, &l.x, l.axis, &t->out, &t->options),
                         expected, kind ? 4e-6 : 2e-5 / (double)l.n);
}

/* Normalises each group, where element i is in group i / run % groups. */
static void normalise(const lines *l, int64_t run, int64_t groups, bool centers,
                      const double *weight, double *to) {
    const int64_t total = l->count * l->n;
    const double share = (double)groups / (double)total;
    double *mean = operand_memory(2 * groups * sizeof *mean), *variance = mean + groups;
    for (int64_t i = 0; centers && i < total; i++)
        mean[i / run % groups] += l->values[i] * share;
    for (int64_t i = 0; i < total; i++) {
        to[i] = l->values[i] - mean[i / run % groups];
        variance[i / run % groups] += to[i] * to[i] * share;
    }
    for (int64_t i = 0; i < total; i++)
        to[i] *= weight[i] / sqrt(variance[i / run % groups] + 0.25);
}

static const char *norm_fault(trial *t) {
    const lines l = random_lines(t);
    const mulacc_tensor weight = trial_input(t, SHAPE(l.extent.size[2]));
    const mulacc_norm_params params = {sizeof params, l.axis, 0.25, &weight, NULL};
    const bool centers = random_between(0, 1);
    double *expected = trial_output(t, trial_type(), l.extent);
    normalise(&l, l.n * l.step, l.count / l.step, centers, gather(&weight, l.extent), expected);
    return trial_verdict(t,
                         (centers ? mulacc_layer_norm : mulacc_rms_norm)(t->context, &l.x, &t->out,
                                                                         &params, &t->options),
                         expected, 4e-6);
}

static const char *batch_norm_fault(trial *t) {
    lines l = random_lines(t);
    while (l.extent.size[0] * l.extent.size[2] == 1)
        l = random_lines(t);
    const mulacc_tensor weight = trial_input(t, SHAPE(l.extent.size[1]));
    const mulacc_tensor column =
        mulacc_strided_matrix(weight.data, weight.type, weight.size[0], 1, weight.stride[0], 0);
    const mulacc_batch_norm_params params = {sizeof params, 1,    0.25, 0.1,
                                             &weight,       NULL, NULL, NULL};
    double *expected = trial_output(t, trial_type(), l.extent);
    normalise(&l, l.extent.size[2], l.extent.size[1], true, gather(&column, l.extent), expected);
    return trial_verdict(t, mulacc_batch_norm(t->context, &l.x, &t->out, &params, &t->options),
                         expected, 4e-6);
}

/* Top-k, or a gather. */
static const char *selection_fault(trial *t) {
    const lines l = random_lines(t);
    const int64_t k = trial_size(min64(l.n, 12));
    const bool top = random_between(0, 1);
    const mulacc_tensor indices =
        trial_indices(t, top ? with_length(&l, k) : SHAPE(k), -l.n, l.n - 1);
    const double *index = values_of(&indices);
    double *expected = trial_output(t, trial_type(), with_length(&l, k));
    bool *taken = operand_memory(l.count * l.n);
    for (int64_t line = 0; line < l.count; line++)
        for (int64_t i = 0; i < k; i++) {
            int64_t best = top ? -1 : ((int64_t)index[i] + l.n) % l.n;
            for (int64_t j = 0; top && j < l.n; j++)
                if (!taken[line * l.n + j] &&
                    (best < 0 || element(&l, line, j) > element(&l, line, best)))
                    best = j;
            taken[line * l.n + best] = true;
            expected[place(&l, line, i, k)] = element(&l, line, best);
        }
    return trial_verdict(
        t,
        top ? mulacc_top_k(t->context, &l.x, l.axis, 1, &t->out, &indices, &t->options)
            : mulacc_gather(t->context, &l.x, l.axis, &indices, &t->out, &t->options),
        expected, 0);
}

static uint32_t philox_word(const mulacc_philox *p, uint64_t i) {
    uint64_t block = p->offset + i / 4,
             c[] = {(uint32_t)block, block >> 32, (uint32_t)p->sequence, p->sequence >> 32};
    for (uint64_t round = 0; round < 10; round++) {
        const uint64_t first = c[0] * 0xD2511F53, second = c[2] * 0xCD9E8D57;
        c[0] = (uint32_t)(second >> 32 ^ c[1] ^ (p->seed + round * 0x9E3779B9));
        c[2] = (uint32_t)(first >> 32 ^ c[3] ^ ((p->seed >> 32) + round * 0xBB67AE85));
        c[1] = (uint32_t)second;
        c[3] = (uint32_t)first;
    }
    return (uint32_t)c[i % 4];
}

static const char *random_fault(trial *t) {
    const lines l = random_lines(t);
    const mulacc_philox philox = {0x123456789abcdefU * (uint64_t)l.n, -l.count, UINT32_MAX - l.n};
    const int64_t kind = random_between(0, 2);
    double *expected = trial_output(t, kind ? trial_type() : MULACC_S32, l.extent);
    for (int64_t i = 0; i < l.count * l.n; i++) {
        const uint32_t word = philox_word(&philox, i);
        const double radius = sqrt(-2 * log(((philox_word(&philox, i & ~1) >> 1) + 0.5) * 0x1p-31));
        const double angle = philox_word(&philox, i | 1) * 0x1p-31 * M_PI;
        expected[i] = kind == 0   ? (int32_t)word
                      : kind == 1 ? radius * (i % 2 ? sin(angle) : cos(angle))
                                  : l.values[i] * 2 * (word >> 31);
    }
    /* Near the radius 0, rounding the uniform number to f32 moves a normal one by up to 2^-12. */
    return trial_verdict(t,
                         kind == 2
                             ? mulacc_dropout(t->context, &philox, 0.5, &l.x, &t->out, &t->options)
                             : mulacc_random(t->context, &philox,
                                             kind ? MULACC_RANDOM_NORMAL : MULACC_RANDOM_BITS, 0, 1,
                                             &t->out, &t->options),
                         expected, kind == 1 ? 3e-4 : 0);
}

static const char *rope_fault(trial *t) {
    const int64_t tokens = trial_size(6), width = 1 + trial_size(300), known = tokens + 2;
    const int64_t pairs = random_between(0, 1) ? width / 2 : random_between(1, width / 2);
    const int64_t batch = trial_size(2), heads = trial_size(4);
    const shape extent = SHAPE(batch, heads, tokens, width);
    const mulacc_tensor x = trial_input(t, extent);
    const mulacc_tensor cosines = trial_input(t, SHAPE(known, pairs));
    const mulacc_tensor sines = trial_input(t, SHAPE(known, pairs));
    const mulacc_tensor positions = trial_indices(t, SHAPE(batch, tokens), 0, known - 1);
    const bool adjacent = random_between(0, 1);
    const mulacc_rope_params params = {sizeof params, adjacent,
                                       random_between(0, 2) ? &positions : NULL};
    const double *in = values_of(&x), *c = values_of(&cosines), *s = values_of(&sines),
                 *position = values_of(&positions);
    double *expected = trial_output(t, random_between(0, 2) ? x.type : trial_type(), extent);
    for (int64_t row = 0; row < batch * heads * tokens; row++) {
        const int64_t token = row % tokens, item = row / tokens / heads;
        const int64_t at =
            (params.positions ? (int64_t)position[item * tokens + token] : token) * pairs;
        for (int64_t i = 0; i < width; i++)
            expected[row * width + i] = in[row * width + i];
        for (int64_t i = 0; i < pairs; i++) {
            const int64_t u = row * width + (adjacent ? 2 * i : i), v = u + (adjacent ? 1 : pairs);
            expected[u] = in[u] * c[at + i] - in[v] * s[at + i];
            expected[v] = in[v] * c[at + i] + in[u] * s[at + i];
        }
    }
    return trial_verdict(
        t, mulacc_rope(t->context, &x, &cosines, &sines, &t->out, &params, &t->options), expected,
        3e-7);
}

const char *network_fault(int kind, trial *t) {
    static const char *(*const trials[NETWORK_TRIALS])(trial *) = {
        map_fault,        reduce_fault,    softmax_fault, norm_fault,
        batch_norm_fault, selection_fault, random_fault,  pool_fault,
        pool_fault,       attention_fault, rope_fault,    attention_gradient_fault,
        training_fault,   training_fault,  training_fault};
    return trials[kind](t);
}
