/* Random calls of the operators for training. Each checks one output, which it picks at random. */
#include "network.h"

#include <math.h>

static bool one_in(int n) { return !random_between(0, n - 1); }

/* Rows of any length, sometimes over several tiles, and sometimes many. */
static shape random_rows(void) {
    const int64_t n = trial_size(one_in(10) ? 9000 : 200);
    return SHAPE(trial_size(n > 200 ? 3 : one_in(6) ? 700 : 40), n);
}

static mulacc_tensor spare_output(const trial *t, shape extent) {
    const mulacc_type type = trial_type(); /* Compilers differ in the order of arguments. */
    return operand(type, extent, t->guard | random_output_layout(), UNSET);
}

/* Half of the time it has the type and the dense layout of `like`, as a whole network's have. */
static mulacc_tensor input_like(const trial *t, const mulacc_tensor *like) {
    return one_in(2) ? operand(like->type, shape_of(like), t->guard, REALS)
                     : trial_input(t, shape_of(like));
}

static mulacc_type type_like(const mulacc_tensor *like) {
    return one_in(3) ? trial_type() : like->type;
}

/* A workspace of just the size that a query has asked for. */
static mulacc_options with_workspace(const trial *t, const mulacc_choice *choice) {
    mulacc_options options = t->options;
    options.workspace_bytes = choice->workspace_bytes;
    options.workspace = guarded_memory(choice->workspace_bytes, true);
    return options;
}

static const char *softmax_gradient_fault(trial *t) {
    const shape extent = random_rows();
    const int64_t n = extent.size[1];
    const mulacc_tensor y = trial_input(t, extent), dy = input_like(t, &y);
    const double *ys = values_of(&y), *dys = values_of(&dy);
    double *expected = trial_output(t, type_like(&y), extent);
    const bool is_log = one_in(2);
    for (int64_t first = 0; first < shape_count(extent); first += n) {
        double sum = 0;
        for (int64_t i = first; i < first + n; i++)
            sum += dys[i] * (is_log ? 1 : ys[i]);
        for (int64_t i = first; i < first + n; i++)
            expected[i] = is_log ? dys[i] - exp(ys[i]) * sum : ys[i] * (dys[i] - sum);
    }
    return trial_verdict(t,
                         (is_log ? mulacc_log_softmax_gradient : mulacc_softmax_gradient)(
                             t->context, &y, &dy, 1, &t->out, &t->options),
                         expected, 4e-6 * sqrt((double)n));
}

/* What a norm and its gradient give for slices of n elements, with an eps of 1 / 4. */
typedef struct {
    double *standardised, *dx;
} norm_results;

static norm_results norm_of(const mulacc_tensor *x, const double *dy, const double *weight,
                            int64_t n, bool centers) {
    const int64_t count = shape_count(shape_of(x));
    const double *xs = values_of(x);
    double *h = operand_memory(count * sizeof *h), *dx = operand_memory(count * sizeof *dx);
    for (int64_t first = 0; first < count; first += n) {
        double mean = 0, variance = 0.25, shift = 0, slope = 0;
        for (int64_t i = first; centers && i < first + n; i++)
            mean += xs[i] / (double)n;
        for (int64_t i = first; i < first + n; i++)
            variance += (xs[i] - mean) * (xs[i] - mean) / (double)n;
        for (int64_t i = first; i < first + n; i++) {
            h[i] = (xs[i] - mean) / sqrt(variance);
            shift += centers * dy[i] * weight[i] / (double)n;
            slope += dy[i] * weight[i] * h[i] / (double)n;
        }
        for (int64_t i = first; i < first + n; i++)
            dx[i] = (dy[i] * weight[i] - shift - h[i] * slope) / sqrt(variance);
    }
    return (norm_results){h, dx};
}

enum { OF_X, OF_WEIGHT, OF_BIAS, GRADIENTS };

/* Makes the outputs of a norm's gradient, of which one is the trial's, and returns what that should
 * get. Element i of x belongs to the parameter i / plane % parameters. */
