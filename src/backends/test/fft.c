/* The test back end's transforms: the global pass of fft/device.h, written to be read.
 *
 * Its passes are short, so that small tests take every path of fft/passes/. Each line is
 * written before the next is read, so a plan whose lines disturb each other gives wrong results. */
#include "backends/test/runtime.h"

#include <complex.h>
#include <math.h>
#include <stdlib.h>

#include "fft/device.h"

enum { LONGEST_PASS = 512 };

/* Unlike re + I * im, it keeps a part that is not finite to itself. */
static double complex complex_of(double re, double im) {
    const union {
        double parts[2];
        double complex whole;
    } x = {{re, im}};
    return x.whole;
}

static double complex load(const char *at, bool is_real, bool is_double) {
    ASSUME(at);
    if (is_real)
        return is_double ? *(const double *)at : *(const float *)at;
    return is_double ? *(const double complex *)at : *(const float complex *)at;
}

static void store(char *at, bool is_real, bool is_double, double complex x) {
    const double parts[] = {creal(x), cimag(x)};
    for (int i = 0; i < (is_real ? 1 : 2); i++) {
        if (is_double)
            ((double *)at)[i] = parts[i];
        else
            ((float *)at)[i] = (float)parts[i];
    }
}

/* exp(-2 pi i k / n) */
static double complex root(int64_t k, int64_t n) {
    ASSUME(n > 0);
    return cexp(-2 * M_PI * I * ((double)(k % n) / (double)n));
}

/* What a line's place in the batch adds. */
static struct pass_axis place_of(const struct pass_batch *batch, int64_t line) {
    struct pass_axis sum = {0};
    for (const struct pass_axis *a = batch->axis; a < batch->axis + batch->rank; a++) {
        const int digit = (int)(line % a->size);
        line /= a->size;
        sum.in += digit * a->in;
        sum.out += digit * a->out;
        sum.multiplier += digit * a->multiplier;
        sum.in_index += digit * a->in_index;
        sum.out_index += digit * a->out_index;
        sum.twiddle += digit * a->twiddle;
    }
    return sum;
}

static double complex load_at(const struct global_pass *p, const struct pass_axis *at, int index) {
    const struct pass_operand *in = &p->in;
    if (index < 0 || index >= in->count)
        return 0;
    const char *from = in->data + at->in + index * in->stride;
    return in->is_paired ? complex_of(creal(load(from, true, p->is_double)),
                                      creal(load(from + in->stride / 2, true, p->is_double)))
                         : load(from, in->is_real, p->is_double);
}

static double complex read_element(const struct global_pass *p, const struct pass_axis *at, int j) {
    const struct pass_operand *in = &p->in;
    const int index = in->first + at->in_index + j * in->step;
    if (index < 0 || index >= in->count)
        return 0;
    const int twin = in->mirror ? in->mirror - index : INT32_MAX;
    double complex x = load_at(p, at, index < twin ? index : twin);
    if (in->mirror)
        x = index == 0 || index == twin ? creal(x) : index < twin ? x : conj(x);
    if (index == 0 && in->count < in->mirror)
        x /= 2;
    if (in->multiplier)
        x *= load(in->multiplier + at->multiplier + index * in->multiplier_stride, false,
                  p->is_double);
    return in->conjugates ? conj(x) : x;
}

static void write_element(const struct global_pass *p, const struct pass_axis *at, int k,
                          double complex x) {
    const struct pass_operand *out = &p->out;
    const int index = out->first + at->out_index + k * out->step;
    if (index < 0 || index >= out->count)
        return;
    if (p->twiddle_period)
        x *= root((int64_t)k * at->twiddle, p->twiddle_period);
    x = p->scale * (out->conjugates ? conj(x) : x);
    if (out->multiplier)
        x *= load(out->multiplier + index * out->multiplier_stride, false, p->is_double);
    char *to = out->data + at->out + index * out->stride;
    store(to, out->is_real || out->is_paired, p->is_double, x);
    if (out->is_paired)
        store(to + out->stride / 2, true, p->is_double, cimag(x));
}

static int place_of_sample(const struct pass_signal *s, int t) {
    return !s->shuffles ? t : t % 2 ? s->length - 1 - t / 2 : t / 2;
}

