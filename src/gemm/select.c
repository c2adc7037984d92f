/* Chooses how to run a product, from its sizes and strides and a description of the CPU.
 *
 * Costs are in the time of one vector FMA. They only have to rank the choices. */
#include "gemm/plan.h"
#include "gemm/small.h"

enum {
    /* The longest chunk under `reproducible`. The same on every CPU, since it decides the bits. */
    REPRODUCIBLE_KC = 512,
    /* Rows of B that are read side by side. Hardware prefetchers follow about this many. */
    STREAMED_KC = 32,
    /* The part of the smallest L1 that rows of A may take while B passes through. */
    L1_BYTES_FOR_A = 24 * KIB,
    /* With the panel and packed rows of A, this keeps a thread's scratch under 8 MiB. */
    MAX_SUMS_BYTES = 2 * MIB,
    MAX_KEPT_BYTES = 4 * MIB,
    MAX_ROWS = 1024,
    MAX_SPLIT_BYTES = 2 * MIB,
};

/* Of moving one vector's worth of elements: adjacent ones, by transposing, or one by one. */
static const double copy_cost = 3, transpose_cost = 7, element_cost = 1.5;

/* Waking a team and waiting for it takes 1 to 3 microseconds, and more for a large one. */
static const double team_cost = 16000, team_cost_a_thread = 1000;

static void transpose_problem(struct gemm_problem *p) {
    const int64_t m = p->m;
    p->m = p->n;
    p->n = m;
    const struct view a = p->view[A];
    p->view[A] = p->view[B];
    p->view[B] = a;
    for (int operand = 0; operand < OPERANDS; operand++)
        p->view[operand] = view_transposed(p->view[operand]);
    for (int axis = 0; axis < p->batch_rank; axis++) {
        const ptrdiff_t stride = p->batch_stride[axis][A];
        p->batch_stride[axis][A] = p->batch_stride[axis][B];
        p->batch_stride[axis][B] = stride;
    }
}

static bool tile_can_finish(const struct gemm_problem *p, int bytes) {
    const mulacc_activation activation = p->epilogue.activation;
    bool can =
        p->view[OUT].column == bytes &&
        (activation == MULACC_IDENTITY || (activation == MULACC_CLAMP && !p->view[ADDEND].data));
    for (int operand = C; operand <= ADDEND; operand++)
        can &=
            !p->view[operand].data || !p->view[operand].column || p->view[operand].column == bytes;
    return can;
}

/* The operands of a product or of its transpose. */
struct orientation {
    int64_t m, n, k;
    struct view a, b, out;
};

struct candidate {
    enum gemm_method method;
    double cost;
};

static double move_cost(struct view v, const struct gemm_kernel *kernel) {
    return v.column == kernel->bytes ? copy_cost
           : v.row == kernel->bytes  ? transpose_cost
                                     : element_cost * kernel->lanes;
}

static struct candidate best_method(const struct orientation *o, const struct gemm_kernel *kernel,
                                    bool reproducible) {
    const double m = (double)o->m, k = (double)o->k, per_lane = 1.0 / kernel->lanes;
    const double vectors = (double)((o->n + kernel->lanes - 1) & -kernel->lanes) * per_lane;
    const bool a_in_rows = o->a.column == kernel->bytes, b_in_rows = o->b.column == kernel->bytes;
    const double out =
        o->out.column == kernel->bytes ? 0 : m * vectors * (copy_cost + move_cost(o->out, kernel));

    /* A step takes at least the latency of an FMA, and a lone vector needs a load for each one. */
    const double step = vectors > 1 ? m * vectors : 1.15 * m;
    struct candidate best = {TILED, k * (step > 6 ? step : 6) + out};
    if (!b_in_rows || o->m > 2 * (int64_t)kernel->mr)
        best.cost += k * vectors * move_cost(o->b, kernel);
    else if (!reproducible && o->n * kernel->bytes >= 1024)
        best.method = STREAMED;
    if (!a_in_rows && o->m > MAX_TILE_ROWS)
        best.cost += m * k * per_lane * move_cost(o->a, kernel) * (1 + vectors / 16);

    if (!reproducible && o->b.row == kernel->bytes && o->m <= 64) {
        /* Summing the lanes takes about four operations for each output. */
        const double steps = (double)((o->k + kernel->lanes - 1) & -kernel->lanes) * per_lane;
        const double columns = (double)((o->n + DOT_COLUMNS - 1) & -DOT_COLUMNS);
        const double per_step = o->m <= kernel->dot_rows ? 1.2 : 1.6; /* B is then read again */
        const double cost = m * columns * (per_step * steps + 4) + out +
                            (a_in_rows ? 0 : m * steps * move_cost(o->a, kernel));
        if (cost < best.cost)
            best = (struct candidate){DOT, cost};
    }
    return best;
}

