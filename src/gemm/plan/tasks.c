/* Shares a product among threads: as a grid over the output, and perhaps as chunks of k. Neither
 * changes a bit of the result. tests/runtime/many_cores.c models the plans on large machines. */
#include "gemm/plan/select.h"
#include "gemm/run/driver.h"

/* ---- What a task costs ---- */

/* What a task pays besides its FMAs, counted in further rows of A for each column that it visits,
 * or in further columns for each row. All are estimates but false sharing, which is from Skylake.
 */
static const double reading_cost = 2,        /* a vector, from beyond L2 */
    transposing_a_cost = 3 * TRANSPOSE_COST, /* a vector of a strided A */
    quantising_cost = 60,                    /* a row of A */
    false_sharing_cost = 200;                /* a cache line's trip between two cores */

/* Cores share the bandwidth beyond L2. Each past the second adds one to the cost of reading, up to
 * about as many as share an L3 or a path to memory. An estimate. */
enum { MOST_CROWDING = 8 };

/* Narrow tasks would have each L3 fetch much of A for few columns. This weight against them gives
 * the least traffic in the model. */
static const double crowding_of_rows = 3;

/* A task that ends within a micro-panel has a slower last tile, by this much. An estimate. */
static const double ragged_vectors = 0.25;

/* The hardware's prefetcher loses about this many vectors at each end of a row that is streamed
 * from beyond L2. */
enum { VECTORS_LOST_TO_A_CUT = 4 };

/* Starting a further task takes about a microsecond, and then nobody has prefetched the vectors of
 * its first panel. Estimates. */
static const double task_cost = 1000.0 * FMAS_A_NANOSECOND, cold_vector_cost = 24;

static double cost_of_a_column(const struct gemm_problem *p, const struct gemm_plan *plan) {
    if (has_low_precision_b(p))
        return (packs_b(plan) ? TRANSPOSE_COST : 0) + COPY_COST + reading_cost;
    return (packs_b(plan) ? move_cost(p->view[B], plan->base) : 0) + reading_cost;
}

static double cost_of_a_row(const struct gemm_problem *p, const struct gemm_plan *plan) {
    if (plan->a.packing == A_IN_PLACE)
        return reading_cost;
    if (p->quantizes_a)
        return quantising_cost;
    return p->view[A].column == type_bytes(p->type_of[A]) ? COPY_COST + reading_cost
                                                          : transposing_a_cost;
}

/* A product that is being shared. Cutting rows repeats the packing of B, and cutting columns
 * repeats that of A. */
struct sharing {
    const struct gemm_problem *problem;
    const struct gemm_plan *plan;
    int threads;
    int64_t tiles_down, tiles_across;
    double per_column, per_row, per_row_and_panel;
    double scale; /* from work to cost */
};

static double work_of(const struct sharing *s, double m, int64_t n) {
    const int64_t nc = s->plan->nc, later_panels = n > nc ? (n - 1) / nc : 0;
    const double ragged =
        n % column_unit(s->plan) && n < s->problem->n ? ragged_vectors * s->plan->base->lanes : 0;
    return (m + s->per_column) *
           ((double)n + ragged + s->per_row + s->per_row_and_panel * (double)later_panels);
}

static struct sharing sharing_of(const struct gemm_problem *p, const struct gemm_plan *plan,
                                 double item_cost, int threads) {
    const double crowding = fmin(threads - 2, MOST_CROWDING);
    struct sharing s = {.problem = p,
                        .plan = plan,
                        .threads = threads,
                        .tiles_down = div_up(p->m, plan->mr),
                        .tiles_across = div_up(p->n, task_unit(plan)),
                        .per_column = cost_of_a_column(p, plan) + crowding,
                        .per_row = cost_of_a_row(p, plan) + crowding * crowding_of_rows,
                        .per_row_and_panel = reading_cost + crowding};
    const double steps = (double)(p->k + WRITE_OUT_STEPS);
    /* A cut across the output's contiguous axis has two cores fetch the lines at both its ends. */
    *(p->view[OUT].column == type_bytes(p->type_of[OUT]) ? &s.per_row : &s.per_column) +=
        false_sharing_cost * plan->base->lanes / steps;
    if ((plan->method == STREAMED || plan->method == AXPY) && plan->prefetch.b_bytes)
        s.per_row += VECTORS_LOST_TO_A_CUT * plan->base->lanes;
    s.scale = item_cost / computed_share(plan) / work_of(&s, (double)p->m, p->n);
    return s;
}

