/* Multiplying and solving with a triangular matrix.
 *
 * Halving the triangle turns most of the work into plain products. What is left are small triangles
 * T, each against many right-hand sides. Those are laid along the rows of a block X, so that the
 * GEMM microkernel computes T X; if they lie the other way in memory, the block is a transposed
 * copy. */
#include <float.h>
#include <math.h>

#include "linalg/linalg.h"

/* A triangle of this size fits in L2 beside a block, and a micro-panel of the block in L1. */
enum { LEAF = PARTS == 2 ? 96 : 192, BLOCK_BYTES = 64 * KIB };

/* These are estimates. A task has at most MOST_SIDES right-hand sides. To size its team, a leaf's
 * multiplications are counted as memory traffic, with some more for packing each element. */
enum { MOST_SIDES = 256, STEPS_PER_ELEMENT_MOVED = 20, EXTRA_STEPS = 16 };

/* Up to this many contiguous right-hand sides do not repay packing T. This too is an estimate. */
enum { FEW_SIDES = 3 };

struct leaf {
    const struct linalg *la;
    const struct gemm_kernel *gemm;
    bool solve, upper, unit;
    real alpha;                 /* of a multiplication */
    int64_t size, sides, width; /* `width` sides make a task */
    const char *t;              /* dense, with zeros on its other side */
    ptrdiff_t t_row, copy_row;
    struct view x;
    const struct matrix *triangle; /* T, as the caller stores it */
};

static ptrdiff_t micropanel_size(const struct leaf *leaf) {
    return leaf->size * leaf->gemm->nr * SCALAR_BYTES;
}

static ptrdiff_t panel_bytes(const struct leaf *leaf) {
    return round_up(div_up(leaf->width * PARTS, leaf->gemm->nr) * micropanel_size(leaf),
                    CACHE_LINE);
}

/* The microkernel's arguments for m rows from i on, and the columns `steps` of T. */
static struct microkernel_args args_for(const struct leaf *leaf, int64_t i, int64_t m,
                                        struct range steps, int64_t n, const char *panel,
                                        struct view x) {
    const ptrdiff_t step = (ptrdiff_t)leaf->gemm->nr * (ptrdiff_t)sizeof(real);
    return (struct microkernel_args){.m = m,
                                     .n = n * PARTS,
                                     .steps = (steps.end - steps.begin) * PARTS,
                                     .a = leaf->t + i * leaf->t_row + steps.begin * SCALAR_BYTES,
                                     .a_row = leaf->t_row,
                                     .a_step = sizeof(real),
                                     .b = panel + steps.begin * PARTS * step,
                                     .b_step = step,
                                     .b_micropanel = micropanel_size(leaf),
                                     .out = x.data + i * x.row,
                                     .out_row = x.row,
                                     .epilogue.alpha = leaf->alpha,
                                     .epilogue.plain = leaf->alpha == 1};
}

/* A tile on the diagonal also multiplies the zeros on T's other side, and so turns an infinity or a
 * NaN into NaN in rows that do not depend on it. Every row of a column enters the product with T's
 * longest row, so that one result shows which columns to do again, from their copies in the panel.
 */
static void redo_spoiled_columns(const struct leaf *leaf, int64_t n, const char *panel,
                                 struct view x) {
    const struct linalg *la = leaf->la;
    const scalar *longest = (const scalar *)(x.data + (leaf->upper ? 0 : leaf->size - 1) * x.row);
    if (LIKELY(isfinite(leaf->la->kernel->sum_of_sizes(n, longest))))
        return;
    const int64_t width = leaf->gemm->nr / PARTS;
    for (int64_t j = 0; j < n; j++) {
        if (isfinite(size_of(longest[j])))
            continue;
        const struct vector column = {(scalar *)x.data + j, x.row / SCALAR_BYTES};
        const struct vector copy = {
            (scalar *)(panel + j / width * micropanel_size(leaf)) + j % width, leaf->gemm->nr};
        PER_TYPE(copy)(la, leaf->size, copy, column);
        PER_TYPE(rescale)(la, leaf->size, leaf->alpha, column);
        PER_TYPE(triangular_vector)(la, false, leaf->triangle, column);
    }
}

static void multiply_block(const struct leaf *leaf, int64_t n, const char *panel, struct view x) {
    for (int64_t i = 0, m; i < leaf->size; i += m) {
        m = min64(leaf->gemm->mr, leaf->size - i);
        struct microkernel_args args = args_for(
            leaf, i, m, leaf->upper ? (struct range){i, leaf->size} : (struct range){0, i + m}, n,
            panel, x);
        leaf->gemm->multiply(&args);
    }
    redo_spoiled_columns(leaf, n, panel, x);
}

