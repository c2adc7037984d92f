/* Times a planned transform against FFTW's, and checks both against one in long double. */
#include "cases.h"

#include "fftw.h"
#include "harness/support.h"

#include <dlfcn.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PROBES = 64 };

typedef struct fft_case {
    transform t;
    mulacc_context *context, *serial;
    mulacc_fft_plan *plan;
    int offset;
    int64_t in_reals, out_reals;
    char *original, *in, *out;
    long double *expected, mean_square;
} fft_case;

typedef struct fft_call {
    fft_case *shared;
    const mulacc_context *context;
    fftw_call fftw; /* without a plan for mulacc */
} fft_call;

static void run_ours(void *data, int64_t calls) {
    const fft_call *call = data;
    const fft_case *c = call->shared;
    mulacc_status status = MULACC_OK;
    for (; calls; calls--)
        status |= mulacc.fft_plan_run(call->context, c->plan, c->in, c->out, NULL);
    require_ok(status);
}

static void run_theirs(void *data, int64_t calls) {
    const fftw_call fftw = ((const fft_call *)data)->fftw;
    for (; calls; calls--)
        fftw.execute(fftw.plan);
}

static int64_t probe_at(const fft_case *c, bool whole, int64_t i) {
    return whole ? i : (c->out_reals - 1) * i / (PROBES - 1);
}

static void reset(void *data, bool whole) {
    const fft_case *c = ((const fft_call *)data)->shared;
    if (whole || c->t.kind == C2R)
        memcpy(c->in, c->original, c->in_reals * c->t.bytes);
    for (int64_t i = 0; i < (whole ? c->out_reals : PROBES); i++)
        memset(c->out + probe_at(c, whole, i) * c->t.bytes, 0xff, c->t.bytes);
}

static verdict check(void *data, bool whole, int64_t calls) {
    const fft_call *call = data;
    const fft_case *c = call->shared;
    if (call->fftw.plan && c->t.kind == C2R && calls > 1) /* it has destroyed its input */
        return (verdict){0, true};
    const int64_t count = whole ? c->out_reals : PROBES;
    long double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        const int64_t at = probe_at(c, whole, i);
        const long double got = c->t.bytes == 4 ? ((float *)c->out)[at] : ((double *)c->out)[at];
        sum += (got - c->expected[at]) * (got - c->expected[at]);
    }
    const double error = (double)sqrtl(sum / count / c->mean_square);
    return (verdict){error, error < 16 * (c->t.bytes == 4 ? FLT_EPSILON : DBL_EPSILON)};
}

static void transform_exactly(const transform *t, long double *in, long double *out) {
    const int bytes = sizeof(long double);
    const fftw_call exact = fftw_prepare(system_fftw(bytes), t, bytes, 1, false, in, out);
    exact.execute(exact.plan);
    exact.destroy(exact.plan);
}

static void make_data(fft_case *c) {
    long double *input = resize(NULL, c->in_reals, sizeof *input);
    long double *signal = c->t.kind == C2R ? c->expected : input;
    uint64_t seed = 1;
    for (int64_t i = 0; i < (c->t.kind == C2R ? c->out_reals : c->in_reals); i++)
        signal[i] = random_real(&seed);
    if (c->t.kind == C2R) { /* the input must be a real signal's spectrum */
        transform forward = c->t;
        forward.kind = R2C;
        forward.in_elements = c->t.out_elements;
        forward.out_elements = c->t.in_elements;
        transform_exactly(&forward, signal, input);
    }
    for (int64_t i = 0; i < c->in_reals; i++)
        input[i] = c->t.bytes == 4 ? (((float *)c->original)[i] = (float)input[i])
                                   : (((double *)c->original)[i] = (double)input[i]);
    transform_exactly(&c->t, input, c->expected);
    for (int64_t i = 0; i < c->out_reals; i++)
        c->mean_square += c->expected[i] * c->expected[i] / c->out_reals;
    free(input);
}

static mulacc_tensor tensor_of(const transform *t, bool is_complex) {
    static const mulacc_type types[2][2] = {{MULACC_F32, MULACC_CF32}, {MULACC_F64, MULACC_CF64}};
    mulacc_tensor tensor = {.type = types[t->bytes / 8][is_complex], .rank = t->rank + 1};
    int64_t stride = 1;
    for (int axis = t->rank; axis >= 0; stride *= tensor.size[axis--]) {
        const int n = axis ? t->size[axis - 1] : t->batch;
        tensor.size[axis] = axis == t->rank && is_complex && t->kind != C2C ? n / 2 + 1 : n;
        tensor.stride[axis] = stride;
    }
    return tensor;
}

