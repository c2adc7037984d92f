/* Shares a product among threads: as a grid over the output, or as chunks of k. Neither changes a
 * bit of the result. */
#include "gemm/plan/select.h"
#include "gemm/run/driver.h"

/* What a task pays besides its FMAs, counted in further rows of A for each column that it visits,
 * or in further columns for each row. All are estimates but false sharing, which is from Skylake.
 */
static const double reading_cost = 2,        /* a vector, from beyond L2 */
    transposing_a_cost = 3 * TRANSPOSE_COST, /* a vector of a strided A */
    quantising_cost = 60,                    /* a row of A, for weights in a block format */
    false_sharing_cost = 200;                /* a cache line's trip between two cores */

static double cost_of_a_column(const struct gemm_problem *p, const struct gemm_plan *plan) {
    if (has_low_precision_b(p))
        return (packs_b(plan) ? TRANSPOSE_COST : 0) + COPY_COST + reading_cost;
    return (packs_b(plan) ? move_cost(p->view[B], plan->base) : 0) + reading_cost;
}

static double cost_of_a_row(const struct gemm_problem *p, const struct gemm_plan *plan) {
    if (plan->a.packing == A_IN_PLACE)
        return reading_cost;
    if (plan->a.form.blocks)
        return quantising_cost;
    return p->view[A].column == type_bytes(p->type_of[A]) ? COPY_COST + reading_cost
                                                          : transposing_a_cost;
}

/* Picks the grid with the least work in its largest task. Cutting rows repeats the packing of B,
 * and cutting columns repeats the reading of A. Returns that work as a share of the whole. */
static double choose_grid(const struct gemm_problem *p, int64_t tasks, struct gemm_plan *plan) {
    const int64_t unit = column_unit(plan);
    const int64_t tiles_down = div_up(p->m, plan->mr), tiles_across = div_up(p->n, unit);
    if (plan->overrides.writer && plan->overrides.writer->columns_of_task) {
        plan->column_tasks = min64(tasks, tiles_across);
        return 1 / (double)plan->column_tasks;
    }
    double per_column = cost_of_a_column(p, plan), per_row = cost_of_a_row(p, plan);
    /* A cut across the output's contiguous axis has two cores fetch the lines at both its ends. */
    *(p->view[OUT].column == type_bytes(p->type_of[OUT]) ? &per_row : &per_column) +=
        false_sharing_cost * plan->base->lanes / (double)(p->k + WRITE_OUT_STEPS);
    double best = 0;
    for (int64_t down = 1; down <= min64(tasks, tiles_down); down++) {
        const int64_t across = min64(tasks / down, tiles_across);
        const double m = (double)min64(p->m, div_up(tiles_down, down) * plan->mr);
        const double n = (double)min64(p->n, div_up(tiles_across, across) * unit);
        const double work = (m + per_column) * (n + per_row);
        if (down == 1 || work < best) {
            best = work;
            plan->row_tasks = down;
            plan->column_tasks = across;
        }
    }
    return best / (((double)p->m + per_column) * ((double)p->n + per_row));
}

/* A thread's share of this cost takes some milliseconds. It is then cut in two, to even out slow
 * cores. An estimate. */
static const double long_task_cost = 16e6;

/* A batch that leaves some threads idle is cut into at least this many rounds. An estimate. */
enum { ROUNDS_TO_BALANCE = 4 };

static int64_t tasks_for_an_item(const struct gemm_problem *p, double item_cost, int threads) {
    const int64_t tasks =
        item_cost * (double)p->batch / threads > long_task_cost ? 2 * threads : threads;
    const bool is_uneven =
        p->batch > 1 && p->batch < ROUNDS_TO_BALANCE * tasks && p->batch % threads != 0;
    return div_up(is_uneven ? ROUNDS_TO_BALANCE * tasks : tasks, p->batch);
}

enum {
    /* The accumulators of all the chunks in flight. See layout.c for the bound that this keeps. */
    MAX_SPLIT_BYTES = 2 * MIB,
    /* A split is worth a look only if that holds this many copies of the output. An estimate. */
    LEAST_SPLIT_COPIES = 16
};

/* Of adding a vector that another core wrote, and of a further round on a team that is awake. Both
 * are estimates. */
static const double adding_cost = 8, round_cost = TEAM_COST / 4.0;

/* Splits k among the tasks if that is faster than the grid. */
static void consider_split(const struct gemm_problem *p, double item_cost, int threads,
                           double grid_time, struct gemm_plan *plan) {
    const struct writer *writer = plan->overrides.writer;
    const int64_t chunks = div_up(p->k, plan->kc);
    if (chunks <= 1 || plan->overrides.runs_blocks || (writer && !writer->write_whole) ||
        p->m * p->n > MAX_SPLIT_BYTES / LEAST_SPLIT_COPIES / plan->base->bytes)
        return;
    const int64_t at_once = min64(chunks, MAX_SPLIT_BYTES / split_stride(p, plan) - 1);
    const double rounds = (double)div_up(chunks, at_once);
    const double adding = (double)(at_once * p->m * p->n) / plan->base->lanes * adding_cost;
    const double chunk_time = item_cost / computed_share(plan) / (double)chunks;
    const double round_time = chunk_time * (double)div_up(at_once, threads) + adding;
    if ((double)p->batch * rounds * (round_time + round_cost) - round_cost < grid_time)
        plan->split_chunks = at_once;
}

void mla_gemm_choose_tasks(const struct gemm_problem *p, double item_cost, int threads,
                           struct gemm_plan *plan) {
    if (!repays_a_team(item_cost * (double)p->batch, threads))
        return;
    if (plan->method != SMALL) {
        const double share = choose_grid(p, tasks_for_an_item(p, item_cost, threads), plan);
        const int64_t rounds = div_up(p->batch * plan->row_tasks * plan->column_tasks, threads);
        consider_split(p, item_cost, threads, item_cost * share * (double)rounds, plan);
    }
    if (plan->split_chunks || p->batch * plan->row_tasks * plan->column_tasks > 1)
        plan->scratch.threads = threads;
}