static double *expect_gradient(trial *t, const mulacc_tensor *x, const double *dy, norm_results r,
                               int64_t plane, int64_t parameters, mulacc_tensor out[GRADIENTS]) {
    const int which = one_in(2) ? OF_X : (int)random_between(OF_WEIGHT, OF_BIAS);
    double *expected = trial_output(t, type_like(x), which ? SHAPE(parameters) : shape_of(x));
    for (int i = 0; i < GRADIENTS; i++)
        out[i] = i == which ? t->out : spare_output(t, i ? SHAPE(parameters) : shape_of(x));
    for (int64_t i = 0; i < shape_count(shape_of(x)); i++)
        expected[which ? i / plane % parameters : i] +=
            which == OF_X ? r.dx[i] : dy[i] * (which == OF_WEIGHT ? r.standardised[i] : 1);
    return expected;
}

static double slack_of_sums(const trial *t, const mulacc_tensor *x) {
    return 6e-6 * sqrt((double)shape_count(shape_of(x)) / (double)shape_count(shape_of(&t->out)));
}

static const char *norm_gradient_fault(trial *t) {
    const shape extent = random_rows();
    const int64_t n = extent.size[1];
    const mulacc_tensor x = trial_input(t, extent), dy = input_like(t, &x),
                        weight = trial_input(t, SHAPE(n)), other = trial_input(t, extent);
    const mulacc_tensor *addend = one_in(2) ? &other : NULL;
    const mulacc_norm_params params = {sizeof params, 1, 0.25, &weight, NULL};
    const bool centers = one_in(2);
    const norm_results r = norm_of(&x, values_of(&dy), gather(&weight, extent), n, centers);
    const double *others = values_of(&other);
    for (int64_t i = 0; addend && i < shape_count(extent); i++)
        r.dx[i] += others[i];
    mulacc_tensor out[GRADIENTS];
    const double *expected = expect_gradient(t, &x, values_of(&dy), r, 1, n, out);
    mulacc_choice choice = MULACC_CHOICE_INIT;
    if ((centers ? mulacc_layer_norm_gradient_query : mulacc_rms_norm_gradient_query)(
            t->context, &x, &dy, addend, out, out + 1, out + 2, &params, &t->options, &choice))
        return mulacc_error_message();
    const mulacc_options options = with_workspace(t, &choice);
    return trial_verdict(t,
                         (centers ? mulacc_layer_norm_gradient : mulacc_rms_norm_gradient)(
                             t->context, &x, &dy, addend, out, out + 1, out + 2, &params, &options),
                         expected, slack_of_sums(t, &x));
}

static const char *group_norm_fault(trial *t) {
    const int64_t groups = trial_size(6), channels = groups * trial_size(9);
    const int64_t plane = trial_size(one_in(8) ? 5000 : 90);
    const shape extent = SHAPE(trial_size(plane > 90 ? 2 : 20), channels, plane);
    const mulacc_tensor x = trial_input(t, extent), dy = input_like(t, &x),
                        weight = trial_input(t, SHAPE(channels));
    const mulacc_tensor column =
        mulacc_strided_matrix(weight.data, weight.type, channels, 1, weight.stride[0], 0);
    const mulacc_group_norm_params params = {sizeof params, (int32_t)groups, 0.25, &weight,
                                             &weight};
    const double *weights = gather(&column, extent);
    const norm_results r = norm_of(&x, values_of(&dy), weights, channels / groups * plane, true);
    if (one_in(3)) {
        double *expected = trial_output(t, trial_type(), extent);
        for (int64_t i = 0; i < shape_count(extent); i++)
            expected[i] = (r.standardised[i] + 1) * weights[i];
        return trial_verdict(t, mulacc_group_norm(t->context, &x, &t->out, &params, &t->options),
                             expected, 4e-6);
    }
    mulacc_tensor out[GRADIENTS];
    const double *expected = expect_gradient(t, &x, values_of(&dy), r, plane, channels, out);
    mulacc_choice choice = MULACC_CHOICE_INIT;
    if (mulacc_group_norm_gradient_query(t->context, &x, &dy, out, out + 1, out + 2, &params,
                                         &t->options, &choice))
        return mulacc_error_message();
    const mulacc_options options = with_workspace(t, &choice);
    return trial_verdict(
        t,
        mulacc_group_norm_gradient(t->context, &x, &dy, out, out + 1, out + 2, &params, &options),
        expected, slack_of_sums(t, &x));
}

