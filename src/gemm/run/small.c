/* Runs the small products that one call of the microkernel does not suit, in scratch on the stack.
 * The limits in this file were chosen on Skylake, or follow from the sizes of its buffers. */
#include "gemm/run/small.h"

#include "gemm/plan/cost.h"

enum { PANEL_BYTES = SMALL_SIZE * MAX_NR_BYTES };

/* Accumulators that go through scratch do so in blocks of either of these shapes. */
enum { STAGED_ROWS = 32, STAGED_COLUMNS = 64, FLAT_ROWS = 4, FLAT_COLUMNS = 512 };
_Static_assert(FLAT_ROWS *FLAT_COLUMNS == STAGED_ROWS * STAGED_COLUMNS, "they share a buffer");

/* Applies the epilogue of `args` to its `partial` accumulators, which are contiguous one way. */
INLINE void write_partial(const struct gemm_kernel *base, const struct microkernel_args *args,
                          ptrdiff_t partial_column) {
    const struct view partial = {(char *)args->partial, args->partial_row, partial_column};
    base->epilogue->fused(&args->epilogue, args->m, args->n, &partial, args->out, args->out_row);
}

/* Makes each axis of size 1 contiguous, whatever stride the caller gave. Returns the stride between
 * B's columns. */
INLINE ptrdiff_t tidy_strides(struct microkernel_args *args, int64_t bytes, ptrdiff_t b_column) {
    if (args->m == 1)
        args->a_row = args->out_row = bytes;
    if (args->steps == 1)
        args->a_step = args->b_step = bytes;
    return args->n == 1 ? bytes : b_column;
}

INLINE struct orientation orientation_of(const struct microkernel_args *args, int64_t bytes,
                                         ptrdiff_t b_column) {
    return (struct orientation){args->m,
                                args->n,
                                args->steps,
                                {(char *)args->a, args->a_row, args->a_step},
                                {(char *)args->b, args->b_step, b_column},
                                {args->out, args->out_row, bytes}};
}

INLINE ptrdiff_t packed_row(const struct orientation *o, const struct gemm_kernel *base) {
    return round_up(o->k * base->bytes, CACHE_LINE);
}

/* Whether what must be packed fits the panel, and no chain of FMAs is too long. */
INLINE bool fits(const struct orientation *o, const struct gemm_kernel *base, struct way way) {
    const int64_t row = packed_row(o, base), bytes = base->bytes;
    if (way.kind == BY_DOTS)
        return is_lone(o->m, o->n) ||
               ((o->a.column != bytes) * o->m + (o->b.row != bytes) * o->n) * row <= PANEL_BYTES;
    return o->b.column == bytes || way.kind == BY_AXPYS ? o->k <= LONGEST_KC
                                                        : row * base->lanes <= PANEL_BYTES;
}

INLINE bool choose(const struct gemm_kernel *base, struct orientation *o, bool ordered,
                   struct way *way) {
    const bool shared = is_worth_sharing(o->m, o->n, o->k);
    *way = best_way(o, base, ordered || shared);
    if (way->transposed)
        *o = transposed_product(*o);
    /* A plan may put a row or a column in each lane. Only these tiles are as fast, with its bits.
     */
    if (!way->short_rows && is_long_and_tiny(o->m, o->n, o->k))
        return way->kind == BY_TILES && o->n > o->m && o->b.column == base->bytes &&
               o->out.column == base->bytes;
    return fits(o, base, *way);
}

INLINE microkernel_function *dots_for(const struct gemm_kernel *base, int64_t m, int64_t n) {
    return is_lone(m, n) ? base->direct->real.lone_dots : base->direct->real.dots;
}

/* Makes rows contiguous if they are not, in the panel from `to` on. Returns the end of the copy. */
INLINE char *gather_rows(const struct gemm_kernel *base, struct view *rows, int64_t count,
                         const struct orientation *o, char *to) {
    if (rows->column == base->bytes)
        return to;
    base->pack_a(rows, count, o->k, to, packed_row(o, base));
    *rows = (struct view){to, packed_row(o, base), base->bytes};
    return to + count * rows->row;
}

