/* Random calls of the signal operators, checked against plain loops. */
#include "signals.h"

#include <math.h>

#include "base/type.h"

static mulacc_tensor input(mulacc_type type, shape extent, layout guard) {
    return signal_operand(
        type, extent, guard | (random_between(0, 1) ? ROW_MAJOR : random_input_layout()), REALS);
}

static mulacc_tensor output(mulacc_type type, shape extent, layout guard) {
    return signal_operand(
        type, extent, guard | (random_between(0, 1) ? ROW_MAJOR : random_output_layout()), UNSET);
}

static int64_t up_to(int64_t most) { return random_between(1, random_between(1, most)); }

static mulacc_options just_enough(mulacc_choice choice) {
    mulacc_options options = MULACC_OPTIONS_INIT;
    options.workspace_bytes = choice.workspace_bytes;
    options.workspace = guarded_memory(choice.workspace_bytes + 1, true);
    return options;
}

static const char *verdict(mulacc_status status, const snapshot *before, const mulacc_tensor *out,
                           const double complex *expected, double terms) {
    if (status)
        return mulacc_error_message();
    if (!snapshot_holds(before, out))
        return "memory around the output was written";
    return is_near(out, expected, 64 + terms / 4, terms / 4) ? NULL : "an output is wrong";
}

/* Where index j of `a` and k of `b` meet along an axis of the output, or -1. */
static int64_t meeting(const mulacc_signal_params *p, int axis, int64_t n, int64_t m, int64_t j,
                       int64_t k) {
    if (p->batch_axes >> axis & 1)
        return n == 1 ? k : m == 1 || j == k ? j : -1;
    const int64_t start[] = {0, (m - 1) / 2, min64(n, m) - 1};
    return j + (p->correlate ? m - 1 - k : k) - start[p->mode];
}

static const double complex *convolved(const mulacc_tensor *a, const mulacc_tensor *b, shape out,
                                       const mulacc_signal_params *p) {
    const double complex *x = numbers_of(a), *y = numbers_of(b);
    double complex *sums = operand_memory(shape_count(out) * sizeof *sums);
    for (int64_t i = 0, ends[] = {shape_count(shape_of(a)), shape_count(shape_of(b))}; i < ends[0];
         i++)
        for (int64_t l = 0; l < ends[1]; l++) {
            int64_t at = 0, step = 1, j = i, k = l;
            for (int axis = a->rank - 1; axis >= 0 && at >= 0; axis--) {
                const int64_t n = a->size[axis], m = b->size[axis],
                              index = meeting(p, axis, n, m, j % n, k % m);
                at = index < 0 || index >= out.size[axis] ? -1 : at + index * step;
                step *= out.size[axis];
                j /= n;
                k /= m;
            }
            if (at >= 0)
                sums[at] += x[i] * (p->correlate ? conj(y[l]) : y[l]);
        }
    return sums;
}

const char *convolve_fault(const mulacc_context *context, mulacc_type type, layout guard) {
    const int rank = (int)random_between(3, 15) / 4;
    const mulacc_signal_params p = {sizeof p, (int)random_between(0, 2), (int)random_between(0, 2),
                                    (int)random_between(0, 1),
                                    random_between(0, 1) ? 0 : random_between(0, (1 << rank) - 1)};
    shape size[2] = {{rank, {0}}, {rank, {0}}}, result = {rank, {0}};
    const int first = (int)random_between(0, 1);
    for (int axis = 0; axis < rank; axis++) {
        int64_t longer = up_to(rank == 1 ? 3000 : rank == 2 ? 50 : 12);
        int64_t shorter = up_to(p.mode == MULACC_SIGNAL_VALID ? min64(longer, 150)
                                : rank == 1                   ? 150
                                                              : 24 / rank);
        const bool batch = p.batch_axes >> axis & 1;
        if (batch) {
            longer = random_between(0, 3) ? up_to(5) : 1;
            shorter = longer == 1 || random_between(0, 1) ? (longer == 1 ? up_to(4) : 1) : longer;
        }
        size[first].size[axis] = longer;
        size[!first].size[axis] = shorter;
        const int64_t lengths[] = {longer + shorter - 1, size[0].size[axis], longer - shorter + 1};
        result.size[axis] = batch ? max64(longer, shorter) : lengths[p.mode];
    }
    const mulacc_tensor a = input(type, size[0], guard), b = input(type, size[1], guard);
    const mulacc_tensor out = output(type, result, guard);
    const snapshot before = snapshot_take(&out);
    mulacc_choice choice = MULACC_CHOICE_INIT;
    mulacc_status status = mulacc_signal_convolve_query(context, &a, &b, &out, &p, NULL, &choice);
    const mulacc_options options = just_enough(choice);
    status |= mulacc_signal_convolve(context, &a, &b, &out, &p, &options);
    return verdict(status, &before, &out, convolved(&a, &b, result, &p),
                   (double)min64(shape_count(size[0]), shape_count(size[1])));
}

