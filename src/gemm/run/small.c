/* Runs the small products that one call of the tiles does not suit, in scratch on the stack. */
#include "gemm/run/small.h"

#include "gemm/plan/cost.h"

enum { PANEL_BYTES = SMALL_SIZE * MAX_NR_BYTES, SUMS_BYTES = 16 * KIB };

/* An axis of size 1 is contiguous, whatever stride the caller gave. Returns B's between columns. */
INLINE ptrdiff_t tidy(struct microkernel_args *t, int64_t bytes, ptrdiff_t b_column) {
    if (t->m == 1)
        t->a_row = t->out_row = bytes;
    if (t->steps == 1)
        t->a_step = t->b_step = bytes;
    return t->n == 1 ? bytes : b_column;
}

INLINE struct orientation orientation_of(const struct microkernel_args *t, int64_t bytes,
                                         ptrdiff_t b_column) {
    return (struct orientation){t->m,
                                t->n,
                                t->steps,
                                {(char *)t->a, t->a_row, t->a_step},
                                {(char *)t->b, t->b_step, b_column},
                                {t->out, t->out_row, bytes}};
}

/* Whether what must be packed fits the panel, and no chain of FMAs is too long. */
INLINE bool fits(const struct orientation *o, const struct gemm_kernel *kernel, bool dots) {
    const int64_t row = round_up(o->k * kernel->bytes, CACHE_LINE);
    if (dots)
        return o->a.column == kernel->bytes || o->m * row <= PANEL_BYTES;
    return o->b.column == kernel->bytes ? o->k <= LONGEST_KC : row * kernel->lanes <= PANEL_BYTES;
}

INLINE bool choose(const struct gemm_kernel *kernel, struct orientation *o, bool ordered,
                   struct way *way) {
    const bool shared = is_worth_sharing(o->m, o->n, o->k);
    *way = best_way(o, kernel, ordered || shared);
    if (way->transposed)
        *o = transposed_product(*o);
    return fits(o, kernel, way->dots);
}

/* Moves the output and the terms of `tile` on by i rows and j columns. */
INLINE void move_output(struct microkernel_args *args, int64_t i, int64_t j, int64_t bytes) {
    args->out += i * args->out_row + j * bytes;
    for (int term = 0; term < abs64(args->epilogue.terms); term++)
        args->epilogue.term[term].view = view_at(args->epilogue.term[term].view, i, j);
}

/* A column that is contiguous in the output and in every term is as good as a row. */
INLINE bool transpose_output(struct microkernel_args *args, int64_t bytes) {
    bool can = args->n == 1 && args->out_row == bytes;
    for (int term = 0; can && term < abs64(args->epilogue.terms); term++)
        can = args->m == 1 || args->epilogue.term[term].view.row == bytes ||
              !args->epilogue.term[term].view.row;
    for (int term = 0; can && args->m > 1 && term < abs64(args->epilogue.terms); term++)
        args->epilogue.term[term].view = view_transposed(args->epilogue.term[term].view);
    return can;
}

/* Points the tile at n columns of B from j on, after packing them if they are not contiguous. */
INLINE void load_columns(const struct gemm_kernel *kernel, const struct orientation *o, bool dots,
                         int64_t j, int64_t n, char *panel, struct microkernel_args *args) {
    const struct view b = view_at(o->b, 0, j);
    args->n = n;
    args->b = b.data;
    args->b_step = b.row;
    args->b_micropanel = dots ? b.column : kernel->nr * (ptrdiff_t)kernel->bytes;
    if (dots || b.column == kernel->bytes)
        return;
    args->b = panel;
    args->b_step = min64(kernel->nr, (n + kernel->lanes - 1) & -kernel->lanes) * kernel->bytes;
    args->b_micropanel = o->k * args->b_step;
    kernel->pack_b(&b, o->k, n, panel, args->b_step, args->b_micropanel);
}

/* As many columns as the panel holds. */
INLINE int64_t columns_together(const struct gemm_kernel *kernel, const struct orientation *o,
                                bool dots) {
    const int64_t column = o->k * kernel->bytes;
    if (dots || o->b.column == kernel->bytes || (o->n + kernel->nr) * column <= PANEL_BYTES / 2)
        return o->n;
    const int64_t most = (uint32_t)PANEL_BYTES / (uint32_t)column;
    return most < kernel->nr ? most & -kernel->lanes : max64(kernel->nr, most / 2 & -kernel->nr);
}

/* For sums that the kernel cannot end itself. `tile` has the epilogue. */
static void run_staged(const struct gemm_kernel *kernel, const struct orientation *o, bool dots,
                       bool transposed, char *panel, struct microkernel_args *args) {
    _Alignas(CACHE_LINE) char sums[SUMS_BYTES];
    const int64_t bytes = kernel->bytes, tall = min64(o->m, 32);
    const int64_t wide = min64(columns_together(kernel, o, dots), o->m <= 4 ? 512 : 64);
    struct microkernel_args part;
    set_operands(&part, kernel, 0, 0, o->k, o->a, o->b);
    part.epilogue.plain = true;
    part.out = sums;
    args->partial = sums;
    for (int64_t j = 0; j < o->n; j += wide) {
        load_columns(kernel, o, dots, j, min64(wide, o->n - j), panel, &part);
        part.out_row = part.n * bytes;
        for (int64_t i = 0; i < o->m; i += tall) {
            part.m = min64(tall, o->m - i);
            part.a = view_at(o->a, i, 0).data;
            (dots ? kernel->inner_products : kernel->multiply)(&part);
            args->m = transposed ? part.n : part.m;
            args->n = transposed ? part.m : part.n;
            args->partial_row = transposed ? bytes : part.out_row;
            move_output(args, transposed ? j : i, transposed ? i : j, bytes);
            write_partial(kernel, args, transposed ? part.out_row : bytes);
            move_output(args, transposed ? -j : -i, transposed ? -i : -j, bytes);
        }
    }
    args->partial = NULL;
}

