/* The tile: broadcasts elements of A and multiplies them into vectors of B, all sums in registers.
 *
 * `rows`, `vectors` and `edge` are constants wherever these functions are inlined. */
#include "gemm/kernels/parts.h"

typedef vec sums[MAX_TILE_ROWS][TILE_VECTORS];

struct shape {
    int rows, vectors;
    bool edge;  /* whether the last vector is cut to `mask` */
    vmask mask;
};

INLINE vec load_column(struct shape s, const char *row, ptrdiff_t j) {
    const char *from = row + j * VECTOR_BYTES;
    return s.edge && j == s.vectors - 1 ? v_load_part(from, s.mask) : v_load(from);
}

INLINE void step(struct shape s, sums sum, const char *a, ptrdiff_t a_row, const char *b,
                 ptrdiff_t b_ahead) {
    vec column[TILE_VECTORS];
    UNROLL
    for (int j = 0; j < s.vectors; j++) {
        column[j] = load_column(s, b, j);
        if (j * VECTOR_BYTES % CACHE_LINE == 0)
            prefetch_l1(b + b_ahead + (ptrdiff_t)j * VECTOR_BYTES);
    }
    UNROLL
    for (int i = 0; i < s.rows; i++) {
        const vec element = v_splat(load_real(a + i * a_row));
        UNROLL
        for (int j = 0; j < s.vectors; j++)
            sum[i][j] = v_fma(element, column[j], sum[i][j]);
    }
}

/* Takes up to `most` adjacent lines from the tile's list. */
INLINE int64_t take_ahead(struct tile *t, int64_t most, const char **line) {
    struct ahead *ahead = t->ahead;
    const int64_t count = min64(most, min64(ahead->budget, ahead->run_left));
    *line = ahead->next;
    ahead->next += count * CACHE_LINE;
    if (!(ahead->run_left -= count)) {
        ahead->next = ahead->run_start += ahead->stride;
        ahead->run_left = ahead->run;
    }
    if (!(ahead->budget -= count))
        t->ahead++;
    return count;
}

INLINE void multiply(struct shape s, sums sum, struct tile *t, const char *b) {
    const char *a = t->a;
    const ptrdiff_t a_row = t->a_row, a_step = t->a_step, b_step = t->b_step, b_ahead = t->b_ahead;
    int64_t steps = t->steps;

    while (t->ahead != t->ahead_end && steps) {
        const char *line;
        int64_t count = take_ahead(t, steps, &line);
        for (steps -= count; count; count--, a += a_step, b += b_step, line += CACHE_LINE) {
            prefetch_l2(line);
            step(s, sum, a, a_row, b, b_ahead);
        }
    }

    /* The loop that large products live in. With constant strides it needs no address arithmetic,
     * for which a core that issues four instructions a cycle has no slots to spare. */
    enum { UNROLLED = 4, PACKED_AHEAD = 8 * STRIP_BYTES };
    if (s.rows == MR && !s.edge && a_step == REAL_BYTES && b_step == STRIP_BYTES)
        for (; steps >= UNROLLED; steps -= UNROLLED) {
            UNROLL
            for (int u = 0; u < UNROLLED; u++, a += REAL_BYTES, b += STRIP_BYTES)
                step(s, sum, a, a_row, b, PACKED_AHEAD);
        }

    for (; steps; steps--, a += a_step, b += b_step)
        step(s, sum, a, a_row, b, b_ahead);
}

INLINE void add_rows(struct shape s, sums sum, const char *from, ptrdiff_t row, vec factor) {
    UNROLL
    for (int i = 0; i < s.rows; i++, from += row) {
        UNROLL
        for (int j = 0; j < s.vectors; j++)
            sum[i][j] = v_fma(factor, load_column(s, from, j), sum[i][j]);
    }
}

INLINE void add_term(struct shape s, sums sum, const struct term *term, ptrdiff_t offset) {
    const vec factor = v_splat((real)term->factor);
    if (term->view.column) {
        add_rows(s, sum, term->view.data + offset, term->view.row, factor);
        return;
    }
    UNROLL
    for (int i = 0; i < s.rows; i++) {
        const vec element = v_splat(load_real(term->view.data + i * term->view.row));
        UNROLL
        for (int j = 0; j < s.vectors; j++)
            sum[i][j] = v_fma(factor, element, sum[i][j]);
    }
}

