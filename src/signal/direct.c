/* Direct convolution. A row of outputs is cut into pieces, each of which adds up the rows that it
 * meets. The cuts depend only on the problem, so the threads change no bit. */
#include <fenv.h>
#include <math.h>

#include "runtime/parallel.h"
#include "signal/problem.h"

/* A piece's outputs, inputs and taps then stay in L1. Outputs are whole blocks of every kernel. */
enum { PIECE_BYTES = 5 * KIB, SHORTEST_PIECE_BYTES = PIECE_BYTES / 4, TAPS_BYTES = 4 * KIB };

/* A task of this many bytes of outputs times taps takes some 30000 cycles with AVX2, which hides
 * the cost of claiming it. Short signals get smaller tasks, so that there are ENOUGH_TASKS. */
enum { TASK_WORK = 2 * MIB, ENOUGH_TASKS = 16 };

void mla_gather_row(const struct signal_problem *p, const char *row, const char *history,
                    int64_t first, int64_t count, char *to) {
    const struct signal_axis *axis = &p->axis[p->rank - 1];
    const int64_t begin = min64(count, max64(0, -first));
    const int64_t end = max64(begin, min64(count, axis->in - first));
    if (history && begin)
        mla_copy_elements(to, p->bytes, history + (axis->taps - 1 + first) * p->history_step,
                          p->history_step, begin, p->bytes);
    else if (begin)
        memset(to, 0, begin * p->bytes);
    if (begin < end)
        mla_copy_elements(to + begin * p->bytes, p->bytes, row + (first + begin) * axis->in_step,
                          axis->in_step, end - begin, p->bytes);
    if (end < count)
        memset(to + end * p->bytes, 0, (count - end) * p->bytes);
}

/* The pieces of all the rows are numbered through, and a task takes a run of them. */
struct job {
    const struct signal_problem *p;
    int64_t rows;          /* of outputs, in the whole batch */
    int64_t piece, pieces; /* its outputs, and how many a row has */
    int64_t run, tasks;
    bool rows_first; /* in that numbering, because interleaved channels share their cache lines */
};

static int64_t rows_of(const struct signal_problem *p) {
    int64_t rows = product_of(p->batch.size, p->batch.rank);
    for (int a = 0; a < p->rank - 1; a++)
        rows *= p->axis[a].out;
    return rows;
}

static struct job job_of(const struct signal_problem *p) {
    struct job job = {p, rows_of(p), PIECE_BYTES / p->bytes, 1, 1, 1, false};
    const int64_t out = p->axis[p->rank - 1].out;
    /* Moving a sample takes about as long as 16 taps. */
    const double taps = 16 + (double)reals_in(p, taps_in(p));
    const int64_t in_a_line = min64(job.rows, CACHE_LINE / p->bytes);
    const bool is_long = job.rows * out >= ENOUGH_TASKS * job.piece;
    job.rows_first = p->rank == 1 && job.rows > 1 && abs64(p->axis[0].in_step) > p->bytes &&
                     job.rows * out >= ENOUGH_TASKS * in_a_line * job.piece;
    if (job.rows_first ? p->axis[0].taps * p->bytes <= SHORTEST_PIECE_BYTES / 2
                       : !is_long && taps * SHORTEST_PIECE_BYTES >= TASK_WORK)
        job.piece = SHORTEST_PIECE_BYTES / p->bytes;
    if (job.rows == 1 && out <= job.piece)
        return job;
    job.pieces = div_up(out, job.piece);
    const double work = taps * (double)(min64(out, job.piece) * p->bytes);
    job.run = max64(1, min64((int64_t)(TASK_WORK / work), job.rows * job.pieces / ENOUGH_TASKS));
    job.run = job.rows_first ? round_up(job.run, in_a_line) : job.run;
    job.tasks = div_up(job.rows * job.pieces, job.run);
    return job;
}

double mla_direct_cycles(const struct signal_problem *p) {
    /* A call of the kernel computes some vectors even for one output. It loads and stores each
     * once, and issues two FMAs a cycle at nine tenths of the peak. */
    const double call = 60, least_vectors = 6, load_and_store = 2, per_tap = 0.55;
    const struct signal_axis *last = &p->axis[p->rank - 1];
    const struct fft_kernel *k = p->kernel->fft;
    const double pieces = (double)div_up(last->out, PIECE_BYTES / p->bytes);
    const double piece = (double)last->out / pieces;
    const double vectors = fmax(least_vectors, piece * (double)p->bytes / k->bytes / k->lanes) *
                           (1 + is_complex(p->type));
    const double taps =
        p->history ? (double)last->taps : fmin((double)last->taps, (double)last->in + piece);
    double rows = (double)rows_of(p) * pieces;
    for (int a = 0; a < p->rank - 1; a++)
        rows *= (double)min64(p->axis[a].taps, p->axis[a].in);
    return rows * (call + vectors * (load_and_store + per_tap * taps) * weight_of(k));
}

