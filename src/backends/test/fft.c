/* The test back end's transforms: the global pass of fft/device.h, written to be read.
 *
 * Its passes are short, so that small tests take every path of fft/device_plan.c. Each line is
 * written before the next is read, so a plan whose lines disturb each other gives wrong results. */
#include "backends/test/runtime.h"

#include <complex.h>
#include <math.h>

#include "fft/device.h"

enum { LONGEST_PASS = 512 };

static double complex load(const char *at, bool is_real, bool is_double) {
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

static double complex read_element(const struct global_pass *p, const struct pass_axis *at, int j) {
    const struct pass_operand *in = &p->in;
    const int index = in->first + at->in_index + j * in->step;
    if (index < 0 || index >= in->count)
        return 0;
    const int twin = in->mirror ? in->mirror - index : INT32_MAX;
    double complex x =
        load(in->data + at->in + min64(index, twin) * in->stride, in->is_real, p->is_double);
    if (in->mirror)
        x = index == 0 || index == twin ? creal(x) : index < twin ? x : conj(x);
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
    store(out->data + at->out + index * out->stride, out->is_real, p->is_double, x);
}

static mulacc_status transform_line(const struct global_pass *p, const mulacc_fft_plan *plan,
                                    int64_t number) {
    const struct pass_axis at = place_of(&p->batch, number);
    const int64_t bytes = p->is_double ? sizeof(double complex) : sizeof(float complex);
    double complex line[LONGEST_PASS];
    for (int j = 0; j < p->n; j++)
        line[j] = read_element(p, &at, j);
    TRY(mulacc_fft_plan_run(NULL, plan, line, line, NULL));
    if (p->spectrum) {
        for (int k = 0; k < p->n; k++)
            line[k] =
                conj(line[k] * load(p->spectrum + at.multiplier + k * bytes, false, p->is_double));
        TRY(mulacc_fft_plan_run(NULL, plan, line, line, NULL));
    }
    for (int k = p->skip; k < p->n; k++)
        write_element(p, &at, k, line[k]);
    return MULACC_OK;
}

static mulacc_status run_pass(const void *arguments) {
    struct global_pass p = *(const struct global_pass *)arguments;
    p.in.data = mla_on_host(p.in.data);
    p.out.data = mla_on_host(p.out.data);
    p.in.multiplier = mla_on_host(p.in.multiplier);
    p.out.multiplier = mla_on_host(p.out.multiplier);
    p.spectrum = mla_on_host(p.spectrum);
    int64_t lines = p.in.data && p.out.data;
    for (int i = 0; i < p.batch.rank; i++)
        lines *= p.batch.axis[i].size;
    const mulacc_tensor layout = mulacc_vector(NULL, MULACC_CF64, p.n);
    mulacc_fft_plan *plan;
    TRY(mulacc_fft_plan_create(NULL, &layout, &layout, NULL, NULL, &plan));
    mulacc_status status = MULACC_OK;
    for (int64_t line = 0; line < lines && !status; line++)
        status = transform_line(&p, plan, line);
    mulacc_fft_plan_destroy(plan);
    return status;
}

static mulacc_status fill_chirp(const void *arguments) {
    const struct chirp *c = arguments;
    const int64_t bytes = c->is_double ? sizeof(double complex) : sizeof(float complex);
    char *chirp = mla_on_host(c->chirp), *wrapped = mla_on_host(c->wrapped);
    for (int64_t j = 0; j < c->length && chirp && wrapped; j++) {
        const int64_t distance = min64(j, c->length - j);
        const double complex forward = root(distance * distance, 2 * (int64_t)c->n);
        const double complex w = c->inverse ? conj(forward) : forward;
        if (j < c->n)
            store(chirp + j * bytes, false, c->is_double, w);
        store(wrapped + j * bytes, false, c->is_double, distance < c->n ? conj(w) : 0);
    }
    return MULACC_OK;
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

static struct fft_engine engine_of(struct session *s) {
    return (struct fft_engine){.kernel = "test",
                               .most_elements = 1 << 26,
                               .longest_axis = 1 << 22,
                               .longest_pass = LONGEST_PASS,
                               .longest_split_pass = 64,
                               .shortest_block = 128,
                               .largest_radix = 16,
                               .user = s,
                               .borrow = borrow,
                               .run_pass = enqueue_pass,
                               .fill_chirp = enqueue_chirp};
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