static __attribute__((noinline)) bool run_best_way(const struct gemm_kernel *kernel,
                                                   struct microkernel_args *args,
                                                   ptrdiff_t b_column, bool ordered) {
    _Alignas(CACHE_LINE) char panel[PANEL_BYTES];
    const int64_t bytes = kernel->bytes;
    struct orientation o = orientation_of(args, bytes, b_column);
    struct way way;
    if (!choose(kernel, &o, ordered, &way))
        return false;
    if (way.dots && o.a.column != bytes) {
        const struct view rows = {panel, round_up(o.k * bytes, CACHE_LINE), bytes};
        kernel->pack_a(&o.a, o.m, o.k, panel, rows.row);
        o.a = rows;
    }
    const bool transposed = way.transposed && !transpose_output(args, bytes);
    if (transposed || (way.dots && !args->epilogue.plain)) {
        if (args->epilogue.terms == STARTS_FROM_TERM) { /* which then comes last */
            args->epilogue.terms = 1;
            args->epilogue.term[0].factor *= args->epilogue.alpha;
        }
        run_staged(kernel, &o, way.dots, transposed, panel, args);
        return true;
    }
    set_operands(args, kernel, o.m, o.n, o.k, o.a, o.b);
    const int64_t wide = columns_together(kernel, &o, way.dots);
    for (int64_t j = 0;; j += wide, move_output(args, 0, wide, bytes)) {
        load_columns(kernel, &o, way.dots, j, min64(wide, o.n - j), panel, args);
        (way.dots ? kernel->inner_products : kernel->multiply)(args);
        if (j + wide >= o.n)
            return true;
    }
}

/* ---- Products so brief that comparing the ways would take a third of their time ---- */

enum { FEW_DOTS = 32, SHORT_MICROPANEL = 16 };

INLINE bool is_few_dots(const struct gemm_kernel *kernel, const struct microkernel_args *t,
                        bool ordered) {
    return !ordered && t->m * t->n <= FEW_DOTS && t->steps > 2 * (int64_t)SHORT_MICROPANEL &&
           t->a_step == kernel->bytes && t->b_step == kernel->bytes && t->m <= t->n + 2 &&
           t->epilogue.terms != STARTS_FROM_TERM;
}

INLINE bool is_one_short_micropanel(const struct gemm_kernel *kernel,
                                    const struct microkernel_args *t) {
    return t->steps <= SHORT_MICROPANEL && t->n <= kernel->nr && t->m <= 16 && t->n > 1 &&
           4 * t->m > t->n;
}

static void run_few_dots(const struct gemm_kernel *kernel, struct microkernel_args *t,
                         ptrdiff_t b_column) {
    t->b_micropanel = b_column;
    if (t->epilogue.plain) {
        kernel->inner_products(t);
        return;
    }
    _Alignas(CACHE_LINE) char sums[FEW_DOTS * sizeof(double)];
    char *const out = t->out;
    const ptrdiff_t out_row = t->out_row;
    t->out = sums;
    t->partial_row = t->out_row = t->n * kernel->bytes;
    kernel->inner_products(t);
    t->partial = sums;
    t->out = out;
    t->out_row = out_row;
    write_partial(kernel, t, kernel->bytes);
    t->partial = NULL;
}

static void run_short_micropanel(const struct gemm_kernel *kernel, struct microkernel_args *t,
                                 ptrdiff_t b_column) {
    _Alignas(CACHE_LINE) char micropanel[SHORT_MICROPANEL * MAX_NR_BYTES];
    kernel->pack_b(&(struct view){(char *)t->b, t->b_step, b_column}, t->steps, t->n, micropanel,
                   t->b_micropanel, 0);
    t->b = micropanel;
    t->b_step = t->b_micropanel;
    kernel->multiply(t);
    t->b = NULL;
}

bool mla_gemm_run_small(const struct gemm_kernel *kernel, struct microkernel_args *args,
                        ptrdiff_t b_column, bool ordered) {
    b_column = tidy(args, kernel->bytes, b_column);
    if (is_one_short_micropanel(kernel, args))
        run_short_micropanel(kernel, args, b_column);
    else if (is_few_dots(kernel, args, ordered))
        run_few_dots(kernel, args, b_column);
    else
        return run_best_way(kernel, args, b_column, ordered);
    return true;
}

bool mla_gemm_small_fits(const struct gemm_kernel *kernel, struct microkernel_args *args,
                         ptrdiff_t b_column, bool ordered) {
    b_column = tidy(args, kernel->bytes, b_column);
    struct orientation o = orientation_of(args, kernel->bytes, b_column);
    return is_one_short_micropanel(kernel, args) || is_few_dots(kernel, args, ordered) ||
           choose(kernel, &o, ordered, &(struct way){0});
}
