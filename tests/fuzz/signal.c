/* Calls of signal.h. */
#include <math.h>

#include "families.h"

static void convolve(mulacc_type type) {
    mulacc_signal_params p = MULACC_SIGNAL_PARAMS_INIT;
    struct shape left = any_shape(0, MULACC_MAX_RANK), right = left, whole = left;
    const int mode = pick(3), batch = one_in(3) ? 0 : pick(1 << left.rank);
    const bool right_is_longer = one_in(3);
    for (int axis = 0; axis < left.rank; axis++) {
        int64_t *n = &left.size[axis], *m = &right.size[axis];
        if (batch >> axis & 1) {
            *(one_in(2) ? n : m) = one_in(2) ? 1 : *n;
            continue;
        }
        *m = extent();
        if (mode == MULACC_SIGNAL_VALID)
            *(right_is_longer ? m : n) = *n + *m - 1;
        whole.size[axis] = mode == MULACC_SIGNAL_FULL   ? *n + *m - 1
                           : mode == MULACC_SIGNAL_SAME ? *n
                                                        : abs64(*n - *m) + 1;
    }
    p.algorithm = code(pick(3));
    p.mode = code(mode);
    p.correlate = code(pick(2));
    p.batch_axes = integer(batch);
    const mulacc_signal_params *params = sized(&p, false);
    const mulacc_tensor *a = input(type, left), *b = input(type, right), *out = output(type, whole);
    QUERY_AND_RUN(elements(out) * fmin(elements(a), elements(b)), mulacc_signal_convolve_query,
                  mulacc_signal_convolve, a, b, out, params);
}

static void filter(mulacc_type type) {
    const int64_t length = extent();
    const mulacc_tensor *taps = input(type, SHAPE(length));
    const mulacc_fir_params *params =
        sized(&(mulacc_fir_params){sizeof *params, code(pick(3))}, false);
    mulacc_fir **made = result(sizeof(void *)), *fir = NULL;
    if (may_copy() && QUERY(mulacc_fir_create, context, taps, params, options, made)) {
        fir = *made;
        require(mulacc_fir_bytes(fir) > 0, "made an object of no bytes");
    }
    perhaps_change_context();
    struct shape shape = any_shape(1, MULACC_MAX_RANK);
    const mulacc_tensor *x = input(type, shape), *out = output(type, shape);
    shape.size[shape.rank - 1] = length - 1;
    const mulacc_tensor *state = one_in(3) ? NULL : output(type, shape);
    QUERY_AND_RUN(elements(out) * elements(taps), mulacc_fir_query, mulacc_fir_run, fir, x, state,
                  out);
    mulacc_fir_destroy(fir);
}

static void short_time(mulacc_type type) {
    mulacc_stft_params p = MULACC_STFT_PARAMS_INIT;
    const int64_t length = extent();
    const struct shape samples = any_shape(1, MULACC_MAX_RANK - 1);
    p.pad_mode = code(pick(4));
    p.pad = integer(ONE_OF(int64_t, 0, length / 2, samples.size[samples.rank - 1] - 1));
    p.hop = integer(one_in(2) ? 0 : extent());
    p.fft_length = integer(one_in(2) ? 0 : length + pick(20));
    p.scale = real(1);
    const mulacc_stft_params *params = sized(&p, false);
    const int64_t n = p.fft_length ? p.fft_length : length;
    struct shape spectra = samples;
    spectra.size[spectra.rank - 1] = extent();
    spectra.size[spectra.rank++] = is_complex(type) ? n : n / 2 + 1;
    const mulacc_tensor *window = input(real_type(type), SHAPE(length));
    if (one_in(2)) {
        const mulacc_tensor *x = input(type, samples),
                            *frames = output(complex_type(type), spectra);
        QUERY_AND_RUN(0, mulacc_stft_query, mulacc_stft, x, window, frames, params);
    } else {
        const mulacc_tensor *frames = input(complex_type(type), spectra),
                            *x = output(type, samples);
        QUERY_AND_RUN(0, mulacc_istft_query, mulacc_istft, frames, window, x, params);
    }
}

static void polynomial(mulacc_type type) {
    const struct shape shape = any_shape(0, MULACC_MAX_RANK), terms = any_shape(1, 1);
    const mulacc_tensor *c = input(type, terms), *x = input(type, shape);
    const mulacc_tensor *out = output_or(x, type, shape);
    (void)RUN(elements(c) * elements(out), mulacc_polyval, c, x, out);
}

void fuzz_signal(void) {
    typedef void (*operation)(mulacc_type);
    start_calls(MULACC_ROUND_TO_TF32);
    const operation run =
        ONE_OF(operation, convolve, convolve, filter, short_time, short_time, polynomial);
    run(ONE_OF(mulacc_type, MULACC_F32, MULACC_F64, MULACC_CF32, MULACC_CF64));
}
