/* The one loop nest behind every product. It knows bytes and strides, and no type or ISA.
 *
 * For each panel of B, which stays in L2, the rows of A go by one tile high. So A is read where it
 * lies unless it is transposed, and a panel is packed once for all the rows. Until the last chunk
 * of k the sums live in scratch, which lets the output be C or the addend and be written once. */
#include <string.h>

#include "gemm/pack/feed.h"
#include "runtime/parallel.h"

static struct panel panel_at(const struct block *b, int64_t l, int64_t j) {
    return (struct panel){l, j, min64(b->plan->kc, b->steps.end - l),
                          min64(b->plan->nc, b->columns.end - j)};
}

/* After the last panel, n is 0 or less. */
static struct panel panel_after(const struct block *b, struct panel p) {
    return p.l + p.steps < b->steps.end ? panel_at(b, p.l + p.steps, p.j)
                                        : panel_at(b, b->steps.begin, p.j + p.n);
}

/* The last group takes in a remainder of less than a tile, so that its tiles can even out. */
static int64_t group_rows(const struct gemm_plan *plan, int64_t left) {
    return left < plan->group + plan->height ? left : plan->group;
}

static void add_to_twin(const struct block *b, int64_t i, int64_t j, int64_t m, int64_t n,
                        const char *sums) {
    const struct twin twin = b->problem->structure.twin[OUT];
    struct view out = view_at(b->view[OUT], i, j);
    out.data += twin.offset;
    struct microkernel_args args = {
        .m = m,
        .n = n,
        .partial = sums,
        .partial_row = b->plan->sums_row,
        .out = out.data,
        .out_row = out.row,
        .epilogue = {.alpha = b->epilogue->alpha * twin.sign, .terms = 1, .term = {{out, 1}}}};
    write_partial(b->plan->kernel, &args, b->plan->kernel->bytes);
}

/* Multiplies m rows of A, from row i, into the panel that the tile holds. */
static void run_group(const struct block *b, struct panel p, struct microkernel_args *args,
                      int64_t i, int64_t m, char *sums) {
    const struct gemm_plan *plan = b->plan;
    const bool last = p.l + p.steps == b->steps.end;
    mla_gemm_load_rows(b, p, i, m, args);
    if (UNLIKELY(b->triangle)) {
        mla_gemm_run_triangle(b, p, args, i, sums);
        return;
    }
    aim_output(b, p, args, last && !b->staged, i, p.j, sums);
    plan->multiply(args);
    if (last && b->staged)
        finish_block(b, (struct accumulators){i, p.j, m, p.n, sums, plan->sums_row});
    if (last && has_twin(b->problem, OUT))
        add_to_twin(b, i, p.j, m, p.n, sums);
}

static void run_panel(const struct block *b, struct panel p) {
    const struct gemm_plan *plan = b->plan;
    const struct range rows = b->triangle ? mla_gemm_rows_of_triangle(b, p) : b->rows;
    if (rows.begin >= rows.end)
        return;
    struct microkernel_args args;
    struct micropanels stored;
    mla_gemm_load_panel(b, p, &stored, &args);

    /* The next panel is fetched evenly over the last rows: any earlier and it would crowd L2. */
    const struct panel next = panel_after(b, p);
    struct prefetch_stream list[2 + MAX_GROUP_REGIONS];
    struct prefetch_stream *const for_group = list + 2, *const for_panel =
                                                            for_group - 1 - has_twin(b->problem, B);
    int64_t fetch_from = rows.end, lines_a_row = 0, lines_left = 0;
    if (plan->prefetch && next.n > 0) {
        list[1] = mla_gemm_lines_of_panel(b, next);
        fetch_from = max64(rows.begin, rows.end - 384);
        lines_left = list[1].budget;
        lines_a_row = div_up(lines_left, rows.end - fetch_from);
        list[1].budget = 0;
        list[0] = has_twin(b->problem, B) ? lines_of_twin(b, B, list[1]) : list[1];
    }

    const bool keeps_sums = b->steps.end - b->steps.begin > plan->kc;
    for (int64_t i = rows.begin, m; i < rows.end; i += m) {
        m = group_rows(plan, b->rows.end - i);
        args.streams = args.streams_end = for_group;
        if (i + m > fetch_from && lines_a_row) {
            const int64_t share = min64(lines_left, m * lines_a_row);
            list[0].budget += share;
            list[1].budget += share;
            lines_left -= share;
            args.streams = for_panel;
        }
        if (plan->prefetch && i + m < rows.end)
            args.streams_end =
                mla_gemm_list_group(b, p, i + m, group_rows(plan, b->rows.end - i - m), for_group);
        if (plan->prefetch)
            pace_prefetches(&args, plan->kernel, m, p.n, p.steps);
        const ptrdiff_t sums =
            plan->sums_offset + (keeps_sums ? i - b->rows.begin : 0) * plan->sums_row;
        run_group(b, p, &args, i, m, b->memory ? b->memory + sums : NULL);
    }
}