/* A stream in pieces of any length is one convolution. */
const char *fir_fault(const mulacc_context *context, mulacc_type type, layout guard) {
    const int64_t rows = up_to(3), m = up_to(random_between(0, 7) ? 80 : 1300),
                  n = up_to(m > 80 ? 400 : 3000);
    const mulacc_tensor taps = input(type, SHAPE(m), guard), x = input(type, SHAPE(rows, n), guard);
    const mulacc_tensor out = output(type, SHAPE(rows, n), guard);
    const mulacc_tensor state =
        mulacc_strided_matrix(operand_memory(rows * m * 16), type, rows, m - 1, 1, rows);
    const snapshot before = snapshot_take(&out);
    mulacc_fir *fir = NULL;
    const mulacc_fir_params params = {sizeof params, (int)random_between(0, 2)};
    mulacc_status status = mulacc_fir_create(context, &taps, &params, NULL, &fir);
    for (int64_t first = 0, count; first < n && !status; first += count) {
        count = random_between(0, 2) ? up_to(n - first + 1) - 1 : n - first;
        const mulacc_tensor from = block(x, 0, first, rows, count),
                            to = block(out, 0, first, rows, count);
        mulacc_choice choice = MULACC_CHOICE_INIT;
        status =
            mulacc_fir_query(context, fir, &from, count < n ? &state : NULL, &to, NULL, &choice);
        const mulacc_options options = just_enough(choice);
        status |= mulacc_fir_run(context, fir, &from, count < n ? &state : NULL, &to, &options);
    }
    mulacc_fir_destroy(fir);
    const mulacc_tensor row = mulacc_strided_matrix(taps.data, type, 1, m, 0, taps.stride[0]);
    const mulacc_signal_params whole = {.batch_axes = 1};
    return verdict(status, &before, &out, convolved(&x, &row, SHAPE(rows, n), &whole), (double)m);
}

static double complex extended(const double complex *x, int64_t n, int64_t i,
                               const mulacc_stft_params *p) {
    const int64_t edge = min64(max64(i, 0), n - 1);
    if (i == edge || abs64(i - edge) > p->pad || p->pad_mode == MULACC_STFT_ZEROS)
        return i == edge ? x[i] : 0;
    if (p->pad_mode == MULACC_STFT_EDGE)
        return x[edge];
    return p->pad_mode == MULACC_STFT_EVEN ? x[2 * edge - i] : 2 * x[edge] - x[2 * edge - i];
}

/* The forward transform by its definition, and the inverse by giving the signal back. */
const char *stft_fault(const mulacc_context *context, mulacc_type type, layout guard) {
    const int64_t rows = up_to(2), n = up_to(random_between(0, 19) ? 300 : 20000),
                  m = up_to(n > 300 ? 8 : 40);
    mulacc_stft_params p = {sizeof p, (int)random_between(0, 3), up_to(min64(n, 50)) - 1,
                            up_to(m), m + up_to(5) - 1,          0.5};
    const int64_t count = (n + p.pad) / p.hop + up_to(3),
                  bins = is_complex(type) ? p.fft_length : p.fft_length / 2 + 1;
    const mulacc_tensor x = input(type, SHAPE(rows, n), guard),
                        back = output(type, SHAPE(rows, n), guard);
    const mulacc_tensor window = output(real_type(type), SHAPE(m), guard);
    for (int64_t j = 0; j < m; j++)
        element_of(window.type)
            ->store((char *)window.data + j * window.stride[0] * type_bytes(window.type),
                    (double)random_between(50, 150) / 100);
    const mulacc_tensor frames = output(complex_type(type), SHAPE(rows, count, bins), guard);
    const double complex *samples = numbers_of(&x), *weights = numbers_of(&window);
    double complex *expected =
        operand_memory((rows * count * bins + p.fft_length) * sizeof *expected);
    double complex *roots = expected + rows * count * bins;
    for (int64_t j = 0; j < p.fft_length; j++)
        roots[j] = p.scale * cexp(-2 * M_PI * I * (double)j / (double)p.fft_length);
    for (int64_t i = 0; i < rows * count * bins; i++)
        for (int64_t j = 0; j < m; j++)
            expected[i] += extended(samples + i / bins / count * n, n,
                                    i / bins % count * p.hop - p.pad + j, &p) *
                           weights[j] * roots[i % bins * j % p.fft_length];
    const char *fault = NULL;
    for (int inverse = 0; inverse < 2 && !fault; inverse++) {
        p.scale = inverse ? 2 : 0.5;
        const mulacc_tensor *in = inverse ? &frames : &x, *out = inverse ? &back : &frames;
        const snapshot before = snapshot_take(out);
        mulacc_choice choice = MULACC_CHOICE_INIT;
        mulacc_status status = (inverse ? mulacc_istft_query : mulacc_stft_query)(
            context, in, &window, out, &p, NULL, &choice);
        const mulacc_options options = just_enough(choice);
        status |= (inverse ? mulacc_istft : mulacc_stft)(context, in, &window, out, &p, &options);
        fault = verdict(status, &before, out, inverse ? samples : expected, 8);
    }
    return fault;
}

const char *polyval_fault(const mulacc_context *context, mulacc_type type, layout guard) {
    const shape extent = SHAPE(up_to(4), up_to(3), up_to(random_between(0, 9) ? 100 : 4000));
    const int64_t m = up_to(9) - 1;
    const mulacc_tensor c = input(type, SHAPE(m), guard), out = output(type, extent, guard);
    const bool in_place = !random_between(0, 3);
    const mulacc_tensor x =
        in_place ? signal_operand(type, extent, guard, REALS) : input(type, extent, guard);
    const double complex *coefficients = numbers_of(&c), *points = numbers_of(&x);
    double complex *expected = operand_memory(shape_count(extent) * sizeof *expected);
    for (int64_t i = 0; i < shape_count(extent); i++)
        for (int64_t j = 0; j < m; j++)
            expected[i] = expected[i] * points[i] + coefficients[j];
    const mulacc_tensor *to = in_place ? &x : &out;
    const snapshot before = snapshot_take(to);
    return verdict(mulacc_polyval(context, &c, &x, to, NULL), &before, to, expected, 16);
}