static double complex read_sample(const struct global_pass *p, const struct pass_axis *at, int t) {
    const struct pass_signal *s = &p->signal;
    if (t >= s->used)
        return 0;
    const int index = p->in.first + at->in_index + t, last = p->in.count - 1;
    const int end = index < 0 ? 0 : index > last ? last : index;
    double complex x = load_at(p, at, index);
    if (index != end && abs(index - end) <= s->pad && s->pad_mode != MULACC_STFT_ZEROS) {
        const double complex edge = load_at(p, at, end), twin = load_at(p, at, 2 * end - index);
        x = s->pad_mode == MULACC_STFT_EDGE   ? edge
            : s->pad_mode == MULACC_STFT_EVEN ? twin
                                              : 2 * edge - twin;
    }
    if (s->window)
        x *= creal(load(s->window + t * s->window_stride, true, p->is_double));
    return x * (index == 0 || index == last ? s->end_weight : 1) *
           (s->alternates && t % 2 ? -1 : 1);
}

static void read_samples(const struct global_pass *p, const struct pass_axis *at,
                         double complex *line) {
    for (int t = 0; t < p->signal.length; t++) {
        const int place = place_of_sample(&p->signal, t);
        if (p->n < p->signal.length)
            ((double *)line)[place] = creal(read_sample(p, at, t));
        else
            line[place] = read_sample(p, at, t);
    }
}

static void write_samples(const struct global_pass *p, const struct pass_axis *at,
                          const double complex *line) {
    for (int t = 0; t < p->signal.length; t++) {
        const int place = place_of_sample(&p->signal, t);
        const double x =
            p->n < p->signal.length ? ((const double *)line)[place] : creal(line[place]);
        write_element(p, at, t, p->signal.alternates && t % 2 ? -x : x);
    }
}

static double complex factor_of(const struct pass_signal *s, int k) {
    return complex_of(s->factor[0], s->factor[1]) * (k == 0               ? s->first_weight
                                                     : 2 * k == s->length ? s->middle_weight
                                                                          : 1);
}

/* Gives any k below the length. */
static double complex read_bin(const struct global_pass *p, const struct pass_axis *at, int any) {
    const struct pass_signal *s = &p->signal;
    const int k = 2 * any > s->length ? s->length - any : any;
    double complex x = read_element(p, at, k);
    if (p->in.is_real) {
        x = complex_of(creal(x), k ? creal(read_element(p, at, s->length - k)) : 0);
        x = (s->rotates ? conj(x * root(k, 4 * (int64_t)s->length)) : x) * factor_of(s, k);
    }
    return k == 0 || 2 * k == s->length ? creal(x) : k == any ? x : conj(x);
}

/* A forward transform is the inverse one of the reversed line. */
static void read_bins(const struct global_pass *p, const struct pass_axis *at, double complex *line,
                      int first, int step) {
    for (int k = first; k < p->n; k += step) {
        double complex x = read_bin(p, at, k);
        if (p->n < p->signal.length) {
            const double complex far = read_bin(p, at, k + p->n);
            x = x + far + I * conj(root(k, p->signal.length)) * (x - far);
        }
        line[(p->n - k) % p->n] = x;
    }
}

static void write_real_bin(const struct global_pass *p, const struct pass_axis *at, int k,
                           double x) {
    if (!p->signal.keeps_odd || k % 2)
        write_element(p, at, p->signal.keeps_odd ? k / 2 : k, x);
}

static void write_bins(const struct global_pass *p, const struct pass_axis *at,
                       const double complex *line, int first, int step) {
    const struct pass_signal *s = &p->signal;
    for (int k = first; 2 * k <= s->length; k += step) {
        double complex x = line[k % p->n];
        if (p->n < s->length) {
            const double complex twin = conj(line[(p->n - k) % p->n]);
            x = (x + twin - I * root(k, s->length) * (x - twin)) / 2;
        }
        if (!p->out.is_real) {
            write_element(p, at, k, x);
            continue;
        }
        x *= factor_of(s, k);
        x = s->rotates ? conj(x * root(k, 4 * (int64_t)s->length)) : x;
        write_real_bin(p, at, k, creal(x));
        if (k && 2 * k < s->length)
            write_real_bin(p, at, s->length - k, cimag(x));
    }
}

/* `plan` is NULL if the pass only moves. */
static mulacc_status transform_line(const struct global_pass *p, const mulacc_fft_plan *plan,
                                    int64_t number, double complex *line) {
    const struct pass_axis at = place_of(&p->batch, number);
    const int64_t bytes = p->is_double ? sizeof(double complex) : sizeof(float complex);
    const int64_t apart = p->in.step * bytes;
    if (p->in.form == AS_BINS)
        read_bins(p, &at, line, 0, 1);
    if (p->in.form == AS_SAMPLES)
        read_samples(p, &at, line);
    for (int j = 0; p->in.form == AS_LINE && j < p->n; j++)
        line[j] = read_element(p, &at, j);
    if (plan)
        TRY(mulacc_fft_plan_run(NULL, plan, line, line, NULL));
    if (p->spectrum) {
        for (int k = 0; k < p->n; k++)
            line[k] =
                conj(line[k] * load(p->spectrum + at.multiplier + k * apart, false, p->is_double));
        TRY(mulacc_fft_plan_run(NULL, plan, line, line, NULL));
    }
    if (p->out.form == AS_BINS)
        write_bins(p, &at, line, 0, 1);
    if (p->out.form == AS_SAMPLES)
        write_samples(p, &at, line);
    for (int k = p->skip; p->out.form == AS_LINE && k < p->n; k++)
        write_element(p, &at, k, line[k]);
    return MULACC_OK;
}