/* Share `part` of `parts`, cut at multiples of `unit`. */
static struct range share_of(int64_t size, int64_t unit, int64_t part, int64_t parts) {
    const int64_t units = div_up(size, unit), each = units / parts, extra = units % parts;
    const int64_t begin = part * each + min64(part, extra);
    return (struct range){begin * unit, min64(size, (begin + each + (part < extra)) * unit)};
}

/* The first row of a tile; for the tile after the last, m. The narrow method's tiles of one or two
 * rows sum in another order than taller ones. So tasks and blocks take whole tiles of the nearly
 * equal heights that cover all m rows, and no cut leaves a short tile that one thread would not. */
static int64_t first_row_of(const struct gemm_problem *p, const struct gemm_plan *plan,
                            int64_t tile) {
    const int64_t tiles = div_up(p->m, plan->height);
    return tile == tiles            ? p->m
           : plan->method == NARROW ? share_of(p->m, 1, tile, tiles).begin
                                    : tile * plan->height;
}

/* Where the block that starts at `begin` ends, if the task's rows are too many for one. */
static int64_t end_of_block(const struct block *b, int64_t begin) {
    const int64_t limit = begin + b->plan->mc;
    if (b->plan->method != NARROW)
        return limit;
    int64_t tile = 0;
    while (first_row_of(b->problem, b->plan, tile + 1) <= limit)
        tile++;
    const int64_t end = first_row_of(b->problem, b->plan, tile);
    return end > begin ? end : limit; /* only the kernels' checker has blocks shorter than a tile */
}

static void run_block(struct block *b) {
    for (const int64_t end = b->rows.end; b->rows.begin < end; b->rows.begin = b->rows.end) {
        b->rows.end = end - b->rows.begin <= b->plan->mc ? end : end_of_block(b, b->rows.begin);
        for (struct panel p = panel_at(b, b->steps.begin, b->columns.begin); p.n > 0;
             p = panel_after(b, p))
            run_panel(b, p);
    }
}

/* Item `item` of the batch, whole. */
static void start_block(struct block *b, const struct gemm_problem *p, const struct gemm_plan *plan,
                        int64_t item) {
    b->plan = plan;
    b->problem = p;
    b->epilogue = &p->epilogue;
    b->rows = (struct range){0, p->m};
    b->columns = (struct range){0, p->n};
    b->steps = (struct range){0, p->k};
    b->staged = plan->staged;
    b->triangle = p->structure.triangle;
    memcpy(b->view, p->view, OPERANDS * sizeof b->view[0]);
    if (p->views == VIEWS)
        memcpy(b->view + OPERANDS, p->view + OPERANDS, (VIEWS - OPERANDS) * sizeof b->view[0]);
    for (int axis = 0; item; item /= p->batch_size[axis++])
        for (int operand = 0; operand < p->views; operand++)
            if (b->view[operand].data)
                b->view[operand].data +=
                    item % p->batch_size[axis] * p->batch_stride[axis][operand];
}

struct job {
    const struct gemm_problem *problem;
    const struct gemm_plan *plan;
    int64_t tasks;
    int64_t item, first_chunk; /* of a split */
};

