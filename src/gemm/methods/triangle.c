/* Computing one triangle of the output. Tiles on the diagonal go through scratch, and only their
 * elements within the triangle are written. */
#include <math.h>

#include "gemm/pack/feed.h"

/* The columns of row i, in reals. */
static struct range columns_of(const struct gemm_problem *p, int64_t i) {
    const int shift = p->structure.is_complex;
    return p->structure.triangle == LOWER ? (struct range){0, (i + 1) << shift}
                                          : (struct range){i << shift, p->n};
}

/* Such a product's rows are contiguous, and its only term is the output itself. */
void mla_gemm_finish_triangle(const struct block *b, struct range rows, struct range columns,
                              const char *sums, ptrdiff_t sums_row) {
    for (int64_t i = rows.begin, m; i < rows.end; i += m, sums += m * sums_row) {
        struct range own[MAX_TILE_ROWS];
        m = b->problem->mixed_epilogue ? 1 : min64(MAX_TILE_ROWS, rows.end - i);
        for (int64_t r = 0; r < m; r++) {
            const struct range all = columns_of(b->problem, i + r);
            own[r] = (struct range){max64(0, all.begin - columns.begin),
                                    min64(all.end, columns.end) - columns.begin};
        }
        if (!b->problem->mixed_epilogue)
            b->plan->kernel->epilogue->ragged(b->epilogue, view_at(b->view[OUT], i, columns.begin),
                                              m, own, sums, sums_row);
        else if (own->begin < own->end)
            finish_block(
                b, (struct accumulators){i, columns.begin + own->begin, 1, own->end - own->begin,
                                         sums + own->begin * b->plan->kernel->bytes, sums_row});
    }
}

/* Some of the panel's columns, counted from its start, for the rows that `tile` has from row i. */
static void run_columns(const struct block *b, struct panel p, struct microkernel_args *args,
                        int64_t i, struct range columns, bool crossed, char *sums) {
    const struct gemm_kernel *kernel = b->plan->kernel;
    const bool last = p.l + p.steps == b->steps.end, direct = !crossed && !b->staged;
    const char *const panel = args->b;
    for (int64_t j = columns.begin; j < columns.end; j += args->n) {
        const int64_t within = j % kernel->nr;
        args->n = within ? min64(kernel->nr - within, columns.end - j) : columns.end - j;
        args->b = panel + j / kernel->nr * args->b_micropanel + within * kernel->bytes;
        aim_output(b, p, args, last && direct, i, p.j + j, sums + j * kernel->bytes);
        b->plan->multiply(args);
    }
    args->b = panel;
    if (last && !direct && columns.begin < columns.end)
        mla_gemm_finish_triangle(b, (struct range){i, i + args->m},
                                 (struct range){p.j + columns.begin, p.j + columns.end},
                                 sums + columns.begin * kernel->bytes, b->plan->sums_row);
}

static int64_t clamped(struct panel p, int64_t column, int64_t unit) {
    return column - p.j >= p.n ? p.n : max64(0, column - p.j) / unit * unit;
}

void mla_gemm_run_triangle(const struct block *b, struct panel p, struct microkernel_args *args,
                           int64_t i, char *sums) {
    const struct gemm_kernel *kernel = b->plan->kernel;
    for (const int64_t end = i + args->m; i < end; i += args->m) {
        const struct range top = columns_of(b->problem, i),
                           bottom = columns_of(b->problem, end - 1);
        const bool inside = top.end >= p.j + p.n && bottom.begin <= p.j;
        args->m = inside ? end - i : div_up(end - i, div_up(end - i, b->plan->height));
        const struct range low = columns_of(b->problem, i + args->m - 1);
        struct range whole = {0, p.n}, crossed;
        if (b->triangle == LOWER) {
            whole.end = clamped(p, top.end, kernel->nr);
            crossed =
                (struct range){whole.end, clamped(p, low.end + kernel->lanes - 1, kernel->lanes)};
        } else {
            whole.begin = clamped(p, low.begin + kernel->nr - 1, kernel->nr);
            crossed = (struct range){clamped(p, top.begin, kernel->lanes), whole.begin};
        }
        run_columns(b, p, args, i, whole, false, sums);
        run_columns(b, p, args, i, crossed, true, sums);
        args->a += args->m * args->a_row;
        sums += args->m * b->plan->sums_row;
    }
}

/* Whole groups, as the other panels have them. */
struct range mla_gemm_rows_of_triangle(const struct block *b, struct panel p) {
    const int shift = b->problem->structure.is_complex;
    struct range rows = b->rows;
    if (b->triangle == UPPER) {
        rows.end = min64(rows.end, (p.j + p.n) >> shift);
    } else if (p.j >> shift >= rows.end) {
        rows.begin = rows.end;
    } else {
        const int64_t first = min64(p.j >> shift, rows.end - b->plan->height);
        rows.begin += max64(0, first - rows.begin) / b->plan->group * b->plan->group;
    }
    return rows;
}

static int64_t boundary(const struct block *b, int64_t part) {
    const int64_t parts = b->plan->column_tasks, n = b->problem->n, unit = b->plan->kernel->nr;
    const double share = sqrt((double)(b->triangle == UPPER ? part : parts - part) / (double)parts);
    const double column = (double)n * (b->triangle == UPPER ? share : 1 - share);
    return part == parts ? n : min64(n, llround(column / (double)unit) * unit);
}

struct range mla_gemm_share_of_triangle(const struct block *b, int64_t part) {
    return (struct range){boundary(b, part), boundary(b, part + 1)};
}
