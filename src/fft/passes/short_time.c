/* The short-time transform, whose frames are the lines of a batch, and its inverse. */
#include "fft/passes/planner.h"

/* With one frame the hop means nothing, and may be huge. */
static int hop_of(const struct device_fft *fft, int64_t frames) {
    return frames > 1 ? (int)fft->framing.hop : 1;
}

static void plan_forward(struct planner *p, const void *problem) {
    const struct device_fft *fft = problem;
    const struct array x = mla_array_of(&fft->in), frames = mla_array_of(&fft->out),
                       window = mla_array_of(&fft->window);
    const int time = x.rank - 1;
    struct global_pass pass = {.in = along(&x, time),
                               .out = along(&frames, time + 1),
                               .batch = mla_lines_along(&x, time, &x, &frames, NULL),
                               .scale = fft->framing.scale,
                               .signal = mla_plain_signal((int)fft->framing.fft_length)};
    append(&pass.batch, (struct pass_axis){.size = frames.size[time],
                                           .out = frames.stride[time],
                                           .in_index = hop_of(fft, frames.size[time])});
    pass.in.form = AS_SAMPLES;
    pass.in.first = -(int)fft->framing.pad;
    pass.out.form = x.is_real ? AS_BINS : AS_LINE;
    pass.signal.used = (int)window.size[0];
    pass.signal.pad = x.size[time] ? (int)fft->framing.pad : 0;
    pass.signal.pad_mode = fft->framing.pad_mode;
    pass.signal.window = window.data;
    pass.signal.window_stride = window.stride[0];
    mla_transform_signal(p, pass);
}

static void plan_inverse(struct planner *p, const void *problem) {
    const struct device_fft *fft = problem;
    const struct array frames = mla_array_of(&fft->in), x = mla_array_of(&fft->out),
                       window = mla_array_of(&fft->window);
    const int time = x.rank - 1, n = (int)fft->framing.fft_length;
    struct array rows = frames;
    rows.size[time + 1] = n;
    rows = mla_new_array(p, &rows, x.is_real);
    const struct pass_batch lines = mla_lines_along(&rows, time + 1, &frames, &rows, NULL);
    const struct pass_operand in = along(&frames, time + 1), out = along(&rows, time + 1);
    const double scale = fft->framing.scale / n;
    if (frames.size[time] && x.is_real)
        mla_transform_reals(p, in, out, &lines, MULACC_FFT_INVERSE, false, scale);
    else if (frames.size[time])
        mla_transform_lines(p, in, out, &lines, n, true, scale);
    const struct overlap_add sum = {.frames = rows.data,
                                    .window = window.data,
                                    .frame_stride = rows.stride[time],
                                    .window_stride = window.stride[0],
                                    .count = (int)frames.size[time],
                                    .window_length = (int)window.size[0],
                                    .hop = hop_of(fft, frames.size[time]),
                                    .pad = (int)fft->framing.pad,
                                    .out = along(&x, time),
                                    .batch = mla_lines_along(&x, time, &rows, &x, NULL),
                                    .is_double = p->is_double,
                                    .scratch = mla_take_scratch(p, 1)};
    if (p->runs && !p->status)
        p->status = p->engine->overlap_add(p->engine->user, &sum);
}

mulacc_status mla_short_time_by_passes(const struct device_call *call,
                                       const struct fft_engine *engine,
                                       const struct device_fft *fft, mulacc_choice *choice) {
    const bool is_forward = fft->in.rank < fft->out.rank;
    const mulacc_tensor *x = is_forward ? &fft->in : &fft->out;
    const int time = x->rank - 1;
    mulacc_tensor rows = is_forward ? fft->out : fft->in;
    rows.size[time + 1] = fft->framing.fft_length;
    TRY(mla_check_pass_size(call, engine, x, 0));
    TRY(mla_check_pass_size(call, engine, &rows, 1U << (time + 1)));
    const int64_t reach =
        max64(x->size[time] + 2 * fft->framing.pad, (rows.size[time] - 1) * fft->framing.hop) +
        fft->framing.fft_length;
    if (reach > INT32_MAX)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "on the %s back end, a padded signal and its frames span under 2^31 samples",
                    call->backend_name);
    return mla_plan_and_run(call, engine, x->type, is_forward ? plan_forward : plan_inverse, fft,
                            choice);
}