/* Chooses the method and the orientation, and returns the cost of one item of the batch. */
static double choose_method(struct gemm_problem *p, int threads, struct gemm_plan *plan) {
    const struct gemm_kernel *kernel = plan->kernel;
    const struct view *v = p->view;
    const double work = (double)p->m * (double)p->n * (double)(p->k + 4) / kernel->lanes;
    plan->method = TILED;
    if (p->packed_for || p->k == 0)
        return work;
    if (is_small(p->m, p->n, p->k, v[B].column == kernel->bytes) &&
        tile_can_finish(p, kernel->bytes) && (!p->reproducible || p->k <= REPRODUCIBLE_KC)) {
        if (threads == 1 || p->batch >= 4 * threads || !is_worth_sharing(p->m, p->n, p->k))
            plan->method = SMALL; /* with the same bits as TILED */
        return work + 100;
    }

    const struct orientation given = {p->m, p->n, p->k, v[A], v[B], v[OUT]};
    const struct orientation turned = {
        p->n, p->m, p->k, view_transposed(v[B]), view_transposed(v[A]), view_transposed(v[OUT])};
    struct candidate best = best_method(&given, kernel, p->reproducible);
    const struct candidate other = best_method(&turned, kernel, p->reproducible);
    if (other.cost < best.cost) {
        best = other;
        plan->swapped = true;
        transpose_problem(p);
    }
    plan->method = (int)best.method;
    return best.cost;
}

/* The size of equal blocks, a multiple of `unit` and at most about `most`, that cover `size`. */
static int64_t even_block(int64_t size, int64_t most, int64_t unit) {
    const int64_t block = size <= most ? size : div_up(size, div_up(size, most));
    return (block + unit - 1) & -unit;
}

/* Whether k rows, `stride` apart, can be read over and over without a copy: they are near enough
 * for the TLB and the cache, and do not crowd into a few of its sets. */
static bool is_compact(int64_t k, ptrdiff_t stride, int64_t l2_bytes) {
    return abs64(stride) <= l2_bytes / 4 / max64(k, 1) && (stride % 1024 != 0 || k <= 32);
}

/* Each chunk costs a trip of the sums through the cache, but a longer one leaves a panel room for
 * fewer columns. */
static int64_t choose_chunk(const struct gemm_problem *p, const struct gemm_plan *plan,
                            int64_t panel_bytes) {
    const struct gemm_kernel *kernel = plan->kernel;
    if (plan->method == STREAMED)
        return STREAMED_KC;
    int64_t most = REPRODUCIBLE_KC;
    if (plan->method == DOT) {
        most = L1_BYTES_FOR_A / kernel->bytes / min64(p->m, kernel->dot_rows);
    } else if (!p->reproducible) {
        most = max64(256, min64(L1_BYTES_FOR_A / MAX_TILE_ROWS, panel_bytes / 128) / kernel->bytes);
        most = min64(LONGEST_KC,
                     max64(most, panel_bytes / round_up(p->n * kernel->bytes, CACHE_LINE)));
    }
    return even_block(max64(p->k, 1), most, 16);
}

