/* Draws and runs transforms, and checks them against their definitions. */
#include "transform.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/type.h"

static mulacc_tensor imaginary_parts(mulacc_tensor t) {
    t.data = (char *)t.data + type_bytes(real_type(t.type));
    return t;
}

mulacc_tensor signal_operand(mulacc_type type, shape extent, layout order, contents values) {
    const mulacc_tensor t = operand(type, extent, order, values), rest = imaginary_parts(t);
    if (is_complex(type) && values != UNSET)
        fill(&rest, values);
    return t;
}

double complex *numbers_of(const mulacc_tensor *t) {
    const int64_t count = shape_count(shape_of(t));
    const mulacc_tensor rest = imaginary_parts(*t);
    const double *re = values_of(t), *im = is_complex(t->type) ? values_of(&rest) : NULL;
    double complex *numbers = operand_memory(count * sizeof *numbers);
    for (int64_t i = 0; i < count; i++)
        memcpy(&numbers[i], (double[]){re[i], im ? im[i] : 0}, sizeof numbers[i]);
    return numbers;
}

bool is_near(const mulacc_tensor *got, const double complex *expected, double roundoffs,
             double floor) {
    const int64_t count = shape_count(shape_of(got));
    const double complex *numbers = numbers_of(got);
    double power = 0;
    for (int64_t i = 0; i < count; i++)
        power += creal(expected[i] * conj(expected[i])) / (double)count;
    const double bound = roundoffs * element_of(got->type)->roundoff * (sqrt(power) + floor);
    for (int64_t i = 0; i < count; i++)
        if (!(cabs(numbers[i] - expected[i]) <= bound))
            return false;
    return true;
}

static double complex turn(int64_t numerator, int64_t denominator) {
    return cexp(2 * M_PI * I * remainder((double)numerator, (double)denominator) /
                (double)denominator);
}

/* Splits off the smallest factor, by the definition. NOLINTNEXTLINE(misc-no-recursion) */
static void fourier(const double complex *x, int64_t step, int64_t n, const double complex *roots,
                    double complex *out, double complex *spare) {
    int64_t factor = 2;
    while (factor < n && n % factor)
        factor++;
    if (n == 1) {
        *out = *x;
        return;
    }
    const int64_t m = n / factor;
    for (int64_t j = 0; j < factor; j++)
        fourier(x + j * step, step * factor, m, roots, spare + j * m, out + j * m);
    for (int64_t k = 0; k < n; k++) {
        double complex sum = 0, lost = 0; /* Kahan's, as a large factor's sum is long */
        for (int64_t j = 0; j < factor; j++) {
            const double complex term = spare[j * m + k % m] * roots[j * k % n * step] - lost,
                                 next = sum + term;
            lost = (next - sum) - term;
            sum = next;
        }
        out[k] = sum;
    }
}

/* What input j adds to output k of a transform from reals to reals.
 * NOLINTNEXTLINE(misc-no-recursion) */
static double real_entry(mulacc_fft_kind kind, int64_t n, int64_t j, int64_t k, bool orthogonal) {
    const bool end_in = j == 0 || j == n - 1, end_out = k == 0 || k == n - 1;
    const double light = orthogonal ? M_SQRT2 : 1, heavy = orthogonal ? M_SQRT2 : 2;
    switch (kind) {
    case MULACC_FFT_FORWARD:
        return 2 * k <= n ? creal(turn(j * k, n)) : cimag(turn(j * k, n));
    case MULACC_FFT_INVERSE:
        return real_entry(MULACC_FFT_FORWARD, n, k, j, false) * (2 * j % n ? 2 : 1);
    case MULACC_FFT_HARTLEY:
        return creal(turn(j * k, n)) + cimag(turn(j * k, n));
    case MULACC_FFT_DCT1:
        return creal(turn(j * k, 2 * n - 2)) * (end_in ? light : 2) / (end_out ? light : 1);
    case MULACC_FFT_DCT2:
        return creal(turn((2 * j + 1) * k, 4 * n)) * (k ? 2 : heavy);
    case MULACC_FFT_DCT3:
        return creal(turn(j * (2 * k + 1), 4 * n)) * (j ? 2 : light);
    case MULACC_FFT_DCT4:
        return 2 * creal(turn((2 * j + 1) * (2 * k + 1), 8 * n));
    case MULACC_FFT_DST1:
        return 2 * cimag(turn((j + 1) * (k + 1), 2 * n + 2));
    case MULACC_FFT_DST2:
        return cimag(turn((2 * j + 1) * (k + 1), 4 * n)) * (k < n - 1 ? 2 : heavy);
    case MULACC_FFT_DST3:
        return cimag(turn((j + 1) * (2 * k + 1), 4 * n)) * (j < n - 1 ? 2 : light);
    default:
        return 2 * cimag(turn((2 * j + 1) * (2 * k + 1), 8 * n));
    }
}

