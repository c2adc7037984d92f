/* Bounds the blocks of rows, and lays out a thread's scratch. */
#include "gemm/plan/select.h"

enum {
    /* With the panels and tasks.c's split, these keep a thread's scratch under the 8 MiB that the
     * manual promises. */
    MAX_ACCUMULATOR_BYTES = 2 * MIB,
    MAX_KEPT_A_BYTES = 4 * MIB,
    MAX_SWEEP_BYTES = MAX_ACCUMULATOR_BYTES + MAX_KEPT_A_BYTES,
    /* A matrix unit has short chunks, and comes back to its accumulators faster than L3 could bring
     * them. So they stay beside two panels in the 2 MiB of L2 that the cores with AMX have. */
    MATRIX_ACCUMULATOR_BYTES = 768 * KIB,
    /* With this many rows in a block, packing B again for the next is negligible. An estimate. */
    ROWS_TO_REPAY_A_PANEL = 1024,
    /* The same where the microkernel packs B. Zen 5. */
    ROWS_TO_REPAY_PACKING_AHEAD = 512,
    /* Quantising a row of A takes this many times longer than expanding a column of weights in a
     * block format. An estimate. */
    QUANTISING_OVER_EXPANDING = 6
};

static ptrdiff_t summaries_offset(const struct gemm_plan *plan) {
    return round_up(plan->kc * plan->a.step_bytes, CACHE_LINE);
}

static ptrdiff_t packed_row_bytes(const struct gemm_plan *plan) {
    const struct row_form *form = &plan->a.form;
    const int64_t summaries =
        form->group_shift ? (plan->kc >> form->group_shift) + 1 : form->type > ROW_BF16;
    const int64_t each = form->blocks ? sizeof(struct block_summary) : sizeof(struct row_summary);
    return odd_lines(summaries_offset(plan) + (plan->a.packing == A_BY_METHOD ? CACHE_LINE : 0) +
                     summaries * each);
}

static int64_t chunks_in_a_task(const struct gemm_problem *p, const struct gemm_plan *plan) {
    return plan->split_chunks ? 1 : div_up(p->k, plan->kc);
}

/* Reading kept rows back costs as much as copying contiguous ones again. */
static bool is_cheap_to_pack(const struct gemm_problem *p, const struct gemm_plan *plan) {
    return plan->a.packing == A_CONVERTED && plan->method == TILED && !plan->a.form.sums &&
           p->view[A].column == plan->a.step_bytes &&
           type_bytes(p->type_of[A]) == plan->a.step_bytes;
}

static int64_t share_of_l3(const struct cpu *cpu, const struct gemm_plan *plan) {
    return cpu->l3_bytes / max64(1, min64(plan->scratch.threads, cpu->cpus_per_l3));
}

/* The rows of A that stay in a quarter of a thread's share of L3. From memory they cost three times
 * as much: 5% of the time on Zen 5. */
static int64_t rows_in_l3(const struct gemm_problem *p, const struct cpu *cpu,
                          const struct gemm_plan *plan) {
    return share_of_l3(cpu, plan) / 4 / (p->k * plan->a.step_bytes);
}

/* The size of equal blocks that is nearest to `rows`. */
static int64_t nearest_block(int64_t m, int64_t rows) {
    return div_up(m, max64(1, (m + rows / 2) / rows));
}

/* odd_lines adds up to two lines to a row. */
static int64_t most_accumulators_row(const struct gemm_plan *plan) {
    return plan->nc * plan->base->bytes + 2 * CACHE_LINE;
}

/* Where L3 cannot hold enough whole rows of A, it holds one chunk of them, and the accumulators of
 * a sweep of panels. A square block of those brings the least from memory. */
static bool choose_sweep(const struct gemm_problem *p, const struct cpu *cpu, int64_t m,
                         int64_t panels, struct gemm_plan *plan) {
    if (plan->overrides.writer || plan->overrides.runs_blocks || is_direct(plan) ||
        rows_in_l3(p, cpu, plan) >= min64(m, ROWS_TO_REPAY_A_PANEL))
        return false;
    const int64_t room = max64(MIB, min64(MAX_SWEEP_BYTES, share_of_l3(cpu, plan) / 2));
    const int64_t side = (int64_t)sqrt((double)room / plan->base->bytes);
    const int64_t rows = round_up(nearest_block(m, min64(side, ROWS_TO_REPAY_A_PANEL)), plan->mr);
    const int64_t a_row = plan->a.packing == A_IN_PLACE ? 0 : packed_row_bytes(plan);
    const int64_t most =
        (min64(room / rows, MAX_SWEEP_BYTES / rows - a_row)) / most_accumulators_row(plan);
    if (most < 2)
        return false;
    plan->mc = min64(m, rows);
    plan->sweep = even_block(panels, most, 1);
    plan->a.reuse = a_row ? FOR_ONE_CHUNK : FOR_ONE_PANEL;
    return true;
}

