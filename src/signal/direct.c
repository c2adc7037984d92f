/* Direct convolution: a task is a piece of one row of outputs, and adds up the rows that it meets.
 */
#include <math.h>

#include "runtime/parallel.h"
#include "signal/problem.h"

/* A piece's sums, inputs and taps then stay in L1. Outputs are whole blocks of every kernel. */
enum { PIECE_BYTES = 5 * KIB, TAPS_BYTES = 4 * KIB };

void mla_gather_row(const struct signal_problem *p, const char *row, const char *history,
                    int64_t first, int64_t count, char *to) {
    const struct signal_axis *axis = &p->axis[p->rank - 1];
    const int64_t begin = min64(count, max64(0, -first));
    const int64_t end = max64(begin, min64(count, axis->in - first));
    if (history && begin)
        mla_copy_elements(to, p->bytes, history + (axis->taps - 1 + first) * p->history_step,
                          p->history_step, begin, p->bytes);
    else
        memset(to, 0, begin * p->bytes);
    if (begin < end)
        mla_copy_elements(to + begin * p->bytes, p->bytes, row + (first + begin) * axis->in_step,
                          axis->in_step, end - begin, p->bytes);
    memset(to + end * p->bytes, 0, (count - end) * p->bytes);
}

static int64_t pieces_of(const struct signal_problem *p) {
    return div_up(p->axis[p->rank - 1].out, PIECE_BYTES / p->bytes);
}

static int64_t tasks_of(const struct signal_problem *p) {
    int64_t tasks = product_of(p->batch.size, p->batch.rank) * pieces_of(p);
    for (int a = 0; a < p->rank - 1; a++)
        tasks *= p->axis[a].out;
    return tasks;
}

double mla_direct_cycles(const struct signal_problem *p) {
    const struct signal_axis *last = &p->axis[p->rank - 1];
    const struct fft_kernel *k = p->kernel->fft;
    const double piece = (double)last->out / (double)pieces_of(p);
    const double vectors =
        fmax(6, piece * (double)p->bytes / k->bytes / k->lanes) * (1 + is_complex(p->type));
    const double taps =
        p->history ? (double)last->taps : fmin((double)last->taps, (double)last->in + piece);
    double rows = (double)tasks_of(p);
    for (int a = 0; a < p->rank - 1; a++)
        rows *= (double)min64(p->axis[a].taps, p->axis[a].in);
    return rows * (60 + vectors * (2 + 0.55 * taps) * weight_of(k));
}

struct scratch mla_direct_scratch(const struct signal_problem *p, int threads) {
    return (struct scratch){.threads = team_for(mla_direct_cycles(p), tasks_of(p), threads),
                            .thread_bytes = 3 * PIECE_BYTES + TAPS_BYTES};
}

/* The taps with which the outputs from `first` to `last` meet any input. */
static struct range taps_that_count(const struct signal_axis *axis, int64_t first, int64_t last) {
    return (struct range){max64(0, -axis->first - last),
                          min64(axis->taps, axis->in - axis->first - first)};
}

struct piece {
    int64_t first, count;
    char *sums[2]; /* of the taps' real parts, and of their imaginary parts */
    char *staged;
    bool started;
};

static void add_row(const struct signal_problem *p, const char *row, const char *history,
                    const char *taps, struct piece *piece) {
    const struct signal_axis *axis = &p->axis[p->rank - 1];
    const int parts = 1 + is_complex(p->type);
    struct range range = taps_that_count(axis, piece->first, piece->first + piece->count - 1);
    range.begin = history ? 0 : range.begin;
    for (int64_t t = range.begin, count; t < range.end; t += count, piece->started = true) {
        count = min64(TAPS_BYTES / p->bytes, range.end - t);
        const int64_t first = piece->first + axis->first + t, inputs = piece->count + count - 1;
        const bool in_place = axis->in_step == p->bytes && first >= 0 && first + inputs <= axis->in;
        if (!in_place)
            mla_gather_row(p, row, history, first, inputs, piece->staged);
        for (int part = 0; part < parts; part++)
            p->kernel->fir(in_place ? row + first * p->bytes : piece->staged,
                           taps + t * p->bytes + part * p->bytes / 2, count, parts,
                           piece->sums[part], piece->count * parts, piece->started);
    }
}

static void run_task(const void *job, int64_t task, void *memory) {
    const struct signal_problem *p = job;
    const int outer = p->rank - 1;
    const struct signal_axis *last = &p->axis[outer];
    const int64_t pieces = pieces_of(p), first = task % pieces * (PIECE_BYTES / p->bytes);
    int64_t at[MULACC_MAX_RANK], tap[MULACC_MAX_RANK];
    struct range taps[MULACC_MAX_RANK];
    ptrdiff_t offset = first * last->out_step;
    task /= pieces;
    for (int a = outer - 1; a >= 0; task /= p->axis[a--].out) {
        at[a] = task % p->axis[a].out;
        taps[a] = taps_that_count(&p->axis[a], at[a], at[a]);
        tap[a] = taps[a].begin;
        offset += at[a] * p->axis[a].out_step;
    }
    const struct signal_item item = item_of(p, task);
    char *const out = item.out + offset, *const own = memory;
    struct piece piece = {first,
                          min64(PIECE_BYTES / p->bytes, last->out - first),
                          {last->out_step == p->bytes ? out : own, own + PIECE_BYTES},
                          own + 2 * (ptrdiff_t)PIECE_BYTES,
                          false};
    do {
        const char *row = item.x;
        int64_t taps_before = item.filter;
        for (int a = 0; a < outer; a++) {
            row += (at[a] + p->axis[a].first + tap[a]) * p->axis[a].in_step;
            taps_before = taps_before * p->axis[a].taps + tap[a];
        }
        add_row(p, row, item.history, p->taps + taps_before * last->taps * p->bytes, &piece);
    } while (next_in(tap, taps, outer));

    if (is_complex(p->type))
        p->kernel->fft->add_times_i(piece.sums[0], piece.sums[1], piece.count);
    if (piece.sums[0] != out)
        mla_copy_elements(out, last->out_step, own, p->bytes, piece.count, p->bytes);
}

void mla_run_direct(const struct signal_problem *p, const struct scratch *scratch) {
    mla_parallel(scratch, tasks_of(p), run_task, p);
}