/* Transforms two twin strands. `line` has room for one, followed by the whole line. */
static mulacc_status transform_strands(const struct global_pass *p, const mulacc_fft_plan *plan,
                                       int64_t number, double complex *line) {
    const struct pass_axis first = place_of(&p->batch, number),
                           bins = {.in = first.in, .out = first.out};
    const int strand[] = {first.twiddle,
                          first.twiddle ? p->strands - first.twiddle : p->strands / 2};
    const bool reads_bins = p->in.form == AS_BINS;
    struct global_pass whole = *p;
    double complex *all = line + p->n;
    whole.n *= p->strands;
    whole.in.step = whole.out.step = 1;
    for (int i = 0; i < 2 && reads_bins; i++)
        read_bins(&whole, &bins, all, strand[i], p->strands);
    for (int i = 0; i < 2; i++) {
        struct pass_axis at = bins;
        at.twiddle = at.in_index = strand[i];
        at.out_index = strand[i] * p->n;
        for (int j = 0; j < p->n; j++)
            line[j] = reads_bins ? all[strand[i] + j * p->strands] : read_element(p, &at, j);
        TRY(mulacc_fft_plan_run(NULL, plan, line, line, NULL));
        for (int k = 0; k < p->n; k++)
            reads_bins ? write_element(p, &at, k, line[k])
                       : (void)(all[strand[i] + k * p->strands] = line[k]);
    }
    for (int i = 0; i < 2 && !reads_bins; i++)
        write_bins(&whole, &bins, all, strand[i], p->strands);
    return MULACC_OK;
}

static int64_t lines_of(const struct pass_batch *batch) {
    int64_t lines = 1;
    for (int i = 0; i < batch->rank; i++)
        lines *= batch->axis[i].size;
    return lines;
}

static mulacc_status run_pass(const void *arguments) {
    struct global_pass p = *(const struct global_pass *)arguments;
    p.in.data = p.in.count ? mla_on_host(p.in.data) : NULL;
    p.out.data = mla_on_host(p.out.data);
    p.in.multiplier = mla_on_host(p.in.multiplier);
    p.out.multiplier = mla_on_host(p.out.multiplier);
    p.spectrum = mla_on_host(p.spectrum);
    p.signal.window = mla_on_host(p.signal.window);
    const int64_t lines = (p.in.data || !p.in.count) && p.out.data ? lines_of(&p.batch) : 0;
    const mulacc_tensor layout = mulacc_vector(NULL, MULACC_CF64, p.n);
    mulacc_fft_plan *plan = NULL;
    if (!p.only_moves)
        TRY(mulacc_fft_plan_create(NULL, &layout, &layout, NULL, NULL, &plan));
    double complex *line = calloc((size_t)p.n * (1 + p.strands), sizeof *line);
    mulacc_status status = line ? MULACC_OK : MULACC_ERROR_MEMORY;
    for (int64_t number = 0; number < lines && !status; number++)
        status = (p.strands ? transform_strands : transform_line)(&p, plan, number, line);
    free(line);
    mulacc_fft_plan_destroy(plan);
    return status;
}

static mulacc_status overlap_add(const void *arguments) {
    const struct overlap_add *o = arguments;
    const char *frames = mla_on_host(o->frames), *window = mla_on_host(o->window);
    char *out = mla_on_host(o->out.data);
    if (!frames || !window || !out)
        return MULACC_OK;
    const int64_t bytes =
        (o->is_double ? sizeof(double) : sizeof(float)) * (o->out.is_real ? 1 : 2);
    double peak = 0;
    for (int t = 0; t < o->window_length; t++)
        peak = fmax(peak, cabs(load(window + t * o->window_stride, true, o->is_double)));
    for (int64_t number = 0; number < lines_of(&o->batch) * o->out.count; number++) {
        const struct pass_axis at = place_of(&o->batch, number / o->out.count);
        const int64_t i = number % o->out.count, padded = i + o->pad;
        double complex sum = 0;
        double weight = 0;
        for (int64_t f = div_up(max64(0, padded - o->window_length + 1), o->hop);
             f < o->count && f * o->hop <= padded; f++) {
            const int64_t t = padded - f * o->hop;
            const double w = creal(load(window + t * o->window_stride, true, o->is_double));
            sum += w * load(frames + at.in + f * o->frame_stride + t * bytes, o->out.is_real,
                            o->is_double);
            weight += w * w;
        }
        store(out + at.out + i * o->out.stride, o->out.is_real, o->is_double,
              weight <= LEAST_OVERLAP * peak * peak ? 0 : sum / weight);
    }
    return MULACC_OK;
}

