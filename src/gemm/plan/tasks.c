/* The part of a plan that changes no bit: how the work is shared out, and where scratch lies. */
#include "gemm/plan/select.h"

/* With the panel and packed rows of A, these keep a thread's scratch under 8 MiB. */
enum { MAX_SUMS_BYTES = 2 * MIB, MAX_KEPT_BYTES = 4 * MIB, MAX_SPLIT_BYTES = 2 * MIB };

enum { MAX_ROWS = 1024 };

/* Of a cache line's trip from one core to another. */
static const double false_sharing_cost = 200;

/* Picks the grid with the least work in its largest task. Cutting rows repeats the packing of B,
 * and cutting columns repeats the reading of A. Returns that work as a share of the whole. */
static double choose_grid(const struct gemm_problem *p, int64_t tasks, struct gemm_plan *plan) {
    const int64_t unit = column_unit(plan);
    const int64_t tiles = div_up(p->m, plan->height), micropanels = div_up(p->n, unit);
    double per_column = plan->pack_b ? move_cost(p->view[B], plan->kernel) + 2 : 2;
    if (has_low_precision_b(p))
        per_column = (plan->store_b ? transpose_cost : 0) + copy_cost + 2;
    const bool a_in_rows = p->view[A].column == type_bytes(p->type_of[A]);
    double per_row = !plan->pack_a ? 2 : a_in_rows ? copy_cost + 2 : 3 * transpose_cost;
    /* A cut across the output's contiguous axis has two cores fetch the lines at both its ends. */
    const double false_sharing = false_sharing_cost * plan->kernel->lanes / (double)(p->k + 4);
    *(p->view[OUT].column == type_bytes(p->type_of[OUT]) ? &per_row : &per_column) += false_sharing;
    if (p->structure.triangle) { /* cut by area */
        plan->column_tasks = min64(tasks, micropanels);
        return 1 / (double)plan->column_tasks;
    }
    double best = 0;
    for (int64_t down = 1; down <= min64(tasks, tiles); down++) {
        const int64_t across = min64(tasks / down, micropanels);
        const double m = (double)min64(p->m, div_up(tiles, down) * plan->height);
        const double n = (double)min64(p->n, div_up(micropanels, across) * unit);
        const double work = (m + per_column) * (n + per_row);
        if (down == 1 || work < best) {
            best = work;
            plan->row_tasks = down;
            plan->column_tasks = across;
        }
    }
    return best / (((double)p->m + per_column) * ((double)p->n + per_row));
}

void mla_gemm_choose_tasks(const struct gemm_problem *p, double item_cost, int threads,
                           struct gemm_plan *plan) {
    const double cost = item_cost * (double)p->batch;
    if (!repays_a_team(cost, threads))
        return;
    if (plan->method != SMALL) {
        /* Tasks of milliseconds come two to a thread, to even out slow cores. */
        const double each = cost / threads / 4e6;
        const int64_t tasks = threads * (each > 4 ? 2 : 1);
        int64_t per_item = div_up(tasks, p->batch);
        if (p->batch > 1 && p->batch < 4 * tasks && p->batch % threads != 0)
            per_item = div_up(4 * tasks, p->batch);
        const double share = choose_grid(p, per_item, plan);
        const int64_t grid_tasks = p->batch * plan->row_tasks * plan->column_tasks;
        const double grid_time = item_cost * share * (double)div_up(grid_tasks, threads);

        const int64_t chunks = div_up(p->k, plan->kc);
        if (chunks > 1 && !has_twin(p, OUT) &&
            p->m * p->n <= MAX_SPLIT_BYTES / 16 / plan->kernel->bytes) {
            const int64_t at_once = min64(chunks, MAX_SPLIT_BYTES / split_stride(p, plan) - 1);
            const double rounds = (double)div_up(chunks, at_once);
            const double adding = (double)(at_once * p->m * p->n) / plan->kernel->lanes * 8;
            const double round_time = (p->structure.triangle ? 2 : 1) * item_cost / (double)chunks *
                                          (double)div_up(at_once, threads) +
                                      adding;
            const double split_time =
                (double)p->batch * rounds * (round_time + team_cost / 4) - team_cost / 4;
            if (split_time < grid_time)
                plan->split_chunks = at_once;
        }
    }
    if (plan->split_chunks || p->batch * plan->row_tasks * plan->column_tasks > 1)
        plan->scratch.threads = threads;
}