static void grid_task(const void *argument, int64_t task, void *memory) {
    const struct job *job = argument;
    const struct gemm_problem *p = job->problem;
    const struct gemm_plan *plan = job->plan;
    const int64_t grid = plan->row_tasks * plan->column_tasks;
    struct block b;
    start_block(&b, p, plan, grid == 1 ? task : task / grid);
    b.memory = memory;
    if (grid > 1 && b.triangle) {
        b.columns = mla_gemm_share_of_triangle(&b, task % grid);
    } else if (grid > 1) {
        const struct range tiles =
            share_of(div_up(p->m, plan->height), 1, task % grid % plan->row_tasks, plan->row_tasks);
        b.rows =
            (struct range){first_row_of(p, plan, tiles.begin), first_row_of(p, plan, tiles.end)};
        b.columns =
            share_of(p->n, column_unit(plan), task % grid / plan->row_tasks, plan->column_tasks);
    }
    run_block(&b);
}

/* One claim from the counter costs as much as a small product, so a task takes many of them. */
static void small_task(const void *argument, int64_t task, void *memory) {
    (void)memory;
    const struct job *job = argument;
    const struct gemm_problem *p = job->problem;
    const struct range items = share_of(p->batch, 1, task, job->tasks);
    for (int64_t item = items.begin; item < items.end; item++) {
        struct block b;
        start_block(&b, p, job->plan, item);
        struct microkernel_args args;
        set_operands(&args, job->plan->kernel, p->m, p->n, p->k, b.view[A], b.view[B]);
        set_tile_epilogue(&args, b.epilogue, b.view, 0, 0);
        run_small(job->plan->kernel, &args, b.view[B].column, p->reproducible);
    }
}

/* The shared scratch holds the running total and then each chunk's sums, all dense m by n. */
static void chunk_task(const void *argument, int64_t task, void *memory) {
    static const struct epilogue plain = {.alpha = 1};
    const struct job *job = argument;
    const struct gemm_problem *p = job->problem;
    const struct gemm_plan *plan = job->plan;
    const int64_t chunk = job->first_chunk + task, bytes = plan->kernel->bytes;
    struct block b;
    start_block(&b, p, plan, job->item);
    b.memory = memory;
    b.steps = (struct range){chunk * plan->kc, min64(p->k, (chunk + 1) * plan->kc)};
    b.epilogue = &plain;
    b.staged = false;
    b.triangle = WHOLE;
    memset(&b.view[OUT], 0, (OPERANDS - OUT) * sizeof b.view[0]);
    char *sums = plan->scratch.shared + (task + (job->first_chunk > 0)) * split_stride(p, plan);
    b.view[OUT] = (struct view){sums, p->n * bytes, bytes};
    run_block(&b);
}

static void run_split(struct job *job) {
    const struct gemm_problem *p = job->problem;
    const struct gemm_plan *plan = job->plan;
    const int64_t chunks = div_up(p->k, plan->kc), row = p->n * plan->kernel->bytes;
    const ptrdiff_t stride = split_stride(p, plan);
    char *total = plan->scratch.shared;
    for (job->first_chunk = 0; job->first_chunk < chunks; job->first_chunk += plan->split_chunks) {
        const int64_t count = min64(plan->split_chunks, chunks - job->first_chunk);
        mla_parallel(&plan->scratch, count, chunk_task, job);
        plan->add(total, p->m * row, total + stride, stride, count - (job->first_chunk == 0));
    }
    struct block b;
    start_block(&b, p, plan, job->item);
    if (b.triangle)
        mla_gemm_finish_triangle(&b, b.rows, b.columns, total, row);
    else
        finish_block(&b, (struct accumulators){0, 0, p->m, p->n, total, row});
}

void mla_gemm_run(const struct gemm_problem *problem, const struct gemm_plan *plan) {
    struct job job = {problem, plan, problem->batch * plan->row_tasks * plan->column_tasks, 0, 0};
    if (plan->split_chunks) {
        for (; job.item < problem->batch; job.item++)
            run_split(&job);
    } else if (plan->method == SMALL) {
        job.tasks = min64(problem->batch, 8 * (int64_t)plan->scratch.threads);
        mla_parallel(&plan->scratch, job.tasks, small_task, &job);
    } else {
        mla_parallel(&plan->scratch, job.tasks, grid_task, &job);
    }
}
