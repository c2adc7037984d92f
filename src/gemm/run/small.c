/* Runs the small products that one call of the tiles does not suit, in scratch on the stack. */
#include "gemm/run/small.h"

#include "gemm/plan/cost.h"

enum { PANEL_BYTES = SMALL_SIZE * MAX_STRIP_BYTES, SUMS_BYTES = 16 * KIB };

/* An axis of size 1 is contiguous, whatever stride the caller gave. Returns B's between columns. */
INLINE ptrdiff_t tidy(struct tile *t, int64_t bytes, ptrdiff_t b_column) {
    if (t->m == 1)
        t->a_row = t->out_row = bytes;
    if (t->steps == 1)
        t->a_step = t->b_step = bytes;
    return t->n == 1 ? bytes : b_column;
}

INLINE struct orientation orientation_of(const struct tile *t, int64_t bytes, ptrdiff_t b_column) {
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
    if (way->turned)
        *o = turn(*o);
    return fits(o, kernel, way->dots);
}

/* Moves the output and the terms of `tile` on by i rows and j columns. */
INLINE void move_output(struct tile *tile, int64_t i, int64_t j, int64_t bytes) {
    tile->out += i * tile->out_row + j * bytes;
    for (int term = 0; term < abs64(tile->terms); term++)
        tile->term[term].view = view_at(tile->term[term].view, i, j);
}

/* A column that is contiguous in the output and in every term is as good as a row. */
INLINE bool turn_output(struct tile *tile, int64_t bytes) {
    bool can = tile->n == 1 && tile->out_row == bytes;
    for (int term = 0; can && term < abs64(tile->terms); term++)
        can = tile->m == 1 || tile->term[term].view.row == bytes || !tile->term[term].view.row;
    for (int term = 0; can && tile->m > 1 && term < abs64(tile->terms); term++)
        tile->term[term].view = view_transposed(tile->term[term].view);
    return can;
}

/* Points the tile at n columns of B from j on, after packing them if they are not contiguous. */
INLINE void load_columns(const struct gemm_kernel *kernel, const struct orientation *o, bool dots,
                         int64_t j, int64_t n, char *panel, struct tile *tile) {
    const struct view b = view_at(o->b, 0, j);
    tile->n = n;
    tile->b = b.data;
    tile->b_step = b.row;
    tile->b_strip = dots ? b.column : kernel->nr * (ptrdiff_t)kernel->bytes;
    if (dots || b.column == kernel->bytes)
        return;
    tile->b = panel;
    tile->b_step = min64(kernel->nr, (n + kernel->lanes - 1) & -kernel->lanes) * kernel->bytes;
    tile->b_strip = o->k * tile->b_step;
    kernel->pack_b(&b, o->k, n, panel, tile->b_step, tile->b_strip);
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
                       bool turned, char *panel, struct tile *tile) {
    _Alignas(CACHE_LINE) char sums[SUMS_BYTES];
    const int64_t bytes = kernel->bytes, tall = min64(o->m, 32);
    const int64_t wide = min64(columns_together(kernel, o, dots), o->m <= 4 ? 512 : 64);
    struct tile part;
    set_small_tile(&part, kernel, 0, 0, o->k, o->a, o->b);
    part.plain = true;
    part.out = sums;
    tile->partial = sums;
    for (int64_t j = 0; j < o->n; j += wide) {
        load_columns(kernel, o, dots, j, min64(wide, o->n - j), panel, &part);
        part.out_row = part.n * bytes;
        for (int64_t i = 0; i < o->m; i += tall) {
            part.m = min64(tall, o->m - i);
            part.a = view_at(o->a, i, 0).data;
            (dots ? kernel->dots : kernel->tiles)(&part);
            tile->m = turned ? part.n : part.m;
            tile->n = turned ? part.m : part.n;
            tile->partial_row = turned ? bytes : part.out_row;
            move_output(tile, turned ? j : i, turned ? i : j, bytes);
            kernel->end(tile, turned ? part.out_row : bytes);
            move_output(tile, turned ? -j : -i, turned ? -i : -j, bytes);
        }
    }
    tile->partial = NULL;
}