/* ---- The grid ---- */

struct grid {
    int64_t down, across;
    int64_t tasks; /* that have work, in one item of the batch */
    double cost;   /* of the largest */
    bool in_runs;
};

enum form { CELLS, CELLS_OF_A_TRIANGLE, RUNS };

/* At most `tasks` cells that have work, in `across` columns of this width. In a triangle those are
 * the ones that touch it: half of all, and half of a row and of a column. */
static struct grid cells_of(const struct sharing *s, int64_t tasks, int64_t across, int64_t width,
                            bool is_triangle) {
    const int64_t most = is_triangle ? (2 * tasks + 1 - across) / (across + 1) : tasks / across;
    const int64_t down = min64(most, s->tiles_down);
    ASSUME(down > 0);
    const int64_t height = min64(s->problem->m, div_up(s->tiles_down, down) * s->plan->mr);
    return (struct grid){down, across,
                         is_triangle ? (down * across + down + across) / 2 : down * across,
                         s->scale * work_of(s, (double)height, width), false};
}

/* The longest run has a tile more than its share, and packs B for two columns. */
static struct grid runs_of(const struct sharing *s, int64_t tasks, int64_t across, int64_t width) {
    const struct gemm_problem *p = s->problem;
    const struct range narrowest = even_share(p->n, task_unit(s->plan), across - 1, across);
    const double each =
        (double)weight_of_columns(s->plan, p->n, across) / (double)tasks * (double)s->tiles_down;
    const double tiles = each / (double)weight_of_columns(s->plan, width, 1) + 1;
    const double tallest =
        each / (double)weight_of_columns(s->plan, narrowest.end - narrowest.begin, 1) + 1;
    return (struct grid){max64(1, (int64_t)((double)s->tiles_down / tallest)), across, tasks,
                         2 * s->scale * work_of(s, tiles * s->plan->mr / 2, width), true};
}

/* Of the ways to make at most so many tasks, the one with the least work in its largest. */
static struct grid best_grid(const struct sharing *s, int64_t tasks, enum form form) {
    ASSUME(tasks > 0 && s->tiles_down > 0 && s->tiles_across > 0);
    struct grid best = {1, 1, 1, INFINITY, false};
    /* Each turn takes the fewest columns of tasks that give the next width. */
    for (int64_t across = 1, units = s->tiles_across; across <= tasks;) {
        const int64_t width = min64(s->problem->n, units * task_unit(s->plan));
        const struct grid cells = cells_of(s, tasks, across, width, form == CELLS_OF_A_TRIANGLE);
        best = cells.cost <= best.cost ? cells : best;
        if (form == RUNS && across > 1 && across < tasks && tasks < across * s->tiles_down) {
            const struct grid runs = runs_of(s, tasks, across, width);
            best = runs.cost < best.cost ? runs : best;
        }
        if (units == 1)
            break;
        across = div_up(s->tiles_across, units - 1);
        units = div_up(s->tiles_across, across);
    }
    return best;
}

/* A triangle is cut into columns of equal areas while they are this many tiles wide on average. */
enum { TILES_FOR_EQUAL_AREAS = 4 };

