/* Brings panels of B and rows of A to a tile, and says which memory that will touch. */
#include "gemm/pack/feed.h"

#include <string.h>

#include "gemm/pack/packed.h"
#include "gemm/pack/structure.h"

/* A panel of packed weights. */
static struct view packed_micropanels(const struct block *b, struct panel p) {
    const int depth = has_low_precision_b(b->problem) ? word_steps(b->problem->type_of[B]) : 1;
    return view_at(b->view[B], p.l / depth, p.j / b->plan->kernel->nr);
}

/* The lines of m by n reals of an operand that has a form. Those of a symmetric one may lie
 * anywhere.
 */
static struct prefetch_stream lines_with_form(const struct block *b, enum gemm_operand which,
                                              int64_t i, int64_t j, int64_t m, int64_t n) {
    const struct structure *s = &b->problem->structure;
    const int shift = s->is_complex;
    const int64_t row = which == B ? i >> shift : i, rows = which == B ? m >> shift : m;
    const struct view v = in_elements(b->problem, b->view[which], which);
    const bool mirrored =
        s->form[which].kind && (row + rows / 2 < (j + n / 2) >> shift) != s->form[which].upper;
    return prefetch_stream_of(view_at(mirrored ? view_transposed(v) : v, row, j >> shift), rows,
                              n >> shift, b->plan->kernel->bytes << shift);
}

/* The conjugate of A is left to the panel, whose second rows then change sign. */
static void pack_with_form(const struct block *b, enum gemm_operand which, struct range rows,
                           struct range columns, struct view to) {
    const struct structure *s = &b->problem->structure;
    const int shift = s->is_complex, row_shift = which == B ? shift : 0;
    struct operand_form form = s->form[which];
    form.conjugate &= which == B;
    mla_pack_block(b->plan->kernel, s->is_complex, in_elements(b->problem, b->view[which], which),
                   form, (struct range){rows.begin >> row_shift, rows.end >> row_shift},
                   (struct range){columns.begin >> shift, columns.end >> shift},
                   (struct destination){to.data, to.row, to.column,
                                        .expand = which == A             ? 0
                                                  : s->form[A].conjugate ? -1
                                                                         : 1,
                                        .factor = s->factor[1] != 0 ? s->factor : NULL});
}

struct prefetch_stream mla_gemm_lines_of_panel(const struct block *b, struct panel p) {
    const mulacc_type type = b->problem->type_of[B];
    if (b->problem->packed) {
        const struct view micropanels = packed_micropanels(b, p);
        const int64_t rows =
            has_low_precision_b(b->problem) ? div_up(p.steps, word_steps(type)) : p.steps;
        return prefetch_stream_of((struct view){micropanels.data, micropanels.column, 1},
                                  div_up(p.n, b->plan->kernel->nr), rows * micropanels.row, 1);
    }
    if (has_form(b->problem, B))
        return lines_with_form(b, B, p.l, p.j, p.steps, p.n);
    if (!is_sub_byte(type))
        return prefetch_stream_of(view_at(b->view[B], p.l, p.j), p.steps, p.n, type_bytes(type));
    const struct view v = operand_block_at(b->problem, b->view, B, p.l, p.j).codes;
    if (v.row == 1)
        return prefetch_stream_of((struct view){v.data, 1, stride_in_bytes(type, v.column)},
                                  stride_in_bytes(type, p.steps), p.n, 1);
    return prefetch_stream_of((struct view){v.data, stride_in_bytes(type, v.row), v.column},
                              p.steps, stride_in_bytes(type, p.n), 1);
}

static struct view real_panel(const struct block *b, struct panel p) {
    const struct gemm_plan *plan = b->plan;
    const struct gemm_kernel *kernel = plan->kernel;
    const bool packed = b->problem->packed;
    struct view from = packed ? packed_micropanels(b, p) : view_at(b->view[B], p.l, p.j);
    if (!plan->pack_b) {
        from.column *= packed || plan->method == DOT ? 1 : kernel->nr;
        return from;
    }
    const struct view to = {b->memory, plan->panel_step, panel_micropanel_bytes(plan, p.steps)};
    const int64_t micropanels = div_up(p.n, kernel->nr);
    if (has_form(b->problem, B))
        pack_with_form(b, B, (struct range){p.l, p.l + p.steps}, (struct range){p.j, p.j + p.n},
                       to);
    else if (has_twin(b->problem, B))
        kernel->pack_sum(&from, &b->problem->structure.twin[B], p.steps, p.n, to.data, to.row,
                         to.column);
    else if (!packed)
        kernel->pack_b(&from, p.steps, p.n, to.data, to.row, to.column);
    for (int64_t micropanel = 0; packed && micropanel < micropanels; micropanel++)
        memcpy(view_at(to, 0, micropanel).data, view_at(from, 0, micropanel).data,
               p.steps * to.row);
    if (b->problem->rounds_to_tf32)
        kernel->mixed->round_to_tf32(to.data, micropanels * to.column);
    return to;
}