static void plan_ours(fft_case *c, match *game) {
    const mulacc_tensor in = tensor_of(&c->t, c->t.kind != R2C),
                        out = tensor_of(&c->t, c->t.kind != C2R);
    mulacc_fft_params params = MULACC_FFT_PARAMS_INIT;
    for (int axis = 1; axis <= c->t.rank; axis++)
        params.kind[axis] = c->t.kind == C2R ? MULACC_FFT_INVERSE : MULACC_FFT_FORWARD;
    const double start = seconds_now();
    require_ok(mulacc.fft_plan_create(c->context, &in, &out, &params, NULL, &c->plan));
    const double planning = seconds_now() - start;
    mulacc_choice choice = MULACC_CHOICE_INIT;
    require_ok(mulacc.fft_plan_query(c->context, c->plan, NULL, NULL, NULL, &choice));
    const double data =
        (double)((c->in_reals > c->out_reals ? c->in_reals : c->out_reals) * c->t.bytes);
    snprintf(game->note, sizeof game->note, "%s %s; planned in %.2f ms; memory %.1fx",
             choice.kernel, choice.method, 1e3 * planning,
             (double)(mulacc.fft_plan_bytes(c->plan) + choice.workspace_bytes) / data);
}

static void open_case(const bench_row *row, match *game) {
    fft_case *c = resize(NULL, 1, sizeof *c);
    fft_call *calls = resize(NULL, MAX_CONTENDERS, sizeof *calls);
    const transform *t = row->shape;
    const bench_options *options = row->plan->options;
    if (options->offset % t->bytes)
        fail("--offset is %d, but must be a multiple of the %d bytes of a real", options->offset,
             t->bytes);
    *c = (fft_case){*t, .offset = options->offset,
                    .in_reals = t->in_elements * t->batch * (t->kind == R2C ? 1 : 2),
                    .out_reals = t->out_elements * t->batch * (t->kind == C2R ? 1 : 2)};
    c->original = resize(NULL, c->in_reals, t->bytes);
    c->in = buffer_create(c->in_reals * t->bytes, c->offset);
    c->out = buffer_create(c->out_reals * t->bytes, c->offset);
    c->expected = resize(NULL, c->out_reals, sizeof *c->expected);
    make_data(c);
    c->context = context_with_threads(row->threads);
    c->serial = context_with_threads(1);

    const double points = (double)t->points;
    calls[0] = (fft_call){.shared = c, .context = c->context};
    *game = (match){.contenders = {{"mulacc", run_ours, calls}},
                    .count = 1,
                    .flops = (t->kind == C2C ? 5 : 2.5) * points * fmax(1, log2(points)) * t->batch,
                    .reset = reset,
                    .check = check};
    plan_ours(c, game);
    if (options->mode == MODE_THREADS) {
        calls[1] = (fft_call){.shared = c, .context = c->serial};
        game->contenders[game->count++] = (contender){"mulacc-serial", run_ours, &calls[1]};
        return;
    }
    if (options->baseline) /* FFTW would plan for seconds, and then not be timed. */
        return;
    for (int i = -1; i < options->peer_count && game->count < MAX_CONTENDERS; i++) {
        const peer *rival = i < 0 ? system_fftw(t->bytes) : &row->plan->peers[i];
        if (i >= 0 && !dlsym(rival->library, "fftw_plan_many_dft"))
            continue;
        fft_call *call = &calls[game->count];
        *call = (fft_call){c, NULL,
                           fftw_prepare(rival, t, t->bytes, row->threads, true, c->in, c->out)};
        game->contenders[game->count++] = (contender){rival->name, run_theirs, call};
    }
}

static void close_case(match *game) {
    fft_call *calls = game->contenders[0].data;
    fft_case *c = calls->shared;
    for (int i = 1; i < game->count; i++)
        if (calls[i].fftw.plan)
            calls[i].fftw.destroy(calls[i].fftw.plan);
    mulacc.fft_plan_destroy(c->plan);
    mulacc.context_destroy(c->context);
    mulacc.context_destroy(c->serial);
    buffer_destroy(c->in, c->offset);
    buffer_destroy(c->out, c->offset);
    free(c->original);
    free(c->expected);
    free(c);
    free(calls);
}

static void offer(bench_plan *plan) {
    const bench_options *options = plan->options;
    if (times_every_family(options) && !options->conv_forms)
        offer_transforms(plan);
}

static void describe(const bench_options *options) {
    (void)options;
    printf(
        "Transforms are out of place and planned beforehand, %s's with FFTW_MEASURE. GFLOPS count "
        "5 n log2 n,\nor half that for reals. The error is relative, in the L2 norm. A rival may "
        "destroy the input of a c2r.\n",
        system_fftw(4)->description);
}

const bench_family FFT_FAMILY = {offer, describe, open_case, close_case};
