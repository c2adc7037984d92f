/* Transforms and signal operators use the threads, and their bits do not depend on them. */
#include "support/assertions.h"
#include "support/callers.h"
#include "support/signals.h"

typedef struct call {
    mulacc_status (*run)(const struct call *call);
    transform t;
    mulacc_tensor second;
    const mulacc_fft_plan *plan;
} call;

static mulacc_status run_it(void *c) { return ((call *)c)->run(c); }

static void check_thread_counts(call c) {
    snapshot first;
    for (int threads = 1; threads <= 8; threads += threads / 2 + 1) {
        c.t.context = context_with(threads, NULL);
        fill(&c.t.out, UNSET);
        run_on_threads(run_it, &c, sizeof c, 1);
        if (threads == 1)
            first = snapshot_take(&c.t.out);
        cr_assert(snapshot_holds(&first, NULL), "%d threads: %s", threads, transform_text(&c.t));
    }
    operands_release();
}

static mulacc_status run_fft(const call *c) {
    return mulacc_fft(c->t.context, &c->t.in, &c->t.out, &c->t.params, NULL);
}

Test(fft_threads, give_the_same_bits_from_128_kib_stacks_and_are_used) {
    static const int64_t shapes[][2] = {{1, 1 << 18}, {1, 6561 * 25}, {1, 65537},
                                        {2, 46349},   {700, 60},      {131, 500}};
    for (int i = 0; i < 4 * COUNT(shapes); i++) {
        call c = {run_fft, .t = transform_of(i % 2 ? MULACC_F64 : MULACC_CF64,
                                             i % 4 < 2 ? MULACC_CF64 : MULACC_F64, shapes[i / 4][0],
                                             shapes[i / 4][1], i % 4 == 3 ? MULACC_FFT_DCT2 : 1)};
        c.t.params.kind[0] = i / 4 == 5;
        const mulacc_context *two = context_with(2, NULL);
        mulacc_fft_plan *plan;
        mulacc_choice choice = MULACC_CHOICE_INIT;
        assert_ok(mulacc_fft_plan_create(two, &c.t.in, &c.t.out, &c.t.params, NULL, &plan));
        assert_ok(mulacc_fft_plan_query(two, plan, NULL, NULL, NULL, &choice));
        mulacc_fft_plan_destroy(plan);
        cr_assert(choice.threads == 2, "%s", transform_text(&c.t));
        check_thread_counts(c);
    }
}

static mulacc_status run_convolve(const call *c) {
    return mulacc_signal_convolve(c->t.context, &c->t.in, &c->second, &c->t.out, NULL, NULL);
}

static mulacc_status run_istft(const call *c) {
    return mulacc_istft(c->t.context, &c->t.in, &c->second, &c->t.out, NULL, NULL);
}
static mulacc_status run_polyval(const call *c) {
    return mulacc_polyval(c->t.context, &c->second, &c->t.in, &c->t.out, NULL);
}

Test(fft_threads, likewise_in_the_signal_operators) {
    for (int64_t n = 300000, m = 9; m < n; m *= 30)
        check_thread_counts((call){run_convolve,
                                   {.in = operand(MULACC_F32, SHAPE(n), ROW_MAJOR, REALS),
                                    .out = operand(MULACC_F32, SHAPE(n + m - 1), ROW_MAJOR, UNSET)},
                                   .second = operand(MULACC_F32, SHAPE(m), ROW_MAJOR, REALS)});
    for (int i = 0; i < 2; i++)
        check_thread_counts(
            (call){i ? run_polyval : run_istft,
                   {.in = signal_operand(i ? MULACC_F32 : MULACC_CF32,
                                         i ? SHAPE(90000) : SHAPE(3000, 33), ROW_MAJOR, REALS),
                    .out = operand(MULACC_F32, SHAPE(90000), ROW_MAJOR, UNSET)},
                   .second = operand(MULACC_F32, SHAPE(64), ROW_MAJOR, REALS)});
}

/* Makes a plan for each length, and between them runs the one that all share. */
static mulacc_status plan_and_run(const call *c) {
    for (int i = 2; i < 2 * 201; i++) {
        const int64_t n = i % 2 ? 199 : i / 2;
        const mulacc_tensor in = mulacc_vector(c->t.in.data, MULACC_CF64, n),
                            out = mulacc_vector(c->t.out.data, MULACC_CF64, n);
        if (i % 2 ? mulacc_fft_plan_run(NULL, c->plan, in.data, out.data, NULL)
                  : mulacc_fft(NULL, &in, &out, NULL, NULL))
            return MULACC_ERROR_ARGUMENT;
        for (int64_t k = 0; k < n; k++)
            if (!(cabs(((double complex *)out.data)[k] - (k ? 0 : (double)n)) < 1e-12))
                return MULACC_ERROR_ARGUMENT;
    }
    return MULACC_OK;
}

Test(fft_threads, sixteen_make_run_free_and_share_plans) {
    double complex ones[200], results[16][200];
    for (int i = 0; i < COUNT(ones); i++)
        ones[i] = 1;
    const mulacc_tensor shape = mulacc_vector(ones, MULACC_CF64, 199);
    mulacc_fft_plan *shared;
    assert_ok(mulacc_fft_plan_create(NULL, &shape, &shape, NULL, NULL, &shared));
    call calls[16];
    for (int i = 0; i < COUNT(calls); i++)
        calls[i] = (call){plan_and_run, {.in = shape, .out = {.data = results[i]}}, .plan = shared};
    run_on_threads(run_it, calls, sizeof *calls, COUNT(calls));
    mulacc_fft_plan_destroy(shared);
}