static struct view narrow_panel(const struct block *b, struct panel p, struct micropanels *stored) {
    const struct gemm_plan *plan = b->plan;
    if (plan->store_b) {
        const struct operand_block source = operand_block_at(b->problem, b->view, B, p.l, p.j);
        mla_lay_out_micropanels(&plan->micropanels, p.steps, p.n, b->memory + plan->stored_offset,
                                stored);
        plan->real->mixed->store_b(&source, p.steps, p.n, stored);
    } else {
        *stored = micropanels_at(b->problem->packed->micropanels, p.l, p.j / plan->kernel->nr);
        stored->sums = plan->micropanels.sums ? stored->sums : NULL;
    }
    if (!plan->pack_b)
        return stored->words;
    const struct view to = {b->memory, plan->panel_step, panel_micropanel_bytes(plan, p.steps)};
    plan->kernel->expand(stored, p.steps, p.n, to.data, to.column);
    return to;
}

void mla_gemm_load_panel(const struct block *b, struct panel p, struct micropanels *stored,
                         struct microkernel_args *args) {
    const struct gemm_plan *plan = b->plan;
    const struct view micropanels =
        has_low_precision_b(b->problem) ? narrow_panel(b, p, stored) : real_panel(b, p);
    args->steps = p.steps;
    args->n = p.n;
    args->b = micropanels.data;
    args->b_step = micropanels.row;
    args->b_micropanel = micropanels.column;
    args->micropanels = stored;
    args->form = &plan->form;
    args->by_micropanels = plan->method == NARROW && !plan->store_b;
    /* Far enough to cover a miss: to memory for operands that are read once, else to L2. */
    args->b_prefetch = args->by_micropanels       ? 4 * KIB
                       : plan->in_cache           ? 0
                       : plan->method == DOT      ? KIB
                       : plan->method == STREAMED ? 256
                                                  : 8 * micropanels.row;
}

/* Where the rows from i on are packed for this panel. */
static struct view packed_rows(const struct block *b, struct panel p, int64_t i) {
    const struct gemm_plan *plan = b->plan;
    const struct view rows = {b->memory + plan->a_offset, plan->a_row, step_bytes(plan)};
    const int64_t chunk = (p.l - b->steps.begin) / plan->kc;
    return plan->keep_a ? view_at(rows, chunk * plan->mc + i - b->rows.begin, 0) : rows;
}

/* Whether this panel takes the group from row i from the caller's memory, as no earlier one has. */
static bool reads_a(const struct block *b, struct panel p, int64_t i) {
    const struct structure *s = &b->problem->structure;
    return !b->plan->keep_a || p.j == b->columns.begin ||
           (s->triangle == UPPER && i >= p.j >> s->is_complex);
}

void mla_gemm_load_rows(const struct block *b, struct panel p, int64_t i, int64_t m,
                        struct microkernel_args *args) {
    const struct gemm_plan *plan = b->plan;
    struct view a = view_at(b->view[A], i, p.l);
    if (plan->pack_a) {
        const struct view packed = packed_rows(b, p, i);
        if (reads_a(b, p, i) && plan->convert_a) {
            const struct operand_block source = operand_block_at(b->problem, b->view, A, i, p.l);
            plan->real->mixed->convert_a(&source, m, p.steps, &plan->form, packed.data, packed.row);
        } else if (reads_a(b, p, i) && has_form(b->problem, A)) {
            pack_with_form(b, A, (struct range){i, i + m}, (struct range){p.l, p.l + p.steps},
                           packed);
        } else if (reads_a(b, p, i) && has_twin(b->problem, A)) {
            plan->kernel->pack_sum(&a, &b->problem->structure.twin[A], m, p.steps, packed.data,
                                   packed.row, (ptrdiff_t)plan->kernel->nr * plan->kernel->bytes);
        } else if (reads_a(b, p, i)) {
            plan->kernel->pack_a(&a, m, p.steps, packed.data, packed.row);
        }
        a = packed;
    }
    args->m = m;
    args->a = a.data;
    args->a_row = a.row;
    args->a_step = a.column;
}

struct prefetch_stream *mla_gemm_list_group(const struct block *b, struct panel p, int64_t i,
                                            int64_t m, struct prefetch_stream *list) {
    const int64_t bytes = b->plan->kernel->bytes;
    const mulacc_type *type = b->problem->type_of;
    *list++ = !reads_a(b, p, i)
                  ? prefetch_stream_of(packed_rows(b, p, i), m, p.steps, step_bytes(b->plan))
              : has_form(b->problem, A) ? lines_with_form(b, A, i, p.l, m, p.steps)
                                        : prefetch_stream_of(view_at(b->view[A], i, p.l), m,
                                                             p.steps, type_bytes(type[A]));
    if (has_twin(b->problem, A) && reads_a(b, p, i)) {
        *list = lines_of_twin(b, A, list[-1]);
        list++;
    }
    if (b->steps.end - b->steps.begin > b->plan->kc) {
        const ptrdiff_t row = b->plan->sums_row;
        char *sums = b->memory + b->plan->sums_offset + (i - b->rows.begin) * row;
        *list++ = prefetch_stream_of((struct view){sums, row, bytes}, m, p.n, bytes);
    }
    if (p.l + p.steps == b->steps.end)
        *list++ = prefetch_stream_of(view_at(b->view[OUT], i, p.j), m, p.n, type_bytes(type[OUT]));
    if (p.l + p.steps == b->steps.end && has_twin(b->problem, OUT)) {
        *list = lines_of_twin(b, OUT, list[-1]);
        list++;
    }
    return list;
}