static void choose_blocks(const struct gemm_problem *p, int64_t l2_bytes, struct gemm_plan *plan) {
    const struct gemm_kernel *kernel = plan->kernel;
    const struct view a = p->view[A], b = p->view[B];
    const int64_t bytes = kernel->bytes, unit = column_unit(plan);
    /* The rest of L2 is for A, the sums and the next panel as it arrives. */
    int64_t panel_bytes = l2_bytes * 3 / 8;
    const int64_t kc = plan->kc = choose_chunk(p, plan, panel_bytes);

    if (plan->method == DOT) {
        plan->height = kernel->dot_rows;
        plan->pack_a = a.column != bytes;
        plan->staged = !is_plain(&p->epilogue, p->view) || p->view[OUT].column != bytes;
        if (p->m > plan->height)
            panel_bytes = 64 * KIB;
    } else {
        plan->height = tile_height(kernel, p->n);
        plan->pack_a =
            a.column != bytes && p->m > MAX_TILE_ROWS && !is_compact(kc, a.column, l2_bytes);
        plan->pack_b = !p->packed_for && plan->method == TILED && p->k > 0 &&
                       (b.column != bytes ||
                        (p->m > 2 * (int64_t)kernel->mr && !is_compact(kc, b.row, l2_bytes)));
        plan->staged = !tile_can_finish(p, kernel->bytes);
        if (p->m <= l2_bytes / 4 / (kc * bytes) && !plan->pack_a)
            panel_bytes = l2_bytes / 4; /* A stays in L2, so a narrow panel costs nothing more */
    }

    /* Transposing, on the way in or out, wants whole vectors of rows. */
    const bool transposes = plan->pack_a || p->view[OUT].column != bytes;
    plan->group = transposes ? 48 : plan->height;
    /* A group of rows of the output, fetched ahead, must not crowd L2 either. */
    const int64_t most_nc = min64(panel_bytes / kc, 96 * KIB / max64(plan->group, 6)) / bytes;
    plan->nc = even_block(p->n, max64(unit, most_nc & -unit), unit);

    const double footprint =
        ((double)p->m + (double)p->n) * (double)p->k + (double)p->m * (double)p->n;
    plan->prefetch = plan->method == TILED && footprint * (double)bytes > (double)l2_bytes;
    if (!plan->prefetch && !plan->pack_a && !plan->staged)
        plan->group = p->m;
}

/* Picks the grid with the least work in its largest task. Cutting rows repeats the packing of B,
 * and cutting columns repeats the reading of A. Returns that work as a share of the whole. */
static double choose_grid(const struct gemm_problem *p, int64_t tasks, struct gemm_plan *plan) {
    const int64_t unit = column_unit(plan);
    const int64_t tiles = div_up(p->m, plan->height), strips = div_up(p->n, unit);
    const double per_column = plan->pack_b ? move_cost(p->view[B], plan->kernel) + 2 : 2;
    const double per_row = plan->pack_a ? 3 * transpose_cost : 2;
    double best = 0;
    for (int64_t down = 1; down <= min64(tasks, tiles); down++) {
        const int64_t across = min64(tasks / down, strips);
        const double m = (double)min64(p->m, div_up(tiles, down) * plan->height);
        const double n = (double)min64(p->n, div_up(strips, across) * unit);
        const double work = (m + per_column) * (n + per_row);
        if (down == 1 || work < best) {
            best = work;
            plan->row_tasks = down;
            plan->column_tasks = across;
        }
    }
    return best / (((double)p->m + per_column) * ((double)p->n + per_row));
}

static void choose_tasks(const struct gemm_problem *p, double item_cost, int threads,
                         struct gemm_plan *plan) {
    const double cost = item_cost * (double)p->batch;
    if (threads == 1 || cost < team_cost + team_cost_a_thread * threads)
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
        if (chunks > 1 && p->m * p->n <= MAX_SPLIT_BYTES / 16 / plan->kernel->bytes) {
            const int64_t at_once = min64(chunks, MAX_SPLIT_BYTES / split_stride(p, plan) - 1);
            const double rounds = (double)div_up(chunks, at_once);
            const double adding = (double)(at_once * p->m * p->n) / plan->kernel->lanes * 8;
            const double round_time =
                item_cost / (double)chunks * (double)div_up(at_once, threads) + adding;
            const double split_time =
                (double)p->batch * rounds * (round_time + team_cost / 4) - team_cost / 4;
            if (split_time < grid_time)
                plan->split_chunks = at_once;
        }
    }
    if (plan->split_chunks || p->batch * plan->row_tasks * plan->column_tasks > 1)
        plan->scratch.threads = threads;
}

