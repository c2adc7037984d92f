/* The FFT's promises: known values, its input, its refusals and its memory. */
#include "support/assertions.h"
#include "support/transform.h"

#include <fenv.h>
#include <math.h>
#include <sys/mman.h>

static mulacc_status run(const transform *t) {
    return mulacc_fft(t->context, &t->in, &t->out, &t->params, NULL);
}

static void transform_check(const transform *t) {
    const char *fault = transform_fault(t, NULL);
    cr_assert(!fault, "%s\n%s", fault, transform_text(t));
}

Test(fft, an_impulse_gives_the_roots_of_unity_at_every_length) {
    for (int64_t i = 2; i <= 2050; i++) {
        const int64_t n = i <= 2048 ? i : i == 2049 ? 46349 : 65537;
        const mulacc_type type = i > 2048 || i % 4 < 2 ? MULACC_CF64 : MULACC_CF32;
        const mulacc_tensor in = mulacc_vector(operand_memory(16 * n), type, n);
        const mulacc_tensor out = signal_operand(type, SHAPE(n), ROW_MAJOR, UNSET);
        element_of(type)->store((char *)in.data + element_of(type)->bytes, 1);
        double complex *expected = operand_memory(n * sizeof *expected);
        for (int64_t k = 0; k < n; k++)
            expected[k] = cexp(-2 * M_PI * I * (double)k / (double)n);
        assert_ok(mulacc_fft(NULL, &in, &out, NULL, NULL));
        cr_assert(is_near(&out, expected, 32, 0), "n = %d", (int)n);
        operands_release();
    }
}

Test(fft, every_kind_and_short_length_alone_and_in_a_batch) {
    for (int64_t n = 1; n <= 70; n++)
        for (int i = 0; i < 2 * 17; i++) {
            const int form = i / 2, batch = i % 2 ? 19 : 1;
            const mulacc_type real = n % 4 < 2 ? MULACC_F32 : MULACC_F64,
                              wide = real + MULACC_CF32 - MULACC_F32;
            const transform t =
                form < 6
                    ? transform_of(form / 2 == 1 ? real : wide, form / 2 == 2 ? real : wide, batch,
                                   n, 1 + form % 2)
                    : transform_of(real, real, batch, n + (form - 5 == MULACC_FFT_DCT1), form - 5);
            transform_check(&t);
            operands_release();
        }
}

Test(fft, complex_to_real_keeps_an_input_on_a_read_only_page) {
    float *spectrum = guarded_memory(4096, false), signal[64];
    for (int rank = 1; rank <= 3; rank += 2) {
        const double points = rank == 1 ? 4 : 64;
        const float start[] = {10, 0, -2, 2, -2, 0};
        cr_assert(mprotect(spectrum, 4096, PROT_READ | PROT_WRITE) == 0);
        for (int i = 0; i < 96; i++)
            spectrum[i] = i < 6 ? start[i] * (float)points / 4 : 0;
        cr_assert(mprotect(spectrum, 4096, PROT_READ) == 0);
        const int64_t side = rank == 1 ? 1 : 4;
        const mulacc_tensor in = {spectrum, MULACC_CF32, 3, NULL, {side, side, 3}, {12, 3, 1}};
        const mulacc_tensor out = {signal, MULACC_F32, 3, NULL, {side, side, 4}, {16, 4, 1}};
        const mulacc_fft_params params = {
            sizeof params, 0, {rank - 1, rank - 1, rank - 1}, 1 / points};
        assert_ok(mulacc_fft(NULL, &in, &out, &params, NULL));
        for (int i = 0; i < points; i++)
            cr_assert(signal[i] == i % 4 + 1);
    }
}

Test(fft, frames_may_overlap_and_a_batch_may_be_empty) {
    transform t = transform_of(MULACC_F32, MULACC_CF32, 30, 400, MULACC_FFT_FORWARD);
    t.in.stride[0] = 160;
    transform_check(&t);
    t.in.size[0] = t.out.size[0] = 0;
    t.in.data = t.out.data = NULL;
    assert_ok(run(&t));
}

Test(fft, nan_gives_nan_and_does_not_last_and_no_flag_is_raised) {
    for (int i = 0; i < 150; i++) {
        transform t =
            transform_of(MULACC_CF32, MULACC_CF32, 2, i % 2 ? 3000 + i : 1 + i, MULACC_FFT_FORWARD);
        element_of(MULACC_F32)->store(t.in.data, NAN);
        assert_ok(run(&t));
        const double complex *got = numbers_of(&t.out);
        for (int64_t k = 0, n = t.out.size[1]; k < 2 * n; k++)
            cr_assert(!isnan(cabs(got[k])) == (k >= n));
        t = random_transform(MULACC_F32, 3000, 0);
        feclearexcept(FE_ALL_EXCEPT);
        assert_ok(run(&t));
        cr_assert(!fetestexcept(FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO), "%s", transform_text(&t));
        operands_release();
    }
}