/* Moves the output and the terms of `args` on by i rows and j columns. */
INLINE void move_output(struct microkernel_args *args, int64_t i, int64_t j, int64_t bytes) {
    args->out += i * args->out_row + j * bytes;
    for (int term = 0; term < abs64(args->epilogue.terms); term++)
        args->epilogue.term[term].view = view_at(args->epilogue.term[term].view, i, j);
}

/* A row is as good as a column. So is the reverse, if the column is contiguous in the output and in
 * every term. */
INLINE bool transpose_output(struct microkernel_args *args, int64_t bytes) {
    struct term *const first = args->epilogue.term, *const end =
                                                        first + abs64(args->epilogue.terms);
    if (args->m == 1) {
        for (struct term *term = first; term < end; term++)
            term->view = (struct view){term->view.data, term->view.column, bytes};
        return true;
    }
    bool can = args->n == 1 && args->out_row == bytes;
    for (const struct term *term = first; can && term < end; term++)
        can = term->view.row == bytes || !term->view.row;
    for (struct term *term = first; can && term < end; term++)
        term->view = view_transposed(term->view);
    return can;
}

/* Points `args` at n columns of B from j on, after packing them if tiles need that. */
INLINE void load_columns(const struct gemm_kernel *base, const struct orientation *o, bool direct,
                         int64_t j, int64_t n, char *panel, struct microkernel_args *args) {
    const struct view b = view_at(o->b, 0, j);
    args->n = n;
    args->b = b.data;
    args->b_step = b.row;
    args->b_micropanel = direct ? b.column : base->nr * (ptrdiff_t)base->bytes;
    if (direct || b.column == base->bytes)
        return;
    args->b = panel;
    args->b_step = min64(base->nr, (n + base->lanes - 1) & -base->lanes) * base->bytes;
    args->b_micropanel = o->k * args->b_step;
    base->pack_b(&b, o->k, n, panel, args->b_step, args->b_micropanel);
}

/* How many columns to take at once: all, or as many as the panel holds. */
INLINE int64_t columns_together(const struct gemm_kernel *base, const struct orientation *o,
                                bool direct) {
    const int64_t column = o->k * base->bytes;
    if (direct || o->b.column == base->bytes || (o->n + base->nr) * column <= PANEL_BYTES / 2)
        return o->n;
    const int64_t most = (uint32_t)PANEL_BYTES / (uint32_t)column;
    return most < base->nr ? most & -base->lanes : max64(base->nr, most / 2 & -base->nr);
}

/* Runs a product whose epilogue, which `args` holds, the microkernel cannot apply itself. */
static void run_staged(const struct gemm_kernel *base, const struct orientation *o,
                       microkernel_function *multiply, bool direct, bool transposed, char *panel,
                       struct microkernel_args *args) {
    _Alignas(CACHE_LINE) char accumulators[sizeof(double) * STAGED_ROWS * STAGED_COLUMNS];
    const int64_t bytes = base->bytes, tall = min64(o->m, STAGED_ROWS);
    const int64_t wide =
        min64(columns_together(base, o, direct), o->m <= FLAT_ROWS ? FLAT_COLUMNS : STAGED_COLUMNS);
    struct microkernel_args part;
    set_operands(&part, base, 0, 0, o->k, o->a, o->b);
    part.epilogue.plain = true;
    part.out = accumulators;
    args->partial = accumulators;
    for (int64_t j = 0; j < o->n; j += wide) {
        load_columns(base, o, direct, j, min64(wide, o->n - j), panel, &part);
        part.out_row = part.n * bytes;
        for (int64_t i = 0; i < o->m; i += tall) {
            part.m = min64(tall, o->m - i);
            part.a = view_at(o->a, i, 0).data;
            multiply(&part);
            args->m = transposed ? part.n : part.m;
            args->n = transposed ? part.m : part.n;
            args->partial_row = transposed ? bytes : part.out_row;
            move_output(args, transposed ? j : i, transposed ? i : j, bytes);
            write_partial(base, args, transposed ? part.out_row : bytes);
            move_output(args, transposed ? -j : -i, transposed ? -i : -j, bytes);
        }
    }
    args->partial = NULL;
}