/* Blocks of rows bound the scratch, and let the A that every panel reads stay in L3. */
static void choose_rows(const struct gemm_problem *p, struct gemm_plan *plan) {
    const int64_t bytes = plan->kernel->bytes;
    const int64_t m =
        min64(p->m, div_up(div_up(p->m, plan->height), plan->row_tasks) * plan->height);
    const int64_t chunks = plan->split_chunks ? 1 : div_up(p->k, plan->kc);
    int64_t most = max64(MAX_ROWS, MAX_KEPT_BYTES / (plan->kc * bytes));
    if (chunks > 1)
        most = min64(most, MAX_SUMS_BYTES / (plan->nc * bytes + 2 * CACHE_LINE));
    if (plan->pack_a && p->n > plan->nc * plan->column_tasks) {
        const int64_t kept = MAX_KEPT_BYTES / chunks / (plan->kc * bytes + 2 * CACHE_LINE);
        plan->keep_a = kept >= min64(m, plan->nc);
        most = plan->keep_a ? min64(most, kept) : most;
    }
    plan->mc = m <= most ? m : round_up(div_up(m, div_up(m, most)), plan->height);
}

void mla_gemm_lay_out(const struct gemm_problem *p, struct gemm_plan *plan) {
    const struct gemm_kernel *kernel = plan->kernel;
    const int64_t bytes = kernel->bytes, group = min64(p->m, plan->group + plan->height);
    plan->panel_step = min64(kernel->nr, (p->n + kernel->lanes - 1) & -kernel->lanes) * bytes;
    plan->a_offset =
        plan->pack_b
            ? round_up(div_up(plan->nc, kernel->nr) * plan->kc * plan->panel_step, CACHE_LINE)
            : 0;

    /* Rows an odd number of cache lines apart fall into different sets of the cache. */
    plan->a_row = round_up(plan->kc * bytes, CACHE_LINE) | CACHE_LINE;
    plan->sums_row = round_up(plan->nc * bytes, CACHE_LINE) | CACHE_LINE;
    const int64_t chunks = plan->split_chunks ? 1 : div_up(p->k, plan->kc);
    plan->sums_offset = plan->a_offset + (plan->keep_a   ? chunks * plan->mc
                                          : plan->pack_a ? group
                                                         : 0) *
                                             plan->a_row;
    const int64_t sums_rows = chunks > 1 ? plan->mc : plan->staged ? group : 0;
    plan->scratch.thread_bytes = plan->sums_offset + sums_rows * plan->sums_row;
    plan->scratch.shared_bytes =
        plan->split_chunks ? (plan->split_chunks + 1) * split_stride(p, plan) : 0;
}

void mla_gemm_select(struct gemm_problem *p, const struct cpu *cpu, int threads,
                     struct gemm_plan *plan) {
    *plan = (struct gemm_plan){.row_tasks = 1, .column_tasks = 1, .scratch.threads = 1};
    plan->kernel = find_kernel(p->packed_for ? p->packed_for->features : cpu->features, p->type,
                               p->reproducible);
    const double cost = choose_method(p, threads, plan);
    if (plan->method == SMALL) {
        choose_tasks(p, cost, threads, plan);
        return;
    }
    choose_blocks(p, cpu->l2_bytes, plan);
    choose_tasks(p, cost, threads, plan);
    choose_rows(p, plan);
    mla_gemm_lay_out(p, plan);
}

const char *mla_gemm_method_name(const struct gemm_plan *plan) {
    static const char *const names[][2] = {[SMALL] = {"small", "small"},
                                           [TILED] = {"tiled", "tiled, split k"},
                                           [STREAMED] = {"streamed", "streamed, split k"},
                                           [DOT] = {"dot", "dot, split k"}};
    return names[plan->method][plan->split_chunks > 0];
}