Test(fft, memory_stays_within_3_times_the_data_or_16_for_primes) {
    static const int64_t lengths[] = {1000,    4096,    6561, 16384, 44100, 48000, 65536, 100000,
                                      1 << 20, 3 << 22, 127,  1009,  10007, 46349, 65537, 1000003};
    for (int i = 0; i < 4 * COUNT(lengths); i++) {
        const int64_t n = lengths[i / 4], batch = i % 2 ? 9 : 1;
        const bool is_real = i % 4 >= 2 && n % 2 == 0;
        const mulacc_tensor in = mulacc_matrix(NULL, is_real ? MULACC_F32 : MULACC_CF32, batch, n);
        const mulacc_tensor out = mulacc_matrix(NULL, MULACC_CF32, batch, is_real ? n / 2 + 1 : n);
        const mulacc_context *context = context_with(4, NULL);
        mulacc_fft_plan *plan;
        mulacc_choice choice = MULACC_CHOICE_INIT;
        assert_ok(mulacc_fft_plan_create(context, &in, &out, NULL, NULL, &plan));
        assert_ok(mulacc_fft_plan_query(context, plan, NULL, NULL, NULL, &choice));
        const int64_t used = (int64_t)(mulacc_fft_plan_bytes(plan) + choice.workspace_bytes);
        cr_assert(used <=
                      (i / 4 < 10 ? 3 : 16) * out.size[1] * batch * 8 + choice.threads * 64 * KIB,
                  "%lld bytes for case %d", (long long)used, i);
        mulacc_fft_plan_destroy(plan);
    }
}

Test(fft, fast_lengths) {
    for (int64_t n = 1; n < 100000; n += 1 + n / 50) {
        int64_t rest = mulacc_fft_fast_length(n);
        cr_assert(rest >= n && 2 * rest <= 3 * n);
        for (int prime = 2; prime <= 5; prime++)
            while (rest % prime == 0)
                rest /= prime;
        cr_assert(rest == 1);
    }
    cr_assert(!mulacc_fft_fast_length(0) && !mulacc_fft_fast_length(INT64_MAX));
}

#define REFUSED_WITH(change, status, word)                                                         \
    do {                                                                                           \
        transform t = transform_of(MULACC_F32, MULACC_CF32, 3, 10, MULACC_FFT_FORWARD);            \
        const snapshot before = snapshot_take(&t.out);                                             \
        change;                                                                                    \
        assert_refused(run(&t), MULACC_ERROR_##status, word);                                      \
        cr_assert(snapshot_holds(&before, NULL));                                                  \
    } while (0)

Test(fft, refusals) {
    REFUSED_WITH(t.in.size[1] = 0, ARGUMENT, "axis 1 is 0");
    REFUSED_WITH(t.in.size[1] = INT64_C(1) << 40, ARGUMENT, "1099511627776");
    REFUSED_WITH(t.in.size[0] = INT64_MAX, ARGUMENT, "overflows");
    REFUSED_WITH(t.out.size[1] = 5, ARGUMENT, "calls for [3, 6]");
    REFUSED_WITH(t.out.rank = 1, ARGUMENT, "calls for [3, 6]");
    REFUSED_WITH(t.out.stride[0] = 3, ARGUMENT, "overlaps itself");
    REFUSED_WITH(t.in.data = (char *)t.out.data + 8, ARGUMENT, "partly overlaps");
    REFUSED_WITH(t.in.data = t.out.data, ARGUMENT, "partly overlaps");
    REFUSED_WITH(t.in.data = NULL, ARGUMENT, "NULL");
    REFUSED_WITH(t.params.kind[2] = 1, ARGUMENT, "only 2 axes");
    REFUSED_WITH(t.params.kind[1] = t.in.rank = 0, ARGUMENT, "no axis");
    REFUSED_WITH(t.params.scale = 0, ARGUMENT, "scale is 0");
    REFUSED_WITH(t.params.kind[1] = 99, ARGUMENT, "99");
    REFUSED_WITH(t.params.orthogonalize = 2, ARGUMENT, "orthogonalize is 2");
    REFUSED_WITH(t.params.kind[1] = MULACC_FFT_DCT2, TYPE, "reals");
    REFUSED_WITH(t.in.type = MULACC_F64, TYPE, "precision");
    REFUSED_WITH(t.in.type = MULACC_BF16, TYPE, "bf16");

    const transform t = transform_of(MULACC_CF32, MULACC_CF32, 2, 2, MULACC_FFT_FORWARD);
    mulacc_options options = MULACC_OPTIONS_INIT;
    options.flags = MULACC_REPRODUCIBLE;
    assert_refused(mulacc_fft(NULL, &t.in, &t.out, NULL, &options), MULACC_ERROR_UNSUPPORTED,
                   "MULACC_REPRODUCIBLE");
    options.flags = MULACC_CONJUGATE_A;
    mulacc_choice choice = MULACC_CHOICE_INIT;
    assert_refused(mulacc_fft_query(NULL, &t.in, &t.out, NULL, &options, &choice),
                   MULACC_ERROR_UNSUPPORTED, "conjugate");
    assert_refused(mulacc_fft_plan_run(NULL, NULL, t.in.data, t.out.data, NULL),
                   MULACC_ERROR_ARGUMENT, "plan");
    assert_refused(mulacc_convert(NULL, &t.in, &t.out, NULL), MULACC_ERROR_TYPE, "cf32");
}
