/* Products whose epilogue the driver cannot apply, because it is gated or its rows are scattered.
 *
 * The driver writes bare sums to scratch, a strip of columns at a time, and passes of the epilogue
 * take them from there while they are in the cache. A gated product has two strips, one from each
 * half of B. So B keeps its layout, whatever its type, and packed rows of A serve both halves.
 *
 * The driver starts only at multiples of a unit, which column n need not be. The strip of the up
 * projection then starts `lead` columns early, and the gate's last `lead` columns wait for the
 * next:
 *
 *     output column     j - lead     j                 j - lead + width   j + width
 *     gates             | carried    | computed        | to carry         |
 *     values            | computed                     |
 */
#include "gemm/methods/strips.h"

#include <string.h>

#include "gemm/methods/methods.h"
#include "gemm/plan/select.h"
#include "runtime/parallel.h"

enum {
    /* With the driver's own, two of these keep a thread's scratch within layout.c's bound. */
    MAX_STRIP_BYTES = MIB,
    /* A strip of few rows has as many panels as make this, to repay its set-up. An estimate. */
    LEAST_STRIP_BYTES = 32 * KIB,
    /* In the transpose, each strip packs A again, which so many columns repay. An estimate. */
    TRANSPOSED_WIDTH = 768
};

static int64_t output_columns(const struct gemm_problem *p) {
    return p->epilogue.gated ? p->n / 2 : p->n;
}

/* ---- Planning ---- */

/* Selection reads only the strides of the output, whose place each strip then sets. */
static void drop_epilogue(struct gemm_problem *p) {
    const int64_t bytes = type_bytes(p->type);
    const struct view out = {p->view[OUT].data, p->m == 1 ? bytes : odd_lines(p->n * bytes), bytes};
    for (int i = 0; i < p->views; i++)
        if (i % OPERANDS >= OUT)
            p->view[i] = (struct view){0};
    p->view[OUT] = out;
    p->type_of[OUT] = p->type;
    p->epilogue = (struct epilogue){.alpha = 1};
    p->mixed_epilogue = false;
}

static void choose_strips(struct strips *s, struct gemm_plan *plan) {
    const int64_t bytes = plan->base->bytes;
    if (plan->orientation == TRANSPOSED_PROBLEM) {
        /* The narrow method's rows may be cut only between its own tiles. They are few. */
        s->unit = plan->method == NARROW ? s->sums.m : plan->mr;
        s->height = plan->nc;
        s->width = min64(TRANSPOSED_WIDTH, div_up(MAX_STRIP_BYTES, s->height * bytes));
        return;
    }
    const int64_t most_rows = round_up(div_up(MAX_STRIP_BYTES, plan->nc * bytes), plan->mr);
    if (plan->mc > most_rows) {
        plan->mc = even_block(plan->mc, most_rows, plan->mr);
        mla_gemm_lay_out(&s->sums, plan);
    }
    s->unit = column_unit(plan);
    s->height = plan->mc;
    s->width = plan->nc * div_up(LEAST_STRIP_BYTES, s->height * plan->nc * bytes);
}

void mla_strips_select(const struct gemm_problem *whole, const struct cpu *cpu, int threads,
                       struct strips *s, struct gemm_plan *plan) {
    const int64_t n = output_columns(whole);
    s->whole = whole;
    s->sums = *whole;
    drop_epilogue(&s->sums);
    mla_gemm_select_grid(&s->sums, cpu, threads, plan);
    choose_strips(s, plan);
    s->lead = whole->epilogue.gated ? n % s->unit : 0;
    s->width = round_up(min64(s->width, s->lead + n), s->unit);
    s->row = odd_lines((s->lead + s->width) * plan->base->bytes);
    s->offset = plan->scratch.thread_bytes;
    plan->scratch.thread_bytes += (1 + whole->epilogue.gated) * s->height * s->row;
}

/* ---- The epilogue ---- */

/* Some rows of a strip, and where they belong. */
struct piece {
    const struct gemm_problem *whole;
    const struct epilogue_kernel *kernel;
    const struct view *view;
    int64_t i, out_i; /* its first row in A, and in the output and the terms */
    int64_t j, m, n;
};

/* Sets the views of a pass whose origin is the piece's first row and column j. It sees only the
 * operands in `wanted`, which has the bit 1 << operand for each, and of A and B only the scales. */
