/* Cuts a signal into windowed frames and transforms them, or adds their inverses back together. */
#include "signal/frames.h"

#include <math.h>

#include "runtime/parallel.h"

static int64_t rows_bytes(const struct frames *f) {
    return round_up(f->group * f->params.fft_length * f->bytes, CACHE_LINE);
}

/* An inverse task owns these samples, and transforms every frame that reaches them. Its neighbours
 * repeat those at its ends. */
static int64_t piece_of(const struct frames *f) {
    return min64(f->samples,
                 max64(64 * KIB / f->bytes,
                       4 * (f->window_length + f->group * min64(f->params.hop, f->window_length))));
}

static int64_t piece_bytes(const struct frames *f) {
    return f->inverse ? round_up(piece_of(f) * f->bytes, CACHE_LINE) : 0;
}

static int64_t tasks_an_item(const struct frames *f) {
    return f->inverse ? div_up(f->samples, piece_of(f)) : div_up(f->count, f->group);
}

struct scratch mla_frames_scratch(const struct frames *f, int threads) {
    const int64_t items = product_of(f->batch.size, f->batch.rank);
    const double cycles =
        (double)items * (double)f->count * (double)(f->params.fft_length * f->bytes) / 2;
    int64_t serial = 0;
    for (int i = 0; i < 2; i++)
        serial = max64(serial, f->plan[i] ? f->plan[i]->serial_bytes : 0);
    return (struct scratch){.threads = team_for(cycles, items * tasks_an_item(f), threads),
                            .thread_bytes = rows_bytes(f) + 2 * piece_bytes(f) + serial};
}

/* One part of a sample outside the signal. */
static double padding_at(const struct frames *f, const char *x, int64_t at) {
    const int bytes = f->kernel->fft->bytes;
    const int64_t end = at < 0 ? 0 : f->samples - 1;
    if (f->params.pad_mode == MULACC_STFT_ZEROS || abs64(at - end) > f->params.pad)
        return 0;
    const double edge = get_real(x + end * f->x_step, bytes);
    if (f->params.pad_mode == MULACC_STFT_EDGE)
        return edge;
    const double mirrored = get_real(x + (2 * end - at) * f->x_step, bytes);
    return f->params.pad_mode == MULACC_STFT_EVEN ? mirrored : 2 * edge - mirrored;
}

static void stage_frame(const struct frames *f, const char *x, int64_t first, char *row) {
    const int part = f->kernel->fft->bytes;
    const int64_t begin = min64(f->window_length, max64(0, -first));
    const int64_t end = max64(begin, min64(f->window_length, f->samples - first));
    ASSUME(x || begin >= end); /* Only an empty signal has no address. */
    if (begin < end)
        mla_copy_elements(row + begin * f->bytes, f->bytes, x + (first + begin) * f->x_step,
                          f->x_step, end - begin, f->bytes);
    for (int64_t i = begin ? 0 : end; i < f->window_length; i = i + 1 == begin ? end : i + 1)
        for (ptrdiff_t at = 0; at < f->bytes; at += part)
            set_real(row + i * f->bytes + at, part,
                     f->samples ? padding_at(f, x + at, first + i) : 0);
}

static const mulacc_fft_plan *plan_from(const struct frames *f, int64_t frame) {
    return f->plan[frame + f->group > f->count];
}

static void forward_task(const void *job, int64_t task, void *memory) {
    const struct frames *f = job;
    ptrdiff_t offset[BATCH_SIDES];
    mla_batch_offsets(&f->batch, task / tasks_an_item(f), offset);
    const char *const x = f->samples ? f->x + offset[0] : NULL;
    const int64_t frame = task % tasks_an_item(f) * f->group, used = f->window_length * f->bytes;
    const int64_t row_bytes = f->params.fft_length * f->bytes;
    char *row = memory;
    for (int64_t i = frame; i < min64(frame + f->group, f->count); i++, row += row_bytes) {
        const int64_t first = i * f->params.hop - f->params.pad;
        const bool in_place =
            f->x_step == f->bytes && first >= 0 && first + f->window_length <= f->samples;
        if (!in_place)
            stage_frame(f, x, first, row);
        f->kernel->multiply(in_place ? x + first * f->bytes : row, f->window, row,
                            used / f->kernel->fft->bytes, false);
        memset(row + used, 0, row_bytes - used);
    }
    mla_fft_run_serially(plan_from(f, frame), memory,
                         f->spectra + offset[1] + frame * f->frame_step,
                         (char *)memory + rows_bytes(f));
}

static void inverse_task(const void *job, int64_t task, void *memory) {
    const struct frames *f = job;
    ptrdiff_t offset[BATCH_SIDES];
    mla_batch_offsets(&f->batch, task / tasks_an_item(f), offset);
    const int64_t hop = f->params.hop, first = task % tasks_an_item(f) * piece_of(f);
    const int64_t count = min64(piece_of(f), f->samples - first), begin = first + f->params.pad;
    const int64_t parts = f->bytes / f->kernel->fft->bytes;
    char *const rows = memory, *const sums = rows + rows_bytes(f),
                *const weights = sums + piece_bytes(f);
    memset(sums, 0, 2 * piece_bytes(f));

    const int64_t earliest = div_up(max64(0, begin - f->window_length + 1), hop);
    for (int64_t i = earliest; i < f->count && i * hop < begin + count; i++) {
        const int64_t frame = i / f->group * f->group;
        if (i == earliest || i == frame)
            mla_fft_run_serially(plan_from(f, frame),
                                 f->spectra + offset[1] + frame * f->frame_step, rows,
                                 weights + piece_bytes(f));
        const int64_t skipped = max64(0, begin - i * hop),
                      at = (i * hop + skipped - begin) * f->bytes;
        const int64_t n = (min64(f->window_length, begin + count - i * hop) - skipped) * parts;
        const char *window = f->window + skipped * f->bytes;
        f->kernel->multiply(rows + ((i - frame) * f->params.fft_length + skipped) * f->bytes,
                            window, sums + at, n, true);
        f->kernel->multiply(window, window, weights + at, n, true);
    }
    f->kernel->divide(sums, weights, f->least_weight, count * parts);
    mla_copy_elements(f->x + offset[0] + first * f->x_step, f->x_step, sums, f->bytes, count,
                      f->bytes);
}

void mla_run_frames(const struct frames *f, const struct scratch *scratch) {
    mla_parallel(scratch, product_of(f->batch.size, f->batch.rank) * tasks_an_item(f),
                 f->inverse ? inverse_task : forward_task, f);
}