struct scratch mla_direct_scratch(const struct signal_problem *p, int threads) {
    const struct job job = job_of(p);
    return (struct scratch){
        .threads = job.tasks > 1 ? team_for(mla_direct_cycles(p), job.tasks, threads) : 1,
        .thread_bytes = 3 * PIECE_BYTES + TAPS_BYTES};
}

/* The taps with which the outputs from `first` to `last` meet any input. */
static struct range taps_that_count(const struct signal_axis *axis, int64_t first, int64_t last) {
    return (struct range){max64(0, -axis->first - last),
                          min64(axis->taps, axis->in - axis->first - first)};
}

/* What one row of outputs meets, along every axis but the last. */
struct row {
    struct signal_item item;
    int64_t at[MULACC_MAX_RANK];
    struct range taps[MULACC_MAX_RANK];
};

/* The row of inputs and the row of taps that meet at the outer indices `tap`. */
struct operands {
    const char *x, *taps;
};

INLINE struct operands operands_at(const struct signal_problem *p, const struct row *row,
                                   const int64_t *tap) {
    const char *x = row->item.x;
    int64_t before = row->item.filter;
    for (int a = 0; a < p->rank - 1; a++) {
        x += (row->at[a] + p->axis[a].first + tap[a]) * p->axis[a].in_step;
        before = before * p->axis[a].taps + tap[a];
    }
    return (struct operands){x, p->taps + before * p->axis[p->rank - 1].taps * p->bytes};
}

struct piece {
    int64_t first, count;
    char *sums[2]; /* of the taps' real parts, and of their imaginary parts */
    char *staged;
    bool started;
};

/* Adds `count` taps to the piece's `outputs`. `x` is what the piece's first output meets. */
INLINE void add_taps(const struct signal_problem *p, const char *x, const char *taps, int64_t count,
                     struct range outputs, const struct piece *piece) {
    const int parts = 1 + is_complex(p->type);
    const ptrdiff_t skipped = outputs.begin * p->bytes;
    for (int part = 0; part < parts; part++)
        p->kernel->fir(x + skipped, taps + part * p->bytes / 2, count, parts,
                       piece->sums[part] + skipped, (outputs.end - outputs.begin) * parts,
                       piece->started);
}

/* An infinite or NaN tap must not meet the padding, so each tap goes alone to the outputs for which
 * it meets an input. The staged inputs start at `first`. */
static void add_taps_apart(const struct signal_problem *p, int64_t first, const char *taps,
                           int64_t count, struct piece *piece) {
    for (int part = 0; !piece->started && part <= is_complex(p->type); part++)
        memset(piece->sums[part], 0, piece->count * p->bytes);
    piece->started = true;
    for (int64_t t = 0; t < count; t++) {
        const struct range outputs = {max64(0, -first - t),
                                      min64(piece->count, p->axis[p->rank - 1].in - first - t)};
        add_taps(p, piece->staged + t * p->bytes, taps + t * p->bytes, 1, outputs, piece);
    }
}

static void add_row(const struct signal_problem *p, struct operands row, const char *history,
                    struct piece *piece) {
    const struct signal_axis *axis = &p->axis[p->rank - 1];
    struct range range = taps_that_count(axis, piece->first, piece->first + piece->count - 1);
    range.begin = history ? 0 : range.begin;
    for (int64_t t = range.begin, count; t < range.end; t += count, piece->started = true) {
        count = min64(TAPS_BYTES / p->bytes, range.end - t);
        const int64_t first = piece->first + axis->first + t, inputs = piece->count + count - 1;
        const bool is_inside = first >= 0 && first + inputs <= axis->in;
        const bool in_place = is_inside && axis->in_step == p->bytes;
        if (!in_place)
            mla_gather_row(p, row.x, history, first, inputs, piece->staged);
        if (is_inside || history || p->taps_are_finite)
            add_taps(p, in_place ? row.x + first * p->bytes : piece->staged,
                     row.taps + t * p->bytes, count, (struct range){0, piece->count}, piece);
        else
            add_taps_apart(p, first, row.taps + t * p->bytes, count, piece);
    }
}

