/* The driver's step that brings a group of A's rows to the microkernel. */
#include "gemm/run/driver.h"

/* The place in scratch of the rows from i on, for this panel's chunk of k. */
static struct view packed_rows(const struct block *b, struct panel p, int64_t i) {
    const struct gemm_plan *plan = b->plan;
    const struct view rows = {b->memory + plan->a.offset, plan->a.row, plan->a.step_bytes};
    if (plan->a.reuse == FOR_ONE_PANEL)
        return rows;
    const int64_t chunk = plan->a.reuse == FOR_ALL_PANELS ? (p.l - b->steps.begin) / plan->kc : 0;
    return view_at(rows, chunk * round_up(plan->mc, plan->mr) + i - b->rows.begin, 0);
}

static void pack_rows(const struct block *b, struct region r, struct view to) {
    const struct gemm_plan *plan = b->plan;
    const struct gemm_kernel *kernel = plan->kernel;
    switch (plan->a.packing) {
    case A_IN_PLACE:
        break;
    case A_PACKED: {
        const struct view from = view_at(b->view[A], r.i, r.j);
        kernel->pack_a(&from, r.rows, r.columns, to.data, to.row);
        break;
    }
    case A_CONVERTED: {
        const struct operand_block from = operand_block_at(b->problem, b->view, A, r.i, r.j);
        convert_a_function *convert = kernel->convert_a ? kernel->convert_a : plan->base->convert_a;
        convert(&from, r.rows, r.columns, &plan->a.form, to.data, to.row);
        break;
    }
    case A_BY_METHOD:
        plan->overrides.packer[A]->pack(b, A, r, to);
        break;
    }
}

void mla_gemm_pack_a(const struct block *b, struct panel p, int64_t i, int64_t m,
                     struct microkernel_args *args) {
    struct view a = view_at(b->view[A], i, p.l);
    if (b->plan->a.packing != A_IN_PLACE) {
        a = packed_rows(b, p, i);
        if (i >= b->kept_a_end)
            pack_rows(b, (struct region){i, p.l, m, p.steps}, a);
    }
    args->m = m;
    args->a = a.data;
    args->a_row = a.row;
    args->a_step = a.column;
    args->form = &b->plan->a.form;
}

int mla_gemm_list_a(const struct block *b, struct panel p, int64_t i, int64_t m,
                    struct prefetch_stream *list) {
    const struct packer *packer = b->plan->overrides.packer[A];
    if (i < b->kept_a_end) {
        const struct a_plan *a = &b->plan->a; /* Summaries may lie anywhere among the steps. */
        const int64_t steps = a->form.blocks ? a->row / a->step_bytes : p.steps;
        *list = prefetch_stream_of(packed_rows(b, p, i), m, steps, a->step_bytes);
    } else if (packer) {
        packer->list_sources(b, A, (struct region){i, p.l, m, p.steps}, list);
        return packer->sources;
    } else {
        *list = prefetch_stream_of(view_at(b->view[A], i, p.l), m, p.steps,
                                   type_bytes(b->problem->type_of[A]));
    }
    return 1;
}