/* The short block of rows comes last, so that an unknown's bits do not depend on how many follow.
 */
static void solve_block(const struct leaf *leaf, int64_t n, char *panel, struct view x) {
    const ptrdiff_t way = leaf->upper ? -1 : 1,
                    panel_row = (ptrdiff_t)leaf->gemm->nr * SCALAR_BYTES;
    for (int64_t done = 0, m; done < leaf->size; done += m) {
        m = min64(SUBSTITUTION_ROWS, leaf->size - done);
        const int64_t i = leaf->upper ? leaf->size - done - m : done,
                      first = leaf->upper ? i + m - 1 : i;
        if (done) {
            struct microkernel_args args = args_for(
                leaf, i, m, leaf->upper ? (struct range){i + m, leaf->size} : (struct range){0, i},
                n, panel, x);
            args.epilogue.plain = false;
            args.epilogue.alpha = -1;
            /* The subtraction rounds as in this type's GEMM. */
            args.epilogue.terms = PARTS == 1 ? STARTS_FROM_TERM : 1;
            args.epilogue.term[0] =
                (struct term){{args.out, x.row, sizeof(real)}, PARTS == 1 ? -1 : 1};
            leaf->gemm->multiply(&args);
        }
        leaf->la->kernel->substitute(&(struct substitution){
            (int)m, n, leaf->t + first * (leaf->t_row + SCALAR_BYTES), way * leaf->t_row,
            way * SCALAR_BYTES, leaf->unit, x.data + first * x.row, panel + first * panel_row,
            way * x.row, way * panel_row, micropanel_size(leaf)});
    }
}

/* Copies a block whose columns are contiguous into one whose rows are. */
static void transpose(const struct leaf *leaf, struct view source, int64_t rows, int64_t columns,
                      struct view to) {
    if (PARTS == 2)
        leaf->gemm->pack_complex(&source, rows, columns,
                                 &(struct destination){to.data, .row = to.row});
    else
        leaf->la->kernel->transpose(source.data, source.column, columns, rows, to.data, to.row);
}

static void leaf_task(const void *data, int64_t task, void *memory) {
    const struct leaf *leaf = data;
    const int64_t n = min64(leaf->width, leaf->sides - task * leaf->width);
    const struct view given = view_at(leaf->x, 0, task * leaf->width);
    const bool copies = given.column != SCALAR_BYTES;
    const struct view x =
        copies ? (struct view){(char *)memory + panel_bytes(leaf), leaf->copy_row, SCALAR_BYTES}
               : given;
    if (leaf->solve) {
        if (copies)
            transpose(leaf, given, leaf->size, n, x);
        solve_block(leaf, n, memory, x);
    } else {
        const struct destination panel = {memory,
                                          (ptrdiff_t)leaf->gemm->nr * (ptrdiff_t)sizeof(real),
                                          micropanel_size(leaf), .expand = 1};
        mla_pack_block(leaf->gemm, PARTS == 2, given, (struct operand_form){0},
                       (struct range){0, leaf->size}, (struct range){0, n}, panel);
        multiply_block(leaf, n, memory, x);
    }
    if (copies)
        transpose(leaf, view_transposed(x), n, leaf->size, view_transposed(given));
}

/* The triangle that multiplies one side: a column of B, or with `right` a row. */
static struct matrix for_one_side(bool right, const struct matrix *a) {
    struct matrix applied = *a;
    applied.transpose ^= right;
    return applied;
}

static void side_by_side(const struct linalg *la, bool solve, bool right, const struct matrix *a,
                         const struct matrix *b) {
    const struct matrix triangle = for_one_side(right, a);
    for (int64_t j = 0; j < (right ? b->rows : b->columns); j++) {
        const struct vector side = {b->data + (right ? j : j * b->lda), right ? b->lda : 1};
        PER_TYPE(triangular_vector)(la, solve, &triangle, side);
    }
}

/* The kernel multiplies by the reciprocal of a complex pivot, which must neither overflow nor lose
 * digits to underflow. It also divides 0 by a zero pivot, which the reference leaves as 0. */
static bool kernel_can_divide(const struct matrix *a) {
    const real least = REAL_BITS == 64 ? 4 * DBL_MIN : 4 * FLT_MIN;
    bool can = true;
    for (int64_t i = 0; i < a->rows; i++) {
        const real size = size_of(a->data[i * a->lda + i]);
        can &= PARTS == 2 ? size >= least && size <= 1 / least : size > 0;
    }
    return can;
}