static struct grid grid_for(const struct sharing *s, int64_t tasks) {
    const struct writer *writer = s->plan->overrides.writer;
    const bool may_run =
        s->problem->batch == 1 && s->plan->method == TILED && !s->plan->overrides.runs_blocks;
    if (!writer || !writer->columns_of_task)
        return best_grid(s, tasks, may_run ? RUNS : CELLS);
    if (tasks > 2 && tasks * TILES_FOR_EQUAL_AREAS > s->tiles_across)
        return best_grid(s, tasks, CELLS_OF_A_TRIANGLE);
    const int64_t across = min64(tasks, s->tiles_across);
    ASSUME(across > 0);
    const double work = work_of(s, (double)s->problem->m, div_up(s->problem->n, across));
    return (struct grid){1, across, across, s->scale * writer->share * work, false};
}

static double time_of(const struct sharing *s, struct grid grid) {
    const double rounds = (double)div_up(s->problem->batch * grid.tasks, s->threads);
    const struct gemm_plan *plan = s->plan;
    const double cold =
        plan->prefetch.streams == NO_STREAMS
            ? 0
            : (double)min64(plan->kc, s->problem->k) *
                  vectors_of(min64(plan->nc, s->problem->n / grid.across), plan->base);
    return rounds * grid.cost + (rounds - 1) * (task_cost + cold * cold_vector_cost);
}

/* The chance that some core of a team is much slower than the rest grows with its size, up to a
 * limit. So this is also the most that a plan will pay to be safe from one. Estimates. */
static const double risk_a_thread = 0.04, greatest_risk = 0.3;

/* The time to expect. A slow core makes the last round take twice as long, unless that is the
 * second and has a gap for it. */
static double expected_time(const struct sharing *s, struct grid grid) {
    const int64_t tasks = s->problem->batch * grid.tasks, rounds = div_up(tasks, s->threads);
    const double risk = fmin(greatest_risk, risk_a_thread * (s->threads - 1.5));
    const bool is_safe = rounds == 2 && tasks <= two_rounds_with_gaps(s->threads);
    return time_of(s, grid) * (is_safe ? 1 : 1 + risk / (double)rounds);
}

/* With fewer rounds than this, but more than two, a slow core costs over a tenth. Those serve only
 * to even out a batch. */
enum { SEVERAL_ROUNDS = 14 };

static struct grid choose_grid(const struct sharing *s) {
    static const int rounds[] = {2, 3, 4, 6, SEVERAL_ROUNDS, MANY_ROUNDS};
    const int64_t batch = s->problem->batch;
    struct grid best = grid_for(s, max64(1, s->threads / batch));
    double least = expected_time(s, best);
    for (int i = 0; i < COUNT(rounds) && task_cost * (rounds[i] - 1) < least; i++) {
        const int64_t tasks = rounds[i] == 2 && s->threads >= LEAST_THREADS_FOR_GAPS
                                  ? two_rounds_with_gaps(s->threads)
                                  : (int64_t)rounds[i] * s->threads;
        if (tasks < 2 * batch || (batch == 1 && rounds[i] > 2 && rounds[i] < SEVERAL_ROUNDS))
            continue;
        const struct grid grid = grid_for(s, tasks / batch);
        const double time = expected_time(s, grid);
        if (time < least) {
            least = time;
            best = grid;
        }
    }
    return best;
}

/* The tasks that run at once on one L3 bring least into it if their columns are as many as their
 * rows. */
static int64_t choose_band(const struct sharing *s, const struct cpu *cpu, struct grid grid) {
    const int64_t sharers = cpu->cpus_per_l3 ? min64(cpu->cpus_per_l3, s->threads) : s->threads;
    const double rows = (double)s->problem->m * (double)grid.across / (double)grid.tasks;
    const double columns = (double)s->problem->n / (double)grid.across;
    const double band = fmin((double)sharers, sqrt((double)sharers * rows / columns));
    return even_block(grid.across, max64(1, (int64_t)(band + 1)), 1);
}

/* ---- Splitting k ---- */

enum {
    /* The accumulators of all the chunks in flight. See layout.c for the bound that this keeps. */
    MAX_SPLIT_BYTES = 2 * MIB,
    /* A split is worth a look only if that holds this many copies of the output. An estimate. */
    LEAST_SPLIT_COPIES = 16,
    /* A task adds at least this much of each chunk, for the hardware to prefetch. An estimate. */
    LEAST_ADDED_BYTES = KIB
};