static __attribute__((noinline)) bool run_best_way(const struct gemm_kernel *base,
                                                   struct microkernel_args *args,
                                                   ptrdiff_t b_column, bool ordered) {
    _Alignas(CACHE_LINE) char panel[PANEL_BYTES];
    const int64_t bytes = base->bytes;
    struct orientation o = orientation_of(args, bytes, b_column);
    struct way way;
    if (!choose(base, &o, ordered, &way))
        return false;
    const bool dots = way.kind == BY_DOTS, direct = way.kind != BY_TILES;
    microkernel_function *const multiply = dots                   ? dots_for(base, o.m, o.n)
                                           : way.kind == BY_AXPYS ? base->direct->real.axpys
                                           : way.short_rows       ? base->direct->short_rows
                                                                  : base->multiply;
    if (dots && !is_lone(o.m, o.n)) {
        struct view columns = view_transposed(o.b);
        gather_rows(base, &columns, o.n, &o, gather_rows(base, &o.a, o.m, &o, panel));
        o.b = view_transposed(columns);
    }
    const bool transposed = way.transposed && !transpose_output(args, bytes);
    if (transposed || (direct && !args->epilogue.plain)) {
        if (args->epilogue.terms == STARTS_FROM_TERM) { /* which then comes last */
            args->epilogue.terms = 1;
            args->epilogue.term[0].factor *= args->epilogue.alpha;
        }
        run_staged(base, &o, multiply, direct, transposed, panel, args);
        return true;
    }
    set_operands(args, base, o.m, o.n, o.k, o.a, o.b);
    const int64_t wide = columns_together(base, &o, direct);
    for (int64_t j = 0;; j += wide, move_output(args, 0, wide, bytes)) {
        load_columns(base, &o, direct, j, min64(wide, o.n - j), panel, args);
        multiply(args);
        if (j + wide >= o.n)
            return true;
    }
}

/* ---- Products so brief that comparing the ways would take a third of their time ---- */

/* A short micro-panel is packed for up to FEW_ROWS rows, if it has under COLUMNS_A_ROW for each. */
enum { FEW_DOTS = 32, SHORT_MICROPANEL = 16, FEW_ROWS = 16, COLUMNS_A_ROW = 4 };

INLINE bool is_few_dots(const struct gemm_kernel *base, const struct microkernel_args *args,
                        bool ordered) {
    return !ordered && args->m * args->n <= FEW_DOTS &&
           args->steps > 2 * (int64_t)SHORT_MICROPANEL && args->a_step == base->bytes &&
           args->b_step == base->bytes && args->m <= args->n + 2 &&
           args->epilogue.terms != STARTS_FROM_TERM;
}

INLINE bool is_one_short_micropanel(const struct gemm_kernel *base,
                                    const struct microkernel_args *args) {
    return args->steps <= SHORT_MICROPANEL && args->n <= base->nr && args->m <= FEW_ROWS &&
           args->n > 1 && COLUMNS_A_ROW * args->m > args->n;
}

/* A column-major A times a short vector is one tile of the transposed product. */
INLINE bool is_one_short_column(const struct gemm_kernel *base,
                                const struct microkernel_args *args) {
    return args->n == 1 && args->m > 1 && args->m <= base->nr && args->a_row == base->bytes &&
           args->steps < LEAST_AXPY_STEPS;
}

static void run_short_column(const struct gemm_kernel *base, struct microkernel_args *args) {
    set_operands(args, base, 1, args->m, args->steps,
                 (struct view){(char *)args->b, base->bytes, args->b_step},
                 (struct view){(char *)args->a, args->a_step, base->bytes});
    base->multiply(args);
}