static mulacc_status fill_chirp(const void *arguments) {
    const struct chirp *c = arguments;
    const int64_t bytes = c->is_double ? sizeof(double complex) : sizeof(float complex);
    char *chirp = mla_on_host(c->chirp), *wrapped = mla_on_host(c->wrapped);
    if (!chirp || !wrapped)
        return MULACC_OK;
    for (int64_t j = 0; j < c->length; j++) {
        const int64_t square = j * j, behind = c->length - j;
        const double complex own = root(square, 2 * (int64_t)c->n);
        const double complex w = j < c->outputs       ? own
                                 : behind < c->inputs ? root(behind * behind, 2 * (int64_t)c->n)
                                                      : 1;
        if (j < c->n)
            store(chirp + j * bytes, false, c->is_double, c->inverse ? conj(own) : own);
        store(wrapped + j * bytes, false, c->is_double, c->inverse ? w : conj(w));
    }
    if (!c->is_transformed)
        return MULACC_OK;
    const mulacc_tensor layout =
        mulacc_vector(NULL, c->is_double ? MULACC_CF64 : MULACC_CF32, c->length);
    mulacc_fft_plan *plan = NULL;
    TRY(mulacc_fft_plan_create(NULL, &layout, &layout, NULL, NULL, &plan));
    const mulacc_status status = mulacc_fft_plan_run(NULL, plan, wrapped, wrapped, NULL);
    mulacc_fft_plan_destroy(plan);
    return status;
}

struct session {
    const struct device_call *call;
    char *scratch;
};

static mulacc_status borrow(void *user, int64_t bytes, int alignment, char **scratch) {
    struct session *s = user;
    TRY(mla_borrow(s->call, bytes, alignment, scratch));
    s->scratch = *scratch;
    return MULACC_OK;
}

static mulacc_status enqueue_pass(void *user, const struct global_pass *pass) {
    return mla_enqueue(((struct session *)user)->call, run_pass, pass, sizeof *pass);
}

static mulacc_status enqueue_chirp(void *user, const struct chirp *chirp) {
    return mla_enqueue(((struct session *)user)->call, fill_chirp, chirp, sizeof *chirp);
}

static mulacc_status enqueue_overlap_add(void *user, const struct overlap_add *frames) {
    return mla_enqueue(((struct session *)user)->call, overlap_add, frames, sizeof *frames);
}

static struct fft_engine engine_of(struct session *s) {
    return (struct fft_engine){.kernel = "test",
                               .most_elements = 1 << 26,
                               .longest_axis = 1 << 22,
                               .longest_pass = LONGEST_PASS,
                               .longest_split_pass = 64,
                               .longest_in_columns = 256,
                               .shortest_strand = 4,
                               .shortest_block = 128,
                               .power_of_two_cost = 0.6,
                               .largest_radix = 16,
                               .longest_rough_pass = LONGEST_PASS / 2,
                               .largest_prime_sum = 23,
                               .chirp_gap = 3,
                               .lines_to_fill = 4,
                               .user = s,
                               .borrow = borrow,
                               .run_pass = enqueue_pass,
                               .fill_chirp = enqueue_chirp,
                               .overlap_add = enqueue_overlap_add};
}

mulacc_status mla_test_fft(const struct device_call *call, const void *problem,
                           mulacc_choice *choice) {
    struct session s = {call, NULL};
    const struct fft_engine engine = engine_of(&s);
    const mulacc_status status = mla_fft_by_passes(call, &engine, problem, choice);
    mla_give_back(call, s.scratch);
    return status;
}

mulacc_status mla_test_signal(const struct device_call *call, const void *problem,
                              mulacc_choice *choice) {
    struct session s = {call, NULL};
    const struct fft_engine engine = engine_of(&s);
    const mulacc_status status = mla_signal_by_passes(call, &engine, problem, choice);
    mla_give_back(call, s.scratch);
    return status;
}
