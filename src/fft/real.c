/* Transforms between reals and half of their spectrum.
 *
 * An even number of reals is transformed as half as many complex numbers. An odd number becomes as
 * many complex ones: pairing two lines would be twice as fast, but would mix their
 * errors and NaNs.
 */
#include <math.h>

#include "fft/line.h"
#include "fft/table.h"

/* These costs are for each vector of reals that a step writes. In a line, a twiddle pass goes one
 * element at a time, and folding must reverse its vectors. */
enum { TWIDDLE_ELEMENT_COST = 4, LANES_STEP_COST = 5, FOLD_LINE_COST = 7, MOVE_LINE_COST = 6 };

void mla_add_twiddle_passes(struct builder *b, const struct twiddle_pass *passes, int count,
                            int64_t out_reals) {
    const double cost =
        b->program->form == LINE ? TWIDDLE_ELEMENT_COST * b->kernel->lanes : LANES_STEP_COST;
    struct step *step = mla_add_step(b, steps_of(b)->twiddle_passes, out_reals, false, cost);
    struct twiddle_pass *kept = mla_fft_allocate(b, count * (int64_t)sizeof *kept);
    for (int i = 0; kept && i < count; i++)
        if (passes[i].count > 0)
            kept[step->n++] = passes[i];
    step->table = kept;
}

/* The twiddles are -i or i times the roots of order 2n. */
static void add_fold(struct builder *b, int64_t n, int sign, bool unfolds) {
    const struct fft_kernel *const widest = b->kernel;
    const bool line = b->program->form == LINE;
    const int64_t half = n / 2;
    while (b->kernel && line && half < b->kernel->lanes)
        b->kernel = mla_next_fft_kernel(b->context, widest->type, b->kernel);
    if (b->kernel) {
        const int lanes = line ? b->kernel->lanes : 1;
        struct step *step =
            mla_add_step(b, unfolds ? steps_of(b)->unfold : steps_of(b)->fold, 2 * (n + unfolds),
                         true, line ? FOLD_LINE_COST : LANES_STEP_COST);
        struct table t;
        if (mla_table_open(b, &t, half, 4 * n))
            for (int64_t v = 0; v * lanes < half; v++)
                for (int lane = 1; lane <= lanes; lane++)
                    add_root(&t,
                             (unfolds ? n : -n) - 2 * sign * (vector_start(v, lanes, half) + lane));
        step->table = mla_table_close(&t, if_line(b));
        step->n = n;
    } else {
        b->program->cost = INFINITY;
    }
    b->kernel = widest;
}

/* In a line, `move` does with vectors what the twiddle passes would do an element at a time. */
static void add_move(struct builder *b, step_function *move, int64_t n,
                     const struct twiddle_pass *passes, int count, int64_t out_reals) {
    if (b->program->form == LINE)
        mla_add_step(b, move, out_reals, false, MOVE_LINE_COST)->n = n;
    else
        mla_add_twiddle_passes(b, passes, count, out_reals);
}

static bool tried_codelet(struct builder *b, enum codelet_kind kind, int64_t n, int sign,
                          double scale) {
    if (b->program->form != LINE || !isfinite(mla_codelet_cost(b, kind, n)))
        return false;
    mla_add_codelet(b, kind, n, sign, scale);
    return true;
}

void mla_add_real_to_complex(struct builder *b, int64_t n, int sign, double scale) {
    if (tried_codelet(b, FROM_REALS, n, sign, scale))
        return;
    if (n % 2 == 0) {
        mla_add_complex(b, n / 2, sign, scale / 2);
        add_fold(b, n / 2, sign, true);
        return;
    }
    const struct twiddle_pass widen[] = {
        copy_of(n, (struct sequence){0, 1, 1}, (struct sequence){0, 2, 1}), zeros_at(n, 1, 2)};
    const struct twiddle_pass cut[] = {
        copy_of(1, (struct sequence){0, 1, 1}, (struct sequence){0, 1, 1}), zeros_at(1, 1, 1),
        copy_of(n - 1, (struct sequence){2, 1, 1}, (struct sequence){2, 1, 1})};
    add_move(b, b->kernel->widen, n, widen, COUNT(widen), 2 * n);
    mla_add_complex(b, n, sign, scale);
    mla_add_twiddle_passes(b, cut, COUNT(cut), n + 1);
}

void mla_add_complex_to_real(struct builder *b, int64_t n, int sign, double scale) {
    if (tried_codelet(b, TO_REALS, n, sign, scale))
        return;
    if (n % 2 == 0) {
        add_fold(b, n / 2, sign, false);
        mla_add_complex(b, n / 2, sign, scale);
        return;
    }
    const struct twiddle_pass mirror[] = {
        copy_of(1, (struct sequence){0, 1, 1}, (struct sequence){0, 1, 1}), zeros_at(1, 1, 1),
        copy_of(n - 1, (struct sequence){2, 1, 1}, (struct sequence){2, 1, 1}),
        copy_of(n / 2, (struct sequence){2, 2, 1}, (struct sequence){2 * n - 2, -2, 1}),
        copy_of(n / 2, (struct sequence){3, 2, 1}, (struct sequence){2 * n - 1, -2, -1})};
    const struct twiddle_pass narrow =
        copy_of(n, (struct sequence){0, 2, 1}, (struct sequence){0, 1, 1});
    add_move(b, b->kernel->mirror, n, mirror, COUNT(mirror), 2 * n);
    mla_add_complex(b, n, sign, scale);
    add_move(b, b->kernel->narrow, n, &narrow, 1, n);
}