/* One tile, `offset` bytes along the rows of the output. */
INLINE void tile(struct shape s, struct tile *t, const char *b, ptrdiff_t offset) {
    sums sum;
    UNROLL
    for (int i = 0; i < s.rows; i++) {
        UNROLL
        for (int j = 0; j < s.vectors; j++)
            sum[i][j] = (vec){0};
    }
    multiply(s, sum, t, b);

    if (t->partial)
        add_rows(s, sum, t->partial + offset, t->partial_row, v_splat(1));
    if (t->alpha != 1) {
        const real alpha = (real)t->alpha;
        UNROLL
        for (int i = 0; i < s.rows; i++) {
            UNROLL
            for (int j = 0; j < s.vectors; j++)
                sum[i][j] *= alpha;
        }
    }
    for (int term = 0; term < t->terms; term++)
        add_term(s, sum, &t->term[term], offset);
    if (t->clamp) {
        const vec low = v_splat((real)t->low), high = v_splat((real)t->high);
        UNROLL
        for (int i = 0; i < s.rows; i++) {
            UNROLL
            for (int j = 0; j < s.vectors; j++)
                sum[i][j] = v_clamp(sum[i][j], low, high);
        }
    }

    char *out = t->out + offset;
    const ptrdiff_t out_row = t->out_row;
    UNROLL
    for (int i = 0; i < s.rows; i++, out += out_row) {
        UNROLL
        for (ptrdiff_t j = 0; j < s.vectors; j++) {
            if (s.edge && j == s.vectors - 1)
                v_store_part(out + j * VECTOR_BYTES, s.mask, sum[i][j]);
            else
                v_store(out + j * VECTOR_BYTES, sum[i][j]);
        }
    }
}

INLINE void row_of_tiles(int rows, struct tile *t) {
    const char *b = t->b;
    ptrdiff_t offset = 0;
    int64_t n = t->n;
    if (rows <= MR)
        for (; n >= NR; n -= NR, b += t->b_strip, offset += STRIP_BYTES)
            tile((struct shape){rows, TILE_VECTORS, false, 0}, t, b, offset);
    if (n == 0)
        return;

    const vmask mask = v_first((int)((n - 1) & (LANES - 1)) + 1);
    if (n <= LANES)
        tile((struct shape){rows, 1, true, mask}, t, b, offset);
    else if (TILE_VECTORS > 2 && n <= 2 * (int64_t)LANES)
        tile((struct shape){rows, TILE_VECTORS / 2, true, mask}, t, b, offset);
    else if (TILE_VECTORS > 2 && n <= NR - LANES)
        tile((struct shape){rows, TILE_VECTORS - 1, true, mask}, t, b, offset);
    else if (rows <= MR)
        tile((struct shape){rows, TILE_VECTORS, true, mask}, t, b, offset);
}

static void rows_1(struct tile *t) { row_of_tiles(1, t); }
static void rows_2(struct tile *t) { row_of_tiles(2, t); }
static void rows_3(struct tile *t) { row_of_tiles(3, t); }
static void rows_4(struct tile *t) { row_of_tiles(4, t); }
static void rows_5(struct tile *t) { row_of_tiles(5, t); }
static void rows_6(struct tile *t) { row_of_tiles(6, t); }
static void rows_7(struct tile *t) { row_of_tiles(7, t); }
static void rows_8(struct tile *t) { row_of_tiles(8, t); }

const struct gemm_kernel PER_VARIANT(gemm) = {
    .name = VARIANT_NAME,
    .features = ISA_FEATURES,
    .reproducible = FUSED,
    .type = REAL_TYPE,
    .bytes = REAL_BYTES,
    .lanes = LANES,
    .mr = MR,
    .nr = NR,
    .tile = {rows_1, rows_2, rows_3, rows_4, rows_5, rows_6, rows_7, rows_8},
    .dot_rows = DOT_ROWS,
    .dot = PER_VARIANT(dots),
    .pack_a = PER_VARIANT(pack_a),
    .pack_b = PER_VARIANT(pack_b),
    .finish = PER_VARIANT(finish),
    .add = PER_VARIANT(add),
};
