/* Says which part of the output a task computes: a cell of a grid, or a run.
 *
 * A grid's columns are whole micro-panels, and its number of cells is a product, so it seldom fits
 * a large team well. Runs keep the columns of tasks, but go down one and on into the next, so that
 * any number of them are equal. Here are five runs in two columns:
 *
 *     0 2
 *     0 3
 *     1 3
 *     1 4
 *     2 4
 */
#include "gemm/run/driver.h"

struct place {
    int64_t row, column;
};

/* Tasks are numbered across a band of columns, so that those which run together on one L3 share
 * rows of A as well as columns of B. */
static struct place place_of(int64_t task, int64_t rows, int64_t columns, int64_t band) {
    const int64_t first = task / (band * rows) * band, width = min64(band, columns - first);
    const int64_t within = task - first * rows;
    return (struct place){within / width, first + within % width};
}

/* Task t runs in the round t / threads, at about the seat t % threads. This numbers them through
 * all the rounds of one L3 and then of the next, so that a round finds what the last one read. */
static int64_t in_order_of_l3s(const struct gemm_plan *plan, int64_t task, int64_t tasks) {
    if (!plan->sharers)
        return task;
    const int64_t threads = plan->scratch.threads, seat = task % threads;
    const int64_t first = seat - seat % plan->sharers;
    return first * (tasks / threads) + min64(first, tasks % threads) +
           task / threads * min64(plan->sharers, threads - first) + seat - first;
}

static struct range columns_of(const struct block *b, int64_t column) {
    return even_share(b->problem->n, task_unit(b->plan), column, b->plan->column_tasks);
}

static struct range rows_of(const struct block *b, struct range tiles) {
    return (struct range){mla_gemm_first_row_of(b->problem, b->plan, tiles.begin),
                          mla_gemm_first_row_of(b->problem, b->plan, tiles.end)};
}

void mla_gemm_narrow_to_cell(struct block *b, int64_t cell) {
    const struct gemm_plan *plan = b->plan;
    if (plan->row_tasks == 1 && b->writer && b->writer->columns_of_task) {
        b->columns = b->writer->columns_of_task(b, cell);
        return;
    }
    cell = in_order_of_l3s(plan, cell, plan->row_tasks * plan->column_tasks);
    const struct place at = place_of(cell, plan->row_tasks, plan->column_tasks, plan->band);
    b->rows = rows_of(b, even_share(div_up(b->problem->m, plan->mr), 1, at.row, plan->row_tasks));
    b->columns = columns_of(b, at.column);
}

/* The tile at which a run starts in a column, or the nearer end of the column. */
static int64_t first_tile(const struct block *b, int64_t run, int64_t column) {
    const struct range columns = columns_of(b, column);
    const int64_t all = weight_of_columns(b->plan, b->problem->n, b->plan->column_tasks);
    const double start = (double)(run * all) / (double)b->plan->runs;
    const double share = (start - (double)weight_of_columns(b->plan, columns.begin, column)) /
                         (double)weight_of_columns(b->plan, columns.end - columns.begin, 1);
    return llround(fmin(1, fmax(0, share)) * (double)div_up(b->problem->m, b->plan->mr));
}

bool mla_gemm_next_piece(struct block *b, int64_t task, int64_t *column) {
    const struct gemm_plan *plan = b->plan;
    /* The runs are put in bands as if each column had a whole number of them. */
    const int64_t rows = (plan->runs + plan->column_tasks / 2) / plan->column_tasks;
    int64_t run = task = in_order_of_l3s(plan, task, plan->runs);
    if (task < plan->runs / rows * rows) {
        const struct place at = place_of(task, rows, plan->runs / rows, plan->band);
        run = at.column * rows + at.row;
    }
    /* Wider columns come first, so a run ends no later than it would among equal ones. */
    const int64_t last = ((run + 1) * plan->column_tasks - 1) / plan->runs;
    const int64_t tiles_down = div_up(b->problem->m, plan->mr);
    int64_t first = last;
    while (first > *column && first_tile(b, run, first - 1) < tiles_down)
        first--;
    for (*column = max64(*column, first); *column <= last; ++*column) {
        const struct range tiles = {first_tile(b, run, *column), first_tile(b, run + 1, *column)};
        if (tiles.begin < tiles.end) {
            b->rows = rows_of(b, tiles);
            b->columns = columns_of(b, (*column)++);
            return true;
        }
    }
    return false;
}