/* Of adding a vector that another core wrote, and again of writing one that another has read.
 * Zen 5. */
static const double adding_cost = 16;

/* Of a further round on a team that is awake. An estimate. */
static double round_cost(int threads) { return (threads + 2.0) * NS_A_THREAD * FMAS_A_NANOSECOND; }

/* Gives each chunk of k a task, or a grid of them if chunks are few, where that is faster. */
static void consider_split(const struct sharing *s, struct grid *grid, struct gemm_plan *plan) {
    const struct gemm_problem *p = s->problem;
    const struct writer *writer = plan->overrides.writer;
    const int64_t chunks = div_up(p->k, plan->kc);
    if (chunks <= 1 || plan->overrides.runs_blocks || (writer && !writer->write_sums) ||
        p->m * p->n > MAX_SPLIT_BYTES / LEAST_SPLIT_COPIES / plan->base->bytes)
        return;
    const int64_t most = MAX_SPLIT_BYTES / split_stride(p, plan) - 1;
    const int64_t at_once = chunks <= most       ? chunks
                            : most <= s->threads ? even_block(chunks, most, 1)
                                                 : most / s->threads * s->threads;
    const struct grid each = best_grid(s, max64(1, s->threads / at_once), CELLS);
    const double adding = (double)(at_once * p->m * p->n) / plan->base->lanes * adding_cost;
    const int adders = (int)min64(threads_for_cost(adding, s->threads),
                                  div_up(split_stride(p, plan), LEAST_ADDED_BYTES));
    const double round_time =
        each.cost / (double)chunks * (double)div_up(at_once * each.tasks, s->threads) +
        round_cost(s->threads) + adding / s->threads + adding / adders +
        (adders > 1 ? round_cost(adders) : 0);
    const double rounds = (double)p->batch * (double)div_up(chunks, at_once);
    if (rounds * round_time - round_cost(s->threads) < time_of(s, *grid)) {
        *grid = each;
        plan->split_chunks = at_once;
        plan->adding_tasks = adders;
    }
}

/* ---- The team ---- */

/* A cost counts FMAs, but a thin product spends its time reading. */
static int choose_threads(const struct gemm_problem *p, const struct gemm_plan *plan, double cost,
                          int offered) {
    if (is_direct(plan))
        return threads_for_cost(
            cost * (1 + reading_cost / (double)p->m + reading_cost / (double)p->n), offered);
    if (threads_for_cost(cost, offered) == 1)
        return 1;
    return threads_for_cost(cost * (1 + reading_cost / (double)min64(p->m, p->n)), offered);
}

void mla_gemm_choose_tasks(const struct gemm_problem *p, const struct cpu *cpu, double item_cost,
                           int offered, struct gemm_plan *plan) {
    const int threads = choose_threads(p, plan, item_cost * (double)p->batch, offered);
    if (threads == 1)
        return;
    if (!has_no_blocks(plan)) {
        const struct sharing s = sharing_of(p, plan, item_cost, threads);
        struct grid grid = choose_grid(&s);
        consider_split(&s, &grid, plan);
        plan->row_tasks = grid.down;
        plan->column_tasks = grid.across;
        plan->runs = grid.in_runs ? grid.tasks : 0;
        if (p->batch == 1 && !plan->split_chunks && !plan->overrides.writer &&
            div_up(grid.tasks, threads) == 2 && cpu->cpus_per_l3 < threads)
            plan->sharers = cpu->cpus_per_l3;
        if (grid.tasks > grid.across && grid.across > 1)
            plan->band = choose_band(&s, cpu, grid);
    }
    if (plan->split_chunks || p->batch * plan->row_tasks * plan->column_tasks > 1)
        plan->scratch.threads = threads;
    const int64_t runs_of_items = div_up(p->batch, item_unit(plan));
    plan->item_tasks =
        tasks_for(item_cost * (double)p->batch / FMAS_A_NANOSECOND, threads, runs_of_items);
}