static void sum_piece(const struct signal_problem *p, const struct row *row, int64_t first,
                      int64_t count, char *memory) {
    const int outer = p->rank - 1;
    const ptrdiff_t step = p->axis[outer].out_step;
    char *const out = row->item.out + first * step;
    struct piece piece = {first,
                          count,
                          {step == p->bytes ? out : memory, memory + PIECE_BYTES},
                          memory + 2 * (ptrdiff_t)PIECE_BYTES,
                          false};
    int64_t tap[MULACC_MAX_RANK];
    for (int a = 0; a < outer; a++)
        tap[a] = row->taps[a].begin;
    do
        add_row(p, operands_at(p, row, tap), row->item.history, &piece);
    while (next_position(tap, row->taps, outer));

    if (is_complex(p->type))
        p->kernel->fft->add_times_i(piece.sums[0], piece.sums[1], count);
    if (piece.sums[0] != out)
        mla_copy_elements(out, step, memory, p->bytes, count, p->bytes);
}

/* Sums an output again if it is not finite. On x86-64 and AArch64 a long double has the range for
 * any sum of products of doubles. */
static void redo_if_overflowed(const struct signal_problem *p, const struct row *row, int64_t at) {
    const int outer = p->rank - 1, bytes = p->kernel->fft->bytes;
    const ptrdiff_t last_part = p->bytes - bytes;
    const struct signal_axis *axis = &p->axis[outer];
    char *const out = row->item.out + at * axis->out_step;
    if (isfinite(get_real(out, bytes)) && isfinite(get_real(out + last_part, bytes)))
        return;
    const struct range range = taps_that_count(axis, at, at);
    int64_t tap[MULACC_MAX_RANK];
    long double re = 0, im = 0;
    for (int a = 0; a < outer; a++)
        tap[a] = row->taps[a].begin;
    do {
        const struct operands meet = operands_at(p, row, tap);
        for (int64_t t = row->item.history ? 0 : range.begin; t < range.end; t++) {
            const int64_t i = at + axis->first + t;
            const char *x = row->item.history && i < 0
                                ? row->item.history + (axis->taps - 1 + i) * p->history_step
                                : meet.x + i * axis->in_step;
            const char *w = meet.taps + t * p->bytes;
            const long double x_re = get_real(x, bytes), w_re = get_real(w, bytes);
            re += x_re * w_re;
            if (last_part) {
                const long double x_im = get_real(x + bytes, bytes),
                                  w_im = get_real(w + bytes, bytes);
                re -= x_im * w_im;
                im += x_re * w_im + x_im * w_re;
            }
        }
    } while (next_position(tap, row->taps, outer));
    set_real(out + last_part, bytes, (double)im); /* A real output's is overwritten next. */
    set_real(out, bytes, (double)re);
}

static void find_row(const struct signal_problem *p, int64_t number, struct row *row) {
    ptrdiff_t offset = 0;
    for (int a = p->rank - 2; a >= 0; number /= p->axis[a--].out) {
        row->at[a] = number % p->axis[a].out;
        row->taps[a] = taps_that_count(&p->axis[a], row->at[a], row->at[a]);
        offset += row->at[a] * p->axis[a].out_step;
    }
    row->item = item_of(p, number);
    row->item.out += offset;
}

/* Sums a task's pieces, or else sums again those of their outputs that overflowed. */
static void walk_pieces(const struct job *job, int64_t task, bool redoes, char *memory) {
    const struct signal_problem *p = job->p;
    const int64_t out = p->axis[p->rank - 1].out, begin = task * job->run;
    const int64_t end = min64(begin + job->run, job->rows * job->pieces);
    struct row row;
    for (int64_t i = begin, found = -1; i < end; i++) {
        const int64_t number = job->rows_first ? i % job->rows : i / job->pieces;
        const int64_t first = (job->rows_first ? i / job->rows : i % job->pieces) * job->piece;
        const int64_t count = min64(job->piece, out - first);
        if (i == begin || number != found)
            find_row(p, found = number, &row);
        if (!redoes)
            sum_piece(p, &row, first, count, memory);
        for (int64_t at = first; redoes && at < first + count; at++)
            redo_if_overflowed(p, &row, at);
    }
}

static void run_task(const void *job, int64_t task, void *memory) {
    /* A partial sum can overflow on the way to a finite one. The thread's flag tells of that for
     * less than a look at the outputs would cost. */
    fexcept_t earlier;
    const bool was_raised = fetestexcept(FE_OVERFLOW);
    if (was_raised) {
        (void)fegetexceptflag(&earlier, FE_OVERFLOW);
        (void)feclearexcept(FE_OVERFLOW);
    }
    walk_pieces(job, task, false, memory);
    if (fetestexcept(FE_OVERFLOW)) {
        (void)feclearexcept(FE_OVERFLOW);
        walk_pieces(job, task, true, memory);
    }
    if (was_raised)
        (void)fesetexceptflag(&earlier, FE_OVERFLOW);
}

void mla_run_direct(const struct signal_problem *p, const struct scratch *scratch) {
    const struct job job = job_of(p);
    mla_parallel(scratch, job.tasks, run_task, &job);
}