static ptrdiff_t summaries_offset(const struct gemm_plan *plan) {
    return round_up(plan->kc * step_bytes(plan), CACHE_LINE);
}

static ptrdiff_t packed_row_bytes(const struct gemm_problem *p, const struct gemm_plan *plan) {
    const int64_t summaries = plan->form.group_shift ? (plan->kc >> plan->form.group_shift) + 1
                              : plan->form.type > ROW_BF16 ? 1
                                                           : 0;
    return odd_lines(summaries_offset(plan) + (p->structure.form[A].kind ? CACHE_LINE : 0) +
                     summaries * (int64_t)sizeof(struct row_summary));
}

/* Blocks of rows bound the scratch, and let the A that every panel reads stay in L3. */
void mla_gemm_choose_rows(const struct gemm_problem *p, struct gemm_plan *plan) {
    const int64_t bytes = plan->kernel->bytes;
    const int64_t m =
        min64(p->m, div_up(div_up(p->m, plan->height), plan->row_tasks) * plan->height);
    const int64_t chunks = plan->split_chunks ? 1 : div_up(p->k, plan->kc);
    int64_t most = max64(MAX_ROWS, MAX_KEPT_BYTES / (plan->kc * step_bytes(plan)));
    if (chunks > 1)
        most = min64(most, MAX_SUMS_BYTES / (plan->nc * bytes + 2 * CACHE_LINE));
    /* Reading kept rows back costs as much as copying contiguous ones again. */
    const bool is_cheap = plan->convert_a && plan->method == TILED && !plan->form.sums &&
                          p->view[A].column == step_bytes(plan) &&
                          type_bytes(p->type_of[A]) == step_bytes(plan);
    if (plan->pack_a && !is_cheap && p->n > plan->nc * plan->column_tasks) {
        const int64_t kept = MAX_KEPT_BYTES / chunks / packed_row_bytes(p, plan);
        plan->keep_a = kept >= min64(m, plan->nc);
        most = plan->keep_a ? min64(most, kept) : most;
    }
    plan->mc = m <= most ? m : round_up(div_up(m, div_up(m, most)), plan->height);
}

void mla_gemm_lay_out(const struct gemm_problem *p, struct gemm_plan *plan) {
    const struct gemm_kernel *kernel = plan->kernel;
    const int64_t bytes = kernel->bytes, group = min64(p->m, plan->group + plan->height);
    const int64_t width =
        has_low_precision_b(p) ? kernel->nr : (p->n + kernel->lanes - 1) & -kernel->lanes;
    plan->panel_step = min64(kernel->nr, width) * bytes;
    plan->stored_offset =
        plan->pack_b
            ? round_up(div_up(plan->nc, kernel->nr) * panel_micropanel_bytes(plan, plan->kc),
                       CACHE_LINE)
            : 0;
    plan->a_offset =
        plan->stored_offset +
        (plan->store_b ? mla_lay_out_micropanels(&plan->micropanels, plan->kc, plan->nc, NULL, NULL)
                       : 0);
    plan->form.summaries = summaries_offset(plan);
    plan->a_row = packed_row_bytes(p, plan);
    plan->sums_row = odd_lines(plan->nc * bytes);
    const int64_t chunks = plan->split_chunks ? 1 : div_up(p->k, plan->kc);
    plan->sums_offset = plan->a_offset + (plan->keep_a   ? chunks * plan->mc
                                          : plan->pack_a ? group
                                                         : 0) *
                                             plan->a_row;
    const int64_t sums_rows = chunks > 1                              ? plan->mc
                              : plan->staged || p->structure.triangle ? group
                                                                      : 0;
    plan->scratch.thread_bytes = plan->sums_offset + sums_rows * plan->sums_row;
    plan->scratch.shared_bytes =
        plan->split_chunks ? (plan->split_chunks + 1) * split_stride(p, plan) : 0;
}