/* Returns `values` transformed along one axis, whose size it changes in `extent` to `length`. */
static double complex *along(const transform *t, int axis, const double complex *values,
                             shape *extent, int64_t length) {
    const mulacc_fft_kind kind = t->params.kind[axis];
    const bool reals = !is_complex(t->in.type) && !is_complex(t->out.type);
    const int64_t given = extent->size[axis], n = max64(given, length),
                  lines = shape_count(*extent) / given;
    int64_t inner = 1;
    for (int later = axis + 1; later < extent->rank; later++)
        inner *= extent->size[later];
    extent->size[axis] = length;
    double complex *result = operand_memory(lines * length * sizeof *result);
    double complex *line = operand_memory((3 + (reals ? n : 1)) * n * sizeof *line);
    double complex *out = line + n, *table = line + 3 * n;
    for (int64_t i = 0; i < (reals ? n * n : n); i++)
        table[i] = reals ? real_entry(kind, n, i % n, i / n, t->params.orthogonalize)
                         : turn(kind == MULACC_FFT_FORWARD ? -i : i, n);
    for (int64_t i = 0; i < lines; i++) {
        for (int64_t j = 0; j < n; j++)
            line[j] =
                j < given ? values[(i / inner * given + j) * inner + i % inner] : conj(line[n - j]);
        for (int64_t k = 0; reals && k < n; k++) {
            out[k] = 0;
            for (int64_t j = 0; j < n; j++)
                out[k] += creal(table[k * n + j]) * line[j];
        }
        if (!reals)
            fourier(line, 1, n, table, out, out + n);
        for (int64_t k = 0; k < length; k++)
            result[(i / inner * length + k) * inner + i % inner] = out[k];
    }
    return result;
}

static const double complex *expected_of(const transform *t) {
    shape extent = shape_of(&t->in);
    double complex *values = numbers_of(&t->in);
    for (int axis = 0; axis < extent.rank; axis++)
        if (t->params.kind[axis])
            values = along(t, axis, values, &extent, t->out.size[axis]);
    for (int64_t i = 0; i < shape_count(extent); i++)
        values[i] = t->params.scale * (is_complex(t->out.type) ? values[i] : creal(values[i]));
    return values;
}

const char *transform_fault(const transform *t, mulacc_choice *choice) {
    const double complex *expected = expected_of(t);
    const snapshot input = snapshot_take(&t->in), around = snapshot_take(&t->out);
    mulacc_fft_plan *plan;
    mulacc_choice chosen = MULACC_CHOICE_INIT;
    if (mulacc_fft_plan_create(t->context, &t->in, &t->out, &t->params, NULL, &plan))
        return mulacc_error_message();
    mulacc_status status = mulacc_fft_plan_query(t->context, plan, NULL, NULL, NULL, &chosen);
    mulacc_options options = MULACC_OPTIONS_INIT;
    options.workspace_bytes = chosen.workspace_bytes;
    options.workspace = guarded_memory(chosen.workspace_bytes + 1, true);
    status |= mulacc_fft_plan_run(t->context, plan, t->in.data, t->out.data,
                                  random_between(0, 3) ? &options : NULL);
    mulacc_fft_plan_destroy(plan);
    if (choice)
        *choice = chosen;
    if (status)
        return mulacc_error_message();
    if (t->in.data != t->out.data &&
        !(snapshot_holds(&input, NULL) && snapshot_holds(&around, &t->out)))
        return "the input, or memory around the output, was written";
    /* A broadcast input has one large output. An f64 reference errs too. */
    double peak = 0;
    for (int64_t i = 0; i < shape_count(shape_of(&t->out)); i++)
        peak = fmax(peak, cabs(expected[i]));
    const bool narrow = real_type(t->in.type) == MULACC_F32;
    return is_near(&t->out, expected, narrow ? 24 : 64, (narrow ? peak / 4 : peak) + 0.5)
               ? NULL
               : "an output is wrong";
}

