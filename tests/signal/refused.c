/* Each broken rule of a signal operator gives a message with the numbers, and writes nothing. */
#include "support/assertions.h"
#include "support/signals.h"

typedef struct {
    mulacc_tensor x, w, out, state;
    mulacc_signal_params convolve;
    mulacc_stft_params stft;
} call;

static mulacc_tensor reals(shape extent) { return operand(MULACC_F32, extent, ROW_MAJOR, REALS); }

static call convolve_call(void) {
    return (call){reals(SHAPE(4, 9)), reals(SHAPE(2, 3)), reals(SHAPE(5, 11)),
                  .convolve = MULACC_SIGNAL_PARAMS_INIT};
}

static mulacc_status convolve(const call *c) {
    return mulacc_signal_convolve(NULL, &c->x, &c->w, &c->out, &c->convolve, NULL);
}

static call fir_call(void) {
    return (call){reals(SHAPE(4, 9)), reals(SHAPE(3)), reals(SHAPE(4, 9)),
                  .state = reals(SHAPE(4, 2))};
}

static mulacc_status fir(const call *c) {
    mulacc_fir *filter = NULL;
    const mulacc_fir_params params = {sizeof params, c->convolve.algorithm};
    mulacc_status status = mulacc_fir_create(NULL, &c->w, &params, NULL, &filter);
    status = status ? status : mulacc_fir_run(NULL, filter, &c->x, &c->state, &c->out, NULL);
    mulacc_fir_destroy(filter);
    return status;
}

static call stft_call(void) {
    return (call){reals(SHAPE(20)), reals(SHAPE(8)),
                  signal_operand(MULACC_CF32, SHAPE(4, 5), ROW_MAJOR, UNSET),
                  .stft = MULACC_STFT_PARAMS_INIT};
}

static mulacc_status stft(const call *c) {
    return mulacc_stft(NULL, &c->x, &c->w, &c->out, &c->stft, NULL);
}
static call polyval_call(void) { return fir_call(); }
static mulacc_status polyval(const call *c) {
    return mulacc_polyval(NULL, &c->w, &c->x, &c->out, NULL);
}

#define REFUSED(function, change, status, word)                                                    \
    do {                                                                                           \
        call c = function##_call();                                                                \
        assert_ok(function(&c));                                                                   \
        fill(&c.out, UNSET);                                                                       \
        const snapshot before = snapshot_take(&c.out);                                             \
        change;                                                                                    \
        assert_refused(function(&c), MULACC_ERROR_##status, word);                                 \
        cr_assert(snapshot_holds(&before, NULL));                                                  \
    } while (0)

Test(signal_refused, convolutions) {
    REFUSED(convolve, c.out.size[1] = 10, ARGUMENT, "gives [5, 11]");
    REFUSED(convolve, c.w.size[1] = 0, ARGUMENT, "empty");
    REFUSED(convolve, c.w.rank = 1, ARGUMENT, "rank must be 2");
    REFUSED(convolve, c.w.type = MULACC_F64, TYPE, "f64");
    REFUSED(convolve, c.x.data = c.out.data, ARGUMENT, "overlaps");
    REFUSED(convolve, c.convolve.batch_axes = 1, ARGUMENT, "broadcast");
    REFUSED(convolve, c.convolve.batch_axes = 4, ARGUMENT, "only 2 axes");
    REFUSED(convolve, c.convolve.mode = 7, ARGUMENT, "mode is 7");
    REFUSED(convolve, c.convolve.algorithm = -1, ARGUMENT, "algorithm is -1");
    REFUSED(convolve, (c.convolve.mode = MULACC_SIGNAL_VALID, c.x.size[0] = 1), ARGUMENT, "valid");
}

Test(signal_refused, filters) {
    REFUSED(fir, c.w.size[0] = 0, ARGUMENT, "empty");
    REFUSED(fir, c.state.size[1] = 1, ARGUMENT, "3 taps");
    REFUSED(fir, c.state.size[0] = 3, ARGUMENT, "axis 0");
    REFUSED(fir, c.state.data = c.x.data, ARGUMENT, "overlaps");
    REFUSED(fir, c.out.size[1] = 8, ARGUMENT, "axis 1");
    REFUSED(fir, c.x = c.out, ARGUMENT, "overlaps");
    REFUSED(fir, c.x.type = MULACC_CF32, TYPE, "cf32");
}

Test(signal_refused, frames_and_polynomials) {
    REFUSED(stft, c.stft.hop = -2, ARGUMENT, "hop is -2");
    REFUSED(stft, c.stft.fft_length = 7, ARGUMENT, "fft_length is 7");
    REFUSED(stft, c.stft.fft_length = 10, ARGUMENT, "6 bins");
    REFUSED(stft, (c.stft.pad_mode = MULACC_STFT_EVEN, c.stft.pad = 20), ARGUMENT, "pad is 20");
    REFUSED(stft, c.w.size[0] = 0, ARGUMENT, "length is 0");
    REFUSED(polyval, c.w.rank = 0, ARGUMENT, "rank must be 1");
    REFUSED(polyval, c.x.data = (float *)c.out.data + 1, ARGUMENT, "overlaps");
}