static const char *gated_fault(trial *t) {
    const shape extent = random_rows();
    const mulacc_tensor gate = trial_input(t, extent), up = input_like(t, &gate),
                        dy = input_like(t, &gate), spare = spare_output(t, extent);
    const double *gates = values_of(&gate), *ups = values_of(&up), *dys = values_of(&dy);
    double *expected = trial_output(t, type_like(&gate), extent);
    const int64_t which = random_between(0, 2);
    for (int64_t i = 0; i < shape_count(extent); i++) {
        const double sigmoid = 1 / (1 + exp(-gates[i]));
        expected[i] = which == 1 ? sigmoid * (1 + gates[i] * (1 - sigmoid)) * ups[i] * dys[i]
                                 : sigmoid * gates[i] * (which ? dys[i] : ups[i]);
    }
    return trial_verdict(
        t,
        which ? mulacc_activate_gated_gradient(t->context, MULACC_SILU, NULL, &gate, &up, &dy,
                                               which == 1 ? &t->out : &spare,
                                               which == 1 ? &spare : &t->out, &t->options)
              : mulacc_activate_gated(t->context, MULACC_SILU, NULL, &gate, &up, &t->out,
                                      &t->options),
        expected, 5e-7);
}

/* An output that starts as a copy of other numbers. Returns those. */
static double *updated_output(trial *t, shape extent) {
    const mulacc_tensor before = trial_input(t, extent);
    t->out = operand_copy(&before, t->guard | (one_in(2) ? ROW_MAJOR : random_output_layout()));
    t->before = snapshot_take(&t->out);
    return values_of(&before);
}

static const char *scatter_add_fault(trial *t) {
    const shape extent = random_rows();
    const int64_t terms = extent.size[0], n = extent.size[1],
                  entries = trial_size(n > 200 ? 4 : 300);
    const mulacc_tensor x = trial_input(t, extent);
    const mulacc_tensor indices = trial_indices(t, SHAPE(terms), -entries, entries - 1);
    const double *xs = values_of(&x), *index = values_of(&indices);
    double *expected = updated_output(t, SHAPE(entries, n));
    for (int64_t i = 0; i < terms * n; i++) {
        double *sum = &expected[((int64_t)index[i / n] + entries) % entries * n + i % n];
        *sum = (float)*sum + (float)xs[i];
    }
    mulacc_choice choice = MULACC_CHOICE_INIT;
    if (mulacc_scatter_add_query(t->context, &x, 0, &indices, &t->out, &t->options, &choice))
        return mulacc_error_message();
    const mulacc_options options = with_workspace(t, &choice);
    return trial_verdict(t, mulacc_scatter_add(t->context, &x, 0, &indices, &t->out, &options),
                         expected, 0);
}

static const char *adamw_fault(trial *t) {
    const shape extent = random_rows();
    const int64_t count = shape_count(extent);
    double *expected = updated_output(t, extent),
           *squares = operand_memory(count * sizeof *squares);
    const mulacc_tensor g = input_like(t, &t->out), first = trial_input(t, extent);
    const double *gs = values_of(&g), *ms = values_of(&first);
    for (int64_t i = 0; i < count; i++)
        squares[i] = (double)random_between(4, 16) / 16;
    const mulacc_tensor second = operand_from(trial_type(), extent, squares);
    const mulacc_tensor m = operand_copy(&first,
                                         t->guard | (one_in(2) ? 0 : random_output_layout())),
                        v = operand_copy(&second, t->guard), copy = spare_output(t, extent),
                        steps = trial_indices(t, SHAPE(1), 1, 1);
    const mulacc_adamw_params params = {sizeof params, 0, 0.25, 0.5, 0.75, 0.125, 0.5, NULL, NULL};
    for (int64_t i = 0; i < count; i++)
        expected[i] = 0.875 * expected[i] -
                      0.25 * (ms[i] + gs[i]) / 2 / 0.75 /
                          (sqrt((0.75 * squares[i] + gs[i] * gs[i] / 4) / 0.4375) + 0.125);
    return trial_verdict(t,
                         mulacc_adamw(t->context, 1, &t->out, &g, &m, &v, one_in(2) ? &copy : NULL,
                                      &steps, &params, &t->options),
                         expected, 1e-6);
}

const char *training_fault(trial *t) {
    static const char *(*const trials[])(trial *) = {softmax_gradient_fault,
                                                     norm_gradient_fault,
                                                     norm_gradient_fault,
                                                     group_norm_fault,
                                                     gated_fault,
                                                     scatter_add_fault,
                                                     adamw_fault};
    return trials[random_between(0, COUNT(trials) - 1)](t);
}