transform transform_of(mulacc_type from, mulacc_type to, int64_t batch, int64_t n,
                       mulacc_fft_kind kind) {
    const int64_t half = n / 2 + 1;
    transform t = {signal_operand(from, SHAPE(batch, from > to ? half : n), ROW_MAJOR, REALS),
                   signal_operand(to, SHAPE(batch, to > from ? half : n), ROW_MAJOR, UNSET),
                   MULACC_FFT_PARAMS_INIT, NULL};
    t.params.kind[1] = kind;
    return t;
}

static int64_t random_length(int64_t most) {
    const int64_t limit =
        max64(1, (int64_t)exp2(log2((double)most) * (double)random_between(30, 100) / 100));
    const int64_t style = random_between(0, 3);
    if (style == 0)
        return random_between(1, min64(limit, 600));
    static const int factors[] = {2, 2, 2, 2, 2, 3, 3, 5, 5, 7, 11, 13};
    int64_t n = 1;
    for (int64_t factor;
         n * (factor = factors[random_between(0, style == 1 ? 0 : COUNT(factors) - 1)]) <= limit;)
        n *= factor;
    return n + (n < 600 && n < most && !random_between(0, 4)); /* often a prime that suits Rader */
}

transform random_transform(mulacc_type precision, int64_t longest, layout guard) {
    enum { C2C, R2C, C2R, R2R };
    const int family = (int)max64(C2C, random_between(-2, R2R)), rank = (int)random_between(1, 3);
    transform t = {.params = MULACC_FFT_PARAMS_INIT};
    t.params.scale = random_between(0, 1) ? 1 : -0.3;
    t.params.orthogonalize = (int32_t)random_between(0, 1);
    shape whole = {rank, {0}};
    int last = -1;
    const int main_axis = (int)random_between(0, rank - 1);
    for (int64_t i = 0, room = longest; i < rank; i++) {
        const int axis = (int)(main_axis + i) % rank;
        const bool transformed = !i || !random_between(0, 2);
        const int64_t most = family == R2R ? min64(room, 100) : room;
        whole.size[axis] = transformed ? random_length(most) : random_between(1, min64(room, 40));
        room = max64(i ? 1 : 2, room / whole.size[axis]);
        t.params.kind[axis] =
            transformed ? (int)random_between(1, family == R2R ? MULACC_FFT_HARTLEY : 2) : 0;
        whole.size[axis] += t.params.kind[axis] == MULACC_FFT_DCT1;
        last = transformed && axis > last ? axis : last;
    }
    shape half = whole;
    half.size[last] = whole.size[last] / 2 + 1;
    const mulacc_type complex_one = complex_type(precision);
    const bool plain = random_between(0, 1);
    t.in = signal_operand(family == R2C || family == R2R ? precision : complex_one,
                          family == C2R ? half : whole,
                          guard | (plain ? ROW_MAJOR : random_input_layout()), REALS);
    t.out = signal_operand(family >= C2R ? precision : complex_one, family == R2C ? half : whole,
                           guard | (plain ? ROW_MAJOR : random_output_layout()), UNSET);
    if (random_between(0, 3) || (t.in.type != t.out.type && (!plain || last != rank - 1)))
        return t;
    /* In place, in the memory of the complex side. */
    mulacc_tensor *owner = family == C2R ? &t.in : &t.out, *other = family == C2R ? &t.out : &t.in;
    other->data = owner->data;
    for (int axis = 0; axis < rank; axis++)
        other->stride[axis] =
            owner->stride[axis] * (t.in.type != t.out.type && axis != last ? 2 : 1);
    const mulacc_tensor rest = imaginary_parts(t.in);
    fill(&t.in, REALS);
    if (is_complex(t.in.type))
        fill(&rest, REALS);
    return t;
}

const char *transform_text(const transform *t) {
    static char buffer[1024];
    FILE *text = fmemopen(buffer, sizeof buffer, "w");
    fprintf(text, "%s to %s%s, scale %g, orthogonal %d", type_name(t->in.type),
            type_name(t->out.type), t->in.data == t->out.data ? " in place" : "", t->params.scale,
            t->params.orthogonalize);
    for (int axis = 0; axis < t->in.rank; axis++)
        fprintf(text, "\nkind %d, sizes %d and %d, strides %d and %d", t->params.kind[axis],
                (int)t->in.size[axis], (int)t->out.size[axis], (int)t->in.stride[axis],
                (int)t->out.stride[axis]);
    fclose(text);
    return buffer;
}