static __attribute__((noinline)) bool run_best_way(const struct gemm_kernel *kernel,
                                                   struct tile *tile, ptrdiff_t b_column,
                                                   bool ordered) {
    _Alignas(CACHE_LINE) char panel[PANEL_BYTES];
    const int64_t bytes = kernel->bytes;
    struct orientation o = orientation_of(tile, bytes, b_column);
    struct way way;
    if (!choose(kernel, &o, ordered, &way))
        return false;
    if (way.dots && o.a.column != bytes) {
        const struct view rows = {panel, round_up(o.k * bytes, CACHE_LINE), bytes};
        kernel->pack_a(&o.a, o.m, o.k, panel, rows.row);
        o.a = rows;
    }
    const bool turned = way.turned && !turn_output(tile, bytes);
    if (turned || (way.dots && !tile->plain)) {
        if (tile->terms == STARTS_FROM_TERM) { /* which then comes last */
            tile->terms = 1;
            tile->term[0].factor *= tile->alpha;
        }
        run_staged(kernel, &o, way.dots, turned, panel, tile);
        return true;
    }
    set_small_tile(tile, kernel, o.m, o.n, o.k, o.a, o.b);
    const int64_t wide = columns_together(kernel, &o, way.dots);
    for (int64_t j = 0;; j += wide, move_output(tile, 0, wide, bytes)) {
        load_columns(kernel, &o, way.dots, j, min64(wide, o.n - j), panel, tile);
        (way.dots ? kernel->dots : kernel->tiles)(tile);
        if (j + wide >= o.n)
            return true;
    }
}

/* ---- Products so brief that comparing the ways would take a third of their time ---- */

enum { FEW_DOTS = 32, SHORT_STRIP = 16 };

INLINE bool is_few_dots(const struct gemm_kernel *kernel, const struct tile *t, bool ordered) {
    return !ordered && t->m * t->n <= FEW_DOTS && t->steps > 2 * (int64_t)SHORT_STRIP &&
           t->a_step == kernel->bytes && t->b_step == kernel->bytes && t->m <= t->n + 2 &&
           t->terms != STARTS_FROM_TERM;
}

INLINE bool is_one_short_strip(const struct gemm_kernel *kernel, const struct tile *t) {
    return t->steps <= SHORT_STRIP && t->n <= kernel->nr && t->m <= 16 && t->n > 1 &&
           4 * t->m > t->n;
}

static void run_few_dots(const struct gemm_kernel *kernel, struct tile *t, ptrdiff_t b_column) {
    t->b_strip = b_column;
    if (t->plain) {
        kernel->dots(t);
        return;
    }
    _Alignas(CACHE_LINE) char sums[FEW_DOTS * sizeof(double)];
    char *const out = t->out;
    const ptrdiff_t out_row = t->out_row;
    t->out = sums;
    t->partial_row = t->out_row = t->n * kernel->bytes;
    kernel->dots(t);
    t->partial = sums;
    t->out = out;
    t->out_row = out_row;
    kernel->end(t, kernel->bytes);
    t->partial = NULL;
}

static void run_short_strip(const struct gemm_kernel *kernel, struct tile *t, ptrdiff_t b_column) {
    _Alignas(CACHE_LINE) char strip[SHORT_STRIP * MAX_STRIP_BYTES];
    kernel->pack_b(&(struct view){(char *)t->b, t->b_step, b_column}, t->steps, t->n, strip,
                   t->b_strip, 0);
    t->b = strip;
    t->b_step = t->b_strip;
    kernel->tiles(t);
    t->b = NULL;
}

bool mla_gemm_run_small(const struct gemm_kernel *kernel, struct tile *tile, ptrdiff_t b_column,
                        bool ordered) {
    b_column = tidy(tile, kernel->bytes, b_column);
    if (is_one_short_strip(kernel, tile))
        run_short_strip(kernel, tile, b_column);
    else if (is_few_dots(kernel, tile, ordered))
        run_few_dots(kernel, tile, b_column);
    else
        return run_best_way(kernel, tile, b_column, ordered);
    return true;
}

bool mla_gemm_small_fits(const struct gemm_kernel *kernel, struct tile *tile, ptrdiff_t b_column,
                         bool ordered) {
    b_column = tidy(tile, kernel->bytes, b_column);
    struct orientation o = orientation_of(tile, kernel->bytes, b_column);
    return is_one_short_strip(kernel, tile) || is_few_dots(kernel, tile, ordered) ||
           choose(kernel, &o, ordered, &(struct way){0});
}