static void move_views(const struct piece *p, unsigned wanted, int64_t j, struct view *to) {
    for (int part = 0; part < p->whole->views; part += OPERANDS)
        for (int which = 0; which < OPERANDS; which++) {
            const struct view v = p->view[part + which];
            to[part + which] = !v.data || !(wanted >> which & 1) || (which < OUT && part != SCALES)
                                   ? (struct view){0}
                               : which == A ? view_at(v, p->i, 0)
                               : which == B ? view_at(v, 0, j)
                                            : view_at(v, p->out_i, j);
        }
}

static void run_pass(const struct piece *p, const struct epilogue_call *call, struct view sums) {
    epilogue_pass *pass =
        epilogue_pass_for(p->kernel, false, p->whole->mixed_epilogue, call->type_of[OUT]);
    pass(call, &(struct accumulators){0, 0, p->m, p->n, sums.data, sums.row});
}

static mulacc_type gated_type(const struct gemm_problem *whole) {
    return whole->type == MULACC_F64 ? MULACC_F64 : MULACC_F32;
}

/* Applies the steps before the activation in place, to the sums from column j of B. */
static void scale_and_add(const struct piece *p, int64_t j, struct view sums) {
    const struct gemm_problem *whole = p->whole;
    const struct epilogue e = {.alpha = whole->epilogue.alpha, .beta = whole->epilogue.beta};
    if (e.alpha == 1 && whole->type != MULACC_S32 && has_only_terms(p->view, 1 << ADDEND))
        return;
    struct view view[VIEWS];
    mulacc_type type_of[VIEWS];
    move_views(p, ~(1U << OUT | 1U << ADDEND), j, view);
    memcpy(type_of, whole->type_of, whole->views * sizeof *type_of);
    view[OUT] = sums;
    type_of[OUT] = gated_type(whole);
    run_pass(p, &(struct epilogue_call){&e, view, type_of, whole->views, whole->type}, sums);
}

static void write_gated(const struct piece *p, struct view gates, struct view values) {
    static const struct epilogue plain = {.alpha = 1};
    const struct gemm_problem *whole = p->whole;
    scale_and_add(p, p->j, gates);
    scale_and_add(p, output_columns(whole) + p->j, values);
    const struct view out = view_at(p->view[OUT], p->out_i, p->j);
    const bool is_last_step = whole->type_of[OUT] == gated_type(whole) &&
                              out.column == values.column && !p->view[ADDEND].data;
    p->kernel->gate(&whole->epilogue, p->m, p->n, gates, values, is_last_step ? out : values);
    if (is_last_step)
        return;
    struct view view[VIEWS];
    move_views(p, 1U << OUT | 1U << ADDEND, p->j, view);
    run_pass(p,
             &(struct epilogue_call){&plain, view, whole->type_of, whole->views, gated_type(whole)},
             values);
}

static void write_ungated(const struct piece *p, struct view sums) {
    struct view view[VIEWS];
    move_views(p, ~0U, p->j, view);
    const struct epilogue_call call = epilogue_call_of(p->whole, view);
    run_pass(p, &call, sums);
}

/* ---- The loops ---- */

/* One block of rows of a task. */
struct band {
    const struct strips *strips;
    struct block *block;
    const struct view *view;
    struct row_list out_rows;
    struct range rows, columns; /* of the output */
    struct view values, gates;  /* An ungated product has only the first. */
};

/* Has the driver write these columns of the sums to `to`. */
static void multiply(const struct band *band, struct range columns, struct range next,
                     struct view to) {
    struct block *b = band->block;
    if (columns.begin >= columns.end)
        return;
    /* The driver counts from the origin of the whole, which lies outside the scratch. */
    const uintptr_t before =
        (uintptr_t)band->rows.begin * to.row + (uintptr_t)columns.begin * to.column;
    to.data = (char *)((uintptr_t)to.data - before); /* NOLINT(performance-no-int-to-ptr) */
    if (b->plan->orientation == AS_GIVEN) {
        b->view[OUT] = to;
        b->rows = band->rows;
        b->columns = columns;
        mla_gemm_run_columns(b, next);
    } else {
        b->view[OUT] = view_transposed(to);
        b->rows = columns;
        b->columns = band->rows;
        mla_gemm_run_block(b);
    }
}