static void run_few_dots(const struct gemm_kernel *base, struct microkernel_args *args,
                         ptrdiff_t b_column) {
    microkernel_function *const dots = dots_for(base, args->m, args->n);
    args->b_micropanel = b_column;
    if (args->epilogue.plain) {
        dots(args);
        return;
    }
    _Alignas(CACHE_LINE) char accumulators[FEW_DOTS * sizeof(double)];
    char *const out = args->out;
    const ptrdiff_t out_row = args->out_row;
    args->out = accumulators;
    args->partial_row = args->out_row = args->n * base->bytes;
    dots(args);
    args->partial = accumulators;
    args->out = out;
    args->out_row = out_row;
    write_partial(base, args, base->bytes);
    args->partial = NULL;
}

static void run_short_micropanel(const struct gemm_kernel *base, struct microkernel_args *args,
                                 ptrdiff_t b_column) {
    _Alignas(CACHE_LINE) char micropanel[SHORT_MICROPANEL * MAX_NR_BYTES];
    if (b_column != base->bytes) {
        base->pack_b(&(struct view){(char *)args->b, args->b_step, b_column}, args->steps, args->n,
                     micropanel, args->b_micropanel, 0);
        args->b = micropanel;
        args->b_step = args->b_micropanel;
    }
    base->multiply(args);
    args->b = NULL;
}

bool mla_gemm_run_small(const struct gemm_kernel *base, struct microkernel_args *args,
                        ptrdiff_t b_column, bool ordered) {
    b_column = tidy_strides(args, base->bytes, b_column);
    if (is_one_short_micropanel(base, args))
        run_short_micropanel(base, args, b_column);
    else if (is_few_dots(base, args, ordered))
        run_few_dots(base, args, b_column);
    else if (is_one_short_column(base, args) && transpose_output(args, base->bytes))
        run_short_column(base, args);
    else
        return run_best_way(base, args, b_column, ordered);
    return true;
}

bool mla_gemm_small_fits(const struct gemm_kernel *base, struct microkernel_args *args,
                         ptrdiff_t b_column, bool ordered) {
    b_column = tidy_strides(args, base->bytes, b_column);
    struct orientation o = orientation_of(args, base->bytes, b_column);
    return is_one_short_micropanel(base, args) || is_few_dots(base, args, ordered) ||
           choose(base, &o, ordered, &(struct way){0});
}

/* ---- Complex numbers ---- */

static __attribute__((noinline)) void
run_packing_complex(const struct gemm_kernel *base, struct microkernel_args *args, struct view b) {
    _Alignas(CACHE_LINE) char micropanel[SMALL_COMPLEX_SIZE * MAX_NR_BYTES];
    const struct destination to = {micropanel, .row = args->b_micropanel};
    args->b = micropanel;
    args->b_step = to.row / 2;
    for (int64_t left = args->n;; left -= base->nr) {
        args->n = min64(left, base->nr);
        base->pack_complex(&b, args->steps / 2, args->n / 2, &to);
        base->direct->complex_tiles(args);
        if (left == args->n)
            break;
        b = view_at(b, 0, base->nr / 2);
        move_output(args, 0, base->nr, base->bytes);
    }
    args->b = NULL;
}

void mla_gemm_run_small_complex(const struct gemm_kernel *base, struct microkernel_args *args,
                                ptrdiff_t b_column) {
    const struct view b = {(char *)args->b, args->b_step, b_column};
    const bool is_contiguous = args->n == 1 || b_column == 2 * (ptrdiff_t)base->bytes;
    args->n *= 2;
    args->steps *= 2;
    args->a_step /= 2;
    args->b_step /= 2;
    for (int term = 0; term < args->epilogue.terms; term++)
        args->epilogue.term[term].view.column /= 2;
    if (is_contiguous)
        base->direct->complex_tiles(args);
    else
        run_packing_complex(base, args, b);
}