static void run_leaf(const struct linalg *la, bool solve, bool right, real alpha,
                     const struct matrix *a, const struct matrix *b) {
    if (solve && !a->unit && UNLIKELY(!kernel_can_divide(a))) {
        side_by_side(la, solve, right, a, b);
        return;
    }
    const struct matrix triangle = for_one_side(right, a);
    const int64_t size = a->rows, sides = right ? b->rows : b->columns;
    struct leaf leaf = {la,
                        la->gemm,
                        solve,
                        (a->upper != a->transpose) != right,
                        a->unit,
                        alpha,
                        size,
                        sides,
                        .t_row = odd_lines(size * SCALAR_BYTES + CACHE_LINE),
                        .x = right ? view_transposed(view_for(b)) : view_for(b),
                        .triangle = &triangle};
    const int64_t unit = leaf.gemm->nr / PARTS;
    struct scratch team = team_for_bytes(la, (size + EXTRA_STEPS) * size * sides * PARTS *
                                                 SCALAR_BYTES / STEPS_PER_ELEMENT_MOVED);
    const int64_t most =
        max64(unit, min64(MOST_SIDES, BLOCK_BYTES / (size * PARTS * SCALAR_BYTES)));
    leaf.width = round_up(div_up(sides, round_up(div_up(sides, most), team.threads)), unit);
    leaf.copy_row = odd_lines(leaf.width * SCALAR_BYTES);
    team.shared_bytes = size * leaf.t_row;
    team.thread_bytes = panel_bytes(&leaf) + size * leaf.copy_row;
    mla_linalg_acquire(la, &team);

    const struct operand_form form = {TRIANGULAR, leaf.upper, PARTS == 2 && a->conjugate, a->unit};
    mla_pack_block(leaf.gemm, PARTS == 2, right ? view_transposed(view_for(a)) : view_for(a), form,
                   (struct range){0, size}, (struct range){0, size},
                   (struct destination){team.shared, .row = leaf.t_row});
    for (int64_t i = 0; PARTS == 2 && solve && !a->unit && i < size; i++) {
        scalar *diagonal = (scalar *)(team.shared + i * leaf.t_row) + i;
        *diagonal = 1 / *diagonal;
    }
    leaf.t = team.shared;
    mla_parallel(&team, div_up(sides, leaf.width), leaf_task, &leaf);
    mla_linalg_release(&team);
}

/* NOLINTNEXTLINE(misc-no-recursion): each level halves the size */
static void by_halves(const struct linalg *la, bool solve, bool right, real alpha,
                      const struct matrix *a, const struct matrix *b) {
    const int64_t n = a->rows, half = first_half(n);
    if (n <= LEAF) {
        run_leaf(la, solve, right, alpha, a, b);
        return;
    }
    const struct matrix corner[] = {block_of(a, 0, 0, half, half),
                                    block_of(a, half, half, n - half, n - half)};
    const struct matrix rest =
        a->upper ? block_of(a, 0, half, half, n - half) : block_of(a, half, 0, n - half, half);
    const struct matrix part[] = {right ? block_of(b, 0, 0, b->rows, half)
                                        : block_of(b, 0, 0, half, b->columns),
                                  right ? block_of(b, 0, half, b->rows, n - half)
                                        : block_of(b, half, 0, n - half, b->columns)};
    const int source = (a->upper != a->transpose) != right, first = solve ? source : !source;
    by_halves(la, solve, right, alpha, &corner[first], &part[first]);
    PER_TYPE(multiply)
    (la, &(struct product){solve ? -1 : alpha, 1, right ? part[source] : rest,
                           right ? rest : part[source], part[!source], .count = 1});
    by_halves(la, solve, right, alpha, &corner[!first], &part[!first]);
}

void PER_TYPE(triangular)(const struct linalg *la, bool solve, bool right, scalar alpha,
                          const struct matrix *a, const struct matrix *b) {
    if (!b->rows || !b->columns)
        return;
    const int64_t sides = right ? b->rows : b->columns;
    const bool as_vectors = sides == 1 || (sides <= FEW_SIDES && !right);
    const bool scales_first = solve || as_vectors || alpha == 0 || imaginary_part(alpha) != 0;
    for (int64_t j = 0; scales_first && alpha != 1 && j < b->columns; j++)
        PER_TYPE(rescale)(la, b->rows, alpha, (struct vector){b->data + j * b->lda, 1});
    if (alpha == 0)
        return;
    if (as_vectors)
        side_by_side(la, solve, right, a, b);
    else
        by_halves(la, solve, right, scales_first ? 1 : real_part(alpha), a, b);
}