/* Writes out the band's part of the strips whose first column is the output's column `first`. */
static void write_strip(const struct band *band, int64_t first) {
    /* The passes of a gated epilogue take rows in groups of this size, which stay in L1. */
    enum { GROUP_BYTES = 8 * KIB };
    const struct strips *s = band->strips;
    const int64_t j = max64(first, band->columns.begin);
    struct piece p = {s->whole, band->block->plan->base->epilogue, band->view, .j = j,
                      .n = min64(first + s->width, band->columns.end) - j};
    /* A pass that transposes wants many rows. */
    const bool by_rows = band->view[OUT].column == type_bytes(s->whole->type_of[OUT]);
    const int64_t group = band->out_rows.data ? 1
                          : by_rows           ? div_up(GROUP_BYTES, s->row)
                                              : s->height;
    for (p.i = band->rows.begin; p.i < band->rows.end; p.i += p.m) {
        const int64_t row = p.i - band->rows.begin;
        p.m = min64(group, band->rows.end - p.i);
        p.out_i = listed_row(band->out_rows, p.i);
        const struct view values = view_at(band->values, row, j - first);
        if (s->whole->epilogue.gated)
            write_gated(&p, view_at(band->gates, row, j - first), values);
        else
            write_ungated(&p, values);
    }
}

/* The columns of B for the strip that starts at column j of the half that starts at `half`. */
static struct range strip_columns(const struct band *band, int64_t half, int64_t j) {
    const struct strips *s = band->strips;
    const int64_t end = min64(round_up(half + band->columns.end, s->unit), s->whole->n);
    return (struct range){half + j, min64(half + j + s->width, end)};
}

static void run_band(const struct band *band) {
    const struct strips *s = band->strips;
    const int64_t lead = s->lead, height = band->rows.end - band->rows.begin;
    for (int64_t j = band->columns.begin; j - lead < band->columns.end; j += s->width) {
        const struct range first = strip_columns(band, 0, j),
                           next = strip_columns(band, 0, j + s->width);
        if (s->whole->epilogue.gated) {
            const struct range second = strip_columns(band, output_columns(s->whole), j - lead);
            multiply(band, first, second, view_at(band->gates, 0, lead));
            multiply(band, second, next, band->values);
        } else {
            multiply(band, first, next, band->values);
        }
        write_strip(band, j - lead);
        for (int64_t i = 0; i < height && lead; i++)
            memcpy(view_at(band->gates, i, 0).data, view_at(band->gates, i, s->width).data,
                   lead * band->gates.column);
    }
}

/* The column of the output at which a task starts, if its block of the sums starts at column j. */
static int64_t first_output_column(const struct strips *s, int64_t j) {
    const int64_t n = output_columns(s->whole);
    return min64(n, round_up(s->whole->epilogue.gated ? div_up(j, 2) : j, s->unit));
}

void mla_strips_run_block(const struct strips *s, struct block *b, const struct view *view,
                          struct row_list out_rows) {
    const bool as_given = b->plan->orientation == AS_GIVEN;
    const struct range rows = given_rows(b), columns = as_given ? b->columns : b->rows;
    const struct view values = {b->memory + s->offset, s->row, b->plan->base->bytes};
    struct band band = {
        s,
        b,
        view,
        out_rows,
        .columns = {first_output_column(s, columns.begin), first_output_column(s, columns.end)},
        .values = values,
        .gates = view_at(values, s->height, 0)};
    if (band.columns.begin == band.columns.end)
        return;
    for (int64_t i = rows.begin; i < rows.end; i = band.rows.end) {
        band.rows.begin = b->kept_a_end = i;
        band.rows.end = as_given ? mla_gemm_end_of_block(b, (struct range){i, rows.end})
                                 : min64(rows.end, i + s->height);
        run_band(&band);
    }
}

struct job {
    const struct strips *strips;
    const struct gemm_plan *plan;
};

static void run_task(const void *argument, int64_t task, void *memory) {
    const struct job *job = argument;
    const struct gemm_plan *plan = job->plan;
    struct block b;
    struct view view[VIEWS];
    mla_gemm_start_task(&b, &job->strips->sums, plan, task, memory);
    mla_gemm_views_of_item(job->strips->whole, task / (plan->row_tasks * plan->column_tasks), view);
    mla_strips_run_block(job->strips, &b, view, (struct row_list){0});
}

void mla_strips_run(const struct strips *strips, const struct gemm_plan *plan) {
    mla_parallel(&plan->scratch, strips->sums.batch * plan->row_tasks * plan->column_tasks,
                 run_task, &(struct job){strips, plan});
}