/* Blocks of rows bound the scratch, and let the A that every panel reads stay in L3. */
void mla_gemm_choose_rows(const struct gemm_problem *p, const struct cpu *cpu,
                          struct gemm_plan *plan) {
    const int64_t m = min64(p->m, div_up(div_up(p->m, plan->mr), plan->row_tasks) * plan->mr);
    const int64_t chunks = chunks_in_a_task(p, plan);
    int64_t most = max64(ROWS_TO_REPAY_A_PANEL, MAX_KEPT_A_BYTES / (plan->kc * plan->a.step_bytes));
    const int64_t room =
        plan->kernel->matrix_steps ? MATRIX_ACCUMULATOR_BYTES : MAX_ACCUMULATOR_BYTES;
    const int64_t accumulators_row = most_accumulators_row(plan);
    if (chunks > 1)
        most = min64(most, room / accumulators_row);
    if (chunks > 1 && cpu->l3_bytes && !has_low_precision_b(p) &&
        p->n > plan->nc * plan->column_tasks) {
        if (choose_sweep(p, cpu, m, div_up(p->n, plan->nc * plan->column_tasks), plan))
            return;
        const int64_t least =
            plan->prefetch.packs_ahead ? ROWS_TO_REPAY_PACKING_AHEAD : ROWS_TO_REPAY_A_PANEL;
        most = min64(most, nearest_block(m, max64(least, rows_in_l3(p, cpu, plan))));
    }
    if (plan->a.packing != A_IN_PLACE && !is_cheap_to_pack(p, plan) &&
        p->n > plan->nc * plan->column_tasks) {
        /* Long rows are few, and leave most of the accumulators' room free. */
        const int64_t row = chunks * packed_row_bytes(plan);
        const int64_t tiles =
            (MAX_KEPT_A_BYTES + MAX_ACCUMULATOR_BYTES) / (row + accumulators_row) / plan->mr;
        const int64_t kept = max64(MAX_KEPT_A_BYTES / row, chunks > 1 ? tiles * plan->mr : 0);
        /* Either B is packed again for each block of kept rows, or A for each panel. */
        const int64_t even =
            plan->a.form.blocks ? div_up(plan->nc, QUANTISING_OVER_EXPANDING) : plan->nc;
        if (kept >= min64(m, even)) {
            plan->a.reuse = FOR_ALL_PANELS;
            most = min64(most, max64(1, kept));
        }
    }
    plan->mc = m <= most ? m : round_up(div_up(m, div_up(m, most)), plan->mr);
}

/* Returns the bytes that the panels take. */
static int64_t lay_out_panels(const struct gemm_problem *p, struct gemm_plan *plan) {
    const struct gemm_kernel *kernel = plan->kernel;
    const bool is_real = !has_low_precision_b(p);
    plan->b.step = is_real ? real_step_bytes(kernel, p->n) : kernel->nr * INT64_C(4);
    plan->b.stored_offset = 0;
    if (is_real ? packs_b(plan) : plan->b.conversion == B_EXPANDED)
        plan->b.stored_offset =
            round_up(div_up(plan->nc, kernel->nr) * micropanel_bytes(plan, plan->kc), CACHE_LINE);
    if (is_real || !packs_b(plan))
        return plan->b.stored_offset * (1 + plan->prefetch.packs_ahead);
    return plan->b.stored_offset +
           mla_lay_out_micropanels(&plan->b.form, plan->kc, plan->nc, NULL, NULL);
}

void mla_gemm_lay_out(const struct gemm_problem *p, struct gemm_plan *plan) {
    const int64_t chunks = chunks_in_a_task(p, plan);
    const int64_t largest_group = min64(p->m, plan->group + plan->mr);

    plan->a.offset = lay_out_panels(p, plan);
    plan->a.form.summaries = summaries_offset(plan);
    plan->a.row = packed_row_bytes(plan);
    const int64_t a_rows = plan->a.packing == A_IN_PLACE     ? 0
                           : plan->a.reuse == FOR_ALL_PANELS ? chunks * round_up(plan->mc, plan->mr)
                           : plan->a.reuse == FOR_ONE_CHUNK  ? round_up(plan->mc, plan->mr)
                                                             : round_up(largest_group, plan->mr);

    plan->accumulators_offset = plan->a.offset + a_rows * plan->a.row;
    plan->accumulators_row = has_dense_accumulators(p, plan)
                                 ? p->n * plan->base->bytes
                                 : odd_lines(plan->nc * plan->base->bytes);
    const bool stages = plan->write_out == THROUGH_SCRATCH || plan->overrides.writer;
    const int64_t accumulator_rows = chunks > 1 ? plan->sweep * plan->mc
                                     : stages   ? largest_group
                                                : 0;

    plan->scratch.thread_bytes =
        plan->accumulators_offset + round_up(accumulator_rows * plan->accumulators_row, CACHE_LINE);
    plan->scratch.shared_bytes =
        plan->split_chunks ? (plan->split_chunks + 1) * split_stride(p, plan) : 0;
}
